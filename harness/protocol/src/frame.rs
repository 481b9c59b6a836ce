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

/// The keys of one run. They differ, so that a line's echo is no message.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// The key of frames from the kernel.
    pub to_host: Key,
    /// The key of frames from the host.
    pub to_kernel: Key,
}

impl Keys {
    /// The keys for an image of this protocol `version`, which its request block gives.
    pub const fn new(run_id: u32, version: u16) -> Self {
        let seed = run_id ^ version as u32;
        Self {
            to_host: Key(seed),
            to_kernel: Key(!seed),
        }
    }
}

impl Key {
    /// A kernel's own [`Keys::to_host`]. A host uses [`Keys::new`], since the image may be older.
    pub const fn to_host(run_id: u32) -> Self {
        Keys::new(run_id, crate::VERSION).to_host
    }

    /// A kernel's own [`Keys::to_kernel`].
    pub const fn to_kernel(run_id: u32) -> Self {
        Keys::new(run_id, crate::VERSION).to_kernel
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
    let mut body = Body {
        bytes: [0; _],
        size: 0,
    };
    postcard::serialize_with_flavor(message, &mut body).ok()?;
    body.append(&key.checksum(body.bytes.get(..body.size)?));
    let body = body.bytes.get(..body.size)?;
    let size = cobs::try_encode(body, &mut buffer[1..]).ok()?;
    let frame = buffer.get_mut(..size + 2)?;
    if let [first, .., last] = frame {
        (*first, *last) = (0, 0);
    }
    frame.iter_mut().for_each(|byte| *byte ^= DELIMITER);
    Some(frame)
}

/// A message and its CRC. It counts what does not fit, so that no field needs an error path.
struct Body {
    bytes: [u8; MAX_MESSAGE + CRC_SIZE],
    size: usize,
}

impl Body {
    #[inline(never)]
    fn append(&mut self, bytes: &[u8]) {
        // Most fields are a byte or two, for which a call of `memcpy` costs more than the copy.
        for &byte in bytes {
            if let Some(place) = self.bytes.get_mut(self.size) {
                *place = byte;
            }
            self.size += 1;
        }
    }
}

impl postcard::ser_flavors::Flavor for &mut Body {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.append(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Reads the message in the bytes between two delimiters, which it overwrites.
pub fn decode<'b, T: Deserialize<'b>>(body: &'b mut [u8], key: Key) -> Option<T> {
    let size = cobs::decode_in_place_with_sentinel(body, DELIMITER).ok()?;
    let (message, checksum) = body.get(..size)?.split_last_chunk()?;
    if *checksum != key.checksum(message) {
        return None;
    }
    postcard::from_bytes(message).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Event, FRAMES_CHUNK, NoteKind, Part, TEXT_CHUNK};
    use crate::request::{MAX_STATE, Orders, OrdersFrame, SPANS, Span};
    use crate::summary::Bucket;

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
        let mut frame = OrdersFrame {
            orders,
            resume: None,
        };
        assert!(encode(&frame, Key::to_kernel(1), buffer).is_some());

        let state = &[0xff; MAX_STATE][..];
        frame.orders.spans.truncate(1);
        frame.resume = Some(state);
        assert!(encode(&frame, Key::to_kernel(1), buffer).is_some());
        let restart = Event::Restart {
            position: u32::MAX,
            standing: Bucket::Passed,
            red: u32::MAX,
            state,
            disks: crate::event::DisksAfter::PowerCut,
        };
        assert!(encode(&(u8::MAX, restart), Key::to_host(1), buffer).is_some());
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
