//! A kharness kernel: its commands and files, over the serial line.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kharness_protocol::boot_conf;
use kharness_protocol::remote::{CHUNK, MAX_WORDS, State, Verb};

use super::rpc_client::RpcClient;
use super::{Backend, Capability, Console, Deadline, Launcher, Streams, Upload, file_refused};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::image::{self, Bootable};
use crate::machine::device::Device;
use crate::machine::factory::MachineFactory;
use crate::os::transfer_error;

/// Boots one image, in QEMU or on the device.
pub(super) struct Kernel {
    path: PathBuf,
    device: Device,
    settings: Settings,
}

impl Kernel {
    pub fn new(path: &Path, device: &Device, settings: &Settings) -> Self {
        Self {
            path: path.to_owned(),
            device: device.clone(),
            settings: settings.clone(),
        }
    }
}

impl Launcher for Kernel {
    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Console]
    }

    fn launch(&mut self, deadline: Deadline) -> Result<Box<dyn Backend>> {
        // A machine borrows these, and goes from thread to thread. A run launches only one: later
        // tests get it reset.
        let files = Bootable::prepare(&self.path, &self.settings, &Default::default())?;
        let files: &Bootable = Box::leak(Box::new(files));
        let not_ours = || files.image.not_ours("it cannot be a target");
        let kernel: &image::Kernel = Box::leak(Box::new(files.kernel()?.ok_or_else(not_ours)?));
        let (device, keys) = (Some(&self.device), vec![(boot_conf::SUITE, String::new())]);
        let machines =
            MachineFactory::new(&files.image, Some(kernel), &self.settings, device, keys)?;
        let machine = Box::leak(Box::new(machines)).machine()?;
        Ok(Box::new(Running(RpcClient::start(
            machine, kernel, deadline,
        )?)))
    }
}

struct Running(RpcClient);

impl Running {
    /// Sends a command or a path, with `last` for its last piece.
    fn send_words(
        &mut self,
        words: &str,
        last: fn(u16) -> Verb,
        what: &str,
        deadline: Deadline,
    ) -> Result<(State, Vec<u8>)> {
        if words.len() > MAX_WORDS {
            let cause = format!("a kernel takes {MAX_WORDS} bytes of command or path at most");
            return Err(Error::usage(cause, "upload long data as a file"));
        }
        let (words, mut at) = (words.as_bytes(), 0);
        while words.len() - at > CHUNK {
            self.0.call(
                Verb::Words(at as u16),
                &words[at..][..CHUNK],
                what,
                deadline,
            )?;
            at += CHUNK;
        }
        self.0.call(last(at as u16), &words[at..], what, deadline)
    }

    fn file_call(
        &mut self,
        verb: Verb,
        bytes: &[u8],
        path: &str,
        deadline: Deadline,
    ) -> Result<Vec<u8>> {
        // No hook should take that long for a few bytes, and a transfer has no limit of its own.
        let deadline = deadline.within(Duration::from_secs(60));
        match self
            .0
            .call(verb, bytes, &format!("the transfer of {path}"), deadline)?
        {
            (State::Done, bytes) => Ok(bytes),
            (_, why) => {
                let verb = if matches!(verb, Verb::Read(_)) {
                    "read"
                } else {
                    "write"
                };
                Err(file_refused(verb, path, String::from_utf8_lossy(&why)))
            }
        }
    }

    fn select(&mut self, path: &str, deadline: Deadline) -> Result<()> {
        let deadline = deadline.within(Duration::from_secs(60));
        self.send_words(path, Verb::Words, "the kernel", deadline)
            .map(drop)
    }
}

impl Backend for Running {
    fn execute(&mut self, words: &[&str], streams: Streams, deadline: Deadline) -> Result<i32> {
        let what = format!("`{}`", words[0]);
        let mut reply = self.send_words(&words.join("\0"), Verb::Execute, &what, deadline)?;
        while let (State::Printed { is_stderr, code }, bytes) = reply {
            match is_stderr {
                true => streams.stderr.write_all(&bytes).map_err(transfer_error)?,
                false => streams.stdout.write_all(&bytes).map_err(transfer_error)?,
            }
            if let Some(code) = code {
                return Ok(code);
            }
            reply = self.0.call(Verb::Continue, &[], &what, deadline)?;
        }
        let cause = format!("the kernel gave no exit code for {what}");
        Err(Error::cannot_run(
            cause,
            "build it with this version of kharness",
        ))
    }

    fn write_file(&mut self, path: &str, file: Upload, deadline: Deadline) -> Result<()> {
        self.select(path, deadline)?;
        self.file_call(Verb::Create, &[], path, deadline)?;
        let (mut offset, mut chunk) = (0, Vec::new());
        while (&mut *file.content)
            .take(CHUNK as u64)
            .read_to_end(&mut chunk)
            .map_err(transfer_error)?
            > 0
        {
            self.file_call(Verb::Write(offset), &chunk, path, deadline)?;
            offset += chunk.len() as u64;
            chunk.clear();
        }
        Ok(())
    }

    fn read_file(&mut self, path: &str, content: &mut dyn Write, deadline: Deadline) -> Result<()> {
        self.select(path, deadline)?;
        let mut offset = 0;
        loop {
            let chunk = self.file_call(Verb::Read(offset), &[], path, deadline)?;
            if chunk.is_empty() {
                return Ok(());
            }
            content.write_all(&chunk).map_err(transfer_error)?;
            offset += chunk.len() as u64;
        }
    }

    fn restart(&mut self, deadline: Deadline) -> Result<()> {
        self.0.restart(deadline, true)
    }

    fn refresh(&mut self, deadline: Deadline) -> Result<bool> {
        self.0.restart(deadline, false).map(|()| true)
    }

    fn take_log(&mut self, _: Deadline) -> Result<String> {
        Ok(self.0.console.take_log())
    }

    fn console(&mut self) -> Option<Console> {
        Some(self.0.console.clone())
    }
}
