//! Console bytes as lines of plain text, in bounded memory, and the timestamps before them.

use crate::clipped::Clipped;
use crate::report::text::plain;

/// Below what [`Clipped`] keeps whole, so a line reads the same however its bytes arrive.
const SHORT: usize = 32 * 1024;

#[derive(Default)]
pub(super) struct Lines {
    unfinished: Clipped,
}

impl Lines {
    /// Hands on each line that `bytes` completes. A very long one loses its middle.
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&str)) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let line = &bytes[start..end];
            start = end + 1;
            match str::from_utf8(line) {
                Ok(line) if self.unfinished.is_empty() && line.len() < SHORT => {
                    tidy(line, &mut each)
                }
                _ => {
                    self.unfinished.push(line);
                    self.flush(&mut each);
                }
            }
        }
        self.unfinished.push(&bytes[start..]);
    }

    /// Hands on a last line that has no line end.
    pub fn flush(&mut self, mut each: impl FnMut(&str)) {
        if !self.unfinished.is_empty() {
            tidy(&self.unfinished.take().replace('\n', " "), &mut each);
        }
    }
}

fn tidy(line: &str, each: &mut impl FnMut(&str)) {
    // Colours may wrap a line together with its carriage return.
    let line = plain(line.trim_start_matches('\u{feff}').trim_ascii_end());
    each(line.trim_end_matches("\\r").trim_ascii_end());
}

/// `line` without the timestamps and numbered tags in front: `[ 1.5][ T1] `, `<6>`, `12:00:01 `.
pub(super) fn unstamped(mut line: &str) -> &str {
    loop {
        let bytes = line.as_bytes();
        let end = match bytes.first() {
            Some(b'[') => memchr::memchr(b']', bytes),
            Some(b'<') => memchr::memchr(b'>', bytes),
            Some(b'0'..=b'9') => {
                let in_time = |byte: &&u8| byte.is_ascii_digit() || b":.,-+TZ".contains(byte);
                let length = bytes.iter().take_while(in_time).count();
                bytes[..length].contains(&b':').then(|| length - 1)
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

/// `line` without a log prefix of `words` words, if it is to have one.
pub(super) fn without_prefix(mut line: &str, words: usize) -> Option<&str> {
    for _ in 0..words {
        (_, line) = line.trim_ascii_start().split_once(' ')?;
    }
    (words > 0).then(|| unstamped(line))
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
