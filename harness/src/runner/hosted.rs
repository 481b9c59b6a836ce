//! A run that the host agent steers: take orders, obey them, report in frames.

use core::mem::MaybeUninit;
use core::slice;

use kharness_protocol::VERSION;
use kharness_protocol::event::{Cause, Event};
use kharness_protocol::frame::{self, DELIMITER, Key, MAX_BODY};
use kharness_protocol::registry::flags;
use kharness_protocol::request::{BLOCK_SIZE, Orders, OrdersFrame, Request, Span, empty_block};

use super::one_test::run_test;
use crate::base::arena::RAISE_LIMIT;
use crate::base::own_stack::{self, OffStack};
use crate::detect::leaks::host_verdict;
use crate::search::replay;
use crate::test::fresh_kernel;
use crate::test::platform::{self, Platform};
use crate::test::registry::{self, Test};
use crate::test::report::wire::{self, Wire};
use crate::test::report::{self, Bucket};

#[repr(C, align(256))]
struct Block([u8; BLOCK_SIZE]);

/// The host writes its request here, in its own copy of the image.
#[cfg_attr(feature = "enabled", unsafe(link_section = "kharness_request"))]
static BLOCK: Block = Block(empty_block());

/// Says whether every test passed, or gives `None` if no host has left a request.
#[inline(always)]
pub fn run(platform: &Platform) -> Option<bool> {
    static ROOM: OffStack<Option<Request>> = OffStack::new();
    ROOM.with(|room| Some(serve(platform, read_request(room)?)))
}

#[cfg_attr(target_pointer_width = "64", inline(never))]
fn read_request<'a>(
    room: &'a mut MaybeUninit<Option<Request<'static>>>,
) -> Option<&'a mut Request<'static>> {
    // The compiler must not assume that the block still holds what it was built with.
    let request = room.write(None);
    own_stack::run(|| *request = Request::decode(core::hint::black_box(&BLOCK.0)));
    request.as_mut()
}

fn serve(platform: &Platform, request: &mut Request<'static>) -> bool {
    attach(platform, request);
    let mut number = 0;
    loop {
        take_orders(platform, request, number);
        obey(platform, &request.orders, !request.replay.is_empty());
        if let Some(passed) = finish_orders(request.orders.last || platform.read.is_none()) {
            return passed;
        }
        number += 1;
    }
}

#[cfg_attr(target_pointer_width = "64", inline(never))]
fn attach(platform: &Platform, request: &Request<'static>) {
    if let Some(mut wire) = wire::lock() {
        wire.attach_host(request);
    }
    #[cfg(feature = "remote")]
    if let (true, Some(remote), Some(read)) = (request.remote, platform.remote, platform.read) {
        remote.serve(
            read,
            Key::to_kernel(request.run_id),
            (&raw const BLOCK).addr() as u64,
        );
    }
    replay::request(request.replay);
    super::try_clock();
    host_verdict::set_wanted(request.host_judges_leaks);
    super::report_missing_hooks(platform);
}

/// Says that the kernel is ready, and leaves the orders with this `number` in `request`.
#[cfg_attr(target_pointer_width = "64", inline(never))]
fn take_orders(platform: &Platform, request: &mut Request<'static>, number: u32) {
    let waiting = match number {
        0 => Event::Hello {
            version: VERSION,
            anchor: (&raw const BLOCK).addr() as u64,
            tests: registry::tests().len() as u32,
            listens: platform.read.is_some(),
        },
        _ => {
            let (position, red) = wire::lock().map_or((0, 0), |wire| (wire.position, wire.red));
            Event::Ready { position, red }
        }
    };
    wire::send(&waiting);
    if let Some(read) = platform.read.filter(|_| number > 0 || !request.at_once) {
        let key = Key::to_kernel(request.run_id);
        platform::with_serial(&mut || receive(read, key, number, &waiting, &mut request.orders));
    } else {
        keep_state(request.resume);
    }
}

