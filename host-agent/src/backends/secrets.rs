//! Keeps passwords and tokens out of logs and reports.

use super::TargetOptions;
use crate::error::Error;

/// A variable holds a secret if a part of its name, between underscores, is one of these.
const WORDS: [&str; 7] = [
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "SECRET",
    "TOKEN",
    "APIKEY",
    "KEY",
];
/// Masking a shorter value that is only guessed to be secret would garble a log.
const SHORTEST_GUESS: usize = 6;

/// Values that are never shown.
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// The secrets in our environment, and in what `options` puts into a container's.
    pub fn find(options: &TargetOptions) -> Self {
        let ours = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let containers = options.docker_args.iter().filter_map(|arg| {
            let arg = arg.trim_start_matches("--env=").trim_start_matches("-e");
            arg.split_once('=')
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
        });
        Self::among(ours.chain(containers), &options.secrets)
    }

    fn among(variables: impl Iterator<Item = (String, String)>, named: &[String]) -> Self {
        let mut values = Vec::new();
        for (name, value) in variables {
            let is_guessed = value.len() >= SHORTEST_GUESS
                && !value.starts_with(['/', '.'])
                && name
                    .to_uppercase()
                    .split('_')
                    .any(|part| WORDS.contains(&part));
            if is_guessed || named.contains(&name) || name == super::ssh_connection::PASSWORD {
                // As a test's log and a failed assertion spell it, too.
                let quoted = crate::shell::join([&value]);
                values.extend((quoted.len() > value.len() + 2).then_some(quoted));
                values.push(value.escape_debug().to_string());
                // A log is masked a line at a time.
                values.extend(
                    value
                        .lines()
                        .filter(|line| line.len() >= SHORTEST_GUESS)
                        .map(String::from),
                );
                values.push(value);
            }
        }
        values.retain(|value| !value.trim().is_empty());
        // One secret may be a part of another.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values)
    }

    pub fn mask(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, "***");
            }
        }
    }

    pub fn mask_error(&self, mut error: Error) -> Error {
        let (Error::Usage { cause, .. } | Error::CannotRun { cause, .. }) = &mut error;
        self.mask(cause);
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_other_values_are_not() {
        let variables = [
            ("Lab_Token", "abc\"def"),
            ("SSH_KEY", "/home/me/key"),
            ("KEYBOARD", "dvorak"),
            ("PIN", "42"),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let mut text = r#"abc"def "abc\"def" /home/me/key dvorak 42"#.to_owned();
        Secrets::among(variables.into_iter(), &["PIN".into()]).mask(&mut text);
        assert_eq!(text, r#"*** "***" /home/me/key dvorak ***"#);
    }
}
