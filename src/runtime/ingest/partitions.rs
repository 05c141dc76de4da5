//! Tracks the input partitions of one ingest task, and computes its watermark: the broker time up
//! to which all of them have been read.
//!
//! A tick is the ticker's listing of the offsets that each input partition holds, twice a second.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::codec::SchemaKey;
use crate::events::{Millis, Topic};
use crate::kafka::Reader;
use crate::runtime::context::{Context, InputOffsets};
use crate::runtime::offsets::{report_loss, resume_offset, start_offset};
use crate::runtime::task::Task;

/// One partition of an input topic.
pub struct InputPartition {
    pub topic: Topic,
    pub partition: i32,
    /// The events that were accepted since the last commit.
    pub accepted: u64,
    topic_name: String,
    /// The next offset to read.
    next: i64,
    /// The offsets that the partition held at the last tick.
    range: Range<i64>,
    /// The largest gap in the offsets that were read, until it has been explained.
    gap: Option<Gap>,
    /// Every record that the broker appended up to this time has been read.
    watermark: Option<Millis>,
    /// The schema that the record at `next` needs. The partition is not read until that is known.
    awaited_schema: Option<SchemaKey>,
    /// Whether the reader's position is beyond `next`, and so must not be committed.
    is_rewound: bool,
}

/// Offsets for which the reader returned no record. They were aborted records or transaction
/// markers, unless a later tick shows that retention has deleted them.
struct Gap {
    offsets: Range<i64>,
    /// When the gap was first compared with a tick. Only a tick after that can explain it.
    noticed_at: Option<Millis>,
}

impl InputPartition {
    /// Notes that the record at `offset`, with the append time `appended`, has been handled.
    pub fn advance(&mut self, offset: i64, appended: Option<Millis>) {
        let largest_gap = self.gap.as_ref().map_or(0, |gap| gap.offsets.end - gap.offsets.start);
        if offset - self.next > largest_gap {
            self.gap = Some(Gap { offsets: self.next..offset, noticed_at: None });
        }
        (self.next, self.is_rewound) = (offset + 1, false);
        // More records may follow with the same append time.
        self.watermark = self.watermark.max(appended.map(|at| at - 1));
    }

    /// Stops reading, to start again at `offset` once the registry has answered for `schema`.
    pub fn wait_for_schema(
        &mut self,
        offset: i64,
        schema: SchemaKey,
        reader: &Reader,
    ) -> Result<()> {
        (self.next, self.awaited_schema, self.is_rewound) = (offset, Some(schema), true);
        reader.remove(&self.topic_name, self.partition)
    }

    /// Takes in the offsets that the partition held at the tick `at`.
    fn update(&mut self, range: &Range<i64>, at: Millis, now: Millis) {
        let (name, partition) = (&self.topic_name, self.partition);
        if let Some(gap) = self.gap.take_if(|gap| at > *gap.noticed_at.get_or_insert(now)) {
            report_loss(name, partition, gap.offsets.start..gap.offsets.end.min(range.start));
        }
        if self.is_rewound {
            report_loss(name, partition, self.next..range.start);
            self.next = self.next.max(range.start);
        }
        self.range = range.clone();
        if self.is_caught_up() {
            self.watermark = self.watermark.max(Some(at));
        }
    }

    fn is_caught_up(&self) -> bool {
        self.next.max(self.range.start) >= self.range.end
    }
}

#[derive(Default)]
pub struct InputPartitions {
    active: Vec<InputPartition>,
    /// The partitions that were deleted or truncated, each with the time of the tick that showed it.
    lost: BTreeMap<(Topic, i32), (InputPartition, Millis)>,
}

impl InputPartitions {
    pub fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    /// Returns a record's partition. It returns `None` if the record must be ignored, because it was
    /// fetched before its partition was lost or began to wait for a schema.
    pub fn of(&mut self, record: &BorrowedMessage) -> Option<&mut InputPartition> {
        let partition = record.partition();
        let mut all = self.active.iter_mut();
        let found = all.find(|it| it.partition == partition && it.topic_name == record.topic());
        found.filter(|input| input.awaited_schema.is_none())
    }

    /// Returns the offsets to commit.
    pub fn offsets(&self) -> Vec<(Topic, i32, i64)> {
        self.active.iter().map(|input| (input.topic, input.partition, input.next)).collect()
    }

