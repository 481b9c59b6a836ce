//! Reads from cargo's build folder which crates an image was built from, and from which files.
//!
//! A *unit* is cargo's word for one run of rustc or of a build script. Each has a hash, and a
//! *fingerprint* that names the units that it depends on. Cargo has two layouts for them:
//!
//! | | Fingerprint | What rustc wrote |
//! |---|---|---|
//! | Old | `.fingerprint/PACKAGE-HASH/` | `deps/` or `examples/` |
//! | New | `build/PACKAGE/HASH/fingerprint/` | `build/PACKAGE/HASH/out/` |

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::image::source::read;
use crate::os;

/// One crate as it was compiled for an image.
pub struct Unit {
    /// The name of its package.
    pub package: String,
    /// The table of `Cargo.toml` that describes it: `lib`, `bin`, `test`, `example` or `bench`.
    pub kind: &'static str,
    /// Its name in that table.
    pub name: String,
    /// Whether it was compiled with `cfg(test)`.
    pub is_test: bool,
    /// What `--cfg`, the features and the build script set, as `name` or `name="value"`.
    pub cfgs: Vec<String>,
    /// Its direct dependencies, as indices into [`Build::units`].
    pub dependencies: Vec<usize>,
    folders: Folders,
}

/// The crates of one image.
pub struct Build {
    /// The image's own crate, then each library that rustc was offered.
    pub units: Vec<Unit>,
    /// The name of the target's folder, such as `x86_64-unknown-none`.
    pub target: String,
}

/// Where the files of one unit are.
#[derive(Clone)]
struct Folders {
    package: String,
    hash: String,
    fingerprint: PathBuf,
    /// `KIND-NAME`, the file in `fingerprint` that holds the fingerprint's own hash.
    label: String,
    output: PathBuf,
    /// What the unit printed, if it is the run of a build script.
    script_output: PathBuf,
}

#[derive(Deserialize)]
struct Fingerprint {
    /// A JSON list, inside a string.
    features: String,
    rustflags: Vec<String>,
    /// The package, the crate's name, whether it is public, and its fingerprint's hash.
    deps: Vec<(IgnoredAny, String, IgnoredAny, u64)>,
}

