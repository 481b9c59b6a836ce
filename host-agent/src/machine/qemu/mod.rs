//! QEMU as a [`Machine`], with all the optional parts.
//!
//! A guest that resets or powers off only pauses, so that its CPUs can be read and the same
//! process can boot the next kernel. Under firmware, the next kernel starts from a snapshot.
//! Disks change their contents only between two processes, because a device may hold a copy.

mod board;
mod boot_files;
mod code_cache;
pub mod command_line;
mod drives;
mod exception_log;
mod gdb;
mod inspect;
mod launch;
pub mod monitor;
mod process;
mod trap_log;
mod uefi_firmware;

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use kharness_protocol::request::BODY_OFFSET;

use super::disks::DiskState;
use super::{
    CpuState, Debugger, Disks, FastReset, FirstException, Inspector, LastFault, Machine, Reading,
    Stop,
};
use crate::config::{Arch, Boot};
use crate::error::{Error, Result};
use crate::image::Format;
use crate::os::PrivateFile;
pub use board::default_accel;
pub use boot_files::{BootFiles, BootPaths};
use code_cache::CodeCache;
use drives::Drives;
use gdb::GdbStub;
pub use launch::Launch;
use monitor::{Monitor, Snapshot};
use process::Process;
pub use uefi_firmware::uefi_firmware;

/// One machine in QEMU. Its process is replaced as often as needed.
pub struct Qemu<'a> {
    launch: &'a Launch<'a>,
    process: Option<Process>,
    files: Option<BootFiles>,
    /// The request in `files`.
    request: Vec<u8>,
    code_cache: Option<CodeCache>,
    /// The machine at its checkpoint, and what its boot had written to the disks by then.
    snapshot: Option<(Snapshot, DiskState)>,
    drives: Drives,
    /// The disks for the next boot, if they are not to be clean.
    next_disks: Option<DiskState>,
    /// Whether the latest process began with clean disks.
    began_clean: bool,
    /// Where exceptions are logged, while they are.
    exception_log: Option<PrivateFile>,
    gdb: Option<GdbStub>,
    /// Whether the device through which a kernel ends QEMU is left out.
    forbids_exit: bool,
}

fn control_error(error: io::Error) -> Error {
    let cause = format!("cannot control QEMU: {error}");
    Error::cannot_run(cause, "`kharness doctor` checks this machine's QEMU")
}

impl<'a> Qemu<'a> {
    /// A machine that has not started yet.
    pub fn new(launch: &'a Launch<'a>) -> Result<Self> {
        Ok(Self {
            launch,
            process: None,
            files: None,
            request: Vec::new(),
            code_cache: None,
            snapshot: None,
            drives: Drives::new(launch)?,
            next_disks: None,
            began_clean: true,
            exception_log: None,
            gdb: None,
            forbids_exit: false,
        })
    }

    /// The monitor, if QEMU is still there to answer.
    fn monitor(&mut self) -> Option<&mut Monitor> {
        let process = self.process.as_mut().filter(|it| !it.has_exited)?;
        Some(&mut process.monitor)
    }

    /// Resets the guest where that works, and else starts a new process.
    fn restart(&mut self, is_halted: bool) -> Result<()> {
        // Another framework's watchdog test expects its memory and disks to outlast its own reset.
        let is_reboot = self.request.is_empty()
            && self.monitor().and_then(Monitor::guest_stop) == Some(Stop::Reset);
        let are_disks_right = |it: &Self| is_reboot || !it.drives.is_written();
        let is_reset = (self.launch.boot == Boot::Direct || is_reboot)
            && self.next_disks.is_none()
            && are_disks_right(self)
            && self.gdb.is_none()
            && (self.process.as_mut())
                .is_some_and(|it| !it.has_exited && it.reset(is_halted).is_ok())
            && self.code_cache.as_ref().is_none_or(CodeCache::is_intact)
            // The old kernel may have written until the reset.
            && are_disks_right(self);
        if is_reboot && !is_reset {
            self.keep();
        }
        if is_reset { Ok(()) } else { self.spawn() }
    }

