//! Tests that the compiler or the linker would drop without a word stop the run.

use std::fs;
use std::path::{Path, PathBuf};

use super::Project;
use crate::support::{Run, clean_command, example, kharness};

const RED: &str = "fn is_red() { kharness::check!(false); }\n";

/// `project` is a new kernel that links the library in `driver/`. It is left as it was.
pub fn each_is_named_with_its_line(project: &Project) {
    let read = |file| fs::read(project.0.join(file)).unwrap();
    let before = ["src/tests.rs", "driver/src/lib.rs"].map(|file| (file, read(file)));
    let line = before[0].1.iter().filter(|&&byte| byte == b'\n').count() + 1;
    project.append("src/tests.rs", &format!("#[test]\n{RED}"));
    project.append("driver/src/lib.rs", "#[cfg(test)]\nmod hidden;\n");
    project.append("driver/src/hidden.rs", &format!("#[kharness::test]\n{RED}"));
    project.append("src/forgotten.rs", &format!("#[kharness::test]\n{RED}"));
    let names_all = |run: &Run| {
        run.says(&format!("src/tests.rs:{line}: a plain #[test]"))
            .says("driver/src/lib.rs:4: this condition hides")
            .says("add this to src/main.rs: mod forgotten;");
        assert_ne!(run.code, Some(0), "{run}");
    };
    names_all(&project.cargo("nextest run"));
    let run = project.cargo("test");
    names_all(run.exits(2));
    let (_, image) = run.stderr.split_once("src/main.rs (").unwrap();
    let mut agent = kharness();
    agent.current_dir(&project.0).arg("run");
    names_all(Run::of(agent.arg(image.split(')').next().unwrap())).exits(2));

    // The twin: tests of the host, and a `#[test]` that is ours under any import.
    fs::remove_file(project.0.join("src/forgotten.rs")).unwrap();
    fs::write(
        project.0.join("driver/src/hidden.rs"),
        "#[test]\nfn on_the_host() {}\n",
    )
    .unwrap();
    project.replace(
        "src/tests.rs",
        "#[test]",
        "#[cfg(not(target_os = \"none\"))]\n#[test]",
    );
    project.append(
        "src/tests.rs",
        "mod renamed { use kharness::test; #[test] fn runs() {} }
        macro_rules! ours { ($item:item) => { use kharness::test; $item } }
        mod wrapped { ours! { #[test] fn runs() {} } }",
    );
    let run = project.cargo("test");
    run.exits(0)
        .says("renamed::runs ... ok")
        .says("wrapped::runs ... ok");
    assert!(!run.stderr.contains("cannot check"), "{run}");

    // Cargo does not build again for a file that rustc never read.
    project.append("driver/src/hidden.rs", &format!("#[kharness::test]\n{RED}"));
    project.cargo("test").exits(2).says("driver/src/lib.rs:4");
    fs::remove_file(project.0.join("driver/src/hidden.rs")).unwrap();
    for (file, text) in before {
        fs::write(project.0.join(file), text).unwrap();
    }
}

/// A workspace of small crates for the host. It gives a real build folder at little cost, in which
/// a real kernel takes the program's place.
struct StandIn(Project, #[expect(dead_code)] tempfile::TempDir);

impl StandIn {
    fn new(library_settings: &str, library: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let project = Project(folder.path().join("a workspace"));
        let package = |name: &str| format!("[package]\nname = '{name}'\nedition = '2024'\n");
        let tables = "[workspace]\n[dependencies]\nnet-card.path = 'net'\n\
                      [[bin]]\nname = 'os'\npath = 'main.rs'\nharness = false\n";
        project.append("Cargo.toml", &(package("os") + tables));
        project.append("main.rs", "fn main() {}");
        let features = "[features]\ndefault = ['enabled']\nenabled = []\n";
        project.append("kharness/Cargo.toml", &(package("kharness") + features));
        project.append("kharness/src/lib.rs", "");
        let tables =
            format!("[dependencies]\nkharness.path = '../kharness'\n[lib]\n{library_settings}");
        project.append("net/Cargo.toml", &(package("net-card") + &tables));
        project.append("net/src/lib.rs", library);
        project.append(
            "net/build.rs",
            "fn main() { println!(\"cargo::rustc-cfg=probed\") }",
        );
        Self(project, folder)
    }

    fn build(&self, words: &str) -> PathBuf {
        let mut cargo = clean_command("cargo");
        cargo.current_dir(&self.0.0).env("RUSTC_BOOTSTRAP", "1");
        let built = Run::of(cargo.args(words.split(' ')).arg("--message-format=json"));
        let (_, path) = built
            .exits(0)
            .stdout
            .rsplit_once("\"executable\":\"")
            .unwrap();
        let program = PathBuf::from(path.split('"').next().unwrap());
        // Writing in place changes each hard link too.
        fs::write(&program, fs::read(example()).unwrap()).unwrap();
        program
    }

    fn list(&self, program: &Path) -> Run {
        let mut agent = kharness();
        Run::of(
            agent
                .current_dir(&self.0.0)
                .arg("runner")
                .arg(program)
                .arg("--list"),
        )
    }
}

#[test]
fn an_unlinked_crate_is_found_in_each_layout_of_the_build_folder() {
    for settings in ["", "[build]\nbuild-dir = 'elsewhere'\n"] {
        let workspace = StandIn::new("", "pub static __KHARNESS_TEST_1: u8 = 1;");
        workspace.0.append(".cargo/config.toml", settings);
        for layout in ["", "-Zbuild-dir-new-layout "] {
            for command in ["test --no-run", "build"] {
                let program = workspace.build(&format!("{layout}{command}"));
                workspace.list(&program).exits(2).says("use net_card as _;");
            }
        }
    }
}

#[test]
fn a_build_folder_that_cannot_be_read_is_said_so_on_each_run() {
    let workspace = StandIn::new("", "");
    let program = workspace.build("test --no-run");
    fs::remove_dir_all(workspace.0.0.join("target/debug/.fingerprint")).unwrap();
    for _ in 0..2 {
        workspace
            .list(&program)
            .exits(0)
            .says("warning: cannot check");
        let mut agent = kharness();
        let run = Run::of(agent.arg("run").arg(&program).args(["--category", "boot"]));
        assert_eq!(
            run.exits(0).stderr.matches("warning: cannot check").count(),
            1,
            "{run}"
        );
    }
}

#[test]
fn a_librarys_test_is_lost_only_if_no_program_runs_it() {
    let (plain, ours) = (
        "#[test] fn a() {}",
        "#[cfg(test)] #[kharness::test] fn a() {}",
    );
    let for_host = "#[cfg(test)] mod tests { #[test] fn a() {} }";
    for (settings, library, code) in [
        ("", plain, 0),
        ("test = false", plain, 2),
        ("test = false", "#[cfg(probed)] #[test] fn a() {}", 2),
        ("test = false", "#[cfg(not(probed))] #[test] fn a() {}", 0),
        (
            "test = false",
            "// kharness-allow: run with --lib\n#[test] fn a() {}",
            0,
        ),
        ("test = false", for_host, 0),
        ("harness = false", for_host, 2),
        ("", ours, 2),
        ("harness = false", ours, 0),
        (
            "harness = false",
            &format!("#![crate_type = \"lib\"] {ours}"),
            2,
        ),
        ("harness = false\ntest = false", ours, 2),
    ] {
        let workspace = StandIn::new(settings, library);
        let run = workspace.list(&workspace.build("test --no-run"));
        assert_eq!(run.code, Some(code), "{settings}: {library}: {run}");
        assert_eq!(
            run.stderr.contains("net/src/lib.rs:1: "),
            code == 2,
            "{run}"
        );
        assert_eq!(run.stderr.is_empty(), code == 0, "{run}");
    }
}

#[test]
fn a_second_copy_of_the_harness_that_is_off_is_named() {
    let workspace = StandIn::new("", "#[kharness::test]\nfn a() {}");
    // Any attribute that compiles will do.
    workspace
        .0
        .append("kharness/src/lib.rs", "pub use core::prelude::v1::test;");
    workspace
        .0
        .replace("kharness/Cargo.toml", "default = ['enabled']", "");
    let run = workspace.list(&workspace.build("test --no-run"));
    run.exits(2)
        .says("`net_card` depends on another copy of kharness");
}

#[test]
fn a_file_of_tests_needs_a_declaration_in_some_crate_of_its_package() {
    let workspace = StandIn::new("", "mod ring;");
    workspace.0.append("net/src/ring.rs", "");
    let program = workspace.build("test --no-run");
    workspace.list(&program).exits(0);
    workspace.0.append(
        "net/src/ring/tests.rs",
        "use kharness::test;\n#[test]\nfn a() {}",
    );
    let run = workspace.list(&program);
    run.exits(2).says("add this to net/src/ring.rs: mod tests;");
    workspace.0.append(
        "net/tests/all.rs",
        "#[path = \"../src/ring/tests.rs\"] mod ring;",
    );
    workspace.list(&program).exits(0);
}
