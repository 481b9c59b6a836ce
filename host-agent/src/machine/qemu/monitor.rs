//! Controls QEMU through its JSON monitor (QMP), on a socket pair that no other process can reach.
//!
//! Commands are written without waiting for earlier answers, so a boot never waits for the monitor.

use std::io::{self, BufRead, BufReader, Seek, Write};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::machine::Stop;
use crate::os::{self, PrivateFile};

/// QEMU answers in microseconds, unless it is itself stuck.
const QMP_TIMEOUT: Duration = Duration::from_secs(30);

/// The first QEMU that migrates to `file:`. Later ones deprecate `fd:` for a file.
const FILE_URIS_SINCE: [u64; 2] = [8, 2];

/// The monitor of one QEMU process.
pub struct Monitor {
    socket: BufReader<os::Socket>,
    /// QEMU's major and minor version, once its greeting has been read.
    version: [u64; 2],
    unanswered: u32,
    resets: u32,
    migration_ended: Option<bool>,
    stop: Option<Stop>,
    /// Whether QEMU has paused the guest, and has not been asked why.
    is_pause_unexplained: bool,
}

/// A machine's whole state, from which new processes can start.
pub struct Snapshot {
    file: PrivateFile,
    /// The file's URI, for a QEMU that opens it itself.
    uri: Option<String>,
}

impl Snapshot {
    /// Makes `command`, which must describe the same machine, start from this state.
    pub fn restore_in(&self, command: &mut Command) -> io::Result<()> {
        if let Some(uri) = &self.uri {
            command.args(["-incoming", uri]);
            return Ok(());
        }
        // Opened anew, so that each process reads from its own position.
        let file = std::fs::File::open(self.file.path())?;
        let fd = os::give_fd(command, file);
        command.args(["-incoming", &format!("fd:{fd}")]);
        Ok(())
    }
}