    /// Returns a time after which no record that has been read was appended.
    pub fn latest_append_time(&self) -> Option<Millis> {
        self.active.iter().filter_map(|input| input.watermark).max().map(|latest| latest + 1)
    }

    /// Returns whether records that were there at the last tick can be read and have not been.
    pub fn have_backlog(&self) -> bool {
        self.active.iter().any(|input| !input.is_caught_up() && input.awaited_schema.is_none())
    }

    /// Adds the accepted events to their counter. It is called once they are committed.
    pub fn count_accepted(&mut self) {
        for input in self.active.iter_mut().filter(|input| input.accepted > 0) {
            metrics::counter!("weir_events_total", "topic" => input.topic.as_str())
                .increment(std::mem::take(&mut input.accepted));
        }
    }

    /// Resumes the partitions for whose schema the registry has answered.
    pub fn resume_waiting(&mut self, context: &Context, reader: &Reader) -> Result<()> {
        for input in &mut self.active {
            if input.awaited_schema.take_if(|key| context.registry.has_answer(key)).is_some() {
                reader.add(&input.topic_name, input.partition, input.next)?;
            }
        }
        Ok(())
    }

    /// Starts and stops reading the partitions that have come and gone, and returns the watermark.
    /// There is none while an input topic is missing, or while nothing is known of a partition.
    pub fn update(
        &mut self,
        task: &Task,
        reader: &Reader,
        listed: &InputOffsets,
        is_owned: impl Fn(Topic, i32) -> bool,
    ) -> Result<Option<Millis>> {
        let owned = listed.ranges.iter().filter(|(topic, number, _)| is_owned(*topic, *number));
        let owned: BTreeMap<_, _> =
            owned.map(|(topic, number, range)| ((*topic, *number), range)).collect();
        let is_lost = |input: &mut InputPartition| {
            let range = owned.get(&(input.topic, input.partition));
            range.is_none_or(|range| range.end < input.range.end)
        };
        for input in self.active.extract_if(.., is_lost) {
            if input.awaited_schema.is_none() {
                reader.remove(&input.topic_name, input.partition)?;
            }
            self.lost.insert((input.topic, input.partition), (input, listed.at));
        }

        let (positions, now) = (reader.positions()?, task.context.clock.now());
        let mut has_all_inputs = !listed.missing.iter().any(|topic| is_owned(*topic, task.number));
        for (key, range) in owned {
            let input = match self.active.iter().position(|it| (it.topic, it.partition) == key) {
                Some(index) => &mut self.active[index],
                // The reader takes a moment to forget its position, so this waits for the next tick.
                None if self.lost.get(&key).is_some_and(|(_, at)| *at == listed.at) => {
                    has_all_inputs = false;
                    continue;
                }
                None => self.start(task, reader, key, range)?,
            };
            // The reader's position also counts the transaction markers after the last record.
            let position = positions.get(&(input.topic_name.clone(), input.partition));
            if let Some(position) = position.filter(|_| !input.is_rewound) {
                input.next = *position;
            }
            input.update(range, listed.at, now);
        }
        // A task has no partition if its input has fewer partitions than there are tasks.
        let slowest = self.active.iter().map(|input| input.watermark).min();
        Ok(slowest.unwrap_or(Some(listed.at)).filter(|_| has_all_inputs))
    }

    /// Starts to read a partition. One that was lost continues from what had been read of it, and
    /// any other from the task's committed offset.
    fn start(
        &mut self,
        task: &Task,
        reader: &Reader,
        (topic, partition): (Topic, i32),
        range: &Range<i64>,
    ) -> Result<&mut InputPartition> {
        let topic_name = task.context.topic(topic);
        let before = self.lost.remove(&(topic, partition));
        let next = match before.and_then(|(input, _)| Some((input.next, input.watermark? + 1))) {
            Some((next, at)) => resume_offset(task, &topic_name, partition, next, at)?,
            None => start_offset(task, reader, topic, partition, range)?,
        };
        reader.add(&topic_name, partition, next)?;
        Ok(self.active.push_mut(InputPartition {
            topic,
            partition,
            accepted: 0,
            topic_name,
            next,
            range: range.clone(),
            gap: None,
            watermark: None,
            awaited_schema: None,
            is_rewound: false,
        }))
    }
}
