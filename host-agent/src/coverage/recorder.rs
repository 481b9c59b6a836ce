//! Gathers the instructions that ran, from the logs of all the QEMU processes of one run.
//!
//! QEMU logs a block when it translates it, just before its first run. A fault would leave the
//! rest of a logged block unrun, so each block is made one instruction long.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader};
use std::thread::JoinHandle;

use crate::os::PrivateFile;

/// An instruction that ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instruction {
    pub address: u64,
    /// Its first bytes, on x86. They tell the kernel from a boot loader at the same address.
    pub bytes: Vec<u8>,
}

/// Every instruction that ran, once each.
#[derive(Default)]
pub struct Executed(pub(super) HashSet<Instruction>);

/// One pipe for any number of emulators, so that restarts cost no memory and no disk.
pub struct Recorder {
    pipe: PrivateFile,
    reader: JoinHandle<io::Result<Executed>>,
}

impl Recorder {
    /// Starts to listen.
    pub fn start() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self {
            pipe: PrivateFile::of_pipe(writer),
            reader: std::thread::spawn(|| read_log(BufReader::new(reader))),
        })
    }

    /// What to append to `-accel tcg`, and the further arguments, for the QEMU of this `version`.
    pub fn qemu_arguments(&self, version: &str) -> (&'static str, Vec<String>) {
        let log = self.pipe.path().display().to_string();
        let mut arguments = vec!["-d".into(), "in_asm".into(), "-D".into(), log];
        let numbers = version
            .split(|c: char| !c.is_ascii_digit())
            .flat_map(str::parse::<u32>);
        if numbers.take(2).ge([8, 1]) {
            return (",one-insn-per-tb=on", arguments);
        }
        arguments.push("-singlestep".into());
        ("", arguments)
    }

    /// Waits for the last emulator to close its log.
    pub fn finish(self) -> io::Result<Executed> {
        drop(self.pipe);
        self.reader.join().expect("reading a log does not panic")
    }
}

/// Each line stands alone, since emulators write theirs in any order.
fn read_log(log: impl BufRead) -> io::Result<Executed> {
    let mut executed = Executed::default();
    for line in log.split(b'\n') {
        executed
            .0
            .extend(str::from_utf8(&line?).ok().and_then(instruction));
    }
    Ok(executed)
}

fn instruction(line: &str) -> Option<Instruction> {
    let (address, rest) = line.strip_prefix("0x")?.split_once(':')?;
    let byte = |word: &str| {
        u8::from_str_radix(word, 16)
            .ok()
            .filter(|_| word.len() == 2)
    };
    Some(Instruction {
        address: u64::from_str_radix(address, 16).ok()?,
        bytes: rest.split_whitespace().map_while(byte).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_architectures_listing_gives_its_addresses() {
        let log = "----------------\nIN: main\n\
                   0x00100000:  48 83 c4 38              addq     $0x38, %rsp\n\n\
                   0x40080000:  d53800a0  mrs      x0, mpidr_el1\n\
                   Priv: 1; Virt: 0\n0x0000000080200000:  1141              addi  sp,sp,-16\n\
                   0x00100000:  48 83 c4 38              addq     $0x38, %rsp\n";
        let executed = read_log(log.as_bytes()).unwrap().0.into_iter();
        let mut found: Vec<_> = executed.map(|i| (i.address, i.bytes.len())).collect();
        found.sort();
        assert_eq!(found, [(0x10_0000, 4), (0x4008_0000, 0), (0x8020_0000, 0)]);
    }

    #[test]
    fn old_and_new_emulators_each_get_their_own_spelling() {
        let recorder = Recorder::start().unwrap();
        for (version, is_new) in [
            ("6.2.0", false),
            ("8.0.4", false),
            ("8.1.0", true),
            ("10.0.2", true),
        ] {
            let (accel, rest) =
                recorder.qemu_arguments(&format!("QEMU emulator version {version}"));
            assert_eq!(accel.contains("one-insn-per-tb"), is_new);
            assert_eq!(rest.contains(&"-singlestep".into()), !is_new);
        }
    }
}
