//! The value of a QEMU option as a list of properties, whether it was `a=1,b.c=2` or JSON.

use std::fmt;

use serde_json::Value;

use crate::machine::qemu::command_line::escaped;

/// Keys and values, in order. The keys of nested objects are joined by dots.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(pub Vec<(String, String)>);

impl Properties {
    /// Reads `text`. A first word with no `=` is the value of `implied_key`, if the option has one.
    pub fn parse(text: &str, implied_key: Option<&str>) -> serde_json::Result<Self> {
        let mut properties = Self::default();
        if text.starts_with('{') {
            properties.add_json("", serde_json::from_str(text)?);
            return Ok(properties);
        }
        // Two commas stand for one. No argument of a program holds a zero byte.
        let text = text.replace(",,", "\0");
        for (index, part) in text.split_terminator(',').enumerate() {
            let (key, value) = match (part.split_once('='), implied_key) {
                (Some(pair), _) => pair,
                (None, Some(key)) if index == 0 => (key, part),
                (None, _) => (part.strip_prefix("no")).map_or((part, "on"), |key| (key, "off")),
            };
            properties.add(key, &value.replace('\0', ","));
        }
        Ok(properties)
    }

    fn add_json(&mut self, key: &str, value: Value) {
        let inner = |name: &dyn fmt::Display| match key {
            "" => name.to_string(),
            _ => format!("{key}.{name}"),
        };
        match value {
            Value::Object(members) => {
                (members.into_iter()).for_each(|(name, it)| self.add_json(&inner(&name), it));
            }
            Value::Array(items) => {
                ((0..).zip(items)).for_each(|(index, it)| self.add_json(&inner(&index), it));
            }
            Value::String(text) => self.add(key, &text),
            Value::Bool(is_on) => self.add(key, if is_on { "on" } else { "off" }),
            Value::Number(number) => self.add(key, &number.to_string()),
            Value::Null => self.add(key, ""),
        }
    }

    pub fn add(&mut self, key: &str, value: &str) {
        self.0.push((key.into(), value.into()));
    }

    /// The value of `key`. The last one counts.
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.0.iter().rfind(|(given, _)| given == key);
        found.map(|(_, value)| &**value)
    }

    /// Whether `key` is switched on, if it is given.
    pub fn switch(&self, key: &str) -> Option<bool> {
        (self.get(key)).map(|value| matches!(value, "on" | "yes" | "true" | "y"))
    }

    /// Moves out the properties whose key `is_taken`.
    pub fn take(&mut self, is_taken: impl Fn(&str) -> bool) -> Self {
        Self(self.0.extract_if(.., |(key, _)| is_taken(key)).collect())
    }
}

/// The last part of a key, such as `driver` of `file.driver`.
pub fn last_part(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = (self.0.iter()).map(|(key, value)| format!("{key}={}", escaped(value)));
        f.write_str(&Vec::from_iter(parts).join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn each_spelling_gives_the_same_properties() {
        let json = r#"{"driver": "raw", "file": {"filename": "a,b"}, "read-only": true}"#;
        for text in [json, "raw,file.filename=a,,b,read-only,"] {
            let properties = Properties::parse(text, Some("driver")).unwrap();
            let written = properties.to_string();
            assert_eq!(written, "driver=raw,file.filename=a,,b,read-only=on");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn properties_read_back(pairs in prop::collection::vec(("[a-z.]{1,5}", "[a,={ ]{0,6}"), 0..5)) {
            let properties = Properties(pairs);
            prop_assert_eq!(Properties::parse(&properties.to_string(), None).unwrap(), properties);
        }
    }
}
