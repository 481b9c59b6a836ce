//! Seeded properties of the decoder and the transcript: no QEMU, only bytes.

use kharness_protocol::event::{Cause, Event, NoteKind, Part, tick};
use kharness_protocol::frame::{self, DELIMITER, Key};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::native::decoder::{Decoder, Piece};
use crate::native::note::Note;
use crate::native::transcript::{Ending, State, Transcript};
use crate::outcome::Bucket;

const RUN_ID: u32 = 0x1234_5678;
const PASSED: Ending = Ending::Result(Bucket::Passed);

const HELLO: Event = Event::Hello {
    version: kharness_protocol::VERSION,
    anchor: 0,
    tests: 0,
    listens: true,
};

fn frame_of(run_id: u32, event: &Event) -> Vec<u8> {
    let mut buffer = [0; _];
    frame::encode(&(0u8, event), Key::to_host(run_id), &mut buffer)
        .unwrap()
        .to_vec()
}

fn finished(position: u32, bucket: Bucket, red: u32) -> Event<'static> {
    Event::Finished {
        position,
        bucket,
        micros: 1,
        red,
    }
}

/// One test of a made-up kernel: whether it passes, whether it is batched, and what it prints.
type Script = Vec<(bool, bool, Vec<u8>)>;

/// The console of a boot that runs `script`, as frames, ticks and prints.
fn console(script: &Script) -> Vec<Vec<u8>> {
    let frame = |event: Event| frame_of(RUN_ID, &event);
    let (mut pieces, mut red, mut batched) = (vec![frame(HELLO), frame(Event::Started)], 0, 0);
    for (position, (passes, quick, prints)) in (0u32..).zip(script) {
        pieces.push(prints.clone());
        if *passes && *quick && position + 1 < script.len() as u32 {
            pieces.push(vec![tick(position)]);
            batched += 1;
            continue;
        }
        if batched > 0 {
            let (position, count) = (position - batched, std::mem::take(&mut batched));
            pieces.push(frame(Event::Passed {
                position,
                count,
                micros: 1,
                red,
            }));
        }
        red += u32::from(!passes);
        let bucket = if *passes {
            Bucket::Passed
        } else {
            Bucket::Failed
        };
        pieces.push(frame(finished(position, bucket, red)));
    }
    let position = script.len() as u32;
    pieces.push(frame(Event::End { position, red }));
    pieces
}

fn transcript_of(bytes: &[u8], tests: usize) -> Transcript {
    let (mut decoder, mut transcript) = (Decoder::new(Key::to_host(RUN_ID)), Transcript::new(0));
    transcript.order(tests as u32, true);
    decoder.feed(bytes, &mut |piece| transcript.take(piece));
    decoder.flush(&mut |piece| transcript.take(piece));
    transcript.close();
    transcript
}

fn after_hello(tests: usize, events: &[Event]) -> Transcript {
    let events = [HELLO, Event::Started]
        .into_iter()
        .chain(events.iter().cloned());
    transcript_of(
        &Vec::from_iter(events.flat_map(|e| frame_of(RUN_ID, &e))),
        tests,
    )
}

fn problems(transcript: &Transcript) -> String {
    let red = transcript.outside.notes.iter().filter(|note| note.is_red());
    let headline = |note: &Note| match note.pieces.first() {
        Some(crate::native::note::NotePiece::Text(text)) => text.clone().take(),
        _ => String::new(),
    };
    red.map(headline).collect()
}

/// The frames and the text, with neighbouring text joined.
fn decode_in(chunks: &[&[u8]]) -> Vec<Result<String, Vec<u8>>> {
    let (mut decoder, mut pieces) = (Decoder::new(Key::to_host(RUN_ID)), Vec::new());
    let mut take = |piece: Piece| match (piece, pieces.last_mut()) {
        (Piece::Text(text), Some(Err(earlier))) => Vec::extend_from_slice(earlier, text),
        (Piece::Text(text), _) => pieces.push(Err(text.to_vec())),
        (Piece::Frame(_, event), _) => pieces.push(Ok(format!("{event:?}"))),
    };
    chunks
        .iter()
        .for_each(|chunk| decoder.feed(chunk, &mut take));
    decoder.flush(&mut take);
    pieces
}

/// Any bytes, with plenty of delimiters and ticks, or a whole frame of another run.
fn noise() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![4 => any::<u8>(), 1 => Just(DELIMITER), 1 => 0xf8..=0xffu8];
    prop_oneof![
        3 => Just(Vec::new()),
        3 => prop::collection::vec(byte, 0..8),
        1 => prop::collection::vec(any::<u8>(), 180..230),
        1 => (0..20u32).prop_map(|at| frame_of(RUN_ID + 1, &finished(at, Bucket::Passed, 0))),
    ]
}

fn scripts() -> impl Strategy<Value = Script> {
    prop::collection::vec((prop::bool::weighted(0.8), any::<bool>(), noise()), 1..20)
}

fn any_event() -> impl Strategy<Value = Event<'static>> {
    let number = || prop_oneof![9 => 0..6u32, 1 => any::<u32>()];
    (0..9, number(), number(), number()).prop_map(|(kind, position, count, red)| match kind {
        0 => HELLO,
        1 => Event::Started,
        2 => Event::Passed {
            position,
            count,
            micros: 0,
            red,
        },
        3 => finished(position, Bucket::ALL[count as usize % 6], red),
        4 => Event::Ready { position, red },
        5 => Event::End { position, red },
        6 => Event::Halted {
            position: position.checked_sub(1),
            cause: Cause::Panic,
            red,
        },
        7 => Event::Note {
            id: count as u8,
            part: Part::Text("text"),
        },
        _ => Event::Note {
            id: count as u8,
            part: Part::Open {
                position: Some(position),
                kind: NoteKind::Problem,
                file: "",
                line: 0,
            },
        },
    })
}

