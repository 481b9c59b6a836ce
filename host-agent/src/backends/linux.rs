//! Linux in QEMU, over SSH. After the boot a snapshot is taken, and each later test starts from it.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use super::choose::{existing, path_option};
use super::ssh_connection::Login;
use super::ssh_host::{Remote, capabilities};
use super::{
    Backend, Capability, Console, Deadline, Launcher, Ssh, Streams, TargetOptions, Upload,
};
use crate::error::{Error, Result};
use crate::machine::command::CommandMachine;
use crate::machine::qemu::command_line::{CommandLine, escaped};
use crate::machine::qemu::monitor::Monitor;
use crate::os::{self, PrivateFile, output_of, transfer_error};

/// Starts VMs as the options say.
pub(super) struct Linux(pub TargetOptions);

impl Launcher for Linux {
    fn capabilities(&self) -> Vec<Capability> {
        capabilities(!self.0.no_sftp, true)
    }

    fn launch(&mut self, deadline: Deadline) -> Result<Box<dyn Backend>> {
        let vm = Vm::start(self.0.clone(), deadline)?;
        self.0.no_sftp = self.0.no_sftp || !vm.remote.has_sftp(deadline)?;
        Ok(Box::new(vm))
    }
}

/// A private and a public key that are in no folder.
fn make_keys(deadline: Deadline) -> Result<[PrivateFile; 2]> {
    let folder = TempDir::with_prefix("kharness-key-").map_err(transfer_error)?;
    let mut keygen = Command::new("ssh-keygen");
    keygen.args([
        "-q", "-t", "ed25519", "-N", "", "-C", "kharness", "-f", "key",
    ]);
    output_of(keygen.current_dir(&folder), deadline)?.success()?;
    let hide = |name| -> io::Result<PrivateFile> {
        let mut key = PrivateFile::new()?;
        os::set_mode(&key.0, 0o600)?;
        key.0.write_all(&std::fs::read(folder.path().join(name))?)?;
        Ok(key)
    };
    Ok([
        hide("key").map_err(transfer_error)?,
        hide("key.pub").map_err(transfer_error)?,
    ])
}

fn qemu(options: &TargetOptions, user: &str, public_key: &Path) -> Result<Command> {
    let program = options
        .linux_qemu
        .as_deref()
        .unwrap_or("qemu-system-x86_64");
    let mut qemu = CommandLine::new(program.into(), &options.linux_qemu_args);
    qemu.add_console(false);
    qemu.default_memory(512);
    // Every disk gets a nameless overlay. The one over this empty disk holds the snapshot.
    let empty_disk = "if=none,driver=null-co,read-zeroes=on,size=1M";
    qemu.add(["-snapshot", "-drive", empty_disk]);
    let port = options.ssh_port.unwrap_or(22);
    let network = format!("user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:0-:{port}");
    qemu.add(["-netdev", &network]);
    qemu.add(["-device", "virtio-net-pci,netdev=ssh,romfile="]);
    // Or the SSH server waits for entropy.
    qemu.add(["-device", "virtio-rng-pci"]);
    let credential = format!("opt/io.systemd.credentials/ssh.authorized_keys.{user}");
    // The firmware takes no longer name.
    if credential.len() <= 55 {
        let file = escaped(public_key);
        qemu.add(["-fw_cfg", &format!("name={credential},file={file}")]);
    }
    if let Some(kernel) = &options.linux_kernel {
        let words = options.linux_append.as_deref().unwrap_or_default();
        qemu.add([Path::new("-kernel"), &existing(kernel)?]);
        qemu.start_kernel_command_line(&format!("console=ttyS0 {words}"));
    }
    if let Some(initrd) = &options.linux_initrd {
        qemu.add([Path::new("-initrd"), &existing(initrd)?]);
    }
    if let Some(disk) = &options.linux_disk {
        let disk = escaped(existing(disk)?);
        qemu.add(["-drive", &format!("if=virtio,file={disk}")]);
    }
    Ok(qemu.command())
}

/// The port of 127.0.0.1 that QEMU has chosen, from its table of connections.
fn forwarded_port(table: &str) -> Option<u16> {
    let row = table.lines().find(|row| row.contains("HOST_FORWARD"))?;
    row.split_whitespace().nth(3)?.parse().ok()
}

