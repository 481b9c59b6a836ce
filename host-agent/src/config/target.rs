//! The flags and the `[target]` table that choose the target of system tests.

use std::path::PathBuf;

use clap::builder::FalseyValueParser;
use serde::Deserialize;

/// Which target to use. Each flag is also a key of `[target]` in `kharness.toml`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Target", about = None, long_about = None)]
pub struct TargetOptions {
    /// The kind to use where several are set up: docker, linux, ssh, kernel, or a custom one
    #[arg(long = "target", value_name = "KIND", env = "KHARNESS_TARGET")]
    pub kind: Option<String>,
    /// A container from this image, or from this archive that `docker save` wrote
    #[arg(long, value_name = "IMAGE", env = "KHARNESS_DOCKER_IMAGE")]
    pub docker_image: Option<String>,
    /// One more argument for `docker run`
    #[arg(long = "docker-arg", value_name = "ARG", allow_hyphen_values = true)]
    pub docker_args: Vec<String>,
    /// Linux in QEMU, from this kernel
    #[arg(long, value_name = "FILE", env = "KHARNESS_LINUX_KERNEL")]
    pub linux_kernel: Option<PathBuf>,
    /// The initial RAM disk for that kernel
    #[arg(long, value_name = "FILE", env = "KHARNESS_LINUX_INITRD")]
    pub linux_initrd: Option<PathBuf>,
    /// A disk for that kernel, or one that boots by itself. It is never written to
    #[arg(long, value_name = "FILE", env = "KHARNESS_LINUX_DISK")]
    pub linux_disk: Option<PathBuf>,
    /// More words for that kernel's command line
    #[arg(long, value_name = "TEXT", env = "KHARNESS_LINUX_APPEND")]
    pub linux_append: Option<String>,
    /// The QEMU that runs Linux [default: qemu-system-x86_64]
    #[arg(long, value_name = "PROGRAM", env = "KHARNESS_LINUX_QEMU")]
    pub linux_qemu: Option<String>,
    /// One more argument for it
    #[arg(
        long = "linux-qemu-arg",
        value_name = "ARG",
        allow_hyphen_values = true
    )]
    pub linux_qemu_args: Vec<String>,
    /// An existing host, or an alias from your SSH configuration
    #[arg(long, value_name = "[USER@]HOST", env = "KHARNESS_SSH_HOST")]
    pub ssh_host: Option<String>,
    /// The user to log in as [default in a Linux VM: root]
    #[arg(long, value_name = "USER", env = "KHARNESS_SSH_USER")]
    pub ssh_user: Option<String>,
    /// The port that the SSH server listens on
    #[arg(long, value_name = "PORT", env = "KHARNESS_SSH_PORT")]
    pub ssh_port: Option<u16>,
    /// The private key to log in with. A password goes in KHARNESS_SSH_PASSWORD
    #[arg(long, value_name = "FILE", env = "KHARNESS_SSH_KEY")]
    pub ssh_key: Option<PathBuf>,
    /// The file that holds the host's key, in place of ~/.ssh/known_hosts
    #[arg(long, value_name = "FILE", env = "KHARNESS_SSH_KNOWN_HOSTS")]
    pub ssh_known_hosts: Option<PathBuf>,
    /// The SSH configuration, in place of ~/.ssh/config
    #[arg(long, value_name = "FILE", env = "KHARNESS_SSH_CONFIG")]
    pub ssh_config: Option<PathBuf>,
    /// Skip the tests that require SFTP, without asking the server whether it has it
    #[arg(long, env = "KHARNESS_NO_SFTP", value_parser = FalseyValueParser::new())]
    pub no_sftp: bool,
    /// A kharness kernel, in QEMU or on the device
    #[arg(long, value_name = "IMAGE", env = "KHARNESS_KERNEL_IMAGE")]
    pub kernel_image: Option<PathBuf>,
    /// A variable whose value is masked in logs and reports
    #[arg(long = "secret", value_name = "NAME")]
    pub secrets: Vec<String>,
    /// The plugins of system tests, in the order in which they start. The flag is `--plugin`.
    #[arg(skip)]
    pub plugins: Vec<String>,
}
