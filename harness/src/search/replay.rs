//! Replay: the host names one round of one search, and only that round is searched.

use kharness_protocol::trail::MOST_NUMBERS;

use crate::base::lock::Lock;
use crate::test::report::{Bucket, Note, Phrase, Place};

static REQUEST: Lock<Request> = Lock::new(Request {
    payload: "",
    is_claimed: false,
});

struct Request {
    /// Empty unless this run is a replay.
    payload: &'static str,
    /// Whether the running test has reached the search that it names.
    is_claimed: bool,
}

/// The numbers that name a round within its search.
pub type Numbers = heapless::Vec<u32, MOST_NUMBERS>;

/// A round within its test.
#[derive(Debug, PartialEq, Eq)]
pub struct RoundName {
    /// The letter of the kind of search.
    pub kind: u8,
    /// Which search of its test it is, from 1.
    pub search: u32,
    pub numbers: Numbers,
}

impl RoundName {
    /// Reads what `kharness_protocol::trail::payload` wrote.
    fn parse(payload: &str) -> Option<Self> {
        let (&kind, rest) = payload.as_bytes().split_first()?;
        let (search, mut rest) = take_number(rest)?;
        let mut numbers = Numbers::new();
        while let [separator, after @ ..] = rest {
            let expected = if numbers.is_empty() { b'-' } else { b'.' };
            let (number, after) = take_number(after).filter(|_| *separator == expected)?;
            numbers.push(number).ok()?;
            rest = after;
        }
        Some(Self {
            kind,
            search,
            numbers,
        })
    }
}

/// Splits a decimal number off the start of `text`.
fn take_number(text: &[u8]) -> Option<(u32, &[u8])> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (digits, rest) = text.split_at_checked(count).filter(|_| count > 0)?;
    let append =
        |number: u32, digit: &u8| number.checked_mul(10)?.checked_add((digit - b'0').into());
    Some((digits.iter().try_fold(0, append)?, rest))
}

pub fn request(payload: &'static str) {
    REQUEST.lock().payload = payload;
}

pub fn is_requested() -> bool {
    !REQUEST.lock().payload.is_empty()
}

/// The round to replay, if it belongs to this search.
pub fn claim(kind: u8, search: u32) -> Option<Numbers> {
    let mut request = REQUEST.lock();
    let name = RoundName::parse(request.payload)?;
    let is_own = (name.kind, name.search) == (kind, search);
    request.is_claimed |= is_own;
    is_own.then_some(name.numbers)
}

/// Ends a replayed test. One that had nothing to replay must not look like a fixed bug.
#[cold]
pub fn finish_test() {
    if !core::mem::take(&mut REQUEST.lock().is_claimed) {
        Note::new(Bucket::Failed, Place::UNKNOWN).say(Phrase::ReplayMissed);
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use kharness_protocol::trail::payload;
    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::seeded;

    #[test]
    fn a_damaged_payload_names_no_round() {
        for text in [
            "",
            "s",
            "s-1",
            "s1-",
            "s1.2",
            "s1-2-3",
            "s1-2x",
            "s1-4294967296",
        ] {
            assert_eq!(RoundName::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_payload_reads_back(kind in b'a'..=b'z', search: u32, numbers in prop::collection::vec(any::<u32>(), 0..=MOST_NUMBERS)) {
            let text = payload(kind, search, &numbers).to_string();
            let numbers = Numbers::from_iter(numbers);
            prop_assert_eq!(RoundName::parse(&text), Some(RoundName { kind, search, numbers }));
        }
    }
}