proptest! {
    // PROPTEST_CASES makes this a longer fuzzing run.
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::default() })]

    #[test]
    fn any_split_gives_the_same_pieces(script in scripts(), size in 1..64usize) {
        let bytes = console(&script).concat();
        prop_assert_eq!(decode_in(&Vec::from_iter(bytes.chunks(size))), decode_in(&[&bytes]));
    }

    #[test]
    fn bytes_that_are_no_frame_come_out_as_they_went_in(noise in prop::collection::vec(noise(), 1..30)) {
        let bytes = [b"x".to_vec(), noise.concat()].concat();
        prop_assert_eq!(decode_in(&[&bytes]), [Err(bytes)]);
    }

    #[test]
    fn what_tests_print_changes_no_result(script in scripts()) {
        let transcript = transcript_of(&console(&script).concat(), script.len());
        let passes = transcript.records.iter().map(|record| record.ending == PASSED);
        prop_assert_eq!(Vec::from_iter(passes), Vec::from_iter(script.iter().map(|test| test.0)));
        prop_assert_eq!((transcript.state, problems(&transcript)), (State::Ended, String::new()));
    }

    #[test]
    fn no_damage_passes_a_failed_test_or_hides_its_failure(
        script in scripts(),
        harms in prop::collection::vec((0..5, any::<Index>(), any::<Index>(), 1..=255u8), 1..4),
    ) {
        let mut pieces = console(&script);
        for (kind, piece, byte, bits) in harms {
            let at = piece.index(pieces.len());
            let byte = byte.index(pieces[at].len().max(1));
            match kind {
                0 => pieces[at].clear(),
                1 => pieces.insert(at, pieces[at].clone()),
                2 => pieces[at].truncate(byte),
                3 => pieces[at].insert(byte, bits),
                _ => pieces[at].get_mut(byte).into_iter().for_each(|byte| *byte ^= bits),
            }
        }
        let transcript = transcript_of(&pieces.concat(), script.len());
        for record in transcript.records.iter().filter(|record| record.ending == PASSED) {
            prop_assert!(script[record.position as usize].0);
        }
        // A lost result runs again and may then pass, so it does not count as red here.
        let failed = Ending::Result(Bucket::Failed);
        let red = transcript.state != State::Ended
            || !problems(&transcript).is_empty()
            || transcript.records.iter().any(|record| record.ending == failed);
        prop_assert!(red || script.iter().all(|test| test.0));
    }

    #[test]
    fn no_events_give_a_test_two_records(events in prop::collection::vec(any_event(), 0..12)) {
        let transcript = after_hello(5, &events);
        let positions = Vec::from_iter(transcript.records.iter().map(|record| record.position));
        prop_assert_eq!(positions, Vec::from_iter(0..transcript.proven()));
        prop_assert!(transcript.proven() <= 5);
    }
}

#[test]
fn a_broken_protocol_says_what_broke() {
    let (pass, end) = (finished(0, Bucket::Passed, 0), |position, red| Event::End {
        position,
        red,
    });
    let halt = Event::Halted {
        position: None,
        cause: Cause::Fault,
        red: 0,
    };
    for (events, why) in [
        (vec![end(0, 0)], "before its plan was done"),
        (vec![pass.clone(), pass.clone()], "a second result"),
        (vec![finished(1, Bucket::Passed, 0)], "not ordered"),
        (vec![pass.clone(), end(1, 1)], "after its test had ended"),
        (vec![pass.clone(), end(1, 0), halt], "outside any test"),
        (
            vec![pass.clone(), end(1, 0), HELLO],
            "reset after the last test",
        ),
    ] {
        let problems = problems(&after_hello(1, &events));
        assert!(problems.contains(why), "{why}: {problems}");
    }
}

#[test]
fn ticks_give_each_test_its_own_log_and_prove_nothing() {
    let script = Vec::from_iter([b"a", b"b", b"c"].map(|text| (true, true, text.to_vec())));
    let pieces = console(&script);
    let mut whole = transcript_of(&pieces.concat(), 3);
    let logs = whole
        .records
        .iter_mut()
        .map(|record| record.evidence.log.take());
    assert_eq!(Vec::from_iter(logs), ["a", "b", "c"]);

    let cut = transcript_of(&pieces[..pieces.len() - 3].concat(), 3);
    assert_eq!((cut.running(), cut.records.len()), (Some(2), 0));
}

#[test]
fn a_leak_that_is_left_to_the_host_fails_the_run_if_its_note_is_lost() {
    let open = Part::Open {
        position: Some(0),
        kind: NoteKind::Leak,
        file: "",
        line: 0,
    };
    let ledger = Part::Ledger {
        name: "heap",
        bucket: Bucket::Leaked,
    };
    for lost in [None, Some(0), Some(1)] {
        let notes = [open.clone(), ledger.clone()].map(|part| Event::Note { id: 0, part });
        let mut events = Vec::from(notes);
        lost.map(|index| events.remove(index));
        events.push(finished(0, Bucket::Passed, 1));
        let problems = problems(&after_hello(1, &events));
        assert_eq!(problems.contains("leak"), lost.is_some(), "{problems}");
    }
}
