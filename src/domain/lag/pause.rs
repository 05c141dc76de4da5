//! Decides whether a pause holds on one topic of a group.
//!
//! An order to stop is not evidence that anything stopped. A topic counts as paused once the
//! instances say so or the group is empty, and only for as long as its commits agree.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sample::PartitionSample;
use super::verdict::Consumers;
use crate::events::Millis;

/// Whether Weir wants a queue paused or at 0 consumers, and what its instances say to that.
/// Where several queues read one topic, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PauseRequest {
    /// The queue is meant to run.
    #[default]
    None,
    /// Every instance that reports on the queue says that it has stopped.
    Confirmed,
    /// No instance says either way, as in a service with no client.
    Unconfirmed,
    /// An instance says that it still consumes.
    Contradicted,
}

/// What the evidence says of a pause.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PauseState {
    /// Nothing shows yet that the consumers have stopped.
    Requested,
    /// The consumers have stopped.
    Holding,
    /// Commits went on while the pause seemed to hold. `members` is the most that the group has
    /// had since, so that the departure of the consumer at fault can be seen.
    Ignored { members: u32 },
}

/// What one sample says of the topic and its group.
pub struct Evidence<'a> {
    pub at: Millis,
    pub window: Millis,
    pub request: PauseRequest,
    pub consumers: Consumers,
    pub members: Option<u32>,
    /// Whether members came to a group that had none.
    pub returned: bool,
    pub partitions: &'a [PartitionSample],
    /// The partitions whose commits moved forward since the last sample.
    pub advanced: Vec<&'a PartitionSample>,
}

#[derive(Debug, Default)]
pub struct PauseTracker {
    pub state: Option<PauseState>,
    /// When a commit last moved, or else when the tracker first saw the request.
    advanced_at: Option<Millis>,
    /// For each partition, what happened since the pause began to hold.
    marks: BTreeMap<i32, Mark>,
}

#[derive(Debug)]
struct Mark {
    /// The end offset after the consumers had stopped. No later record may be consumed.
    end: i64,
    advanced_at: Option<Millis>,
}

impl PauseTracker {
    pub fn restored(state: Option<PauseState>) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn holds(&self) -> bool {
        self.state == Some(PauseState::Holding)
    }

    pub fn observe(&mut self, seen: &Evidence) {
        use PauseState::{Holding, Ignored, Requested};
        let advanced_at = self.advanced_at.filter(|_| seen.advanced.is_empty()).unwrap_or(seen.at);
        self.advanced_at = Some(advanced_at);
        let is_vacant = match seen.consumers {
            Consumers::Gone | Consumers::Unseen => true,
            Consumers::Standalone => seen.at - advanced_at >= seen.window,
            Consumers::Members | Consumers::Elsewhere => false,
        };
        let is_confirmed = seen.request == PauseRequest::Confirmed;
        let by_claims = if is_vacant || is_confirmed { Holding } else { Requested };
        let next = match self.state.unwrap_or(Requested) {
            Requested => by_claims,
            _ if seen.request == PauseRequest::Contradicted => by_claims,
            Holding if seen.returned && !is_confirmed => Requested,
            Holding if self.goes_on(seen) => Ignored { members: seen.members.unwrap_or(0) },
            Holding => Holding,
            Ignored { members } if is_vacant || seen.members.is_some_and(|now| now < members) => {
                by_claims
            }
            Ignored { members } => Ignored { members: seen.members.unwrap_or(members) },
        };
        if next != Holding {
            self.marks.clear();
        }
        self.state = Some(next);
    }

    /// Whether the commits show consumption. One late commit does not, since it may be for work
    /// from before the pause, or an operator's reset. A second one within a window does, and so
    /// does a member's commit past a record that came during the pause.
    ///
    /// The first call sets the marks. That is one sample after the pause began to hold, because
    /// the sample before may have been taken before the consumers stopped.
    fn goes_on(&mut self, seen: &Evidence) -> bool {
        let mut goes_on = false;
        for partition in &seen.advanced {
            let Some(mark) = self.marks.get_mut(&partition.partition) else { continue };
            let before = mark.advanced_at.replace(seen.at);
            goes_on |= before.is_some_and(|before| seen.at - before <= seen.window)
                || (seen.consumers == Consumers::Members
                    && !seen.returned
                    && partition.committed > Some(mark.end));
        }
        for partition in seen.partitions {
            let Some(end) = partition.end else { continue };
            self.marks.entry(partition.partition).or_insert(Mark { end, advanced_at: None });
        }
        goes_on
    }
}
