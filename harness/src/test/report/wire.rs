//! The serial line: frames when a host is attached, text when none is.
//!
//! One lock covers the line and the run's position, so that results, notes and log lines from
//! several CPUs stay whole and in order.

use core::fmt::{self, Write};
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicUsize, Ordering};

use kharness_protocol::event::{self, Cause, DisksAfter, Event, NoteKind, Part, TEXT_CHUNK};
use kharness_protocol::frame::{self, Key};
use kharness_protocol::request::Request;

use super::Bucket;
use super::text::Console;
use crate::base::arch;
use crate::base::backtrace::DEPTH;
use crate::base::lock::{Guard, Lock};
use crate::base::own_stack::{self, OffStack};
use crate::test::platform::{self, Platform};
use crate::test::registry::Test;

/// A batch is sent when it has this many passes: the most that a silent crash makes run again.
const BATCH_SIZE: u32 = 128;

/// A test that takes longer gets a frame, and so a time, of its own.
const QUICK_MICROS: u32 = 250;

const NOBODY: usize = usize::MAX;

static WIRE: Lock<Wire> = Lock::new(Wire {
    link: None,
    console: Console::new(),
    next_note: 0,
    position: 0,
    running: false,
    red: 0,
    describes_leak: false,
    batched: 0,
    batched_micros: 0,
});

/// The CPU that holds [`WIRE`], so that a crash can tell whether it has interrupted the holder.
static HOLDER: AtomicUsize = AtomicUsize::new(NOBODY);

/// The CPU that is reporting a crash.
static CRASHED_CPU: AtomicUsize = AtomicUsize::new(NOBODY);

pub struct Wire {
    link: Option<Link>,
    pub console: Console,
    next_note: u8,
    pub position: u32,
    running: bool,
    pub red: u32,
    /// Whether the notes that open now are on the round of a leak that the host may allow.
    pub describes_leak: bool,
    batched: u32,
    batched_micros: u32,
}

struct Link {
    key: Key,
    twice: bool,
    sequence: u8,
}

/// The line, held by this CPU.
pub struct WireGuard(Guard<'static, Wire>);

impl Drop for WireGuard {
    #[inline]
    fn drop(&mut self) {
        HOLDER.store(NOBODY, Ordering::Relaxed);
    }
}

impl Deref for WireGuard {
    type Target = Wire;

    fn deref(&self) -> &Wire {
        &self.0
    }
}

impl DerefMut for WireGuard {
    fn deref_mut(&mut self) -> &mut Wire {
        &mut self.0
    }
}

/// The line, once a run has begun. While one CPU reports a crash, any other halts here, so that
/// nothing can follow the report.
pub fn lock() -> Option<WireGuard> {
    lock_inline()
}

/// The same, for the path of a passing test.
#[cfg_attr(target_pointer_width = "64", inline(always))]
pub fn lock_inline() -> Option<WireGuard> {
    platform::active()?;
    let wire = WireGuard(WIRE.lock());
    let (cpu, crashed) = (current_cpu(), CRASHED_CPU.load(Ordering::SeqCst));
    if crashed != NOBODY && crashed != cpu {
        drop(wire);
        arch::halt();
    }
    HOLDER.store(cpu, Ordering::Relaxed);
    Some(wire)
}

/// Whether the caller runs under [`lock`], as the platform's `write` does.
pub fn is_held_by_this_cpu() -> bool {
    platform::knows_cpus() && HOLDER.load(Ordering::Relaxed) == current_cpu()
}

#[inline]
fn current_cpu() -> usize {
    let mut cpu = 0;
    if let Some(hook) = platform::active().and_then(|platform| platform.current_cpu) {
        own_stack::call_kernel(|| cpu = hook());
    }
    cpu
}

/// Reserves the line for this CPU's crash report, or halts if another CPU has crashed first.
///
/// # Safety
/// Code that was running on this CPU before the crash never goes on.
pub unsafe fn reserve_for_crash() {
    let cpu = current_cpu();
    let first = CRASHED_CPU.compare_exchange(NOBODY, cpu, Ordering::SeqCst, Ordering::SeqCst);
    let is_stuck = || WIRE.lock_in_crash().is_none();
    if platform::knows_cpus() && HOLDER.load(Ordering::Relaxed) == cpu && is_stuck() {
        // SAFETY: the holder is code of this CPU, which never goes on.
        unsafe { WIRE.force_unlock() };
    }
    if first.is_err_and(|other| other != cpu) {
        arch::halt();
    }
}

pub fn has_host() -> bool {
    lock().is_some_and(|wire| wire.has_host())
}

/// Says that a search is still getting on.
#[cfg_attr(target_pointer_width = "64", inline(never))]
pub fn show_progress() {
    send(&Event::Progress);
}

/// Sends `event` if a host is attached.
pub fn send(event: &Event) {
    if let Some(mut wire) = lock() {
        wire.flush();
        wire.send_frame(event);
    }
}

pub fn write_bytes(bytes: &[u8]) {
    own_stack::call_kernel(|| write_on_this_stack(bytes));
}

#[inline(always)]
fn write_on_this_stack(bytes: &[u8]) {
    let Some(platform) = platform::active() else {
        return;
    };
    match platform.with_serial {
        Some(hook) => hook(&mut || write_each(platform, bytes)),
        None => write_each(platform, bytes),
    }
}

#[inline]
fn write_each(platform: &Platform, bytes: &[u8]) {
    for &byte in bytes {
        (platform.write)(byte);
    }
}

/// Formats `text`, and hands it on in pieces that each fit a frame.
#[inline]
pub fn in_chunks(text: fmt::Arguments, deliver: &mut dyn FnMut(&str)) {
    type Chunk = heapless::String<TEXT_CHUNK>;
    struct Chunks<'a>(&'a mut Chunk, &'a mut dyn FnMut(&str));
    static ROOM: OffStack<Chunk> = OffStack::new();

    impl Chunks<'_> {
        fn fill_and_deliver(&mut self, mut text: &str) -> Option<()> {
            loop {
                let room = text.floor_char_boundary(TEXT_CHUNK - self.0.len());
                let (now, later) = text.split_at_checked(room)?;
                self.0.push_str(now).ok()?;
                if later.is_empty() {
                    return Some(());
                }
                self.1(self.0);
                self.0.clear();
                text = later;
            }
        }
    }

    impl Write for Chunks<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            // The stack is at its deepest here, inside a `Display` impl.
            if !own_stack::ON || self.0.push_str(text).is_err() {
                own_stack::run(|| _ = self.fill_and_deliver(text));
            }
            Ok(())
        }
    }

    ROOM.with(|room| {
        let mut chunks = Chunks(room.write(Chunk::new()), deliver);
        // A `Display` impl that fails leaves what it wrote so far.
        _ = chunks.write_fmt(text);
        if !chunks.0.is_empty() {
            chunks.1(chunks.0);
        }
    });
}

