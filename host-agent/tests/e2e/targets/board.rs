//! A board, made of QEMU behind a pseudo-terminal. Its line keeps to the speed that the port is set
//! to, and damages bytes in both directions.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::{Emulator, Workdir};

pub const BAUD: u32 = 115_200;
/// One byte in this many is flipped, dropped or followed by another.
const NOISE: u32 = 1500;

/// The shell command that boots the kernel whose path follows.
pub const QEMU: &str = "exec qemu-system-x86_64 -M microvm,acpi=off -m 256 -smp 2 -nodefaults \
                        -display none -no-reboot -serial stdio -kernel";

/// What has happened to a board.
#[derive(Debug, Default)]
pub struct History {
    pub resets: u32,
    pub damaged_bytes: u32,
}

pub struct Board {
    power: mpsc::Sender<()>,
    thread: JoinHandle<History>,
}

impl Board {
    /// Adds a board to the folder's settings.
    pub fn connect(workdir: &Workdir) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let port = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let device = format!(
            "\n[device]\nserial_port = '{port}'\nbaud = {BAUD}\n\
             flash_command = 'cp \"$KHARNESS_IMAGE\" flash.new && mv flash.new flash; echo flashed >>flashes'\n\
             reset_command = 'touch button; while [ -e button ]; do sleep 0.01; done'\n"
        );
        workdir.write("kharness.toml", workdir.read("kharness.toml") + &device);
        let (power, powered) = mpsc::channel();
        let folder = workdir.path("");
        let thread = std::thread::spawn(move || run(master.into(), folder, &powered));
        Self { power, thread }
    }

    pub fn disconnect(self) -> History {
        drop(self.power);
        self.thread.join().unwrap()
    }
}

fn run(mut port: File, folder: PathBuf, powered: &mpsc::Receiver<()>) -> History {
    let (mut history, mut random) = (History::default(), fastrand::Rng::with_seed(1));
    let mut machine = None;
    let mut last = Instant::now();
    while powered.try_recv() == Err(TryRecvError::Empty) {
        if folder.join("button").exists() {
            let speed = rustix::termios::tcgetattr(&port).unwrap().output_speed();
            assert_eq!(speed, BAUD);
            machine = Some(boot(&folder));
            history.resets += 1;
            std::fs::remove_file(folder.join("button")).unwrap();
        }
        std::thread::sleep(Duration::from_millis(1));
        // Ten bits carry a byte.
        let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
        let mut buffer = vec![0; (elapsed.as_secs_f64() * f64::from(BAUD / 10)) as usize];
        let mut damage = |bytes: &[u8]| damage(bytes, &mut random, &mut history);
        let Some(Emulator(qemu)) = &mut machine else {
            continue;
        };
        // It fails while nobody has the port open.
        if let Ok(count) = port.read(&mut buffer) {
            let _ = qemu
                .stdin
                .as_mut()
                .unwrap()
                .write(&damage(&buffer[..count]));
        }
        if let Ok(count) = qemu.stdout.as_mut().unwrap().read(&mut buffer) {
            let _ = port.write(&damage(&buffer[..count]));
        }
    }
    history
}

fn boot(folder: &Path) -> Emulator {
    let mut qemu = Command::new("sh");
    qemu.args(["-c", &format!("{QEMU} flash")])
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let qemu = qemu.spawn().unwrap();
    rustix::io::ioctl_fionbio(qemu.stdin.as_ref().unwrap(), true).unwrap();
    rustix::io::ioctl_fionbio(qemu.stdout.as_ref().unwrap(), true).unwrap();
    Emulator(qemu)
}

fn damage(bytes: &[u8], random: &mut fastrand::Rng, history: &mut History) -> Vec<u8> {
    let mut damaged = Vec::new();
    for &byte in bytes {
        let fate = random.u32(..3 * NOISE);
        history.damaged_bytes += u32::from(fate < 3);
        match fate {
            0 => damaged.push(byte ^ 1 << random.u8(..8)),
            1 => damaged.extend([byte, random.u8(..)]),
            2 => {}
            _ => damaged.push(byte),
        }
    }
    damaged
}
