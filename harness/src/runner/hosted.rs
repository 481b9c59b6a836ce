//! A run that the host agent steers: take orders, obey them, report in frames.

use kharness_protocol::VERSION;
use kharness_protocol::event::{Cause, Event};
use kharness_protocol::frame::{self, DELIMITER, Key, MAX_BODY};
use kharness_protocol::registry::flags;
use kharness_protocol::request::{BLOCK_SIZE, Orders, OrdersFrame, Request, Span, empty_block};

use super::one_test::run_test;
use crate::base::arena::RAISE_LIMIT;
use crate::detect::leaks::host_verdict;
use crate::search::replay;
use crate::test::fresh_kernel;
use crate::test::platform::{self, Platform};
use crate::test::registry;
use crate::test::report;
use crate::test::report::wire::{self, Wire};

#[repr(C, align(256))]
struct Block([u8; BLOCK_SIZE]);

/// The host writes its request here, in its own copy of the image.
#[cfg_attr(feature = "enabled", unsafe(link_section = "kharness_request"))]
static BLOCK: Block = Block(empty_block());

pub fn request() -> Option<Request<'static>> {
    // The compiler must not assume that the block still holds what it was built with.
    Request::decode(core::hint::black_box(&BLOCK.0))
}

/// Says whether every test passed.
pub fn serve(platform: &Platform, mut request: Request<'static>) -> bool {
    if let Some(mut wire) = wire::lock() {
        wire.attach_host(&request);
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
    let mut waiting = Event::Hello {
        version: VERSION,
        anchor: (&raw const BLOCK).addr() as u64,
        tests: registry::tests().len() as u32,
        listens: platform.read.is_some(),
    };
    let mut number = 0;
    loop {
        wire::repeat(&waiting);
        if let Some(read) = platform.read.filter(|_| number > 0 || !request.at_once) {
            let key = Key::to_kernel(request.run_id);
            platform::with_serial(&mut || request.orders = receive(read, key, number, &waiting));
        } else {
            keep_state(request.resume);
        }
        let orders = &request.orders;
        obey(platform, orders, !request.replay.is_empty());
        // Another thread may have failed a check since the last result.
        let late = report::judge().is_red();
        let Some(mut wire) = wire::lock() else {
            return false;
        };
        wire.red += u32::from(late);
        let (position, red) = (wire.position, wire.red);
        if orders.last || platform.read.is_none() {
            wire.send(Event::End { position, red });
            return red == 0;
        }
        waiting = Event::Ready { position, red };
        number += 1;
    }
}

/// Keeps the state of a test that starts again.
fn keep_state(state: Option<&[u8]>) {
    if state.is_some_and(|state| !fresh_kernel::resume_with(state)) {
        report::fail(format_args!("a test cannot start again: {RAISE_LIMIT}"));
    }
}

/// Waits for orders. While none come it repeats `waiting`, which may have been lost on the line.
fn receive(read: fn() -> Option<u8>, key: Key, number: u32, waiting: &Event) -> Orders {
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
                let frame = frame::decode::<OrdersFrame>(&mut body, key);
                if let Some(frame) = frame.filter(|frame| frame.orders.number == number) {
                    keep_state(frame.resume);
                    return frame.orders;
                }
                body.clear();
            }
            // What overflows is noise, and fails the CRC.
            Some(byte) => _ = body.push(byte),
            None if idle.is_multiple_of(POLLS_BEFORE_REPEAT) => wire::repeat(waiting),
            None => core::hint::spin_loop(),
        }
    }
}

fn obey(platform: &Platform, orders: &Orders, replaying: bool) {
    let all = registry::tests();
    let (mut spans, mut span) = (orders.spans.iter(), [].iter());
    let mut take_next = || loop {
        if let Some(test) = span.next() {
            return Some(test);
        }
        let Span { first, count } = *spans.next()?;
        let rest = all.get(first as usize..).unwrap_or_default();
        span = rest.get(..count as usize).unwrap_or(rest).iter();
    };
    let mut next = take_next();
    if next.is_some()
        && let Some(mut wire) = wire::lock()
    {
        wire.start();
    }
    while let Some(test) = next {
        let began = platform::micros();
        let bucket = run_test(platform, test, replaying);
        let micros = platform::micros().wrapping_sub(began);
        let Some(mut wire) = wire::lock() else { return };
        if fresh_kernel::is_requested() {
            wire.finish(test, bucket, micros, false, false);
            Wire::halt(wire, Cause::Tainted);
        }
        // The host needs proof of where the kernel is before it applies a test's own timeout.
        next = take_next();
        let batch = orders.batch && !next.is_some_and(|next| next.has(flags::TIMEOUT));
        wire.finish(test, bucket, micros, batch, next.is_some());
    }
}
