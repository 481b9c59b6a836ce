//! Finds the harness's sections in places where a kernel cannot read them.
//!
//! A linker puts a section that its script does not name after another of the same kind. That may
//! be a per-CPU template at address 0, or lie past the symbols by which the kernel maps itself.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use kharness_protocol::{registry, request};
use object::read::elf::{ElfFile, FileHeader, ProgramHeader, SectionHeader};
use object::{Object, ObjectSymbol, SymbolKind, elf};

use super::elf::Elf;
use crate::error::{Error, Result};

/// The name of each of the harness's sections begins with this.
const PREFIX: &str = "kharness_";
/// The names of the sections that every kernel can read.
const ORDINARY: [&str; 4] = [".text", ".rodata", ".data", ".bss"];
const PAGE: u64 = 4096;

/// A section that is not empty.
struct Section<'a> {
    name: &'a str,
    addresses: Range<u64>,
    takes_memory: bool,
    /// Its address less its physical address, if a segment loads its bytes from the file.
    load_offset: Option<u64>,
}

impl Section<'_> {
    fn is_ours(&self) -> bool {
        self.name.starts_with(PREFIX)
    }

    fn is_ordinary(&self) -> bool {
        self.takes_memory && ORDINARY.iter().any(|name| self.name.starts_with(name))
    }
}

fn sections<'a>(elf: &Elf<'a>) -> Vec<Section<'a>> {
    fn read<'a, H: FileHeader>(file: &ElfFile<'a, H>) -> Vec<Section<'a>> {
        let (endian, table) = (file.endian(), file.elf_section_table());
        let section = |header: &H::SectionHeader| {
            let (address, size) = (header.sh_addr(endian).into(), header.sh_size(endian).into());
            let loads_it = |segment: &&H::ProgramHeader| {
                let (start, length) = segment.file_range(endian);
                let inside = u64::wrapping_sub(address, segment.p_vaddr(endian).into());
                segment.p_type(endian) == elf::PT_LOAD
                    && inside.saturating_add(size) <= length
                    && header.file_range(endian) == Some((start.wrapping_add(inside), size))
            };
            let segment = file.elf_program_headers().iter().find(loads_it);
            let flags = header.sh_flags(endian);
            (size > 0).then_some(Section {
                name: str::from_utf8(table.section_name(endian, header).ok()?).ok()?,
                addresses: address..address.saturating_add(size),
                // Each thread has its own copy of these, elsewhere.
                takes_memory: flags.contains(elf::SHF_ALLOC) && !flags.contains(elf::SHF_TLS),
                load_offset: segment.map(|it| {
                    u64::wrapping_sub(it.p_vaddr(endian).into(), it.p_paddr(endian).into())
                }),
            })
        };
        table.iter().filter_map(section).collect()
    }
    match &elf.file {
        object::File::Elf32(file) => read(file),
        object::File::Elf64(file) => read(file),
        _ => Vec::new(),
    }
}

/// The symbols that mark a place and nothing else, as those of a linker script do.
fn marks<'a>(elf: &Elf<'a>) -> HashMap<&'a str, u64> {
    let symbols = elf.file.symbols();
    let marks = symbols.filter(|it| it.kind() == SymbolKind::Unknown && it.is_global());
    let marks = marks.filter(|it| !it.is_undefined());
    let marks = marks.filter_map(|it| Some((it.name().ok()?, it.address())));
    marks.filter(|(name, _)| !name.contains(PREFIX)).collect()
}

/// The lines that place the harness's sections, and where they go.
pub(super) fn lines_to_add(elf: &Elf) -> String {
    use object::ObjectSection;
    let names = elf
        .file
        .sections()
        .filter_map(|section| section.name().ok());
    let mut names = BTreeSet::from_iter(names.filter(|name| name.starts_with(PREFIX)));
    names.extend([registry::SECTION, request::SECTION]);
    let lines = names
        .iter()
        .map(|name| format!("\n    {name} : {{ KEEP(*({name})) }}"));
    "add these lines to the linker script, right after the output section .rodata, and name the sections nowhere else.\n\
     A symbol that marks the end of .rodata, and any /DISCARD/ that matches them, must follow them."
        .to_owned()
        + &String::from_iter(lines)
}

