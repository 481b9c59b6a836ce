//! What a kharness kernel and its host agent agree on. Nothing here allocates or does I/O.
#![no_std]

pub mod boot_conf;
pub mod early_crash;
pub mod event;
pub mod frame;
pub mod pending_future;
pub mod phrase;
pub mod registry;
pub mod remote;
pub mod request;
pub mod summary;
pub mod trail;

/// The version of the events, the request and the registry's layout. Images outlive the agent
/// that they were built with, so variants and flags are only ever added.
pub const VERSION: u16 = 2;

/// The path of `kharness::run` in an image's debug information, in every version. Backtraces end
/// there.
pub const ENTRY_FUNCTION: &str = "kharness::runner::run";

/// The name of the word that holds the frame pointer of the function that calls tests.
/// Since version 2.
pub const RUNNER_FRAME_SYMBOL: &str = "KHARNESS_RUNNER_FRAME";