impl Wire {
    pub fn attach_host(&mut self, request: &Request) {
        self.link = Some(Link {
            key: Key::to_host(request.run_id),
            twice: request.twice,
            sequence: 0,
        });
    }

    pub fn has_host(&self) -> bool {
        !cfg!(feature = "standalone") || self.link.is_some()
    }

    /// Sends the batch, if there is one, then `event`.
    pub fn send(&mut self, event: Event) {
        self.flush();
        self.send_frame(&event);
    }

    fn send_frame(&mut self, event: &Event) {
        let Some(link) = &mut self.link else { return };
        own_stack::run(|| {
            let mut buffer = [0; _];
            let bytes = frame::encode(&(link.sequence, event), link.key, &mut buffer);
            link.sequence = link.sequence.wrapping_add(1);
            for _ in 0..=u8::from(link.twice) {
                write_bytes(bytes.unwrap_or_default());
            }
        });
    }

    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn flush(&mut self) {
        let count = core::mem::take(&mut self.batched);
        if count > 0 {
            let micros = core::mem::take(&mut self.batched_micros);
            self.send_frame(&Event::Passed {
                position: self.position - count,
                count,
                micros,
                red: self.red,
            });
        }
    }

    fn running_position(&self) -> Option<u32> {
        self.running.then_some(self.position)
    }

    /// The first of some tests begins.
    #[cfg_attr(target_pointer_width = "64", inline(never))]
    pub fn start(&mut self) {
        self.running = true;
        self.send(Event::Started);
    }

    /// A test has ended. If `more`, the next one begins.
    #[inline]
    pub fn finish(&mut self, test: &Test, bucket: Bucket, micros: u32, batch: bool, more: bool) {
        let position = self.position;
        if batch && more && bucket == Bucket::Passed && micros < QUICK_MICROS {
            self.position += 1;
            self.batched += 1;
            self.batched_micros += micros;
            write_on_this_stack(&[event::tick(position)]);
            if self.batched == BATCH_SIZE {
                self.flush();
            }
        } else {
            self.finish_alone(test, bucket, micros, more);
        }
    }

    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn finish_alone(&mut self, test: &Test, bucket: Bucket, micros: u32, more: bool) {
        let position = self.position;
        self.flush();
        self.position += 1;
        self.running = more;
        self.red += u32::from(bucket.is_red());
        if self.has_host() {
            self.send_frame(&Event::Finished {
                position,
                bucket,
                micros,
                red: self.red,
            });
        } else {
            own_stack::run(|| self.console.finish(test, bucket));
        }
    }

    pub fn open_note(&mut self, kind: NoteKind, file: &str, line: u32) -> u8 {
        let kind = match kind {
            NoteKind::Problem if DEPTH != 0 && self.describes_leak => NoteKind::LeakRound,
            kind => kind,
        };
        let id = self.next_note;
        self.next_note = id.wrapping_add(1);
        let position = self.running_position();
        self.note(
            id,
            Part::Open {
                position,
                kind,
                file,
                line,
            },
        );
        id
    }

    pub fn note(&mut self, id: u8, part: Part) {
        if self.has_host() {
            self.send(Event::Note { id, part });
        } else {
            self.console.note(&part);
        }
    }

    /// Prints what a test or the kernel's log says. As UTF-8 it holds no delimiter and no tick.
    pub fn print(&mut self, text: &str) {
        if self.has_host() {
            write_bytes(text.as_bytes());
        } else {
            own_stack::run(|| self.console.log(text));
        }
    }

    /// Ends the boot, and has the host start the running test again with `state`.
    pub fn restart(mut wire: WireGuard, state: &[u8], disks: DisksAfter) -> ! {
        let (position, red) = (wire.position, wire.red);
        wire.send(Event::Restart {
            position,
            standing: super::standing(),
            red,
            state,
            disks,
        });
        // The line stays locked, so that no other CPU can write after this.
        arch::halt()
    }

    /// Ends the boot after a crash: a host resets the machine, and without one the run is over.
    #[cfg_attr(target_pointer_width = "64", inline(never))]
    pub fn halt(mut wire: WireGuard, cause: Cause) -> ! {
        let (position, red) = (wire.running_position(), wire.red);
        wire.send(Event::Halted {
            position,
            cause,
            red,
        });
        let has_host = wire.has_host();
        if !has_host {
            own_stack::run(|| wire.console.abandon());
        }
        // Keeps every other CPU, and a fault in `exit`, off the line.
        core::mem::forget(wire);
        match platform::active() {
            Some(platform) if !has_host => (platform.exit)(false),
            _ => arch::halt(),
        }
    }
}
