use super::*;

/// Checks that the lines which end in `// !`, and no others, are breaches.
#[track_caller]
fn assert_marked(policy: &Policy, files: &[(&str, &str)]) {
    let parse = |(path, text): &(&str, &str)| Source::parse(path.into(), text).unwrap();
    let sources: Vec<_> = files.iter().map(parse).collect();
    let found = breaches(&sources, policy).into_iter();
    let found: Vec<_> = found.map(|b| (b.file, b.line)).collect();
    let mut marked = Vec::new();
    for (path, text) in files {
        let lines = (1..).zip(text.lines()).filter(|l| l.1.ends_with("// !"));
        marked.extend(lines.map(|(number, _)| (PathBuf::from(path), number)));
    }
    assert_eq!(found, marked);
}

#[track_caller]
fn assert_marked_in(text: &str) {
    assert_marked(&Policy::default(), &[("mm.rs", text)]);
    let saved_on_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_marked(&Policy::default(), &[("mm.rs", &saved_on_windows)]);
}

#[test]
fn calls_are_found_however_they_are_written() {
    assert_marked_in(
        "use crate::mm::{self as memory, heap_init as start};
        #[kharness::test(category = \"mm\")]
        fn a() {
            mm::heap_init(); // !
            start(); // !
            memory::init::<u8>(); // !
            HEAP.lock().init(0, 1); // !
            defer(pic_init); // !
            check_eq!(1, { pic_init() }, \"x\"); // !
            check!(matches!(start(), Some(x) if x > 1)); // !
            odd!(1 => [crate::pic_init(2)] => ); // !
            let init = init(); // !
        }",
    );
}

#[test]
fn words_that_are_no_call_of_boot_code_pass() {
    assert_marked_in(
        "pub fn boot() { heap_init() }
        #[kharness::test]
        fn heap_init_worked() {
            // heap_init();
            let did_init = \"heap_init()\";
            check!(did_init.is_empty(), \"{}\", state.init);
            unsafe { slot.assume_init() };
            odd!(=> fn own_init() {});
            panic!(\"no\");
        }",
    );
}

#[test]
fn test_code_is_tests_fixtures_test_modules_and_their_helpers() {
    assert_marked_in(
        "fn helper() { deeper() }
        fn deeper() { a_init() } // !
        fn shared() { a_init() }
        pub fn boot() { shared() }
        #[kharness::setup] fn before() { helper(); shared() }
        #[cfg_attr(x, kharness::test)] fn b() { a_init() } // !
        #[kharness::test(cases(good = 1, bad = a_init()))] fn c(_: u8) {} // !
        #[cfg(test)] mod m { fn f() { a_init() } } // !
        #[cfg(not(test))] mod n { fn f() { a_init() } }
        mod tests { impl X { fn f() { a_init() } } } // !
        macro_rules! make { ($n:ident) => {
            #[kharness::test] fn $n() { a_init() } // !
            fn other() { a_init() }
        } }",
    );
}

#[test]
fn a_rename_in_another_file_is_followed() {
    let boot = "pub use mm::heap_init as start;";
    let imported = "use crate::boot::start as go;\nfn f() { go() } // !";
    let unrelated = "fn start() {}\nfn f() { start() }";
    let files = [
        ("boot.rs", boot),
        ("tests/a.rs", imported),
        ("tests/b.rs", unrelated),
    ];
    assert_marked(&Policy::default(), &files);
}

#[test]
fn only_a_comment_with_a_reason_opts_out() {
    assert_marked_in(
        "#[kharness::test]
        fn a() {
            a_init(); // kharness-allow: it is idempotent
            a_init(); // !
            // kharness-allow: this heap is
            // the test's own
            own
                .init();
            let _ = \"// kharness-allow: a string\"; a_init(); // !
        }",
    );
    let source = Source::parse("a.rs".into(), "// kharness-allow: \n").unwrap();
    assert_eq!(
        breaches(&[source], &Policy::default())[0].kind,
        BreachKind::NoReason
    );
}

#[test]
fn a_plain_test_is_flagged_unless_the_name_is_ours() {
    assert_marked_in(
        "#[test] fn a() {} // !
        #[core::prelude::v1::test] fn a() {} // !
        mod ours {
            use kharness::test;
            #[test] fn b() {}
            mod inner { #[test] fn c() {} } // !
        }
        odd! { if x => { #[test] fn d() {} } } // !",
    );
}

#[test]
fn the_lists_can_be_replaced() {
    let policy = Policy {
        forbid: Some(vec!["smp::start_*".into()]),
        allow: vec!["start_timer".into()],
    };
    let text = "use crate::smp::*;
        fn f() {
            start_cpus(); // !
            smp::start_timer();
            other::start_cpus();
            heap_init();
        }";
    assert_marked(&policy, &[("tests.rs", text)]);
}
