//! The `boot.conf` of one run: the user's file or the disk's own, with some keys set.

use std::path::Path;

use kharness_protocol::boot_conf::{self, BootConf};

use crate::config::Settings;
use crate::error::{Error, Result};

/// What a run changes in the kernel's `boot.conf`.
#[derive(Debug)]
pub struct BootConfEdit {
    /// The user's file, which takes the place of the disk's own.
    replacement: Option<Vec<u8>>,
    keys: Vec<(String, String)>,
    /// The user's flag that has no effect unless the kernel gets the file.
    pub flag: Option<&'static str>,
}

/// Reads a `boot.conf`. A wrong value is refused even if a run would replace it, because a boot
/// without the agent would meet it.
pub fn read_boot_conf(path: &Path) -> Result<Vec<u8>> {
    let named = |cause: &dyn std::fmt::Display, help| {
        Error::usage(format!("{}: {cause}", path.display()), help)
    };
    let text = std::fs::read(path).map_err(|e| named(&e, "correct the path of boot.conf"))?;
    BootConf::parse(&text).map_err(|bad| named(&bad, "correct that line"))?;
    Ok(text)
}

impl BootConfEdit {
    /// The agent's own `keys`, and over them what `--boot-conf` and `--set` say.
    pub fn new(settings: &Settings, keys: Vec<(&str, String)>) -> Result<Self> {
        let own = keys.into_iter().map(|(key, value)| (key.to_owned(), value));
        let mut keys = Vec::<(String, String)>::new();
        for (key, value) in own.chain(settings.set.iter().cloned()) {
            if value.contains(|c: char| c.is_control() || c == '#') {
                return Err(Error::usage(
                    format!("{value:?} cannot be the value of {key} in boot.conf"),
                    "give one line, with no `#`",
                ));
            }
            keys.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(&key));
            keys.push((key, value));
        }
        let file = settings.boot_conf.as_deref();
        let set = (!settings.set.is_empty()).then_some("--set");
        Ok(Self {
            replacement: file.map(read_boot_conf).transpose()?,
            keys,
            flag: set.or(file.map(|_| "--boot-conf, or `boot_conf` in kharness.toml")),
        })
    }

    /// Whether it names one category to run.
    pub fn names_a_category(&self) -> bool {
        let mut keys = self.keys.iter();
        keys.any(|(key, value)| key == boot_conf::SUITE && !value.is_empty())
    }

    /// The new text of a file that held `original`.
    pub fn apply(&self, original: &[u8]) -> Result<Vec<u8>> {
        let original = self.replacement.as_deref().unwrap_or(original);
        let keys = Vec::from_iter(self.keys.iter().map(|(key, value)| (&**key, &**value)));
        let mut text = Vec::new();
        boot_conf::patch(original, &keys, |bytes| text.extend_from_slice(bytes));
        BootConf::parse(&text)
            .map_err(|bad| Error::usage(bad, "correct the file, or the flag that sets this key"))?;
        Ok(text)
    }
}
