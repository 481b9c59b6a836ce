//! Calls `Platform::settle`. It finds no bug, but has its place in the list of detectors: after the
//! check that the kernel can still be called, and before the checks for what the kernel frees late.

use super::Detector;
use crate::test::platform;
use crate::test::records::Scope;

pub struct Settle;

impl Detector for Settle {
    #[inline]
    fn end(_: Scope) {
        if let Some(settle) = platform::active().and_then(|platform| platform.settle) {
            settle();
        }
    }
}
