//! The `kharness` command.

/// What `kharness new` writes. It links to the harness's source, and is named here so that a
/// change to that does not rebuild the library.
static TEMPLATE: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src/template");

fn main() -> std::process::ExitCode {
    kharness_host::main(&TEMPLATE)
}
