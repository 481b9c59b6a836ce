//! QEMU as a [`Machine`].
//!
//! A guest that resets or powers off only pauses, so that its CPUs can be looked at and the same
//! process can boot the next kernel.

mod board;
pub mod command_line;
mod gdb;
mod inspect;
pub mod launch;
mod medium;
pub mod monitor;
mod resident;

use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use kharness_protocol::request::BODY_OFFSET;

use super::{CpuState, Debugger, FastReset, FirstException, Inspector, Machine, Reading, Stop};
use crate::clipped::Clipped;
use crate::config::Boot;
use crate::error::{Error, Result};
use crate::image::Format;
use crate::os::{self, Capture, Child, CpuWait, PrivateFile};
pub use board::default_accel;
use gdb::GdbStub;
pub use launch::Launch;
pub use medium::Medium;
use monitor::{Monitor, Snapshot};

/// How soon a guest that has paused itself is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(2);

/// One QEMU, restarted as often as needed.
pub struct Qemu<'a> {
    launch: &'a Launch<'a>,
    medium: Option<Medium>,
    /// The kernel's code, if QEMU does not load that itself.
    code: Option<resident::Code>,
    request: Vec<u8>,
    running: Option<Running>,
    snapshot: Option<Snapshot>,
    /// Where exceptions are logged, while they are.
    trace: Option<PrivateFile>,
    debugger: Option<GdbStub>,
    errors: PrivateFile,
    /// Whether we have reset a PC, and it has been silent since. See [`Running::is_in_bios`].
    bios_may_reset: bool,
}

struct Running {
    child: Child,
    monitor: Monitor,
    ram: Option<resident::Ram>,
    exited: bool,
    cpu_wait: CpuWait,
    /// When the present boot began.
    booted: Instant,
}

fn trouble(error: io::Error) -> Error {
    Error::cannot_run(
        format!("cannot control QEMU: {error}"),
        "`kharness doctor` checks this machine's QEMU",
    )
}

impl<'a> Qemu<'a> {
    /// A machine that has not started yet.
    pub fn new(launch: &'a Launch<'a>) -> Result<Self> {
        Ok(Self {
            launch,
            medium: None,
            code: None,
            request: Vec::new(),
            running: None,
            snapshot: None,
            trace: None,
            debugger: None,
            errors: PrivateFile::new().map_err(trouble)?,
            bios_may_reset: false,
        })
    }

    fn restart(&mut self, is_silent: bool) -> Result<()> {
        // Another framework's watchdog test expects its memory and disks to outlast its own reset.
        let is_reboot = self.request.is_empty()
            && (self.running.as_mut()).is_some_and(|it| it.monitor.stop() == Some(Stop::Reset));
        let reusable = (self.launch.boot == Boot::Direct || is_reboot) && self.debugger.is_none();
        let running = self
            .running
            .as_mut()
            .filter(|running| reusable && !running.exited);
        // Whatever makes a reset fail, a new process cures it.
        match running.map(|running| running.reset(self.code.as_ref(), is_silent)) {
            Some(Ok(())) => {
                self.bios_may_reset = self.launch.arch.is_x86();
                Ok(())
            }
            _ => self.spawn(),
        }
    }

