//! The agent as users get it: from `cargo package`'s output, from a git URL, and as a library.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Run, checkout, clean_command, example};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs a script in a folder that stays, so that a second check compiles little.
fn shell(script: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packaging");
    fs::create_dir_all(&folder).unwrap();
    let mut shell = clean_command("sh");
    shell.args(["-exc", script]).current_dir(&folder);
    shell.env("CHECKOUT", checkout("")).env("V", VERSION);
    shell.env("CARGO_TARGET_DIR", folder.join("target"));
    shell.env("CARGO_PROFILE_DEV_DEBUG", "false");
    Run::of(&mut shell).exits(0);
    folder
}

/// Makes a kernel outside the checkout, and tests it on both boot paths.
fn works_outside(agent: &Path, packaging: &Path) {
    let outside = tempfile::tempdir().unwrap();
    let kernel = outside.path().join("kernel");
    Run::of(clean_command(agent).arg("new").arg(&kernel)).exits(0);
    fs::copy(
        checkout("rust-toolchain.toml"),
        kernel.join("rust-toolchain.toml"),
    )
    .unwrap();
    let mut plugin = clean_command(agent.with_file_name("cargo-kharness"));
    Run::of(plugin.args(["kharness", "init"]).current_dir(&kernel))
        .exits(0)
        .says("needs no change");
    for boot in ["direct", "uefi"] {
        let mut cargo = clean_command("cargo");
        cargo
            .current_dir(&kernel)
            .args(["test", "--", "--boot", boot]);
        cargo.env("CARGO_TARGET_DIR", checkout("examples/target"));
        cargo.env("XDG_CACHE_HOME", packaging.join("cache"));
        Run::of(&mut cargo).exits(0).says("=== 3 tests passed");
    }
}

#[test]
fn the_agent_installs_from_its_package_and_from_git() {
    let folder = shell(
        r#"rm -rf crates repository; mkdir crates repository
        package="cargo package --quiet --allow-dirty --no-verify --manifest-path"
        $package "$CHECKOUT/Cargo.toml" -p kharness -p kharness-macros -p kharness-protocol -p kharness-host
        $package "$CHECKOUT/boot/direct/Cargo.toml"
        for crate in kharness kharness-macros kharness-protocol kharness-host kharness-boot; do
            tar -xmf "target/package/$crate-$V.crate" -C crates
            (cd "crates/$crate-$V" && ls README.md LICENSE-MIT LICENSE-APACHE)
        done
        # Unpacked inside the checkout, it would be taken for a member of that workspace.
        echo '[workspace]' >>"crates/kharness-host-$V/Cargo.toml"
        cargo install --quiet --debug --force --root packaged --path "crates/kharness-host-$V" \
            --config "patch.crates-io.kharness-protocol.path='$PWD/crates/kharness-protocol-$V'"

        export GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000' GIT_CONFIG_GLOBAL=/dev/null
        git -C repository init --quiet
        git -C "$CHECKOUT" --git-dir "$PWD/repository/.git" --work-tree . add .
        git -C repository -c user.name=test -c user.email=test@localhost commit --quiet -m Copy
        # Cargo would take what it built of an earlier commit for this one.
        rm -rf target/debug/.fingerprint/kharness-*
        cargo install --quiet --debug --force --root cloned --git "file://$PWD/repository" kharness-host"#,
    );
    works_outside(&folder.join("packaged/bin/kharness"), &folder);
    works_outside(&folder.join("cloned/bin/kharness"), &folder);
}

#[test]
fn a_system_test_without_default_features_compiles_at_most_60_crates_and_drives_a_kernel() {
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("system-test");
    fs::create_dir_all(&project).unwrap();
    let (agent, test) = (
        checkout("host-agent"),
        checkout("system-tests/tests/example_kernel.rs"),
    );
    let manifest = format!(
        r#"workspace = {{}}
        package = {{ name = "user", edition = "2024" }}
        test = [{{ name = "system", path = {test:?}, harness = false }}]
        [dev-dependencies]
        kharness-host = {{ path = {agent:?}, default-features = false }}
        tempfile = {{ version = "3", default-features = false }}"#
    );
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::copy(checkout("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    let cargo = |words: &str| {
        let mut cargo = clean_command("cargo");
        cargo.current_dir(&project).args(words.split(' '));
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "false");
        Run::of(cargo.env("KHARNESS_KERNEL_IMAGE", example()))
    };

    let tree = cargo("tree --edges normal,build,dev --prefix none --no-dedupe");
    let crates = BTreeSet::from_iter(tree.exits(0).stdout.lines());
    assert!(crates.iter().any(|name| name.starts_with("kharness-host")));
    assert!(crates.len() <= 60, "{} crates: {crates:#?}", crates.len());

    cargo("test --test system").exits(0).says("4 tests passed");
    cargo("test --test system -- --boot uefi")
        .exits(2)
        .says(r#"add `features = ["disk"]` to kharness-host"#);
}
