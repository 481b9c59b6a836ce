//! The example kernel's image: the kernel and, with the `tests` feature, its tests.

#![no_std]
#![no_main]

extern crate alloc;

use kernel_example as _;

#[cfg(any(test, feature = "tests"))]
mod tests;
