//! Turns the instructions that ran into lines, by the image's line table.

use std::collections::{BTreeMap, BTreeSet};

use object::{Object, ObjectSection, SectionKind};

use super::{Coverage, Executed};
use crate::image::elf::Elf;
use crate::symbols::{Origin, Symbols};

impl Coverage {
    /// The user's own lines in `elf`, which ran at each of `slides` above its link address.
    pub fn of(elf: &Elf, executed: &Executed, slides: &BTreeSet<u64>) -> Self {
        let ran = linked_addresses(elf, executed, slides);
        let symbols = Symbols::new(elf);
        let Some(table) = symbols.lines() else {
            return Self::default();
        };
        let mut files: BTreeMap<&str, BTreeMap<u32, bool>> = BTreeMap::new();
        let code = elf
            .file
            .sections()
            .filter(|s| s.kind() == SectionKind::Text);
        let rows =
            code.flat_map(|s| table.find_location_range(s.address(), s.address() + s.size()));
        for (address, size, _) in rows.flatten() {
            let reached = ran
                .range(address..address.saturating_add(size))
                .next()
                .is_some();
            // A line that calls an inlined function may have no instruction but that function's.
            let Ok(mut calls) = table.find_frames(address).skip_all_loads() else {
                continue;
            };
            while let Ok(Some(call)) = calls.next() {
                if let Some((Some(file), Some(line))) = call.location.map(|l| (l.file, l.line)) {
                    *files.entry(file).or_default().entry(line).or_default() |= reached;
                }
            }
        }
        let own = files
            .into_iter()
            .filter(|(file, _)| symbols.origin_of(file) == Origin::Own);
        Self(own.map(|(file, lines)| (file.into(), lines)).collect())
    }
}

fn linked_addresses(elf: &Elf, executed: &Executed, slides: &BTreeSet<u64>) -> BTreeSet<u64> {
    let mut ran = BTreeSet::new();
    // Entry code may run before the kernel has moved.
    for slide in slides.union(&BTreeSet::from([0])) {
        ran.extend(executed.0.iter().filter_map(|instruction| {
            let address = instruction.address.wrapping_sub(*slide);
            let linked = elf.read(address, instruction.bytes.len())?;
            (linked == instruction.bytes).then_some(address)
        }));
    }
    ran
}
