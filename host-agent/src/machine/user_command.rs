//! A shell command of the user's that flashes, resets or runs a device.
//!
//! Its text is never shown, since it may hold a password.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::os::{Deadline, output_of};

/// How long flashing or resetting may take.
const TIMEOUT: Duration = Duration::from_secs(600);

/// A line for `sh`.
#[derive(Clone)]
pub struct UserCommand {
    /// Its key in the settings.
    pub(super) key: &'static str,
    pub(super) line: String,
    pub(super) folder: PathBuf,
}

impl UserCommand {
    /// The shell that runs it, with `image` in `$KHARNESS_IMAGE`.
    pub(super) fn shell(&self, image: Option<&Path>) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(&self.line).current_dir(&self.folder);
        shell.envs(image.map(|image| ("KHARNESS_IMAGE", image)));
        shell
    }

    /// Runs it to its end, even after Ctrl-C, and whatever comes of it.
    pub(super) fn clean_up(&self, image: Option<&Path>) {
        let deadline = Deadline::despite_interrupts(TIMEOUT / 10);
        let _ = output_of(&mut self.shell(image), deadline);
    }

    /// Runs it to its end.
    pub fn run(&self, image: Option<&Path>) -> Result<()> {
        let output = output_of(&mut self.shell(image), Deadline::after(TIMEOUT))?;
        if output.code == 0 {
            return Ok(());
        }
        let cause = format!("{} exited with code {}", self.key, output.code);
        let help = "check that the device is connected, and try the command by hand";
        Err(Error::cannot_run(cause, help).with_detail(&output.clipped_text()))
    }
}
