//! Tracks the partitions of one consumer: which are paused, and how far each may be committed.
//!
//! Before the next poll, each polled record is processed, dead-lettered, or kept here as a *pending
//! record*, to be tried later. Under a throttle, records also wait here in a buffer. A partition may
//! therefore be committed up to its first record here if it has one, and otherwise up to
//! librdkafka's position. Using the position costs nothing per record, and also moves the commit
//! past transaction markers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::buffer::Buffer;
use super::consumer_handle::ConsumerHandle;
use super::lock::lock;
use super::partitions::{Partition, offsets, partition_list, partition_set};
use super::pending_record::PendingRecord;
use crate::kafka::Logged;

/// librdkafka does not report the failure of an asynchronous commit, so each commit is repeated
/// after this time.
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) type KafkaConsumer = BaseConsumer<Assignment>;

/// The librdkafka context of one consumer. Only the consumer's thread uses it, because librdkafka
/// runs its callbacks within that thread's polls.
pub(super) struct Assignment {
    handle: Arc<ConsumerHandle>,
    thread: Thread,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    partitions: BTreeSet<Partition>,
    pending: Vec<PendingRecord>,
    /// The records that wait for a throttle. They come after their partition's pending record.
    buffer: Buffer,
    /// The partitions that are paused because they have enough records in `buffer`.
    full: BTreeSet<Partition>,
    paused: bool,
    last_commit: Option<(Instant, BTreeMap<Partition, i64>)>,
    /// Whether the consumer is closing. Closing polls records and discards them, so the positions
    /// no longer say what has been processed.
    closing: bool,
}

impl Assignment {
    pub fn new(handle: Arc<ConsumerHandle>) -> Self {
        Self { handle, thread: thread::current(), state: Mutex::default() }
    }

    /// Pauses or resumes the whole consumer. A partition with a pending record stays paused.
    pub fn set_paused(&self, consumer: &KafkaConsumer, paused: bool) {
        let mut state = lock(&self.state);
        state.paused = paused;
        // The cause of a failure has probably been fixed during the pause, so the backoff ends.
        state.pending.iter_mut().for_each(|pending| pending.set_due_after(Duration::ZERO));
        state.apply_pauses(consumer, &state.partitions);
    }

    /// Keeps a record for later, and pauses its partition until then.
    pub fn defer(&self, consumer: &KafkaConsumer, pending: PendingRecord) {
        let mut state = lock(&self.state);
        let partition = pending.partition();
        state.pending.push(pending);
        state.apply_pauses(consumer, [&partition]);
    }

    pub fn next_due(&self) -> Option<Instant> {
        lock(&self.state).pending.iter().map(|pending| pending.due).min()
    }

