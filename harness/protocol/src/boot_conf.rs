//! Reads and patches `boot.conf`: lines of `key=value`, and `#` comments.
//!
//! Two keys are the harness's. Every other line belongs to the kernel and is never judged.

use core::fmt;

/// The key that names the category to run.
pub const SUITE: &str = "test_suite";
/// The key that hides passing tests.
pub const QUIET: &str = "test_quiet";

/// The harness's settings in a `boot.conf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BootConf<'a> {
    /// The category to run, as it was typed. `None` if the key is absent, empty or `all`.
    pub suite: Option<&'a str>,
    /// Whether to print only what went wrong, and the summary line.
    pub quiet: bool,
}

/// Why a `boot.conf` was refused. Lines count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadValue<'a> {
    /// The file is UTF-16.
    Utf16,
    /// This line gives [`SUITE`] this value, which cannot be a category.
    Suite(u32, &'a [u8]),
    /// This line gives [`QUIET`] this value, which is neither yes nor no.
    Quiet(u32, &'a [u8]),
}

impl fmt::Display for BadValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, key, value, allowed) = match *self {
            Self::Utf16 => return f.write_str("boot.conf is UTF-16: save it as UTF-8"),
            Self::Suite(line, value) => (line, SUITE, value, "one category's name, or all"),
            Self::Quiet(line, value) => (line, QUIET, value, "1 or 0"),
        };
        write!(f, "boot.conf line {line}: ")?;
        f.write_str(key)?;
        f.write_str(" is \"")?;
        for &byte in value {
            let printable = byte == b' ' || byte.is_ascii_graphic();
            fmt::Write::write_char(f, if printable { byte as char } else { '?' })?;
        }
        f.write_str("\", but must be ")?;
        f.write_str(allowed)
    }
}

impl core::error::Error for BadValue<'_> {}

impl<'a> BootConf<'a> {
    /// Reads the harness's keys, in any letter case. Of a repeated key, the last counts.
    pub fn parse(text: &'a [u8]) -> Result<Self, BadValue<'a>> {
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=255, ..] | [1..=255, 0, ..] = text {
            return Err(BadValue::Utf16);
        }
        let (mut suite, mut quiet) = (Ok(None), Ok(false));
        for (number, (line, _)) in (1..).zip(lines(text)) {
            if let Some(value) = value_of(SUITE, line) {
                suite = category(value).ok_or(BadValue::Suite(number, value));
            } else if let Some(value) = value_of(QUIET, line) {
                quiet = yes_or_no(value).ok_or(BadValue::Quiet(number, value));
            }
        }
        Ok(Self {
            suite: suite?,
            quiet: quiet?,
        })
    }

    /// Whether the tests of `category` are to run. Letter case does not matter.
    pub fn selects(&self, category: &str) -> bool {
        self.suite
            .is_none_or(|suite| suite.eq_ignore_ascii_case(category))
    }
}

/// Writes `original` to `out` with each `(key, value)` of `settings` set.
///
/// Each line that has such a key becomes a bare `key=value`, which the simplest loader can read.
/// A key that no line has is appended. All other lines stay byte for byte. Values must be one line.
pub fn patch(original: &[u8], settings: &[(&str, &str)], mut out: impl FnMut(&[u8])) {
    let mut newline: &[u8] = b"\n";
    let mut unended = false;
    for (line, end) in lines(original) {
        let setting = settings.iter().find(|s| value_of(s.0, line).is_some());
        match setting {
            Some((key, value)) => [key, "=", value].iter().for_each(|s| out(s.as_bytes())),
            None => out(line),
        }
        out(end);
        unended = end.is_empty();
        if !unended {
            newline = end;
        }
    }
    for (key, value) in settings {
        if lines(original).all(|(line, _)| value_of(key, line).is_none()) {
            if core::mem::take(&mut unended) {
                out(newline);
            }
            [key, "=", value].iter().for_each(|s| out(s.as_bytes()));
            out(newline);
        }
    }
}

/// Each line and its end, which is LF, CRLF, CR or nothing.
fn lines(mut text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    core::iter::from_fn(move || {
        let (line, rest) = split_before(text, |byte| matches!(byte, b'\r' | b'\n'));
        let end;
        (end, text) = match rest {
            [] if line.is_empty() => return None,
            [] => (rest, rest),
            [b'\r', b'\n', after @ ..] => (&b"\r\n"[..], after),
            [end, after @ ..] => (core::slice::from_ref(end), after),
        };
        Some((line, end))
    })
}

fn split_before(text: &[u8], found: fn(u8) -> bool) -> (&[u8], &[u8]) {
    let at = text.iter().position(|&byte| found(byte));
    at.and_then(|at| text.split_at_checked(at))
        .unwrap_or((text, &[]))
}

