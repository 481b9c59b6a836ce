//! What cargo's build folder says about a kernel: whether the linker has dropped some tests.
//!
//! rustc links no dependency that nothing refers to, and gives no warning. Cargo's fingerprints
//! name the exact libraries that it offered. Where they cannot be read, nothing is known.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Image, Kernel};
use crate::error::{Error, Result};
use crate::os;

/// The name of the static that each test becomes, which its library's metadata holds.
const TEST_STATIC: &[u8] = b"__KHARNESS_TEST";

#[derive(Deserialize)]
struct Fingerprint {
    /// The package, the crate's name, whether it is public, and its own fingerprint's hash.
    deps: Vec<(IgnoredAny, String, IgnoredAny, u64)>,
}

impl Fingerprint {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }
}

/// The file that holds the hash of a unit's fingerprint: `PACKAGE-HASH/KIND-CRATE`.
struct Unit {
    path: PathBuf,
    package: String,
    hash: String,
    name: String,
}

/// The hash at the end of a file name. Cargo runs a test program under such a name.
pub fn build_hash(path: &Path) -> Option<&str> {
    let (_, hash) = path.file_name()?.to_str()?.rsplit_once('-')?;
    (hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(hash)
}

/// Refuses a kernel that lacks tests which were compiled for it.
pub fn refuse_dropped_tests(image: &Path, kernel: &Kernel) -> Result<()> {
    if kernel.lost_its_test_section() {
        return Err(Error::usage(
            "the linker has dropped the tests: the image has no section `kharness_tests`",
            "name it in no other output section of the linker script, and before any /DISCARD/ that matches it, add:\n\
             kharness_tests : { KEEP(*(kharness_tests)) }",
        ));
    }
    let dropped = crates_left_out(image, kernel).unwrap_or_default();
    if dropped.is_empty() {
        return Ok(());
    }
    let uses = dropped.iter().map(|name| format!("\nuse {name} as _;"));
    Err(Error::usage(
        format!(
            "the linker has dropped the tests of `{}`: nothing in {} refers to that crate",
            Vec::from_iter(dropped.iter().cloned()).join("`, `"),
            image.display()
        ),
        format!(
            "add this to the crate that depends on it:{}",
            String::from_iter(uses)
        ),
    ))
}

fn crates_left_out(image: &Path, kernel: &Kernel) -> Option<BTreeSet<String>> {
    let image = image.canonicalize().ok()?;
    let mut folders = image.ancestors().skip(1).take(2);
    let profile = folders.find(|folder| folder.join(".fingerprint").is_dir())?;
    let original = original_of(&image, profile)?;
    let (hash, units) = (build_hash(&original)?, units(profile));
    let root = units.iter().find(|unit| unit.hash == hash)?;
    let libraries = units.iter().filter(|unit| unit.name.starts_with("lib-"));
    let mut libraries: HashMap<_, _> = libraries
        .filter_map(|unit| Some((fs::read_to_string(&unit.path).ok()?, unit)))
        .collect();

    let (mut dropped, mut waiting) = (BTreeSet::new(), vec![root]);
    while let Some(unit) = waiting.pop() {
        let deps = Fingerprint::read(&unit.path.with_added_extension("json"))?.deps;
        let own = |hash: u64| format!("{:016x}", hash.swap_bytes());
        waiting.extend(deps.iter().filter_map(|dep| libraries.remove(&own(dep.3))));
        let Some(name) = unit.name.strip_prefix("lib-") else {
            continue;
        };
        // A program under `tests/` may be a kernel of its own, beside its package's library.
        let is_optional = root.name.starts_with("test-integration") && unit.package == root.package;
        if !is_optional
            && deps.iter().any(|dep| dep.1 == "kharness")
            && !kernel.tests.iter().any(|test| test.crate_name() == name)
            && has_tests(&profile.join(format!("deps/lib{name}-{}.rmeta", unit.hash)))
        {
            dropped.insert(name.to_owned());
        }
    }
    Some(dropped)
}

/// The file as rustc wrote it, with its hash. `cargo build` links it to a plain name.
fn original_of(image: &Path, profile: &Path) -> Option<PathBuf> {
    if build_hash(image).is_some() {
        return Some(image.to_owned());
    }
    let folder = image.parent().filter(|folder| *folder != profile);
    let files = fs::read_dir(folder.map_or_else(|| profile.join("deps"), Path::to_owned)).ok()?;
    let mut paths = files.flatten().map(|file| file.path());
    paths.find(|path| build_hash(path).is_some() && os::same_file(path, image))
}

fn units(profile: &Path) -> Vec<Unit> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let unit = |folder: fs::DirEntry| {
        let folder_name = folder.file_name().into_string().ok()?;
        let (package, hash) = folder_name.rsplit_once('-')?;
        let mut names = entries(folder.path()).flat_map(|file| file.file_name().into_string());
        let name = names.find_map(|name| Some(name.strip_suffix(".json")?.to_owned()))?;
        Some(Unit {
            path: folder.path().join(&name),
            package: package.into(),
            hash: hash.into(),
            name,
        })
    };
    let folders = entries(profile.join(".fingerprint"));
    folders.filter_map(unit).collect()
}

fn has_tests(metadata: &Path) -> bool {
    Image::open(metadata)
        .is_ok_and(|file| memchr::memmem::find(file.bytes(), TEST_STATIC).is_some())
}
