//! Turns the flags and the `[target]` table into the launcher of one target.

use std::path::{Path, PathBuf};

use super::Launcher;
use super::docker::Docker;
use super::kernel::Kernel;
use super::linux::Linux;
use super::ssh_connection::Login;
use super::ssh_host::SshHost;
use crate::config::{Settings, TargetOptions};
use crate::error::{Error, Result};
use crate::machine::device::Device;

/// The built-in kinds, each with the variable of the option that chooses it.
const KINDS: [(&str, &str); 4] = [
    ("docker", "KHARNESS_DOCKER_IMAGE"),
    ("linux", "KHARNESS_LINUX_KERNEL"),
    ("ssh", "KHARNESS_SSH_HOST"),
    ("kernel", "KHARNESS_KERNEL_IMAGE"),
];

impl TargetOptions {
    /// Completes the flags from the settings file, and settles the kind.
    pub fn or(mut self, settings: &Settings) -> Result<Self> {
        let file = &settings.target;
        let beside = |path: &Option<PathBuf>| Some(settings.folder().join(path.as_ref()?));
        self.kind = self.choose_kind(file)?;
        // An image's name is no path, but an archive's is.
        let archive = beside(&file.docker_image.clone().map(PathBuf::from)).filter(|a| a.is_file());
        let archive = archive.map(|path| path.to_string_lossy().into_owned());
        Ok(Self {
            kind: self.kind,
            docker_image: self.docker_image.or(archive).or(file.docker_image.clone()),
            docker_args: [file.docker_args.clone(), self.docker_args].concat(),
            linux_kernel: self.linux_kernel.or(beside(&file.linux_kernel)),
            linux_initrd: self.linux_initrd.or(beside(&file.linux_initrd)),
            linux_disk: self.linux_disk.or(beside(&file.linux_disk)),
            linux_append: self.linux_append.or(file.linux_append.clone()),
            linux_qemu: self.linux_qemu.or(file.linux_qemu.clone()),
            linux_qemu_args: [file.linux_qemu_args.clone(), self.linux_qemu_args].concat(),
            ssh_host: self.ssh_host.or(file.ssh_host.clone()),
            ssh_user: self.ssh_user.or(file.ssh_user.clone()),
            ssh_port: self.ssh_port.or(file.ssh_port),
            ssh_key: self.ssh_key.or(beside(&file.ssh_key)),
            ssh_known_hosts: self.ssh_known_hosts.or(beside(&file.ssh_known_hosts)),
            ssh_config: self.ssh_config.or(beside(&file.ssh_config)),
            no_sftp: self.no_sftp || file.no_sftp,
            kernel_image: self.kernel_image.or(beside(&file.kernel_image)),
            secrets: [file.secrets.clone(), self.secrets].concat(),
            plugins: file.plugins.clone(),
        })
    }

    /// For each of [`KINDS`], the value of the option that chooses it.
    fn choices(&self) -> [Option<&Path>; 4] {
        [
            self.docker_image.as_deref().map(Path::new),
            self.linux_kernel.as_deref().or(self.linux_disk.as_deref()),
            self.ssh_host.as_deref().map(Path::new),
            self.kernel_image.as_deref(),
        ]
        .map(|choice| choice.filter(|choice| !choice.as_os_str().is_empty()))
    }