    fn spawn(&mut self) -> Result<()> {
        self.process = None;
        let paths = (self.files.as_ref()).map_or_else(BootPaths::default, BootFiles::paths);
        let mut line = self.launch.command_line(&paths, false);
        // Only TCG sees a guest's exceptions. A snapshot loads only under its own accelerator.
        let is_switched = self.exception_log.is_some() && !line.is_tcg();
        // A kernel must meet other disks in its boot, where it mounts and repairs them.
        self.began_clean = self.next_disks.is_none();
        let snapshot = (self.snapshot.as_ref()).filter(|_| self.began_clean && !is_switched);
        let disks = (self.next_disks.take()).or_else(|| Some(snapshot?.1.clone()));
        let mut command = Command::new(&line.program);
        let (boot_disk, disks) = (
            self.launch.writable_boot_disk(&paths),
            disks.unwrap_or_default(),
        );
        (self.drives).attach(self.launch, boot_disk, disks, (&mut command, &mut line))?;
        if is_switched {
            line.switch_to_tcg();
        }
        if self.forbids_exit {
            line.remove_device("isa-debug-exit");
        }
        command.args(line.arguments());
        if let Some(cache) = &mut self.code_cache {
            command.args(cache.new_ram().map_err(control_error)?);
        }
        if let Some(log) = &self.exception_log {
            command.args(["-d", "int,cpu_reset", "-D"]).arg(log.path());
        }
        command.args(self.gdb.iter().flat_map(GdbStub::arguments));
        if let Some((snapshot, _)) = snapshot {
            snapshot.restore_in(&mut command).map_err(control_error)?;
        }
        self.process = Some(Process::spawn(command, self.launch)?);
        let gdb = self.gdb.as_mut().map_or(Ok(()), GdbStub::run_to_breakpoint);
        gdb.map_err(control_error)
    }
}

impl Machine for Qemu<'_> {
    fn start(&mut self, request: &[u8]) -> Result<()> {
        if self.files.is_none() || request != self.request {
            (self.process, self.snapshot) = (None, None);
            let files = BootFiles::prepare(self.launch, request)?;
            let memory = self.launch.plain_memory().filter(|_| !request.is_empty());
            let cache = memory.map(|memory| CodeCache::take_from(&files.paths().image, memory));
            self.code_cache = cache.unwrap_or(Ok(None)).map_err(control_error)?;
            (self.files, self.request) = (Some(files), request.to_vec());
        }
        self.spawn()
    }

    fn reset(&mut self) -> Result<()> {
        self.restart(false)
    }

    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<Reading> {
        self.drives.check()?;
        match &mut self.process {
            Some(process) => process.read(buffer, timeout).map_err(control_error),
            None => Ok(Reading::Stopped(Stop::PoweredOff)),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(process) = &mut self.process {
            process.child.write(bytes);
        }
        Ok(())
    }

    fn stderr(&mut self) -> String {
        (self.process.as_ref()).map_or_else(String::new, Process::stderr)
    }

    fn take_cpu_wait(&mut self) -> Duration {
        (self.process.as_mut()).map_or(Duration::ZERO, Process::take_cpu_wait)
    }

    fn inspector(&mut self) -> Option<&mut dyn Inspector> {
        Some(self)
    }

    fn debugger(&mut self) -> Option<&mut dyn Debugger> {
        Some(self)
    }

    fn fast_reset(&mut self) -> Option<&mut dyn FastReset> {
        Some(self)
    }

    fn disks(&mut self) -> Option<&mut dyn Disks> {
        Some(self)
    }
}

impl Disks for Qemu<'_> {
    fn sees_every_write(&self) -> bool {
        !self.drives.writes_in_place()
    }

    fn stop_and_save(&mut self) -> DiskState {
        if self.drives.writes_in_place() {
            // A pause makes QEMU write out what it has cached of an image's own tables.
            _ = self.monitor().map(Monitor::pause);
        }
        self.process = None;
        self.drives.state()
    }

    fn load(&mut self, state: DiskState) {
        self.next_disks = Some(state);
    }

    fn keep(&mut self) {
        // Clean disks need no whole boot.
        if self.drives.is_written() {
            self.next_disks = Some(self.stop_and_save());
        }
    }
}

