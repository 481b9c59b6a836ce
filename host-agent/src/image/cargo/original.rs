//! Finds the file in cargo's folders that an image is a copy of.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use addr2line::gimli;
use cargo_config2::Config;
use object::{Object, ObjectSection};
use walkdir::{DirEntry, WalkDir};

use super::build_folder::build_hash;
use crate::image::{Image, Kernel};

/// How deep a program lies at most: `kharness/TARGET/PROFILE/build/PACKAGE/HASH/out/NAME`.
const DEPTH: usize = 8;

/// The original, and the folder of the workspace that it was built in.
pub fn find(kernel: &Kernel) -> Option<(PathBuf, PathBuf)> {
    let current = std::env::current_dir().unwrap_or_default();
    let above = current.ancestors().map(Path::to_owned);
    let mut workspaces = compiled_in(kernel).into_iter().chain(above);
    let files = BTreeSet::from_iter(kernel.tests.iter().map(|test| Path::new(test.file)));
    let has_tests = |folder: &Path| {
        let is_here = |file: &&Path| file.is_relative() && folder.join(file).is_file();
        folder.join("Cargo.toml").is_file() && files.iter().any(is_here)
    };
    workspaces.find_map(|workspace| {
        let config = has_tests(&workspace).then(|| Config::load_with_cwd(&workspace))?;
        let settings = config.ok()?.build;
        let folders = [
            settings.build_dir,
            settings.target_dir,
            Some(workspace.join("target")),
        ];
        let mut folders = folders.into_iter().flatten();
        let original = folders.find_map(|folder| search(&folder, kernel.elf.bytes))?;
        Some((original, workspace))
    })
}

/// The folders in which rustc ran, by the debug information.
fn compiled_in(kernel: &Kernel) -> BTreeSet<PathBuf> {
    let section = |id: gimli::SectionId| {
        let section = kernel.elf.file.section_by_name(id.name());
        let data = section.and_then(|section| section.data().ok());
        gimli::Result::Ok(gimli::EndianSlice::new(
            data.unwrap_or_default(),
            gimli::LittleEndian,
        ))
    };
    let dwarf = gimli::Dwarf::load(section).unwrap_or_default();
    let mut headers = dwarf.units();
    let headers = std::iter::from_fn(|| headers.next().ok()?);
    let folders = headers.filter_map(|header| dwarf.unit(header).ok()?.comp_dir);
    folders
        .map(|folder| (*folder.to_string_lossy()).into())
        .collect()
}

/// The program in `folder` with which `bytes` begin. On a disk, other files follow a kernel.
fn search(folder: &Path, bytes: &[u8]) -> Option<PathBuf> {
    let may_hold_it = |entry: &DirEntry| {
        !["incremental", ".fingerprint", "tmp"]
            .iter()
            .any(|name| entry.file_name() == *name)
            || entry.depth() == 0
    };
    let entries = WalkDir::new(folder).max_depth(DEPTH).into_iter();
    let mut paths = entries
        .filter_entry(may_hold_it)
        .flatten()
        .map(DirEntry::into_path);
    paths.find(|path| {
        path.extension().is_none()
            && build_hash(path).is_some()
            && Image::open(path).is_ok_and(|image| bytes.starts_with(image.bytes()))
    })
}
