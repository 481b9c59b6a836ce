//! What the tests that run on the host share: memory in place of the arena, and a fixed seed.

extern crate std;

use proptest::test_runner::{Config, RngSeed};

use super::arena::Region;

pub fn region(bytes: usize) -> Region {
    std::boxed::Box::leak(std::boxed::Box::new_uninit_slice(bytes))
}

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
