//! Splits console bytes into text and frames. However the bytes are cut up, the same frames and
//! the same text come out.

use kharness_protocol::event::Event;
use kharness_protocol::frame::{self, DELIMITER, Key, MAX_BODY};

/// A piece of the console.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Bytes that are no whole frame of this run. They may hold ticks.
    Text(&'a [u8]),
    /// A frame, with its sequence number.
    Frame(u8, Event<'a>),
}

/// The decoder of one boot.
pub struct Decoder {
    /// Whether each frame is sent twice on purpose, so that the second copy is dropped.
    pub twice: bool,
    key: Key,
    last_sequence: Option<u8>,
    /// A delimiter and what followed it, while that may still become a frame.
    held: Vec<u8>,
}

impl Decoder {
    /// A decoder of the frames that have this key.
    pub fn new(key: Key) -> Self {
        Self {
            twice: false,
            key,
            last_sequence: None,
            held: Vec::new(),
        }
    }

    /// Decodes more bytes.
    pub fn feed(&mut self, mut bytes: &[u8], take: &mut dyn FnMut(Piece)) {
        while !bytes.is_empty() {
            let end = memchr::memchr(DELIMITER, bytes);
            let (run, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            bytes = rest.get(1..).unwrap_or_default();
            if !self.held.is_empty() && self.held.len() + run.len() <= 1 + MAX_BODY {
                self.held.extend_from_slice(run);
            } else {
                self.flush(take);
                if !run.is_empty() {
                    take(Piece::Text(run));
                }
            }
            if end.is_some() && !self.close_frame(take) {
                // What looked like an end may be the start of a real frame.
                self.flush(take);
                self.held.push(DELIMITER);
            }
        }
    }

    fn close_frame(&mut self, take: &mut dyn FnMut(Piece)) -> bool {
        let Some(held) = self.held.get(1..) else {
            return false;
        };
        let body = &mut [0; MAX_BODY][..held.len()];
        body.copy_from_slice(held);
        let Some((sequence, event)) = frame::decode(body, self.key) else {
            return false;
        };
        self.held.clear();
        let repeated = self.last_sequence.replace(sequence) == Some(sequence);
        if !(repeated && self.twice) {
            take(Piece::Frame(sequence, event));
        }
        true
    }

    /// Gives up on a frame that has begun, because no more bytes will come.
    pub fn flush(&mut self, take: &mut dyn FnMut(Piece)) {
        if !self.held.is_empty() {
            take(Piece::Text(&self.held));
            self.held.clear();
        }
    }
}
