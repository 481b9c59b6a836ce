//! Reports what a test or a round has leaked, grouped by origin.

use kharness_protocol::event::{NoteKind, Part, TEXT_CHUNK};

use super::declared::{self, Expected};
use super::host_verdict;
use crate::base::backtrace::DEPTH;
use crate::test::fresh_kernel;
use crate::test::records::{Record, Records, Scope, THREADS};
use crate::test::report::{Bucket, Note, Phrase, Place};

/// Origins past this many are summed up. Each one shown costs a pass over the records.
const ORIGINS_SHOWN: usize = 16;
const SIZES_SHOWN: usize = 8;

/// The most origins that one check sends to the host. The leaks of any others fail the test.
const ORIGINS_SENT: usize = 1024;

/// Reports the leaks of `scope` that are not declared, and writes all of them off.
#[cold]
pub fn report_leaks(records: &mut Records, scope: Scope) {
    let declared = declared::take(scope);
    let full_at = core::mem::take(&mut records.full_at);
    if full_at > 0 && !declared.ignored {
        Note::new(Bucket::Failed, Place::UNKNOWN)
            .say(Phrase::OutOfRoomAt)
            .number(full_at)
            .say(Phrase::LiveItems);
    }
    if records.has_leaks(scope) && records.leaks(scope).any(|(_, it)| it.ledger.is(&THREADS)) {
        fresh_kernel::request();
    }
    for expected in declared.expected.iter().flatten() {
        check_expected(records, scope, expected);
    }
    if declared.ignored {
        records.write_off(scope, &|_| true);
    }
    if host_verdict::is_wanted() {
        send_to_host(records, scope);
    }
    for _ in 0..ORIGINS_SHOWN {
        if !records.has_leaks(scope) {
            return;
        }
        let Some((id, &first)) = records.leaks(scope).next() else {
            return;
        };
        let note = Note::new(first.ledger.bucket, Place::UNKNOWN);
        report_origin(records, note, id, &first);
    }
    let worst = records.leaks(scope).map(|(_, r)| r.ledger.bucket).min();
    if let Some(bucket) = worst {
        let (count, _) = records.write_off(scope, &|_| true);
        Note::new(bucket, Place::UNKNOWN)
            .number(count)
            .say(Phrase::MoreLeaks);
    }
}

fn check_expected(records: &mut Records, scope: Scope, expected: &Expected) {
    let &Expected {
        ledger,
        amount,
        place,
    } = expected;
    let leaks = records.leaks(scope).filter(|(_, it)| it.ledger.is(ledger));
    let leaked = leaks.fold(0usize, |sum, (_, it)| {
        sum.saturating_add(it.amount as usize)
    });
    if leaked == amount {
        records.write_off(scope, &|record| record.ledger.is(ledger));
    } else {
        let (amount, leaked) = (ledger.quantity(amount), ledger.quantity(leaked));
        Note::new(Bucket::Failed, place.into()).text(format_args!(
            "expected a leak of {amount}, but {leaked} leaked"
        ));
    }
}

/// Writes off the leaks whose origin is known, and sends each origin that is new in this test.
fn send_to_host(records: &mut Records, scope: Scope) {
    for _ in 0..ORIGINS_SENT {
        let has_origin = |(_, record): &(u64, &Record)| records.origin_of(record).is_some();
        let Some((id, &first)) = records.leaks(scope).find(has_origin) else {
            return;
        };
        if records.mark_sent(&first) {
            report_origin(
                records,
                Note::open(NoteKind::Leak, Place::UNKNOWN),
                id,
                &first,
            );
            host_verdict::count_sent(scope == Scope::Round);
        } else {
            records.write_off(scope, &|record| record.is_from_same_place(&first));
        }
    }
}

/// Writes off the leaks that have the origin of `first`, the item `id`, and lists them in `note`.
fn report_origin(records: &mut Records, mut note: Note, id: u64, first: &Record) {
    let scope = first.scope;
    let (id, ledger) = (id as usize, first.ledger);
    let alike = |record: &Record| record.is_from_same_place(first);
    let sizes = records.leaks(scope).filter(|(_, record)| alike(record));
    let sizes = sizes.map(|(_, record)| record.amount as usize);
    let sizes: heapless::Vec<usize, SIZES_SHOWN> = sizes.take(SIZES_SHOWN).collect();
    let (count, sum) = records.write_off(scope, &alike);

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
    if let Some(origin) = records.origin_of(first).filter(|_| DEPTH != 0) {
        let name = ledger
            .name
            .get(..ledger.name.floor_char_boundary(TEXT_CHUNK));
        note.frames(origin.frames()).send(Part::Ledger {
            name: name.unwrap_or_default(),
            bucket: ledger.bucket,
        });
    }
}
