//! Decides whether a pause that Weir has asked for is in effect on one topic of a consumer group.
//!
//! A command to stop is not evidence that anything has stopped. A topic counts as paused once the
//! instances confirm it or the group is empty, and only for as long as its commits agree. Where the
//! members are *hidden*, as Weir cannot see those of a Streams group, records that wait with no
//! commit for the whole of the setting `lag.window` count as well.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sample::PartitionSample;
use super::verdict::Consumers;
use crate::events::Millis;

/// Whether Weir wants a queue paused or at 0 consumers, and what its instances report. If several
/// queues read one topic, the greatest variant counts.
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
    #[serde(rename = "holding")]
    InEffect,
    /// Commits continued while the pause seemed to be in effect. `members` is the most that the
    /// group has had since, so that the departure of the consumer at fault can be seen.
    Ignored { members: u32 },
}

/// What one sample, or reading of the group's offsets, says of the topic and its group.
pub struct Evidence<'a> {
    pub at: Millis,
    /// The effective `lag.window`.
    pub window: Millis,
    pub request: PauseRequest,
    pub consumers: Consumers,
    pub members: Option<u32>,
    /// Whether members have joined a group that had none.
    pub members_returned: bool,
    pub partitions: &'a [PartitionSample],
    /// The partitions whose commits moved forward since the last sample.
    pub advanced: Vec<&'a PartitionSample>,
}

/// Follows one topic's pause from sample to sample, for as long as Weir wants the pause.
#[derive(Debug, Default)]
pub struct PauseTracker {
    pub state: Option<PauseState>,
    /// When a commit last moved or hidden members last had no work, or else when the tracker first
    /// saw the request.
    advanced_at: Option<Millis>,
    /// What has happened on each partition since the pause took effect.
    baselines: BTreeMap<i32, Baseline>,
}

#[derive(Debug)]
struct Baseline {
    /// The end offset after the consumers had stopped. No later record may be consumed.
    end: i64,
    /// When the partition's commit last moved during the pause.
    advanced_at: Option<Millis>,
}

impl PauseTracker {
    pub fn restored(state: Option<PauseState>) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn is_in_effect(&self) -> bool {
        self.state == Some(PauseState::InEffect)
    }

    pub fn observe(&mut self, evidence: &Evidence) {
        use PauseState::{Ignored, InEffect, Requested};
        // Hidden members that have nothing to do make no commits either.
        let has_work = |it: &PartitionSample| it.backlog().is_some_and(|backlog| backlog.ready > 0);
        let is_quiet = evidence.advanced.is_empty()
            && (evidence.consumers != Consumers::Hidden
                || evidence.partitions.iter().any(has_work));
        let advanced_at = self.advanced_at.filter(|_| is_quiet).unwrap_or(evidence.at);
        self.advanced_at = Some(advanced_at);
        // A group that never has members is `Unseen` until it commits, and then `Standalone`.
        // `Elsewhere` means that the members are assigned only other partitions.
        let has_no_consumers = match evidence.consumers {
            Consumers::Gone | Consumers::Unseen => true,
            Consumers::Standalone | Consumers::Hidden => {
                evidence.at - advanced_at >= evidence.window
            }
            Consumers::Members | Consumers::Elsewhere => false,
        };
        let is_confirmed = evidence.request == PauseRequest::Confirmed;
        let by_reports = if has_no_consumers || is_confirmed { InEffect } else { Requested };
        // A commit is the only sign that hidden members have returned.
        let may_have_returned = evidence.members_returned
            || (evidence.consumers == Consumers::Hidden && !evidence.advanced.is_empty());
        let next = match self.state.unwrap_or(Requested) {
            Requested => by_reports,
            _ if evidence.request == PauseRequest::Contradicted => by_reports,
            InEffect if may_have_returned && !is_confirmed => Requested,
            InEffect if self.is_consuming(evidence) => {
                Ignored { members: evidence.members.unwrap_or(0) }
            }
            InEffect => InEffect,
            Ignored { members }
                if has_no_consumers || evidence.members.is_some_and(|now| now < members) =>
            {
                by_reports
            }
            Ignored { members } => Ignored { members: evidence.members.unwrap_or(members) },
        };
        if next != InEffect {
            self.baselines.clear();
        }
        self.state = Some(next);
    }

    /// Forgets how the commits have moved during the pause, so that their next move proves nothing.
    pub fn excuse_commits(&mut self) {
        self.baselines.clear();
    }

    /// Returns whether the commits show consumption. One late commit does not, because it may be
    /// for work from before the pause, or an operator's reset. A second one within a window does,
    /// and so does a member's commit past a record that arrived during the pause.
    ///
    /// The first call notes each partition's end offset. That is one sample after the pause took
    /// effect, because the previous sample may have been taken before the consumers stopped.
    fn is_consuming(&mut self, evidence: &Evidence) -> bool {
        let mut is_consuming = false;
        for partition in &evidence.advanced {
            let Some(baseline) = self.baselines.get_mut(&partition.partition) else { continue };
            let before = baseline.advanced_at.replace(evidence.at);
            is_consuming |= before.is_some_and(|before| evidence.at - before <= evidence.window)
                || (evidence.consumers == Consumers::Members
                    && !evidence.members_returned
                    && partition.committed > Some(baseline.end));
        }
        for partition in evidence.partitions {
            let Some(end) = partition.end else { continue };
            self.baselines
                .entry(partition.partition)
                .or_insert(Baseline { end, advanced_at: None });
        }
        is_consuming
    }
}
