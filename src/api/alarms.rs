//! Alarms as the API shows them.
//!
//! An alarm is a message that Weir must deliver to a receiver within its TTL. Alarms are divided
//! among *shards*, each of which one node runs. A shard writes each of its alarms as a row of a
//! sorted table in Redis, and writes one summary of them all.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::row::Row;
use crate::domain::alarms::{AlarmState, AlarmStore, Delivery, Key, SkippedReceiver, TrackedAlarm};
use crate::domain::delivery::AlarmFigures;
use crate::domain::machine::to_json;
use crate::events::{Millis, Notice};

/// One alarm, and how far its delivery has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlarmView {
    #[serde(flatten)]
    pub notice: Notice,
    pub state: AlarmState,
    pub ttl_ms: Millis,
    /// The number of the current round. Each round lasts one TTL, and the first is 1.
    pub round: u32,
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processing_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalated_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dispatched_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandoned_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalation_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abandon_reason: Option<String>,
    /// The receivers that were called.
    pub receivers: Vec<Delivery>,
    /// The receivers that were passed over.
    #[serde(default)]
    pub skipped: Vec<SkippedReceiver>,
}

impl AlarmView {
    /// The sort keys of undelivered alarms begin with this. The part before the first tab is empty;
    /// in the row of a dead letter it names the service.
    pub const OPEN: &str = "\t0\t";
    /// The sort keys of alarms that were delivered or given up begin with this.
    pub const ENDED: &str = "\t1\t";

    fn new(alarm: &TrackedAlarm) -> Self {
        let (state, ended_at) = (alarm.state(), alarm.ended.map(|(at, _)| at));
        Self {
            notice: alarm.notice(),
            state,
            ttl_ms: alarm.ttl.millis(),
            round: alarm.round,
            attempts: alarm.attempts,
            processing_at: alarm.processing_at,
            escalated_at: alarm.escalated_at,
            dispatched_at: ended_at.filter(|_| state == AlarmState::Dispatched),
            abandoned_at: ended_at.filter(|_| state == AlarmState::Abandoned),
            escalation_reason: alarm.escalation_reason.clone(),
            abandon_reason: alarm.abandon_reason.clone(),
            receivers: alarm.deliveries.clone(),
            skipped: alarm.skipped.clone(),
        }
    }

    /// Returns the key by which the table of alarms sorts this one.
    pub fn sort_key(&self) -> String {
        let prefix = if self.state.has_ended() { Self::ENDED } else { Self::OPEN };
        format!("{prefix}{:012x}\t{}", self.notice.received_at, self.notice.alarm_id)
    }
}

/// The summary of one alarm shard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AlarmShardView {
    pub shard: i32,
    pub at: Millis,
    #[serde(flatten)]
    pub figures: AlarmFigures,
    /// The last alarms that ended, newest first. The table of alarms keeps an ended alarm only
    /// until its TTL has passed, so this list shows it for longer.
    pub recent: Vec<AlarmView>,
}

impl AlarmShardView {
    /// The name of the view in its shard's table.
    pub const NAME: &str = "status";

    pub fn new(shard: i32, store: &AlarmStore, figures: AlarmFigures, now: Millis) -> Self {
        Self { shard, at: now, figures, recent: recent_views(store) }
    }
}

/// Returns the last alarms that ended, newest first.
pub fn recent_views(store: &AlarmStore) -> Vec<AlarmView> {
    let view = |(key, alarm)| {
        let mut view = AlarmView::new(alarm);
        // An alarm that the store has dropped has no timers, so its calls in flight would never
        // time out. They are shown as `unreported` (without a result), and no longer as `open`.
        if store.get(key).is_none() {
            for delivery in &mut view.receivers {
                delivery.unreported = delivery.open.take().or(delivery.unreported);
            }
        }
        view
    };
    store.recent().newest_first().into_iter().map(view).collect()
}

/// Returns the name that identifies an alarm's row. As in a sort key, its first part is empty.
pub fn row_name(alarm_id: &str) -> String {
    format!("\t{alarm_id}")
}

pub fn alarm_row(alarm: &TrackedAlarm) -> Row {
    if alarm.is_hidden() {
        return Row::removed(row_name(&alarm.alarm_id));
    }
    let view = AlarmView::new(alarm);
    Row { name: row_name(&alarm.alarm_id), content: Some((view.sort_key(), to_json(&view))) }
}

/// Returns the rows of up to `count` alarms from the key `from` on, and the key to go on from.
pub fn rows_from(store: &AlarmStore, from: Key, count: usize) -> (Vec<Row>, Option<Key>) {
    let mut alarms = store.iter_from(from);
    let rows = alarms.by_ref().take(count).map(|(_, alarm)| alarm_row(alarm));
    (rows.collect(), alarms.next().map(|(key, _)| key))
}
