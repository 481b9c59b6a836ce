//! The YAML block that may follow a result in TAP, from an indented `---` to `...`.

use super::syntax;

#[derive(Default)]
pub(super) struct Yaml {
    /// The column of the result on the last line, which a block may follow.
    pub after_result: Option<usize>,
    pub is_open: bool,
    /// A failing result in the open block, which is only text if the block is closed.
    failure: Option<String>,
    /// A failing result in a block that was never closed.
    earlier_failure: Option<String>,
}

impl Yaml {
    /// Whether `line`, without its prefix, is part of the block of the last result.
    pub fn takes(&mut self, line: &str) -> bool {
        let Some(column) = self.after_result else {
            return false;
        };
        let text = line.trim_ascii_start();
        if !self.is_open
            && (text.is_empty() || text.starts_with('#') && !text.starts_with("# Subtest"))
        {
            return false;
        }
        let indented = line.len() - text.len() > column;
        let inside = if self.is_open {
            indented || text.is_empty()
        } else {
            indented && text == "---"
        };
        self.is_open = inside && text != "...";
        if !inside {
            self.earlier_failure = self.take_failure();
        } else if !self.is_open {
            self.failure = None;
        } else if syntax::is_failure(text) {
            self.failure = Some(text.to_owned());
        }
        self.after_result = self.after_result.filter(|_| self.is_open);
        inside
    }

    /// A failing result that a block without an end has swallowed.
    pub fn take_failure(&mut self) -> Option<String> {
        self.earlier_failure.take().or(self.failure.take())
    }
}
