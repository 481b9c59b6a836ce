//! Commands and files on a running kernel, for system tests.
//!
//! The host sends one [`Call`] at a time, and sends it again until the [`Reply`] of that number
//! comes. The kernel obeys each number once and repeats its reply, so noise costs only time.

use serde::{Deserialize, Serialize};

/// The most bytes in one call or reply.
pub const CHUNK: usize = 176;

/// The most bytes in a path, or in a command's words with a NUL between each two.
pub const MAX_WORDS: usize = 1024;

/// One request from the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call<'a> {
    /// Differs from that of the call before.
    pub number: u32,
    /// What to do.
    pub verb: Verb,
    /// What to do it with.
    pub bytes: &'a [u8],
}

/// What a [`Call`] asks for. The kernel keeps *the words*: a command, or the path of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    /// Keep this many bytes of the words, and add the call's.
    Words(u16),
    /// The same, then run the command.
    Execute(u16),
    /// Go on with the command. Any other call cancels it.
    Continue,
    /// Create the file, or empty it.
    Create,
    /// Write the call's bytes at this offset of the file.
    Write(u64),
    /// Read from this offset of the file. No bytes come at its end.
    Read(u64),
}

/// The kernel's answer to a [`Call`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply<'a> {
    /// The call's number. A kernel starts out as if it had had call 0.
    pub number: u32,
    /// How it went.
    pub state: State,
    /// Output, a file's bytes, or why the call was refused.
    pub bytes: &'a [u8],
}

/// How a [`Call`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// The answer to call 0, which comes unasked after a boot.
    Booted {
        /// As in [`Event::Hello`](crate::event::Event::Hello).
        anchor: u64,
    },
    /// It is done.
    Done,
    /// It could not be done.
    Refused,
    /// The command has printed the reply's bytes.
    Printed {
        /// Whether they are its standard error.
        is_stderr: bool,
        /// Its exit code, if it has ended.
        code: Option<i32>,
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Event;
    use crate::frame::{Key, encode};

    #[test]
    fn the_longest_messages_fit() {
        let (number, bytes, buffer) = (u32::MAX, &[0xff; CHUNK][..], &mut [0; _]);
        let verb = Verb::Write(u64::MAX);
        assert!(
            encode(
                &Call {
                    number,
                    verb,
                    bytes
                },
                Key::to_kernel(1),
                buffer
            )
            .is_some()
        );
        let state = State::Printed {
            is_stderr: true,
            code: Some(i32::MIN),
        };
        let event = (
            u8::MAX,
            Event::Reply(Reply {
                number,
                state,
                bytes,
            }),
        );
        assert!(encode(&event, Key::to_host(1), buffer).is_some());
    }
}
