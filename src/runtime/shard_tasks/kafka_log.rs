//! The reads and transactions of a *shard* on the real Kafka. A shard is a state machine that reads
//! one partition of a *journal*, an internal topic of inputs. A shard of dead letters or alarms
//! also reads their bodies from the payloads topic.
//!
//! Where Kafka compacts a topic too slowly, the shard writes *snapshots*: numbered runs of records
//! that have every key in use, so that a reader can skip all before them.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::second_reader::SecondReader;
use super::snapshots::ShardSnapshots;
use crate::domain::machine::StateChange;
use crate::events::{Millis, Topic};
use crate::kafka::{self, Reader};
use crate::runtime::batch::{Batch, Output, ShardMessage};
use crate::runtime::offsets::start_offset;
use crate::runtime::outbox::Outbox;
use crate::runtime::shard::{Content, NextOffsets, Record, ShardId, ShardLog};
use crate::runtime::task::Task;

/// The longest wait for a record. A rebalance that takes the shard away ends the wait.
const MAX_WAIT: Millis = 1_000;
/// The same for a shard of dead letters or alarms, which also looks for new settings and at the
/// state of Redis between its reads.
const MAX_DELIVERY_WAIT: Millis = 250;
/// The longest that records are applied before their effects are committed.
const MAX_BATCH_DURATION: Duration = Duration::from_millis(20);

pub struct KafkaLog<'a> {
    task: &'a Task,
    id: ShardId,
    journal_name: String,
    reader: &'a Reader,
    /// This goes back for payloads that `reader` skipped while there was no room in memory.
    second_reader: SecondReader<'a>,
    outbox: Outbox<'a>,
    snapshots: ShardSnapshots,
    /// The offsets of the last transaction.
    committed: Vec<(Topic, i32, i64)>,
    created_at: Instant,
}

impl<'a> KafkaLog<'a> {
    pub fn new(task: &'a Task, id: ShardId, reader: &'a Reader) -> Self {
        let (journal_name, outbox) = (task.context.topic(id.journal()), Outbox::new(&task.context));
        let second_reader = SecondReader::new(task, id.partition);
        let (snapshots, committed, created_at) =
            (ShardSnapshots::default(), Vec::new(), Instant::now());
        Self {
            task,
            id,
            journal_name,
            reader,
            second_reader,
            outbox,
            snapshots,
            committed,
            created_at,
        }
    }

    /// Commits the records that keep later reads of the compacted topics short. Returns whether more
    /// may follow at once.
    fn write_copies(&mut self) -> Result<bool> {
        // The *bookmarks* are the task's own records, such as a copy of its offsets. Its next owner
        // seeks them from the end of their topic, so old ones are written again.
        self.task.refresh_bookmarks()?;
        let copies = self.snapshots.take_copies()?;
        if copies.is_empty() {
            return Ok(false);
        }
        self.task.commit(copies, self.committed.clone()).map(|()| true)
    }

    fn offset_range(&self, topic: Topic) -> Result<Range<i64>> {
        self.task.context.kafka.admin.offset_range(&self.topic_name(topic), self.id.partition)
    }
}

