//! Asks the host for a fresh kernel: for the next test, or to start the running one again.

use core::sync::atomic::{AtomicBool, Ordering};

use kharness_protocol::event::DisksAfter;
use kharness_protocol::request::MAX_STATE;

use super::report::wire::{self, Wire};
use crate::base::arena::{self, Arena, Region};
use crate::base::lock::Lock;

static REQUESTED: AtomicBool = AtomicBool::new(false);
static KERNEL_IS_UNUSABLE: AtomicBool = AtomicBool::new(false);

static STATE: Lock<State> = Lock::new(State::Room(arena::empty()));

/// What a test has kept from its last boot: its number of [`reboots`], then the bytes that it gave
/// to [`restart`]. Only a boot's first test can have any.
enum State {
    Room(Region),
    Kept(&'static [u8]),
}

pub fn install(arena: &mut Arena) {
    *STATE.lock() = State::Room(arena.share(16, MAX_STATE));
}

/// Asks for a fresh kernel after this test.
pub fn request() {
    REQUESTED.store(true, Ordering::Relaxed);
}

#[inline]
pub fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// The same, for a kernel that might hang if the harness called it again. The test is red already.
pub fn mark_kernel_unusable() {
    request();
    KERNEL_IS_UNUSABLE.store(true, Ordering::Relaxed);
}

#[inline]
pub fn is_kernel_unusable() -> bool {
    KERNEL_IS_UNUSABLE.load(Ordering::Relaxed)
}

/// Starts the running test again on a fresh kernel, where [`resumed`] gives it `state`, of 1 to
/// 124 bytes. What it has reported so far still counts. Returns only if no host is attached.
pub fn restart(state: &[u8]) {
    start_again(reboots(), state, DisksAfter::Restart);
}

/// The same with no state, and counted by [`reboots`].
pub fn reboot(disks: DisksAfter) {
    start_again(reboots().saturating_add(1), &[], disks);
}

fn start_again(reboots: u32, state: &[u8], disks: DisksAfter) {
    let bytes = reboots
        .to_le_bytes()
        .into_iter()
        .chain(state.iter().copied());
    let kept = heapless::Vec::<u8, MAX_STATE>::from_iter(bytes);
    if let Some(wire) = wire::lock().filter(|wire| wire.has_host()) {
        Wire::restart(wire, &kept, disks);
    }
}

/// Keeps the `state` that came with the first test. Gives `false` if the arena has no room for it.
pub fn resume_with(state: &[u8]) -> bool {
    let mut slot = STATE.lock();
    let State::Room(room) = &mut *slot else {
        return false;
    };
    let room = core::mem::take(room).get_mut(..state.len());
    room.map(|room| *slot = State::Kept(room.write_copy_of_slice(state)))
        .is_some()
}

/// What the running test gave to [`restart`], if it has been started again.
pub fn resumed() -> Option<&'static [u8]> {
    kept()
        .map(|(_, state)| state)
        .filter(|state| !state.is_empty())
}

/// How often the running test has called [`reboot`].
pub fn reboots() -> u32 {
    kept().map_or(0, |(reboots, _)| u32::from_le_bytes(*reboots))
}

fn kept() -> Option<(&'static [u8; 4], &'static [u8])> {
    let is_first_test = wire::lock()?.position == 0;
    match *STATE.lock() {
        State::Kept(state) if is_first_test => state.split_first_chunk(),
        _ => None,
    }
}
