//! Builds every QEMU command line, from our options and the user's.
//!
//! Putting the user's options last is not enough to make them win. QEMU takes the first `-accel`,
//! merges each `-machine` and `-smp` with the one before, and prefers flash to `-bios`. So where
//! the user has chosen, our own option is left out.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

/// The serial line that we read. It is QEMU's standard input and output.
const CONSOLE: &str = "chardev:console";

/// One of the user's options: its flag, in one spelling, and its value.
pub type UserOption = (String, Option<String>);

/// A QEMU program and its options.
#[derive(Clone)]
pub struct CommandLine {
    /// The program.
    pub program: PathBuf,
    /// The accelerator if the user chooses none. With `None`, QEMU takes TCG.
    pub default_accelerator: Option<String>,
    /// The user's accelerators, however they were spelled. QEMU takes the first that works.
    pub accelerators: Vec<String>,
    ours: Vec<OsString>,
    users: Vec<UserOption>,
}

impl CommandLine {
    /// A machine with no display and no devices, and with the user's `arguments`.
    pub fn new(program: PathBuf, arguments: &[String]) -> Self {
        let mut line = Self {
            program,
            default_accelerator: None,
            accelerators: Vec::new(),
            ours: Vec::new(),
            users: Vec::new(),
        };
        line.add(["-nodefaults", "-no-user-config", "-display", "none"]);
        let mut words = arguments.iter().cloned().peekable();
        while let Some(word) = words.next() {
            let flag = match &word[usize::from(word.starts_with("--"))..] {
                "-M" => "-machine",
                "-enable-kvm" => {
                    line.accelerators.push("kvm".into());
                    continue;
                }
                flag => flag,
            };
            let value = words.next_if(|next| flag == "-append" || !next.starts_with('-'));
            match (flag, value.as_deref()) {
                ("-accel", Some(accel)) => {
                    let accel = accel.trim_start_matches("accel=");
                    line.accelerators.push(accel.into());
                }
                ("-machine", Some(machine)) => {
                    let (rest, accelerators) = split_accelerators(machine);
                    line.accelerators.extend(accelerators);
                    line.users.extend(rest.map(|it| (flag.into(), Some(it))));
                }
                ("-serial", Some("stdio" | "mon:stdio")) => {
                    line.users.push((flag.into(), Some(CONSOLE.into())));
                }
                _ => line.users.push((flag.into(), value)),
            }
        }
        line
    }

    /// The user's options, apart from the accelerator's.
    pub fn user_options(&self) -> &[UserOption] {
        &self.users
    }

    /// Replaces [`Self::user_options`].
    pub fn set_user_options(&mut self, options: Vec<UserOption>) {
        self.users = options;
    }

    /// The flags of the user's options, apart from the accelerator's.
    pub fn user_flags(&self) -> impl Iterator<Item = &str> {
        self.users.iter().map(|(flag, _)| flag.as_str())
    }

    /// Whether the user gives any of `flags`.
    pub fn user_gives(&self, flags: &[&str]) -> bool {
        self.user_flags().any(|flag| flags.contains(&flag))
    }

    /// The comma-separated parts of each value that the user gives for `flag`.
    fn user_parts(&self, flag: &str) -> impl Iterator<Item = &str> {
        let options = self.users.iter().filter(move |(given, _)| given == flag);
        options.flat_map(|(_, value)| value.iter().flat_map(|value| value.split(',')))
    }

    /// Whether a part of the user's value for `flag` begins with `start`.
    pub fn user_sets(&self, flag: &str, start: &str) -> bool {
        self.user_parts(flag).any(|part| part.starts_with(start))
    }

    /// The type of machine that the user names.
    pub fn user_machine(&self) -> Option<&str> {
        let options = self.users.iter().filter(|(flag, _)| flag == "-machine");
        let mut types = options.filter_map(|(_, value)| {
            let mut parts = value.as_ref()?.split(',');
            let named = parts.clone().find_map(|part| part.strip_prefix("type="));
            named.or(parts.next().filter(|first| !first.contains('=')))
        });
        types.next_back()
    }

