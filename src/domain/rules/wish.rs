//! What a rule, or a policy written in Rust, asks for: a pause, a scale, a throttle or an alert.

use serde::{Deserialize, Serialize};

use crate::domain::rates::round_rate;
use crate::events::{QueueName, limits};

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
    Throttle(f64),
    Alert,
}

impl Action {
    /// Returns the records a second, if the action is a throttle.
    pub(crate) fn rate(self) -> Option<f64> {
        if let Self::Throttle(rate) = self { Some(rate) } else { None }
    }
}

impl Wish {
    /// Pauses the whole service.
    pub fn pause() -> Self {
        Self { queue: None, dry_run: false, action: Action::Pause }
    }

    /// Runs each queue with this many consumers over all instances, capped at 1,000.
    pub fn scale(consumers: u32) -> Self {
        Self {
            queue: None,
            dry_run: false,
            action: Action::Scale(consumers.min(limits::CONSUMERS)),
        }
    }

    /// Limits each queue to this many records a second over all instances. The rate is rounded to
    /// four digits, and is at least 0.001.
    pub fn throttle(rate: f64) -> Self {
        let action = Action::Throttle(round_rate(limits::nearest_rate(rate)));
        Self { queue: None, dry_run: false, action }
    }

    /// Publishes an alert, and later its resolution.
    pub fn alert() -> Self {
        Self { queue: None, dry_run: false, action: Action::Alert }
    }

    /// Limits the wish to one queue.
    pub fn on(self, queue: &QueueName) -> Self {
        Self { queue: Some(queue.clone()), ..self }
    }
}
