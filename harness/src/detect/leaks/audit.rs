//! Reports what a test or a round has leaked, grouped by origin.

use super::declared::Declared;
use crate::test::fresh_kernel;
use crate::test::records::{HEAP, Record, Records, Scope, THREADS};
use crate::test::report::{Bucket, Note, Phrase, Place};

/// Origins past this many are summed up. Each one shown costs a pass over the records.
const ORIGINS_SHOWN: usize = 16;
const SIZES_SHOWN: usize = 8;

/// Reports the leaks of `scope` that are not `declared`, and writes all of them off.
#[cold]
pub fn report_leaks(records: &mut Records, scope: Scope, declared: Declared) {
    let full_at = core::mem::take(&mut records.full_at);
    if full_at > 0 && !declared.ignored {
        Note::new(Bucket::Failed, Place::UNKNOWN)
            .say(Phrase::OutOfRoomAt)
            .number(full_at)
            .say(Phrase::LiveItems);
    }
    let mut heap_bytes = 0;
    for (_, record) in records.leaks(scope) {
        if record.ledger.is(&THREADS) {
            fresh_kernel::request();
        } else if record.ledger.is(&HEAP) {
            heap_bytes += record.amount as usize;
        }
    }
    match declared.expected {
        Some((bytes, _)) if bytes == heap_bytes => {
            records.write_off(scope, &|record| record.ledger.is(&HEAP));
        }
        Some((bytes, place)) => {
            Note::new(Bucket::Failed, place.into()).text(format_args!(
                "expected a leak of {bytes} bytes, but {heap_bytes} bytes leaked"
            ));
        }
        None => {}
    }
    if declared.ignored {
        records.write_off(scope, &|_| true);
    }
    for _ in 0..ORIGINS_SHOWN {
        report_first_origin(records, scope);
    }
    let worst = records.leaks(scope).map(|(_, r)| r.ledger.bucket).min();
    if let Some(bucket) = worst {
        let (count, _) = records.write_off(scope, &|_| true);
        Note::new(bucket, Place::UNKNOWN)
            .number(count)
            .say(Phrase::MoreLeaks);
    }
}

fn report_first_origin(records: &mut Records, scope: Scope) {
    if !records.has_leaks(scope) {
        return;
    }
    let Some((id, &first)) = records.leaks(scope).next() else {
        return;
    };
    let (id, ledger) = (id as usize, first.ledger);
    let alike = |record: &Record| record.is_from_same_place(&first);
    let sizes = records.leaks(scope).filter(|(_, record)| alike(record));
    let sizes = sizes.map(|(_, record)| record.amount as usize);
    let sizes: heapless::Vec<usize, SIZES_SHOWN> = sizes.take(SIZES_SHOWN).collect();
    let (count, sum) = records.write_off(scope, &alike);

    let mut note = Note::new(ledger.bucket, Place::UNKNOWN);
    if ledger.is(&THREADS) {
        note.number(count).say(Phrase::ThreadsLeft).number(id);
    } else if count == 1 {
        note.text(format_args!(
            "{} leak: {sum}{} (id {id:#x})",
            ledger.name, ledger.unit
        ));
    } else {
        note.text(format_args!(
            "{} leak: {sum}{} in {count} items, of size",
            ledger.name, ledger.unit
        ));
        for size in &sizes {
            note.text(format_args!(" {size}"));
        }
        if count > sizes.len() {
            note.text(format_args!(" ..."));
        }
    }
    if let Some(origin) = records.origin_of(&first) {
        note.frames(origin.frames());
    }
}
