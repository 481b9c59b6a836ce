//! Checks that the imports of the harness and the agent point down their layers.
//!
//! It runs in the checkout's top folder, prints each violation, and exits 1 if there is one.

mod resolve;
mod rules;
mod source;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::process::ExitCode;

use rules::Rules;

const HARNESS: Rules = Rules {
    layers: &["runner", "search", "heap", "detect", "test", "base"],
    independent_children: Some("detect"),
    operating_system: None,
};

const AGENT: Rules = Rules {
    layers: &[
        "cli",
        "run system",
        "backends console coverage native policy report",
        "machine",
        "bazel config disk image symbols uefi",
        "os",
        "clipped error outcome plain_text shell",
    ],
    independent_children: None,
    operating_system: Some("os"),
};

fn main() -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for (root, rules) in [
        ("harness/src/lib.rs", HARNESS),
        ("host-agent/src/lib.rs", AGENT),
    ] {
        for violation in rules.check(Path::new(root)) {
            eprintln!("error: {violation}");
            code = ExitCode::FAILURE;
        }
    }
    if code != ExitCode::SUCCESS {
        eprintln!(
            "  help: docs/architecture.md explains the layers; layers/src/main.rs lists them"
        );
    }
    code
}
