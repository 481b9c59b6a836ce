//! The bytes of protocol version 1. Images that speak it are in users' hands, so these never change.

use kharness_protocol::event::{Action, Cause, Event, NoteKind, Part, tick};
use kharness_protocol::frame::{self, Keys};
use kharness_protocol::phrase::Phrase;
use kharness_protocol::registry::{self, Description, flags};
use kharness_protocol::remote::{Call, Reply, State, Verb};
use kharness_protocol::request::{self, Orders, OrdersFrame, Request, Span};
use kharness_protocol::summary::Bucket;
use kharness_protocol::trail;

const RUN_ID: u32 = 0x0102_0304;
const KEYS: Keys = Keys::new(RUN_ID, 1);

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A message's bytes, without the frame around them.
fn message(message: &impl serde::Serialize) -> String {
    hex(postcard::to_slice(message, &mut [0; 256]).unwrap())
}

fn orders() -> Orders {
    let spans = [Span {
        first: 300,
        count: 2,
    }]
    .into();
    Orders {
        number: 1,
        batch: true,
        last: false,
        spans,
    }
}

#[test]
fn events() {
    let (position, count, micros, red) = (1, 2, 300, 4);
    let note = |part| Event::Note { id: 5, part };
    let open = |kind| {
        note(Part::Open {
            position: Some(1),
            kind,
            file: "f",
            line: 6,
        })
    };
    let mut events = vec![
        Event::Hello {
            version: 1,
            anchor: 1 << 40,
            tests: 3,
            listens: true,
        },
        Event::Started,
        Event::Passed {
            position,
            count,
            micros,
            red,
        },
        note(Part::Text("t")),
        note(Part::Frames([7, 1 << 40].into())),
        note(Part::Replay {
            payload: "s1-3",
            exact_code: true,
        }),
        Event::Progress,
        Event::Ready { position, red },
        Event::End { position, red },
        Event::Defmt {
            bytes: &[8],
            last: true,
        },
    ];
    events.extend(Bucket::ALL.map(|bucket| Event::Finished {
        position,
        bucket,
        micros,
        red,
    }));
    events.extend(
        [
            NoteKind::Problem,
            NoteKind::Panic,
            NoteKind::Reason,
            NoteKind::Remark,
        ]
        .map(open),
    );
    let causes = [
        Cause::PanicInBody,
        Cause::Panic,
        Cause::Fault,
        Cause::Tainted,
    ];
    events.extend(causes.map(|cause| Event::Halted {
        position: None,
        cause,
        red,
    }));

    let frame = |event| hex(frame::encode(&(9u8, event), KEYS.to_host, &mut [0; _]).unwrap());
    let stored = Vec::from_iter(include_str!("version_1_events.txt").lines());
    assert_eq!(Vec::from_iter(events.iter().map(frame)), stored);
    assert_eq!([tick(0), tick(9)], [0xf8, 0xf9]);
}

#[test]
fn the_events_of_a_race() {
    let halted = Event::Halted {
        position: Some(1),
        cause: Cause::Abandoned,
        red: 2,
    };
    assert_eq!(message(&halted), "0601010402");
    let actions = [
        Action::Reads,
        Action::Writes,
        Action::Updates,
        Action::UpdatesAtomically,
        Action::Frees,
        Action::Waits,
        Action::IsPreempted,
        Action::GoesOn,
    ];
    for (number, action) in actions.into_iter().enumerate() {
        let step = Part::Step {
            side: 1,
            action,
            frames: [7, 300].into(),
        };
        assert_eq!(message(&step), format!("0401{number:02x}0207ac02"));
    }
}

#[test]
fn each_phrase_keeps_its_number() {
    assert_eq!(message(&Part::Phrase(Phrase::DidNotPanic)), "0501");
    for (number, stored) in (0u8..).zip(include_str!("version_1_phrases.txt").lines()) {
        let phrase: Phrase = postcard::from_bytes(&[number]).unwrap();
        assert_eq!(format!("\"{}\"", phrase.text()), stored);
    }
}

