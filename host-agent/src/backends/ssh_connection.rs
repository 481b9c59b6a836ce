//! One SSH connection, through the user's `ssh` program, and the sessions that share it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::remote_shell::RemoteShell;
use super::{Deadline, EXECUTE_TIMEOUT, Output, local_file};
use crate::error::{Error, Result};
use crate::os::{self, BackgroundProgram, PrivateFile, run_program, transfer_error};

/// The variable that holds the password or the key's passphrase. It is never on a command line.
pub(super) const PASSWORD: &str = "KHARNESS_SSH_PASSWORD";

/// The host to log in to, and how.
#[derive(Clone)]
pub(super) struct Login {
    /// `[USER@]HOST`, or an alias in the user's SSH configuration.
    pub destination: String,
    /// Arguments for `ssh`.
    pub args: Vec<String>,
}

/// An open connection. Dropping it closes it.
pub(super) struct Connection {
    pub master: BackgroundProgram,
    pub socket: PathBuf,
    _folder: (File, TempDir),
}

/// Why there is no connection.
pub(super) enum LoginError {
    /// Nothing answered, as while a machine boots.
    NoAnswer(Error),
    /// Another try would end the same way.
    Final(Error),
}

impl From<Error> for LoginError {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Connection {
    /// The host has `connect_timeout` seconds to answer.
    pub fn open(
        login: &Login,
        connect_timeout: u64,
        deadline: Deadline,
    ) -> Result<Self, LoginError> {
        let folder = TempDir::with_prefix("kharness-ssh-").map_err(transfer_error)?;
        let handle = File::open(folder.path()).map_err(transfer_error)?;
        // A socket's path holds 107 bytes, and Bazel's temporary folder alone is longer.
        let socket = os::path_of(&handle).join("control");

        let mut ssh = Command::new("ssh");
        // `ssh` takes the first value that it is given for each option.
        ssh.args(["-N", "-oControlMaster=yes", "-oControlPersist=no", "-S"])
            .arg(&socket);
        ssh.args(&login.args);
        ssh.args(["-oStrictHostKeyChecking=yes", "-oUpdateHostKeys=no"]);
        ssh.arg(format!("-oConnectTimeout={connect_timeout}"));
        ssh.args(["-oServerAliveInterval=1", "-oServerAliveCountMax=10"]);
        let _askpass = answer_prompts(&mut ssh)?;
        ssh.args(["--", &login.destination]);

        let mut master = BackgroundProgram::start(ssh)?;
        let awaited = format!("the login to {}", login.destination);
        deadline.wait_for(awaited, || Ok(socket.exists() || master.has_ended()))?;
        if master.has_ended() {
            return Err(login_error(&login.destination, &master.stop()));
        }
        Ok(Self {
            master,
            socket,
            _folder: (handle, folder),
        })
    }

    pub fn session(&self, deadline: Deadline) -> Ssh {
        Ssh {
            socket: self.socket.clone(),
            deadline,
        }
    }
}

/// Lets `ssh` ask for nothing but the password in [`PASSWORD`].
fn answer_prompts(ssh: &mut Command) -> Result<Option<PrivateFile>> {
    if std::env::var_os(PASSWORD).is_none() {
        ssh.arg("-oBatchMode=yes");
        return Ok(None);
    }
    let mut script = PrivateFile::new().map_err(transfer_error)?;
    writeln!(script.0, "#!/bin/sh\nprintf '%s\\n' \"${PASSWORD}\"").map_err(transfer_error)?;
    ssh.env("SSH_ASKPASS", script.path())
        .env("SSH_ASKPASS_REQUIRE", "force");
    ssh.arg("-oNumberOfPasswordPrompts=1");
    Ok(Some(script))
}

fn login_error(destination: &str, said: &str) -> LoginError {
    let error = |help: &str| {
        let said = said.trim().replace('\r', "");
        Error::cannot_run(format!("cannot log in to {destination}: {said}"), help)
    };
    if said.contains("Host key verification failed") {
        LoginError::Final(error(
            "check the host's key, then add it to ~/.ssh/known_hosts or the file of --ssh-known-hosts",
        ))
    } else if said.contains("Permission denied") || said.contains("authentication failures") {
        LoginError::Final(error(&format!(
            "check the user's name, and --ssh-key or {PASSWORD}"
        )))
    } else {
        LoginError::NoAnswer(error("check that the host is up, and its name and port"))
    }
}

/// A target's SSH connection. After a restart, ask the target for the new one.
#[derive(Clone, Debug)]
pub struct Ssh {
    socket: PathBuf,
    pub(super) deadline: Deadline,
}

impl Ssh {
    /// `program`, which is `ssh`, `scp` or `sftp`, set up to use this connection under any host
    /// name. For what the methods here do not offer, such as a terminal or a forwarded port.
    pub fn client(&self, program: &str) -> Command {
        let mut client = Command::new(program);
        // Without the proxy, a client that finds the connection gone would dial by itself.
        client.args(["-F", "/dev/null", "-oProxyCommand=false"]);
        client.arg(format!("-oControlPath={}", self.socket.display()));
        client
    }

