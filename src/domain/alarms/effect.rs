//! What a *shard*, the state machine that delivers one partition of the alarms, asks the runtime to
//! do, and the keys under which it stores its state.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::alarm::{Key, TrackedAlarm};
use crate::domain::delivery::{AlarmFigures, AlarmHash};
use crate::domain::limits::LimitReport;
use crate::domain::machine::StateChange;
use crate::events::{Outcome, ReceiverName};

#[derive(Debug)]
pub enum Effect {
    PublishOutcome(Box<Outcome>),
    Store(StateChange),
    /// Write an alarm's state to its Redis hash after the commit, and queue its new calls to
    /// receivers.
    WriteHash(Box<AlarmHash>),
    /// Update these alarms' rows in Redis, from which the API lists them. An alarm may have been
    /// evicted since it changed.
    AlarmsChanged {
        keys: BTreeSet<Key>,
    },
    /// Remove the row of an alarm that has ended and is past its TTL or out of room.
    AlarmEvicted {
        alarm_id: String,
    },
    /// Send the shard's counts and latencies to the *fleet shard*, which runs the rules and raises
    /// alerts, and refresh the shard's summary for the API.
    SendFigures(Box<AlarmFigures>),
    /// Tell the fleet shard that the alarms for one group of receivers wait in Kafka for room.
    ReportLimit(LimitReport),
}

/// The key of a record on the state topic.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateKey {
    Alarm(Key),
    /// This receiver has the start of the alerts with this id, and has yet to get their end.
    Incident(String, ReceiverName),
}

impl Effect {
    /// Stores an alarm, or deletes its record if `alarm` is `None`.
    pub(super) fn store(key: Key, alarm: Option<&TrackedAlarm>) -> Self {
        Self::Store(StateChange::new(&StateKey::Alarm(key), alarm))
    }
}
