//! Adds our flags to each crate of the kernel, as cargo's `RUSTC_WRAPPER`.
//!
//! Cargo takes rustc's flags from one place only, so setting `RUSTFLAGS` would drop the user's. A
//! wrapper sees each crate's whole command, `build-std`'s too, and can choose flags for each.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::error::{Error, Result, exit};
use crate::os;

/// Holds the user's own wrapper, or nothing. `cargo-kharness` knows by it that it is the wrapper.
const INNER_WRAPPER: &str = "KHARNESS_INNER_WRAPPER";

/// Cargo sets this for a build script and not for rustc. What a build script compiles, such as a
/// boot sector or a user program, is no part of the kernel.
const IN_BUILD_SCRIPT: &str = "CARGO_CFG_TARGET_ARCH";

/// Makes `cargo` compile through us, and then through the user's wrapper, such as sccache.
pub fn install(cargo: &mut Command, inner: Option<&Path>) -> Result<()> {
    let agent = env::current_exe().unwrap_or_default();
    let wrapper = agent.with_file_name("cargo-kharness");
    if !wrapper.is_file() {
        let cause = format!("{} is missing", wrapper.display());
        return Err(Error::cannot_run(cause, "install the agent again"));
    }
    // Under another `cargo kharness`, the variable has the user's wrapper already.
    if env::var_os(INNER_WRAPPER).is_none() {
        cargo.env(INNER_WRAPPER, inner.unwrap_or(Path::new("")));
    }
    cargo.env("RUSTC_WRAPPER", wrapper);
    cargo.env_remove(IN_BUILD_SCRIPT);
    Ok(())
}

/// Runs `command`, which is a compiler and its arguments.
pub fn run(command: &[OsString]) -> Result<u8> {
    let inner = env::var_os(INNER_WRAPPER).filter(|wrapper| !wrapper.is_empty());
    let mut words = inner.iter().chain(command);
    let mut rustc = Command::new(words.next().expect("clap requires one"));
    rustc.args(words);
    if env::var_os(IN_BUILD_SCRIPT).is_none() {
        let arguments = with_argument_files(command);
        if arguments.last().is_some_and(|last| last == "-vV") {
            return print_version(&mut rustc);
        }
        rustc.args(flags_for(&arguments));
    }
    let error = os::replace_process(&mut rustc);
    Err(os::start_error(rustc.get_program(), &error))
}

/// Cargo knows nothing of a wrapper's flags, but it rebuilds when rustc's version text changes. So
/// that text gets a checksum of this file, which decides the flags.
fn print_version(rustc: &mut Command) -> Result<u8> {
    let status = rustc.status();
    let status = status.map_err(|error| os::start_error(rustc.get_program(), &error))?;
    let checksum = crc32fast::hash(include_bytes!("rustc_wrapper.rs"));
    _ = writeln!(std::io::stdout(), "kharness: {checksum:08x}");
    Ok(status.code().map_or(exit::CANNOT_RUN, |code| code as u8))
}

/// The arguments as text. Cargo moves those of a very long command to an `@FILE`, one on a line.
fn with_argument_files(command: &[OsString]) -> Vec<String> {
    let expand = |word: &OsString| {
        let word = word.to_string_lossy();
        match word.strip_prefix('@').map(std::fs::read_to_string) {
            Some(Ok(text)) => text.lines().map(String::from).collect(),
            _ => vec![word.into_owned()],
        }
    };
    command.iter().flat_map(expand).collect()
}

/// The flags to put after `arguments`. Build scripts and macros run on the host, and get none.
fn flags_for(arguments: &[String]) -> Vec<&'static str> {
    let has = |flag| (arguments.iter()).any(|word| word.split('=').next() == Some(flag));
    if !has("--target") || has("--print") {
        return Vec::new();
    }
    let option = |name| codegen_option(arguments, name);
    let mut flags = vec!["-Cforce-frame-pointers=yes", "-Cstrip=none"];
    // Cargo passes no level for 0, so one that the user wrote as a flag stays.
    if option("opt-level").is_none() && !has("-O") {
        flags.push("-Copt-level=1");
        // They are on by default only at level 0, and overflow checks follow them.
        flags.extend((option("debug-assertions").is_none()).then_some("-Cdebug-assertions=on"));
    }
    if !matches!(option("debuginfo"), Some("1" | "2" | "limited" | "full")) && !has("-g") {
        flags.push("-Cdebuginfo=limited");
    }
    flags.extend(option("split-debuginfo").map(|_| "-Csplit-debuginfo=off"));
    flags
}

/// The last value of a `-C` option.
fn codegen_option<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    arguments.windows(2).rev().find_map(|pair| {
        let option = match &*pair[0] {
            "-C" | "--codegen" => &pair[1],
            _ => (pair[1].strip_prefix("-C")).or(pair[1].strip_prefix("--codegen="))?,
        };
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        (key.replace('_', "-") == name).then_some(value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> String {
        flags_for(&Vec::from_iter(line.split(' ').map(String::from))).join(" ")
    }

    #[test]
    fn only_what_a_kernel_crate_lacks_is_added() {
        let always = "-Cforce-frame-pointers=yes -Cstrip=none";
        for (given, added) in [
            ("-C debuginfo=2", " -Copt-level=1 -Cdebug-assertions=on"),
            ("-g -C debug-assertions=off", " -Copt-level=1"),
            ("-C opt-level=z -C strip=debuginfo", " -Cdebuginfo=limited"),
            ("-C debuginfo=2 -O -Cdebuginfo=0", " -Cdebuginfo=limited"),
            ("-g -Copt-level=0", ""),
            ("-g -O -C split-debuginfo=packed", " -Csplit-debuginfo=off"),
        ] {
            let line = format!("rustc --target os.json {given}");
            assert_eq!(flags(&line), format!("{always}{added}"), "{given}");
        }
        assert_eq!(flags("rustc --crate-name build_script_build"), "");
        assert_eq!(flags("rustc - --target os.json --print=cfg"), "");
    }
}