    /// Runs a line of shell script.
    pub fn execute(&self, script: &str) -> Result<Output> {
        let deadline = self.deadline.within(EXECUTE_TIMEOUT);
        Output::collect(|streams| {
            self.shell()
                .execute(&["sh", "-c", script], streams, deadline)
        })
    }

    pub(super) fn shell(&self) -> RemoteShell<impl Fn(&[&str], bool) -> Command> {
        RemoteShell(|words: &[&str], _| {
            let mut ssh = self.client("ssh");
            ssh.args(["-T", "target", "exec"])
                .arg(crate::shell::join(words));
            ssh
        })
    }
}

/// SFTP on a target's SSH connection, through the user's `sftp` program.
#[derive(Clone, Debug)]
pub struct Sftp(pub(super) Ssh);

impl Sftp {
    /// Copies a local file to the target.
    pub fn put(&self, local: impl AsRef<Path>, remote: &str) -> Result<()> {
        self.run("put", &[&local.as_ref().to_string_lossy(), remote])
            .map(drop)
    }

    /// Copies a file from the target. If that fails, the local file stays as it was.
    pub fn get(&self, remote: &str, local: impl AsRef<Path>) -> Result<()> {
        let folder = TempDir::with_prefix("kharness-sftp-").map_err(transfer_error)?;
        let copy = folder.path().join("copy");
        self.run("get", &[remote, &copy.to_string_lossy()])?;
        local_file::replace(local.as_ref(), |to| {
            let copied = File::open(&copy).and_then(|mut copy| std::io::copy(&mut copy, to));
            copied.map(drop).map_err(transfer_error)
        })
    }

    /// Runs one of `sftp`'s commands, such as `mkdir`, `rename` or `ls -l`, on these paths, and
    /// gives what it prints.
    pub fn run(&self, command: &str, paths: &[&str]) -> Result<String> {
        let mut line = format!("@{command}");
        for path in paths {
            if path.contains(['\n', '\0']) {
                let cause = format!("`sftp` cannot take the path {path:?}");
                return Err(Error::usage(cause, "use the target's upload or download"));
            }
            let folder = if path.starts_with('-') { "./" } else { "" };
            let path = path.replace('"', r#""'"'""#);
            line += &format!(" \"{folder}{}\"", path.replace('\\', r#""\\""#));
        }
        line.push('\n');
        let mut sftp = self.0.client("sftp");
        sftp.args(["-b", "-", "target"]);
        let deadline = self.0.deadline.within(Duration::from_secs(3600));
        let output = Output::collect(|streams| {
            run_program(&mut sftp, &mut line.as_bytes(), streams, deadline)
        })?;
        match output.code {
            0 => Ok(output.text()),
            _ => Err(Error::cannot_run(
                format!("SFTP's `{command}` failed: {}", output.stderr_text()),
                "check the paths",
            )),
        }
    }
}
