//! Commands and files on a target that has a POSIX shell, through a client such as `ssh`.
//!
//! A client's exit code proves nothing: `ssh` says 255 and `docker exec` says 137 both for a
//! command that exits so and for a target that died. So the shell frames each stream with a random
//! mark, and only an exit code behind the closing mark counts.

use std::io::{self, Read, Write};
use std::process::Command;
use std::time::Duration;

use memchr::{memchr, memmem};

use super::{Deadline, Output, Streams, Upload};
use crate::clipped::Clipped;
use crate::error::{Error, Result};
use crate::os::{output_of, start_program, transfer_error};

/// `$0` is the mark. `exec` bypasses the shell's builtins, which treat arguments their own way;
/// it would take a leading dash for an option, but no builtin has one. The shell's own message about a
/// command that a signal ended is not the command's output.
const FRAME: &str = r#"echo "$0$$"; echo "$0$$" >&2; exec 3>&2 2>/dev/null; case $1 in -*) "$@" 2>&3 3>&-;; *) (exec "$@" 2>&3 3>&-);; esac; set -- $?; echo "$0$1"; echo "$0$1" >&3"#;

/// Ends the process `$0`, its descendants and, where the server has given it one, its group.
const KILL: &str = r#"tree() { kill -STOP $1; for child in $(grep -l "^PPid:.$1\$" /proc/[0-9]*/status); do child=${child%/*}; tree ${child##*/}; done; kill -9 $1; }; tree $0; kill -9 -$0"#;

/// Makes the local command that runs these words on the target, with our input if the flag is set.
pub(super) struct RemoteShell<F: Fn(&[&str], bool) -> Command>(pub F);

impl<F: Fn(&[&str], bool) -> Command> RemoteShell<F> {
    pub fn execute(&self, words: &[&str], streams: Streams, deadline: Deadline) -> Result<i32> {
        let what = format!("`{}`", words[0]);
        self.run(&what, words, None, streams, deadline)
    }

    pub fn write_file(&self, path: &str, file: Upload, deadline: Deadline) -> Result<()> {
        let script = match file.executable {
            true => r#"cat >"$1" && { [ ! -f "$1" ] || chmod +x -- "$1"; }"#,
            false => r#"cat >"$1""#,
        };
        let (input, output) = (Some(file.content), &mut io::sink());
        self.transfer("write", script, path, input, output, deadline)
    }

    pub fn read_file(&self, path: &str, content: &mut dyn Write, deadline: Deadline) -> Result<()> {
        self.transfer("read", r#"cat <"$1""#, path, None, content, deadline)
    }

    fn transfer(
        &self,
        verb: &str,
        script: &str,
        path: &str,
        input: Option<&mut dyn Read>,
        stdout: &mut dyn Write,
        deadline: Deadline,
    ) -> Result<()> {
        let what = format!("the transfer of {path}");
        let words = ["sh", "-c", script, "sh", path];
        let output = Output::collect(|Streams { stderr, .. }| {
            self.run(&what, &words, input, Streams { stdout, stderr }, deadline)
        })?;
        match output.code {
            0 => Ok(()),
            _ => Err(super::file_refused(verb, path, output.stderr_text())),
        }
    }

    fn run(
        &self,
        what: &str,
        words: &[&str],
        input: Option<&mut dyn Read>,
        streams: Streams,
        deadline: Deadline,
    ) -> Result<i32> {
        let mark = format!("kharness-{:032x}:", fastrand::u128(..));
        let framed = [&["sh", "-c", FRAME, &mark], words].concat();
        let (has_input, nothing) = (input.is_some(), &mut io::empty());
        let input: &mut dyn Read = input.map_or(nothing, |input| input);
        let mut client = start_program(&mut self.0(&framed, has_input))?;
        let mut stdout = Unframer::new(&mark, streams.stdout);
        let mut stderr = Unframer::new(&mark, streams.stderr);
        loop {
            let step = deadline.tick(what).and_then(|wait| {
                let (stdout, stderr) = (&mut stdout, &mut stderr);
                let streams = &mut Streams { stdout, stderr };
                client.relay(input, streams, wait).map_err(transfer_error)
            });
            match (step, stdout.code().and(stderr.code())) {
                (Err(error), _) => {
                    let _ = stdout.pass_on(stdout.held.len());
                    if let Some(&process) = stdout.numbers.first() {
                        self.kill(process);
                    }
                    return Err(error);
                }
                // A process left in the background may keep the client waiting, so do not wait for it.
                (Ok(_), Some(code)) => return Ok(code),
                (Ok(Some(_)), None) => return Err(target_lost(what, &mut stdout, &mut stderr)),
                (Ok(None), None) => {}
            }
        }
    }

    /// Ending the client would leave the command running on the target.
    fn kill(&self, process: i32) {
        // As a group, 1 would mean every process.
        if process > 1 {
            let deadline = Deadline::despite_interrupts(Duration::from_secs(10));
            let mut kill = self.0(&["sh", "-c", KILL, &process.to_string()], false);
            let _ = output_of(&mut kill, deadline);
        }
    }
}

fn target_lost(what: &str, stdout: &mut Unframer, stderr: &mut Unframer) -> Error {
    let when = match stdout.numbers.is_empty() {
        true => format!("the target is not there to run {what}"),
        false => format!("the target went away during {what}"),
    };
    let said = stderr.take_rest() + &stdout.take_rest();
    Error::cannot_run(format!("{when}\n{said}").trim_end(), super::RESTART_HELP)
}

/// Passes on what lies between two lines of the form `MARK NUMBER`.
struct Unframer<'a> {
    mark: &'a [u8],
    inner: &'a mut dyn Write,
    /// Bytes that may be the start of such a line.
    held: Vec<u8>,
    /// The shell's process id, then the exit code.
    numbers: Vec<i32>,
    /// What a login script or the client printed.
    outside: Clipped,
}