/// If the orders were the `last`, ends the run and says whether every test passed.
#[cfg_attr(target_pointer_width = "64", inline(never))]
fn finish_orders(last: bool) -> Option<bool> {
    // Another thread may have failed a check since the last result.
    let late = report::judge().is_red();
    let Some(mut wire) = wire::lock() else {
        return Some(false);
    };
    wire.red += u32::from(late);
    let (position, red) = (wire.position, wire.red);
    last.then(|| {
        wire.send(Event::End { position, red });
        red == 0
    })
}

/// Keeps the state of a test that starts again.
fn keep_state(state: Option<&[u8]>) {
    if state.is_some_and(|state| !fresh_kernel::resume_with(state)) {
        report::fail(format_args!("a test cannot start again: {RAISE_LIMIT}"));
    }
}

/// Waits for orders. While none come it repeats `waiting`, which may have been lost on the line.
fn receive(read: fn() -> Option<u8>, key: Key, number: u32, waiting: &Event, orders: &mut Orders) {
    const POLLS_BEFORE_REPEAT: u32 = 1 << 19;
    let mut body = heapless::Vec::<u8, MAX_BODY>::new();
    let mut idle = 0u32;
    loop {
        let byte = read();
        idle = if byte.is_some() {
            0
        } else {
            idle.wrapping_add(1)
        };
        match byte {
            Some(DELIMITER) => {
                let mut is_taken = false;
                own_stack::run(|| {
                    let frame = frame::decode::<OrdersFrame>(&mut body, key);
                    if let Some(frame) = frame.filter(|frame| frame.orders.number == number) {
                        keep_state(frame.resume);
                        (*orders, is_taken) = (frame.orders, true);
                    }
                });
                if is_taken {
                    return;
                }
                body.clear();
            }
            // What overflows is noise, and fails the CRC.
            Some(byte) => _ = body.push(byte),
            None if idle.is_multiple_of(POLLS_BEFORE_REPEAT) => wire::send(waiting),
            None => core::hint::spin_loop(),
        }
    }
}

/// The tests of some orders that have not begun yet.
struct Remaining<'a> {
    spans: slice::Iter<'a, Span>,
    tests: slice::Iter<'static, Test>,
    batch: bool,
}

impl Remaining<'_> {
    fn next(&mut self) -> Option<&'static Test> {
        loop {
            if let Some(test) = self.tests.next() {
                return Some(test);
            }
            let Span { first, count } = *self.spans.next()?;
            let rest = registry::tests().get(first as usize..).unwrap_or_default();
            self.tests = rest.get(..count as usize).unwrap_or(rest).iter();
        }
    }

    /// Gives the first test, and says that it begins.
    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn start(&mut self) -> Option<&'static Test> {
        let first = self.next()?;
        wire::lock()?.start();
        Some(first)
    }

    /// Reports the result of `test`, and gives the next one.
    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn finish(&mut self, test: &Test, bucket: Bucket, began: u32) -> Option<&'static Test> {
        let micros = platform::micros().wrapping_sub(began);
        let mut wire = wire::lock_inline()?;
        if fresh_kernel::is_requested() {
            wire.finish(test, bucket, micros, false, false);
            Wire::halt(wire, Cause::Tainted);
        }
        // The host needs proof of where the kernel is before it applies a test's own timeout.
        let next = self.next();
        let batch = self.batch && !next.is_some_and(|next| next.has(flags::TIMEOUT));
        wire.finish(test, bucket, micros, batch, next.is_some());
        next
    }
}

#[inline]
fn obey(platform: &Platform, orders: &Orders, replaying: bool) {
    let mut remaining = Remaining {
        spans: orders.spans.iter(),
        tests: [].iter(),
        batch: orders.batch,
    };
    let mut next = remaining.start();
    while let Some(test) = next {
        let began = platform::micros();
        let bucket = run_test(platform, test, replaying);
        next = remaining.finish(test, bucket, began);
    }
}
