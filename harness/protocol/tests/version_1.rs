//! The bytes of protocol version 1. Images that speak it are in users' hands, so these never change.

use kharness_protocol::event::{Cause, Event, NoteKind, Part, tick};
use kharness_protocol::frame::{self, Key};
use kharness_protocol::request::{self, Orders, Request, Span};
use kharness_protocol::summary::Bucket;

const RUN_ID: u32 = 0x0102_0304;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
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

    let frame =
        |event| hex(frame::encode(&(9u8, event), Key::to_host(RUN_ID), &mut [0; _]).unwrap());
    let stored = Vec::from_iter(include_str!("version_1_events.txt").lines());
    assert_eq!(Vec::from_iter(events.iter().map(frame)), stored);
    assert_eq!([tick(0), tick(9)], [0xf8, 0xf9]);
}

#[test]
fn orders_and_the_request() {
    let buffer = &mut [0; _];
    let frame = frame::encode(&orders(), Key::to_kernel(RUN_ID), buffer).unwrap();
    let request = Request {
        run_id: RUN_ID,
        twice: true,
        replay: "s1-3",
        orders: orders(),
        ..Request::default()
    };
    assert_eq!(hex(frame), "f7f4f6f6fef65bf5f53b11313bf7");
    assert_eq!(
        hex(request.encode(&mut [0; _]).unwrap()),
        "0184868808010473312d3301010001ac02020000"
    );
    assert_eq!(
        hex(&request::empty_block()[..17]),
        "f76b6861726e657373009d5ec371010000"
    );
}
