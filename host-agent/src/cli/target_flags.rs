//! The flags that choose a target, for `kharness target` and for programs of system tests.

use std::path::PathBuf;
use std::time::Duration;

use crate::backends::{BOOT_TIMEOUT, Launcher, Secrets};
use crate::config::{Boot, DeviceOptions, Settings, TargetOptions};
use crate::error::Result;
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

impl TargetArgs {
    pub fn choose(&self) -> Result<Chosen> {
        let image = self.options.kernel_image.as_deref();
        let mut settings = Settings::load(self.config.as_deref(), image)?;
        settings.boot = self.boot.or(settings.boot);
        settings.qemu = self.qemu.clone().or(settings.qemu);
        let options = self.options.clone().or(&settings)?;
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
