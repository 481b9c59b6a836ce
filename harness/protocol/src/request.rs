//! What the host asks of a kernel: a block patched into a private copy of the image, and orders.

use serde::{Deserialize, Serialize};

/// The link section that holds the block.
pub const SECTION: &str = "kharness_request";

/// An image that has a link section of this name asks for a machine with a second CPU.
pub const SECOND_CPU_SECTION: &str = crate::second_cpu_section!();

/// [`SECOND_CPU_SECTION`] for `link_section`, which takes no constant.
#[macro_export]
macro_rules! second_cpu_section {
    () => {
        "kharness_races"
    };
}

/// The block's size and alignment, so that it never straddles two sectors of a disk image.
pub const BLOCK_SIZE: usize = 256;

/// The block's first bytes, by which the host finds it in any kind of image.
pub const MAGIC: [u8; 14] = *b"\xf7kharness\x00\x9d\x5e\xc3\x71";

/// Where the request begins in the block: after [`MAGIC`] and the version, which is little-endian.
pub const BODY_OFFSET: usize = MAGIC.len() + size_of::<u16>();

/// The most spans in one [`Orders`].
pub const SPANS: usize = 16;

/// The most bytes in [`Request::replay`].
pub const MAX_REPLAY: usize = 96;

/// The most bytes that a test keeps across a [restart](crate::event::Event::Restart). With a
/// replay payload, the two together hold at most 215.
pub const MAX_STATE: usize = 128;

/// The block as it is built: with no request, so the kernel runs at once and prints text.
pub const fn empty_block() -> [u8; BLOCK_SIZE] {
    let mut block = [0; BLOCK_SIZE];
    let (magic, rest) = block.split_at_mut(MAGIC.len());
    magic.copy_from_slice(&MAGIC);
    [rest[0], rest[1]] = crate::VERSION.to_le_bytes();
    block
}

/// What holds for a whole boot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request<'a> {
    /// Picked by the host; seeds every CRC.
    pub run_id: u32,
    /// Send each frame twice, because the line is noisy.
    pub twice: bool,
    /// The one sweep round or schedule to run, or empty.
    pub replay: &'a str,
    /// The orders for a kernel that cannot read from the line.
    pub orders: Orders,
    /// Run no tests, and answer [`crate::remote::Call`]s.
    pub remote: bool,
    /// Obey the orders in this request without waiting for the line, even if it can be read.
    pub at_once: bool,
    /// As [`OrdersFrame::resume`], for the orders in this request only. Since version 2.
    pub resume: Option<&'a [u8]>,
    /// Leave leaks to the host, as notes of the kind [`Leak`](crate::event::NoteKind::Leak).
    /// Since version 2.
    pub host_judges_leaks: bool,
}

impl<'a> Request<'a> {
    /// Writes the bytes that go at [`BODY_OFFSET`], or gives `None` if they do not fit.
    pub fn encode<'b>(&self, body: &'b mut [u8; BLOCK_SIZE - BODY_OFFSET]) -> Option<&'b [u8]> {
        postcard::to_slice(&Some(self), body).ok().map(|b| &*b)
    }

    /// The request in a block, if it has one.
    pub fn decode(block: &'a [u8; BLOCK_SIZE]) -> Option<Self> {
        postcard::from_bytes(&block[BODY_OFFSET..]).ok()?
    }
}

/// Orders as they travel on the line. A kernel of version 1 reads only the first field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrdersFrame<'a> {
    /// The tests to run.
    pub orders: Orders,
    /// The state that a test left when it asked for a [restart](crate::event::Event::Restart).
    /// The orders are then a boot's first, and hold that test alone. Since version 2.
    pub resume: Option<&'a [u8]>,
}

/// Tests to run, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    /// Counts from 0 in each boot, so that orders sent twice are obeyed once.
    pub number: u32,
    /// Report quick passes in batches, with a [`crate::event::tick`] for each.
    pub batch: bool,
    /// Exit afterwards.
    pub last: bool,
    /// The tests.
    pub spans: heapless::Vec<Span, SPANS>,
}

/// Neighbours in the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The index of the first.
    pub first: u32,
    /// How many there are.
    pub count: u32,
}
