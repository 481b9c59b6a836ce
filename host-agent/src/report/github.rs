//! Annotations for GitHub Actions: workflow commands that pin a failure to its source line.

use std::path::Path;

use super::text::{cause, inline, located, shorten};
use crate::outcome::{Outcome, Status};

/// The command, with its line end, that annotates a red or flaky test.
/// A file that is found under `repository` is named from there, as GitHub needs.
pub fn annotation(outcome: &Outcome, repository: Option<&Path>) -> String {
    let level = if outcome.status == Status::Flaky {
        "warning"
    } else {
        "error"
    };
    let mut command = format!("::{level} ");
    let found_at = cause(outcome).and_then(|finding| finding.place.as_ref());
    if let Some(place) = found_at.or(outcome.place.as_ref()) {
        let file = repository.and_then(|root| relative_to(root, &place.file));
        let file = property(file.as_ref().unwrap_or(&place.file));
        command += &format!("file={file},line={},", place.line);
    }
    let word = outcome.status.word();
    let findings: Vec<_> = outcome.findings.iter().map(located).collect();
    let mut message = if findings.is_empty() {
        word.to_owned()
    } else {
        findings.join("\n")
    };
    shorten(&mut message, 4000);
    let lines: Vec<_> = message.lines().map(data).collect();
    let title = property(&format!("{} {word}", outcome.name));
    format!("{command}title={title}::{}\n", lines.join("%0A"))
}

fn relative_to(root: &Path, file: &str) -> Option<String> {
    let (root, file) = (
        root.canonicalize().ok()?,
        Path::new(file).canonicalize().ok()?,
    );
    Some(file.strip_prefix(root).ok()?.to_str()?.to_owned())
}

fn data(line: &str) -> String {
    inline(line).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
