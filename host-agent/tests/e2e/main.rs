//! End-to-end tests: the real agent on real kernels in real emulators, one module for each topic.

mod support;

mod bad_input;
mod boot;
mod budgets;
mod cargo;
mod cargo_kharness;
mod checks;
mod consoles;
mod coverage;
mod crashes;
mod disks;
mod early_traps;
mod error_paths;
mod example;
mod expected_faults;
mod false_greens;
mod flags;
mod flaky;
mod futures;
mod gallery;
mod guilty_test;
mod mocks;
mod other_kernels;
mod packaging;
mod protocol_1;
mod qemu;
mod races;
mod reports;
mod schedulers;
mod selection;
mod signals;
mod targets;
mod tools;
mod unreported_crashes;
