//! A target that is reached over SSH: an existing host, or one whose machine we start.

use std::io::Write;
use std::time::{Duration, Instant};

use super::ssh_connection::{Connection, Login, LoginError};
use super::{Backend, Capability, Console, Deadline, Launcher, Output, Sftp, Ssh, Streams, Upload};
use crate::error::{Error, Result};
use crate::machine::device::{Device, take_turn};
use crate::machine::user_command::UserCommand;
use crate::os::Claim;

/// Logs in to one host.
pub(super) struct SshHost {
    pub login: Login,
    pub has_sftp: bool,
    /// Where the host's console is, and how it is reset.
    pub device: Device,
}

impl SshHost {
    fn log_in(&self, console: Option<Console>, deadline: Deadline) -> Result<Remote> {
        let mut host = Remote::connect(self.login.clone(), console, deadline)?;
        host.reset = self.device.commands.reset.clone();
        Ok(host)
    }

    /// Logs in to a host that has just been reset, where the user has said how.
    fn reset_and_log_in(&self, deadline: Deadline) -> Result<Remote> {
        if self.device.is_chosen() {
            let console = Console::start(self.device.machine(None)?)?;
            return self.log_in(Some(console), deadline.renewed());
        }
        let Some(reset) = &self.device.commands.reset else {
            return self.log_in(None, deadline);
        };
        if let Ok(mut host) = self.log_in(None, deadline) {
            return host.restart(deadline).map(|()| host);
        }
        // It may be off, or have crashed.
        reset.run(None)?;
        await_boot(&self.login, None, deadline.renewed())?;
        self.log_in(None, deadline.renewed())
    }
}

impl Launcher for SshHost {
    fn capabilities(&self) -> Vec<Capability> {
        capabilities(self.has_sftp, self.device.is_chosen())
    }

    fn launch(&mut self, deadline: Deadline) -> Result<Box<dyn Backend>> {
        let port = self.login.args.iter().find(|arg| arg.starts_with("-p"));
        let turn = take_turn(&format!(
            "{} {}",
            self.login.destination,
            port.map_or("", |port| port)
        ))?;
        let mut host = self.reset_and_log_in(deadline.renewed())?;
        host.turn = Some(turn);
        self.has_sftp = self.has_sftp && host.has_sftp(deadline.renewed())?;
        Ok(Box::new(host))
    }

    fn attach(&mut self, deadline: Deadline) -> Result<Box<dyn Backend>> {
        match self.device.is_chosen() && !self.device.is_board() {
            true => self.launch(deadline),
            false => Ok(Box::new(self.log_in(None, deadline)?)),
        }
    }
}

pub(super) fn capabilities(has_sftp: bool, has_console: bool) -> Vec<Capability> {
    let mut capabilities = vec![Capability::Shell, Capability::Ssh];
    capabilities.extend(has_sftp.then_some(Capability::Sftp));
    capabilities.extend(has_console.then_some(Capability::Console));
    capabilities
}

/// A host that we are logged in to.
///
/// A lost connection is opened again only by a restart, so that no crash goes unnoticed.
pub(super) struct Remote {
    connection: Connection,
    login: Login,
    console: Option<Console>,
    reset: Option<UserCommand>,
    turn: Option<Claim>,
    /// The last line of `dmesg` that has been handed out.
    last_logged: String,
}

impl Remote {
    /// Logs in. A host with a console has just been started, so it gets time to boot.
    pub fn connect(login: Login, console: Option<Console>, deadline: Deadline) -> Result<Self> {
        let connection = match &console {
            Some(console) => {
                await_boot(&login, Some(console), deadline).inspect_err(|_| console.close())?
            }
            None => Connection::open(&login, 10, deadline)
                .map_err(|(LoginError::NoAnswer(error) | LoginError::Final(error))| error)?,
        };
        Ok(Self {
            connection,
            login,
            console,
            reset: None,
            turn: None,
            last_logged: String::new(),
        })
    }

    fn session(&self, deadline: Deadline) -> Ssh {
        self.connection.session(deadline)
    }

    /// Whether the server speaks SFTP.
    pub fn has_sftp(&self, deadline: Deadline) -> Result<bool> {
        let ssh = self.session(deadline);
        // A lost connection must not pass for a missing capability, which only skips tests.
        Ok(Sftp(ssh.clone()).run("pwd", &[]).is_ok() || ssh.execute(":").map(|_| false)?)
    }

    /// Logs out, lets `meanwhile` act on the machine, and logs in again.
    pub fn reconnect(
        &mut self,
        deadline: Deadline,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.connection.master.stop();
        meanwhile()?;
        self.connection = await_boot(&self.login, self.console.as_ref(), deadline)?;
        Ok(())
    }

