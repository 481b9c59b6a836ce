//! Says what heap damage has been found, and in which block.

use core::alloc::Layout;
use core::fmt::Arguments;

use super::zones::{self, Damage};
use crate::base::backtrace::StackWalk;
use crate::base::own_stack;
use crate::detect::{Block, Free};
use crate::test::platform;
use crate::test::records::{self, HEAP, RECORDS, Records};
use crate::test::report;

/// Checks the zones of the blocks that the test has allocated and not freed.
#[cold]
pub fn damaged_live_blocks(records: &Records) {
    for (id, record) in records.iter() {
        let Some(layout) = record.block_layout().filter(|_| !record.is_released()) else {
            continue;
        };
        let address = core::ptr::with_exposed_provenance_mut(id as usize);
        // SAFETY: the block is live, and a free would wait for the records.
        if let Err(damage) = unsafe { zones::check(address, layout.into()) } {
            let damage = match damage {
                Damage::AlreadyFree | Damage::WriteAfter => Damage::WriteAfter,
                _ => Damage::WriteBefore,
            };
            describe(records, id, layout, damage, "", None);
            // SAFETY: as above. Once mended, the block is not reported again.
            unsafe { zones::paint(address, layout.into()) };
        }
    }
}

#[cold]
#[inline(never)]
pub fn wrong_free(block: &Block, damage: Damage, free: &Free) {
    if platform::active().is_some() {
        let records = RECORDS.lock();
        own_stack::run(|| describe_free(&records, block, damage, free));
    }
}

fn describe_free(records: &Records, block: &Block, mut damage: Damage, free: &Free) {
    let allocated_as = free.record.and_then(|record| record.block_layout());
    match (allocated_as, damage) {
        (Some(layout), _) if layout != block.layout => damage = Damage::WrongLayout(layout),
        (Some(_), Damage::NoBlock | Damage::WrongLayout(_)) => damage = Damage::WriteBefore,
        (Some(_), Damage::AlreadyFree) => damage = Damage::WriteAfter,
        _ => {}
    }
    let age = match allocated_as {
        Some(_) => "",
        None => ", which is older than this test",
    };
    let walk = Some(free.walk.clone());
    describe(records, block.id(), block.layout, damage, age, walk);
}

fn describe(
    records: &Records,
    id: u64,
    layout: Layout,
    damage: Damage,
    age: &str,
    walk: Option<StackWalk>,
) {
    let say = |id, what: Arguments| records::report_misuse(records, &HEAP, id, what, walk.clone());
    let (size, align) = (layout.size(), layout.align());
    let holds_address = |(start, record): &(u64, &records::Record)| {
        let size = record.block_layout().map_or(0, |layout| layout.size());
        !record.is_released() && (start + 1..start + size as u64).contains(&id)
    };
    match damage {
        Damage::WriteBefore => say(
            id,
            format_args!(
                "underrun: something wrote before the start of this block of {size} bytes{age}"
            ),
        ),
        Damage::WriteAfter => say(
            id,
            format_args!(
                "overrun: something wrote past the end of this block of {size} bytes{age}"
            ),
        ),
        Damage::AlreadyFree => say(
            id,
            format_args!("double free of this block of {size} bytes"),
        ),
        Damage::WrongLayout(right) if right.size() != size => say(
            id,
            format_args!(
                "wrong size: a block of {} bytes was freed as one of {size} bytes",
                right.size()
            ),
        ),
        Damage::WrongLayout(right) => say(
            id,
            format_args!(
                "wrong alignment: a block that was allocated with alignment {} was freed with alignment {align}",
                right.align()
            ),
        ),
        Damage::NoBlock => match records.iter().find(holds_address) {
            Some((start, _)) => say(
                start,
                format_args!(
                    "free of an interior pointer: it points {} bytes into this block",
                    id - start
                ),
            ),
            None => say(
                id,
                format_args!(
                    "free of an interior pointer, or of memory that is no heap block: no block starts here, unless the 16 bytes before it were overwritten"
                ),
            ),
        },
    }
}

#[cold]
#[inline(never)]
pub fn write_after_free(block: &Block, offset: isize) {
    let size = block.layout.size();
    let records = RECORDS.lock();
    own_stack::run(|| {
        let what = format_args!(
            "use after free: a write at offset {offset} of a freed block of {size} bytes"
        );
        records::report_misuse(&records, &HEAP, block.id(), what, None);
    });
}

pub fn unchecked() {
    report::fail(format_args!(
        "the heap could not be checked, since its records stayed locked"
    ));
}
