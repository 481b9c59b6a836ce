//! What one line of KTAP or TAP says.

use crate::console::lines::{is_quoted, number, without_prefix, without_timestamp};
use crate::outcome::Status;

/// A line, and how deep it stands.
pub(super) struct Line<'a> {
    /// The column where it begins.
    pub column: usize,
    /// How many `# ` stand before it. kselftest nests a program's output that way.
    pub hashes: usize,
    pub says: Says<'a>,
}

pub(super) enum Says<'a> {
    Version {
        ktap: bool,
    },
    Subtest(&'a str),
    /// The number of tests, and the comment.
    Plan(u32, Option<&'a str>),
    Result {
        ok: bool,
        number: Option<u32>,
        text: &'a str,
    },
    BailOut,
}

/// Reads `line`, which may have timestamps before it, or a prefix of `prefix_words` words.
pub(super) fn read(line: &str, prefix_words: usize) -> Option<Line<'_>> {
    let line = without_timestamp(line);
    read_bare(line).or_else(|| read_bare(without_prefix(line, prefix_words)?))
}

fn read_bare(line: &str) -> Option<Line<'_>> {
    let (mut text, mut hashes) = (line.trim_ascii_start(), 0);
    let says = loop {
        match text.strip_prefix("# ") {
            Some(rest) => match rest.strip_prefix("Subtest: ") {
                Some(name) => break Says::Subtest(name.trim()),
                None => (text, hashes) = (rest.trim_ascii_start(), hashes + 1),
            },
            None => break says(text)?,
        }
    };
    Some(Line {
        column: line.len() - text.len(),
        hashes,
        says,
    })
}

pub(super) fn says(text: &str) -> Option<Says<'_>> {
    if let Some(rest) = text
        .strip_prefix("ok")
        .or_else(|| text.strip_prefix("not ok"))
    {
        let rest = ends_word(rest)?;
        let numbered =
            number(rest).and_then(|(number, rest)| Some((Some(number), ends_word(rest)?)));
        let (number, rest) = numbered.unwrap_or((None, rest));
        let ok = text.starts_with('o');
        Some(Says::Result {
            ok,
            number,
            text: rest.strip_prefix("- ").unwrap_or(rest),
        })
    } else if let Some(rest) = text.strip_prefix("1..") {
        let (tests, rest) = number(rest)?;
        let comment = match rest {
            "" => None,
            _ => Some(rest.trim_start().strip_prefix('#')?.trim_start()),
        };
        Some(Says::Plan(tests, comment))
    } else if let Some(rest) = text
        .strip_prefix('K')
        .unwrap_or(text)
        .strip_prefix("TAP version ")
    {
        matches!(number(rest), Some((_, ""))).then(|| Says::Version {
            ktap: text.starts_with('K'),
        })
    } else {
        let start = text.get(.."Bail out!".len())?;
        start
            .eq_ignore_ascii_case("Bail out!")
            .then_some(Says::BailOut)
    }
}

/// Whether `line` holds a failing result or `Bail out!`: at its start, or clearly behind other output.
pub(super) fn is_failure(line: &str) -> bool {
    let line = without_timestamp(line).trim_ascii_start();
    let fails_at = |at: usize| match says(&line[at..]) {
        Some(Says::Result { number, text, .. })
            if at == 0 || number > Some(0) && !line[..at].ends_with(" is ") =>
        {
            meaning(false, text, false).status.is_red() && !is_quoted(line, at..line.len())
        }
        Some(Says::BailOut) => at == 0 || line[..at].ends_with("..."),
        _ => false,
    };
    let places = line
        .match_indices("not ok")
        .chain(line.match_indices("Bail out!"));
    let mut places = places.take(8);
    places
        .any(|(at, _)| !line[..at].starts_with("# ") && !line[..at].ends_with("# ") && fails_at(at))
}

/// Whether `line` is the comment with which KUnit and kselftest sum up, and counts a failure.
pub(super) fn totals_a_failure(line: &str) -> bool {
    let counts = memchr::memchr_iter(b'T', line.as_bytes())
        .find_map(|at| line[at..].strip_prefix("Totals: pass:"));
    let is_failure = |count: &str| matches!(count.split_once(':'), Some(("fail" | "error", count)) if count != "0");
    counts.is_some_and(|counts| counts.split(' ').any(is_failure))
}

/// Why a plan of no tests skips them all, if it does. KTAP asks for the word `SKIP`; TAP does not.
pub(super) fn skip_reason(comment: Option<&str>, ktap: bool) -> Option<&str> {
    let comment = comment.unwrap_or_default();
    match directive(comment, ktap) {
        Some(("SKIP", reason)) => Some(reason),
        _ => (!ktap).then_some(comment),
    }
}

fn ends_word(rest: &str) -> Option<&str> {
    (rest.is_empty() || rest.starts_with([' ', '\t'])).then(|| rest.trim_ascii_start())
}

/// The directive that a comment begins with, and the rest. In TAP, its own two may be in
/// any case and have a suffix, as in `Skipping,`.
fn directive(comment: &str, ktap: bool) -> Option<(&'static str, &str)> {
    let comment = comment.trim_start();
    let (word, rest) = comment.split_at(comment.find([' ', ':']).unwrap_or(comment.len()));
    let is = |known: &str| {
        let start = word.get(..known.len()).filter(|_| !ktap);
        word == known || start.is_some_and(|start| start.eq_ignore_ascii_case(known))
    };
    let known = match word {
        _ if is("SKIP") || is("SKIPPED") => "SKIP",
        _ if is("TODO") => "TODO",
        _ => ["XFAIL", "TIMEOUT", "ERROR"]
            .into_iter()
            .find(|&known| known == word)?,
    };
    Some((known, rest.trim_start_matches([':', ' '])))
}

/// What a result line comes to.
pub(super) struct Meaning<'a> {
    pub name: String,
    pub status: Status,
    /// The reason or the diagnostic data after the name.
    pub comment: &'a str,
}

pub(super) fn meaning(ok: bool, text: &str, ktap: bool) -> Meaning<'_> {
    // Only the first `#` that stands apart can begin a directive.
    let delimiter = memchr::memchr_iter(b'#', text.as_bytes()).find(|&at| {
        let (before, rest) = (&text[..at], &text[at + 1..]);
        let backslashes = before.len() - before.trim_end_matches('\\').len();
        (at == 0 || before.ends_with([' ', '\t']) || backslashes > 0 && backslashes % 2 == 0)
            && (rest.starts_with([' ', '\t']) || directive(rest, ktap).is_some())
    });
    let end = delimiter.unwrap_or(text.len());
    let comment = text.get(end + 1..).unwrap_or_default().trim();
    let (word, comment) = match directive(comment, ktap) {
        Some((word @ ("SKIP" | "TODO"), reason)) => (word, reason),
        other => (other.map_or("", |(word, _)| word), comment),
    };
    let status = match (word, ok) {
        ("SKIP", _) => Status::Skipped,
        ("TODO" | "XFAIL", false) => Status::Pending,
        ("TIMEOUT", _) => Status::TimedOut,
        ("ERROR", _) | (_, false) => Status::Failed,
        (_, true) => Status::Passed,
    };
    let mut name = text[..end].trim_end().to_owned();
    if name.contains('\\') {
        name = name.replace(r"\#", "#").replace(r"\\", r"\");
    }
    Meaning {
        name,
        status,
        comment,
    }
}
