//! Edits a `Cargo.toml`, and keeps its comments, its order and its line ends.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use similar::{ChangeTag, TextDiff};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, Value};

use crate::error::{Error, Result};
use crate::os;

const BYTE_ORDER_MARK: &str = "\u{feff}";
/// The position of a new table.
const LAST: Option<isize> = Some(isize::MAX);

/// A manifest that cargo has accepted, so each of its keys has the type that cargo wants.
pub struct Manifest {
    pub path: PathBuf,
    pub document: DocumentMut,
    original: String,
    /// How the document printed before any edit.
    unedited: String,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|error| failure("read", path, &error))?;
        Self::parse(path, text)
    }

    fn parse(path: &Path, original: String) -> Result<Self> {
        let text = original.trim_start_matches(BYTE_ORDER_MARK);
        let parsed = text.replace("\r\n", "\n").parse::<DocumentMut>();
        let document = parsed.map_err(|error| failure("read", path, &error))?;
        Ok(Self {
            path: path.to_owned(),
            unedited: document.to_string(),
            document,
            original,
        })
    }

    /// The value under these keys.
    pub fn get(&self, keys: &[&str]) -> Option<&Item> {
        (keys.iter()).try_fold(self.document.as_item(), |item, key| item.get(key))
    }

    /// The table of this name, which is added if there is none.
    pub fn table(&mut self, name: &str) -> &mut dyn TableLike {
        let mut new = Table::new();
        new.set_position(LAST);
        let item = self.document.entry(name).or_insert(new.into());
        item.as_table_like_mut().expect("cargo has accepted it")
    }

    /// The `[[bin]]` of this name, which is added if there is none.
    pub fn binary(&mut self, name: &str) -> &mut dyn TableLike {
        let is_it = |table: &dyn TableLike| table.get("name").and_then(Item::as_str) == Some(name);
        let mut new = Table::from_iter([("name", name)]);
        new.set_position(LAST);
        let list = self.document.entry("bin");
        let list = list.or_insert(ArrayOfTables::new().into());
        let count = (0..).take_while(|&index| list.get(index).is_some()).count();
        let known = (0..count).find(|&index| list[index].as_table_like().is_some_and(is_it));
        match &mut *list {
            _ if known.is_some() => {}
            Item::Value(Value::Array(inline)) => inline.push(new.into_inline_table()),
            tables => (tables
                .as_array_of_tables_mut()
                .expect("cargo has accepted it"))
            .push(new),
        }
        let table = list[known.unwrap_or(count)].as_table_like_mut();
        table.expect("cargo has accepted it")
    }

    pub fn is_changed(&self) -> bool {
        self.document.to_string() != self.unedited
    }

    /// The new text. A line that has not changed keeps its own line end.
    fn text(&self) -> String {
        let body = self.original.trim_start_matches(BYTE_ORDER_MARK);
        let mut text = self.original[..self.original.len() - body.len()].to_owned();
        let line_end = if body.contains("\r\n") { "\r\n" } else { "\n" };
        let (old, new) = (Vec::from_iter(body.lines()), self.document.to_string());
        let (ended, new) = (body.split_inclusive('\n'), Vec::from_iter(new.lines()));
        let ended = Vec::from_iter(ended);
        for change in TextDiff::from_slices(&old, &new).iter_all_changes() {
            match (change.tag(), change.old_index().map(|index| ended[index])) {
                (ChangeTag::Delete, _) => {}
                (_, Some(line)) if line.ends_with('\n') => text.push_str(line),
                _ => text.extend([change.value(), line_end]),
            }
        }
        text
    }

    /// The edits, as the lines of a unified diff.
    pub fn diff(&self) -> String {
        let new = self.document.to_string();
        let diff = TextDiff::from_lines(&self.unedited, &new);
        diff.unified_diff().context_radius(2).to_string()
    }

    pub fn save(&self) -> Result<()> {
        let failed = |error: std::io::Error| failure("write", &self.path, &error);
        // The manifest may be a link.
        let path = self.path.canonicalize().map_err(failed)?;
        let permissions = path.metadata().map_err(failed)?.permissions();
        let write = |file: &mut fs::File| file.write_all(self.text().as_bytes()).map_err(failed);
        os::replace_file(&path, Some(permissions), write, failed)
    }
}

fn failure(verb: &str, path: &Path, error: &dyn std::fmt::Display) -> Error {
    let cause = format!("cannot {verb} {}: {error}", path.display());
    Error::usage(cause, "check the file and its folder")
}

/// Sets a key. One that is there keeps its place and its comment.
pub fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    let mut value = value.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => _ = table.insert(key, value.into()),
    }
}

/// Adds a string to the list under `key`, unless it is there.
pub fn add_to_list(table: &mut dyn TableLike, key: &str, entry: &str) {
    let list = table.entry(key).or_insert(Array::new().into());
    let list = list.as_array_mut().expect("cargo has accepted it");
    if !list.iter().any(|known| known.as_str() == Some(entry)) {
        list.push(entry);
    }
}

/// A dependency in any of its spellings, as an inline table.
pub fn as_inline_table(dependency: &Item) -> InlineTable {
    let mut table = match dependency.clone().into_value() {
        Ok(Value::InlineTable(table)) => table,
        _ => InlineTable::from_iter([("version", dependency.as_str().unwrap_or("*"))]),
    };
    table.set_dotted(false);
    table.decor_mut().clear();
    table.fmt();
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without_libtest(text: &str) -> String {
        let mut manifest = Manifest::parse(Path::new(""), text.into()).unwrap();
        set(manifest.binary("os"), "harness", false);
        manifest.text()
    }

    #[test]
    fn an_edit_keeps_the_mark_the_comments_and_each_line_end() {
        assert_eq!(
            without_libtest("\u{feff}# Mine\r\n[[bin]]\nname='os'\r\nharness = true # Why\r\n[x]"),
            "\u{feff}# Mine\r\n[[bin]]\nname='os'\r\nharness = false # Why\r\n[x]\r\n"
        );
    }

    #[test]
    fn a_binary_is_found_or_added_in_each_spelling() {
        for text in [
            "",
            "[[bin]]\nname = 'other'",
            "bin = [{ name = 'other' }]",
            "bin = [{ name = 'other' }, { name = 'os' }]",
        ] {
            let edited = without_libtest(text);
            let table: toml::Table = edited.parse().unwrap();
            let last = table["bin"].as_array().unwrap().last().unwrap();
            assert_eq!(*last, toml::toml! { name = "os" harness = false }.into());
            assert_eq!(without_libtest(&edited), edited);
        }
    }
}
