//! The search layer: runs a closure many times inside one test.

pub mod race;
pub mod round;
