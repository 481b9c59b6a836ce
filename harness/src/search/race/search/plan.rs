//! A schedule, named by who starts and where a side is preempted. All else follows from that.
//!
//! As text it reads `a.a1f3c_0.B20d4_2`: side a starts, and is preempted before it first executes
//! the instruction at place `1f3c`. Side b is preempted *inside* its third execution of `20d4`.

use core::fmt;

pub const MOST_PREEMPTIONS: usize = 6;

/// The sides' names.
pub const NAMES: [char; 2] = ['a', 'b'];

/// A moment at which a side can be preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub side: u8,
    /// Between the read and the write of an unlocked update, not before the instruction.
    pub inside: bool,
    /// See [`place_of`].
    pub place: u32,
    /// How often the side has executed the instruction before.
    pub earlier: u32,
}

/// A point, and a hash of the shared accesses that led to it.
#[derive(Clone, Copy)]
pub struct Preemption {
    pub point: Point,
    pub history: Option<u32>,
    /// The pass after which the search knew that a side can be preempted here.
    pub learned_in: u32,
}

#[derive(Clone, Default)]
pub struct Plan {
    pub first: usize,
    pub preemptions: heapless::Vec<Preemption, MOST_PREEMPTIONS>,
}

/// A short name for an instruction, which is the same wherever the image is loaded.
#[inline(always)]
pub fn place_of(pc: usize) -> u32 {
    let offset = pc.wrapping_sub(super::cpu::step as *const () as usize) as i32;
    (offset << 1 ^ offset >> 31) as u32
}

impl Plan {
    pub fn parse(text: &str) -> Option<Self> {
        let side = |name: char| NAMES.iter().position(|&n| n == name.to_ascii_lowercase());
        let mut parts = text.split('.');
        let mut plan = Self {
            first: side(parts.next()?.parse().ok()?)?,
            ..Self::default()
        };
        for part in parts {
            let name = part.chars().next()?;
            let (place, earlier) = part.get(1..)?.split_once('_')?;
            let point = Point {
                side: side(name)? as u8,
                inside: name.is_ascii_uppercase(),
                place: u32::from_str_radix(place, 16).ok()?,
                earlier: earlier.parse().ok()?,
            };
            let preemption = Preemption {
                point,
                history: None,
                learned_in: 0,
            };
            plan.preemptions.push(preemption).ok()?;
        }
        Some(plan)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", NAMES[self.first])?;
        self.preemptions
            .iter()
            .try_for_each(|Preemption { point, .. }| {
                let name = match NAMES[usize::from(point.side)] {
                    name if point.inside => name.to_ascii_uppercase(),
                    name => name,
                };
                write!(f, ".{name}{:x}_{}", point.place, point.earlier)
            })
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_plan_reads_back(text in "[ab](\\.[abAB][1-9a-f][0-9a-f]{0,7}_[1-9][0-9]{0,8}){0,6}") {
            prop_assert_eq!(Plan::parse(&text).map(|plan| plan.to_string()), Some(text));
        }

        #[test]
        fn text_with_a_stray_letter_is_refused(text in "[ab._0-9]{0,8}[g-zé][ab._0-9]{0,8}") {
            prop_assert!(Plan::parse(&text).is_none());
        }
    }
}
