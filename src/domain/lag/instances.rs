//! What the instances of a service tell about a consumer group, beyond what the broker shows.
//!
//! In a *per-instance* queue, each instance reads in a group of its own. Such a group is *left over*
//! once its instance is gone. Kafka keeps it for a week, but nobody is meant to read its records.

use serde::{Deserialize, Serialize};

use crate::events::Millis;

/// How long the member of a crashed instance may stay in its group. Members that stay longer belong
/// to a consumer that Weir does not know.
const MEMBERS_LINGER: Millis = 600_000;

/// What may explain that a topic's records wait. The greatest variant of any instance counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    #[default]
    None,
    /// An instance has just started, left or missed a heartbeat.
    Restart,
    /// An instance says that its application has paused the queue, or some of its partitions.
    PausedByApplication,
}

/// Who has registered a group. The greatest variant counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Registrant {
    #[default]
    Nobody,
    /// An instance of a per-instance queue, which has left or is down.
    FormerInstance,
    /// A live instance of a per-instance queue.
    LiveInstance,
    /// A queue whose instances share the group.
    SharedQueue,
}

/// The stored mark of one instance's own group, which outlasts Weir's record of the instance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum InstanceMark {
    InUse,
    LeftOver { since: Millis },
}

impl InstanceMark {
    /// Returns the mark of a group that had `mark`, and has `members` at the time `at`.
    pub fn next(
        mark: Option<Self>,
        registrant: Registrant,
        members: Option<u32>,
        at: Millis,
    ) -> Option<Self> {
        let since = if let Some(Self::LeftOver { since }) = mark { since } else { at };
        match registrant {
            Registrant::SharedQueue => None,
            Registrant::LiveInstance => Some(Self::InUse),
            Registrant::FormerInstance => Some(Self::LeftOver { since }),
            Registrant::Nobody if members > Some(0) && at - since > MEMBERS_LINGER => None,
            Registrant::Nobody => mark.and(Some(Self::LeftOver { since })),
        }
    }
}
