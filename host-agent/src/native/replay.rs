//! Replay strings: `kh1/TEST/CODE/PAYLOAD`.
//!
//! `CODE` is the checksum of the image's instructions, or `any` for a finding that survives a
//! rebuild. The payload is the kernel's own.

use std::fmt;
use std::str::FromStr;

use kharness_protocol::request::MAX_REPLAY;

use crate::error::{Error, Result};
use crate::image::Kernel;

/// One sweep round or one schedule of one test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replay {
    /// The test's name.
    pub test: String,
    /// The code that it holds for, if it holds for no other.
    pub code: Option<u32>,
    /// What the kernel needs to find it.
    pub payload: String,
}

impl Replay {
    /// Refuses a kernel that the string was not made for.
    pub fn check(&self, kernel: &Kernel) -> Result<()> {
        let cause = if !kernel.tests.iter().any(|test| test.name == self.test) {
            format!(
                "the replay string is for {}, which this image lacks",
                self.test
            )
        } else if self.code.is_some_and(|code| code != kernel.elf.code_hash()) {
            "the replay string is for other code: the image has changed since it was made".into()
        } else {
            return Ok(());
        };
        Err(Error::usage(
            cause,
            "run the test without --replay to get a new string",
        ))
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { test, payload, .. } = self;
        match self.code {
            Some(code) => write!(f, "kh1/{test}/{code:08x}/{payload}"),
            None => write!(f, "kh1/{test}/any/{payload}"),
        }
    }
}

impl FromStr for Replay {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wrong =
            "expected a string from a failure report, such as kh1/tests::fs::write/any/s1-3";
        let ["kh1", test, code, payload] = Vec::from_iter(text.trim().splitn(4, '/'))[..] else {
            return Err(wrong);
        };
        let code = match code {
            "any" => None,
            code => Some(u32::from_str_radix(code, 16).map_err(|_| wrong)?),
        };
        if !(1..=MAX_REPLAY).contains(&payload.len()) {
            return Err(wrong);
        }
        let (test, payload) = (test.to_owned(), payload.to_owned());
        Ok(Self {
            test,
            code,
            payload,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_format_1_read_back() {
        for (text, code) in [
            ("kh1/a::b/any/s1-3", None),
            ("kh1/a::b/00c0ffee/s1-3", Some(0xc0ffee)),
        ] {
            let replay: Replay = text.parse().unwrap();
            assert_eq!(
                (&*replay.test, replay.code, &*replay.payload),
                ("a::b", code, "s1-3")
            );
            assert_eq!(replay.to_string(), text);
        }
    }

    #[test]
    fn other_strings_are_refused() {
        for text in [
            "",
            "kh2/a/any/s1-3",
            "kh1/a/any/",
            "kh1/a/xyz/s1-3",
            "kh1/a/any",
        ] {
            assert!(text.parse::<Replay>().is_err(), "{text}");
        }
    }
}
