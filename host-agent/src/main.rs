//! The `kharness` command.

fn main() -> std::process::ExitCode {
    kharness_host::cli::main()
}