fn is_hash(text: &&str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

/// The hash of the unit that wrote this file. Cargo runs a test program under such a path.
pub fn build_hash(path: &Path) -> Option<&str> {
    let in_name = file_name(path)?.rsplit_once('-').map(|(_, hash)| hash);
    let in_folder = || file_name(path.parent().filter(|out| out.ends_with("out"))?.parent()?);
    in_name
        .filter(is_hash)
        .or_else(|| in_folder().filter(is_hash))
}

/// Whether cargo ran this path for a library that was compiled as one, and so is no program.
pub fn is_library_without_program(path: &Path) -> bool {
    let library = format!("lib{}.rlib", file_name(path).unwrap_or_default());
    build_hash(path).is_some() && !path.exists() && path.with_file_name(library).is_file()
}

/// The folder of the cargo profile, such as `debug`, that `image` lies in.
pub fn profile_folder(image: &Path) -> Option<&Path> {
    let depth = if build_hash(image).is_some() { 5 } else { 2 };
    let marks = [".cargo-lock", ".cargo-build-lock", ".fingerprint"];
    let mut folders = image.ancestors().skip(1).take(depth);
    folders.find(|folder| marks.iter().any(|mark| folder.join(mark).exists()))
}

impl Build {
    /// Reads how cargo built `image`.
    pub fn of(image: &Path) -> io::Result<Self> {
        let missing = || io::Error::other("cargo's build folder has no record of it");
        let profile = profile_folder(image).ok_or_else(missing)?;
        let with_root = |all: Vec<Folders>| {
            let root = all.iter().find(|unit| unit.wrote(image))?.clone();
            Some((root, all))
        };
        let (root, all) = with_root(all_units(profile))
            .or_else(|| with_root(all_units(&separate_build_folder(profile)?)))
            .ok_or_else(missing)?;
        let mut by_fingerprint = HashMap::new();
        for unit in &all {
            if unit.label.starts_with("lib-") || unit.label.starts_with("run-build-script") {
                let hash = fs::read_to_string(unit.fingerprint.join(&unit.label));
                by_fingerprint
                    .entry(hash.unwrap_or_default())
                    .or_insert(unit);
            }
        }

        let (mut units, mut found) = (Vec::new(), vec![&root]);
        while let Some(folders) = found.get(units.len()) {
            let (mut unit, dependencies) = Unit::read(folders)?;
            for (name, hash) in dependencies {
                let Some(&other) = by_fingerprint.get(&format!("{:016x}", hash.swap_bytes()))
                else {
                    // Procedural macros are in another folder, since they are built for the host.
                    if all
                        .iter()
                        .any(|unit| unit.label.strip_prefix("lib-") == Some(&name))
                    {
                        return Err(io::Error::other(format!(
                            "`{name}` has been built again since"
                        )));
                    }
                    continue;
                };
                if other.label.starts_with("lib-") {
                    let known = found.iter().position(|unit| unit.hash == other.hash);
                    unit.dependencies.push(known.unwrap_or(found.len()));
                    found.extend(known.is_none().then_some(other));
                } else {
                    let printed = read(&other.script_output)?;
                    let cfgs = printed.lines().filter_map(|line| {
                        let order = line.strip_prefix("cargo:")?.trim_start_matches(':');
                        Some(order.strip_prefix("rustc-cfg=")?.to_owned())
                    });
                    unit.cfgs.extend(cfgs);
                }
            }
            units.push(unit);
        }
        let target = profile.parent().and_then(file_name).unwrap_or_default();
        Ok(Self {
            units,
            target: target.to_owned(),
        })
    }
}

impl Unit {
    /// The unit, and the name and fingerprint hash of each of its dependencies.
    fn read(folders: &Folders) -> io::Result<(Self, Vec<(String, u64)>)> {
        let json = folders.fingerprint.join(format!("{}.json", folders.label));
        let fingerprint: Fingerprint = serde_json::from_str(&read(&json)?)?;
        let features: Vec<String> = serde_json::from_str(&fingerprint.features)?;
        let mut cfgs = Vec::from_iter(features.iter().map(|name| format!("feature={name:?}")));
        let mut flags = fingerprint.rustflags.into_iter();
        while let Some(flag) = flags.next() {
            match flag.strip_prefix("--cfg") {
                Some("") => cfgs.extend(flags.next()),
                joined => cfgs.extend(joined.map(|cfg| cfg.trim_start_matches('=').into())),
            }
        }
        let (kind, name) = folders
            .kind_and_name()
            .ok_or_else(|| io::Error::other(format!("{} is of an unknown kind", json.display())))?;
        let unit = Self {
            package: folders.package.clone(),
            kind,
            name: name.to_owned(),
            is_test: folders.label.starts_with("test-"),
            cfgs,
            dependencies: Vec::new(),
            folders: folders.clone(),
        };
        Ok((
            unit,
            fingerprint
                .deps
                .into_iter()
                .map(|dep| (dep.1, dep.3))
                .collect(),
        ))
    }

    /// Its name in Rust code.
    pub fn crate_name(&self) -> String {
        self.name.replace('-', "_")
    }

    /// The files that rustc read, the crate's root first. Those of a package inside the workspace's
    /// folder are relative to that folder, and all others are absolute.
    pub fn source_files(&self) -> io::Result<Vec<PathBuf>> {
        let rules = read(&self.folders.output_file("", ".d"))?;
        let rules = rules.lines().filter(|line| !line.starts_with('#'));
        let files = rules.filter_map(|line| line.strip_suffix(':'));
        Ok(files.map(|file| file.replace("\\ ", " ").into()).collect())
    }

    /// The file with a library's metadata.
    pub fn metadata_file(&self) -> PathBuf {
        // A library with several crate types has no separate one.
        let separate = self.folders.output_file("lib", ".rmeta");
        match separate.exists() {
            true => separate,
            false => self.folders.output_file("lib", ".rlib"),
        }
    }
}

impl Folders {
    fn kind_and_name(&self) -> Option<(&'static str, &str)> {
        let label = self.label.strip_prefix("test-").unwrap_or(&self.label);
        let label = label.strip_prefix("integration-").unwrap_or(label);
        let (kind, name) = label.split_once('-')?;
        let mut kinds = ["lib", "bin", "test", "example", "bench"].into_iter();
        Some((kinds.find(|known| *known == kind)?, name))
    }

    /// A file that rustc wrote. Cargo leaves the hash out of some names.
    fn output_file(&self, prefix: &str, suffix: &str) -> PathBuf {
        let name = self.kind_and_name().unwrap_or_default().1.replace('-', "_");
        let hashed = (self.output).join(format!("{prefix}{name}-{}{suffix}", self.hash));
        match hashed.exists() {
            true => hashed,
            false => self.output.join(format!("{prefix}{name}{suffix}")),
        }
    }

    /// Whether this unit made `image`. `cargo build` links or copies a program to a plain name.
    fn wrote(&self, image: &Path) -> bool {
        if let Some(hash) = build_hash(image) {
            return hash == self.hash;
        }
        let is_copy = |original: &Path| {
            let size = |path: &Path| path.metadata().ok().map(|metadata| metadata.len());
            size(original) == size(image) && fs::read(original).ok() == fs::read(image).ok()
        };
        matches!(self.kind_and_name(), Some(("bin" | "example", _))) && {
            let original = self.output_file("", "");
            !self.label.starts_with("test-")
                && (os::same_file(&original, image) || is_copy(&original))
        }
    }
}

/// The names in a folder. One that does not exist has none.
pub fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| entry.file_name().into_string())
}

