//! Packs alarms into the records in which they go from the input topics to their *shard*, the state
//! machine that delivers one partition of the alarms.
//!
//! A *bundle* is one record of `weir.payloads`, the payloads topic, with alarms of one [`Flow`]:
//! one group and priority. Its key names the flow and counts the alarms, so a shard passes over a
//! flood without decoding any of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::flow::Flow;
use super::id::alarm_id;
use crate::domain::delivery::{
    AlarmSettings, Notification, NotificationAlarm, alarm_shard, alarm_shards,
};
use crate::domain::machine::{Position, encode};
use crate::events::{Alarm, Millis, Topic};

/// The topics on which alarms are sent. Each is read by an *ingest task* of its own.
pub const ALARM_INPUTS: [Topic; 2] = [Topic::Alarms, Topic::UrgentAlarms];

const MAX_ALARMS: usize = 128;
/// A bundle is closed once the texts of its alarms have this many bytes.
const MAX_TEXT_BYTES: usize = 32 * 1024;
/// A shard takes a bundle whole, so a bundle must be small beside the shard's limit on undelivered
/// alarms. It holds at most that limit, `alarms.max_alarms`, divided by this.
const BUNDLES_PER_STORE: usize = 64;

/// Alarms, each with the time at which the broker appended it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Bundle {
    pub alarms: Vec<(Millis, Alarm)>,
    /// The alerts that the bundle's only alarm is about, if that alarm is Weir's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notification: Option<Arc<Notification>>,
}

impl Bundle {
    /// Returns the number of alarms in the bundle with this key.
    pub fn count(key: &str) -> u64 {
        key.split('\t').nth(1).and_then(|count| count.parse().ok()).unwrap_or(1)
    }
}

/// A bundle as the payloads topic holds it.
pub struct BundleRecord {
    pub shard: i32,
    pub key: String,
    pub value: Vec<u8>,
}

impl BundleRecord {
    /// Packs an alarm of Weir's own. Those with one cause go to one shard, which keeps their order.
    pub fn of_notification(own: NotificationAlarm, settings: &AlarmSettings, shards: i32) -> Self {
        let NotificationAlarm { at, alarm, notification } = own;
        let (flow, _) = Flow::route(&alarm, Some(&notification), settings);
        Self {
            shard: alarm_shard(&notification.cause, shards),
            key: format!("{flow}\t1\tnotification/{}/{at}", alarm_id(&alarm)),
            value: encode(&Bundle { alarms: vec![(at, alarm)], notification: Some(notification) }),
        }
    }
}

struct OpenBundle {
    bundle: Bundle,
    text_bytes: usize,
    /// Where and when the bundle's first alarm was read.
    first: (Position, Millis),
}

/// The bundles that one ingest task is filling.
pub struct Bundler {
    /// The number of partitions of `weir.delivery-journal`. The odd ones are the shards of alarms.
    shards: i32,
    open: BTreeMap<(Flow, i32), OpenBundle>,
    /// Counts the closed bundles, to tell apart those that begin in one input record.
    closed: u64,
}

impl Bundler {
    pub fn new(shards: i32) -> Self {
        Self { shards, open: BTreeMap::new(), closed: 0 }
    }

    /// Adds an alarm that the broker took at `at`. Returns its bundle if that is full.
    pub fn add(
        &mut self,
        alarm: Alarm,
        from: Position,
        at: Millis,
        settings: &AlarmSettings,
    ) -> Option<BundleRecord> {
        let (group, priority, _) = settings.route(&alarm);
        let address = (Flow { priority, group }, self.shard_of(&alarm));
        let open = self.open.entry(address.clone()).or_insert_with(|| OpenBundle {
            bundle: Bundle::default(),
            text_bytes: 0,
            first: (from, at),
        });
        open.text_bytes += alarm.text.as_ref().map_or(0, String::len);
        open.bundle.alarms.push((at, alarm));
        let max_alarms = (settings.max_alarms.get() as usize / BUNDLES_PER_STORE).min(MAX_ALARMS);
        if open.bundle.alarms.len() < max_alarms && open.text_bytes < MAX_TEXT_BYTES {
            return None;
        }
        let open = self.open.remove(&address)?;
        Some(self.close(address, open))
    }

    /// Closes all bundles, the urgent ones first.
    pub fn drain(&mut self) -> Vec<BundleRecord> {
        let open = std::mem::take(&mut self.open);
        open.into_iter().map(|(address, open)| self.close(address, open)).collect()
    }

    fn shard_of(&self, alarm: &Alarm) -> i32 {
        let mut shards = alarm_shards(self.shards);
        match (shards.next(), shards.next()) {
            // The id is a hash that takes longer to compute than the alarm takes to parse. A single
            // shard does not need it.
            (Some(only), None) => only,
            _ => alarm_shard(&alarm_id(alarm), self.shards),
        }
    }

    /// The key is unique, because compaction would otherwise delete a bundle that still waits.
    fn close(&mut self, (flow, shard): (Flow, i32), open: OpenBundle) -> BundleRecord {
        let OpenBundle { bundle, first: (Position(topic, partition, offset), at), .. } = open;
        self.closed += 1;
        let (count, number) = (bundle.alarms.len(), self.closed);
        let key = format!("{flow}\t{count}\t{topic}/{partition}/{offset}/{at}/{number}");
        BundleRecord { shard, key, value: encode(&bundle) }
    }
}
