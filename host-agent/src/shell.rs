//! Other programs: their command lines for a POSIX shell, and their versions.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, Stdio};

/// Quotes and joins `words`, so that each stays one word.
pub fn join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |word: &str| quoter.quote(word).unwrap_or_default().into_owned();
    Vec::from_iter(words.into_iter().map(|word| quote(word.as_ref()))).join(" ")
}

/// The first line that `program` prints for `flag`.
pub fn version_of(program: &OsStr, flag: &str) -> io::Result<String> {
    let output = Command::new(program)
        .arg(flag)
        .stdin(Stdio::null())
        .output()?;
    if !output.status.success() {
        return Err(io::Error::other(output.status.to_string()));
    }
    let text = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&text);
    Ok(text.lines().next().unwrap_or_default().to_owned())
}
