//! Names the running round, in memory that a crash report reads, and the host too after a hang.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kharness_protocol::trail::BREADCRUMB_WORDS;

use super::replay::{Numbers, RoundName};

#[cfg_attr(all(feature = "enabled", feature = "backtrace"), unsafe(no_mangle))]
static KHARNESS_ROUND: [AtomicUsize; BREADCRUMB_WORDS] = [const { AtomicUsize::new(0) }; _];

#[inline]
pub fn set(kind: u8, search: u32, numbers: &[u32]) {
    let [own_kind, own_search, count, own_numbers @ ..] = &KHARNESS_ROUND;
    own_kind.store(kind.into(), Relaxed);
    own_search.store(search as usize, Relaxed);
    count.store(numbers.len(), Relaxed);
    for (word, &number) in own_numbers.iter().zip(numbers) {
        word.store(number as usize, Relaxed);
    }
}

#[inline]
pub fn clear() {
    set(0, 0, &[]);
}

pub fn get() -> Option<RoundName> {
    let [kind, search, count, numbers @ ..] = &KHARNESS_ROUND;
    let numbers = numbers.iter().take(count.load(Relaxed));
    let name = RoundName {
        kind: kind.load(Relaxed) as u8,
        search: search.load(Relaxed) as u32,
        numbers: Numbers::from_iter(numbers.map(|word| word.load(Relaxed) as u32)),
    };
    (name.search != 0).then_some(name)
}
