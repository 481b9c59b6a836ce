//! System tests of the example kernel, which has no network stack: see its `remote` module.
//!
//! `make build && cargo test --test example_kernel`

use std::process::ExitCode;
use std::time::Duration;

use kharness_host::system::{Capability, Result, Suite, Target, Test};
use tempfile::NamedTempFile;

fn upload(target: &Target, name: &str, bytes: &[u8]) -> Result {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    Ok(target.upload(&file, name)?)
}

fn free_frames(target: &Target) -> Result<usize> {
    Ok(target.execute(["free"])?.success()?.trim().parse()?)
}

fn a_removed_file_gives_its_frames_back(target: &Target) -> Result {
    let before = free_frames(target)?;
    upload(target, "pages", &[7; 3 * 4096])?;
    assert_eq!(free_frames(target)?, before - 3);
    let error = target.execute(["check-no-files"]).unwrap_err().to_string();
    assert!(error.contains("Ok(1)"), "{error}");
    target.execute(["rm", "pages"])?.success()?;
    target.execute(["check-no-files"])?.success()?;
    assert_eq!(free_frames(target)?, before);
    Ok(())
}

fn a_pipe_carries_more_than_it_holds(target: &Target) -> Result {
    let text = "0123456789".repeat(50);
    assert_eq!(target.execute(["pipe", &text])?.success()?, text);
    Ok(())
}

fn the_log_reaches_the_console(target: &Target) -> Result {
    target.execute(["logger", "hello"])?.success()?;
    target
        .console()?
        .expect("[user] hello", Duration::from_secs(10))?;
    Ok(())
}

fn it_boots_afresh_after_a_panic(target: &Target) -> Result {
    upload(target, "note", b"kept in RAM")?;
    let error = target
        .execute(["panic", "on purpose"])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("on purpose") && error.contains("remote.rs"),
        "{error}"
    );
    target.restart()?;
    assert_eq!(target.execute(["cat", "note"])?.code, 1);
    Ok(())
}

fn main() -> ExitCode {
    Suite::new([
        Test::new(a_removed_file_gives_its_frames_back),
        Test::new(a_pipe_carries_more_than_it_holds),
        Test::new(the_log_reaches_the_console).requires([Capability::Console]),
        Test::new(it_boots_afresh_after_a_panic),
    ])
    .main()
}
