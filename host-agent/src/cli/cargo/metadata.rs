//! Asks cargo for the packages of the user's workspace.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::os;

/// What we use of the answer to `cargo metadata`. Every path is absolute.
#[derive(Deserialize)]
pub struct Metadata {
    /// The members of the workspace.
    pub packages: Vec<Package>,
    pub workspace_root: PathBuf,
    pub target_directory: PathBuf,
    pub build_directory: Option<PathBuf>,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub edition: String,
    pub manifest_path: PathBuf,
    pub targets: Vec<Target>,
    dependencies: Vec<Dependency>,
}

/// A library or a program of a package.
#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    kind: Vec<String>,
    pub src_path: PathBuf,
    /// Whether `cargo test` builds a test program from it.
    pub test: bool,
}

#[derive(Deserialize)]
pub struct Dependency {
    name: String,
    rename: Option<String>,
    pub path: Option<PathBuf>,
}

impl Metadata {
    pub fn read(flags: &[OsString]) -> Result<Self> {
        let mut cargo = super::cargo();
        cargo.args(["metadata", "--no-deps", "--format-version=1"]);
        let output = cargo.args(flags).output();
        let output = output.map_err(|error| os::start_error(cargo.get_program(), &error))?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            let help = "run this in the kernel's package, where `cargo build` works";
            Error::usage("cargo cannot read the package", help)
                .with_detail(&String::from_utf8_lossy(&output.stderr))
        })
    }

    /// The package whose folder is the nearest at or above the current one.
    pub fn current_package(&self) -> Option<&Package> {
        let current = std::env::current_dir().ok()?;
        let mut manifests = current.ancestors().map(|folder| folder.join("Cargo.toml"));
        let nearest = manifests.find(|manifest| manifest.is_file())?;
        (self.packages.iter()).find(|package| os::same_file(&package.manifest_path, &nearest))
    }

    /// How the current package, or else another member, depends on kharness.
    pub fn harness(&self) -> Option<&Dependency> {
        let mut packages = self.current_package().into_iter().chain(&self.packages);
        packages.find_map(Package::harness)
    }
}

impl Package {
    pub fn harness(&self) -> Option<&Dependency> {
        self.dependencies.iter().find(|it| it.name == "kharness")
    }
}

impl Dependency {
    /// Its key in `Cargo.toml`.
    pub fn key(&self) -> &str {
        self.rename.as_ref().unwrap_or(&self.name)
    }
}

impl Target {
    pub fn is_binary(&self) -> bool {
        self.kind == ["bin"]
    }

    pub fn is_library(&self) -> bool {
        self.kind.iter().any(|kind| kind.ends_with("lib"))
    }
}