/// Every unit that was ever built in this profile's folder, in either layout.
fn all_units(profile: &Path) -> Vec<Folders> {
    let label_in = |folder: &Path| {
        names_in(folder).find_map(|name| Some(name.strip_suffix(".json")?.to_owned()))
    };
    let (old, build) = (profile.join(".fingerprint"), profile.join("build"));
    let in_old_layout = |name: String| {
        let (package, hash) = name.rsplit_once('-')?;
        let label = label_in(&old.join(&name))?;
        let is_example = label.trim_start_matches("test-").starts_with("example-");
        Some(Folders {
            package: package.into(),
            hash: hash.into(),
            fingerprint: old.join(&name),
            label,
            output: profile.join(if is_example { "examples" } else { "deps" }),
            script_output: build.join(&name).join("output"),
        })
    };
    let in_new_layout = |package: &str, hash: String| {
        let folder = build.join(package).join(&hash);
        Some(Folders {
            package: package.into(),
            hash,
            label: label_in(&folder.join("fingerprint"))?,
            fingerprint: folder.join("fingerprint"),
            output: folder.join("out"),
            script_output: folder.join("run/stdout"),
        })
    };
    let mut units = Vec::new();
    for package in names_in(&build) {
        let hashes = names_in(&build.join(&package)).filter(|name| is_hash(&&**name));
        units.extend(hashes.filter_map(|hash| in_new_layout(&package, hash)));
    }
    // A folder may hold both layouts, with equal hashes. The newer fingerprint counts.
    units.extend(names_in(&old).filter_map(in_old_layout));
    if units.first().map(|unit| unit.output.ends_with("out")) == Some(true) && old.exists() {
        let written = |unit: &Folders| fs::metadata(unit.fingerprint.join(&unit.label))?.modified();
        units.sort_by_cached_key(|unit| std::cmp::Reverse(written(unit).ok()));
    }
    units
}

/// The twin of `profile` under `build.build-dir`, which only cargo can work out from its settings.
fn separate_build_folder(profile: &Path) -> Option<PathBuf> {
    #[derive(Deserialize)]
    struct Metadata {
        build_directory: PathBuf,
    }
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    let output = os::output_of(&mut cargo, os::Deadline::never()).ok()?;
    let metadata: Metadata = serde_json::from_slice(&output.stdout).ok()?;
    let (target, name) = (profile.parent()?.file_name()?, profile.file_name()?);
    let twins = [Path::new(target).join(name), name.into()];
    let mut twins = twins.iter().map(|end| metadata.build_directory.join(end));
    twins.find(|folder| folder.is_dir())
}