impl ShardLog for KafkaLog<'_> {
    fn now(&self) -> Millis {
        self.task.context.clock.now()
    }

    fn uptime(&self) -> Duration {
        self.created_at.elapsed()
    }

    fn topic_name(&self, topic: Topic) -> String {
        self.task.context.topic(topic)
    }

    fn read_state(&mut self, visit: impl FnMut(&str, Option<&[u8]>) -> Result<()>) -> Result<()> {
        let topic = self.id.state_topic();
        let (name, mut range) = (self.topic_name(topic), self.offset_range(topic)?);
        let start;
        (self.snapshots, start) = ShardSnapshots::take_over(self.task, self.id)?;
        // Thanks to the snapshots, the state before `start` need not be read.
        range.start = range.start.max(start);
        self.reader.read_range(
            &name,
            self.id.partition,
            range,
            || self.task.is_assigned(),
            visit,
        )?;
        self.reader.remove(&name, self.id.partition)
    }

    fn unread_offsets(&mut self, topic: Topic) -> Result<Range<i64>> {
        let range = self.offset_range(topic)?;
        Ok(start_offset(self.task, self.reader, topic, self.id.partition, &range)?..range.end)
    }

    fn assign(&mut self, topic: Topic, offset: i64) -> Result<()> {
        self.reader.add(&self.topic_name(topic), self.id.partition, offset)
    }

    fn position(&self, topic: Topic) -> Result<Option<i64>> {
        Ok(self.reader.positions()?.remove(&(self.topic_name(topic), self.id.partition)))
    }

    fn read(
        &mut self,
        deadline: Option<Millis>,
        mut visit: impl FnMut(Record, Millis) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.second_reader.close_if_idle();
        let max_wait = if self.id.is_delivery() { MAX_DELIVERY_WAIT } else { MAX_WAIT };
        let max_wait = if self.write_copies()? { 0 } else { max_wait };
        let clock = &self.task.context.clock;
        let wait = deadline.map_or(max_wait, |due| (due - clock.now()).clamp(0, max_wait));
        let (mut wait, mut first_read_at) = (Duration::from_millis(wait as u64), None);
        // Only the first record is waited for. The batch ends when the consumer has no more.
        while let Some(message) = self.reader.poll(std::mem::take(&mut wait))? {
            let topic = if message.topic() == self.journal_name {
                clock.note_append_time(kafka::append_time(&message));
                self.id.journal()
            } else {
                Topic::Payloads
            };
            if visit(record_of(topic, &message), clock.now())?.is_break()
                || first_read_at.get_or_insert_with(Instant::now).elapsed() >= MAX_BATCH_DURATION
            {
                break;
            }
        }
        Ok(())
    }

    fn reread_payloads(
        &mut self,
        from: i64,
        mut visit: impl FnMut(Record) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.second_reader.move_to(from)?;
        let started = Instant::now();
        while let Some(message) = self.second_reader.poll()? {
            if visit(record_of(Topic::Payloads, &message))?.is_break()
                || started.elapsed() >= MAX_BATCH_DURATION
            {
                break;
            }
        }
        Ok(())
    }

    fn commit(&mut self, batch: &mut Batch, offsets: NextOffsets) -> Result<()> {
        let partition = self.id.partition;
        for output in batch.outputs.drain(..) {
            log_decision(&output);
            self.outbox.publish(output);
        }
        for StateChange { key, value } in batch.state_changes.drain(..) {
            self.outbox.push(kafka::Record {
                topic: self.id.state_topic(),
                service: None,
                snapshot: None,
                partition: Some(partition),
                key: Some(key),
                value,
            });
        }
        let mut next = vec![(self.id.journal(), partition, offsets.journal)];
        next.extend(offsets.payloads.map(|offset| (Topic::Payloads, partition, offset)));
        let mut records = self.outbox.drain();
        self.snapshots.number(&mut records);
        self.committed.clone_from(&next);
        self.task.commit(records, next)?;
        self.outbox.committed();
        Ok(())
    }

    fn send(&mut self, ShardMessage { journal, shard, entry }: ShardMessage) {
        self.task.context.kafka.send_to_shard(journal, shard, entry);
    }
}

fn record_of<'a>(topic: Topic, message: &'a BorrowedMessage) -> Record<'a> {
    let (key, content) = (message.key().unwrap_or_default(), Content::Encoded(message.payload()));
    Record { topic, offset: message.offset(), key, content }
}

fn log_decision(output: &Output) {
    if let Output::Decision(decision) = output {
        let (service, queue) = (decision.service.as_deref(), decision.queue.as_deref());
        tracing::info!(
            service,
            queue,
            group = decision.group.as_deref(),
            source = decision.source.to_string(),
            reason = decision.reason,
            "{}",
            decision.command
        );
    }
}
