//! An image whose tests are spread over crates. One crate of 100,000 tests takes rustc 10 GiB.

use anyhow::{Context, Result};

use crate::side::{Side, succeed};
use crate::suite::{self, Suite};
use crate::{ours, paths};

const TESTS_PER_CRATE: usize = 5_000;

/// Times `kharness run` on `suite`, in a generated workspace with the example kernel's profile.
pub fn side(suite: Suite) -> Result<Side> {
    let (name, kernel) = (suite.name, paths::project("kernel-example"));
    let folder = kernel.join("target/bench").join(name);
    let package = |name: &str, up: &str| {
        format!(
            "[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\n\
             kernel-example = {{ path = '{up}', features = ['tests'] }}\n\
             kharness = {{ path = '{up}/../harness' }}\n"
        )
    };
    let mut manifest = package(name, "../../..");
    let mut main = String::from("#![no_std]\n#![no_main]\nuse kernel_example as _;\n");
    for (index, tests) in suite.tests().chunks(TESTS_PER_CRATE).enumerate() {
        let part = format!("{name}_{index}");
        let source = format!("#![no_std]\nextern crate alloc;\n{}", suite::in_rust(tests));
        paths::update(&folder.join(&part).join("src/lib.rs"), &source)?;
        paths::update(
            &folder.join(&part).join("Cargo.toml"),
            &package(&part, "../../../.."),
        )?;
        manifest += &format!("{part} = {{ path = '{part}' }}\n");
        main += &format!("use {part} as _;\n");
    }
    let original = std::fs::read_to_string(kernel.join("Cargo.toml"))?;
    let profile = original
        .find("[profile.release]")
        .context("the kernel has no profile")?;
    manifest += &format!("[workspace]\n{}", &original[profile..]);
    paths::update(&folder.join("Cargo.toml"), &manifest)?;
    paths::update(&folder.join("src/main.rs"), &main)?;
    std::fs::copy(kernel.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    succeed(
        ours::cargo()
            .arg("--manifest-path")
            .arg(folder.join("Cargo.toml")),
    )?;

    let mut run = ours::agent();
    run.arg("run").arg(paths::project(ours::OUTPUT).join(name));
    Ok(ours::judged(run, suite.counts()))
}
