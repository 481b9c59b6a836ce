//! Counts a test once, with its worst result, though a machine that reboots runs it again.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::outcome::{Outcome, Status};

/// Past this much memory, results are passed on as they come.
const MOST_HELD: usize = 64 << 20;

#[derive(Default)]
pub(super) struct AcrossBoots {
    /// Each test by its name and by which test of that name it is. `None` once it was reported red.
    held: IndexMap<(String, u32), Option<Outcome>>,
    held_bytes: usize,
    /// How many tests of each name this boot has shown.
    names: HashMap<String, u32>,
}

impl AcrossBoots {
    /// Gives `new` back if it is to be reported now. No later boot can change a red result.
    pub fn add(&mut self, new: Outcome) -> Option<Outcome> {
        if self.held_bytes > MOST_HELD {
            return Some(new);
        }
        self.held_bytes += 2 * size_of::<Outcome>() + 3 * new.name.len() + new.log.len();
        let nth = self.names.entry(new.name.clone()).or_default();
        *nth += 1;
        let key = (new.name.clone(), *nth);
        match self.held.get(&key) {
            Some(None) => {}
            _ if new.status.is_red() => {
                self.held.insert(key, None);
                return Some(new);
            }
            Some(Some(old)) if old.status == Status::Passed => {}
            _ => _ = self.held.insert(key, Some(new)),
        }
        None
    }

    pub fn next_boot(&mut self) {
        self.names.clear();
    }

    /// The results that are left when the console has ended.
    pub fn finish(self) -> impl Iterator<Item = Outcome> {
        self.held.into_values().flatten()
    }
}
