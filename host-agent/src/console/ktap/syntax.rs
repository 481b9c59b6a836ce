//! What one line of KTAP or TAP says.

use crate::console::lines::{number, unstamped, without_prefix};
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
    /// The text is the reason, if the whole is skipped.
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
    let line = unstamped(line);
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
        let comment = if rest.is_empty() {
            ""
        } else {
            rest.trim_start().strip_prefix('#')?
        };
        let skip = directive(comment, false).filter(|(word, _)| *word == "SKIP");
        Some(Says::Plan(tests, skip.map(|(_, reason)| reason)))
    } else if let Some(rest) = text
        .strip_prefix('K')
        .unwrap_or(text)
        .strip_prefix("TAP version ")
    {
        matches!(number(rest), Some((_, ""))).then(|| Says::Version {
            ktap: text.starts_with('K'),
        })
    } else {
        text.starts_with("Bail out!").then_some(Says::BailOut)
    }
}

fn ends_word(rest: &str) -> Option<&str> {
    (rest.is_empty() || rest.starts_with([' ', '\t'])).then(|| rest.trim_ascii_start())
}

/// The directive that a comment begins with, and the rest. Only TAP's own two may be lower case.
fn directive(comment: &str, ktap: bool) -> Option<(&'static str, &str)> {
    let comment = comment.trim_start();
    let (word, rest) = comment.split_at(comment.find([' ', ':']).unwrap_or(comment.len()));
    let is = |known: &str| word == known || !ktap && word.eq_ignore_ascii_case(known);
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
    let stands_apart = |&at: &usize| at == 0 || text[..at].ends_with([' ', '\t']);
    let mut hashes = memchr::memchr_iter(b'#', text.as_bytes()).filter(stands_apart);
    let directed = hashes
        .clone()
        .find_map(|at| Some((at, directive(&text[at + 1..], ktap)?)));
    let (end, word, comment) = match directed {
        Some((at, (word @ ("SKIP" | "TODO"), reason))) => (at, word, reason),
        Some((at, (word, _))) => (at, word, text[at + 1..].trim()),
        None => match hashes.find(|&at| text[at + 1..].starts_with(' ')) {
            Some(at) => (at, "", text[at + 1..].trim()),
            None => (text.len(), "", ""),
        },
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
