//! Decisions of your own, in Rust, where a rule's condition is not enough.
//!
//! Implement [`Policy`] and pass it to [`crate::main_with`], as `examples/policy.rs` does.

pub use super::service::Instances;
pub use super::signals::{Gauge, Signals};
pub use crate::domain::rules::Wish;
use crate::events::RuleName;

/// Decides what each service should do.
///
/// A policy counts as a rule. Its decisions have the source `rule:NAME`, overrides outrank it, the
/// commands `disable-rule` and `freeze` apply to it, and what it wants survives a restart.
pub trait Policy: Send + Sync + 'static {
    /// Returns a name that no other rule or policy has.
    fn name(&self) -> RuleName;

    /// Decides for one service. Weir calls it for every service about twice a second, unless Weir
    /// is behind on its inputs.
    ///
    /// It must be quick and pure (no I/O, clock or randomness): it runs inside the state machine,
    /// and may run again for the same moment after a crash. A panic counts as [`Advice::Keep`].
    fn decide(&self, signals: &Signals<'_>) -> Advice;
}

/// A policy's answer for one service.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Advice {
    /// Whatever the policy wanted before stays in force. Answer this when a signal has no data.
    Keep,
    /// The policy wants nothing of this service.
    Release,
    /// The policy wants these pauses, scales, throttles and alerts and no others, for this reason.
    /// If two of them scale or throttle the same queue, the first counts.
    Want(Vec<Wish>, String),
}