    /// Adds options of ours.
    pub fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        (self.ours).extend(words.into_iter().map(|word| word.as_ref().to_owned()));
    }

    /// Adds an option of ours, unless the user gives it.
    pub fn add_default(&mut self, flag: &str, value: &str) {
        if !self.user_gives(&[flag]) {
            self.add([flag, value]);
        }
    }

    /// Sets the machine, unless the user names one.
    pub fn default_machine(&mut self, machine: &str) {
        if self.user_machine().is_none() {
            let (rest, accelerators) = split_accelerators(machine);
            self.add(rest.iter().flat_map(|rest| ["-machine", rest]));
            if self.accelerators.is_empty() {
                self.accelerators = accelerators;
            }
        }
    }

    /// Sets the size of memory, unless the user's memory backend does. A later `-m` replaces it.
    pub fn default_memory(&mut self, mebibytes: u32) {
        if !self.user_sets("-machine", "memory-backend=") {
            self.add(["-m", &mebibytes.to_string()]);
        }
    }

    /// Makes `words` the start of the kernel's command line. The user's words follow.
    pub fn start_kernel_command_line(&mut self, words: &str) {
        let users = self.users.extract_if(.., |(flag, _)| flag == "-append");
        let all = std::iter::once(words.to_owned()).chain(users.filter_map(|(_, words)| words));
        let all = Vec::from_iter(all).join(" ");
        self.add(["-append", &all]);
    }

    /// Adds the console, on the first serial port unless the user's options place it.
    /// If it `is_interactive`, Ctrl-C on it ends QEMU.
    pub fn add_console(&mut self, is_interactive: bool) {
        let signal = if is_interactive { "on" } else { "off" };
        self.add(["-chardev", &format!("stdio,id=console,signal={signal}")]);
        if !(self.users.iter()).any(|(_, value)| value.as_deref() == Some(CONSOLE)) {
            self.add(["-serial", CONSOLE]);
        }
    }

    /// Leaves out the devices of one type, ours and the user's.
    pub fn remove_device(&mut self, name: &str) {
        let is_it =
            |flag: &str, value: &str| flag == "-device" && value.split(',').next() == Some(name);
        (self.users).retain(|(flag, value)| !is_it(flag, value.as_deref().unwrap_or_default()));
        let mut pairs = self.ours.windows(2);
        if let Some(at) =
            pairs.position(|pair| is_it(&pair[0].to_string_lossy(), &pair[1].to_string_lossy()))
        {
            self.ours.drain(at..at + 2);
        }
    }

    /// Whether QEMU is sure to use TCG, its own translator, and not the host's processor.
    pub fn is_tcg(&self) -> bool {
        let first = self.accelerators.first();
        (first.or(self.default_accelerator.as_ref())).is_none_or(|accel| accel.starts_with("tcg"))
    }

    /// Switches to TCG, with the CPU model `max` for `host`. Says whether that is a change.
    pub fn switch_to_tcg(&mut self) -> bool {
        if self.is_tcg() {
            return false;
        }
        self.accelerators = vec!["tcg".into()];
        let words = self.arguments();
        let cpu = words.windows(2).rfind(|pair| pair[0] == "-cpu");
        if let Some(features) = cpu.and_then(|pair| pair[1].to_str()?.strip_prefix("host")) {
            (self.users).push(("-cpu".into(), Some(format!("max{features}"))));
        }
        true
    }

    /// All the options.
    pub fn arguments(&self) -> Vec<OsString> {
        let accelerators = match &self.accelerators[..] {
            [] => self.default_accelerator.as_slice(),
            chosen => chosen,
        };
        let accelerators = accelerators.iter().flat_map(|accel| ["-accel", accel]);
        let users = self.users.iter();
        let users = users.flat_map(|(flag, value)| std::iter::once(flag).chain(value));
        (accelerators.map(OsString::from))
            .chain(self.ours.iter().cloned())
            .chain(users.map(OsString::from))
            .collect()
    }

    /// The command that starts QEMU.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(self.arguments());
        command
    }
}

/// Splits a value of `-machine` into the rest, if any, and the list in its `accel=`.
fn split_accelerators(machine: &str) -> (Option<String>, Vec<String>) {
    let (lists, rest): (Vec<_>, Vec<_>) =
        (machine.split(',')).partition(|part| part.starts_with("accel="));
    let accelerators = (lists.iter()).flat_map(|list| list["accel=".len()..].split(':'));
    let rest = (!rest.is_empty()).then(|| rest.join(","));
    (rest, accelerators.map(String::from).collect())
}

/// A path as a part of an option's value, where a single comma would end it.
pub fn escaped(path: impl AsRef<OsStr>) -> String {
    path.as_ref().to_string_lossy().replace(',', ",,")
}