/// Refuses a kernel whose sections are certain to be of no use where they are.
pub(super) fn check(elf: &Elf) -> Result<()> {
    let sections = sections(elf);
    let mut ours = sections
        .iter()
        .filter(|section| section.is_ours())
        .peekable();
    // A kernel of another framework ends here.
    if ours.peek().is_none() {
        return Ok(());
    }
    let is_merged = || memchr::memmem::find(elf.bytes, &request::MAGIC).is_some();
    let (name, fault) = match ours.find_map(|it| Some((it.name, fault(it, &sections, elf)?))) {
        Some(found) => found,
        None if elf.request_block().is_none() && is_merged() => {
            (request::SECTION, "is merged with another".into())
        }
        None => return Ok(()),
    };
    let cause = format!("the linker script misplaces the section `{name}`: it {fault}");
    Err(Error::usage(cause, lines_to_add(elf)))
}

fn fault(ours: &Section, all: &[Section], elf: &Elf) -> Option<String> {
    let Range { start, end } = ours.addresses;
    if !ours.takes_memory || ours.load_offset.is_none() {
        return Some("is not loaded".into());
    }
    let others = || all.iter().filter(|it| it.takes_memory && !it.is_ours());
    if let Some(other) = others().find(|it| it.addresses.start < end && start < it.addresses.end) {
        return Some(format!("overlaps `{}`", other.name));
    }
    let ordinary = || all.iter().filter(|it| it.is_ordinary());
    let lowest = ordinary().map(|it| it.addresses.start).min()?;
    let highest = ordinary().map(|it| it.addresses.end).max()?;
    let distance = lowest
        .saturating_sub(end)
        .max(start.saturating_sub(highest));
    // A kernel maps itself by adding one offset, so it cannot find what is loaded by another.
    let is_moved = !ordinary().any(|it| it.load_offset == ours.load_offset);
    if distance > 16 * PAGE && (is_moved || start < PAGE) {
        return Some(format!(
            "is at {start:#x}, apart from the kernel at {lowest:#x}"
        ));
    }
    // Reading symbols takes time, and only a section behind writable ones can be among these.
    if !others().any(|it| it.addresses.end <= start && it.name.contains("bss")) {
        return None;
    }
    let marks = marks(elf);
    let encloses = |(&first, &address): (&&str, &u64)| {
        let last = first.replace("start", "end").replace("sbss", "ebss");
        let is_bss = first.contains("bss") && address <= start && *marks.get(&*last)? >= end;
        is_bss.then(|| format!("lies between `{first}` and `{last}`, which the kernel clears"))
    };
    marks.iter().filter_map(encloses).min()
}

/// Adds a likely cause to the error of a kernel that died before its first test: a section of ours
/// that lies past a symbol which closes the section before it. Only the kernel's own code knows
/// whether it maps itself by that symbol, so a kernel that runs is left alone.
pub fn explain(error: Error, elf: &Elf) -> Error {
    let Error::CannotRun { cause, help } = &error else {
        return error;
    };
    let (sections, marks) = (sections(elf), marks(elf));
    let past_a_mark = |ours: &Section| {
        let others = sections
            .iter()
            .filter(|it| it.takes_memory && !it.is_ours());
        let ends = others.map(|it| it.addresses.end);
        let gap = ends.filter(|&end| end <= ours.addresses.start).max()?..=ours.addresses.start;
        let leaves_out = |(_, address): &(&&str, &u64)| {
            let mapped_to = address.checked_next_multiple_of(PAGE);
            gap.contains(address) && mapped_to.is_some_and(|end| end < ours.addresses.end)
        };
        let (mark, _) = marks.iter().filter(leaves_out).min()?;
        let (name, start) = (ours.name, ours.addresses.start);
        Some(format!(
            "the section `{name}` is at {start:#x}, past the symbol `{mark}`"
        ))
    };
    match sections
        .iter()
        .filter(|it| it.is_ours())
        .find_map(past_a_mark)
    {
        Some(place) => Error::usage(
            cause,
            format!(
                "{place}. If the kernel maps itself by that symbol,\n{}\nOtherwise, {help}",
                lines_to_add(elf)
            ),
        ),
        None => error,
    }
}
