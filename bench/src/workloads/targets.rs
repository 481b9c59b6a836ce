//! What a system test pays for a command and for a fresh target.
//!
//! Each side is a `kharness target script`. One that does nothing is subtracted.

use std::process::Command;

use anyhow::{Result, ensure};

use super::{RATIOS, Workload};
use crate::measure::Figures;
use crate::paths;
use crate::side::Side;

const ECHO: &str = "exec echo hello\n";
const KERNEL_COMMANDS: usize = 2000;
const DOCKER_COMMANDS: usize = 30;
const SSH_COMMANDS: usize = 100;
const FRESH_VMS: usize = 20;

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "target/kernel",
        title: "A command on the example kernel",
        goal: "under 2 ms",
        sides: || {
            let image = paths::project("target/kernel-example.elf");
            scripts(
                &[format!("--kernel-image={}", image.display())],
                ECHO,
                KERNEL_COMMANDS,
            )
        },
        conclude: |sides| format!("{:.2} ms each", each(sides, KERNEL_COMMANDS)),
        ..RATIOS
    },
    Workload {
        name: "target/docker",
        title: "A command in a container",
        goal: "under 10% more than bare docker exec",
        sides: docker_sides,
        conclude: |sides| {
            let ours = each(sides, DOCKER_COMMANDS);
            let bare = sides[2].median / DOCKER_COMMANDS as f64 * 1e3;
            format!(
                "{ours:.1} ms against {bare:.1} ms: {:+.0}%",
                (ours / bare - 1.0) * 100.0
            )
        },
        most_runs: 5,
    },
    Workload {
        name: "target/ssh",
        title: "A command in a Linux VM",
        goal: "much less than a login, which a fresh VM includes",
        sides: || scripts(&linux()?, ECHO, SSH_COMMANDS),
        conclude: |sides| format!("{:.1} ms each", each(sides, SSH_COMMANDS)),
        most_runs: 3,
    },
    Workload {
        name: "target/fresh-vm",
        title: "A fresh Linux VM, up to the end of its first command",
        goal: "under a second",
        sides: || scripts(&linux()?, &format!("fresh\n{ECHO}"), FRESH_VMS),
        conclude: |sides| format!("{:.0} ms each", each(sides, FRESH_VMS)),
        most_runs: 3,
    },
];

/// In milliseconds.
fn each(sides: &[Figures], count: usize) -> f64 {
    (sides[0].median - sides[1].median) / count as f64 * 1e3
}

fn greeting(label: &'static str, command: Command, count: usize) -> Side {
    Side::new(label, command, move |ended| {
        ensure!(ended.code == Some(0) && ended.stdout == "hello\n".repeat(count));
        Ok(())
    })
}

/// A side that does `lines` so many times, and one that only starts the target.
fn scripts(flags: &[String], lines: &str, count: usize) -> Result<Vec<Side>> {
    let side = |(label, count)| {
        let script = paths::project(&format!("target/bench-scripts/{count}"));
        paths::update(&script, &lines.repeat(count))?;
        let mut command = crate::ours::agent();
        command.arg("target").args(flags).arg("script").arg(script);
        Ok(greeting(label, command, count))
    };
    [("kharness", count), ("only starts", 0)]
        .into_iter()
        .map(side)
        .collect()
}

fn linux() -> Result<[String; 2]> {
    let guest = printed(&mut Command::new(paths::project("scripts/linux-guest")))?;
    Ok([
        format!("--linux-kernel={guest}/vmlinuz"),
        format!("--linux-initrd={guest}/initrd"),
    ])
}

fn printed(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn shell(script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(paths::project(""));
    shell
}

/// The name of an image and of a container, which are removed when this is dropped.
struct Busybox(String);

impl Drop for Busybox {
    fn drop(&mut self) {
        let _ = shell(&format!(
            "docker rm --force {0} || :; docker rmi {0}",
            self.0
        ))
        .output();
    }
}

fn docker_sides() -> Result<Vec<Side>> {
    let busybox = Busybox(format!("kharness-bench-{}", std::process::id()));
    let name = &busybox.0;
    printed(&mut shell(&format!(
        "scripts/busybox-root | docker import - {name}
         docker run --detach --rm --name {name} {name} sleep 3600"
    )))?;
    let mut sides = scripts(&[format!("--docker-image={name}")], ECHO, DOCKER_COMMANDS)?;
    let bare = shell(&format!("docker exec {name} echo hello\n").repeat(DOCKER_COMMANDS));
    sides.push(
        greeting("docker exec", bare, DOCKER_COMMANDS).prepared_by(move || {
            // It lives as long as the side.
            let _kept = &busybox;
            Ok(())
        }),
    );
    Ok(sides)
}
