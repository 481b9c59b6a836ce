//! What every target has to do. It needs `cat`, `echo`, `false`, `printf`, `rm` and `sleep` there.
//!
//! It restarts the target, and writes files in the folder that commands start in.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;
use std::time::Duration;

use kharness_host::system::{Capability, Result, Suite, Target, Test};
use tempfile::{NamedTempFile, tempdir};

const AWKWARD: [&str; 9] = [
    "two  words",
    "it's \"quoted\"",
    "-rf",
    "-",
    "$(echo no) `echo no` $HOME",
    "back\\slash\\n",
    "* ? [a] ~ ; & | > #",
    "new\nline",
    "é🦀",
];
const SHORT: Duration = Duration::from_millis(500);

fn gives_the_exit_code_and_both_streams(target: &Target) -> Result {
    let echo = target.execute(["echo", "hello"])?;
    assert_eq!(
        (echo.code, echo.text(), echo.stderr),
        (0, "hello\n".into(), vec![])
    );
    assert_eq!(target.execute(["false"])?.code, 1);
    let cat = target.execute(["cat", "missing"])?;
    assert_eq!((cat.code, cat.text()), (1, String::new()));
    assert!(cat.stderr_text().contains("missing") && cat.success().is_err());
    for program in ["no-such-program", "-l"] {
        assert_eq!(target.execute([program])?.code, 127);
    }
    Ok(())
}

fn arguments_arrive_as_they_are(target: &Target) -> Result {
    let long = "long ".repeat(100);
    let arguments = [&AWKWARD[..], &["", &long]].concat();
    let printed = target.execute([&["printf", "[%s]"], &arguments[..]].concat())?;
    assert_eq!(printed.success()?, format!("[{}]", arguments.join("][")));
    assert!(target.execute(["echo", "a\0b"]).is_err());
    assert!(target.execute([""; 0]).is_err());
    Ok(())
}

fn paths_arrive_as_they_are(target: &Target) -> Result {
    let folder = tempdir()?;
    let mut names = vec!["-", "-rf 'a' \"b\" $(c) \\*é"];
    // A kernel's file system may take neither a long name nor a line break.
    let long = AWKWARD.concat();
    names.extend(
        target
            .has_capability(Capability::Shell)
            .then_some(long.as_str()),
    );
    for name in names {
        let (sent, back) = (folder.path().join(name), folder.path().join("back"));
        fs::write(&sent, name)?;
        target.upload(&sent, name)?;
        target.download(name, &back)?;
        assert_eq!(fs::read_to_string(back)?, name);
        target.execute(["rm", "--", name])?.success()?;
    }
    Ok(())
}

fn binary_files_round_trip(target: &Target) -> Result {
    // Each replaces a longer one.
    [3000, 176, 0]
        .into_iter()
        .try_for_each(|size| round_trip(target, size))?;
    let bytes: Vec<u8> = (0..=255).collect();
    let local = NamedTempFile::new()?;
    fs::write(&local, &bytes)?;
    target.upload(&local, "bytes")?;
    assert_eq!(target.execute(["cat", "bytes"])?.stdout, bytes);
    target.execute(["rm", "bytes", "noise"])?.success()?;
    Ok(())
}

fn a_hundred_megabytes_round_trip_in_bounded_memory(target: &Target) -> Result {
    round_trip(target, 100_000_000)?;
    target.execute(["rm", "noise"])?.success()?;
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes: u32 = peak
        .ok_or("no peak")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    assert!(kibibytes < 50_000, "this process took {kibibytes} KiB");
    Ok(())
}

fn round_trip(target: &Target, size: usize) -> Result {
    let mut block = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut block);
    // Each megabyte starts at another byte of the block, so that no two are alike.
    let pieces = (0..size).step_by(1_000_000).enumerate();
    let pieces = pieces.map(|(number, at)| &block[number..][..(size - at).min(1_000_000)]);
    let (mut sent, back) = (NamedTempFile::new()?, NamedTempFile::new()?);
    pieces.clone().try_for_each(|piece| sent.write_all(piece))?;
    target.upload(&sent, "noise")?;
    target.download("noise", &back)?;
    let mut back = File::open(&back)?;
    assert_eq!(back.metadata()?.len(), size as u64);
    for piece in pieces {
        let mut read = vec![0; piece.len()];
        back.read_exact(&mut read)?;
        assert!(read == piece, "the bytes differ");
    }
    Ok(())
}

fn a_failed_transfer_changes_nothing_here(target: &Target) -> Result {
    let folder = tempdir()?;
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    fs::write(&old, "precious")?;
    for local in [&old, &new] {
        let error = target.download("missing", local).unwrap_err().to_string();
        assert!(error.contains("cannot read missing"), "{error}");
    }
    assert_eq!(fs::read_to_string(&old)?, "precious");
    assert_eq!(fs::read_dir(&folder)?.count(), 1);
    assert!(target.upload(&new, "file").is_err());
    assert!(target.upload(&folder, "file").is_err());
    assert!(target.upload(&old, "").is_err());
    Ok(())
}

fn a_command_that_times_out_is_ended(target: &Target) -> Result {
    let error = target
        .execute_within(["sleep", "987"], SHORT)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("timed out") && error.contains("sleep"),
        "{error}"
    );
    assert_eq!(target.execute(["echo", "next"])?.success()?, "next\n");
    Ok(())
}