    /// A reset drops what is not on the disk yet. A host that has crashed cannot save it.
    pub fn sync(&self, deadline: Deadline) {
        let _ = self
            .session(deadline.within(Duration::from_secs(20)))
            .execute("sync");
    }

    /// Restarts a host whose machine we did not start.
    fn reboot(&mut self, deadline: Deadline) -> Result<()> {
        let help = "log in as root, or give a --reset-command";
        match &self.reset {
            Some(reset) => reset.run(None)?,
            // An error means that the connection has ended, as it should.
            None => match self.session(deadline).execute("PATH=$PATH:/sbin reboot") {
                Ok(output @ Output { code: 1..128, .. }) => {
                    let cause = format!("`reboot` failed: {}", output.stderr_text());
                    return Err(Error::cannot_run(cause, help));
                }
                Err(error) if deadline.has_passed() => return Err(error),
                _ => {}
            },
        }
        // Until it has gone down, a login would reach the old system.
        deadline.wait_for("the host to go down", || {
            Ok(self.connection.master.has_ended())
        })?;
        self.reconnect(deadline, || Ok(()))
    }
}

/// Logs in as soon as the host lets us.
fn await_boot(login: &Login, console: Option<&Console>, deadline: Deadline) -> Result<Connection> {
    let (began, mut last_answer) = (Instant::now(), String::new());
    let error = loop {
        // A new try is quicker than TCP's own, but a slow host needs time to answer.
        match Connection::open(login, 1 + began.elapsed().as_secs() / 10, deadline) {
            Ok(connection) => return Ok(connection),
            Err(LoginError::Final(error)) => break error,
            Err(LoginError::NoAnswer(error)) => last_answer = error.cause().to_owned(),
        }
        if console.is_some_and(|console| console.shows("Kernel panic - not syncing")) {
            let help = "check the kernel, its command line and its root file system";
            break Error::cannot_run("the kernel panicked while it booted", help);
        }
        match console
            .map_or(Ok(()), Console::check_running)
            .and(deadline.tick("SSH"))
        {
            Ok(pause) => std::thread::sleep(pause),
            Err(error) => break error,
        }
    };
    let error = if deadline.has_passed() {
        error.with_detail(&last_answer)
    } else {
        error
    };
    Err(error.with_detail(&console.map(Console::last_lines).unwrap_or_default()))
}

impl Backend for Remote {
    fn execute(&mut self, words: &[&str], streams: Streams, deadline: Deadline) -> Result<i32> {
        let ssh = self.session(deadline);
        ssh.shell().execute(words, streams, deadline)
    }

    fn write_file(&mut self, path: &str, file: Upload, deadline: Deadline) -> Result<()> {
        let ssh = self.session(deadline);
        ssh.shell().write_file(path, file, deadline)
    }

    fn read_file(&mut self, path: &str, content: &mut dyn Write, deadline: Deadline) -> Result<()> {
        let ssh = self.session(deadline);
        ssh.shell().read_file(path, content, deadline)
    }

    fn restart(&mut self, deadline: Deadline) -> Result<()> {
        self.sync(deadline);
        match self.console.clone() {
            Some(console) => self.reconnect(deadline, || console.reset()),
            None => self.reboot(deadline),
        }
    }

    fn refresh(&mut self, deadline: Deadline) -> Result<bool> {
        // Somebody else's host is never rebooted unasked.
        let may_reset = self.reset.is_some() || self.console.is_some();
        if may_reset {
            self.restart(deadline)?;
        }
        Ok(may_reset)
    }

    fn take_log(&mut self, deadline: Deadline) -> Result<String> {
        if let Some(console) = &self.console {
            return Ok(console.take_log());
        }
        // Many hosts let only root read it, which is no fault of the test.
        let log = match self.session(deadline).execute("dmesg") {
            Ok(output) if output.code == 0 => output.text(),
            Ok(output) => return Ok(output.stderr_text()),
            Err(error) => return Ok(error.cause().to_owned()),
        };
        let seen = log
            .rfind(&self.last_logged)
            .filter(|_| !self.last_logged.is_empty());
        let new = log[seen.map_or(0, |at| at + self.last_logged.len())..].to_owned();
        self.last_logged = log
            .split_inclusive('\n')
            .next_back()
            .unwrap_or("")
            .to_owned();
        Ok(new)
    }

    fn ssh(&mut self) -> Option<Ssh> {
        Some(self.session(Deadline::never()))
    }

    fn console(&mut self) -> Option<Console> {
        self.console.clone()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.console.iter().for_each(Console::close);
    }
}
