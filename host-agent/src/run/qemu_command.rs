//! `--print-qemu`: a shell command that boots the user's own files, with no agent attached.

use std::path::Path;

use super::{Purpose, RunPlan, Updates};
use crate::config::Boot;
use crate::error::Result;
use crate::image::{Bootable, Format, Image, image_command};
use crate::machine::qemu::BootPaths;
use crate::shell;

/// The command, with the one that makes the image before it if the kernel needs that.
pub fn qemu_command(plan: &RunPlan, updates: Updates) -> Result<String> {
    let (path, settings) = (&plan.image, &plan.settings);
    let bootable = Bootable::prepare(path, settings, &Default::default())?;
    let kernel = bootable.kernel()?;
    let purpose = Purpose::PrintQemu;
    let machines = super::machines(plan, &bootable, kernel.as_ref(), purpose, updates)?;
    let launch = machines.launch().expect("a device refuses --print-qemu");
    let mut files = BootPaths {
        image: path.clone(),
        boot_conf: settings.boot_conf.clone(),
    };
    let mut command = String::new();
    if let Some(script) = image_command::command(&Image::open(path)?, settings)? {
        files.image = path.with_added_extension("img");
        command = image_command::in_a_shell(&script, path, &files.image, settings) + " && ";
    } else if launch.boot != Boot::Direct && bootable.image.format != Format::Disk {
        files.image = path.with_added_extension("img");
        let paths = [path, &files.image].map(|path| path.to_string_lossy());
        let mut words = vec!["kharness", "disk", &paths[0], &paths[1]];
        let boot_conf = settings.boot_conf.as_deref().map(Path::to_string_lossy);
        words.extend(boot_conf.iter().flat_map(|path| ["--boot-conf", path]));
        command = shell::join(words) + " && ";
    }
    if let Some(offset) = launch.header_to_hide {
        let copy = path.with_added_extension("pvh");
        let [from, to] = [&files.image, &copy].map(|path| shell::join([path.to_string_lossy()]));
        let patch = format!("dd if=/dev/zero of={to} bs=1 count=1 seek={offset} conv=notrunc");
        command += &format!("cat {from} > {to} && {patch} status=none && ");
        files.image = copy;
    }
    let mut line = launch.standalone(&files, false);
    launch.add_own_overlays(&mut line)?;
    let words = [vec![line.program.clone().into()], line.arguments()].concat();
    Ok(command + &shell::join(words.iter().map(|word| word.to_string_lossy())))
}
