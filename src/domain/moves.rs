//! The messages by which Weir carries out a *move*: a `skip` or a `seek`, which changes a consumer
//! group's committed offsets.
//!
//! The *fleet*, the state machine for all services, stores each move and the step that it is at. It
//! hands that step out as a [`MoveJob`], twice a second, until a [`MoveAnswer`] says that it is
//! done. Jobs and answers may be lost or repeated, so every step can be run again.

use serde::{Deserialize, Serialize};

use crate::events::{DeadLetter, GroupName, Millis, OffsetChange, Override};

string_enum! {
    /// The steps of a skip or a seek, in their order.
    pub enum MoveStep as "step" {
        /// Weir checks the override against Kafka. The consumers still run.
        Checking = "checking",
        /// The consumers are told to stop. Once the group is empty, Weir works out the new offsets.
        Stopping = "stopping",
        /// The record of a skip is written as a dead letter.
        Keeping = "keeping",
        /// The new offsets are committed.
        Moving = "moving",
    }
}

/// One step of a move, with all that is needed to run it.
#[derive(Clone, Debug)]
pub struct MoveJob {
    pub id: u64,
    pub step: MoveStep,
    pub group: GroupName,
    pub request: Override,
    /// The topics that services have registered for the group.
    pub registered_topics: Vec<String>,
    /// The result of the previous step.
    pub changes: Vec<OffsetChange>,
    /// For a skip, the dead letter that is to hold the record.
    pub letter: Option<DeadLetter>,
    pub max_letter_bytes: usize,
    /// Nothing is committed after this time. By then another node may have finished the move.
    pub valid_until: Millis,
}

/// The result of a [`MoveJob`]. It reaches the fleet through Kafka, so its form is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveAnswer {
    pub id: u64,
    pub step: MoveStep,
    /// What the move is to do to each partition, or after the last step what it has done.
    pub result: Result<Vec<OffsetChange>, Obstacle>,
}

/// Why a step is not done, in words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Obstacle {
    /// The step is tried again, as when the group still has members or a broker does not answer.
    Temporary(String),
    /// The move is refused.
    Permanent(String),
}
