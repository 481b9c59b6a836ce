//! Gives each drive of a QEMU machine a throwaway overlay.
//!
//! The QEMU that runs the kernel never opens the user's images for writing. Each drive is a socket
//! to a server in the agent, which has the overlay.

mod plan;
mod properties;
mod reader;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use super::command_line::CommandLine;
use super::{Launch, control_error};
use crate::error::{Error, Result};
use crate::machine::disks::nbd::Server;
use crate::machine::disks::{Base, DiskState, RawImage};
use crate::os;
use plan::{Plan, Source};
use reader::Reader;

const BOOT_DISK: &str = "the boot disk";

/// The drives of one machine.
pub struct Drives {
    plan: Plan,
    /// The base of each of the plan's drives, once they are open.
    bases: Vec<Arc<dyn Base>>,
    reader: Option<Reader>,
    /// The disks of the latest process: the boot disk, if there is one, and then the plan's.
    servers: Vec<(Arc<str>, Arc<Server>)>,
}

impl Drives {
    /// Refuses a drive that cannot get an overlay. Opens nothing yet.
    pub fn new(launch: &Launch) -> Result<Self> {
        Ok(Self {
            plan: Plan::new(launch.machine.user_options(), launch.write_drives)?,
            bases: Vec::new(),
            reader: None,
            servers: Vec::new(),
        })
    }

    fn open_bases(&mut self, launch: &Launch) -> Result<()> {
        let sources = || self.plan.drives.iter().map(|drive| &drive.source);
        let nodes = Vec::from_iter(sources().filter_map(|source| match source {
            Source::Node(node) => Some(&**node),
            Source::Raw(_) => None,
        }));
        let mut clients = Vec::new().into_iter();
        if !nodes.is_empty() {
            let (reader, opened) = Reader::start(launch, &self.plan.reader, &nodes)?;
            (self.reader, clients) = (Some(reader), opened.into_iter());
        }
        let open = |source: &Source| match source {
            Source::Raw(path) => open_raw(path),
            Source::Node(_) => Ok(Arc::new(clients.next().expect("one for each node")) as _),
        };
        self.bases = sources().map(open).collect::<Result<_>>()?;
        Ok(())
    }

    /// Serves disks with the contents `state` to `command`, and names them in its `line`.
    pub fn attach(
        &mut self,
        launch: &Launch,
        boot_disk: Option<&Path>,
        state: DiskState,
        (command, line): (&mut Command, &mut CommandLine),
    ) -> Result<()> {
        if self.bases.len() < self.plan.drives.len() {
            self.open_bases(launch)?;
        }
        self.servers.clear();
        let mut overlays = state.0.into_iter().map(|(_, overlay)| overlay);
        let mut serve = |name: &str, base, has_cache| {
            let (near, far) = os::Socket::pair()?;
            let overlay = overlays.next().unwrap_or_default();
            let server = Server::start(near, base, overlay, has_cache)?;
            self.servers.push((name.into(), server));
            let fd = os::give_fd(command, far);
            io::Result::Ok(format!("driver=nbd,server.type=fd,server.str={fd}"))
        };
        if let Some(path) = boot_disk {
            let disk = serve(BOOT_DISK, open_raw(path)?, true).map_err(control_error)?;
            line.add(["-drive", &format!("snapshot=off,{disk}")]);
        }
        let mut options = self.plan.guest.clone();
        for (drive, base) in self.plan.drives.iter().zip(&self.bases) {
            let disk = serve(&drive.name, Arc::clone(base), drive.has_cache);
            let value = options[drive.option].1.get_or_insert_default();
            *value = format!("{value},{}", disk.map_err(control_error)?);
        }
        line.set_user_options(options);
        // QEMU would join neighbouring writes into one, which no power cut could then part.
        if line.user_sets("-device", "virtio-blk") || line.user_sets("-drive", "if=virtio") {
            line.add(["-global", "virtio-blk-device.request-merging=off"]);
        }
        Ok(())
    }

    /// What the disks hold now.
    pub fn state(&self) -> DiskState {
        let servers = self.servers.iter();
        DiskState(Vec::from_iter(servers.map(|(name, server)| {
            (Arc::clone(name), server.overlay().clone())
        })))
    }

    /// Whether any disk differs from a clean one.
    pub fn is_written(&self) -> bool {
        (self.servers.iter()).any(|(_, server)| server.overlay().is_written())
    }

    /// Whether any drive besides the boot disk gets an overlay.
    pub fn has_user_drives(&self) -> bool {
        !self.plan.drives.is_empty()
    }

    /// Whether QEMU writes a drive itself, so that we know nothing of its writes.
    pub fn writes_in_place(&self) -> bool {
        self.plan.writes_in_place
    }

    /// Flushes the boot disk, if the machine has one. Firmware writes to it and does not flush.
    pub fn flush_boot_disk(&self) {
        if self.servers.len() > self.plan.drives.len() {
            self.servers[0].1.overlay().flush();
        }
    }

    /// Fails if a disk has stopped answering for a reason on the host.
    pub fn check(&self) -> Result<()> {
        let mut servers = self.servers.iter();
        let failed = servers.find_map(|(name, server)| Some((name, server.take_error()?)));
        failed.map_or(Ok(()), |(name, error)| {
            Err(Error::cannot_run(
                format!("cannot read {name}, or write its overlay: {error}"),
                "check the image, and set TMPDIR to a folder with room for what the tests write",
            ))
        })
    }
}

fn open_raw(path: &Path) -> Result<Arc<dyn Base>> {
    let image = RawImage::open(path).map_err(|error| {
        let cause = format!("cannot read the drive {}: {error}", path.display());
        Error::usage(cause, "check its path and its permissions")
    })?;
    Ok(Arc::new(image))
}