impl FastReset for Qemu<'_> {
    fn reset_halted(&mut self) -> Result<()> {
        self.restart(true)
    }

    fn can_rewrite_request(&self) -> bool {
        self.launch.plain_memory().is_some() && self.launch.image.format == Format::Elf
    }

    fn rewrite_request(&mut self, request: &[u8]) -> bool {
        let (Some(cache), &[block]) = (&mut self.code_cache, &self.launch.blocks[..]) else {
            return false;
        };
        let is_rewritten = cache.rewrite(block + BODY_OFFSET as u64, request);
        // An empty request differs from any of ours, so the next start prepares new files.
        self.request = if is_rewritten { request } else { &[] }.to_vec();
        is_rewritten
    }

    fn checkpoint(&mut self) {
        if self.launch.boot == Boot::Direct {
            return;
        }
        self.drives.flush_boot_disk();
        let is_ordinary_boot = self.gdb.is_none() && self.exception_log.is_none();
        // A snapshot's memory would not fit a disk that has been written in place since.
        let can_restore_disks = self.began_clean && self.sees_every_write();
        // Saving flushes every disk, which would hide unflushed writes from a power cut.
        if is_ordinary_boot
            && can_restore_disks
            && self.snapshot.is_none()
            && self.drives.state().unflushed().next().is_none()
        {
            // Some devices cannot be saved. A crash then costs a firmware boot, and nothing else.
            let snapshot = self.monitor().and_then(|monitor| monitor.snapshot().ok());
            self.snapshot = snapshot.map(|snapshot| (snapshot, self.drives.state()));
        }
    }
}

impl Inspector for Qemu<'_> {
    fn kernel_loaded(&mut self, slide: u64) {
        if let Ok(mut slides) = self.launch.slides.lock() {
            slides.insert(slide);
        }
    }

    fn cpus(&mut self) -> Vec<CpuState> {
        let cpus = self.monitor().map(inspect::cpus).and_then(Result::ok);
        cpus.unwrap_or_else(|| Vec::from_iter(inspect::cpu_at_abort(&self.stderr())))
    }

    fn program_counter(&mut self) -> Option<u64> {
        inspect::program_counter(self.monitor()?)
    }

    fn words(&mut self, address: u64, count: usize, size: u64) -> Vec<u64> {
        let read = |monitor| inspect::words(monitor, 0, address, count, size);
        self.monitor().map(read).unwrap_or_default()
    }

    fn forbid_exit(&mut self) {
        (self.forbids_exit, self.snapshot) = (true, None);
    }

    fn trace_exceptions(&mut self) -> bool {
        // The log of a 32-bit Arm does not say which instruction trapped.
        if self.launch.arch != Arch::Arm {
            (self.process, self.exception_log) = (None, PrivateFile::on_disk().ok());
        }
        self.exception_log.is_some()
    }

    fn first_exception(&mut self) -> Option<FirstException> {
        self.process = None;
        exception_log::first_exception(io::BufReader::new(self.exception_log.take()?.0))
    }

    fn last_fault(&mut self) -> Option<LastFault> {
        self.process = None;
        trap_log::last_fault(io::BufReader::new(self.exception_log.take()?.0))
    }

    fn is_in_trap_loop(&mut self, in_first_boot: bool) -> bool {
        /// Only a loop logs this many bytes: about 100,000 traps.
        const LARGEST_LOG: u64 = 16 << 20;
        let arch = self.launch.arch;
        if arch.is_x86() || arch == Arch::Arm {
            return false;
        }
        let log = self.exception_log.as_ref().map(|log| log.0.metadata());
        matches!(log, Some(Ok(log)) if log.len() > LARGEST_LOG)
            || (self.monitor()).is_some_and(|it| inspect::is_in_trap_loop(it, in_first_boot))
    }
}

impl Debugger for Qemu<'_> {
    fn break_at(&mut self, address: u64) -> Result<()> {
        // Bit 0 of a function pointer marks Thumb code, and is no part of the address.
        let address = address & !u64::from(self.launch.arch == Arch::Arm);
        let Some(gdb) = &mut self.gdb else {
            self.gdb = Some(GdbStub::new(address).map_err(control_error)?);
            return Ok(());
        };
        gdb.move_breakpoint(address).map_err(control_error)
    }

    fn socket(&mut self) -> Option<PathBuf> {
        self.gdb.as_mut()?.socket_at_breakpoint()
    }
}
