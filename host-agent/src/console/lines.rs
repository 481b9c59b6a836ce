//! Splits console bytes into lines of plain text, in bounded memory, and takes a line apart: its
//! timestamps, its log prefix and its words.

use std::ops::Range;

use crate::clipped::Clipped;
use crate::plain_text::plain;

/// Below what [`Clipped`] keeps whole, so a line reads the same however its bytes arrive.
const SHORT: usize = 32 * 1024;

#[derive(Default)]
pub(super) struct Lines {
    unfinished: Clipped,
    /// The CR or LF that ended the last line, which the other may follow as part of the same end.
    last_end: Option<u8>,
}

impl Lines {
    /// Hands on each line that `bytes` completes. A very long one loses its middle.
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&str)) {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let line = &bytes[start..end];
            start = end + 1;
            let last_end = &mut self.last_end;
            let mut each = |line: &str| {
                let pairs = line.is_empty() && last_end.is_some_and(|last| last != bytes[end]);
                *last_end = (!pairs).then_some(bytes[end]);
                if !pairs {
                    each(line);
                }
            };
            match str::from_utf8(line) {
                Ok(line) if self.unfinished.is_empty() && line.len() < SHORT => {
                    emit(line, &mut each)
                }
                _ => {
                    self.unfinished.push(line);
                    emit_gathered(&mut self.unfinished, &mut each);
                }
            }
        }
        self.unfinished.push(&bytes[start..]);
    }

    /// Hands on a last line that has no line end.
    pub fn flush(&mut self, mut each: impl FnMut(&str)) {
        if !self.unfinished.is_empty() {
            emit_gathered(&mut self.unfinished, &mut each);
        }
    }
}

/// The mark of a cut must not split the line, or its tail could pose as a line of its own.
fn emit_gathered(line: &mut Clipped, each: &mut impl FnMut(&str)) {
    emit(&line.take().replace('\n', " "), each);
}

fn emit(line: &str, each: &mut impl FnMut(&str)) {
    each(plain(line.trim_start_matches('\u{feff}')).trim_ascii_end());
}

/// `line` without the timestamps and numbered tags in front: `[ 1.5][ T1] `, `<6>`, `12:00:01 `,
/// and the `6,31,1500,-;` of `/dev/kmsg`.
pub(super) fn without_timestamp(mut line: &str) -> &str {
    loop {
        let bytes = line.as_bytes();
        let end = match bytes.first() {
            Some(b'[') => memchr::memchr(b']', bytes),
            Some(b'<') => memchr::memchr(b'>', bytes),
            Some(b'0'..=b'9') => {
                let in_time = |byte: &&u8| byte.is_ascii_digit() || b":.,-+TZ".contains(byte);
                let length = bytes.iter().take_while(in_time).count();
                match bytes.get(length) {
                    Some(b';') if line[..length].matches(',').count() == 3 => Some(length),
                    _ => bytes[..length].contains(&b':').then(|| length - 1),
                }
            }
            _ => None,
        };
        match end {
            Some(end) if bytes[..end].iter().any(u8::is_ascii_digit) => {
                line = &line[end + 1..];
                line = line.strip_prefix(' ').unwrap_or(line);
            }
            _ => return line,
        }
    }
}

/// A kernel's message that broke into the middle of `line`, from its timestamp on.
pub(super) fn interleaved_message(line: &str) -> Option<&str> {
    let line = without_timestamp(line);
    let mut tails = memchr::memchr_iter(b'[', line.as_bytes()).map(|at| &line[at..]);
    tails.find(|tail| {
        number(tail[1..].trim_ascii_start()).is_some_and(|(_, rest)| rest.starts_with(['.', ':']))
    })
}

/// `line` without a log prefix of `words` words, if it is to have one.
pub(super) fn without_prefix(mut line: &str, words: usize) -> Option<&str> {
    for _ in 0..words {
        let (word, rest) = line.trim_ascii_start().split_once([' ', '\t'])?;
        // Behind a shorter prefix than usual, `not ok` must not become `ok`.
        line = Some(rest).filter(|_| !word.ends_with("not"))?;
    }
    (words > 0).then(|| without_timestamp(line))
}

/// The decimal number that `text` starts with, and the rest.
pub(super) fn number(text: &str) -> Option<(u32, &str)> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    // Too large a count is still a count, and must not read as noise.
    (digits > 0).then(|| (text[..digits].parse().unwrap_or(u32::MAX), &text[digits..]))
}

/// What follows `phrase` where it first begins a word in `line`.
pub(super) fn after<'a>(line: &'a str, phrase: &str) -> Option<&'a str> {
    let first = *phrase.as_bytes().first()?;
    let starts_word = |at: usize| !line[..at].ends_with(char::is_alphanumeric);
    memchr::memchr_iter(first, line.as_bytes())
        .find_map(|at| line[at..].strip_prefix(phrase).filter(|_| starts_word(at)))
}

/// Declares regular expressions over ASCII text, each compiled at its first use.
macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $text:expr;)*) => {$(
        $(#[$doc])*
        static $name: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
            let compiled = regex::bytes::RegexBuilder::new(&$text).unicode(false).build();
            compiled.expect("the pattern is a valid constant")
        });
    )*};
}
pub(super) use patterns;

/// Whether `line` only speaks of the text at `place`, as in "timed out waiting for DONE".
pub(super) fn is_quoted(line: &str, place: Range<usize>) -> bool {
    patterns! {
        BEFORE = concat!(
            r"(?i)\b((wait|look|search|check)\w*( \w+){0,3} for|expect(s|ed|ing)?|without|missing|until",
            r"|(not|never) (see|seen|saw|find|found|get|got|print|printed)|echo|grep( -\w+)*)",
            r#"( the)?( (line|string|text|pattern|signature))?[:\s'"`]+$"#,
        );
        AFTER = r#"(?i)^['"`]*\s+((was|is) )?((not|never) (found|seen|printed|appeared)|missing)\W*$"#;
    }
    let (before, after) = (
        &line.as_bytes()[..place.start],
        &line.as_bytes()[place.end..],
    );
    !before.is_empty() && BEFORE.is_match(before) || !after.is_empty() && AFTER.is_match(after)
}
