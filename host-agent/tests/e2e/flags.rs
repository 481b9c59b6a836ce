//! Each flag works in each kind of run, or is refused, or is named as unused. None is ignored.

use std::collections::BTreeSet;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Run, example, kharness};

/// The kinds of run: subcommand, image, and the variable or flag that chooses the machine.
const RUNS: [[&str; 3]; 8] = [
    ["run", "ours", ""],
    ["run", "ours", "KHARNESS_SERIAL_PORT"],
    ["run", "ours", "KHARNESS_MACHINE_COMMAND"],
    ["run", "linux", ""],
    ["run", "disk", ""],
    ["run", "linux", "KHARNESS_MACHINE_COMMAND"],
    ["run", "ours", "--print-qemu"],
    // `cargo run`
    ["runner", "linux", ""],
];

/// What each flag does in each of [`RUNS`]: `w` works, `r` is refused, `n` is named as unused, and
/// `-` makes it another kind of run.
const FLAGS: &[(&str, &[&str])] = &[
    ("wwwwwwww", &["--config=empty"]),
    ("wwwrrrwr", &["--elf=ours"]),
    (
        "wwwrrrwr",
        &["--image-command=cp $KHARNESS_ELF $KHARNESS_IMAGE"],
    ),
    (
        "wwwrrrrr",
        &[
            "ob::",
            "--exact",
            "--skip=x",
            "--ignored",
            "--include-ignored",
        ],
    ),
    (
        "wwwrrrrr",
        &["--rerun-failed", "--shard=1/2", "--replay=kh1/t/any/s1"],
    ),
    ("wwwrwrrr", &["--category=ob"]),
    (
        "wwwrrrnn",
        &["--isolate", "--shuffle", "--repeat=2", "--bisect"],
    ),
    ("wrrrrrnn", &["--jobs=2", "--gdb"]),
    ("wwwwwwnn", &["--jobs=1", "--retries=1", "--fail-fast"]),
    (
        "wwwwwwnn",
        &["--timeout=9", "--boot-timeout=9", "--timeout-scale=2"],
    ),
    (
        "rrrwwwnn",
        &["--allow-reset", "--success-signature=x", "--ignore-faults"],
    ),
    (
        "wrrwwrww",
        &[
            "--arch=x86_64",
            "--qemu=false",
            "--machine=pc",
            "--cpu=max",
            "--cpus=2",
        ],
    ),
    (
        "wrrwwrww",
        &["--memory=64", "--accel=tcg", "--boot-conf=empty", "-- -s"],
    ),
    ("wrrrwrrr", &["--set=key=value"]),
    ("wrrw-rww", &["--boot=direct"]),
    ("wrrwwrww", &["--write-drives"]),
    ("rrrwwwnn", &["--expect-reboot", "--linger=1"]),
    ("rrrrrrrr", &["--firmware=empty"]),
    ("wrrwwr-w", &["--print-qemu"]),
    ("ww-www-r", &["--serial-port=empty"]),
    ("w-wwww-r", &["--machine-command=true"]),
    ("rwrrrrrr", &["--baud=9600"]),
    (
        "rwwrrwrr",
        &[
            "--flash-command=false",
            "--reset-command=false",
            "--stop-command=true",
        ],
    ),
    (
        "wwwwwwnn",
        &["--quiet", "--nocapture", "--annotations", "--deny-skips"],
    ),
    ("wwwwwwnn", &["--junit=out", "--json=out", "--tap=out"]),
    ("wrrwwrrr", &["--coverage=out"]),
];

/// A folder with an image of each kind.
fn images() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut linux = vec![0; 1024];
    linux[0x202..0x206].copy_from_slice(b"HdrS");
    let mut disk = vec![0; 1024];
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    for (name, bytes) in [("linux", linux), ("disk", disk), ("empty", Vec::new())] {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    std::fs::copy(example(), folder.path().join("ours")).unwrap();
    folder
}

/// One of [`RUNS`], on a machine that exits at once.
fn command(folder: &TempDir, [subcommand, image, choice]: [&str; 3]) -> Command {
    let mut agent = kharness();
    agent.current_dir(folder).args([subcommand, image]);
    agent.envs((image == "disk").then_some(("KHARNESS_BOOT", "bios")));
    match choice {
        "" => agent.env("KHARNESS_QEMU", "false"),
        "--print-qemu" => agent.arg(choice),
        variable => agent.env(variable, "false"),
    };
    agent
}

fn name_of(sample: &str) -> &str {
    match sample.split('=').next().unwrap() {
        "ob::" => "FILTER",
        "-- -s" => "QEMU_ARG",
        flag => flag,
    }
}