struct Vm {
    remote: Remote,
    console: Console,
    monitor: Arc<Mutex<Monitor>>,
    has_snapshot: bool,
    options: TargetOptions,
    _keys: [PrivateFile; 2],
}

impl Vm {
    fn start(options: TargetOptions, deadline: Deadline) -> Result<Self> {
        let user = options.ssh_user.as_deref().unwrap_or("root");
        let keys = make_keys(deadline)?;
        let mut qemu = qemu(&options, user, &keys[1].path())?;
        let mut args = options.credentials()?;
        let mut monitor = Monitor::attach(&mut qemu).map_err(transfer_error)?;
        let console = Console::start(Box::new(CommandMachine::once(qemu)))?;

        let table = monitor.human_command("info usernet", 0).unwrap_or_default();
        let Some(port) = forwarded_port(&table) else {
            // QEMU says why as it exits.
            let ended = deadline.wait_for("QEMU", || console.check_running().map(|()| false));
            console.close();
            let error = Error::cannot_run(
                "QEMU did not start Linux",
                "check the files and its arguments",
            );
            return Err(error.with_detail(ended.as_ref().err().map_or("", Error::cause)));
        };
        args.extend([
            format!("-p{port}"),
            path_option("IdentityFile", &keys[0].path()),
        ]);
        // The port leads to our own QEMU, whose guest may make a new host key at each boot.
        let isolation = "-F/dev/null -oIdentitiesOnly=yes -oLogLevel=error -oStrictHostKeyChecking=no \
                         -oUserKnownHostsFile=/dev/null -oGlobalKnownHostsFile=/dev/null";
        args.extend(isolation.split(' ').map(String::from));
        let destination = format!("{user}@127.0.0.1");
        let mut remote =
            Remote::connect(Login { destination, args }, Some(console.clone()), deadline)?;

        // A connection cannot be saved, since its other end is not.
        let mut has_snapshot = false;
        remote.reconnect(deadline, || {
            has_snapshot = monitor
                .human_command("savevm fresh", 0)
                .is_ok_and(|said| said.is_empty());
            Ok(())
        })?;
        Ok(Self {
            remote,
            console,
            monitor: Arc::new(Mutex::new(monitor)),
            has_snapshot,
            options,
            _keys: keys,
        })
    }

    /// Reboots or restores the guest by a command of QEMU's monitor, which is silent if all is well.
    fn reboot_by(&mut self, command: &'static str, deadline: Deadline) -> Result<()> {
        let monitor = Arc::clone(&self.monitor);
        let reboot = move |_: &mut dyn crate::machine::Machine| {
            let said = super::lock(&monitor)
                .human_command(command, 0)
                .unwrap_or_else(|e| e.to_string());
            let error = Error::cannot_run(
                format!("QEMU's `{command}` failed: {said}"),
                super::RESTART_HELP,
            );
            said.is_empty().then_some(()).ok_or(error)
        };
        self.remote
            .reconnect(deadline, || self.console.boot(reboot))
    }
}

impl Backend for Vm {
    fn execute(&mut self, words: &[&str], streams: Streams, deadline: Deadline) -> Result<i32> {
        self.remote.execute(words, streams, deadline)
    }

    fn write_file(&mut self, path: &str, file: Upload, deadline: Deadline) -> Result<()> {
        self.remote.write_file(path, file, deadline)
    }

    fn read_file(&mut self, path: &str, content: &mut dyn Write, deadline: Deadline) -> Result<()> {
        self.remote.read_file(path, content, deadline)
    }

    fn restart(&mut self, deadline: Deadline) -> Result<()> {
        self.remote.sync(deadline);
        match self.reboot_by("system_reset", deadline) {
            // The guest had turned the power off.
            Err(_)
                if super::lock(&self.monitor)
                    .human_command("info status", 0)
                    .is_err() =>
            {
                *self = Self::start(self.options.clone(), deadline)?;
                Ok(())
            }
            rebooted => rebooted,
        }
    }

    fn refresh(&mut self, deadline: Deadline) -> Result<bool> {
        Ok(self.has_snapshot && self.reboot_by("loadvm fresh", deadline).is_ok())
    }

    fn take_log(&mut self, deadline: Deadline) -> Result<String> {
        self.remote.take_log(deadline)
    }

    fn ssh(&mut self) -> Option<Ssh> {
        self.remote.ssh()
    }

    fn console(&mut self) -> Option<Console> {
        self.remote.console()
    }
}
