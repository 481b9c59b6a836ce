//! Each way for a test to end with the kernel still sound.

use alloc::boxed::Box;
use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel_example::sched::thread;
use kharness::{
    check, check_eq, check_lt, check_matches, check_ne, check_not_null, check_null, defer, pending,
    println, require, require_eq, require_ok, require_some, skip,
};

#[kharness::test]
fn checks_go_on() {
    check_eq!(1 + 1, 3, "in base {}", 10); // at: first check
    check_ne!("same", "same"); // at: second check
    check!(1 > black_box(2));
    check_lt!(5, 4);
    check_null!(core::ptr::dangling::<u8>());
    check_not_null!(core::ptr::null::<u8>());
    check_matches!(Some(3), Some(n) if n > 5);
}

#[kharness::test]
fn a_requirement_returns() {
    let _dropped = black_box(Box::new(1));
    defer(|| println!("second"));
    defer(|| println!("first"));
    require_eq!(1, 2); // at: requirement
    println!("not reached");
}

fn helper() -> kharness::Result<u32> {
    require!(black_box(false), "in a helper");
    Ok(1)
}

#[kharness::test]
fn a_helper_stops_its_caller() -> kharness::Result {
    helper()?;
    println!("not reached");
    Ok(())
}

#[kharness::test]
fn a_question_mark_names_its_line() -> kharness::Result {
    "x".parse::<u8>()?; // at: question mark
    Ok(())
}

#[kharness::test]
fn returns_an_error() -> Result<(), &'static str> {
    Err("no disk")
}

#[kharness::test]
fn unwraps() {
    let number = require_some!(black_box(Some(2)));
    require_ok!(black_box(Err::<(), _>(number)));
}

#[kharness::test(cases(even = (2, true), odd = (3, true)))]
fn named_cases(number: u32, even: bool) {
    check_eq!(number.is_multiple_of(2), even);
}

#[kharness::test(cases = [1, 2])]
fn listed_cases(number: u32) {
    check_eq!(number, 1);
}

#[kharness::test]
fn skips() {
    skip!("no {}", "disk");
}

#[kharness::test]
fn a_failure_beats_a_skip() {
    check!(black_box(false));
    skip!("too late");
}

#[kharness::test]
fn a_leak_beats_a_skip() {
    Box::leak(black_box(Box::new(1)));
    skip!("too late");
}

#[kharness::test]
fn is_pending() {
    pending!(black_box(true), "not built");
}

#[kharness::test]
fn is_no_longer_pending() {
    pending!(black_box(false), "not built");
}

#[kharness::test]
#[ignore = "too slow"]
fn is_ignored() {
    check!(black_box(false));
}

#[kharness::test(requires = "smpp")]
fn requires_a_typo() {}

#[kharness::test]
fn fails_on_another_thread() -> kharness::Result {
    thread::spawn(|| check_eq!(1, 2))?.join(); // at: other thread
    Ok(())
}

#[kharness::test]
fn fills_the_cleanup_stack() {
    for _ in 0..1025 {
        let large = [0u8; 1024];
        defer(move || _ = black_box(large));
    }
}

const _: () = {
    #[kharness::test]
    fn namesake() {}
};

#[kharness::test]
fn namesake() {}

mod fixtures {
    use super::*;

    #[kharness::setup]
    fn outer_setup() {
        println!("outer setup");
    }

    #[kharness::teardown]
    fn outer_teardown() {
        println!("outer teardown");
    }

    mod inner {
        use super::*;

        static RUNS: AtomicU32 = AtomicU32::new(0);

        #[kharness::setup]
        fn fails_the_second_time() {
            println!("inner setup");
            require_eq!(RUNS.fetch_add(1, SeqCst), 0);
        }

        #[kharness::teardown]
        fn inner_teardown() {
            println!("inner teardown");
        }

        #[kharness::test(cases(first = (), second = ()))]
        fn surrounded(_: ()) {
            defer(|| println!("deferred"));
            println!("body");
        }
    }
}

mod fixtures_apart {
    #[kharness::test]
    fn is_not_surrounded() {}
}
