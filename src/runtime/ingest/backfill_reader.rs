//! Goes back on the metrics topic for business events with old timestamps, and *folds* them: adds
//! them to the aggregates of their time windows.
//!
//! The *live pass*, the first read of the topic, has skipped those events, noted their *ranges* of
//! offsets, and dealt with all else in the records. The aggregates go through the *journal*, an
//! internal topic, to the *shards*, which each publish the windows of one journal partition.
//!
//! An event is *old* if its timestamp is before the *cutoff*, which precedes its append time by a
//! window, `metrics.grace` and a minute.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;

use super::record::{Payload, for_each_event};
use crate::codec::{Decoder, Frame, SchemaKey};
use crate::domain::machine::Position;
use crate::domain::windows::{Backfill, Cutoff, Encoding, Fold, SkippedRange};
use crate::events::limits::RECORD_BYTES;
use crate::events::{Invalid, Metric, Millis, Topic};
use crate::kafka::{Reader, append_time};
use crate::runtime::outbox::Outbox;
use crate::runtime::task::{Role, Task};

/// One read ends after this time, or once it has folded this many sketches, or histograms of
/// values. A shard publishes that many in well under 100 ms, and live events can wait behind them.
const MAX_READ_TIME: Duration = Duration::from_millis(50);
const MAX_SKETCHES: usize = 4_000;
/// The longest wait for a record, once the read has some.
const FETCH_WAIT: Duration = Duration::from_millis(5);
/// When no record has come for this long, the reader checks that the records still exist.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

const READER_PROPERTIES: &[(&str, &str)] = &[
    // A lookup of a shard's offset is repeated while the shard has a transaction open, and the live
    // pass waits for it. By default the pause between two tries grows to a second.
    ("retry.backoff.max.ms", "20"),
    // The reader's queue is full while the shards work, and librdkafka wakes this often to look.
    ("fetch.queue.backoff.ms", "50"),
    // Old events may be so small that a larger fetch would hold tens of thousands.
    ("fetch.max.bytes", "131072"),
];

pub struct BackfillReader {
    /// It has the group id of the shards, so that it can look up their offsets too.
    reader: Reader,
    topic: String,
    decoder: Decoder,
    partitions: BTreeMap<i32, Assigned>,
    quiet_since: Instant,
}

/// A partition that has old events.
#[derive(Clone, Copy)]
struct Assigned {
    /// The encoding whose ranges are being read. JSON and Avro have ranges of their own, because
    /// JSON records overtake an Avro record that waits for its schema.
    encoding: Encoding,
    /// The partition is not read until the schema registry has returned this schema.
    awaited_schema: Option<SchemaKey>,
}

impl BackfillReader {
    pub fn open(task: &Task) -> Result<Self> {
        let (context, kafka) = (&task.context, &task.context.kafka);
        let group = Role::Shards.group_id(&kafka.prefix);
        let properties = [Reader::HIGH_THROUGHPUT, READER_PROPERTIES].concat();
        Ok(Self {
            reader: Reader::new(&kafka.cluster, &group, &properties)?,
            topic: context.topic(Topic::Metrics),
            decoder: context.registry.decoder(),
            partitions: BTreeMap::new(),
            quiet_since: Instant::now(),
        })
    }

    /// Returns the offset in the journal that a shard has committed, if that can be found out.
    pub fn shard_offset(&self, task: &Task, shard: i32) -> Option<i64> {
        self.reader.committed(&task.context.topic(Topic::Journal), shard).ok().flatten()
    }

