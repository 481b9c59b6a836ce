//! A machine is whatever boots a kernel and has a console: an emulator, a process or a board.
//!
//! Each implements [`Machine`]. [`Inspector`], [`Debugger`], [`FastReset`] and [`Disks`] are
//! optional parts.

pub(crate) mod command;
pub mod device;
pub mod disks;
pub mod factory;
pub mod process;
pub mod qemu;
mod serial;
pub(crate) mod user_command;

use std::path::PathBuf;
use std::time::Duration;

use crate::error::Result;
use disks::DiskState;

/// What a look at the console gave.
#[derive(Debug, PartialEq, Eq)]
pub enum Reading {
    /// This many bytes, at least one.
    Bytes(usize),
    /// Nothing within the time given.
    Quiet,
    /// The kernel is gone, and all that it wrote has been read.
    Stopped(Stop),
}

/// How a machine stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Its process ended with this code.
    Exited(i32),
    /// Its process was ended by this signal.
    Killed(i32),
    /// The guest turned the power off.
    PoweredOff,
    /// The guest reset the machine, on purpose or by a triple fault.
    Reset,
    /// The emulator cannot run the guest any further, for this reason.
    Failed(&'static str),
}

impl Stop {
    /// Whether no kernel would choose to end this way, so that it is a crash even after a pass.
    pub fn is_crash(self) -> bool {
        matches!(self, Self::Killed(_) | Self::Failed(_))
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "the machine exited with code {code}"),
            Self::Killed(signal) => write!(f, "the machine was killed by signal {signal}"),
            Self::PoweredOff => f.write_str("the machine powered off"),
            Self::Reset => f.write_str("the machine reset"),
            Self::Failed(reason) => write!(f, "the machine stopped on {reason}"),
        }
    }
}

/// Where one CPU is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuState {
    /// The program counter, then the return addresses above it.
    pub stack: Vec<u64>,
    /// The call that `stack` lacks if the innermost function has made no frame yet. An emulator
    /// often stops just there.
    pub caller_at_entry: Option<u64>,
    /// Its stack pointer.
    pub stack_pointer: Option<u64>,
    /// Words on its state, such as "halted" or "interrupts off".
    pub remarks: Vec<&'static str>,
}

/// The exception that began a triple fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FirstException {
    /// Its name, such as "page fault".
    pub name: String,
    /// The instruction that raised it.
    pub pc: u64,
    /// The address that a page fault touched.
    pub address: Option<u64>,
}

/// An exception or an interrupt of a RISC-V or AArch64 CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trap {
    /// Its name, such as "load page fault".
    pub name: String,
    /// The instruction that raised it.
    pub pc: u64,
    /// The registers that describe it. RISC-V's names lack the letter of the privilege mode.
    pub registers: Vec<(&'static str, u64)>,
}

/// The last trap that was neither an interrupt nor a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastFault {
    /// The trap itself.
    pub trap: Trap,
    /// Whether it came several times in a row.
    pub repeats: bool,
    /// The trap before those, of any kind.
    pub before: Option<Trap>,
}

/// An emulator, a process or a board. Dropping it leaves nothing running.
pub trait Machine: Send {
    /// Starts a fresh kernel from an image that has `request` in its request block.
    /// The request is empty for an image that is not ours.
    fn start(&mut self, request: &[u8]) -> Result<()>;

    /// Starts a fresh kernel with the same request as before, by the quickest way that there is.
    fn reset(&mut self) -> Result<()>;

    /// Waits up to `timeout` for console bytes.
    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<Reading>;

    /// Sends bytes to the kernel's console. Bytes for a machine that has stopped are dropped.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Whether the line may damage bytes, so that the kernel should send each frame twice.
    fn is_noisy(&self) -> bool {
        false
    }

    /// What the emulator itself has written to its standard error.
    fn stderr(&mut self) -> String {
        String::new()
    }

    /// How long a busy host has kept this boot waiting for a CPU, since the last call. That time
    /// does not count towards the boot timeout.
    fn take_cpu_wait(&mut self) -> Duration {
        Duration::ZERO
    }

    /// The part that reads a kernel's state from outside, if the machine has it.
    fn inspector(&mut self) -> Option<&mut dyn Inspector> {
        None
    }

    /// The part that stops a kernel for gdb, if the machine has it.
    fn debugger(&mut self) -> Option<&mut dyn Debugger> {
        None
    }

    /// The part that makes resets faster, if the machine has it.
    fn fast_reset(&mut self) -> Option<&mut dyn FastReset> {
        None
    }

    /// The part that carries disks from one kernel to the next, if the machine has it.
    fn disks(&mut self) -> Option<&mut dyn Disks> {
        None
    }
}

/// Saves and loads a machine's disks. A fresh kernel finds them clean unless they were loaded.
pub trait Disks {
    /// Whether a [`DiskState`] holds the writes to every disk.
    fn sees_every_write(&self) -> bool;

    /// Ends the running kernel at once, and gives the disks as it left them.
    fn stop_and_save(&mut self) -> DiskState;

    /// Makes the next start or reset a whole boot, with these disks.
    fn load(&mut self, state: DiskState);

    /// Lets the next reset leave the disks as they are.
    fn keep(&mut self);
}

/// Reads the state of a kernel that can no longer report it.
pub trait Inspector {
    /// Called when a kernel says that it runs `slide` bytes above its link address.
    fn kernel_loaded(&mut self, slide: u64);

    /// Stops the CPUs and says where each one is. Empty if the machine is gone.
    fn cpus(&mut self) -> Vec<CpuState>;

    /// Where the first CPU is. It is not stopped.
    fn program_counter(&mut self) -> Option<u64>;

    /// Reads up to `count` words of `size` bytes, at an address as the first CPU sees it.
    fn words(&mut self, address: u64, count: usize, size: u64) -> Vec<u64>;

    /// Takes from later boots what lets a kernel end the machine, and its memory with it.
    fn forbid_exit(&mut self) {}

    /// Records exceptions from the next reset on, if the machine can, and says whether it does.
    fn trace_exceptions(&mut self) -> bool;

    /// Ends the recording, and gives the start of the triple fault in it, if there was one.
    fn first_exception(&mut self) -> Option<FirstException>;

    /// The same for RISC-V and AArch64, where no fault resets the machine.
    fn last_fault(&mut self) -> Option<LastFault>;

    /// Whether the first CPU takes one trap after another, with no handler that could end that.
    /// A reset leaves old values in some registers, so those count only `in_first_boot`.
    fn is_in_trap_loop(&mut self, in_first_boot: bool) -> bool;
}

/// Stops a kernel at a breakpoint, and lets the user attach gdb there.
pub trait Debugger {
    /// Makes the kernel that is running, or else the next one, stop at `address`.
    fn break_at(&mut self, address: u64) -> Result<()>;

    /// The socket to attach gdb to. It is given once, when the kernel has reached the breakpoint.
    fn socket(&mut self) -> Option<PathBuf>;
}

/// Ways to a fresh kernel that cost less than [`Machine::start`] or a plain [`Machine::reset`].
pub trait FastReset {
    /// [`Machine::reset`], for a kernel that has halted and sends no more frames.
    fn reset_halted(&mut self) -> Result<()>;

    /// Whether [`Self::rewrite_request`] can be expected to work.
    fn can_rewrite_request(&self) -> bool;

    /// Changes the request that the next reset starts with, and says whether it could.
    fn rewrite_request(&mut self, request: &[u8]) -> bool;

    /// Called while a fresh kernel waits for orders: the state that a reset may return to.
    fn checkpoint(&mut self);
}
