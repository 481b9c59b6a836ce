//! Addresses as functions, files and lines. Debug information is read only when it is asked for.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, EndianSlice, LittleEndian};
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
#[derive(Clone, Debug)]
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
        match &self.place {
            Some(place) => write!(f, "{} at {place}", self.function),
            None => f.write_str(&self.function),
        }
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
        let found = self
            .lines()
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
