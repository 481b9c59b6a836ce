//! Addresses as functions, files and lines. Debug information is read only when it is asked for.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, EndianSlice, LittleEndian, UnwindSection};
use object::{Object, ObjectSection, SymbolMap, SymbolMapName};

use crate::image::elf::Elf;
use crate::outcome::Place;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// The symbols and the debug information of one ELF file.
pub struct Symbols<'a> {
    elf: &'a Elf<'a>,
    lines: OnceCell<Option<addr2line::Context<Reader<'a>>>>,
    names: OnceCell<SymbolMap<SymbolMapName<'a>>>,
    current_folder: PathBuf,
    sources: RefCell<HashMap<String, String>>,
}

/// One function call, which may have been inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The function's name, or its address if it has none.
    pub function: String,
    /// The line that it is at.
    pub place: Option<Place>,
}

impl Frame {
    fn is_in(&self, folder: &str) -> bool {
        self.place.as_ref().is_some_and(|place| {
            place.file.contains(folder) || place.file.starts_with(&folder[1..])
        })
    }

    /// Whether it belongs to the harness or to Rust's own libraries, which backtraces leave out.
    pub fn is_plumbing(&self) -> bool {
        let crates = ["core::", "alloc::", "kharness::", "kharness_protocol::"];
        let folders = [
            "/rustc/",
            "/rust/library/",
            "/harness/src/",
            "/harness/protocol/src/",
        ];
        let published = concat!("/kharness-", env!("CARGO_PKG_VERSION"), "/src/");
        let function = self.function.trim_start_matches('<');
        // `<alloc::Vec<Own> as own::Trait>::f` is the user's code, so the file has the last word.
        self.place.is_none() && crates.iter().any(|name| function.starts_with(name))
            || folders.iter().any(|folder| self.is_in(folder))
            || self.is_in(published)
            || function.contains("__rust_")
    }

    /// Whether it belongs to a crate that cargo downloaded.
    pub fn is_dependency(&self) -> bool {
        self.is_in("/registry/src/") || self.is_in("/git/checkouts/")
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Place { file, line }) = &self.place else {
            return f.write_str(&self.function);
        };
        // A downloaded crate's path is long, and says nothing before the crate's name.
        let in_registry = file
            .split_once("/registry/src/")
            .and_then(|(_, rest)| rest.split_once('/'));
        let file = in_registry.map_or(file.as_str(), |(_, rest)| rest);
        write!(f, "{} at {file}:{line}", self.function)
    }
}

impl<'a> Symbols<'a> {
    /// Reads nothing yet.
    pub fn new(elf: &'a Elf<'a>) -> Self {
        Self {
            elf,
            lines: OnceCell::new(),
            names: OnceCell::new(),
            current_folder: std::env::current_dir().unwrap_or_default(),
            sources: RefCell::default(),
        }
    }

