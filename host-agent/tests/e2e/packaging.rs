//! The agent as users get it: from `cargo package`'s output and from a git URL.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Run, checkout, clean_command};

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
        cargo install --quiet --debug --force --root cloned --git "file://$PWD/repository" kharness-host"#,
    );
    works_outside(&folder.join("packaged/bin/kharness"), &folder);
    works_outside(&folder.join("cloned/bin/kharness"), &folder);
}
