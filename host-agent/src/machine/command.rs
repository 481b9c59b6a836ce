//! Any emulator or hypervisor, as a command of the user's whose input and output are the console.

use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::device::{Commands, ImageCopy};
use super::user_command::UserCommand;
use super::{Machine, Reading, Stop};
use crate::error::{Error, Result};
use crate::os::{Capture, Child, start_error};

/// How much of the end of its standard error is shown.
const STDERR_SHOWN: u64 = 4096;

enum Source {
    Line(UserCommand),
    /// A command that holds open files, and so can be run only once.
    Once(Option<Command>),
}

pub(crate) struct CommandMachine {
    source: Source,
    commands: Commands,
    image: Option<ImageCopy>,
    /// The request in the copy of the image.
    flashed: Option<Vec<u8>>,
    /// The process, and its standard error.
    running: Option<(Child, std::fs::File)>,
}

impl CommandMachine {
    pub fn new(run: UserCommand, commands: Commands, image: Option<ImageCopy>) -> Self {
        Self::of(Source::Line(run), commands, image)
    }

    /// A machine that its owner resets by other means.
    pub fn once(command: Command) -> Self {
        Self::of(Source::Once(Some(command)), Commands::default(), None)
    }

    fn of(source: Source, commands: Commands, image: Option<ImageCopy>) -> Self {
        Self {
            source,
            commands,
            image,
            flashed: None,
            running: None,
        }
    }

    fn image(&self) -> Option<&Path> {
        self.image.as_ref().map(ImageCopy::path)
    }

    fn stop(&mut self) {
        if self.running.take().is_some() {
            self.commands.stop(self.image());
        }
    }

    fn spawn(&mut self) -> Result<()> {
        let command = match &mut self.source {
            Source::Line(line) => Some(line.shell(self.image.as_ref().map(ImageCopy::path))),
            Source::Once(command) => command.take(),
        };
        let Some(mut command) = command else {
            return Ok(());
        };
        let program = command.get_program().to_owned();
        let spawned = tempfile::tempfile().and_then(|stderr| {
            command.stdin(Stdio::piped()).stderr(stderr.try_clone()?);
            Ok((Child::spawn(command, Capture::Stdout)?, stderr))
        });
        self.running = Some(spawned.map_err(|error| start_error(&program, &error))?);
        Ok(())
    }
}

fn failed(error: io::Error) -> Error {
    Error::cannot_run(
        format!("cannot read the machine's console: {error}"),
        "try its command by hand",
    )
}

impl Machine for CommandMachine {
    fn start(&mut self, request: &[u8]) -> Result<()> {
        if self.flashed.as_deref() == Some(request) {
            return self.reset();
        }
        self.flashed = Some(request.to_vec());
        self.stop();
        self.image
            .iter()
            .try_for_each(|image| image.write(request))?;
        self.commands.flash(self.image())?;
        self.spawn()
    }

    fn reset(&mut self) -> Result<()> {
        self.stop();
        self.commands
            .reset
            .iter()
            .try_for_each(|reset| reset.run(self.image()))?;
        self.spawn()
    }

    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<Reading> {
        match &mut self.running {
            Some((child, _)) => Ok(child.read(buffer, timeout).map_err(failed)?.into()),
            None => Ok(Reading::Stopped(Stop::PoweredOff)),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.running
            .iter_mut()
            .for_each(|(child, _)| child.write(bytes));
        Ok(())
    }

    fn stderr(&mut self) -> String {
        let mut text = Vec::new();
        if let Some((_, file)) = &mut self.running {
            let start = file
                .metadata()
                .map_or(0, |file| file.len().saturating_sub(STDERR_SHOWN));
            let _ = file
                .seek(io::SeekFrom::Start(start))
                .and_then(|_| file.read_to_end(&mut text));
        }
        String::from_utf8_lossy(&text).into_owned()
    }
}

impl Drop for CommandMachine {
    fn drop(&mut self) {
        self.stop();
    }
}
