//! Mocks in a kernel with threads, CPUs and handlers. `harness/tests/mock_shapes.rs` has the
//! signatures.

use alloc::{boxed::Box, vec::Vec};
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use kernel_example::arch::{cpu, serial, traps};
use kernel_example::mm::fallible::try_box;
use kernel_example::sched::thread;
use kharness::{Result, check, check_eq, defer, fault, mock, mockable};

#[mockable]
#[inline(always)]
fn next(number: u32) -> u32 {
    number + 1
}

#[mockable]
fn sector_count() -> u32 {
    7
}

struct Disk<'a> {
    label: &'a str,
}

struct Volume(Vec<u8>);

impl Volume {
    #[mockable]
    fn tail(&mut self, (skip, _): (usize, u8), _name: &str) -> &mut [u8] {
        &mut self.0[skip..]
    }
}

#[mockable]
unsafe extern "C" fn first_byte(disk: &Disk<'_>) -> u8 {
    disk.label.as_bytes()[0]
}

#[kharness::test]
fn survives_inlining() {
    let captured = Box::new(40);
    let mock = mock!(next, move |number| number + *captured);
    check_eq!((next(2), sector_count(), mock.calls()), (42, 7, 1));
    defer(|| check_eq!(next(0), 40));
}

#[kharness::test]
fn ends_with_its_test() {
    check_eq!(next(2), 3);
}

#[kharness::test]
fn takes_references_and_other_abis() {
    mock!(Volume::tail, |volume, _, name| &mut volume.0[name.len()..]);
    check_eq!(Volume(b"abcd".into()).tail((0, 0), "xyz"), b"d");
    mock!(first_byte, |disk| disk.label.len() as u8);
    let by_pointer: unsafe extern "C" fn(&Disk) -> u8 = black_box(first_byte);
    // SAFETY: The function has no condition.
    check_eq!(unsafe { by_pointer(&Disk { label: "boot" }) }, 4);
}

#[kharness::test]
fn calls_the_original() {
    mock!(sector_count, || 100);
    mock!(next, |number| 2 * next(number) + sector_count());
    check_eq!(next(1), 104);
}

#[kharness::test]
fn is_replaced_by_a_later_one() {
    for answer in 0..1000 {
        let captured = Box::new(answer);
        mock!(next, move |_| *captured);
    }
    check_eq!(next(0), 999);
}

#[kharness::test]
fn replaces_itself_while_it_runs() {
    let captured = Box::new(5);
    mock!(next, move |_| {
        mock!(next, |_| 6);
        *captured
    });
    check_eq!([next(0), next(0)], [5, 6]);
}

#[kharness::test]
fn ends_with_its_round() {
    mock!(next, |_| 10);
    fault::sweep(|| {
        check_eq!(next(0), 10);
        if let Ok(captured) = try_box(20) {
            mock!(next, move |_| *captured);
            check_eq!(next(0), 20);
        }
    });
    check_eq!(next(0), 10);
}

#[kharness::test(requires = "smp")]
fn serves_every_cpu_at_once() -> Result {
    let mock = mock!(next, |number| {
        thread::yield_now();
        next(number) + 1
    });
    thread::in_parallel::<2>(|_| (0..200).for_each(|number| check_eq!(next(number), number + 2)))?;
    check_eq!(mock.calls(), 400);
    Ok(())
}

#[kharness::test]
fn serves_a_handler_that_interrupts_it() {
    mock!(next, |number| {
        if number == 0 {
            traps::run_in_interrupt(|| check_eq!(next(1), 50));
        }
        50
    });
    check_eq!(next(0), 50);
}

/// Leaves a thread inside a mock, which it leaves after `micros`.
fn leave_a_thread_inside(micros: u64) -> Result {
    static INSIDE: AtomicBool = AtomicBool::new(false);
    let captured = Box::new(9);
    let slow = move |_| {
        INSIDE.store(true, SeqCst);
        thread::sleep(micros);
        *captured
    };
    mock!(next, slow); // at: the slow mock
    thread::spawn(|| check_eq!(next(0), 9))?.detach();
    while !INSIDE.swap(false, SeqCst) {
        thread::yield_now();
    }
    Ok(())
}

#[kharness::test]
fn outlasts_a_call_in_progress() -> Result {
    leave_a_thread_inside(20_000)
}

#[kharness::test(timeout_ms = 60_000)]
fn has_a_call_that_never_returns() -> Result {
    leave_a_thread_inside(u64::MAX)
}

#[kharness::test]
fn is_never_called() {
    mock!(next, |_| 0); // at: the unused mock
}

#[kharness::test]
fn is_meant_not_to_be_called() {
    check_eq!(mock!(next, |_| 0).calls(), 0);
}

#[kharness::test]
fn captures_too_much() {
    let (first, second) = black_box(([1u8; 4096], 2));
    let large = move || u32::from(first[second]);
    mock!(sector_count, large);
    mock!(next, move |_| large());
    mock!(Volume::tail, move |volume, _, _| &mut volume.0
        [large() as usize..]);
    mock!(first_byte, move |_| large() as u8); // at: the mock that does not fit
}

#[kharness::test]
fn of_the_serial_driver_hides_no_failure() {
    static BYTES: AtomicU32 = AtomicU32::new(0);
    mock!(serial::write, |_| _ = BYTES.fetch_add(1, SeqCst));
    serial::write(b'x');
    check!(black_box(false), "this still gets out");
    check_eq!(BYTES.load(SeqCst), 1);
}

#[kharness::test]
fn of_a_hook_does_not_recurse() {
    mock!(cpu::in_interrupt, || !cpu::in_interrupt());
    check!(cpu::in_interrupt());
}
