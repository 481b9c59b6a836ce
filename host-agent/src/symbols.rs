//! Addresses as functions, files and lines. Debug information is read only when it is asked for.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, EndianSlice, LittleEndian, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind, SymbolMap, SymbolMapName};

use crate::image::elf::Elf;
use crate::outcome::Place;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// The crates of [`Origin::Library`], as their functions' names begin.
const LIBRARIES: [&str; 4] = ["core::", "alloc::", "kharness::", "kharness_protocol::"];

/// The symbols and the debug information of one ELF file.
pub struct Symbols<'a> {
    elf: &'a Elf<'a>,
    lines: OnceCell<Option<addr2line::Context<Reader<'a>>>>,
    names: OnceCell<SymbolMap<SymbolMapName<'a>>>,
    harness_folder: OnceCell<Option<String>>,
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
    /// Whose code it is.
    pub origin: Origin,
}

/// Whose a piece of code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The kernel's own.
    Own,
    /// That of a crate that cargo downloaded.
    Dependency,
    /// The harness's or that of Rust's own libraries, which backtraces leave out.
    Library,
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
            harness_folder: OnceCell::new(),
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
        let frame = |(function, place): (String, Option<Place>)| {
            let in_library = |name: &str| LIBRARIES.iter().any(|it| name.starts_with(it));
            let origin = match &place {
                _ if function.contains("__rust_") || in_library(&function) => Origin::Library,
                // `<alloc::Vec<Own> as own::Trait>::f` is the kernel's, which only its file shows.
                Some(place) => self.origin_of(&place.file),
                None if in_library(function.trim_start_matches('<')) => Origin::Library,
                None => Origin::Own,
            };
            Frame {
                function,
                place,
                origin,
            }
        };
        self.calls(address).into_iter().map(frame).collect()
    }

    /// Whose source file this is.
    pub fn origin_of(&self, file: &str) -> Origin {
        let file = self.shorten(Path::new(file));
        let is_in = |folder: &str| file.contains(folder) || file.starts_with(&folder[1..]);
        let rest = self.harness_folder().and_then(|it| file.strip_prefix(it));
        let in_harness =
            rest.is_some_and(|it| it.trim_start_matches("protocol/").starts_with("src/"));
        if in_harness || is_in("/rustc/") || is_in("/rust/library/") {
            Origin::Library
        } else if is_in("/registry/src/") || is_in("/git/checkouts/") {
            Origin::Dependency
        } else {
            Origin::Own
        }
    }

    /// The folder that the crate `kharness` was built from, by the file of any of its functions.
    fn harness_folder(&self) -> Option<&str> {
        let folder_of = |symbol: object::Symbol| {
            let name = symbol.name().ok().filter(|it| it.contains("kharness"))?;
            let name = addr2line::demangle_auto(name.into(), None);
            let is_ours = name.starts_with("kharness::") && symbol.kind() == SymbolKind::Text;
            let (function, place) = is_ours.then(|| self.calls(symbol.address()))?.pop()?;
            // The compiler may have merged it with a function of another crate.
            let file = place.filter(|_| name.ends_with(&function))?.file;
            Some(file.rsplit_once("src/")?.0.to_owned())
        };
        let find = || self.elf.file.symbols().find_map(folder_of);
        self.harness_folder.get_or_init(find).as_deref()
    }

    fn calls(&self, address: u64) -> Vec<(String, Option<Place>)> {
        let mut calls = Vec::new();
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
                calls.push((
                    name.map_or_else(|| self.symbol(address), String::from),
                    place,
                ));
            }
        }
        if calls.is_empty() {
            calls.push((self.symbol(address), None));
        }
        calls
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
