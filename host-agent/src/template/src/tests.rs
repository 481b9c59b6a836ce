use kharness::{check, check_eq, fault};

use crate::greeting;

#[kharness::test]
fn greets_by_name() {
    check_eq!(greeting("Ada").as_deref(), Ok("Hello, Ada!"));
}

#[kharness::test]
fn no_memory_is_an_error() {
    fault::HEAP.fail_next();
    check!(greeting("Ada").is_err());
}

/// Fails each allocation in turn, and checks each time that nothing leaks.
#[kharness::test]
fn no_error_path_leaks() {
    fault::sweep(|| drop(core::hint::black_box(greeting("Ada"))));
}
