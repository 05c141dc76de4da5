//! Keeps old business events, such as those of a backfill, from delaying the others.
//!
//! A window costs far more than an event, and a backfill can open a window with every event. So
//! Weir reads the input topic in two passes. The *live pass* skips the old events, and notes the
//! offsets among which they lie. The *backfill pass* reads those offsets again, as fast as their
//! windows can be published, and takes only the old events.
//!
//! An event counts exactly once because both passes use the same test. It depends only on the
//! record, and on an age that is stored with the offsets.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fold::Fold;
use crate::domain::settings::Settings;
use crate::events::{Invalid, Metric, Millis};

/// An event is old only if it is at least this late. One that has just missed its window is not
/// worth a second pass.
const MIN_LATENESS: Millis = 60_000;

/// The test for the events of one record: those from before this time are old.
#[derive(Clone, Copy)]
pub struct Cutoff(Millis);

impl Cutoff {
    pub fn is_old(self, event: &Metric) -> bool {
        event.timestamp.is_some_and(|at| at < self.0)
    }

    /// Returns whether the JSON `text` is old, given what parsing it has given. An invalid event can
    /// be old too, and the backfill pass then rejects it.
    pub fn is_old_json(self, text: &str, parsed: &Result<Metric, Invalid>) -> bool {
        match parsed {
            Ok(event) => self.is_old(event),
            Err(_) => Metric::parse_timestamp(text).is_some_and(|at| at < self.0),
        }
    }
}

/// How an event is encoded. JSON records overtake an Avro record that waits for its schema, so the
/// live pass reads a partition in order only within one encoding.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Encoding {
    Json,
    Avro,
}

/// Offsets of one partition in which the live pass has skipped every old event of one encoding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SkippedRange {
    pub partition: i32,
    pub encoding: Encoding,
    /// The next offset for the backfill pass.
    pub next: i64,
    /// The offset of the last old event.
    pub last: i64,
    /// The number of old events that the backfill pass has not taken yet.
    pub events: u64,
    /// An event is old if it was older than this when the broker appended it.
    min_age: Millis,
    /// The latest append time of the old events.
    appended_until: Millis,
    /// Whether the live pass has gone on with another `min_age`, so that the range must not grow.
    is_sealed: bool,
}

impl SkippedRange {
    pub fn cutoff(&self, appended: Millis) -> Cutoff {
        Cutoff(appended - self.min_age)
    }

    /// Counts an old event that the backfill pass has found here, and returns whether to take it.
    ///
    /// One that was appended after all the skipped events shows that the partition was recreated or
    /// truncated. The live pass will skip that event again, so the range ends.
    pub fn take_event(&mut self, appended: Millis) -> bool {
        let was_skipped = appended <= self.appended_until && !self.is_ended();
        if was_skipped {
            self.events = self.events.saturating_sub(1);
        } else {
            self.end();
        }
        was_skipped
    }

    pub fn is_ended(&self) -> bool {
        self.next > self.last
    }

    /// Gives up the offsets that have not been read.
    pub fn end(&mut self) {
        self.next = self.last + 1;
    }

    pub fn is_of(&self, partition: i32, encoding: Encoding) -> bool {
        (self.partition, self.encoding) == (partition, encoding)
    }

    fn extend(&mut self, later: &Self) {
        self.last = later.last;
        self.events += later.events;
        self.appended_until = self.appended_until.max(later.appended_until);
    }
}

/// One batch of the live pass.
pub struct LiveBatch {
    /// The aggregates of the events that are not old.
    pub fold: Fold,
    /// What is added to the next event's append time, since its broker's clock may differ from
    /// Weir's. Whether the event is old does not depend on it, because the backfill pass could not
    /// know it.
    pub clock_correction: Millis,
    min_age: Millis,
    skipped: Vec<SkippedRange>,
}

