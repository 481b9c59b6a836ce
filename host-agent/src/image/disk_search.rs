//! Finds a kharness kernel inside a disk image or an ISO, whatever its file system.
//!
//! Files begin on sector boundaries and image builders write them in one piece, so a scan finds
//! the request block and the ELF header before it. In an archive or inside a boot loader only the
//! block is found.

use std::io::{self, Read};

use kharness_protocol::request::{BLOCK_SIZE, MAGIC};

use super::elf::Elf;
use super::{ELF_MAGIC, Image};
use crate::error::{Error, Result};
use crate::os;

/// The kernel, if it lies there in one piece, and the offset of each request block.
pub fn search(disk: &Image) -> Result<(Option<Elf<'_>>, Vec<u64>)> {
    let (headers, blocks) = scan(disk).map_err(|error| {
        let cause = format!("cannot read {}: {error}", disk.path.display());
        Error::usage(cause, "build the image again")
    })?;
    let holds_a_block = |start: u64| {
        let elf = Elf::parse(disk.bytes().get(start as usize..)?).ok()?;
        blocks
            .contains(&(start + elf.request_block()?.offset))
            .then_some(elf)
    };
    let kernels: Vec<_> = headers.into_iter().filter_map(holds_a_block).collect();
    if kernels
        .windows(2)
        .any(|pair| pair[0].code_hash() != pair[1].code_hash())
    {
        return Err(Error::usage(
            format!(
                "{} holds several different test kernels",
                disk.path.display()
            ),
            "make the image afresh: a deleted or overwritten kernel stays in its free space",
        ));
    }
    Ok((kernels.into_iter().next(), blocks))
}

/// Reads in pieces, since a mapped scan would count the whole disk as our memory.
fn scan(disk: &Image) -> io::Result<(Vec<u64>, Vec<u64>)> {
    const PIECE: u64 = 1 << 20;
    let (mut headers, mut blocks, mut piece) = (Vec::new(), Vec::new(), Vec::new());
    let mut position = 0;
    while let Some(start) = os::seek_data(&disk.file, position)? {
        piece.clear();
        if (&disk.file)
            .take(PIECE + BLOCK_SIZE as u64)
            .read_to_end(&mut piece)?
            == 0
        {
            break;
        }
        // Pieces overlap, so that a block across two of them is seen.
        let size = piece.len().min(PIECE as usize);
        let sectors = (start..).step_by(BLOCK_SIZE);
        let sectors = sectors.zip(piece[..size].chunks(BLOCK_SIZE));
        headers
            .extend(sectors.filter_map(|(at, bytes)| bytes.starts_with(ELF_MAGIC).then_some(at)));
        let found = memchr::memmem::find_iter(&piece, &MAGIC).filter(|&at| at < size);
        let found = found.map(|at| start + at as u64);
        blocks.extend(found.filter(|&at| disk.has_block_at(at)));
        position = start + size as u64;
    }
    Ok((headers, blocks))
}
