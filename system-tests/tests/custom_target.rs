//! A kind of target and a plugin, both defined in the test program itself.
//!
//! `cargo test --test custom_target -- --target folder --plugin seed --seed-file Cargo.toml`

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use kharness_host::error::{self, Error};
use kharness_host::system::{Capability, Plugin, Result, Suite, Target, Test, clap};
use kharness_host::target::{Backend, Deadline, Launcher, Streams, Upload, run_program};
use tempfile::TempDir;

/// What only our target can do.
const COUNTS_BOOTS: Capability = Capability::Custom("counts_boots");

#[derive(clap::Args)]
struct Folders {
    /// Where the `folder` target makes its folders
    #[arg(long, env = "FOLDER_PARENT", default_value_os_t = std::env::temp_dir())]
    folder_parent: PathBuf,
}

impl Launcher for Folders {
    fn capabilities(&self) -> Vec<Capability> {
        vec![COUNTS_BOOTS]
    }

    fn launch(&mut self, _: Deadline) -> error::Result<Box<dyn Backend>> {
        let root = TempDir::new_in(&self.folder_parent).map_err(failed)?;
        Ok(Box::new(Folder { root, boots: 1 }))
    }
}

/// Runs commands on this machine, in a folder that goes when the target is dropped.
struct Folder {
    root: TempDir,
    boots: u32,
}

impl Backend for Folder {
    fn execute(
        &mut self,
        words: &[&str],
        streams: Streams,
        deadline: Deadline,
    ) -> error::Result<i32> {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&self.root);
        run_program(&mut command, &mut io::empty(), streams, deadline)
    }

    fn write_file(&mut self, path: &str, upload: Upload, _: Deadline) -> error::Result<()> {
        let mut file = File::create(self.root.path().join(path)).map_err(failed)?;
        io::copy(upload.content, &mut file)
            .map(drop)
            .map_err(failed)
    }

    fn read_file(&mut self, path: &str, content: &mut dyn Write, _: Deadline) -> error::Result<()> {
        let mut file = File::open(self.root.path().join(path)).map_err(failed)?;
        io::copy(&mut file, content).map(drop).map_err(failed)
    }

    fn restart(&mut self, _: Deadline) -> error::Result<()> {
        self.boots += 1;
        Ok(())
    }
}

fn failed(error: io::Error) -> Error {
    Error::cannot_run(error, "check the path")
}

#[derive(clap::Args)]
struct Seed {
    /// The file that the `seed` plugin puts on the target before each test
    #[arg(long, env = "SEED_FILE")]
    seed_file: Option<PathBuf>,
}

impl Plugin for Seed {
    fn before(&mut self, target: &Target, log: &mut dyn Write) -> Result {
        let file = self.seed_file.as_ref().ok_or("--seed-file is missing")?;
        target.upload(file, "seed")?;
        writeln!(log, "seeded {} bytes", fs::metadata(file)?.len())?;
        Ok(())
    }
}

fn runs_on_any_target(target: &Target) -> Result {
    assert_eq!(target.execute(["echo", "hello"])?.success()?, "hello\n");
    Ok(())
}

fn finds_the_seed(target: &Target) -> Result {
    assert_ne!(target.execute(["cat", "seed"])?.success()?, "");
    Ok(())
}

fn a_restart_is_counted(target: &Target) -> Result {
    let boots = || target.with(|folder: &mut Folder| folder.boots);
    let before = boots()?;
    target.restart()?;
    assert_eq!(boots()?, before + 1);
    Ok(())
}

fn main() -> ExitCode {
    Suite::new([
        Test::new(runs_on_any_target),
        Test::new(finds_the_seed),
        Test::new(a_restart_is_counted).requires([COUNTS_BOOTS]),
    ])
    .target::<Folders>("folder")
    .plugin::<Seed>("seed")
    .main()
}
