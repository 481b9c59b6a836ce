//! Turns TOML into settings, and each mistake into its line and a suggestion.

use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::error::{Error, Result};

/// Parses `text`, which was read from `path` and may not have the top-level keys `refused`.
/// Also gives the keys at its top level and under `[device]`.
pub(super) fn parse<T: DeserializeOwned>(
    path: &Path,
    text: &str,
    refused: &[&str],
) -> Result<(T, Vec<String>)> {
    let text = text.trim_start_matches('\u{feff}');
    let at = |span: Range<usize>, cause: &str, help: &str| {
        let before = &text[..text.floor_char_boundary(span.start)];
        let index = before.matches('\n').count();
        let line = text.lines().nth(index).unwrap_or_default().trim();
        let line = line.replace(char::is_control, " ");
        let place = format!("{}:{}", path.display(), index + 1);
        Error::usage(format!("{place}: {cause}\n    {line}"), help)
    };
    let explain = |error: toml::de::Error| {
        let (cause, help) = advise(error.message());
        at(error.span().unwrap_or_default(), cause, &help)
    };
    let mut table = DeTable::parse(text).map_err(explain)?;
    lower_keys(table.get_mut(), 2)
        .map_err(|span| at(span, "this key is set twice", "remove one of the two"))?;
    let mut keys = table.get_ref().keys();
    if let Some(key) = keys.find(|key| refused.contains(&key.get_ref().as_ref())) {
        return Err(at(
            key.span(),
            "this key can start a program, and the file lies outside the folder that you work in",
            "read the file; if you trust it, name it with --config or run from its folder",
        ));
    }
    let device = table.get_ref().get("device");
    let device = device.and_then(|device| device.get_ref().as_table());
    let keys = device.into_iter().chain([table.get_ref()]).flatten();
    let keys = keys.map(|(key, _)| key.get_ref().to_string()).collect();
    let parsed = T::deserialize(Deserializer::from(table)).map_err(explain)?;
    Ok((parsed, keys))
}

/// Puts the keys of the top `levels` in lower case. Deeper ones are the user's own words.
/// Fails with the place of a key that only its letter case tells from another.
fn lower_keys(table: &mut DeTable<'_>, levels: u8) -> Result<(), Range<usize>> {
    let mut entries: Vec<_> = std::mem::take(table).into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, mut value) in entries {
        let values = match value.get_mut() {
            DeValue::Array(items) => Vec::from_iter(items.iter_mut().map(Spanned::get_mut)),
            value => vec![value],
        };
        for value in values {
            if let (DeValue::Table(inner), 2..) = (value, levels) {
                lower_keys(inner, levels - 1)?;
            }
        }
        let lower = Spanned::new(key.span(), key.get_ref().to_lowercase().into());
        if table.insert(lower, value).is_some() {
            return Err(key.span());
        }
    }
    Ok(())
}

/// Splits one of serde's messages into a cause and a next step.
fn advise(message: &str) -> (&str, String) {
    match message.split_once(", expected ") {
        Some((cause, expected)) if cause.starts_with("unknown ") => {
            let typed = cause.split('`').nth(1).unwrap_or_default();
            let known = expected.split('`').skip(1).step_by(2);
            match super::value::closest(typed, known) {
                Some(word) => (cause, format!("did you mean `{word}`?")),
                None => (cause, format!("use {expected}")),
            }
        }
        Some((cause, "a sequence")) => (cause, r#"write a list, such as ["a", "b"]"#.into()),
        Some((cause, expected)) => (cause, format!("write {expected}")),
        None if message.starts_with("missing field") => (message, "add it".into()),
        None => (message, r#"write TOML, such as boot = "uefi""#.into()),
    }
}
