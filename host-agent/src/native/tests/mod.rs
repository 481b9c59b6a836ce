//! Tests of the native runner that need no QEMU.

mod recovery;
mod restarts;
mod scripted_machine;
mod transcript;
