//! One QEMU process: reads its console, notices when its guest stops, and resets the guest.

use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::launch::Launch;
use super::monitor::Monitor;
use super::{control_error, inspect};
use crate::clipped::Clipped;
use crate::error::Result;
use crate::machine::{CpuState, Reading, Stop};
use crate::os::{self, Capture, Child, CpuWait, PrivateFile};

/// How soon a guest that has paused itself is noticed.
const PAUSE_CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// A QEMU that has been started. Dropping it kills it.
pub struct Process {
    pub child: Child,
    pub monitor: Monitor,
    pub has_exited: bool,
    stderr: PrivateFile,
    cpu_wait: CpuWait,
    boot_began: Instant,
    is_pc: bool,
    /// Whether we have reset a PC, and it has been silent since. See [`Self::is_in_bios`].
    bios_may_reset: bool,
}

impl Process {
    /// Runs `command`, which `launch` has made.
    pub fn spawn(mut command: Command, launch: &Launch) -> Result<Self> {
        os::tune_allocator(&mut command);
        command.args(["-action", "reboot=shutdown,shutdown=pause"]);
        let monitor = Monitor::attach(&mut command).map_err(control_error)?;
        let stderr = PrivateFile::new().map_err(control_error)?;
        command.stderr(stderr.0.try_clone().map_err(control_error)?);
        command.stdin(Stdio::piped());
        let child = Child::spawn(command, Capture::Stdout).map_err(|e| launch.start_error(&e))?;
        Ok(Self {
            cpu_wait: child.cpu_wait(),
            child,
            monitor,
            has_exited: false,
            stderr,
            boot_began: Instant::now(),
            is_pc: launch.arch.is_x86(),
            bios_may_reset: false,
        })
    }

    /// A guest that may still write is paused first, so that no byte of it reaches the next boot.
    pub fn reset(&mut self, is_halted: bool) -> io::Result<()> {
        let pause = !is_halted || self.monitor.guest_stop().is_some();
        if pause {
            self.monitor.pause()?;
        }
        let stale = &mut [0; 4096];
        while let os::Reading::Bytes(_) = self.child.read(stale, Duration::ZERO)? {}
        (self.boot_began, self.bios_may_reset) = (Instant::now(), self.is_pc);
        self.monitor.reset()?;
        if pause {
            self.monitor.resume()?;
        }
        Ok(())
    }

    /// Waits up to `timeout` for console bytes, or for the guest to stop.
    pub fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> io::Result<Reading> {
        let mut reading = self.wait(buffer, timeout)?;
        if reading == Reading::Quiet {
            return Ok(reading);
        } else if reading == Reading::Stopped(Stop::Exited(0)) {
            reading = Reading::Stopped(self.caught_signal().map_or(Stop::Exited(0), Stop::Killed));
        } else if reading == Reading::Stopped(Stop::Reset) && self.is_in_bios() {
            self.reset(false)?;
            reading = Reading::Quiet;
        }
        self.bios_may_reset = false;
        Ok(reading)
    }

    fn wait(&mut self, buffer: &mut [u8], timeout: Duration) -> io::Result<Reading> {
        let began = Instant::now();
        loop {
            let left = timeout.saturating_sub(began.elapsed());
            let reading = self.child.read(buffer, left.min(PAUSE_CHECK_INTERVAL))?;
            if reading != os::Reading::Quiet {
                self.has_exited = matches!(reading, os::Reading::Ended(_));
                return Ok(reading.into());
            } else if let Some(stop) = self.monitor.guest_stop() {
                // The guest may have written more since the last read.
                return Ok(match self.child.read(buffer, Duration::ZERO)?.into() {
                    bytes @ Reading::Bytes(_) => bytes,
                    _ => Reading::Stopped(stop),
                });
            } else if left <= PAUSE_CHECK_INTERVAL {
                return Ok(Reading::Quiet);
            }
        }
    }

    /// Whether the BIOS, which lies below 1 MiB, is answering our reset. SeaBIOS on `pc` and `q35`
    /// finds its old copy in memory, puts a fresh one there, and resets the machine once more.
    fn is_in_bios(&mut self) -> bool {
        let is_low = |cpu: &CpuState| cpu.stack.first().is_some_and(|&pc| pc < 1 << 20);
        self.bios_may_reset
            && inspect::cpus(&mut self.monitor).is_ok_and(|cpus| cpus.first().is_some_and(is_low))
    }

    /// After a signal that it catches, QEMU exits with 0 and names the signal on standard error.
    fn caught_signal(&self) -> Option<i32> {
        let stderr = self.stderr();
        let (_, rest) = stderr.split_once("terminating on signal ")?;
        rest.split_whitespace().next()?.parse().ok()
    }

    pub fn stderr(&self) -> String {
        let (mut text, mut bytes, mut file) = (Clipped::default(), Vec::new(), &self.stderr.0);
        _ = (file.rewind()).and_then(|()| file.take(1 << 20).read_to_end(&mut bytes));
        text.push(&bytes);
        text.take()
    }

    /// The count may reach back to earlier boots, because a boot that is in time never reads it.
    pub fn take_cpu_wait(&mut self) -> Duration {
        self.cpu_wait.take().min(self.boot_began.elapsed())
    }
}
