//! A device: a board or another emulator in QEMU's place.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kharness_protocol::request::BODY_OFFSET;
use tempfile::TempDir;

use super::Machine;
use super::command::CommandMachine;
use super::factory::{Choice, MakeMachine};
use super::serial::SerialMachine;
use super::user_command::UserCommand;
use crate::config::{DeviceOptions, Settings};
use crate::error::{Error, Result};
use crate::image::{Image, Kernel};
use crate::os::{self, Claim, Deadline, FileExt};

/// What the user's commands do to a device.
#[derive(Clone, Default)]
pub(crate) struct Commands {
    pub flash: Option<UserCommand>,
    pub reset: Option<UserCommand>,
    stop: Option<UserCommand>,
}

impl Commands {
    /// Writes `image` to the device, if there is a command for that.
    pub fn flash(&self, image: Option<&Path>) -> Result<()> {
        self.flash.iter().try_for_each(|flash| flash.run(image))
    }

    /// Its failure changes no verdict: the device may be off already.
    pub fn stop(&self, image: Option<&Path>) {
        self.stop.iter().for_each(|stop| stop.clean_up(image));
    }
}

#[derive(Clone)]
enum Console {
    Serial { port: PathBuf, baud: u32 },
    Command(UserCommand),
}

/// A device, as the flags and the settings describe it.
#[derive(Clone)]
pub struct Device {
    console: Option<Console>,
    pub(crate) commands: Commands,
}

impl DeviceOptions {
    /// Completes the flags from the settings file, whose commands run in its folder.
    pub fn or(&self, settings: &Settings) -> Result<Device> {
        let (file, folder) = (&settings.device, settings.folder());
        let command = |key, line: fn(&Self) -> &Option<String>| {
            let given = line(self).clone().map(|line| (line, Path::new(".")));
            let (line, folder) = given.or(line(file).clone().map(|line| (line, folder)))?;
            let folder = folder.to_owned();
            (!line.trim().is_empty()).then_some(UserCommand { key, line, folder })
        };
        let (chooser, folder) = match (&self.serial_port, &self.machine_command) {
            (None, None) => (file, folder),
            _ => (self, Path::new("")),
        };
        let console = match (&chooser.serial_port, &chooser.machine_command) {
            (Some(_), Some(_)) => {
                let cause = "both a serial port and a machine command are set up";
                return Err(Error::usage(
                    cause,
                    "choose with --serial-port or --machine-command",
                ));
            }
            (Some(port), None) => Some(Console::Serial {
                port: folder.join(port),
                baud: self.baud.or(file.baud).map_or(115_200, Into::into),
            }),
            (None, _) => command("machine_command", |o| &o.machine_command).map(Console::Command),
        };
        let commands = Commands {
            flash: command("flash_command", |options| &options.flash_command),
            reset: command("reset_command", |options| &options.reset_command),
            stop: command("stop_command", |options| &options.stop_command),
        };
        Ok(Device { console, commands })
    }
}

/// Makes machines on the device, if one is set up.
pub(super) fn if_chosen<'a>(choice: &Choice<'a, '_>) -> Option<MakeMachine<'a>> {
    let device = choice.device.filter(|device| device.is_chosen())?.clone();
    let (image, kernel) = (choice.image, choice.kernel);
    Some(Box::new(move || {
        device.machine(Some(ImageCopy::of(image, kernel)?))
    }))
}

impl Device {
    /// Whether there is one. If not, QEMU is the machine.
    pub fn is_chosen(&self) -> bool {
        self.console.is_some()
    }

    /// Whether it is a board, which runs whether we have started it or not.
    pub(crate) fn is_board(&self) -> bool {
        matches!(self.console, Some(Console::Serial { .. }))
    }

    /// The device as a machine that boots `copy`, or with none whatever it holds.
    pub fn machine(&self, copy: Option<ImageCopy>) -> Result<Box<dyn Machine>> {
        let commands = self.commands.clone();
        let lacks = |what, help| Err(Error::usage(format!("the board has no {what}"), help));
        match &self.console {
            Some(Console::Command(run)) => {
                Ok(Box::new(CommandMachine::new(run.clone(), commands, copy)))
            }
            // Or the verdict would be that of whatever the board held before.
            Some(_) if copy.is_some() && commands.flash.is_none() => lacks(
                "flash command",
                "give a --flash-command that writes the file $KHARNESS_IMAGE to it",
            ),
            Some(_) if commands.flash.is_none() && commands.reset.is_none() => {
                lacks("reset command", "give a --reset-command")
            }
            Some(Console::Serial { port, baud }) => {
                Ok(Box::new(SerialMachine::new(port, *baud, commands, copy)))
            }
            None => lacks("console", "give a --serial-port or a --machine-command"),
        }
    }
}

/// Waits until no other run has the board or host of this name, as one may under nextest or Bazel.
pub(crate) fn take_turn(name: &str) -> Result<Claim> {
    let deadline = Deadline::after(Duration::from_secs(3600));
    loop {
        match Claim::take(name) {
            Some(claim) => return Ok(claim),
            None => std::thread::sleep(deadline.tick(format_args!("another run to leave {name}"))?),
        }
    }
}

/// The copy of an image that holds the request. It has a real path and the image's own name, since
/// a flash tool goes by the extension and a hypervisor hands the path to a daemon.
pub struct ImageCopy {
    original: PathBuf,
    /// Opens the image, which has no name if a command made it for this run.
    contents: PathBuf,
    /// The offsets of the request block.
    blocks: Vec<u64>,
    path: PathBuf,
    _folder: TempDir,
}

impl ImageCopy {
    /// A place for a copy of `image`, which holds `kernel` if it is ours.
    pub fn of(image: &Image, kernel: Option<&Kernel>) -> Result<Self> {
        let original = &image.path;
        let folder =
            TempDir::with_prefix("kharness-image-").map_err(|e| cannot_copy(original, e))?;
        let path = std::path::absolute(folder.path()).map_err(|e| cannot_copy(original, e))?;
        Ok(Self {
            original: original.to_owned(),
            contents: os::path_of(&image.file),
            blocks: kernel.map_or_else(Vec::new, |kernel| kernel.blocks.clone()),
            path: path.join(original.file_name().unwrap_or("image".as_ref())),
            _folder: folder,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn write(&self, request: &[u8]) -> Result<()> {
        let copy = || {
            let original = File::open(&self.contents)?;
            let copy = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(true)
                .open(&self.path)?;
            crate::disk::copy_sparse(&original, &copy)?;
            // A simulator's image is a program.
            os::set_mode(&copy, os::mode_of(&original.metadata()?) | 0o600)?;
            let mut bodies = self.blocks.iter().map(|block| block + BODY_OFFSET as u64);
            bodies.try_for_each(|offset| copy.write_all_at(request, offset))
        };
        copy().map_err(|error| cannot_copy(&self.original, error))
    }
}

fn cannot_copy(image: &Path, error: std::io::Error) -> Error {
    let cause = format!("cannot copy {}: {error}", image.display());
    Error::cannot_run(cause, "check the path, and that TMPDIR has room")
}