impl LiveBatch {
    pub fn new(settings: Arc<Settings>) -> Self {
        let min_age =
            settings.metrics.window.millis() + settings.metrics.grace.millis() + MIN_LATENESS;
        let fold = Fold::new(settings);
        Self { fold, clock_correction: 0, min_age, skipped: Vec::new() }
    }

    pub fn skipped_events(&self) -> u64 {
        self.skipped.iter().map(|range| range.events).sum()
    }

    /// Parses a JSON event, and aggregates or skips it.
    pub fn add_json(
        &mut self,
        text: &str,
        appended: Millis,
        partition: i32,
        offset: i64,
    ) -> Result<(), Invalid> {
        let parsed = Metric::parse(text);
        if !Cutoff(appended - self.min_age).is_old_json(text, &parsed) {
            let event = parsed.as_ref().map_err(Invalid::clone)?;
            return self.fold.add(event, appended + self.clock_correction, partition, offset);
        }
        self.skip(Encoding::Json, appended, partition, offset);
        Ok(())
    }

    /// Aggregates or skips an event that came as Avro.
    pub fn add_avro(
        &mut self,
        event: &Metric,
        appended: Millis,
        partition: i32,
        offset: i64,
    ) -> Result<(), Invalid> {
        if !Cutoff(appended - self.min_age).is_old(event) {
            return self.fold.add(event, appended + self.clock_correction, partition, offset);
        }
        self.skip(Encoding::Avro, appended, partition, offset);
        Ok(())
    }

    fn skip(&mut self, encoding: Encoding, appended: Millis, partition: i32, offset: i64) {
        let one = SkippedRange {
            partition,
            encoding,
            next: offset,
            last: offset,
            events: 1,
            min_age: self.min_age,
            appended_until: appended,
            is_sealed: false,
        };
        match self.skipped.iter_mut().find(|range| range.is_of(partition, encoding)) {
            Some(range) => range.extend(&one),
            None => self.skipped.push(one),
        }
    }
}

/// The old events of one reader's partitions that wait for the backfill pass. It is stored in the
/// same transaction as each batch that changes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backfill {
    /// The ranges of one partition and encoding are in the order of their offsets.
    ranges: Vec<SkippedRange>,
}

impl Backfill {
    pub fn ranges(&self) -> &[SkippedRange] {
        &self.ranges
    }

    pub fn ranges_mut(&mut self) -> &mut [SkippedRange] {
        &mut self.ranges
    }

    /// Returns the range that has yet to read this offset. The reader has passed all earlier
    /// offsets, so the ranges before it end.
    pub fn range_at(
        &mut self,
        partition: i32,
        encoding: Encoding,
        offset: i64,
    ) -> Option<&mut SkippedRange> {
        for range in self.ranges.iter_mut().filter(|range| range.is_of(partition, encoding)) {
            if offset <= range.last {
                return (offset >= range.next).then_some(range);
            }
            range.end();
        }
        None
    }

    /// Adds what a batch has skipped. It must be given every batch, even one that skipped nothing.
    ///
    /// Returns the ranges that were lost, because the batch has read their offsets a second time in
    /// a recreated partition.
    pub fn append(&mut self, batch: &LiveBatch) -> Vec<SkippedRange> {
        self.ranges.iter_mut().for_each(|range| range.is_sealed |= range.min_age != batch.min_age);
        let mut lost = Vec::new();
        for new in &batch.skipped {
            lost.extend(
                self.remove(|old| old.is_of(new.partition, new.encoding) && old.last >= new.next),
            );
            let is_open =
                |old: &&mut SkippedRange| old.is_of(new.partition, new.encoding) && !old.is_sealed;
            match self.ranges.iter_mut().find(is_open) {
                Some(old) => old.extend(new),
                None => self.ranges.push(new.clone()),
            }
        }
        lost
    }

    /// Removes and returns the chosen ranges.
    pub fn remove(&mut self, is_chosen: impl Fn(&SkippedRange) -> bool) -> Vec<SkippedRange> {
        self.ranges.extract_if(.., |range| is_chosen(range)).collect()
    }
}
