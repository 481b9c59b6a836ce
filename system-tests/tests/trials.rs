//! System tests that misbehave, for the end-to-end tests of the runner. They need a target that
//! kharness itself starts.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use kharness_host::system::{Capability, Plugin, Result, Suite, Target, Test, clap};

mod verdicts {
    use super::*;

    pub fn passes(_: &Target) {
        println!("=== 9 tests passed, 0 failed <b>");
        let caught = std::panic::catch_unwind(|| panic!("on purpose"));
        assert!(caught.is_err());
    }

    pub fn panics(target: &Target) -> Result {
        assert_eq!(target.execute(["echo", "left"])?.text(), "right");
        Ok(())
    }

    pub fn returns_an_error(target: &Target) -> Result {
        target.execute(["false"])?.success()?;
        Ok(())
    }

    pub fn panics_on_another_thread(_: &Target) {
        let _ = std::thread::spawn(|| panic!("unheeded")).join();
    }

    pub fn hangs(_: &Target) {
        println!("hanging");
        loop {
            std::thread::park();
        }
    }

    pub fn shows_a_secret(target: &Target) -> Result {
        let secret = std::env::var("LAB_TOKEN")?;
        assert_eq!(target.execute(["echo", &secret])?.text(), "");
        Ok(())
    }
}

mod state {
    use super::*;

    pub fn leaves_a_file(target: &Target) -> Result {
        Ok(target.upload(std::env::temp_dir().join("litter"), "litter")?)
    }

    pub fn finds_no_file(target: &Target) -> Result {
        assert_eq!(target.execute(["cat", "litter"])?.code, 1);
        Ok(())
    }
}

fn waits(target: &Target) -> Result {
    println!("waiting");
    target.execute(["sleep", "600"])?;
    Ok(())
}

fn revives(target: &Target) -> Result {
    target.execute(["poweroff", "-f"]).unwrap_err();
    target.execute(["true"]).unwrap_err();
    target.restart()?;
    target.execute(["true"])?.success()?;
    Ok(())
}

fn exits(_: &Target) {
    std::process::exit(0);
}

fn aborts(_: &Target) {
    std::process::abort();
}

fn logs(target: &Target) -> Result {
    let script = "echo from the target$((6 * 7)) >/proc/1/fd/1; sleep 0.5";
    target.execute(["sh", "-c", script])?.success()?;
    Ok(())
}

macro_rules! announcer {
    ($name:ident) => {
        #[derive(clap::Args)]
        struct $name {}

        impl Plugin for $name {
            fn before(&mut self, _: &Target, log: &mut dyn Write) -> Result {
                Ok(writeln!(log, "{} starts", stringify!($name))?)
            }

            fn after(&mut self, _: &Target, log: &mut dyn Write) -> Result {
                Ok(writeln!(log, "{} ends", stringify!($name))?)
            }
        }
    };
}

announcer!(A);
announcer!(B);

#[derive(clap::Args)]
struct Broken {}

impl Plugin for Broken {
    fn before(&mut self, _: &Target, _: &mut dyn Write) -> Result {
        Err("it is broken".into())
    }
}

fn main() -> ExitCode {
    let needs = [
        Capability::Sftp,
        Capability::Exec,
        Capability::Custom("gpio"),
    ];
    Suite::new([
        Test::new(verdicts::panics),
        Test::new(verdicts::returns_an_error),
        Test::new(verdicts::panics_on_another_thread),
        Test::new(verdicts::hangs).timeout(Duration::from_millis(200)),
        Test::new(verdicts::shows_a_secret),
        Test::new(verdicts::passes),
        Test::new(exits).named("verdicts::lacks").requires(needs),
        Test::new(exits)
            .named("verdicts::ignored")
            .ignore("not today"),
        Test::new(state::leaves_a_file),
        Test::new(state::finds_no_file),
        Test::new(revives).ignore("it turns the power off"),
        Test::new(waits),
        Test::new(verdicts::hangs).named("parks"),
        Test::new(exits),
        Test::new(aborts),
        Test::new(logs),
    ])
    .plugin::<A>("a")
    .plugin::<B>("b")
    .plugin::<Broken>("broken")
    .main()
}
