//! The flags and the `[device]` table that put a board or another emulator in QEMU's place.

use std::path::PathBuf;

use serde::Deserialize;

/// Which device to use. Each flag is also a key of `[device]` in `kharness.toml`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = super::heading::DEVICE, about = None, long_about = None)]
pub struct DeviceOptions {
    /// The serial port that the board's console is on
    #[arg(long, value_name = "DEVICE", env = "KHARNESS_SERIAL_PORT")]
    pub serial_port: Option<PathBuf>,
    /// Its speed [default: 115200]
    #[arg(long, value_name = "RATE", env = "KHARNESS_BAUD")]
    pub baud: Option<std::num::NonZeroU32>,
    /// The shell command that boots the file $KHARNESS_IMAGE, and whose output is the console
    #[arg(
        long,
        value_name = "LINE",
        env = "KHARNESS_MACHINE_COMMAND",
        hide_env_values = true
    )]
    pub machine_command: Option<String>,
    /// The shell command that writes the file $KHARNESS_IMAGE to the device
    #[arg(
        long,
        value_name = "LINE",
        env = "KHARNESS_FLASH_COMMAND",
        hide_env_values = true
    )]
    pub flash_command: Option<String>,
    /// The shell command that resets the device
    #[arg(
        long,
        value_name = "LINE",
        env = "KHARNESS_RESET_COMMAND",
        hide_env_values = true
    )]
    pub reset_command: Option<String>,
    /// The shell command that turns the device off after use
    #[arg(
        long,
        value_name = "LINE",
        env = "KHARNESS_STOP_COMMAND",
        hide_env_values = true
    )]
    pub stop_command: Option<String>,
}