fn a_timeout_ends_the_commands_children(target: &Target) -> Result {
    let script = ["sh", "-c", "sleep 986 & echo $! >child; wait"];
    // On a slow machine the shell may not have got that far.
    for timeout in [SHORT, 4 * SHORT, 40 * SHORT] {
        target.execute_within(script, timeout).unwrap_err();
        if target.execute(["test", "-s", "child"])?.code == 0 {
            break;
        }
    }
    let wait = "pid=$(cat child) && rm child && while kill -0 $pid; do sleep 0.1; done";
    target.execute(["sh", "-c", wait])?.success()?;
    Ok(())
}

fn exit_codes_that_look_like_a_lost_target_are_exit_codes(target: &Target) -> Result {
    for (script, code) in [("exit 255", 255), ("exit 125", 125), ("kill -9 $$", 137)] {
        let output = target.execute(["sh", "-c", script])?;
        assert_eq!((output.code, output.stderr_text()), (code, String::new()));
    }
    Ok(())
}

fn an_uploaded_program_runs(target: &Target) -> Result {
    let program = NamedTempFile::new()?;
    fs::write(&program, "#!/bin/sh\necho ran; rm \"$0\"")?;
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
    target.upload(&program, "program")?;
    assert_eq!(target.execute(["./program"])?.success()?, "ran\n");
    Ok(())
}

fn restarts(target: &Target) -> Result {
    let has_shell = target.has_capability(Capability::Shell);
    let is_running = || target.execute(["sh", "-c", "ps | grep 'sleep 98[5]'"]);
    if has_shell {
        // It holds the command's output open, and is not waited for.
        target.execute(["sh", "-c", "sleep 985 &"])?.success()?;
        while is_running()?.code != 0 {}
    }
    target.restart()?;
    assert_eq!(target.execute(["echo", "back"])?.success()?, "back\n");
    assert!(!has_shell || is_running()?.code == 1);
    Ok(())
}

fn hands_out_the_sessions_that_it_claims(target: &Target) {
    let has = |capability| target.has_capability(capability);
    assert!(
        Capability::ALWAYS
            .iter()
            .all(|c| target.capabilities().contains(c))
    );
    assert_eq!(target.ssh().is_ok(), has(Capability::Ssh));
    assert_eq!(target.sftp().is_ok(), has(Capability::Sftp));
    assert_eq!(target.console().is_ok(), has(Capability::Console));
}

fn ssh_reuses_its_connection(target: &Target) -> Result {
    let ssh = target.ssh()?;
    let ports = ssh.execute("echo $SSH_CONNECTION")?.success()?;
    assert_eq!(ports.split(' ').count(), 4);
    let mut client = ssh.client("ssh");
    assert_eq!(
        client
            .args(["any", "echo $SSH_CONNECTION"])
            .output()?
            .stdout,
        ports.as_bytes()
    );
    Ok(())
}

fn sftp_takes_paths_as_they_are(target: &Target) -> Result {
    let (sftp, folder) = (target.sftp()?, tempdir()?);
    let name = &format!("-{}", AWKWARD.concat().replace('\n', ""));
    let (sent, back) = (folder.path().join(name), folder.path().join("back"));
    fs::write(&sent, name)?;
    sftp.put(&sent, name)?;
    assert_eq!(target.execute(["cat", "--", name])?.success()?, *name);
    sftp.get(name, &back)?;
    sftp.run("rm", &[name])?;
    assert!(sftp.get(name, &back).is_err());
    assert_eq!(fs::read_to_string(back)?, *name);
    Ok(())
}

fn the_console_shows_what_is_written_to_it(target: &Target) -> Result {
    let console = target.console()?;
    target
        .execute(["sh", "-c", "echo on the console >/dev/console"])?
        .success()?;
    console.expect("on the console", Duration::from_secs(60))?;
    assert!(console.expect("on the console", Duration::ZERO).is_err());
    assert!(target.take_log()?.contains("on the console"));
    Ok(())
}

fn main() -> ExitCode {
    use Capability::{Console, Sftp, Shell, Ssh};
    Suite::new([
        Test::new(gives_the_exit_code_and_both_streams),
        Test::new(arguments_arrive_as_they_are),
        Test::new(paths_arrive_as_they_are),
        Test::new(binary_files_round_trip),
        Test::new(a_hundred_megabytes_round_trip_in_bounded_memory).ignore("it needs the room"),
        Test::new(a_failed_transfer_changes_nothing_here),
        Test::new(a_command_that_times_out_is_ended),
        Test::new(a_timeout_ends_the_commands_children).requires([Shell]),
        Test::new(exit_codes_that_look_like_a_lost_target_are_exit_codes).requires([Shell]),
        Test::new(an_uploaded_program_runs).requires([Shell]),
        Test::new(restarts),
        Test::new(hands_out_the_sessions_that_it_claims),
        Test::new(ssh_reuses_its_connection).requires([Ssh]),
        Test::new(sftp_takes_paths_as_they_are).requires([Ssh, Sftp]),
        Test::new(the_console_shows_what_is_written_to_it).requires([Console, Shell]),
    ])
    .main()
}
