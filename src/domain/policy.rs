//! Decisions of your own, in Rust, where a rule's condition is not enough.
//!
//! Implement [`Policy`] and hand it to [`crate::main_with`]; `examples/policy.rs` does.

use serde::{Deserialize, Serialize};

pub use super::fleet::{Gauge, Instances, Signals};
use crate::events::{QueueName, RuleName};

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

/// One thing that a rule or a policy wants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub(crate) queue: Option<QueueName>,
    pub(crate) action: Action,
    #[serde(default, rename = "dryRun", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Action {
    Pause,
    Scale(u32),
    Alert,
}

impl Wish {
    /// Pause the whole service.
    pub fn pause() -> Self {
        Self { queue: None, dry_run: false, action: Action::Pause }
    }

    /// Run each queue with this total of consumers, or with the limit of 1,000.
    pub fn scale(consumers: u32) -> Self {
        Self {
            queue: None,
            dry_run: false,
            action: Action::Scale(consumers.min(crate::events::limits::CONSUMERS)),
        }
    }

    /// Publish an alert, and its end.
    pub fn alert() -> Self {
        Self { queue: None, dry_run: false, action: Action::Alert }
    }

    /// The same, for one queue only.
    pub fn on(self, queue: &QueueName) -> Self {
        Self { queue: Some(queue.clone()), ..self }
    }
}
