//! What a kharness kernel and its host agent agree on. Nothing here allocates or does I/O.
#![no_std]

pub mod boot_conf;
pub mod summary;
