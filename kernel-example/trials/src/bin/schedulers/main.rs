//! What kernels with real schedulers do: threads that block for ever, queues that grow on first
//! use, and threads whose memory is freed late.

#![no_std]
#![no_main]

extern crate alloc;

use kernel_example as _;

mod allowed;
mod blocked;
mod caches;
mod expected;
