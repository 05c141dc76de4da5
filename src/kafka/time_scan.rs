//! Reads a part of a partition that is found by time, for one request to the API.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::handle::KafkaHandle;
use super::reader::Reader;
use crate::events::{Millis, Topic};

/// Fetches are large, so that a distant broker is asked few times.
const PROPERTIES: &[(&str, &str)] = &[
    ("fetch.wait.max.ms", "10"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.max.bytes", "1048576"),
    ("max.partition.fetch.bytes", "1048576"),
];

pub struct TimeScan<'a> {
    kafka: &'a KafkaHandle,
    partition: [(String, i32); 1],
    /// The offsets that the partition held when the scan was opened.
    held: Range<i64>,
    /// This is made only once there is something to read.
    reader: Option<Reader>,
}

impl<'a> TimeScan<'a> {
    pub fn open(kafka: &'a KafkaHandle, topic: Topic, partition: i32) -> Result<Self> {
        // This fails at once while Kafka is down.
        kafka.status.check().map_err(|cause| anyhow!(cause))?;
        let topic = kafka.topic(topic);
        let held = kafka.admin.offset_range(&topic, partition)?;
        Ok(Self { kafka, partition: [(topic, partition)], held, reader: None })
    }

    /// Returns the offset of the first record with this timestamp or a later one.
    pub fn offset_at(&self, time: Millis) -> Result<i64> {
        Ok(self.kafka.admin.offsets_at(&self.partition, Some(time))?[0])
    }

    /// Calls `on_record` from the first record with the timestamp `from` or a later one, until it
    /// breaks or the partition ends. It fails at `deadline`.
    pub fn read(
        &mut self,
        from: Millis,
        deadline: Instant,
        mut on_record: impl FnMut(&BorrowedMessage) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let offsets = self.offset_at(from)?..self.held.end;
        if offsets.is_empty() {
            return Ok(());
        }
        let [(topic, partition)] = &self.partition;
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(Reader::new(&self.kafka.cluster, topic, PROPERTIES)?),
        };
        let in_time = || Instant::now() < deadline;
        match reader.read_records(topic, *partition, offsets, in_time, &mut on_record) {
            Ok(()) => reader.remove(topic, *partition),
            Err(error) if in_time() => Err(error),
            Err(_) => Err(anyhow!("reading {topic} took too long; try again, or a shorter range")),
        }
    }

    /// Returns the time from which the topic's retention keeps every record.
    pub fn kept_from(&self, now: Millis) -> Result<Millis> {
        let [(topic, partition)] = &self.partition;
        let retention = self.kafka.admin.retentions(&[topic]).remove(0);
        let retention = retention.map_err(|cause| anyhow!("{topic}: {cause}"))?;
        let by_age = retention.ms.map_or(Millis::MIN, |ms| now - ms);
        if !retention.size_limited || self.held.start == 0 || self.held.is_empty() {
            return Ok(by_age);
        }
        // A limit on the size may have deleted younger records, so the oldest one is looked up.
        let (mut oldest, deadline) = (None, Instant::now() + Duration::from_secs(5));
        let reader = Reader::new(&self.kafka.cluster, topic, Reader::RANDOM_ACCESS)?;
        let in_time = || Instant::now() < deadline;
        reader.read_records(topic, *partition, self.held.clone(), in_time, |record| {
            oldest = record.timestamp().to_millis();
            Ok(ControlFlow::Break(()))
        })?;
        Ok(oldest.unwrap_or(now).max(by_age))
    }
}
