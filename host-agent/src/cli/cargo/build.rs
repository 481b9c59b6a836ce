//! Has cargo build the test programs, with every detector on, in a folder of their own.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::Deserialize;

use super::arguments::CargoArguments;
use super::metadata::{Metadata, Target};
use super::rustc_wrapper;
use crate::error::{Error, Result};
use crate::os;

/// The features of kharness that are turned on. Its default ones are left to the user.
const FEATURES: [&str; 2] = ["enabled", "races"];

/// A test program that cargo has built.
pub struct Built {
    pub image: PathBuf,
    /// The name of its target in `Cargo.toml`.
    pub name: String,
    /// The folder of its package.
    pub package: PathBuf,
    /// The name of the compiler's target, such as `x86_64-unknown-none`.
    pub triple: String,
}

/// Cargo's message about a crate that it has compiled, or found fresh.
#[derive(Deserialize)]
struct Artifact {
    executable: PathBuf,
    manifest_path: PathBuf,
    target: Target,
    profile: Profile,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

/// Builds what `cargo test` would run. `wrapper` is the user's own wrapper of rustc.
pub fn build(arguments: &CargoArguments, wrapper: Option<&Path>) -> Result<Vec<Built>> {
    let metadata = Metadata::read(&arguments.workspace)?;
    let harness = metadata.harness().ok_or_else(|| {
        let cause = "no package of this workspace depends on kharness";
        Error::usage(cause, "run `cargo kharness init` in the kernel's package")
    })?;
    let parent = (arguments.target_dir.as_ref()).unwrap_or(&metadata.target_directory);
    let folder = std::path::absolute(parent.join("kharness")).map_err(os::transfer_error)?;

    let mut cargo = super::cargo();
    cargo
        .args(["test", "--no-run", "--target-dir"])
        .arg(&folder);
    if metadata.build_directory.as_ref() != Some(&metadata.target_directory) {
        let folder = toml::Value::from(&*folder.to_string_lossy());
        cargo.args(["--config", &format!("build.build-dir={folder}")]);
    }
    cargo.args(FEATURES.map(|name| format!("--features={}/{name}", harness.key())));
    let formats = &arguments.message_formats;
    let wants_json = formats.iter().any(|format| format.starts_with("json"));
    let format = match formats.first().map(String::as_str) {
        None | Some("human") => "json-render-diagnostics".into(),
        Some("short") => "json-render-diagnostics,json-diagnostic-short".into(),
        Some(_) => formats.join(","),
    };
    cargo.args(["--message-format", &format]);
    rustc_wrapper::install(cargo.args(&arguments.build), wrapper)?;

    // Cargo takes Ctrl-C itself, and we live on to leave red reports.
    os::catch_interrupts();
    cargo.stdin(Stdio::inherit()).stderr(Stdio::inherit());
    let output = os::die_with_this_thread(&mut cargo).output();
    let output = output.map_err(|error| os::start_error(cargo.get_program(), &error))?;
    let mut built = Vec::new();
    for line in output.stdout.split_inclusive(|&byte| byte == b'\n') {
        // A macro may print too.
        if wants_json || !line.starts_with(b"{") {
            _ = std::io::stdout().write_all(line);
        }
        let artifact = serde_json::from_slice::<Artifact>(line).ok();
        built.extend((artifact.filter(|it| it.profile.test)).map(|it| Built::new(it, &folder)));
    }
    let help = "see cargo's message above";
    match output.status.code() {
        _ if os::interrupted() => Err(Error::cannot_run(
            "the build was interrupted",
            "run it again",
        )),
        Some(0) if built.is_empty() => Err(Error::usage(
            "cargo built no test program",
            "remove `test = false` from the kernel's target in Cargo.toml",
        )),
        Some(0) => {
            // Cargo names them as they finish, which differs from one run to the next.
            built.sort_by(|a, b| (&a.package, &a.image).cmp(&(&b.package, &b.image)));
            Ok(built)
        }
        Some(1) => Err(Error::usage("cargo refused the arguments", help)),
        _ => Err(Error::cannot_run("the tests did not build", help)),
    }
}

impl Built {
    fn new(artifact: Artifact, folder: &Path) -> Self {
        let inside = artifact.executable.strip_prefix(folder).ok();
        let triple = inside.and_then(|path| path.iter().next());
        Self {
            triple: triple.unwrap_or_default().to_string_lossy().into(),
            name: artifact.target.name,
            package: artifact.manifest_path.with_file_name(""),
            image: artifact.executable,
        }
    }
}
