//! Takes each call from the line once, and repeats the reply to one that comes again.

use kharness_protocol::event::Event;
use kharness_protocol::frame::{self, DELIMITER, Key, MAX_BODY};
use kharness_protocol::remote::{CHUNK, Call, Reply, State, Verb};

use crate::test::report::wire;

type Bytes = heapless::Vec<u8, CHUNK>;

pub struct Link {
    read: fn() -> Option<u8>,
    key: Key,
    body: heapless::Vec<u8, MAX_BODY>,
    /// The number of the latest call.
    number: u32,
    /// That call, until it is taken.
    call: Option<(Verb, Bytes)>,
    /// The reply to it, once there is one.
    reply: Option<(State, Bytes)>,
}

impl Link {
    pub fn new(read: fn() -> Option<u8>, key: Key) -> Self {
        Self {
            read,
            key,
            body: heapless::Vec::new(),
            number: 0,
            call: None,
            reply: None,
        }
    }

    /// Whether a new call waits to be taken. Does not block.
    pub fn has_call(&mut self) -> bool {
        while self.call.is_none()
            && let Some(byte) = (self.read)()
        {
            if byte != DELIMITER {
                // What overflows is noise, and fails the CRC.
                _ = self.body.push(byte);
                continue;
            }
            match frame::decode::<Call>(&mut self.body, self.key) {
                Some(call) if call.number != self.number => {
                    (self.number, self.reply) = (call.number, None);
                    self.call = call.bytes.try_into().ok().map(|bytes| (call.verb, bytes));
                }
                Some(_) => self.send_reply(),
                None => {}
            }
            self.body.clear();
        }
        self.call.is_some()
    }

    pub fn await_call(&mut self) -> Verb {
        loop {
            if let (true, Some((verb, _))) = (self.has_call(), &self.call) {
                return *verb;
            }
            core::hint::spin_loop();
        }
    }

    /// The bytes of the call that waits.
    pub fn take_call(&mut self) -> Bytes {
        self.call.take().map(|(_, bytes)| bytes).unwrap_or_default()
    }

    pub fn reply(&mut self, state: State, bytes: &[u8]) {
        self.reply = bytes.try_into().ok().map(|bytes| (state, bytes));
        self.send_reply();
    }

    fn send_reply(&self) {
        if let Some((state, bytes)) = &self.reply {
            let (number, state) = (self.number, *state);
            wire::send(&Event::Reply(Reply {
                number,
                state,
                bytes,
            }));
        }
    }
}
