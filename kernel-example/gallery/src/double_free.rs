//! A request frees its header when it cannot get a body, and frees it again when it is dropped.

use alloc::boxed::Box;
use core::hint::black_box;

use kernel_example::Result;
use kernel_example::mm::fallible::try_box;
use kharness::fault;

struct Request {
    header: *mut [u8; 16],
    body: Option<Box<[u8; 128]>>,
}

impl Request {
    fn new() -> Result<Self> {
        let header = black_box(Box::into_raw(try_box([0; 16])?)); // reported
        Ok(Self { header, body: None })
    }

    fn free_header(&mut self) {
        // SAFETY: The header comes from a `Box`. Freeing it once is up to the callers, and
        // `buggy_request` gets that wrong.
        drop(unsafe { Box::from_raw(black_box(self.header)) });
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.free_header(); // reported
    }
}

fn buggy_request() -> Result<Request> {
    let mut request = Request::new()?;
    let body = try_box([0; 128]); // reported
    request.body = Some(body.inspect_err(|_| request.free_header())?);
    Ok(request)
}

fn correct_request() -> Result<Request> {
    let mut request = Request::new()?;
    request.body = Some(try_box([0; 128])?);
    Ok(request)
}

fn build_and_drop(request: fn() -> Result<Request>) {
    fault::sweep(|| drop(black_box(request())));
}

#[kharness::test(category = "planted")]
fn planted() {
    build_and_drop(buggy_request);
}

#[kharness::test(category = "twin")]
fn twin() {
    build_and_drop(correct_request);
}
