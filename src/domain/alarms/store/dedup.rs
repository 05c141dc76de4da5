//! Indexes a shard's alarms by id, to find the alarm that a report is about and to recognize a
//! duplicate. An id is remembered for some time after its alarm has ended.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::alarms::alarm::{Key, TrackedAlarm};
use crate::domain::delivery::digest;
use crate::events::{Ending, Millis, Span};

type IdDigest = [u64; 2];

fn id_digest(alarm_id: &str) -> IdDigest {
    digest(&[alarm_id.as_bytes()])
}

/// The `duplicate_until` of an alarm that has not ended.
const NOT_ENDED: Millis = Millis::MAX;

#[derive(Clone, Copy)]
struct KnownId {
    key: Key,
    /// An alarm with this id is a duplicate if the broker took it before this time.
    duplicate_until: Millis,
}

#[derive(Default)]
pub struct KnownIds {
    ids: BTreeMap<IdDigest, KnownId>,
    /// The ended alarms, by the time at which their ids are forgotten.
    expiries: BTreeSet<(Millis, Key, IdDigest)>,
}

impl KnownIds {
    pub fn find(&self, alarm_id: &str) -> Option<Key> {
        self.ids.get(&id_digest(alarm_id)).map(|known| known.key)
    }

    /// Returns whether an alarm that the broker took at `at` is a duplicate.
    pub fn is_duplicate(&self, alarm_id: &str, at: Millis) -> bool {
        self.ids.get(&id_digest(alarm_id)).is_some_and(|known| at < known.duplicate_until)
    }

    /// Gives an id to a new alarm. Returns the earlier alarm that had the id.
    pub fn assign(&mut self, alarm_id: &str, key: Key) -> Option<Key> {
        let known = KnownId { key, duplicate_until: NOT_ENDED };
        self.ids.insert(id_digest(alarm_id), known).map(|earlier| earlier.key)
    }

    /// Sets when the id of an ended alarm is forgotten. Only the first call for an alarm counts.
    pub fn record_end(&mut self, key: Key, alarm: &TrackedAlarm, remember: Span) {
        let id = id_digest(&alarm.alarm_id);
        if let Some((ended_at, ending)) = alarm.ended
            && let Some(known) = self.ids.get_mut(&id)
            && known.duplicate_until == NOT_ENDED
        {
            let until = alarm.expires_at.max(ended_at + remember.millis());
            // A report finds its alarm by id, so the id stays until every open call is over.
            let deadlines = alarm.open_attempts().map(|(_, attempt)| attempt.deadline());
            self.expiries.insert((deadlines.fold(until, Millis::max), key, id));
            // Nobody has received an abandoned alarm, so its sender may try again at once.
            known.duplicate_until = if ending == Ending::Abandoned { Millis::MIN } else { until };
        }
    }

    /// Forgets the oldest id if the watermark has passed it, or if more than `limit` ended alarms
    /// are remembered. Returns the key of the id's alarm.
    pub fn pop_expired(&mut self, watermark: Millis, limit: usize) -> Option<Key> {
        let &(expires_at, key, id) = self.expiries.first()?;
        if expires_at > watermark && self.expiries.len() <= limit {
            return None;
        }
        self.expiries.pop_first();
        if self.ids.get(&id).is_some_and(|known| known.key == key) {
            self.ids.remove(&id);
        }
        Some(key)
    }
}