#[test]
fn remote_calls_and_replies() {
    let (number, bytes) = (9, &[8][..]);
    for (verb, stored) in [
        (Verb::Words(300), "0900ac020108"),
        (Verb::Execute(300), "0901ac020108"),
        (Verb::Continue, "09020108"),
        (Verb::Create, "09030108"),
        (Verb::Write(300), "0904ac020108"),
        (Verb::Read(300), "0905ac020108"),
    ] {
        assert_eq!(
            message(&Call {
                number,
                verb,
                bytes
            }),
            stored
        );
    }
    let printed = |is_stderr, code| State::Printed { is_stderr, code };
    for (state, stored) in [
        (State::Booted { anchor: 300 }, "0a0900ac020108"),
        (State::Done, "0a09010108"),
        (State::Refused, "0a09020108"),
        (printed(true, None), "0a090301000108"),
        (printed(false, Some(-2)), "0a09030001030108"),
    ] {
        assert_eq!(
            message(&Event::Reply(Reply {
                number,
                state,
                bytes
            })),
            stored
        );
    }
}

/// A kernel of version 1 ignores the fields that later versions put at the end.
#[test]
fn orders_and_the_request() {
    let buffer = &mut [0; _];
    let frame = frame::encode(&orders(), KEYS.to_kernel, buffer).unwrap();
    assert_eq!(hex(frame), "f7f4f6f6fef65bf5f53b11313bf7");
    let longer = OrdersFrame {
        orders: orders(),
        ..OrdersFrame::default()
    };
    assert!(message(&longer).starts_with(&message(&orders())));

    for (remote, at_once, end) in [(true, false, "0100"), (false, true, "0001")] {
        let request = Request {
            run_id: RUN_ID,
            twice: true,
            replay: "s1-3",
            orders: orders(),
            remote,
            at_once,
            ..Request::default()
        };
        let bytes = hex(request.encode(&mut [0; _]).unwrap());
        let stored = format!("0184868808010473312d3301010001ac0202{end}");
        assert_eq!(bytes[..stored.len()], stored);
    }
}

#[test]
fn the_request_block() {
    assert_eq!(request::SECTION, "kharness_request");
    assert_eq!(hex(&request::MAGIC), "f76b6861726e657373009d5ec371");
    assert_eq!((request::BODY_OFFSET, request::BLOCK_SIZE), (16, 256));
}

#[test]
fn a_registry_entry() {
    assert_eq!(registry::SECTION, "kharness_tests");
    let bits = [
        flags::IGNORED,
        flags::SHOULD_PANIC,
        flags::ISOLATE,
        flags::REQUIRES,
        flags::TIMEOUT,
        flags::ROOT_CRATE,
    ];
    assert_eq!(bits, [1, 2, 4, 8, 16, 32]);
    let fields = [
        "k::mm", "maps", "vm", "mm.rs", "7", "500", "smp,heap", "slow", "oops",
    ];
    let text = fields.join("\0");
    let test = Description::parse(&text);
    let requires = Vec::from_iter(test.requirements()).join(",");
    let read = [
        test.module,
        test.function,
        test.category(),
        test.file,
        test.line,
        test.timeout_ms,
        &requires,
        test.ignore_reason,
        test.expected_panic,
    ];
    assert_eq!(read, fields);
}

#[test]
fn the_trail() {
    assert_eq!(trail::SYMBOL, "KHARNESS_TRAIL");
    let indices = [
        trail::SWEEP,
        trail::ROUND,
        trail::CALL,
        trail::SITE,
        trail::FRAMES,
    ];
    assert_eq!((indices, trail::WORDS), ([0, 1, 2, 3, 5], 21));
    let round = trail::Round(3);
    assert_eq!((round.call(), round.is_alone()), (2, true));
    assert_eq!(
        trail::payload(trail::REPLAY_KIND, 1, &[3]).to_string(),
        "s1-3"
    );
}
