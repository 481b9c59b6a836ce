//! A driver takes three buffers and frees them by hand. Its third error path forgets one.

use alloc::boxed::Box;
use core::hint::black_box;

use kernel_example::Result;
use kernel_example::mm::fallible::try_box;
use kharness::fault;

/// Devices take addresses, so the driver keeps its buffers as raw pointers.
type Buffer = *mut [u8; 64];

fn allocate() -> Result<Buffer> {
    Ok(black_box(Box::into_raw(try_box([0; 64])?)))
}

fn free(buffers: &[Buffer]) {
    for &buffer in buffers {
        // SAFETY: Each buffer comes from `allocate`, and is freed at most once.
        drop(unsafe { Box::from_raw(buffer) });
    }
}

fn buggy_attach() -> Result<[Buffer; 3]> {
    let commands = allocate()?;
    let replies = allocate().inspect_err(|_| free(&[commands]))?; // reported
    let events = allocate().inspect_err(|_| free(&[commands]))?; // reported
    Ok([commands, replies, events])
}

fn correct_attach() -> Result<[Buffer; 3]> {
    let commands = allocate()?;
    let replies = allocate().inspect_err(|_| free(&[commands]))?;
    let events = allocate().inspect_err(|_| free(&[commands, replies]))?;
    Ok([commands, replies, events])
}

fn attach_and_detach(attach: fn() -> Result<[Buffer; 3]>) {
    fault::sweep(|| {
        if let Ok(buffers) = attach() {
            free(&buffers);
        }
    });
}

#[kharness::test(category = "planted")]
fn planted() {
    attach_and_detach(buggy_attach);
}

#[kharness::test(category = "twin")]
fn twin() {
    attach_and_detach(correct_attach);
}