#[test]
fn the_table_has_every_flag_that_clap_lists() {
    let help = Run::of(kharness().args(["run", "-h"])).stdout;
    let listed = help.lines().filter_map(|line| {
        let start = line.get(..8).filter(|start| start.starts_with("  "))?;
        let mut words = line
            .split([' ', '[', ']', '.', '='])
            .filter(|word| word.len() > 3);
        words.next().filter(|_| start.contains(['-', '[']))
    });
    let samples = FLAGS.iter().flat_map(|(_, samples)| *samples);
    let in_table = samples.map(|sample| name_of(sample)).chain(["--help"]);
    assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(in_table));
}

#[test]
fn each_flag_works_or_is_refused_or_is_named() {
    let (folder, mut wrong) = (images(), Vec::new());
    for (row, samples) in FLAGS {
        for (kind, expected) in RUNS.into_iter().zip(row.chars()) {
            for sample in samples.iter().filter(|_| expected != '-') {
                let words = match *sample {
                    "-- -s" => vec!["--", "-s"],
                    flag => vec![flag],
                };
                let run = Run::of(command(&folder, kind).args(words));
                let name = name_of(sample);
                let is_named = |line: &str| line.contains("not used") && line.ends_with(name);
                let found = if run.stderr.contains(&format!("{name} cannot work")) {
                    run.exits(2);
                    'r'
                } else if run.stderr.lines().any(is_named) {
                    'n'
                } else {
                    'w'
                };
                if found != expected {
                    wrong.push(format!("{sample} in {kind:?} is not {expected}: {run}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_flag_beats_its_variable_which_beats_the_file() {
    let folder = images();
    let file = "memory = 11\ncpus = 3\ncpu = 'max'\nqemu_args = ['-from-file']";
    std::fs::write(folder.path().join("kharness.toml"), file).unwrap();
    let mut agent = command(&folder, ["run", "ours", "--print-qemu"]);
    agent.envs([("KHARNESS_MEMORY", "22"), ("KHARNESS_CPUS", "4")]);
    Run::of(agent.args(["--memory=33", "--", "-from-flag"]))
        .exits(0)
        .says("-cpu max -smp 4 -m 33")
        .says("-from-file -from-flag");
}

#[test]
fn variables_and_keys_for_another_kind_of_run_are_named_and_the_run_goes_on() {
    let folder = images();
    std::fs::write(folder.path().join("kharness.toml"), "memory = 64").unwrap();
    let job = [
        ("KHARNESS_JOBS", "2"),
        ("KHARNESS_ACCEL", "tcg"),
        ("KHARNESS_ALLOW_RESET", "1"),
        ("KHARNESS_CATEGORY", "all"),
        ("GITHUB_ACTIONS", "true"),
    ];
    let foreign = || {
        let mut agent = command(&folder, ["run", "linux", "KHARNESS_MACHINE_COMMAND"]);
        agent.env(
            "KHARNESS_MACHINE_COMMAND",
            "echo PROJECT EXECUTION SUCCESSFUL",
        );
        agent.envs(job);
        agent
    };
    Run::of(&mut foreign())
        .exits(0)
        .says("machine command: KHARNESS_JOBS, `memory` in kharness.toml, KHARNESS_ACCEL\n");
    let mut ours = kharness();
    Run::of(ours.arg("run").arg(example()).arg("ob::").envs(job))
        .exits(0)
        .says("console text: KHARNESS_ALLOW_RESET\n");

    for (name, value) in [
        ("KHARNESS_CATEGORY", "mm"),
        ("KHARNESS_SHARD", "1/2"),
        ("KHARNESS_COVERAGE", "out"),
    ] {
        let run = Run::of(foreign().env(name, value));
        run.exits(2).says(&format!("{name} cannot work"));
    }
}

#[test]
fn a_rerun_command_keeps_the_machine_and_drops_the_selection() {
    let mut agent = kharness();
    agent.arg("run").arg(crate::support::trials());
    agent.args([
        "checks::returns_an_error",
        "--retries=1",
        "--memory=99",
        "--",
        "-name",
        "a b",
    ]);
    let run = Run::reported(agent.env("KHARNESS_TIMEOUT", "77"));
    let rerun = &run.exits(1).test("returns_an_error").json["rerun"];
    let ending = "--exact checks::returns_an_error --timeout 77 --memory 99 -- -name 'a b'";
    assert!(rerun.as_str().unwrap().ends_with(ending), "{rerun}");
}
