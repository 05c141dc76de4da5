//! Tells which service a record of another framework's dead-letter topic belongs to, from the
//! summaries of the services in Redis. They are read only while such records come.
//!
//! A record that belongs to no known service is given a made-up one for good. So it first waits
//! until the summaries show every registration that was sent before it was read.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::overview::FleetSummary;
use crate::api::view::Table;
use crate::domain::dead_letters::Owners;
use crate::events::{KafkaRecord, Millis};
use crate::runtime::context::Context;

/// After a start, clients get this long to find Weir's topics, and groups to be measured.
const WARM_UP: Millis = 10_000;
/// How far a service's summary may lag behind the watermark.
const VIEW_DELAY: Millis = 1_500;
/// Summaries that were written longer ago than this are not used.
const MAX_AGE: Millis = 5_000;
/// How long the summaries are kept fresh after a record has needed them. For as long after its
/// wait, a topic's further records without a service do not wait.
const KEEP: Millis = 10_000;
const REDIS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct OwnerLookup {
    pub owners: Owners,
    /// When this node began to adopt records. Weir's topics existed by then.
    started_at: Millis,
    /// When the summaries behind `owners` were written.
    written_at: Millis,
    needed_at: Millis,
    /// For each topic with records of no known service, since when those have waited.
    waits: BTreeMap<String, Wait>,
}

struct Wait {
    since: Millis,
    ended_at: Option<Millis>,
}

impl OwnerLookup {
    pub fn new(started_at: Millis) -> Self {
        Self { started_at, ..Self::default() }
    }

    /// Reads the summaries again, if a record has needed them lately. While Redis is away, the last
    /// ones grow too old, and the records wait.
    pub fn refresh(&mut self, context: &Context) {
        let now = context.clock.now();
        if now - self.needed_at > KEEP {
            return;
        }
        let read =
            async { tokio::time::timeout(REDIS_TIMEOUT, context.store.named(Table::Fleet)).await };
        let Ok(Ok(fields)) = context.tokio.block_on(read) else { return };
        let Ok(Some(FleetSummary { fleet, services })) = FleetSummary::parse(fields) else {
            return;
        };
        let Some(progress) = fleet.progress.filter(|_| fleet.current) else { return };
        let mut owners = Owners::default();
        services.iter().for_each(|one| owners.add(&one.row.name, &one.groups, &one.topics));
        let is_warm = now - self.started_at >= WARM_UP;
        self.update(owners, fleet.at, if is_warm { progress - VIEW_DELAY } else { 0 }, now);
    }

    /// Takes new summaries, which show every registration up to the time `complete_until`.
    fn update(&mut self, owners: Owners, written_at: Millis, complete_until: Millis, now: Millis) {
        (self.owners, self.written_at) = (owners, written_at);
        self.waits.retain(|_, wait| wait.ended_at.is_none_or(|at| now - at <= KEEP));
        for wait in self.waits.values_mut().filter(|wait| wait.since <= complete_until) {
            wait.ended_at.get_or_insert(now);
        }
    }

    /// Returns whether `owners` can be trusted for a record from the dead-letter topic `topic`.
    pub fn is_settled(&mut self, topic: &str, record: &KafkaRecord, now: Millis) -> bool {
        self.needed_at = now;
        let is_fresh = now - self.written_at <= MAX_AGE;
        // A match by topic alone may be wrong while the failed group's own service is yet unknown.
        if is_fresh && self.owners.is_certain(record) {
            return true;
        }
        let new = Wait { since: now, ended_at: None };
        self.waits.entry(topic.to_owned()).or_insert(new).ended_at.is_some() && is_fresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_no_known_service_waits_for_summaries_that_are_newer_than_it() {
        let failed_in =
            |group: &str| KafkaRecord { group: Some(group.into()), ..Default::default() };
        let owners = || {
            let mut owners = Owners::default();
            owners.add(&"orders".parse().unwrap(), &["known".parse().unwrap()], &[]);
            owners
        };
        let mut lookup = OwnerLookup::default();
        let settled = |lookup: &mut OwnerLookup, now| {
            ["known", "other"].map(|group| lookup.is_settled("dlt", &failed_in(group), now))
        };
        assert_eq!(settled(&mut lookup, 100_000), [false, false]);
        lookup.update(owners(), 101_000, 99_000, 101_000);
        assert_eq!(settled(&mut lookup, 101_000), [true, false]);
        lookup.update(owners(), 102_000, 100_000, 102_000);
        assert_eq!(settled(&mut lookup, 102_000), [true, true]);
        // The summaries have not been read since, as when Redis is away.
        assert_eq!(settled(&mut lookup, 110_000), [false, false]);
    }
}
