//! Tests that go wrong on purpose, one category to a file. The agent's end-to-end tests know what
//! each must be reported as, and find source lines by the comments that begin with `at:`.

#![no_std]
#![no_main]

extern crate alloc;

use kernel_example as _;

mod checks;
mod cpu_state;
mod crashes;
mod expected_faults;
mod faults;
mod flaky;
mod floods;
mod futures;
mod hangs;
mod heap_misuse;
mod leaks;
mod liars;
mod mocks;
mod sweeps;
mod toolkit;
