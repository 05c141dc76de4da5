//! What a rule or a policy asks for.

use serde::{Deserialize, Serialize};

use crate::events::QueueName;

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
