//! `cargo kharness init`: adds kharness to a kernel's manifest, and prints what its code needs.

use std::fs;
use std::path::{Path, PathBuf};

use include_dir::Dir;
use toml_edit::Item;
use walkdir::WalkDir;

use super::dependency::{Source, add_dependency, copy_our_crates, edit_workspace, relative};
use super::manifest::{Manifest, set};
use super::metadata::{Metadata, Package, Target};
use crate::cli::print_lines;
use crate::error::{Error, Result, exit};
use crate::shell;

const CODE: &str = r#"
Add these lines to the kernel:

    // Around its allocator, if it has one. `Tracked` derefs to what it holds.
    #[global_allocator]
    static HEAP: kharness::Tracked<MyHeap> = kharness::Tracked::new(MyHeap::new());

    // In main, once what the tests need is up. On Arm and RISC-V: unsafe { kharness::qemu::virt() }
    if kharness::ENABLED {
        kharness::run(kharness::qemu::pc(), kharness::arena!(2 * 1024 * 1024));
    }

    // First in the panic handler:
    kharness::on_panic(info);

    // Anywhere:
    #[kharness::test]
    fn adds() {
        kharness::check_eq!(1 + 1, 2);
    }
"#;

/// Adds kharness to the kernel in this folder
#[derive(clap::Args)]
#[command(override_usage = "cargo kharness init [OPTIONS]")]
pub struct Args {
    /// The kernel's package [default: the one in this folder, or the workspace's only kernel]
    #[arg(short, long, value_name = "NAME")]
    package: Option<String>,
    /// The kernel's binary [default: the package's only one with #![no_main]]
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Depend on the crate `kharness` in this folder [default: on a copy in vendor/kharness]
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

pub fn run(args: &Args, template: &Dir) -> Result<u8> {
    let metadata = Metadata::read(&[])?;
    let (package, kernel) = find_kernel(args, &metadata)?;
    let mut manifests = vec![Manifest::read(&package.manifest_path)?];
    let root_path = metadata.workspace_root.join("Cargo.toml");
    if root_path != package.manifest_path {
        manifests.insert(0, Manifest::read(&root_path)?);
    }
    let source = Source::choose(args.path.as_deref(), &metadata, package, &manifests[0])?;
    edit_workspace(&mut manifests[0], &metadata, &source);
    let own = manifests.last_mut().expect("it has the package's");
    add_dependency(own, package, &source);
    let others = edit_targets(own, package, kernel);

    let shown = |path: &Path| {
        let path = relative(path, &std::env::current_dir().unwrap_or_default());
        path.to_string_lossy().into_owned()
    };
    let mut text = String::new();
    if let Source::Copy(folder) = &source {
        copy_our_crates(template, folder)?;
        text += &format!("Copied our crates to {}.\n", shown(folder));
    }
    for manifest in manifests.iter().filter(|manifest| manifest.is_changed()) {
        manifest.save()?;
        text += &format!("Edited {}:\n{}", shown(&manifest.path), manifest.diff());
    }
    if text.is_empty() {
        text += "The manifest needs no change.\n";
    }
    text += CODE;
    text += &advice(&metadata, package, kernel, &others);
    print_lines(text.lines()).map(|()| exit::PASSED)
}

fn source_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The kernel's package and its binary, or its library if it has no binary.
fn find_kernel<'a>(args: &Args, metadata: &'a Metadata) -> Result<(&'a Package, &'a Target)> {
    let kernels_of = |package: &'a Package| {
        let is_it = move |target: &&Target| match &args.bin {
            Some(name) => target.is_binary() && target.name == *name,
            None => target.is_binary() && source_text(&target.src_path).contains("no_main"),
        };
        package
            .targets
            .iter()
            .filter(is_it)
            .map(move |t| (package, t))
    };
    let named = |name| metadata.packages.iter().find(|it| it.name == name);
    let chosen = (args.package.as_deref()).map_or_else(|| metadata.current_package(), named);
    let mut found = Vec::from_iter(chosen.into_iter().flat_map(kernels_of));
    if found.is_empty() && args.bin.is_none() {
        let is_bare = |target: &&Target| {
            target.is_library() && source_text(&target.src_path).contains("no_std")
        };
        found.extend(chosen.and_then(|it| Some((it, it.targets.iter().find(is_bare)?))));
    }
    // The package at the top of a workspace often only makes the disk image.
    if found.is_empty() && args.package.is_none() {
        found.extend(metadata.packages.iter().flat_map(kernels_of));
    }
    let choice = |(package, target): &(&Package, &Target)| {
        format!(
            "cargo kharness init -p {} --bin {}",
            package.name, target.name
        )
    };
    match found[..] {
        [only] => Ok(only),
        [] => Err(Error::usage(
            "found no kernel: a binary with #![no_main], or a library with #![no_std]",
            "run this in the kernel's package, or check the names given to --package and --bin",
        )),
        _ => Err(Error::usage(
            "more than one binary may be the kernel",
            Vec::from_iter(found.iter().map(choice)).join("\n"),
        )),
    }
}

