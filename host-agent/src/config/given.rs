//! Which settings the user gave, and where. The rerun command and the refusals both come from this.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

/// The headings of `kharness run --help`. A flag's heading also decides which runs it works in, and
/// whether a rerun command repeats it.
pub mod heading {
    #![allow(missing_docs, reason = "each is its own description")]
    pub const IMAGE: &str = "The image";
    pub const SELECTION: &str = "Which tests of a kharness kernel";
    pub const NATIVE: &str = "How to run a kharness kernel";
    pub const FOREIGN: &str = "Another framework's image";
    pub const FAILURES: &str = "After a failure";
    pub const TIME: &str = "Time limits";
    pub const QEMU: &str = "QEMU";
    pub const DEVICE: &str = "A board or another emulator";
    pub const OUTPUT: &str = "Output";
    pub const LIBTEST: &str = "Libtest's arguments";
}

/// Where a setting came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The command line.
    Flag,
    /// The environment variable of this name.
    Variable(String),
    /// `kharness.toml`.
    Key,
}

/// One setting that does not have its default value.
#[derive(Clone, Debug)]
pub struct Given {
    /// The name of its field, which is also its key.
    pub id: String,
    /// Its flag, such as `--jobs`, or the name of its value if it has none, such as `FILTER`.
    pub flag: String,
    /// Its heading in `--help`.
    pub heading: String,
    /// Where it came from.
    pub source: Source,
    /// The arguments that give it again. A key has none.
    pub words: Vec<String>,
}

impl Given {
    /// The settings of `command` that are in `matches`, or else among the file's `keys`.
    pub fn all(command: &Command, matches: &ArgMatches, keys: &[String]) -> Vec<Self> {
        let given = |arg: &Arg| {
            let id = arg.get_id().to_string();
            // `command` may have more arguments than the one that was parsed.
            matches.try_contains_id(&id).ok()?;
            let variable = arg.get_env().unwrap_or_default().to_string_lossy();
            let source = match matches.value_source(&id) {
                Some(ValueSource::CommandLine) => Source::Flag,
                Some(ValueSource::EnvVariable) => Source::Variable(variable.into_owned()),
                _ if keys.contains(&id) => Source::Key,
                _ => return None,
            };
            let flag = match (arg.get_long(), arg.get_short()) {
                (Some(long), _) => format!("--{long}"),
                (None, Some(short)) => format!("-{short}"),
                (None, None) => arg.get_value_names()?.first()?.to_string(),
            };
            let words = match source {
                Source::Key => Vec::new(),
                _ => words_of(arg, &flag, matches)?,
            };
            Some(Self {
                id,
                flag,
                heading: arg.get_help_heading().unwrap_or_default().to_owned(),
                source,
                words,
            })
        };
        let is_operand = |arg: &Arg| arg.is_positional() && arg.is_required_set();
        let settings = command.get_arguments().filter(|arg| !is_operand(arg));
        settings.filter_map(given).collect()
    }
}

/// `None` if the value asks for nothing: it is off, empty or the default.
fn words_of(arg: &Arg, flag: &str, matches: &ArgMatches) -> Option<Vec<String>> {
    let id = arg.get_id().as_str();
    let values = Vec::from_iter(matches.get_raw(id).into_iter().flatten());
    if !arg.get_action().takes_values() || values.is_empty() {
        let is_off = matches!(matches.try_get_one(id), Ok(Some(false)));
        return (!is_off).then(|| vec![flag.to_owned()]);
    } else if values == [""] || arg.get_default_values() == values {
        return None;
    }
    let mut words = Vec::from_iter(arg.is_last_set().then(|| "--".to_owned()));
    for value in values {
        match value.to_string_lossy().into_owned() {
            value if arg.is_positional() => words.push(value),
            // A command may hold a password.
            _ if flag.ends_with("-command") => words.push(format!("{flag}=...")),
            value if value.starts_with('-') => words.push(format!("{flag}={value}")),
            value => words.extend([flag.to_owned(), value]),
        }
    }
    Some(words)
}
