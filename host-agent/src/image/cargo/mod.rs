//! Refuses an image that lacks tests which its source has.
//!
//! rustc gives no warning when it drops a plain `#[test]`, skips a dependency's `#[cfg(test)]` or
//! links no crate that nothing refers to. So cargo's build folder says which crates and files went
//! into the image, and their tests are held against the image's own list.

mod build_folder;
mod last_check;
mod original;
mod undeclared_files;
mod workspace;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use kharness_protocol::registry::{ENTRY_NAME, SECTION};

use super::source::{self, Cfg, File, Found, MARKER, OptOuts, Scanner, TestAttribute, Truth, read};
use super::{Image, Kernel, Test};
use crate::error::{Error, Result};
use build_folder::{Build, Unit};
pub use build_folder::{build_hash, is_library_without_program};
use last_check::Inputs;
use workspace::{TestSettings, Workspace};

/// An error lists no more places than this.
const MOST_PLACES: usize = 20;

const OUR_PACKAGES: [&str; 2] = ["kharness", "kharness-protocol"];

/// Why some tests cannot run.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    /// Nothing refers to this crate.
    Unlinked(String),
    /// This crate has a `kharness` of its own, which is turned off.
    OtherHarness(String),
    /// The file and line of a plain test.
    Plain(PathBuf, usize),
    /// The file and line of a condition that needs `cfg(test)`.
    NeedsCfgTest(PathBuf, usize),
    /// A file, its module's name, and the file that should declare it.
    Undeclared(PathBuf, String, PathBuf),
}

impl Loss {
    fn cause_and_help(&self) -> (String, String) {
        match self {
            Self::Unlinked(name) => (
                format!("the linker has dropped the tests of `{name}`: nothing refers to that crate"),
                format!("add this to the crate that depends on it: use {name} as _;"),
            ),
            Self::OtherHarness(name) => (
                format!("`{name}` depends on another copy of kharness, whose feature `enabled` is off"),
                "give every crate the same version and source of kharness; `cargo tree -d` shows both".into(),
            ),
            Self::Plain(file, line) => (
                format!("{}:{line}: a plain #[test] never runs in a kernel", file.display()),
                format!(
                    "write #[kharness::test]; or, for a test of the host, add #[cfg(not(target_os = \"none\"))]; or say why it stays: // {MARKER} REASON"
                ),
            ),
            Self::NeedsCfgTest(file, line) => (
                format!(
                    "{}:{line}: this condition hides a #[kharness::test], since the crate is not built with cfg(test)",
                    file.display()
                ),
                "remove the #[cfg(test)]: without the feature `enabled`, the tests are left out anyway".into(),
            ),
            Self::Undeclared(file, module, parent) => (
                format!("{}: this file has tests, and no `mod` declares it", file.display()),
                format!("add this to {}: mod {module};", parent.display()),
            ),
        }
    }
}

/// Refuses a kernel that lacks tests which were written for it. Gives a warning for the user if
/// the image's build folder or its source cannot be found or read.
pub fn check_for_lost_tests(image: &Path, kernel: &Kernel) -> Result<Option<String>> {
    if kernel.lost_its_test_section() {
        return Err(Error::usage(
            format!("the linker has dropped the tests: the image has no section `{SECTION}`"),
            super::linker_script::lines_to_add(&kernel.elf),
        ));
    }
    let path = image.canonicalize().unwrap_or_else(|_| image.to_owned());
    let Some(inputs) = Inputs::unless_unchanged(&path) else {
        return Ok(None);
    };
    let mut check = Check {
        tests: &kernel.tests,
        arch: source::target_arch(&kernel.elf.file),
        inputs,
        losses: BTreeSet::new(),
    };
    let checked = if build_hash(&path).is_some() || build_folder::profile_folder(&path).is_some() {
        check.image(&path, None)
    } else if let Some((original, workspace)) = original::find(kernel) {
        check.image(&original, Some(workspace))
    } else {
        let why = "it is not in cargo's build folder, and no program there has the same bytes";
        Err(io::Error::other(why))
    };
    if !check.losses.is_empty() {
        return Err(refusal(&check.losses));
    }
    Ok(match checked {
        Ok(()) => {
            check.inputs.record_pass();
            None
        }
        Err(why) => Some(format!(
            "warning: cannot check that {} has all the tests of its source: {why}",
            image.display()
        )),
    })
}

fn refusal(losses: &BTreeSet<Loss>) -> Error {
    let shown = losses.iter().take(MOST_PLACES).map(Loss::cause_and_help);
    let (mut causes, mut helps): (Vec<_>, Vec<_>) = shown.unzip();
    let more = losses.len() - causes.len();
    causes.extend((more > 0).then(|| format!("and {more} more")));
    helps.dedup();
    Error::usage("some tests would never run", helps.join("\n")).with_detail(&causes.join("\n"))
}

/// One check of one image.
struct Check<'a> {
    /// The tests that the image has.
    tests: &'a [Test<'a>],
    arch: Option<&'a str>,
    inputs: Inputs,
    losses: BTreeSet<Loss>,
}

