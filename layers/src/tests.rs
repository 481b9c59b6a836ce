//! Plants each kind of violation in a small crate, beside a twin that must pass.

use crate::rules::Rules;

const RULES: Rules = Rules {
    layers: &["top", "left middle right", "detect", "os"],
    independent_children: Some("detect"),
    operating_system: Some("os"),
};

const CLEAN: [(&str, &str); 9] = [
    (
        "lib.rs",
        "mod top; mod left; mod middle; mod right; mod detect; mod os;
         pub use top::High as Renamed;
         pub use os::Low;
         pub mod facade { pub use crate::top::High; pub use crate::os::Low; }",
    ),
    (
        "top.rs",
        "pub struct High(crate::left::Left); #[macro_export] macro_rules! shout { () => {} }",
    ),
    ("left.rs", "pub struct Left(crate::middle::Middle);"),
    ("middle.rs", "pub struct Middle(super::right::Right);"),
    ("right.rs", "pub struct Right(crate::Low);"),
    (
        "detect/mod.rs",
        "mod leaks; mod logs; pub use logs::Logs; pub trait Detector {}",
    ),
    (
        "detect/leaks.rs",
        "struct Leaks; impl super::Detector for Leaks {}",
    ),
    ("detect/logs.rs", "pub struct Logs;"),
    (
        "os.rs",
        r#"pub use std::os::fd::AsFd; pub struct Low(libc::c_int); const SELF: &str = "/proc/self";"#,
    ),
];

/// The violations after each piece of code has been added to its file.
fn check_with(additions: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (file, code) in CLEAN.iter().chain(additions) {
        let file = folder.path().join(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        let before = std::fs::read_to_string(&file).unwrap_or_default();
        std::fs::write(file, format!("{before}{code}\n")).unwrap();
    }
    RULES.check(&folder.path().join("lib.rs"))
}

#[track_caller]
fn assert_found(additions: &[(&str, &str)], wanted: &str) {
    let found = check_with(additions);
    let is_found = found.iter().any(|violation| violation.contains(wanted));
    assert!(is_found, "{additions:?} gave {found:#?}");
}

#[test]
fn what_the_rules_allow_passes() {
    for code in [
        "",
        "use crate::{Low, facade, os::*}; fn f(_: facade::Low, _: impl crate::os::AsFd) {}",
        "#[cfg(test)] mod tests { use crate::top::High; use std::os::fd; }",
        "#[cfg(all(test, unix))] mod absent;",
        "/// [`crate::top::High`] reads /proc.\nfn f(top: u8) { g(top, \"crate::top\", \"/process\") }",
        "mod top { pub struct Own; } fn f(_: top::Own, _: self::top::Own) {}",
    ] {
        assert_eq!(check_with(&[("right.rs", code)]), [""; 0], "{code}");
    }
}

#[test]
fn an_import_that_points_up_is_found_however_it_is_written() {
    for code in [
        "use crate::top::High;",
        "use crate::{os::Low, top::{self as other}};",
        "use super::top::*;",
        "mod inner { fn f(_: Vec<super::super::top::High>) {} }",
        "fn f() { use crate::r#top; }",
        "fn f() { <crate::top::High as Default>::default(); }",
        "use crate as root; fn f(_: root::top::High) {}",
        "use crate::Renamed;",
        "use crate::facade; fn f(_: facade::High) {}",
        "fn f() { crate::shout!(); }",
        "fn f() { println!(\"{:?}\", [crate::top::High::new()]); }",
        "macro_rules! m { () => { $crate::facade::High } }",
        "m! { use crate::{os, top}; }",
        "struct S { #[arg(value_parser = crate::top::parse)] field: u8 }",
        "#[cfg(any(test, unix))] use crate::top;",
        "#[cfg(not(test))] use crate::top;",
    ] {
        assert_found(
            &[("right.rs", code)],
            "`right` imports `top`, which is above",
        );
        assert_found(&[("right.rs", code)], "right.rs:2: ");
    }
}

#[test]
fn every_file_of_a_module_is_read() {
    for (declaration, file) in [
        ("mod child;", "right/child.rs"),
        ("mod child;", "right/child/mod.rs"),
        ("mod inline { mod child; }", "right/inline/child.rs"),
        (
            "#[cfg_attr(unix, path = \"other.rs\")] mod child;",
            "other.rs",
        ),
        ("cfg_select! { unix => { mod child; } }", "right/child.rs"),
    ] {
        let additions = [("right.rs", declaration), (file, "use crate::top;")];
        assert_found(&additions, &format!("{file}:1: "));
    }
    assert_found(&[("right.rs", "mod absent;")], "cannot read");
    assert_found(&[("right.rs", "fn (")], "cannot read");
}

#[test]
fn a_circle_within_a_layer_is_shown_whole() {
    let found = check_with(&[("right.rs", "use crate::left::Left;")]);
    assert_eq!(found.len(), 3, "{found:#?}");
    assert!(found.iter().all(|line| line.ends_with("in a circle")));
}

#[test]
fn a_detector_may_not_import_another() {
    for code in ["use super::logs::Logs;", "fn f(_: crate::detect::Logs) {}"] {
        assert_found(&[("detect/leaks.rs", code)], "imports its sibling `logs`");
    }
}

#[test]
fn a_glob_may_not_hide_an_import() {
    for addition in [
        ("right.rs", "use crate::*;"),
        ("right.rs", "use crate::facade::*;"),
        ("lib.rs", "pub use top::*;"),
        ("detect/leaks.rs", "use super::*;"),
    ] {
        assert_found(&[addition], "a glob here");
    }
}

#[test]
fn a_new_module_needs_a_layer() {
    assert_found(
        &[("lib.rs", "mod new { fn f() {} }")],
        "`new` is in no layer",
    );
}

#[test]
fn only_one_module_knows_the_operating_system() {
    for code in [
        "use std::{fs, os::fd::AsFd};",
        "use std as s; fn f(_: s::os::fd::RawFd) {}",
        "extern crate libc as c;",
        "fn f() { ::rustix::process::getpid(); }",
        "fn f() { assert!(signal_hook::low_level::raise(2).is_ok()); }",
        "fn f() { format!(\"/proc/{}\", 1); }",
    ] {
        assert_found(&[("top.rs", code)], "only `os` may");
    }
}
