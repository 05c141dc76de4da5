//! Decisions of your own, in Rust, where a rule's condition is not enough.
//!
//! Implement [`Policy`] and hand it to [`crate::main_with`]; `examples/policy.rs` does.

pub use super::fleet::{Gauge, Instances, Signals};
pub use super::rules::Wish;
use crate::events::RuleName;

/// Says what each service should do. It counts as a rule: its source is `rule:NAME`, overrides beat
/// it, `disable-rule` and `freeze` hold for it, and what it wants survives a restart.
pub trait Policy: Send + Sync + 'static {
    /// Unique among rules and policies.
    fn name(&self) -> RuleName;

    /// Called for every service about twice a second, while Weir's data is current.
    ///
    /// It must be quick and pure (no I/O, clock or randomness): it runs inside the state machine,
    /// and may run again for the same moment after a crash. A panic counts as [`Advice::Keep`].
    fn decide(&self, signals: &Signals<'_>) -> Advice;
}

/// A policy's answer for one service.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Advice {
    /// Whatever it wanted before still stands. The answer to give when a signal has no data.
    Keep,
    /// It wants nothing of this service.
    Release,
    /// It wants these and no others, for this reason. Of two scales of one queue, the first counts.
    Want(Vec<Wish>, String),
}