/// Takes libtest out of the kernel's test program. Gives the other targets that have one.
fn edit_targets<'a>(
    manifest: &mut Manifest,
    package: &'a Package,
    kernel: &Target,
) -> Vec<&'a Target> {
    let table = match kernel.is_binary() {
        true => manifest.binary(&kernel.name),
        false => manifest.table("lib"),
    };
    set(table, "harness", false);
    if !kernel.test {
        set(table, "test", true);
    }
    let others = package
        .targets
        .iter()
        .filter(|it| it.test && !std::ptr::eq(*it, kernel));
    let mut others = Vec::from_iter(others);
    // Libtest does not build for bare metal. A library that uses it, on the host, keeps it.
    let has_own_image = manifest.get(&["lib", "harness"]).and_then(Item::as_bool) == Some(false);
    let is_idle =
        |target: &&Target| target.is_library() && !has_own_image && !has_plain_tests(target);
    if let Some(index) = others.iter().position(is_idle) {
        others.remove(index);
        set(manifest.table("lib"), "test", false);
    }
    others
}

fn has_plain_tests(library: &Target) -> bool {
    let files = WalkDir::new(library.src_path.with_file_name("")).into_iter();
    let files = files
        .filter_entry(|entry| entry.file_name() != "target")
        .flatten();
    let mut sources = files.filter(|file| file.path().extension() == Some("rs".as_ref()));
    sources.any(|file| {
        let text = source_text(file.path());
        ["[test", "test]", "test_runner"]
            .iter()
            .any(|mark| text.replace("kharness::test", "").contains(mark))
    })
}

/// What else this kernel needs, and the command that runs its tests.
fn advice(metadata: &Metadata, package: &Package, kernel: &Target, others: &[&Target]) -> String {
    let mut text = String::new();
    if source_text(&kernel.src_path).contains("test_runner") {
        text += "\nIt uses custom_test_frameworks. In its binary, delete the call of `test_main` and write \
                 #[kharness::test] for #[test_case]: see docs/from-custom-test-frameworks.md.\n";
    }
    let targets = cargo_config2::de::Config::load().map(|config| config.target);
    let runners = targets
        .into_iter()
        .flatten()
        .filter_map(|(_, it)| it.runner);
    for runner in runners.filter(|runner| !runner.path.raw_value().ends_with("kharness")) {
        text += &format!(
            "\n`cargo kharness test` does not use the runner `{}`. If that makes a disk image or gives QEMU \
             devices, put the same in kharness.toml: docs/joining.md has recipes for bootimage and Limine.\n",
            runner.path.raw_value()
        );
    }
    let mut command = vec!["cargo", "kharness", "test"];
    if (metadata.current_package()).is_none_or(|current| current.name != package.name) {
        command.extend(["-p", &package.name]);
    }
    if !others.is_empty() {
        let names = Vec::from_iter(others.iter().map(|it| match it.is_library() {
            true => "the library",
            false => &it.name,
        }));
        text += &format!(
            "\nThese test programs are left as they are: {}.\n",
            names.join(", ")
        );
        match kernel.is_binary() {
            true => command.extend(["--bin", &kernel.name]),
            false => command.push("--lib"),
        }
    }
    text + &format!("\nThen run:\n\n    {}\n", shell::join(command))
}
