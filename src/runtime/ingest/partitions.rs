//! Tracks the input partitions that one task consumes, as they come and go, and collects their
//! watermarks: the broker time up to which each has been read.
//!
//! A *tick* is the node's listing of each input partition's start and end offsets, twice a second.
//! An *obstacle* is why a partition cannot be read, and one that lasts makes the partition *stuck*.

use std::collections::BTreeMap;

use anyhow::Result;
use rdkafka::Message;

use super::cursor::Cursor;
use super::obstacles::{Obstacle, Obstacles};
use super::partition::InputPartition;
use super::watermarks::Watermarks;
use crate::domain::input_watermark::{InputWatermark, PartitionWatermark};
use crate::domain::partition_clock::Dating;
use crate::events::{Millis, Topic};
use crate::kafka::Reader;
use crate::kafka::admin::PartitionOffsets;
use crate::runtime::checkpoint::ReadAhead;
use crate::runtime::context::InputOffsets;
use crate::runtime::offsets::{read_ahead, resume_offset, start_offset};
use crate::runtime::task::Task;

#[derive(Default)]
pub struct InputPartitions {
    pub active: Vec<InputPartition>,
    /// The partitions that were deleted or truncated, each with the time of the tick that showed it.
    lost: BTreeMap<(Topic, i32), (InputPartition, Millis)>,
    obstacles: Obstacles,
    /// The latest time up to which all partitions have been read.
    slowest: Option<Millis>,
}

impl InputPartitions {
    pub fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    /// Returns the index of a record's partition in `active`. It returns `None` if the record must
    /// be ignored, because it was fetched before its partition was lost.
    pub fn index_of(&self, record: &impl Message, inputs: &[Topic]) -> Option<usize> {
        let partition = record.partition();
        let mut all = self.active.iter();
        all.position(|it| {
            it.partition == partition && (inputs.len() == 1 || it.topic_name == record.topic())
        })
    }

    /// Returns the offsets to commit.
    pub fn offsets(&self) -> Vec<(Topic, i32, i64)> {
        self.active.iter().map(|it| (it.topic, it.partition, it.cursor.offset())).collect()
    }

    /// Returns what has been handled beyond those offsets, such as the first events of a record
    /// that holds an array. With it goes the `Dating`: the correction for the clock of the
    /// partition's leader.
    pub fn read_ahead(&self) -> Vec<(Topic, i32, ReadAhead)> {
        let all = self.active.iter();
        all.map(|it| (it.topic, it.partition, it.cursor.saved(it.clock.dating()))).collect()
    }

    /// Returns a time after which no record that has been read was appended.
    pub fn latest_append_time(&self) -> Option<Millis> {
        self.active.iter().filter_map(|input| input.latest_append).max()
    }

    /// Returns whether records that were there at the last tick can be read and have not been.
    pub fn have_backlog(&self) -> bool {
        self.active.iter().any(InputPartition::has_backlog)
    }

    /// Returns whether any partition has a fetched record that had to wait, and can be handled now.
    pub fn have_work(&self) -> bool {
        self.active.iter().any(InputPartition::has_work)
    }

    /// Returns whether any partition waits for a schema or behind an open transaction.
    pub fn have_obstacle(&self) -> bool {
        self.active.iter().any(|input| input.obstacle().is_some())
    }

    /// Adds the accepted events to their counter. It is called once they are committed.
    pub fn count_accepted(&mut self) {
        for input in self.active.iter_mut().filter(|input| input.accepted > 0) {
            metrics::counter!("weir_events_total", "topic" => input.topic.as_str())
                .increment(std::mem::take(&mut input.accepted));
        }
    }

