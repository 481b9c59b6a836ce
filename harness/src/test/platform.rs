//! The few hooks that a kernel gives the harness.

use core::pin::Pin;

use crate::base::once::Once;

/// What the harness needs of a kernel. Only `write` and `exit` are required; a test that needs a
/// missing hook is skipped with that reason.
///
/// Hooks run with interrupts off, on any CPU and after a crash, so apart from [`Threads`],
/// `block_on` and `settle` they take no lock and do not allocate.
///
/// ```
/// # fn put(_: u8) {}
/// # fn get() -> Option<u8> { None }
/// # fn power_off(_: bool) -> ! { loop {} }
/// let platform = kharness::Platform {
///     read: Some(get),
///     ..kharness::Platform::new(put, power_off)
/// };
/// ```
#[derive(Clone, Copy)]
pub struct Platform {
    /// Sends one byte on the serial line, as it is, waiting until the device takes it.
    pub write: fn(u8),
    /// Ends the machine, or halts it. The argument says whether the run passed.
    /// QEMU may take a moment to stop, so end it with a halt: a panic there fails the run.
    pub exit: fn(bool) -> !,
    /// Takes a byte from the serial line if one is there. Without it each crash costs a new
    /// emulator process, not a reset.
    pub read: Option<fn() -> Option<u8>>,
    /// Microseconds since any fixed moment.
    pub micros: Option<fn() -> u64>,
    /// The text of `boot.conf`.
    pub boot_conf: &'static [u8],
    /// Whether the kernel has a heap. If it has, a run with no [`Tracked`](crate::Tracked)
    /// allocator fails, since no leak could be seen.
    pub heap: bool,
    /// How many CPUs run threads.
    pub cpus: usize,
    /// The number of the calling CPU, from 0.
    pub current_cpu: Option<fn() -> usize>,
    /// The id of the calling task. Without it all code counts as one task.
    pub current_task: Option<fn() -> u64>,
    /// Whether the caller is an interrupt handler, whose calls are never made to fail.
    pub in_interrupt: Option<fn() -> bool>,
    /// Threads, for races.
    pub threads: Option<Threads>,
    /// Runs an `async` test's future to its end on the kernel's executor. Without it the harness
    /// polls the future by itself, and no task of that executor runs in the test's thread.
    #[expect(
        clippy::type_complexity,
        reason = "an alias would hide the hook's shape"
    )]
    pub block_on: Option<fn(Pin<&mut dyn Future<Output = ()>>)>,
    /// Runs before the ledgers are compared: the place to reap dead threads and drop caches.
    pub settle: Option<fn()>,
    /// Numbers that a test must leave as it found them, such as the preemption count. The
    /// harness checks the interrupt mask and write protection by itself.
    pub cpu_state: &'static [CpuState],
    /// Runs its argument with the serial port in working order, and then restores the port. With
    /// it, a test of the port's driver can report while the port is in loopback.
    pub with_serial: Option<fn(&mut dyn FnMut())>,
    /// The kernel's own words for `requires`. `smp`, `threads`, `heap` and `clock` are built in.
    pub features: &'static [Feature],
    /// The commands and files that system tests can reach. It needs `read`.
    #[cfg(feature = "remote")]
    pub remote: Option<&'static super::remote::Remote>,
}

/// A word for `requires`, and whether this machine has what it names.
pub type Feature = (&'static str, fn() -> bool);

/// A name for reports, such as "the preemption count", and the function that reads that number.
pub type CpuState = (&'static str, fn() -> usize);

/// How the harness runs a second thread.
#[derive(Clone, Copy)]
pub struct Threads {
    /// Starts `entry(argument)` on a new thread that stays on `cpu`, and gives its task id.
    #[expect(clippy::type_complexity, reason = "the names document the hook")]
    pub spawn: fn(entry: fn(usize), argument: usize, cpu: usize) -> Option<u64>,
    /// Waits until the thread has ended.
    pub join: fn(task: u64),
    /// Lets other threads run.
    pub yield_now: fn(),
}

static PLATFORM: Once<Platform> = Once::new();

impl Platform {
    /// A kernel with a heap, one CPU, and none of the optional hooks.
    pub const fn new(write: fn(u8), exit: fn(bool) -> !) -> Self {
        Self {
            write,
            exit,
            read: None,
            micros: None,
            boot_conf: &[],
            heap: true,
            cpus: 1,
            current_cpu: None,
            current_task: None,
            in_interrupt: None,
            threads: None,
            block_on: None,
            settle: None,
            cpu_state: &[],
            with_serial: None,
            features: &[],
            #[cfg(feature = "remote")]
            remote: None,
        }
    }

    pub(crate) fn install(self) -> &'static Self {
        // A second CPU that gets here has nothing to do.
        PLATFORM
            .set(self)
            .unwrap_or_else(|| crate::base::arch::halt())
    }

    /// Whether the kernel has what a `requires` word names, or `None` for an unknown word.
    pub(crate) fn has(&self, word: &str) -> Option<bool> {
        Some(match word {
            "smp" => self.cpus > 1,
            "threads" => self.threads.is_some(),
            "heap" => self.heap,
            "clock" => self.micros.is_some(),
            _ => self.features.iter().find(|(name, _)| *name == word)?.1(),
        })
    }
}

/// Runs `use_line` with the serial port in working order.
pub fn with_serial(use_line: &mut dyn FnMut()) {
    match active().and_then(|platform| platform.with_serial) {
        Some(hook) => hook(use_line),
        None => use_line(),
    }
}

/// Whether [`current_cpu`] tells all CPUs apart.
pub fn knows_cpus() -> bool {
    active().is_some_and(|platform| platform.cpus == 1 || platform.current_cpu.is_some())
}

/// The platform, once a run has begun.
#[inline]
pub fn active() -> Option<&'static Platform> {
    if crate::ENABLED { PLATFORM.get() } else { None }
}

#[inline]
fn ask<T: Default>(hook: impl FnOnce(&Platform) -> Option<fn() -> T>) -> T {
    active().and_then(hook).map_or_else(T::default, |f| f())
}

/// The clock, which wraps after 71 minutes; 0 if there is none.
#[inline]
pub fn micros() -> u32 {
    ask(|platform| platform.micros) as u32
}

#[inline]
pub fn current_cpu() -> usize {
    ask(|platform| platform.current_cpu)
}

#[inline]
pub fn current_task() -> u64 {
    ask(|platform| platform.current_task)
}

#[inline]
pub fn in_interrupt() -> bool {
    ask(|platform| platform.in_interrupt)
}