impl Check<'_> {
    /// Finds the losses. What cannot be read of one crate does not stop the check of the others.
    fn image(&mut self, image: &Path, workspace: Option<PathBuf>) -> io::Result<()> {
        let build = Build::of(image)?;
        let (root, mut checked) = (&build.units[0], Ok(()));
        for library in &build.units[1..] {
            checked = checked.and(self.library_is_linked(&build, library));
        }
        let root_file = root.source_files()?.into_iter().next().unwrap_or_default();
        let workspace = Workspace::find(image, workspace, root, &root_file)?;
        self.inputs.add(&workspace.folder.join("Cargo.toml"));
        // A kernel may have a copy of our crates in its folder.
        for unit in build
            .units
            .iter()
            .filter(|unit| !OUR_PACKAGES.contains(&&*unit.package))
        {
            checked = checked.and(self.source(&build, unit, &workspace));
        }
        checked
    }

    fn library_is_linked(&mut self, build: &Build, library: &Unit) -> io::Result<()> {
        let (root, name) = (&build.units[0], library.crate_name());
        // A program under `tests/` may be a kernel of its own, beside its package's library.
        let is_optional = root.kind == "test" && library.package == root.package;
        // A binary may have its library's name. Only a library's tests begin with theirs.
        let is_its = |test: &Test| test.crate_name() == name && test.name.starts_with(&name);
        if is_optional || harness_of(build, library).is_none() || self.tests.iter().any(is_its) {
            return Ok(());
        }
        let metadata = Image::open(&library.metadata_file());
        let metadata = metadata.map_err(|error| io::Error::other(error.cause().to_owned()))?;
        if memchr::memmem::find(metadata.bytes(), ENTRY_NAME.as_bytes()).is_some() {
            self.losses.insert(Loss::Unlinked(name));
        }
        Ok(())
    }

    fn source(&mut self, build: &Build, unit: &Unit, workspace: &Workspace) -> io::Result<()> {
        let mut paths = unit.source_files()?;
        let Some(root_file) = paths.first().filter(|file| workspace.owns(file)).cloned() else {
            return Ok(());
        };
        let mut settings = workspace.test_settings(unit, &root_file)?;
        self.inputs.add(&settings.manifest);
        // The absolute ones were written by a build script.
        paths.retain(|path| path.is_relative() && path.extension() == Some("rs".as_ref()));
        let paths = paths.iter().map(|path| workspace.folder.join(path));
        let files = paths.map(|path| read(&path).map(|text| File { path, text }));
        let files = source::without_included_text(files.collect::<io::Result<_>>()?);
        // Such a crate is a library even when cargo asks for a test program.
        let is_no_program = |line: &str| line.starts_with("#![crate_type");
        settings.test &= settings.harness
            || !files
                .iter()
                .take(1)
                .any(|root| root.text.lines().any(is_no_program));
        let is_off = |harness: &Unit| !harness.cfgs.iter().any(|cfg| cfg == "feature=\"enabled\"");
        let has_tests = |file: &File| file.text.lines().any(starts_our_test);
        if harness_of(build, unit).is_some_and(is_off) && files.iter().any(has_tests) {
            self.losses.insert(Loss::OtherHarness(unit.crate_name()));
        }

        let cfg = Cfg {
            target: &build.target,
            arch: self.arch,
            set: &unit.cfgs,
            is_test: unit.is_test,
        };
        let (compiled, mut scanner) = (files.len(), Scanner::new(files, &cfg));
        let found = scanner.tests()?;
        let files = scanner.files;
        files[compiled..]
            .iter()
            .for_each(|file| self.inputs.add(&file.path));
        let shown = |path: &Path| {
            path.strip_prefix(&workspace.folder)
                .unwrap_or(path)
                .to_owned()
        };
        let is_excused = |file: &File, line| OptOuts::find(&file.text).covers(line);
        let name = unit.crate_name();
        for test in found.iter().filter(|test| is_lost(test, unit, &settings)) {
            let is_it = |known: &Test| {
                test.lines.contains(&(known.line as usize))
                    && known.crate_name() == name
                    && Path::new(known.file).file_name() == files[test.file].path.file_name()
            };
            let is_plain = test.attribute == TestAttribute::Plain;
            let condition = test.compiled.needs_test_at.filter(|_| !is_plain);
            let (file, line) = condition.unwrap_or((test.file, test.line));
            if !self.tests.iter().any(is_it) && !is_excused(&files[file], line) {
                let loss = if is_plain {
                    Loss::Plain
                } else {
                    Loss::NeedsCfgTest
                };
                self.losses.insert(loss(shown(&files[file].path), line));
            }
        }
        for lost in undeclared_files::search(&files, &settings.manifest, &mut self.inputs) {
            if !is_excused(&lost.file, lost.line) {
                let (file, parent) = (shown(&lost.file.path), shown(&lost.parent));
                self.losses
                    .insert(Loss::Undeclared(file, lost.module, parent));
            }
        }
        Ok(())
    }
}

/// Whether no test program of `unit`'s package runs this test, unless the image has it.
fn is_lost(test: &Found, unit: &Unit, settings: &TestSettings) -> bool {
    let compiled = test.compiled;
    match test.attribute {
        TestAttribute::Plain if !settings.harness => compiled.under_test != Truth::No,
        TestAttribute::Plain => {
            let libtest_runs_it = unit.is_test || unit.kind == "lib" && settings.test;
            compiled.now != Truth::No && !libtest_runs_it
        }
        TestAttribute::Test | TestAttribute::Fixture => {
            let has_own_image = settings.test && !settings.harness;
            compiled.is_test_only() && !has_own_image
        }
    }
}

fn starts_our_test(line: &str) -> bool {
    line.trim_start().starts_with("#[kharness::test")
}

/// The `kharness` that `unit` depends on.
fn harness_of<'a>(build: &'a Build, unit: &Unit) -> Option<&'a Unit> {
    let mut dependencies = unit.dependencies.iter().map(|&index| &build.units[index]);
    dependencies.find(|other| other.package == "kharness")
}
