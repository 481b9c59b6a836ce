//! The flags that choose a target, for `kharness target` and for programs of system tests.

use std::path::PathBuf;
use std::time::Duration;

use crate::backends::{BOOT_TIMEOUT, Launcher, Secrets};
use crate::config::{Boot, DeviceOptions, Given, Settings, Source, TargetOptions, heading};
use crate::error::{Error, Result};
use crate::machine::device::Device;

/// The flags that choose a target.
#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub(super) struct TargetArgs {
    #[command(flatten)]
    options: TargetOptions,
    /// How long the target may take to start or restart [default: 120]
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_BOOT_TIMEOUT", value_parser = crate::config::value::seconds)]
    boot_timeout: Option<Duration>,
    /// The settings file, in place of the nearest kharness.toml
    #[arg(long, value_name = "FILE", env = "KHARNESS_CONFIG")]
    config: Option<PathBuf>,
    /// How QEMU boots a kharness kernel [default: read from the image]
    #[arg(long, env = "KHARNESS_BOOT", ignore_case = true)]
    boot: Option<Boot>,
    /// The QEMU program for a kharness kernel
    #[arg(long, value_name = "PROGRAM", env = "KHARNESS_QEMU")]
    qemu: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceOptions,
}

/// Those flags, completed from the settings.
pub(super) struct Chosen {
    pub options: TargetOptions,
    pub boot_timeout: Duration,
    pub secrets: Secrets,
    device: Device,
    settings: Settings,
}

/// The settings that set up a kind of target.
const CHOOSERS: [&str; 5] = [
    "docker_image",
    "linux_kernel",
    "linux_disk",
    "ssh_host",
    "kernel_image",
];

/// The kinds of target that use a setting. None are listed if all do.
fn kinds_that_use(given: &Given) -> &'static [&'static str] {
    match &*given.id {
        "ssh_user" | "ssh_port" | "ssh_key" | "no_sftp" => &["linux", "ssh"],
        "kernel_image" | "boot" | "qemu" => &["kernel"],
        "docker_image" | "docker_args" => &["docker"],
        "linux_kernel" | "linux_initrd" | "linux_disk" | "linux_append" | "linux_qemu"
        | "linux_qemu_args" => &["linux"],
        "ssh_host" | "ssh_known_hosts" | "ssh_config" => &["ssh"],
        _ if given.heading == heading::DEVICE => &["ssh", "kernel"],
        _ => &[],
    }
}

impl TargetArgs {
    /// Refuses a flag that only another kind of target uses. A variable or a key may serve several
    /// kinds, and so may the flags of a kind that `--target` passes over.
    fn refuse_flags_of_other_kinds(kind: &str, given: &[Given]) -> Result<()> {
        let flags = || given.iter().filter(|given| given.source == Source::Flag);
        let is_passed_over = |other: &&str| {
            let chooses =
                |given: &Given| CHOOSERS.contains(&&*given.id) && kinds_that_use(given) == [*other];
            flags().any(chooses)
        };
        for given in flags() {
            let kinds = kinds_that_use(given);
            if !kinds.is_empty() && !kinds.contains(&kind) && !kinds.iter().any(is_passed_over) {
                return Err(Error::usage(
                    format!(
                        "{} cannot work: the target is of the kind {kind}",
                        given.flag
                    ),
                    format!(
                        "leave it out, or use a target of the kind {}",
                        kinds.join(" or ")
                    ),
                ));
            }
        }
        Ok(())
    }

    /// `given` holds the settings of the whole command line.
    pub fn choose(&self, given: &[Given]) -> Result<Chosen> {
        let image = self.options.kernel_image.as_deref();
        let mut settings = Settings::load(self.config.as_deref(), image)?;
        settings.boot = self.boot.or(settings.boot);
        settings.qemu = self.qemu.clone().or(settings.qemu);
        let options = self.options.clone().or(&settings)?;
        if let Some(kind) = options.kind.as_deref() {
            Self::refuse_flags_of_other_kinds(kind, given)?;
        }
        Ok(Chosen {
            boot_timeout: self
                .boot_timeout
                .or(settings.boot_timeout)
                .unwrap_or(BOOT_TIMEOUT),
            secrets: Secrets::find(&options),
            device: self.device.or(&settings)?,
            options,
            settings,
        })
    }
}

impl Chosen {
    pub fn launcher(&self, custom: &[&str]) -> Result<Box<dyn Launcher>> {
        self.options.launcher(&self.device, &self.settings, custom)
    }

    /// The user's files, which no report may overwrite.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let target = &self.options;
        let archive = target.docker_image.as_ref().map(PathBuf::from);
        let linux = [
            &target.linux_kernel,
            &target.linux_initrd,
            &target.linux_disk,
        ];
        let others = [&target.kernel_image, &target.ssh_key, &self.settings.file];
        let files = linux.into_iter().chain(others).chain([&archive]);
        files.flatten().cloned().collect()
    }
}
