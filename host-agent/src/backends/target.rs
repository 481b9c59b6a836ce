//! The [`Target`] that a test holds: a backend, with time limits, checked arguments and a log.

use std::any::Any;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;

use super::{
    Backend, Capability, Console, Deadline, EXECUTE_TIMEOUT, Launcher, Output, Sftp, Ssh, Streams,
    local_file, lock,
};
use crate::error::{Error, Result};
use crate::shell;

/// A running target. It takes one operation at a time, from any thread, and is torn down when the
/// last clone is dropped.
#[derive(Clone)]
pub struct Target {
    /// Empty once the runner has taken it back, which it can do from a test that hangs.
    backend: Arc<Mutex<Option<Box<dyn Backend>>>>,
    capabilities: BTreeSet<Capability>,
    boot_timeout: Duration,
    /// The end of the test, which no operation outlasts.
    pub(crate) deadline: Deadline,
    /// The file that each operation and its output are written to.
    pub(crate) test_log: Option<Arc<File>>,
}

/// Refreshes `used`, or else drops it, since its successor may need its port, and starts another.
pub(crate) fn fresh_backend(
    launcher: &mut dyn Launcher,
    used: Option<Box<dyn Backend>>,
    boot_timeout: Duration,
) -> Result<Box<dyn Backend>> {
    if let Some(mut used) = used
        && used.refresh(Deadline::after(boot_timeout))?
    {
        return Ok(used);
    }
    launcher.launch(Deadline::after(boot_timeout))
}

impl Target {
    /// Starts a target, or takes an existing host as it is. A restart may take `boot_timeout` too.
    pub(crate) fn attach(launcher: &mut dyn Launcher, boot_timeout: Duration) -> Result<Self> {
        let backend = launcher.attach(Deadline::after(boot_timeout))?;
        Ok(Self::new(backend, launcher, boot_timeout))
    }

    /// A fresh target in place of this one, by the quickest way that there is.
    pub(crate) fn renew(self, launcher: &mut dyn Launcher) -> Result<Self> {
        let used = self.take_back(Deadline::never())?;
        let backend = fresh_backend(launcher, used, self.boot_timeout)?;
        Ok(Self::new(backend, launcher, self.boot_timeout))
    }

    pub(crate) fn new(
        backend: Box<dyn Backend>,
        launcher: &dyn Launcher,
        boot_timeout: Duration,
    ) -> Self {
        Self {
            backend: Arc::new(Mutex::new(Some(backend))),
            capabilities: Self::capabilities_of(launcher),
            boot_timeout,
            deadline: Deadline::never(),
            test_log: None,
        }
    }

    pub(crate) fn capabilities_of(launcher: &dyn Launcher) -> BTreeSet<Capability> {
        let all = Capability::ALWAYS.into_iter();
        all.chain(launcher.capabilities()).collect()
    }

    /// Takes the backend from every clone, once the operation that is under way has ended.
    pub(crate) fn take_back(&self, deadline: Deadline) -> Result<Option<Box<dyn Backend>>> {
        let mut taken = None;
        deadline.wait_for("the target to finish an operation", || {
            match self.backend.try_lock() {
                Ok(mut slot) => taken = slot.take(),
                // It panicked in the middle of something, so it serves no further test.
                Err(TryLockError::Poisoned(slot)) => drop(slot.into_inner().take()),
                Err(TryLockError::WouldBlock) => return Ok(false),
            }
            Ok(true)
        })?;
        Ok(taken)
    }

    /// Runs a program, without a shell, for up to [`EXECUTE_TIMEOUT`].
    ///
    /// # Errors
    /// The time ran out or the target went away. An exit code other than 0 is no error.
    pub fn execute(&self, words: impl IntoIterator<Item: AsRef<str>>) -> Result<Output> {
        self.execute_within(words, EXECUTE_TIMEOUT)
    }

    /// [`Self::execute`] with a time limit of its own.
    pub fn execute_within(
        &self,
        words: impl IntoIterator<Item: AsRef<str>>,
        timeout: Duration,
    ) -> Result<Output> {
        let mut output = Output::default();
        let ended = output.fill(|streams| self.stream(words, streams, timeout));
        if self.test_log.is_some() {
            self.log(&output.clipped_text());
            if output.code != 0 {
                self.log(&format!("(exit code {})", output.code));
            }
        }
        ended.map(|()| output)
    }

