//! The partitions of one consumer: which are paused, and how far each may be committed.
//!
//! A record that was polled is processed or dead-lettered before the next poll, or held here.
//! So a partition is done up to its held record if it has one, and otherwise up to librdkafka's
//! position, which costs nothing per record and also passes transaction markers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::held::Held;
use super::lock;
use super::seat::Seat;
use crate::kafka::Logged;

/// librdkafka does not tell us when a commit that nobody waits for fails, so each is repeated.
const REPEAT_COMMIT: Duration = Duration::from_secs(5);

pub(super) type Partition = (String, i32);
pub(super) type Kafka = BaseConsumer<Assignment>;

/// Only the consumer's thread uses it; librdkafka's callbacks run within that thread's polls.
pub(super) struct Assignment {
    seat: Arc<Seat>,
    thread: Thread,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    partitions: BTreeSet<Partition>,
    held: Vec<Held>,
    paused: bool,
    last_commit: Option<(Instant, BTreeMap<Partition, i64>)>,
    /// Closing polls and discards, so that positions no longer say what is processed.
    closing: bool,
}

impl Assignment {
    pub fn new(seat: Arc<Seat>) -> Self {
        Self { seat, thread: thread::current(), state: Mutex::default() }
    }

    pub fn set_paused(&self, kafka: &Kafka, paused: bool) {
        let mut state = lock(&self.state);
        state.paused = paused;
        // Whatever made a record fail has probably been mended during the pause.
        state.held.iter_mut().for_each(|held| held.due = Instant::now());
        state.enforce(kafka, &state.partitions);
    }

    pub fn hold(&self, kafka: &Kafka, held: Held) {
        let mut state = lock(&self.state);
        let partition = held.partition();
        state.held.push(held);
        state.enforce(kafka, [&partition]);
    }

    pub fn next_due(&self) -> Option<Instant> {
        lock(&self.state).held.iter().map(|held| held.due).min()
    }

    /// The caller holds it again or is done with it, before it polls or commits.
    pub fn take_due(&self) -> Option<Held> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let index = state.held.iter().position(|held| held.due <= now)?;
        Some(state.held.remove(index))
    }

    /// Lets the partition go on, unless its record is held again.
    pub fn release(&self, kafka: &Kafka, partition: &Partition) {
        lock(&self.state).enforce(kafka, [partition]);
    }

    /// Commits what is processed. Without waiting, it skips a commit that it has just made.
    pub fn commit(&self, kafka: &Kafka, mode: CommitMode) -> KafkaResult<()> {
        let mut state = lock(&self.state);
        let mut offsets = offsets(&kafka.position()?);
        for held in &state.held {
            let offset = held.record().offset();
            offsets.entry(held.partition()).and_modify(|next| *next = offset.min(*next));
        }
        let last = state.last_commit.as_ref().filter(|_| matches!(mode, CommitMode::Async));
        let known = last.is_some_and(|(at, last)| *last == offsets && at.elapsed() < REPEAT_COMMIT);
        if known || offsets.is_empty() || state.closing || thread::panicking() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for ((topic, partition), offset) in &offsets {
            list.add_partition_offset(topic, *partition, Offset::Offset(*offset))?;
        }
        kafka.commit(&list, mode)?;
        state.last_commit = Some((Instant::now(), offsets));
        Ok(())
    }

    pub fn begin_closing(&self) {
        lock(&self.state).closing = true;
    }

    /// A poll that served a callback returns nothing even if more is queued, and librdkafka
    /// signals only when its queue stops being empty.
    fn poll_again(&self) {
        self.thread.unpark();
    }
}

impl State {
    /// Tells librdkafka whether each of `partitions` is paused.
    fn enforce<'a>(&self, kafka: &Kafka, partitions: impl IntoIterator<Item = &'a Partition>) {
        let (stop, go): (Vec<_>, Vec<_>) = partitions.into_iter().partition(|partition| {
            self.paused || self.held.iter().any(|held| held.partition() == **partition)
        });
        if let Err(error) = kafka.pause(&list(stop)).and_then(|()| kafka.resume(&list(go))) {
            tracing::warn!("cannot pause or resume partitions: {error}");
        }
    }
}

pub(super) fn list<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, *partition);
    }
    list
}

/// The partitions in `list` that have a definite offset.
pub(super) fn offsets(list: &TopicPartitionList) -> BTreeMap<Partition, i64> {
    let definite = list.elements().into_iter().filter_map(|entry| match entry.offset() {
        Offset::Offset(offset) => Some(((entry.topic().to_owned(), entry.partition()), offset)),
        _ => None,
    });
    definite.collect()
}

fn partitions(list: &TopicPartitionList) -> BTreeSet<Partition> {
    list.elements().iter().map(|entry| (entry.topic().to_owned(), entry.partition())).collect()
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
    fn pre_rebalance(&self, kafka: &Kafka, rebalance: &Rebalance<'_>) {
        if matches!(rebalance, Rebalance::Revoke(_))
            && !kafka.assignment_lost()
            && let Err(error) = self.commit(kafka, CommitMode::Sync)
        {
            tracing::warn!("cannot commit before a rebalance, so records may repeat: {error}");
        }
    }

    fn post_rebalance(&self, kafka: &Kafka, rebalance: &Rebalance<'_>) {
        let mut state = lock(&self.state);
        match rebalance {
            Rebalance::Assign(list) => {
                let added = partitions(list);
                // librdkafka remembers a pause from an earlier assignment, so resume as well.
                state.enforce(kafka, &added);
                state.partitions.extend(added);
            }
            Rebalance::Revoke(list) => {
                let gone = partitions(list);
                state.partitions.retain(|partition| !gone.contains(partition));
                state.held.retain(|held| !gone.contains(&held.partition()));
            }
            Rebalance::Error(error) => tracing::warn!("a rebalance failed: {error}"),
        }
        self.seat.set_partitions(state.partitions.iter().cloned().collect());
        self.poll_again();
    }

    fn commit_callback(&self, _: KafkaResult<()>, _: &TopicPartitionList) {
        self.poll_again();
    }
}
