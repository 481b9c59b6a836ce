//! Finds the settings that cannot work in a run, so that none is ignored.
//!
//! A flag speaks of this one run, and is refused. A variable or a key also serves other images and
//! machines, so the run goes on and says that it does not use it. What a setting needs follows from
//! its heading in `--help`, and one under a heading that is not listed here works nowhere.

use indexmap::IndexMap;

use super::{RunPlan, Updates};
use crate::config::{Boot, FILE_NAME, Given, Source, heading};
use crate::error::{Error, Result};
use crate::image::{Bootable, Format};
use crate::machine::factory::MachineFactory;
use crate::outcome::Update;

/// Why an image is prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To run its tests.
    Test,
    /// To print a QEMU command.
    PrintQemu,
    /// To boot it on the user's terminal, for `cargo run`.
    Interactive,
}

/// Something that a setting needs of a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Need {
    TestRun,
    Native,
    Foreign,
    Qemu,
    Device,
    SerialPort,
    MachineCommand,
    Uefi,
    ElfImage,
    /// The kernel is given a `boot.conf`.
    BootConf,
    /// That `boot.conf` is a copy in which we set keys.
    PatchedBootConf,
    /// There is at most one category, which is all that `boot.conf` can hold.
    OneCategory,
    /// Never met.
    KnownHeading,
}

fn needs(given: &Given, plan: &RunPlan, is_native: bool) -> &'static [Need] {
    use Need::*;
    match (&*given.id, &*given.heading) {
        ("category", _) if plan.selection.categories().is_empty() => &[],
        ("category", _) if !is_native => &[TestRun, Qemu, BootConf, OneCategory],
        ("jobs", _) if plan.options.jobs.is_some_and(|jobs| jobs.get() == 1) => &[TestRun],
        ("jobs" | "gdb", _) => &[TestRun, Qemu, Native],
        ("coverage", _) => &[TestRun, Qemu],
        ("elf", _) if !plan.records_coverage => &[Native],
        ("image_command", _) => &[ElfImage],
        ("firmware", _) => &[Qemu, Uefi],
        ("boot_conf", _) => &[Qemu, BootConf],
        ("set", _) => &[Qemu, PatchedBootConf, BootConf],
        ("serial_port" | "baud", _) => &[SerialPort],
        ("machine_command", _) => &[MachineCommand],
        (_, heading::IMAGE) => &[],
        (_, heading::SELECTION | heading::NATIVE) => &[TestRun, Native],
        (_, heading::FOREIGN) => &[TestRun, Foreign],
        (_, heading::FAILURES | heading::TIME | heading::OUTPUT | heading::LIBTEST) => &[TestRun],
        (_, heading::QEMU) => &[Qemu],
        (_, heading::DEVICE) => &[Device],
        _ => &[KnownHeading],
    }
}

impl Need {
    /// Why a run does not meet it, and what to do about that.
    fn explain(self) -> (&'static str, &'static str) {
        match self {
            Self::TestRun => ("no test runs", "give it to a command that runs the tests"),
            Self::Native => (
                "the image holds no kharness kernel",
                "build it with the cargo feature kharness/enabled and a call of `kharness::run`; for a disk image, give --elf",
            ),
            Self::Foreign => (
                "the image holds a kharness kernel, whose verdict does not come from console text",
                "give it only to other frameworks' images",
            ),
            Self::Qemu => (
                "the machine is a serial port or a machine command",
                "run in QEMU",
            ),
            Self::Device => (
                "the machine is QEMU",
                "run the tests with --serial-port or --machine-command",
            ),
            Self::SerialPort => (
                "the machine is not on a serial port",
                "run the tests with --serial-port",
            ),
            Self::MachineCommand => (
                "no command starts the machine",
                "run the tests with --machine-command",
            ),
            Self::Uefi => ("the image does not boot under UEFI", "give --boot uefi"),
            Self::ElfImage => ("the image is not an ELF file", "give the kernel's ELF file"),
            Self::BootConf => (
                "the kernel is given no boot.conf",
                "run a disk that holds one, or an ELF or Linux kernel with --boot-conf",
            ),
            Self::PatchedBootConf => (
                "the printed command boots your files as they are",
                "edit boot.conf",
            ),
            Self::OneCategory => (
                "another framework's boot.conf takes one category",
                "make a run for each",
            ),
            Self::KnownHeading => (
                "kharness does not know which runs it works in",
                "report this bug",
            ),
        }
    }
}

/// Refuses the first flag that cannot work, and sends a notice of the other settings that cannot.
pub(super) fn refuse(
    plan: &RunPlan,
    files: &Bootable,
    is_native: bool,
    machines: &MachineFactory,
    purpose: Purpose,
    updates: Updates,
) -> Result<()> {
    let boot = machines.launch().map(|launch| launch.boot);
    let is_board = boot.is_none() && plan.device.or(&plan.settings)?.is_board();
    let is_met = |need| match need {
        Need::TestRun => purpose == Purpose::Test,
        Need::Native => is_native,
        Need::Foreign => !is_native,
        Need::Qemu => boot.is_some(),
        Need::Device => boot.is_none(),
        Need::SerialPort => is_board,
        Need::MachineCommand => boot.is_none() && !is_board,
        Need::Uefi => boot == Some(Boot::Uefi),
        Need::ElfImage => files.is_made,
        Need::BootConf if files.image.format == Format::Disk => {
            boot != Some(Boot::Direct) && purpose != Purpose::PrintQemu
        }
        Need::BootConf => is_native || plan.settings.boot_conf.is_some(),
        Need::PatchedBootConf => purpose != Purpose::PrintQemu,
        Need::OneCategory => plan.selection.categories().len() == 1,
        Need::KnownHeading => false,
    };
    let mut unused = IndexMap::<_, Vec<_>>::new();
    for given in &plan.given {
        let needs = needs(given, plan, is_native);
        let Some(&need) = needs.iter().find(|&&need| !is_met(need)) else {
            continue;
        };
        // Without these, a run would check other tests or leave no file.
        let is_essential = given.heading == heading::SELECTION || given.id == "coverage";
        let runs_no_test = need == Need::TestRun;
        let (name, is_refused) = match &given.source {
            // `--print-qemu` is added to a whole command, and cargo has one runner for all uses.
            Source::Flag => (given.flag.clone(), is_essential || !runs_no_test),
            Source::Variable(name) if !name.starts_with("KHARNESS_") => continue,
            Source::Variable(name) => (name.clone(), is_essential && !runs_no_test),
            // The file describes the kernel's test runs, whatever else is done with the kernel.
            Source::Key if runs_no_test => continue,
            Source::Key => (format!("`{}` in {FILE_NAME}", given.id), false),
        };
        if is_refused {
            let (why, remedy) = need.explain();
            let cause = format!("{name} cannot work: {why}");
            return Err(Error::usage(cause, format!("leave it out, or {remedy}")));
        }
        unused.entry(need).or_default().push(name);
    }
    for (need, names) in unused {
        let (why, names) = (need.explain().0, names.join(", "));
        updates(Update::Notice(format!("not used, as {why}: {names}")));
    }
    Ok(())
}