    /// [`Self::execute_within`] for output of any size: it goes to `streams` as it comes.
    pub fn stream(
        &self,
        words: impl IntoIterator<Item: AsRef<str>>,
        streams: Streams,
        timeout: Duration,
    ) -> Result<i32> {
        let words: Vec<_> = words.into_iter().collect();
        let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
        if words.first().is_none_or(|program| program.is_empty()) {
            let help = "give a program, then each argument as a word of its own";
            return Err(Error::usage("the command is empty", help));
        }
        self.operate("$", &words, |backend| {
            backend.execute(&words, streams, self.deadline.within(timeout))
        })
    }

    /// Copies a local file to the target. A program stays executable.
    pub fn upload(&self, local: impl AsRef<Path>, remote: &str) -> Result<()> {
        let local = local.as_ref();
        self.operate("upload", &[&local.to_string_lossy(), remote], |backend| {
            local_file::read(local, |file| {
                backend.write_file(remote, file, self.deadline)
            })
        })
    }

    /// Copies a file from the target. If that fails, the local file stays as it was.
    pub fn download(&self, remote: &str, local: impl AsRef<Path>) -> Result<()> {
        let local = local.as_ref();
        self.operate("download", &[remote, &local.to_string_lossy()], |backend| {
            local_file::replace(local, |file| backend.read_file(remote, file, self.deadline))
        })
    }

    /// Restarts the target, or revives one that has died, and waits until it takes commands.
    pub fn restart(&self) -> Result<()> {
        let deadline = self.deadline.within(self.boot_timeout);
        self.operate("restart", &[], |backend| backend.restart(deadline))
    }

    /// All that the target can do.
    pub fn capabilities(&self) -> &BTreeSet<Capability> {
        &self.capabilities
    }

    /// Whether the target can do this.
    pub fn has_capability(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// The SSH session of a target that has [`Capability::Ssh`].
    pub fn ssh(&self) -> Result<Ssh> {
        let mut ssh = self.session(Capability::Ssh, |backend| backend.ssh())?;
        ssh.deadline = self.deadline;
        Ok(ssh)
    }

    /// The SFTP session of a target that has [`Capability::Sftp`].
    pub fn sftp(&self) -> Result<Sftp> {
        self.session(Capability::Sftp, |_| Some(()))?;
        self.ssh().map(Sftp)
    }

    /// The console of a target that has [`Capability::Console`].
    pub fn console(&self) -> Result<Console> {
        let mut console = self.session(Capability::Console, |backend| backend.console())?;
        console.deadline = self.deadline;
        Ok(console)
    }

    /// What the target has logged since the last call: its console, a container's own output, or
    /// else `dmesg`.
    pub fn take_log(&self) -> Result<String> {
        self.with_backend(|backend| backend.take_log(self.deadline))
    }

    /// Calls `action` on the backend, for a test that needs the methods of a custom target.
    pub fn with<B: Backend, T>(&self, action: impl FnOnce(&mut B) -> T) -> Result<T> {
        self.with_backend(|backend| match (backend as &mut dyn Any).downcast_mut() {
            Some(backend) => Ok(action(backend)),
            None => Err(Error::usage(
                format!("the target is no {}", std::any::type_name::<B>()),
                "let the test require a custom capability that only this target has",
            )),
        })
    }

    fn session<T>(
        &self,
        capability: Capability,
        get: impl FnOnce(&mut dyn Backend) -> Option<T>,
    ) -> Result<T> {
        let session = self.with_backend(|backend| Ok(get(backend)))?;
        session
            .filter(|_| self.has_capability(capability))
            .ok_or_else(|| {
                let help = "let the test require it, or ask `has_capability` first";
                Error::usage(format!("the target lacks `{capability}`"), help)
            })
    }

    fn operate<T>(
        &self,
        verb: &str,
        words: &[&str],
        action: impl FnOnce(&mut dyn Backend) -> Result<T>,
    ) -> Result<T> {
        if let Some(word) = words.iter().find(|word| word.contains('\0')) {
            let cause = format!("{word:?} holds a NUL, which no argument or path can");
            return Err(Error::usage(cause, "send such data as a file"));
        }
        self.log(format!("{verb} {}", shell::join(words)).trim_end());
        self.with_backend(action)
    }

    fn with_backend<T>(&self, action: impl FnOnce(&mut dyn Backend) -> Result<T>) -> Result<T> {
        self.deadline.tick("the test")?;
        match lock(&self.backend).as_deref_mut() {
            Some(backend) => action(backend),
            None => Err(Error::usage(
                "this target's test has ended",
                "do not keep a target beyond its test",
            )),
        }
    }

    fn log(&self, text: &str) {
        if let (Some(mut test_log), false) = (self.test_log.as_deref(), text.is_empty()) {
            let end = if text.ends_with('\n') { "" } else { "\n" };
            let _ = test_log.write_all([text, end].concat().as_bytes());
        }
    }
}
