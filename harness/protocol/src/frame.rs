//! Frames: how messages share a serial line with whatever else the kernel prints.
//!
//! A frame is [`DELIMITER`], a COBS-encoded body, and [`DELIMITER`] again. The body is a postcard
//! message and its CRC-32. The CRC is seeded with the run id, which no test knows, so printed
//! bytes never pass for a frame.

use crc::{CRC_32_ISCSI, Crc, NoTable};
use serde::{Deserialize, Serialize};

/// Opens and closes a frame. It occurs neither in UTF-8 text nor inside a frame.
pub const DELIMITER: u8 = 0xf7;

const CRC_SIZE: usize = size_of::<u32>();
const MAX_MESSAGE: usize = 200;

/// The longest body between two delimiters.
pub const MAX_BODY: usize = cobs::max_encoding_length(MAX_MESSAGE + CRC_SIZE);

/// Room for one whole frame.
pub type Buffer = [u8; MAX_BODY + 2];

/// Seeds the CRC of one direction of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u32);

impl Key {
    /// The key of frames from the kernel.
    pub const fn to_host(run_id: u32) -> Self {
        Self(run_id ^ crate::VERSION as u32)
    }

    /// The key of frames from the host. It differs, so that a line's echo is no message.
    pub const fn to_kernel(run_id: u32) -> Self {
        Self(!Self::to_host(run_id).0)
    }

    fn checksum(self, message: &[u8]) -> [u8; CRC_SIZE] {
        static CRC: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISCSI);
        let mut digest = CRC.digest_with_initial(self.0);
        digest.update(message);
        digest.finalize().to_le_bytes()
    }
}

/// Writes `message` into `buffer` as a frame, or gives `None` if it is too long for one.
pub fn encode<'b>(message: &impl Serialize, key: Key, buffer: &'b mut Buffer) -> Option<&'b [u8]> {
    let mut body = [0; MAX_MESSAGE + CRC_SIZE];
    let size = postcard::to_slice(message, &mut body[..MAX_MESSAGE])
        .ok()?
        .len();
    let checksum = key.checksum(&body[..size]);
    body[size..][..CRC_SIZE].copy_from_slice(&checksum);
    let size = cobs::encode_with_sentinel(&body[..size + CRC_SIZE], &mut buffer[1..], DELIMITER);
    buffer[0] = DELIMITER;
    buffer[size + 1] = DELIMITER;
    Some(&buffer[..size + 2])
}

/// Reads the message in the bytes between two delimiters, which it overwrites.
pub fn decode<'b, T: Deserialize<'b>>(body: &'b mut [u8], key: Key) -> Option<T> {
    let size = cobs::decode_in_place_with_sentinel(body, DELIMITER).ok()?;
    let (message, checksum) = body[..size].split_last_chunk()?;
    if *checksum != key.checksum(message) {
        return None;
    }
    postcard::from_bytes(message).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Event, FRAMES_CHUNK, NoteKind, Part, TEXT_CHUNK};
    use crate::request::{Orders, SPANS, Span};

    #[test]
    fn the_longest_messages_fit() {
        let text = [b'x'; TEXT_CHUNK];
        let open = Part::Open {
            position: Some(u32::MAX),
            kind: NoteKind::Problem,
            file: str::from_utf8(&text).unwrap(),
            line: u32::MAX,
        };
        let buffer = &mut [0; _];
        for part in [open, Part::Frames([u64::MAX; FRAMES_CHUNK].into())] {
            let event = (u8::MAX, Event::Note { id: 0, part });
            assert!(encode(&event, Key::to_host(1), buffer).is_some());
        }
        let (first, count) = (u32::MAX, u32::MAX);
        let orders = Orders {
            number: u32::MAX,
            spans: [Span { first, count }; SPANS].into(),
            ..Orders::default()
        };
        assert!(encode(&orders, Key::to_kernel(1), buffer).is_some());
    }

    #[test]
    fn a_frame_opens_with_its_own_key_only() {
        let opens = |key| {
            let mut buffer = [0; _];
            let size = encode(&7u8, Key::to_host(1), &mut buffer).unwrap().len();
            decode::<u8>(&mut buffer[1..size - 1], key)
        };
        assert_eq!(opens(Key::to_host(1)), Some(7));
        assert_eq!(opens(Key::to_host(2)), None);
        assert_eq!(opens(Key::to_kernel(1)), None);
    }
}