impl Monitor {
    /// Gives `command` a monitor.
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let (near, far) = os::Socket::pair()?;
        near.set_read_timeout(Some(QMP_TIMEOUT))?;
        let fd = os::give_fd(command, far);
        command.args(["-chardev", &format!("socket,id=monitor,fd={fd}")]);
        command.args(["-qmp", "chardev:monitor"]);
        let mut monitor = Self {
            socket: BufReader::new(near),
            version: [0; 2],
            unanswered: 0,
            resets: 0,
            migration_ended: None,
            stop: None,
            is_pause_unexplained: false,
        };
        // Events begin only now, so the status tells of a guest that has stopped already.
        monitor.send(&[("qmp_capabilities", json!({})), ("query-status", json!({}))])?;
        Ok(monitor)
    }

    fn send(&mut self, commands: &[(&str, Value)]) -> io::Result<()> {
        let lines = commands
            .iter()
            .map(|(name, arguments)| line(name, arguments));
        self.unanswered += commands.len() as u32;
        self.socket
            .get_ref()
            .write_all(lines.collect::<String>().as_bytes())
    }

    fn receive(&mut self) -> io::Result<Value> {
        let mut line = String::new();
        if self.socket.read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let message: Value = serde_json::from_str(&line)?;
        match (message["event"].as_str(), &message["data"]) {
            (Some("RESET"), _) => self.resets += 1,
            (Some("STOP"), _) => self.is_pause_unexplained = true,
            (Some("GUEST_PANICKED"), _) => self.stop = self.stop.or(stop_for("guest-panicked")),
            // A guest runs on for a moment after it has asked to stop, so the first reason counts.
            (Some("SHUTDOWN"), data) if self.stop.is_none() => match data["reason"].as_str() {
                Some("guest-reset") => self.stop = Some(Stop::Reset),
                // The process is about to end, and says why itself.
                Some("host-signal") => {}
                _ => self.stop = Some(Stop::PoweredOff),
            },
            (Some("MIGRATION"), data) => match data["status"].as_str() {
                Some("completed") => self.migration_ended = Some(true),
                Some("failed" | "cancelled") => self.migration_ended = Some(false),
                _ => {}
            },
            (None, _) if message.get("QMP").is_some() => {
                let version = &message["QMP"]["version"]["qemu"];
                self.version = ["major", "minor"].map(|part| version[part].as_u64().unwrap_or(0));
            }
            (None, _) => {
                self.unanswered = self.unanswered.saturating_sub(1);
                let status = message["return"]["status"].as_str();
                self.stop = self.stop.or(status.and_then(stop_for));
            }
            _ => {}
        }
        Ok(message)
    }

    /// Waits for the answer to the last command sent.
    fn answer(&mut self) -> io::Result<Value> {
        let mut message = Value::Null;
        while self.unanswered > 0 {
            message = self.receive()?;
        }
        match message["error"]["desc"].as_str() {
            Some(error) => Err(io::Error::other(error)),
            None => Ok(message["return"].take()),
        }
    }

    /// Runs a command, and gives what it returns.
    pub fn execute(&mut self, name: &str, arguments: Value) -> io::Result<Value> {
        self.send(&[(name, arguments)])?;
        self.answer()
    }

    /// Runs a command of the human monitor on one CPU, and gives what it prints.
    pub fn human_command(&mut self, command: &str, cpu: usize) -> io::Result<String> {
        let arguments = json!({"command-line": command, "cpu-index": cpu});
        let printed = self.execute("human-monitor-command", arguments)?;
        Ok(printed.as_str().unwrap_or_default().to_owned())
    }

    /// How the guest has stopped, if it has. Does not wait.
    pub fn guest_stop(&mut self) -> Option<Stop> {
        while (!self.socket.buffer().is_empty()
            || os::wait_to_read(self.socket.get_ref(), Duration::ZERO).unwrap_or(false))
            && self.receive().is_ok()
        {}
        if std::mem::take(&mut self.is_pause_unexplained) && self.stop.is_none() {
            // `receive` notes the answer. A QEMU that gives none has exited, which is seen anyway.
            _ = self.execute("query-status", json!({}));
        }
        self.stop
    }

    /// Resets the machine. One that was paused stays so.
    pub fn reset(&mut self) -> io::Result<()> {
        let before = self.resets;
        // While a guest's reset only pauses it, so would ours.
        self.send(&[
            ("set-action", json!({"reboot": "reset"})),
            ("system_reset", json!({})),
            ("set-action", json!({"reboot": "shutdown"})),
        ])?;
        while self.resets == before {
            self.receive()?;
        }
        (self.stop, self.is_pause_unexplained) = (None, false);
        Ok(())
    }

    /// Pauses the machine, and waits until it has.
    pub fn pause(&mut self) -> io::Result<()> {
        self.execute("stop", json!({})).map(drop)
    }

    /// Lets a paused machine run.
    pub fn resume(&mut self) -> io::Result<()> {
        self.send(&[("cont", json!({}))])
    }

    /// Saves the running machine, which then goes on.
    pub fn snapshot(&mut self) -> io::Result<Snapshot> {
        let mut file = PrivateFile::on_disk()?;
        let events = json!({"capabilities": [{"capability": "events", "state": true}]});
        self.execute("migrate-set-capabilities", events)?;
        self.execute(
            "migrate-set-parameters",
            json!({"max-bandwidth": 1u64 << 40}),
        )?;
        let uri =
            (self.version >= FILE_URIS_SINCE).then(|| format!("file:{}", file.path().display()));
        if uri.is_none() {
            let getfd = line("getfd", &json!({"fdname": "snapshot"}));
            os::send_with_fd(self.socket.get_ref(), getfd.as_bytes(), &file.0)?;
            self.unanswered += 1;
        }
        self.migration_ended = None;
        let destination = uri.as_deref().unwrap_or("fd:snapshot");
        self.execute("migrate", json!({"uri": destination}))?;
        while self.migration_ended.is_none() {
            self.receive()?;
        }
        // The event comes a moment before QEMU lets the machine run again.
        while self.execute("query-status", json!({}))?["status"] == "finish-migrate" {}
        self.execute("cont", json!({}))?;
        file.0.rewind()?;
        match self.migration_ended {
            Some(true) => Ok(Snapshot { file, uri }),
            _ => Err(io::Error::other("QEMU could not save the machine")),
        }
    }
}

/// How a guest has stopped, if QEMU's run state is one that it does not leave by itself.
fn stop_for(status: &str) -> Option<Stop> {
    Some(match status {
        "shutdown" => Stop::Reset,
        "internal-error" => Stop::Failed("an internal error of the hypervisor"),
        "guest-panicked" => Stop::Failed("a panic that the guest reported to QEMU"),
        "io-error" => Stop::Failed("an I/O error of the host"),
        "watchdog" => Stop::Failed("its watchdog"),
        _ => return None,
    })
}

fn line(name: &str, arguments: &Value) -> String {
    format!("{}\n", json!({"execute": name, "arguments": arguments}))
}
