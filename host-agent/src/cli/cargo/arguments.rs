//! Sorts the arguments of `cargo test`. Most go to cargo as they are, whether or not we know them.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::error::{Error, Result};

/// Cargo's flags whose value may be the next word, which is then no test's name.
const TAKE_A_VALUE: &str = "-p --package --exclude --bin --example --test --bench -F --features \
    -j --jobs --profile --target --target-dir -m --manifest-path --lockfile-path --message-format \
    --color --config -Z";

/// The arguments before `--`.
#[derive(Debug, Default, PartialEq)]
pub struct CargoArguments {
    /// For `cargo test`.
    pub build: Vec<OsString>,
    /// Those of `build` that `cargo metadata` needs too.
    pub workspace: Vec<OsString>,
    /// For the runner. Given a test's name, cargo would build targets that have `test = false`.
    pub runner: Vec<OsString>,
    pub target_dir: Option<PathBuf>,
    pub message_formats: Vec<String>,
    pub no_run: bool,
}

impl CargoArguments {
    pub fn sort(words: Vec<OsString>) -> Result<Self> {
        let (mut sorted, mut words) = (Self::default(), words.into_iter());
        while let Some(word) = words.next() {
            let text = word.to_string_lossy().into_owned();
            let (flag, attached) = match text.split_once('=') {
                Some((flag, value)) if flag.starts_with("--") => (flag, Some(value.into())),
                _ => (&*text, None),
            };
            let mut whole = vec![word];
            if attached.is_none() && TAKE_A_VALUE.split(' ').any(|known| known == flag) {
                whole.push(words.next().ok_or_else(|| {
                    Error::usage(format!("{flag} needs a value"), "see `cargo test --help`")
                })?);
            }
            let value: OsString = attached.or(whole.get(1).cloned()).unwrap_or_default();
            match flag {
                "--no-run" => sorted.no_run = true,
                "--target-dir" => sorted.target_dir = Some(value.into()),
                "--message-format" => {
                    let formats = value.to_string_lossy().to_lowercase();
                    (sorted.message_formats).extend(formats.split(',').map(String::from));
                }
                _ if !flag.starts_with('-') => sorted.runner.extend(whole),
                _ => {
                    if ["-q", "--quiet", "--color"].contains(&flag) {
                        sorted.runner.extend_from_slice(&whole);
                    } else if ["-m", "--manifest-path", "--config"].contains(&flag)
                        || flag.starts_with("-Z")
                    {
                        sorted.workspace.extend_from_slice(&whole);
                    }
                    sorted.build.extend(whole);
                }
            }
        }
        Ok(sorted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn a_name_is_told_from_a_value_and_unknown_flags_go_to_cargo() {
        let line = "-p os mm:: --bin=os --new -Zbuild-std=core --target-dir out --config a=b -q \
                    --message-format=short --no-run";
        let expected = CargoArguments {
            build: words("-p os --bin=os --new -Zbuild-std=core --config a=b -q"),
            workspace: words("-Zbuild-std=core --config a=b"),
            runner: words("mm:: -q"),
            target_dir: Some("out".into()),
            message_formats: vec!["short".into()],
            no_run: true,
        };
        assert_eq!(CargoArguments::sort(words(line)).unwrap(), expected);
        assert!(CargoArguments::sort(words("--target")).is_err());
    }
}