    fn spawn(&mut self) -> Result<()> {
        (self.running, self.bios_may_reset) = (None, false);
        let files = self.medium.as_ref().map(Medium::paths).unwrap_or_default();
        let mut line = self.launch.command_line(&files);
        // Only TCG sees a guest's exceptions.
        if self.trace.is_some() {
            line.switch_to_tcg();
        }
        let mut command = line.command();
        os::tune_allocator(&mut command);
        command.args(["-action", "reboot=shutdown,shutdown=pause"]);
        let placed = self.code.as_ref().map(resident::Code::place);
        let (ram, arguments) = placed.transpose().map_err(trouble)?.unzip();
        command.args(arguments.into_iter().flatten());
        if let Some(trace) = &self.trace {
            command
                .args(["-d", "int,cpu_reset", "-D"])
                .arg(trace.path());
        }
        if let Some(debugger) = &self.debugger {
            command.args(debugger.arguments());
        }
        // A snapshot holds state that only its own accelerator can load.
        if let Some(snapshot) = &self.snapshot
            && line.is_tcg() == self.launch.is_tcg()
        {
            snapshot.restore_in(&mut command).map_err(trouble)?;
        }
        let monitor = Monitor::attach(&mut command).map_err(trouble)?;
        self.errors = PrivateFile::new().map_err(trouble)?;
        let errors = self.errors.0.try_clone().map_err(trouble)?;
        command.stdin(Stdio::piped()).stderr(errors);
        let child = Child::spawn(command, Capture::Stdout).map_err(|e| self.launch.missing(&e))?;
        self.running = Some(Running {
            cpu_wait: child.cpu_wait(),
            booted: Instant::now(),
            child,
            monitor,
            ram,
            exited: false,
        });
        match &mut self.debugger {
            Some(debugger) => debugger.run_to_breakpoint().map_err(trouble),
            None => Ok(()),
        }
    }
}

impl Running {
    /// Whether the first CPU is below 1 MiB. After a reset, SeaBIOS on `pc` and `q35` finds its old
    /// copy there, puts a fresh one in its place, and resets the machine once more.
    fn is_in_bios(&mut self) -> bool {
        let cpus = inspect::cpus(&mut self.monitor).unwrap_or_default();
        let pc = cpus.first().and_then(|cpu| cpu.stack.first());
        pc.is_some_and(|&pc| pc < 1 << 20)
    }

    /// A guest that is still writing is paused first, so that no byte of it reaches the next boot.
    fn reset(&mut self, code: Option<&resident::Code>, is_silent: bool) -> io::Result<()> {
        let pause = !is_silent || self.monitor.stop().is_some();
        if pause {
            self.monitor.execute("stop", serde_json::json!({}))?;
        }
        let stale = &mut [0; 4096];
        while let os::Reading::Bytes(_) = self.child.read(stale, Duration::ZERO)? {}
        self.booted = Instant::now();
        self.monitor.reset()?;
        if pause {
            self.monitor.resume()?;
        }
        match code.zip(self.ram.as_ref()) {
            Some((code, ram)) if !code.is_intact(ram) => Err(io::Error::other("damaged code")),
            _ => Ok(()),
        }
    }

    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> io::Result<Reading> {
        let began = Instant::now();
        loop {
            let left = timeout.saturating_sub(began.elapsed());
            match self.child.read(buffer, left.min(LOOK_EVERY))?.into() {
                Reading::Quiet => {}
                Reading::Stopped(stop) => {
                    self.exited = true;
                    return Ok(Reading::Stopped(stop));
                }
                bytes => return Ok(bytes),
            }
            if let Some(stop) = self.monitor.stop() {
                // The guest may have written more since the last look.
                return Ok(match self.child.read(buffer, Duration::ZERO)?.into() {
                    bytes @ Reading::Bytes(_) => bytes,
                    _ => Reading::Stopped(stop),
                });
            } else if left <= LOOK_EVERY {
                return Ok(Reading::Quiet);
            }
        }
    }
}

