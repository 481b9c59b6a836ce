//! The *reader*: a second QEMU, with no machine, that opens images read-only and serves their
//! contents. So every format and protocol that QEMU knows can be a base.

use std::io::{self, Read, Seek};
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::error::{Error, Result};
use crate::machine::disks::nbd;
use crate::machine::qemu::monitor::Monitor;
use crate::machine::qemu::{Launch, control_error};
use crate::os::{self, Capture, Child, PrivateFile};

/// How long one read of an image may take.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A running reader. Dropping it kills it.
pub struct Reader {
    _child: Child,
    _monitor: Monitor,
}

impl Reader {
    /// Starts a reader with `arguments`, and opens each of its `nodes`.
    pub fn start(
        launch: &Launch,
        arguments: &[String],
        nodes: &[&str],
    ) -> Result<(Self, Vec<nbd::Client>)> {
        let mut command = Command::new(&launch.machine.program);
        command.args(["-nodefaults", "-no-user-config", "-display", "none"]);
        command.args(["-machine", "none", "-S"]).args(arguments);
        let mut monitor = Monitor::attach(&mut command).map_err(control_error)?;
        let mut stderr = PrivateFile::new().map_err(control_error)?.0;
        command.stderr(stderr.try_clone().map_err(control_error)?);
        command.stdin(std::process::Stdio::null());
        let child = Child::spawn(command, Capture::Stdout).map_err(|e| launch.start_error(&e))?;
        let clients = export(&mut monitor, nodes).map_err(|error| {
            let mut said = String::new();
            _ = (stderr.rewind()).and_then(|()| stderr.read_to_string(&mut said));
            let why = Some(said.trim().to_owned()).filter(|said| !said.is_empty());
            Error::usage(
                format!(
                    "QEMU cannot read a drive: {}",
                    why.unwrap_or(error.to_string())
                ),
                "correct the drive's path and options in QEMU's arguments",
            )
        })?;
        let reader = Self {
            _child: child,
            _monitor: monitor,
        };
        Ok((reader, clients))
    }
}

fn export(monitor: &mut Monitor, nodes: &[&str]) -> io::Result<Vec<nbd::Client>> {
    let folder = os::private_socket_folder()?;
    let path = folder.path().join("nbd");
    let address = json!({"addr": {"type": "unix", "data": {"path": path}}});
    monitor.execute("nbd-server-start", address)?;
    let open = |node: &&str| {
        let export = json!({"type": "nbd", "id": format!("export-{node}"), "node-name": node});
        monitor.execute("block-export-add", export)?;
        let socket = os::Socket::connect(&path)?;
        socket.set_read_timeout(Some(READ_TIMEOUT))?;
        nbd::Client::open(socket, node)
    };
    nodes.iter().map(open).collect()
}