impl<'a> Unframer<'a> {
    fn new(mark: &'a str, inner: &'a mut dyn Write) -> Self {
        Self {
            mark: mark.as_bytes(),
            inner,
            held: Vec::new(),
            numbers: Vec::new(),
            outside: Clipped::default(),
        }
    }

    fn code(&self) -> Option<i32> {
        self.numbers.get(1).copied()
    }

    fn take_rest(&mut self) -> String {
        let _ = self.pass_on(self.held.len());
        self.outside.take()
    }

    fn pass_on(&mut self, count: usize) -> io::Result<()> {
        match self.numbers.len() {
            1 => self.inner.write_all(&self.held[..count])?,
            _ => self.outside.push(&self.held[..count]),
        }
        self.held.drain(..count);
        Ok(())
    }
}

impl Write for Unframer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const LONGEST_NUMBER: usize = 11;
        self.held.extend_from_slice(bytes);
        while let Some(at) = memmem::find(&self.held, self.mark) {
            self.pass_on(at)?;
            let rest = &self.held[self.mark.len()..];
            let Some(end) = memchr(b'\n', rest).or((rest.len() > LONGEST_NUMBER).then_some(0))
            else {
                return Ok(bytes.len());
            };
            // `ps` shows the mark too, with no number behind it.
            match str::from_utf8(&rest[..end])
                .ok()
                .and_then(|n| n.parse().ok())
            {
                Some(number) => {
                    self.held.drain(..=self.mark.len() + end);
                    self.numbers.push(number);
                }
                None => self.pass_on(self.mark.len())?,
            }
        }
        let mut undecided = (1..self.mark.len()).rev();
        let undecided = undecided.find(|&count| self.held.ends_with(&self.mark[..count]));
        self.pass_on(self.held.len() - undecided.unwrap_or(0))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn only_the_body_passes_however_it_is_cut(body in "(MARK: |MA|M|\n|x|7){0,30}", size in 1..20usize) {
            let mut passed = Vec::new();
            let mut unframer = Unframer::new("MARK:", &mut passed);
            let stream = format!("Welcome\nMARK:42\n{body}MARK:3\nlate");
            for chunk in stream.as_bytes().chunks(size) {
                unframer.write_all(chunk).unwrap();
            }
            prop_assert_eq!(unframer.code(), Some(3));
            prop_assert_eq!(passed, body.as_bytes());
        }
    }
}