/// What `line` sets `key` to, without spaces, quotes or a comment.
fn value_of<'a>(key: &str, line: &'a [u8]) -> Option<&'a [u8]> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    // A loader may pad the file with zeros.
    let (line, _) = split_before(line, |byte| matches!(byte, b'#' | 0));
    let (name, [_, value @ ..]) = split_before(line, |byte| byte == b'=') else {
        return None;
    };
    let matches = name.trim_ascii().eq_ignore_ascii_case(key.as_bytes());
    matches.then_some(match value.trim_ascii() {
        [b'"', bare @ .., b'"'] | [b'\'', bare @ .., b'\''] | bare => bare,
    })
}

fn category(value: &[u8]) -> Option<Option<&str>> {
    if value.is_empty() || value.eq_ignore_ascii_case(b"all") {
        return Some(None);
    }
    let fits = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    // SAFETY: bytes that fit are ASCII. `from_utf8` would cost a microcontroller 600 bytes.
    let name = || Some(unsafe { str::from_utf8_unchecked(value) });
    value.iter().all(fits).then(name)
}

fn yes_or_no(value: &[u8]) -> Option<bool> {
    let among = |words: &[&str]| {
        let mut words = words.iter();
        words.any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
    };
    let yes = among(&["1", "true", "yes", "on"]);
    (yes || among(&["", "0", "false", "no", "off"])).then_some(yes)
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::prelude::rust_2024::*;
    use std::{format, vec};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MM_QUIET: BootConf = BootConf {
        suite: Some("mm"),
        quiet: true,
    };

    fn patched(original: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        patch(original, &[(SUITE, "mm"), (QUIET, "1")], |b| text.extend(b));
        text
    }

    #[test]
    fn a_file_as_people_save_it_reads_as_a_clean_one() {
        for text in [
            "test_suite=mm\ntest_quiet=1\n",
            "\u{feff}test_suite=mm\r\n\r\ntest_quiet=1",
            "test_suite=mm\rtest_quiet=1\0\0",
            " TEST_Suite =\t\"mm\" # memory\n#test_suite=ob\ntest_quiet = Yes\n",
            "test_suite=? ?\ntest_quiet=0\ntest_suite=mm\ntest_quiet=on\nmy_test_suite=ob\n",
        ] {
            assert_eq!(BootConf::parse(text.as_bytes()), Ok(MM_QUIET), "{text:?}");
        }
        assert!(MM_QUIET.selects("MM") && !MM_QUIET.selects("m"));
    }

    #[test]
    fn absent_empty_and_all_select_everything() {
        for text in ["", "test_suite=", "test_suite=mm\ntest_suite=ALL"] {
            assert_eq!(BootConf::parse(text.as_bytes()), Ok(BootConf::default()));
        }
    }

    #[test]
    fn errors_say_where_what_and_what_is_allowed() {
        let error = |text| BootConf::parse(text).unwrap_err().to_string();
        assert_eq!(
            error(b"a=b\r\n\r\ntest_quiet=may\x1bbe"),
            "boot.conf line 3: test_quiet is \"may?be\", but must be 1 or 0"
        );
        assert!(error(b"test_suite=mm ob").contains("line 1: test_suite is \"mm ob\""));
        for utf16 in [b"\xff\xfet\0", b"\xfe\xff\0t", b"t\0e\0", b"\0t\0e"] {
            assert!(error(utf16).contains("UTF-16"));
        }
    }

    #[test]
    fn patching_sets_every_repeat_and_appends_with_the_files_line_end() {
        assert_eq!(
            patched(b"\xef\xbb\xbf Test_Suite = ob # x\r\n\xff = 1 \r\ntest_suite=fs\r\nlast"),
            b"test_suite=mm\r\n\xff = 1 \r\ntest_suite=mm\r\nlast\r\ntest_quiet=1\r\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn patching_sets_our_keys_and_keeps_all_other_lines(
            file in prop::collection::vec(
                ("( ?(test_suite|TEST_QUIET) ?=)?[ -~é]{0,12}", "\n|\r\n"), 0..8),
        ) {
            let text: String = file.iter().map(|(line, end)| format!("{line}{end}")).collect();
            let once = patched(text.as_bytes());
            prop_assert_eq!(BootConf::parse(&once), Ok(MM_QUIET));
            prop_assert_eq!(&patched(&once), &once);
            let theirs = |text: &str| -> Vec<String> {
                let ours = |line: &&str| line.to_lowercase().trim().starts_with("test_");
                text.split_inclusive('\n').filter(|l| !ours(l)).map(String::from).collect()
            };
            prop_assert_eq!(theirs(str::from_utf8(&once).unwrap()), theirs(&text));
        }

        #[test]
        fn any_bytes_can_be_patched(noise in prop::collection::vec(any::<u8>(), 0..200)) {
            let text = [vec![b'#'; 2], noise].concat();
            let once = patched(&text);
            prop_assert!(once.starts_with(&text));
            prop_assert_eq!(BootConf::parse(&once), Ok(MM_QUIET));
        }
    }
}
