//! A program that runs in the background for as long as a target does, such as an SSH connection.

use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::spawn::ProcessGroup;
use super::{Capture, Child, Reading, start_error};
use crate::clipped::Clipped;
use crate::error::Result;

/// A running program whose output is collected. Its standard input stays open until it is dropped.
pub struct BackgroundProgram {
    group: Option<ProcessGroup>,
    output: Arc<Mutex<Clipped>>,
    /// Starts the program and reads it to its end. A child dies with the thread that spawned it,
    /// and the caller's thread may end first.
    reader: Option<JoinHandle<()>>,
}

impl BackgroundProgram {
    /// Starts `command`.
    pub fn start(mut command: Command) -> Result<Self> {
        let output = Arc::<Mutex<Clipped>>::default();
        let (collected, (report, started)) = (Arc::clone(&output), mpsc::channel());
        let reader = Some(thread::spawn(move || {
            let mut child = match Child::spawn(command.stdin(Stdio::piped()), Capture::Merged) {
                Ok(child) => child,
                Err(e) => return drop(report.send(Err(start_error(command.get_program(), &e)))),
            };
            child.spares_descendants = true;
            let _ = report.send(Ok(child.group.take()));
            let buffer = &mut [0; 4096];
            loop {
                match child.read(buffer, Duration::MAX) {
                    Ok(Reading::Bytes(count)) => collected.lock().unwrap().push(&buffer[..count]),
                    Ok(Reading::Quiet) => {}
                    Ok(Reading::Ended(_)) | Err(_) => break,
                }
            }
        }));
        let group = started.recv().expect("the thread reports first")?;
        Ok(Self {
            group,
            output,
            reader,
        })
    }

    /// Whether it has ended, or was stopped.
    pub fn has_ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// What it has printed since the last call.
    pub fn take_output(&self) -> String {
        self.output.lock().unwrap().take()
    }

    /// Kills it and its descendants, and gives the rest of what it has printed.
    pub fn stop(&mut self) -> String {
        self.group = None;
        let _ = self.reader.take().map(JoinHandle::join);
        self.take_output()
    }
}

impl Drop for BackgroundProgram {
    fn drop(&mut self) {
        self.stop();
    }
}
