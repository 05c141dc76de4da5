//! What a *shard*, the state machine that retries the dead letters of some services, asks the
//! runtime to do, and the keys under which it stores its state.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::letter::Key;
use crate::domain::delivery::{Job, LetterReading};
use crate::domain::limits::LimitReport;
use crate::domain::machine::{Position, StateChange};
use crate::events::{Decision, Invalid, Millis, Outcome, Retry, ServiceName};

#[derive(Debug)]
pub enum Effect {
    /// Write a *retry command*, which tells one instance to retry a letter, to the *control topic*
    /// that its service has for such commands.
    PublishCommand(Box<Retry>),
    /// Write a tombstone for the retry commands with this key.
    DeleteCommand {
        service: ServiceName,
        key: String,
    },
    /// Write a tombstone to the shard's partition of `weir.payloads`, which holds the letters'
    /// content.
    DeletePayload {
        key: String,
    },
    PublishOutcome(Box<Outcome>),
    PublishDecision(Box<Decision>),
    /// Publish an excerpt of an invalid input on the topic of rejected records.
    Reject {
        from: Position,
        at: Millis,
        error: Invalid,
        value: String,
    },
    Store(StateChange),
    /// After the commit, queue a job for the workers that make Weir's own calls.
    Dispatch(Box<Job>),
    /// Update these letters' rows in Redis, from which the API lists them. `unlisted` has the names
    /// of the rows to remove.
    LettersChanged {
        keys: BTreeSet<Key>,
        unlisted: Vec<String>,
    },
    /// Send each service's counts of letters to the *fleet shard*, which tracks all services and
    /// runs the rules, and refresh the shard's summary for the API.
    SendReading(Box<LetterReading>),
    /// Tell the fleet shard that a service is at a limit.
    ReportLimit(LimitReport),
}

/// The key of a record on the state topic.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateKey {
    Letter(Key),
    /// A replay or a discard that is under way, by its number.
    Bulk(u64),
    /// The deployed versions that each target has been seen with. A new one can trigger a replay of
    /// its parked letters.
    Versions,
    /// The labels by which retry policies select services.
    Labels,
    /// Only version 1 of the storage format has this record, while its alert for a full shard is
    /// raised.
    FullAlert,
    /// The counter by which a replay or a discard tells which letters have changed since its dry
    /// run.
    Revision,
    /// A letter whose command needs a tombstone once its service's control topic is writable.
    Tombstone(ServiceName, Box<str>),
}

impl Effect {
    /// Stores `value` under `key`, or deletes the key if `value` is `None`.
    pub(super) fn store<T: Serialize>(key: StateKey, value: Option<&T>) -> Self {
        Self::Store(StateChange::new(&key, value))
    }
}