    fn dwarf(&self) -> Option<gimli::Dwarf<Reader<'a>>> {
        let load = |id: gimli::SectionId| {
            let section = self.elf.file.section_by_name(id.name());
            let data = section.map(|section| section.data()).transpose()?;
            object::Result::Ok(Reader::new(data.unwrap_or_default(), LittleEndian))
        };
        gimli::Dwarf::load(load).ok()
    }

    /// The line table, if the file has debug information.
    pub fn lines(&self) -> Option<&addr2line::Context<Reader<'a>>> {
        let load = || addr2line::Context::from_dwarf(self.dwarf()?).ok();
        self.lines.get_or_init(load).as_ref()
    }

    /// The calls at `address`, innermost first. There is at least one.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        // Code that the linker dropped keeps its lines, at addresses near 0.
        let found = (self.elf.read(address, 1))
            .and_then(|_| self.lines())
            .map(|lines| lines.find_frames(address).skip_all_loads());
        if let Some(Ok(mut found)) = found {
            while let Ok(Some(frame)) = found.next() {
                let name = frame.function.as_ref().and_then(|f| f.demangle().ok());
                let place = frame.location.and_then(|location| {
                    Some(Place {
                        file: self.shorten(Path::new(location.file?)),
                        line: location.line.unwrap_or(0),
                    })
                });
                let function = name.map_or_else(|| self.symbol(address), String::from);
                frames.push(Frame { function, place });
            }
        }
        if frames.is_empty() {
            let function = self.symbol(address);
            frames.push(Frame {
                function,
                place: None,
            });
        }
        frames
    }

    /// The function that has code on this line. This reads the whole line table.
    pub fn frame_at(&self, place: &Place) -> Option<Frame> {
        let rows = self.lines()?.find_location_range(0, u64::MAX).ok()?;
        let on_the_line = rows.filter(|(.., row)| row.line == Some(place.line));
        let mut frames = on_the_line.flat_map(|(address, ..)| self.frames(address));
        frames.find(|frame| frame.place.as_ref() == Some(place))
    }

    fn symbol(&self, address: u64) -> String {
        let names = self.names.get_or_init(|| self.elf.file.symbol_map());
        let symbol = names
            .before(address)
            .filter(|_| self.elf.read(address, 1).is_some());
        match symbol {
            Some(symbol) => addr2line::demangle_auto(symbol.name().into(), None).into(),
            None => format!("{address:#x}"),
        }
    }

    fn shorten(&self, path: &Path) -> String {
        let relative = path.strip_prefix(&self.current_folder);
        relative.unwrap_or(path).display().to_string()
    }

    /// A path from `file!()`, which starts at the kernel's workspace, as a path that opens from
    /// the current folder.
    pub fn source_path(&self, file: &str) -> String {
        if let Some(known) = self.sources.borrow().get(file) {
            return known.clone();
        }
        let found = match Path::new(file) {
            path if path.is_absolute() => Some(path.to_owned()),
            path => self.in_a_build_folder(path),
        };
        let path = found.map_or_else(|| file.to_owned(), |path| self.shorten(&path));
        self.sources.borrow_mut().insert(file.into(), path.clone());
        path
    }

    fn in_a_build_folder(&self, file: &Path) -> Option<PathBuf> {
        let dwarf = self.dwarf()?;
        // The linker puts the image's own crate first.
        let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        let path = Path::new(unit.comp_dir?.to_string().ok()?).join(file);
        path.exists().then_some(path)
    }
}

/// Whether the stack at `address` is still as its function found it, by the unwind tables.
pub fn has_no_frame_yet(elf: &Elf, address: u64) -> bool {
    fn ask<'a>(table: impl UnwindSection<Reader<'a>>, start: u64, address: u64) -> Option<bool> {
        let bases = gimli::BaseAddresses::default().set_eh_frame(start);
        let function = table
            .fde_for_address(&bases, address, UnwindSection::cie_from_offset)
            .ok()?;
        let mut context = gimli::UnwindContext::new();
        let mut frame_at = |address| {
            let row = function.unwind_info_for_address(&table, &bases, &mut context, address);
            row.ok().map(|row| row.cfa().clone())
        };
        Some(frame_at(address)? == frame_at(function.initial_address())?)
    }

    let word = if elf.file.is_64() { 8 } else { 4 };
    let in_debug_frame = || {
        let section = elf.file.section_by_name(".debug_frame")?;
        let mut table = gimli::DebugFrame::new(section.data().ok()?, LittleEndian);
        table.set_address_size(word);
        ask(table, 0, address)
    };
    let in_eh_frame = || {
        let section = elf.file.section_by_name(".eh_frame")?;
        let mut table = gimli::EhFrame::new(section.data().ok()?, LittleEndian);
        table.set_address_size(word);
        ask(table, section.address(), address)
    };
    in_debug_frame().or_else(in_eh_frame).unwrap_or(false)
}
