//! `--coverage`: records a run, and writes its lcov file.

use std::io;
use std::path::Path;

use object::Object;

use super::Args;
use crate::cli::reports::Reports;
use crate::coverage::{Coverage, Recorder};
use crate::error::{Error, Result};
use crate::image::{Format, Image, Kernel};
use crate::machine::qemu::Launch;
use crate::report::destination::Destination;
use crate::shell;

/// How much longer a test may take while each instruction is a block of its own.
pub const SLOWDOWN: f64 = 10.0;

/// The file that `--coverage` names.
pub struct LcovFile<'a> {
    args: &'a Args,
    path: &'a Path,
    destination: Destination,
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    let cause = format!("cannot write {}: {error}", path.display());
    Error::usage(
        cause,
        "give --coverage a file in a folder that you may write to",
    )
}

impl<'a> LcovFile<'a> {
    /// Removes an earlier run's file, if coverage is asked for.
    pub fn open(args: &'a Args, reports: &Reports) -> Result<Option<Self>> {
        let Some(path) = &args.coverage else {
            return Ok(None);
        };
        let opened = Destination::open(path, &args.inputs());
        let (destination, _) = opened.map_err(|error| unwritable(path, error))?;
        reports.refuse_namesake(&destination)?;
        Ok(Some(Self {
            args,
            path,
            destination,
        }))
    }

    /// Calls `run`, which must leave no machine running, and writes what its machines ran.
    pub fn record(
        self,
        kernel: Option<&Kernel>,
        accel: Option<&str>,
        mut launch: Launch,
        run: impl FnOnce(&Launch) -> Result<()>,
    ) -> Result<()> {
        let accel = accel.unwrap_or("tcg");
        if !accel.starts_with("tcg") {
            let cause =
                format!("coverage comes from QEMU's translator, which {accel} does not use");
            return Err(Error::usage(cause, "give --accel tcg"));
        }
        let file = Image::open(self.args.place.elf.as_ref().unwrap_or(&self.args.image))?;
        let foreign = (file.format == Format::Elf)
            .then(|| file.elf())
            .transpose()?;
        let elf = kernel.map(|kernel| &kernel.elf).or(foreign.as_ref());
        let Some(elf) = elf.filter(|elf| elf.file.has_debug_symbols()) else {
            return Err(Error::usage(
                format!(
                    "{} has no debug information, which coverage needs",
                    file.path.display()
                ),
                "set debug = \"line-tables-only\" in the kernel's profile; for a disk, give --elf",
            ));
        };

        let unrecorded = |error| {
            Error::cannot_run(
                format!("cannot read QEMU's log: {error}"),
                "try without --coverage",
            )
        };
        let recorder = Recorder::start().map_err(unrecorded)?;
        let version = shell::version_of(launch.program.as_ref(), "--version");
        let (option, arguments) = recorder.qemu_arguments(&version.unwrap_or_default());
        launch.emulate_with(format!("{accel}{option}"), arguments);
        run(&launch)?;
        let trace = recorder.finish().map_err(unrecorded)?;

        let slides = launch.slides();
        let coverage = Coverage::of(elf, &trace, &slides);
        // A shard may have no test, and then boots nothing.
        let has_booted = kernel.is_none() || !slides.is_empty();
        if has_booted && coverage.reached() == 0 {
            return Err(Error::usage(
                format!("QEMU listed no instruction of {}", file.path.display()),
                "leave -d and -D out of QEMU's arguments, and give --elf the kernel that boots",
            ));
        }
        let written = self.destination.write(|out| write!(out, "{coverage}"));
        written.map_err(|error| unwritable(self.path, error))
    }
}
