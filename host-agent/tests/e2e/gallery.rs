//! The gallery's bugs on error paths: each is caught, located and replayed, and its twin passes.

use crate::support::{Reported, checkout, image, run};

fn file_of(bug: &str) -> String {
    format!("kernel-example/gallery/src/{bug}.rs")
}

/// The number and the text of each line of the bug's file that ends in `// reported`.
pub fn marked_lines(bug: &str) -> Vec<(u32, String)> {
    let source = std::fs::read_to_string(checkout(&file_of(bug))).unwrap();
    let lines = (1..).zip(source.lines().map(String::from));
    let marked = Vec::from_iter(lines.filter(|(_, line)| line.ends_with("// reported")));
    assert!(!marked.is_empty(), "{bug} marks no line");
    marked
}

fn names_the_marked_lines(test: &Reported, bug: &str) {
    for (_, line) in marked_lines(bug) {
        test.points_at(&file_of(bug), &line);
    }
}

fn is_caught(bug: &str, status: &str, texts: &[&str]) {
    let gallery = image("gallery", "gallery");
    let (planted, twin) = (format!("{bug}::planted"), format!("{bug}::twin"));
    let both = run(&gallery, &["--exact", &planted, &twin]);
    both.exits(1).test(&twin).is("passed").says("swept");

    let rerun = both.test(&planted).json["rerun"].as_str().unwrap();
    let (_, replay) = rerun.split_once("--replay ").expect(rerun);
    let replayed = run(&gallery, &["--replay", replay]);
    assert_eq!(replayed.exits(1).tests().count(), 1, "{replayed}");

    for test in [both.test(&planted), replayed.test(&planted)] {
        test.is(status);
        texts.iter().for_each(|text| _ = test.says(text));
        names_the_marked_lines(&test, bug);
    }
}

#[test]
fn a_leak_on_the_third_error_path() {
    let texts = ["64 bytes", "round 5", "call 3 (heap) was made to fail"];
    is_caught("third_error_path", "leaked", &texts);
}

#[test]
fn a_missing_rollback() {
    let texts = ["files.file_count()", "(file growth) was made to fail"];
    is_caught("missing_rollback", "failed", &texts);
}

#[test]
fn a_frame_leak() {
    let texts = ["frames leak", "call 2 (frames) was made to fail"];
    is_caught("frame_leak", "leaked", &texts);
}

#[test]
fn a_quota_leak() {
    let texts = ["quota leak", "call 1 (heap) was made to fail"];
    is_caught("quota_leak", "quota-leaked", &texts);
}

#[test]
fn a_double_free() {
    let texts = ["double free", "call 2 (heap) was made to fail"];
    is_caught("double_free", "failed", &texts);
}
