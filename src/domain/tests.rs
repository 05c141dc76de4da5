//! The proptest configuration that the domain's property tests share.

use proptest::test_runner::{Config, RngSeed};

/// Returns a configuration that runs the same cases every time, unless `PROPTEST_RNG_SEED` or
/// `PROPTEST_CASES` asks for others.
pub fn fixed(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}