    /// Folds or rejects some old events, and advances their ranges. It returns the append time of
    /// the last one.
    pub fn read(
        &mut self,
        task: &Task,
        backfill: &mut Backfill,
        fold: &mut Fold,
        outbox: &mut Outbox,
    ) -> Result<Option<Millis>> {
        self.assign(task, backfill)?;
        let (started, mut wait, mut last_appended) = (Instant::now(), Duration::ZERO, None);
        while fold.sketch_count() < MAX_SKETCHES
            && !fold.is_full()
            && started.elapsed() < MAX_READ_TIME
            && let Some(record) = self.reader.poll(wait)?
        {
            let (partition, offset) = (record.partition(), record.offset());
            let Some(Assigned { encoding, awaited_schema: None }) =
                self.partitions.get(&partition).copied()
            else {
                continue;
            };
            let Some(range) = backfill.range_at(partition, encoding, offset) else { continue };
            (wait, self.quiet_since) = (FETCH_WAIT, started);
            let frame = self.decoder.frame(Topic::Metrics, &record);
            // The live pass skips nothing in a record that has no append time.
            if let Some(at) = append_time(&record)
                && matches!(frame, Frame::Json(_)) == (encoding == Encoding::Json)
            {
                let (cutoff, bytes) = (range.cutoff(at), record.payload().unwrap_or_default());
                // `take_event` refuses an event that was appended after all the skipped ones, as
                // in a recreated partition.
                let decoded =
                    for_each_event(frame, bytes, RECORD_BYTES, |payload, value, place| {
                        if let Some(event) = payload.ok().and_then(|it| parse_if_old(it, cutoff))
                            && range.take_event(at)
                        {
                            last_appended = Some(at);
                            if let Err(error) =
                                event.and_then(|it| fold.add(&it, at, partition, offset))
                            {
                                let from = Position(Topic::Metrics, partition, offset);
                                outbox.reject(from, place.map(|it| it.index), at, &error, value);
                            }
                        }
                        ControlFlow::Continue(())
                    });
                if let Err(schema) = decoded {
                    self.reader.remove(&self.topic, partition)?;
                    self.partitions
                        .insert(partition, Assigned { encoding, awaited_schema: Some(schema) });
                    continue;
                }
            }
            range.next = range.next.max(offset + 1);
        }
        if self.quiet_since.elapsed() > CHECK_INTERVAL {
            self.end_deleted_ranges(task, backfill);
        }
        self.assign(task, backfill)?;
        Ok(last_appended)
    }

    /// Reads exactly those partitions that have a range and do not wait for a schema.
    ///
    /// It must be called as soon as a partition's last range has ended, because the reader may be
    /// past the start of the next one.
    fn assign(&mut self, task: &Task, backfill: &Backfill) -> Result<()> {
        let ranges: Vec<_> = backfill.ranges().iter().filter(|it| !it.is_ended()).collect();
        let is_over = |number: &i32, assigned: &mut Assigned| {
            assigned.awaited_schema.is_some_and(|key| task.context.registry.should_read_again(&key))
                || !ranges.iter().any(|it| it.is_of(*number, assigned.encoding))
        };
        for (partition, assigned) in self.partitions.extract_if(.., is_over) {
            if assigned.awaited_schema.is_none() {
                self.reader.remove(&self.topic, partition)?;
            }
        }
        for &SkippedRange { partition, encoding, next, .. } in ranges {
            if let Entry::Vacant(entry) = self.partitions.entry(partition) {
                self.reader.add(&self.topic, partition, next)?;
                entry.insert(Assigned { encoding, awaited_schema: None });
            }
        }
        Ok(())
    }

    /// Ends the ranges whose last record is gone, because it would never come.
    fn end_deleted_ranges(&mut self, task: &Task, backfill: &mut Backfill) {
        self.quiet_since = Instant::now();
        let admin = &task.context.kafka.admin;
        for range in backfill.ranges_mut() {
            let held = admin.offset_range(&self.topic, range.partition);
            if held.is_ok_and(|held| !held.contains(&range.last)) {
                range.end();
            }
        }
    }
}

/// Returns `None` for an event that the live pass has folded or rejected.
fn parse_if_old(payload: Payload<'_>, cutoff: Cutoff) -> Option<Result<Metric<'_>, Invalid>> {
    match payload {
        Payload::Json(text) => Some(Metric::parse(text)).filter(|it| cutoff.is_old_json(text, it)),
        Payload::Avro(datum) => datum.metric().ok().filter(|event| cutoff.is_old(event)).map(Ok),
    }
}
