//! The tests of a kernel, read from its ELF file without booting it.

use std::collections::BTreeSet;
use std::time::Duration;

use kharness_protocol::VERSION;
use kharness_protocol::registry::{self, Description, flags};
use kharness_protocol::request::{BODY_OFFSET, MAGIC};
use object::{Object, ObjectSection};

use super::elf::Elf;
use crate::error::{Error, Result};

/// A kernel that has the harness in it.
pub struct Kernel<'a> {
    /// Its ELF file.
    pub elf: Elf<'a>,
    /// Its tests, by module and then by line: the order in which they run.
    pub tests: Vec<Test<'a>>,
    /// The protocol version that it speaks.
    pub version: u16,
    /// The address of its request block, as linked.
    pub anchor: u64,
    /// The offsets of its request block in the image that boots, which may be a disk.
    pub blocks: Vec<u64>,
}

/// One test.
#[derive(Clone, Debug)]
pub struct Test<'a> {
    /// The name that users see.
    pub name: String,
    /// Its category.
    pub category: &'a str,
    /// Its place in the kernel's registry.
    pub index: u32,
    /// The address of its function, as linked.
    pub function: u64,
    /// Its source file.
    pub file: &'a str,
    /// Its source line.
    pub line: u32,
    module: &'a str,
    text: &'a str,
    flags: u32,
}

impl<'a> Test<'a> {
    /// A test from its registry entry.
    pub fn new(index: u32, function: u64, text: &'a str, flags: u32) -> Self {
        let description = Description::parse(text);
        Self {
            name: description.name(flags).to_string(),
            category: description.category(),
            index,
            function,
            file: description.file,
            line: description.line.parse().unwrap_or(0),
            module: description.module,
            text,
            flags,
        }
    }

    fn described_if(&self, flag: u32) -> Option<Description<'a>> {
        (self.flags & flag != 0).then(|| Description::parse(self.text))
    }

    /// The crate that it is in.
    pub fn crate_name(&self) -> &'a str {
        self.module.split(':').next().unwrap_or_default()
    }

    /// Why it is ignored, if it is. The reason may be empty.
    pub fn ignored(&self) -> Option<&'a str> {
        Some(self.described_if(flags::IGNORED)?.ignore_reason)
    }

    /// What its panic's message must contain, if it should panic.
    pub fn expected_panic(&self) -> Option<&'a str> {
        Some(self.described_if(flags::SHOULD_PANIC)?.expected_panic)
    }

    /// Whether it has `expect_fault`.
    pub fn expects_a_fault(&self) -> bool {
        self.flags & flags::EXPECT_FAULT != 0
    }

    /// Its own timeout.
    pub fn timeout(&self) -> Option<Duration> {
        let millis = self.described_if(flags::TIMEOUT)?.timeout_ms.parse();
        millis.ok().map(Duration::from_millis)
    }

    /// Whether it wants a kernel to itself.
    pub fn is_isolated(&self) -> bool {
        self.flags & flags::ISOLATE != 0
    }

    /// Whether it has this word in `requires`.
    pub fn requires(&self, word: &str) -> bool {
        self.described_if(flags::REQUIRES)
            .is_some_and(|description| description.requirements().any(|own| own == word))
    }
}

impl<'a> Kernel<'a> {
    pub(super) fn read(elf: Elf<'a>, blocks: Vec<u64>) -> Result<Self> {
        let damaged = || Error::usage("the image's list of tests is damaged", "build it again");
        let block = elf.request_block().ok_or_else(damaged)?;
        let version = &elf.bytes[block.offset as usize..][MAGIC.len()..BODY_OFFSET];
        let version = u16::from_le_bytes([version[0], version[1]]);
        if version > VERSION {
            return Err(Error::usage(
                format!(
                    "the image speaks protocol version {version}, and this agent knows only up to {VERSION}"
                ),
                "update the agent: cargo install kharness-host",
            ));
        }
        let mut tests = read_tests(&elf, version).ok_or_else(damaged)?;
        tests.sort_by(|a, b| (a.module, a.line).cmp(&(b.module, b.line)));
        Ok(Self {
            elf,
            tests,
            version,
            anchor: block.address,
            blocks,
        })
    }

    /// Whether the linker script discarded the tests or merged them into another section.
    pub(super) fn lost_its_test_section(&self) -> bool {
        self.elf.file.section_by_name(registry::SECTION).is_none()
    }

    /// The categories that have tests, sorted.
    pub fn categories(&self) -> BTreeSet<&'a str> {
        self.tests.iter().map(|test| test.category).collect()
    }
}

fn read_tests<'a>(elf: &Elf<'a>, version: u16) -> Option<Vec<Test<'a>>> {
    let Some(section) = elf.file.section_by_name(registry::SECTION) else {
        return Some(Vec::new());
    };
    let word = if elf.file.is_64() { 8 } else { 4 };
    let description = if version == 1 { word } else { 2 * word };
    let size = description + word + 8;
    let relocated = elf.relocated_pointers();
    let entries = section.data().ok()?.chunks(size);
    let read_entry = |(index, entry): (usize, &[u8])| {
        let number = |at: usize, width: usize| {
            let bytes = entry.get(at..at + width)?.iter().rev();
            Some(bytes.fold(0, |number, &byte| number << 8 | u64::from(byte)))
        };
        let pointer = |at: usize| {
            let address = section.address().wrapping_add((index * size + at) as u64);
            relocated.get(&address).copied().or(number(at, word))
        };
        let text = elf.read(pointer(description)?, number(size - 8, 4)? as usize)?;
        let flags = number(size - 4, 4)? as u32;
        let text = str::from_utf8(text).ok()?;
        let function = pointer(if flags & flags::RUST != 0 { word } else { 0 })?;
        Some(Test::new(index as u32, function, text, flags))
    };
    entries.enumerate().map(read_entry).collect()
}