    /// The kind that the flags set up, or else the variables, or else the file.
    fn choose_kind(&self, file: &Self) -> Result<Option<String>> {
        let is_from = |variable, value: &Path| {
            let holds = |variable| std::env::var_os(variable).is_some_and(|held| held == value);
            holds(variable) || holds("KHARNESS_LINUX_DISK")
        };
        let mut levels = [
            (None, vec![]),
            (None, vec![]),
            (file.kind.as_deref(), vec![]),
        ];
        if let Some(kind) = self.kind.as_deref().filter(|kind| !kind.is_empty()) {
            levels[usize::from(is_from("KHARNESS_TARGET", kind.as_ref()))].0 = Some(kind);
        }
        let choices = self.choices().into_iter().zip(file.choices());
        for ((kind, variable), (given, in_file)) in KINDS.into_iter().zip(choices) {
            if let Some(value) = given {
                levels[usize::from(is_from(variable, value))].1.push(kind);
            }
            levels[2].1.extend(in_file.and(Some(kind)));
        }
        for (named, kinds) in levels {
            match (named, &kinds[..]) {
                (Some(kind), _) | (None, &[kind]) => return Ok(Some(kind.trim().to_lowercase())),
                (None, []) => {}
                (None, _) => {
                    let cause = format!("several targets are set up: {}", kinds.join(", "));
                    let help = "choose with --target, KHARNESS_TARGET or `kind` under [target]";
                    return Err(Error::usage(cause, help));
                }
            }
        }
        Ok(None)
    }

    /// The launcher of a built-in kind, after [`Self::or`]. `custom` names the caller's own kinds.
    pub fn launcher(
        &self,
        device: &Device,
        settings: &Settings,
        custom: &[&str],
    ) -> Result<Box<dyn Launcher>> {
        let Some(kind) = self.kind.as_deref() else {
            return Err(Error::usage(
                "no target is chosen",
                "pass --docker-image, --linux-kernel, --ssh-host or --kernel-image, or set one \
                 under [target] in kharness.toml",
            ));
        };
        let Some(at) = KINDS.iter().position(|(name, _)| *name == kind) else {
            let known = [&KINDS.map(|(name, _)| name), custom].concat().join(", ");
            let cause = format!("there is no kind of target called `{kind}`");
            return Err(Error::usage(cause, format!("use one of {known}")));
        };
        let Some(chosen) = self.choices()[at] else {
            let key = KINDS[at].1["KHARNESS_".len()..].to_lowercase();
            let help = format!(
                "pass --{}, or set `{key}` under [target]",
                key.replace('_', "-")
            );
            return Err(Error::usage(
                format!("the {kind} target is not set up"),
                help,
            ));
        };
        let name = chosen.to_string_lossy().into_owned();
        Ok(match kind {
            "docker" => Box::new(Docker {
                image: name,
                args: self.docker_args.clone(),
            }),
            "linux" => Box::new(Linux(self.clone())),
            "kernel" => Box::new(Kernel::new(chosen, device, settings)),
            _ => Box::new(SshHost {
                login: self.login(name)?,
                has_sftp: !self.no_sftp,
                device: device.clone(),
            }),
        })
    }

    fn login(&self, destination: String) -> Result<Login> {
        let mut args = self.credentials()?;
        args.extend(self.ssh_port.map(|port| format!("-p{port}")));
        if let Some(config) = &self.ssh_config {
            args.push(format!("-F{}", existing(config)?.display()));
        }
        if let Some(known_hosts) = &self.ssh_known_hosts {
            args.push(path_option("UserKnownHostsFile", &existing(known_hosts)?));
        }
        Ok(Login { destination, args })
    }

    /// The arguments for `ssh` that say who logs in.
    pub(super) fn credentials(&self) -> Result<Vec<String>> {
        let mut args = Vec::from_iter(self.ssh_user.as_ref().map(|user| format!("-l{user}")));
        if let Some(key) = &self.ssh_key {
            args.push(path_option("IdentityFile", &existing(key)?));
            args.push("-oIdentitiesOnly=yes".into());
        }
        Ok(args)
    }
}

/// The absolute path of a file that has to be there.
pub(super) fn existing(path: &Path) -> Result<PathBuf> {
    std::fs::File::open(path)
        .and_then(|_| std::path::absolute(path))
        .map_err(|error| {
            let cause = format!("cannot read {}: {error}", path.display());
            Error::usage(cause, "check the path, or build the file first")
        })
}

/// `ssh` splits an option's value at spaces, and expands `%`.
pub(super) fn path_option(name: &str, path: &Path) -> String {
    let path = path.to_string_lossy().replace('%', "%%");
    format!(
        "-o{name}=\"{}\"",
        path.replace('\\', r"\\").replace('"', "\\\"")
    )
}