impl Machine for Qemu<'_> {
    fn start(&mut self, request: &[u8]) -> Result<()> {
        if self.medium.is_none() || request != self.request {
            (self.running, self.snapshot) = (None, None);
            let medium = Medium::prepare(self.launch, request)?;
            self.code = match self.launch.plain_memory().filter(|_| !request.is_empty()) {
                Some(memory) => {
                    resident::Code::take_from(&medium.paths().image, memory).map_err(trouble)?
                }
                None => None,
            };
            self.medium = Some(medium);
            self.request = request.to_vec();
        }
        self.spawn()
    }

    fn reset(&mut self) -> Result<()> {
        self.restart(false)
    }

    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<Reading> {
        let Some(running) = &mut self.running else {
            return Ok(Reading::Stopped(Stop::PoweredOff));
        };
        let reading = running.read(buffer, timeout).map_err(trouble)?;
        if reading != Reading::Quiet
            && std::mem::take(&mut self.bios_may_reset)
            && reading == Reading::Stopped(Stop::Reset)
            && running.is_in_bios()
        {
            if running.reset(self.code.as_ref(), false).is_err() {
                self.spawn()?;
            }
            return Ok(Reading::Quiet);
        } else if reading != Reading::Stopped(Stop::Exited(0)) {
            return Ok(reading);
        }
        // After a signal that it catches QEMU exits with 0, and only its last words tell.
        let words = self.stderr();
        let signal = words.split_once("terminating on signal ");
        let signal = signal.and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        Ok(signal.map_or(reading, |signal| Reading::Stopped(Stop::Killed(signal))))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(running) = &mut self.running {
            running.child.write(bytes);
        }
        Ok(())
    }

    fn stderr(&mut self) -> String {
        let (mut text, mut bytes) = (Clipped::default(), Vec::new());
        let mut errors = &self.errors.0;
        _ = errors
            .rewind()
            .and_then(|()| errors.take(1 << 20).read_to_end(&mut bytes));
        text.push(&bytes);
        text.take()
    }

    fn take_cpu_wait(&mut self) -> Duration {
        // The count may reach back to earlier boots, because a passing one never looks at it.
        let wait = |running: &mut Running| running.cpu_wait.take().min(running.booted.elapsed());
        self.running.as_mut().map(wait).unwrap_or_default()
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
}

impl FastReset for Qemu<'_> {
    fn reset_halted(&mut self) -> Result<()> {
        self.restart(true)
    }

    fn can_rewrite_request(&self) -> bool {
        self.launch.plain_memory().is_some() && self.launch.image.format == Format::Elf
    }

    fn rewrite_request(&mut self, request: &[u8]) -> bool {
        let (Some(code), &[block]) = (&mut self.code, &self.launch.blocks[..]) else {
            return false;
        };
        let ram = self
            .running
            .as_ref()
            .and_then(|running| running.ram.as_ref());
        self.request = request.to_vec();
        let rewritten = code.rewrite(block + BODY_OFFSET as u64, request, ram);
        if !rewritten {
            self.request.clear();
        }
        rewritten
    }

    fn checkpoint(&mut self) {
        let worthwhile =
            self.launch.boot != Boot::Direct && self.debugger.is_none() && self.trace.is_none();
        if let Some(running) = self
            .running
            .as_mut()
            .filter(|_| worthwhile && self.snapshot.is_none())
        {
            // Some devices cannot be saved. A crash then costs a firmware boot, and nothing else.
            self.snapshot = running.monitor.snapshot().ok();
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
        let running = self.running.as_mut().filter(|running| !running.exited);
        let cpus = running.map(|running| inspect::cpus(&mut running.monitor));
        let cpus = cpus.and_then(Result::ok);
        cpus.unwrap_or_else(|| Vec::from_iter(inspect::cpu_at_abort(&self.stderr())))
    }

    fn program_counter(&mut self) -> Option<u64> {
        let running = self.running.as_mut().filter(|running| !running.exited)?;
        inspect::program_counter(&mut running.monitor)
    }

    fn words(&mut self, address: u64, count: usize, size: u64) -> Vec<u64> {
        let running = self.running.as_mut().filter(|running| !running.exited);
        let words = running.map(|r| inspect::words(&mut r.monitor, 0, address, count, size));
        words.unwrap_or_default()
    }

    fn trace_exceptions(&mut self) -> bool {
        if self.launch.arch.is_x86() {
            self.running = None;
            self.trace = PrivateFile::on_disk().ok();
        }
        self.trace.is_some()
    }

    fn first_exception(&mut self) -> Option<FirstException> {
        self.running = None;
        inspect::first_exception(io::BufReader::new(self.trace.take()?.0))
    }
}

impl Debugger for Qemu<'_> {
    fn break_at(&mut self, address: u64) -> Result<()> {
        let address = self.launch.instruction_at(address);
        let Some(debugger) = &mut self.debugger else {
            self.debugger = Some(GdbStub::new(address).map_err(trouble)?);
            return Ok(());
        };
        debugger.breakpoint = address;
        debugger.move_breakpoint().map_err(trouble)
    }

    fn socket(&mut self) -> Option<PathBuf> {
        self.debugger.as_mut()?.hand_over()
    }
}