    /// Starts and stops reading the partitions of `inputs` that have come and gone, reports those
    /// that are stuck, and returns the watermarks. It must be called between batches, a batch being
    /// the records whose results one transaction commits.
    pub fn update(
        &mut self,
        task: &Task,
        reader: &Reader,
        listed: &InputOffsets,
        inputs: &[Topic],
        is_owned: impl Fn(i32) -> bool,
    ) -> Result<Watermarks> {
        let owned = listed.partitions.iter().map(|(key, offsets)| (*key, *offsets));
        let owned: BTreeMap<_, _> = owned
            .filter(|((topic, number), _)| inputs.contains(topic) && is_owned(*number))
            .collect();
        let is_lost = |input: &mut InputPartition| {
            let found = owned.get(&(input.topic, input.partition));
            found.is_none_or(|found| found.is_some_and(|now| now.end < input.listed.end))
        };
        for mut input in self.active.extract_if(.., is_lost) {
            input.stop(reader)?;
            self.lost.insert((input.topic, input.partition), (input, listed.at));
        }

        let (positions, now) = (reader.positions()?, task.context.clock.now());
        let mut obstacles = Vec::new();
        for (&key, &offsets) in &owned {
            let Some(offsets) = offsets else {
                obstacles.push((key, Obstacle::NoLeader));
                continue;
            };
            let input = match self.active.iter().position(|it| (it.topic, it.partition) == key) {
                Some(index) => &mut self.active[index],
                // The reader takes a moment to forget its position, so this waits for the next tick.
                None if self.lost.get(&key).is_some_and(|(_, at)| *at == listed.at) => continue,
                None => self.start(task, reader, key, offsets)?,
            };
            let position = positions.get(&(input.topic_name.clone(), input.partition));
            input.update(position.copied(), offsets, listed.at, now);
            obstacles.extend(input.obstacle().map(|obstacle| (key, obstacle)));
        }
        self.obstacles.observe(obstacles, listed.at);
        let kafka = &task.context.kafka;
        for report in self.obstacles.take_reports(&kafka.prefix) {
            kafka.report_limit(report, now);
        }

        let watermark_of = |&input: &Topic| {
            let keys = owned.keys().filter(|(topic, _)| *topic == input);
            InputWatermark { input, partitions: keys.map(|key| self.watermark(*key)).collect() }
        };
        let watermarks = Vec::from_iter(inputs.iter().map(watermark_of));
        let times = watermarks.iter().flat_map(|input| &input.partitions).map(|it| it.time);
        let has_all_inputs = !inputs.iter().any(|topic| listed.missing.contains(topic));
        // A task has no partition if its input has fewer partitions than there are tasks.
        let slowest = times.min().unwrap_or(Some(listed.at));
        let slowest = slowest.filter(|_| has_all_inputs && slowest >= self.slowest);
        self.slowest = self.slowest.max(slowest);
        Ok(Watermarks { tick: listed.at, inputs: watermarks, slowest })
    }

    fn watermark(&self, key: (Topic, i32)) -> PartitionWatermark {
        let input = self.active.iter().find(|it| (it.topic, it.partition) == key);
        let time = input.and_then(InputPartition::watermark);
        PartitionWatermark { partition: key.1, time, is_stuck: self.obstacles.is_stuck(key) }
    }

    /// Starts to read a partition. One that was lost continues from what had been read of it, and
    /// any other from the task's committed offset.
    fn start(
        &mut self,
        task: &Task,
        reader: &Reader,
        key @ (topic, partition): (Topic, i32),
        listed: PartitionOffsets,
    ) -> Result<&mut InputPartition> {
        let name = task.context.topic(topic);
        let before = self.lost.remove(&key).map(|(input, _)| input);
        let place = match before.and_then(|input| Some((input.cursor, input.latest_append?))) {
            Some((old, at)) => {
                // A recreated or truncated partition may have new records at offsets already read.
                let next = resume_offset(task, &name, partition, old.furthest(), at)?;
                let cursor = match next == old.furthest() {
                    true => Cursor::new(old.offset(), old.read_ahead()),
                    false => Cursor::new(next, None),
                };
                (cursor, Dating::default())
            }
            None => {
                let range = listed.start..listed.end;
                let next = start_offset(task, reader, topic, partition, &range)?;
                let ahead = read_ahead(task, reader, topic, partition, &range, next)?;
                (Cursor::new(next, ahead), ahead.map(|it| it.dating).unwrap_or_default())
            }
        };
        Ok(self.active.push_mut(InputPartition::start(key, name, place, listed, reader)?))
    }
}