    /// Removes a pending record whose time has come. The caller must finish it or defer it again
    /// before the next poll or commit.
    pub fn take_due(&self) -> Option<PendingRecord> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let index = state.pending.iter().position(|pending| pending.due <= now)?;
        Some(state.pending.remove(index))
    }

    /// Resumes the partition, unless the queue is paused or the record was deferred again.
    pub fn release(&self, consumer: &KafkaConsumer, partition: &Partition) {
        lock(&self.state).apply_pauses(consumer, [partition]);
    }

    pub fn with_buffer<T>(&self, act: impl FnOnce(&mut Buffer, &[PendingRecord]) -> T) -> T {
        let state = &mut *lock(&self.state);
        act(&mut state.buffer, &state.pending)
    }

    /// Pauses the partitions that have become full in the buffer, and resumes those that have room.
    pub fn limit_buffer(&self, consumer: &KafkaConsumer) {
        let consumers = self.handle.pool_size();
        let state = &mut *lock(&self.state);
        let full: BTreeSet<_> =
            state.buffer.update_full(state.partitions.len(), consumers).cloned().collect();
        if full != state.full {
            let before = std::mem::replace(&mut state.full, full);
            state.apply_pauses(consumer, state.full.symmetric_difference(&before));
        }
    }

    /// Commits the processed offsets. An asynchronous commit is skipped if the same offsets were
    /// committed recently.
    pub fn commit(&self, consumer: &KafkaConsumer, mode: CommitMode) -> KafkaResult<()> {
        let mut state = lock(&self.state);
        let mut offsets = offsets(&consumer.position()?);
        for pending in state.pending.iter().chain(state.buffer.first_records()) {
            let offset = pending.record().offset();
            offsets.entry(pending.partition()).and_modify(|next| *next = offset.min(*next));
        }
        let last = state.last_commit.as_ref().filter(|_| matches!(mode, CommitMode::Async));
        let is_repeat =
            last.is_some_and(|(at, last)| *last == offsets && at.elapsed() < RECOMMIT_INTERVAL);
        if is_repeat || offsets.is_empty() || state.closing || thread::panicking() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in &offsets {
            list.add_partition_offset(topic, *partition, Offset::Offset(*offset))?;
        }
        consumer.commit(&list, mode)?;
        state.last_commit = Some((Instant::now(), offsets));
        Ok(())
    }

    pub fn begin_closing(&self) {
        lock(&self.state).closing = true;
    }

    /// Wakes the consumer's thread for another poll. A poll that served a callback returns nothing
    /// even if more is queued, and librdkafka signals only when its queue stops being empty.
    fn poll_again(&self) {
        self.thread.unpark();
    }
}

impl State {
    /// Tells librdkafka whether each of `partitions` is paused.
    fn apply_pauses<'a>(
        &self,
        consumer: &KafkaConsumer,
        partitions: impl IntoIterator<Item = &'a Partition>,
    ) {
        let (to_pause, to_resume): (Vec<_>, Vec<_>) =
            partitions.into_iter().partition(|partition| {
                self.paused
                    || self.full.contains(*partition)
                    || self.pending.iter().any(|pending| pending.is_from(partition))
            });
        if let Err(error) = consumer
            .pause(&partition_list(to_pause))
            .and_then(|()| consumer.resume(&partition_list(to_resume)))
        {
            tracing::warn!("cannot pause or resume partitions: {error}");
        }
    }
}

impl ClientContext for Assignment {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
        self.poll_again();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Logged.error(error, reason);
    }

    fn stats_raw(&self, _: &[u8]) {
        self.poll_again();
    }
}

impl ConsumerContext for Assignment {
    fn pre_rebalance(&self, consumer: &KafkaConsumer, rebalance: &Rebalance<'_>) {
        if matches!(rebalance, Rebalance::Revoke(_))
            && !consumer.assignment_lost()
            && let Err(error) = self.commit(consumer, CommitMode::Sync)
        {
            tracing::warn!("cannot commit before a rebalance, so records may repeat: {error}");
        }
    }

    fn post_rebalance(&self, consumer: &KafkaConsumer, rebalance: &Rebalance<'_>) {
        let mut state = lock(&self.state);
        match rebalance {
            Rebalance::Assign(list) => {
                let added = partition_set(list);
                // librdkafka remembers a pause from an earlier assignment, so resume as well.
                state.apply_pauses(consumer, &added);
                state.partitions.extend(added);
            }
            Rebalance::Revoke(list) => {
                let gone = partition_set(list);
                state.partitions.retain(|partition| !gone.contains(partition));
                state.pending.retain(|pending| !gone.contains(&pending.partition()));
                state.buffer.retain(|partition| !gone.contains(partition));
                state.full.retain(|partition| !gone.contains(partition));
            }
            Rebalance::Error(error) => tracing::warn!("a rebalance failed: {error}"),
        }
        self.handle.set_partitions(state.partitions.iter().cloned().collect());
        self.poll_again();
    }

    fn commit_callback(&self, _: KafkaResult<()>, _: &TopicPartitionList) {
        self.poll_again();
    }
}
