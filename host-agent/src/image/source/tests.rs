use super::*;

/// The tests that the scanner finds in a crate of these files, of which rustc read the first
/// `compiled`. Each is its file, its line, `plain` or `ours`, and `now` or `test-only`.
fn scan(is_test: bool, compiled: usize, files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let files = files.iter().map(|(name, text)| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        let text = text.to_string();
        File { path, text }
    });
    let mut files = Vec::from_iter(files);
    files.truncate(compiled);
    let cfg = Cfg {
        target: "x86_64-unknown-none",
        arch: Some("x86_64"),
        set: &["feature=\"on\"".into(), "board = \"pc\"".into()],
        is_test,
    };
    let mut scanner = Scanner::new(without_included_text(files), &cfg);
    let found = scanner.tests().unwrap().into_iter();
    let found = found.filter(|test| test.compiled.under_test != Truth::No);
    let describe = |test: Found| {
        let path = scanner.files[test.file].path.strip_prefix(folder.path());
        let kind = if test.attribute == TestAttribute::Plain {
            "plain"
        } else {
            "ours"
        };
        let when = if test.compiled.is_test_only() {
            "test-only"
        } else {
            "now"
        };
        format!("{}:{} {kind} {when}", path.unwrap().display(), test.line)
    };
    let mut found = Vec::from_iter(found.map(describe));
    found.sort();
    found
}

fn has_plain_test(text: &str) -> bool {
    let found = scan(true, 1, &[("main.rs", text)]);
    found.iter().any(|test| test.contains("plain"))
}

#[test]
fn a_plain_test_is_found_in_each_spelling() {
    for text in [
        "\u{feff}#[test]\r\nfn a() {}\r\n",
        "# [ test ] fn a() {}",
        "#[core::prelude::v1::test] fn a() {}",
        "#[test_case] fn a() {}",
        "#[test_case] const A: u8 = 1;",
        "use test_case::test_case; #[test_case(1)] fn a(_: u8) {}",
        "#[rstest] fn a() {}",
        "#[cfg_attr(test, inline, test)] fn a() {}",
        "#[cfg(all(test, feature = \"on\", board = \"pc\", target_os = \"none\"))] #[test] fn a() {}",
        "#[cfg(not(debug_assertions))] #[test] fn a() {}",
        "#[cfg(unix)] fn b() {} #[test] fn a() {}",
        "use kharness::test; mod inner { #[test] fn a() {} }",
        "#[cfg(unix)] use kharness::test; #[test] fn a() {}",
        "cfg_if! { if #[cfg(unix)] {} else if #[cfg(windows)] {} else { #[test] fn a() {} } }",
        "cfg_select! { unix => {} _ => { #[test] fn a() {} } }",
        "macro_rules! m { ($n:ident) => { #[test] fn $n() {} } } m!(a);",
        "macro_rules! m { () => {}; ($n:ident $($r:tt)*) => { #[test] fn $n() {} m!($($r)*); } } m!(a);",
        "macro_rules! m { ($i:item) => { $i } } m! { #[test] fn a() {} }",
    ] {
        assert!(has_plain_test(text), "{text}");
    }
}

#[test]
fn what_is_not_built_for_the_kernel_is_no_plain_test() {
    for text in [
        "#[cfg(all(test, not(target_os = \"none\")))] mod tests { #[test] fn a() {} }",
        "#[test] #[cfg(target_os = \"linux\")] fn a() {}",
        "#![cfg(any(unix, windows, miri, false))] #[test] fn a() {}",
        "#[cfg(feature = \"std\")] #[test] fn a() {}",
        "#[cfg(target_arch = \"aarch64\")] #[test] fn a() {}",
        "#[cfg_attr(target_os = \"none\", cfg(any()))] #[test] fn a() {}",
        "#[cfg_attr(unix, test)] #[cfg_attr(not(unix), kharness::test)] fn a() {}",
        "#[test] fn a() {} use ::kharness::{check, test};",
        "use kharness::test as test_case; #[test_case] fn a() {}",
        "use crate::prelude::test; #[test] fn a() {}",
        "/* #[test] */ const A: &str = \"#[test]\"; /// #[test]\nfn a() {}",
        "cfg_if! { if #[cfg(target_os = \"none\")] {} else { #[test] fn a() {} } }",
        "cfg_select! { target_os = \"none\" => {} _ => { #[test] fn a() {} } }",
        "macro_rules! m { ($n:ident) => { #[test] fn $n() {} } }",
        "macro_rules! m { ($n:ident) => { #[test] fn $n() {} } } #[cfg(unix)] m!(a);",
        "macro_rules! m { (host) => { #[test] fn a() {} }; () => { fn a() {} } } m!();",
        "macro_rules! host { ($i:item) => { #[cfg(unix)] $i } } host! { #[test] fn a() {} }",
        "const A: &str = stringify!(#[test] fn a() {});",
    ] {
        assert!(!has_plain_test(text), "{text}");
    }
}

#[test]
fn modules_that_rustc_skipped_are_followed() {
    let ours = "#[kharness::test] fn a() {}";
    let files = [
        (
            "lib.rs",
            "mod a; #[cfg(test)] mod tests; #[cfg(all(test, unix))] mod host;",
        ),
        (
            "a.rs",
            "mod b { #[cfg(test)] mod r#in; } #[cfg(test)] #[path = \"p.rs\"] mod q;",
        ),
        (
            "tests/mod.rs",
            "mod deep; include!(\"more.rs\"); #[path = \"mod.rs\"] mod again;",
        ),
        (
            "tests/deep.rs",
            "use kharness::test as check;\n#[check] fn a() {}",
        ),
        ("tests/more.rs", "#[kharness::setup] fn a() {}"),
        ("a/b/in.rs", ours),
        ("p.rs", ours),
        ("host.rs", ours),
    ];
    let places = [
        "a/b/in.rs:1",
        "p.rs:1",
        "tests/deep.rs:2",
        "tests/more.rs:1",
    ];
    assert_eq!(
        scan(false, 2, &files),
        places.map(|at| format!("{at} ours test-only"))
    );
}

#[test]
fn a_macro_is_followed_into_other_files_and_included_text_is_no_code() {
    let files = [
        (
            "lib.rs",
            "macro_rules! m { () => { #[test] fn a() {} } } const A: &str = include_str!(\"text.rs\");",
        ),
        ("a.rs", "\nm!();"),
        ("text.rs", "#[test] fn a() {}"),
    ];
    assert_eq!(scan(false, 3, &files), ["a.rs:2 plain now"]);
}
