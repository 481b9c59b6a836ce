//! A device's queue is two frames, known to it by address. Taking the first address too early
//! loses that frame when there is no second one.

use kernel_example::Result;
use kernel_example::mm::Frame;
use kharness::fault;

fn buggy_queue() -> Result<[usize; 2]> {
    let requests = Frame::zeroed()?.into_address(); // reported
    let replies = Frame::zeroed()?.into_address(); // reported
    Ok([requests, replies])
}

fn correct_queue() -> Result<[usize; 2]> {
    let frames = [Frame::zeroed()?, Frame::zeroed()?];
    Ok(frames.map(Frame::into_address))
}

fn build_and_tear_down(queue: fn() -> Result<[usize; 2]>) {
    fault::sweep(|| {
        for address in queue().into_iter().flatten() {
            // SAFETY: The address comes from `into_address`, and no device has seen it.
            drop(unsafe { Frame::from_address(address) });
        }
    });
}

#[kharness::test(category = "planted")]
fn planted() {
    build_and_tear_down(buggy_queue);
}

#[kharness::test(category = "twin")]
fn twin() {
    build_and_tear_down(correct_queue);
}
