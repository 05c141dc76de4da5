//! A *task*: a consume-and-produce loop that exactly one node, its owner, runs at a time. An
//! *ingest* task copies input topics into an internal topic, and a *shard* task runs a state
//! machine on one partition of that.
//!
//! A task has a thread, a reader and a transactional id of its own. It commits with its consumer
//! group's metadata, so a node that has lost the task cannot commit. Each commit also backs up the
//! offsets in a *checkpoint* record on the `bookmarks` topic. `membership.rs` assigns tasks.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::{Offset, TopicPartitionList};
use serde::de::DeserializeOwned;

use super::bookmarks::OwnBookmarks;
use super::checkpoint::{AdoptedOffsets, Checkpoint, ReadAhead};
use super::context::Context;
use crate::domain::machine::decode;
use crate::domain::settings::Settings;
use crate::events::Topic;
use crate::kafka::compacted::CompactedPartition;
use crate::kafka::{Reader, Record, Signal, TransactionalProducer};

/// The key under which control ingest, the task that reads overrides, keeps its last checkpoint of
/// storage format 1. It then read further inputs, whose present tasks can start from that.
pub const HANDOVER_KEY: &str = "handover";

/// An error that running the task again would only repeat. It stops the node.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

/// A kind of task. Each role has a consumer group of its own.
#[derive(Clone, Copy, strum::VariantArray)]
pub enum Role {
    ControlIngest,
    HeartbeatIngest,
    ResultIngest,
    AlarmIngest,
    UrgentAlarmIngest,
    MetricsIngest,
    LetterIngest,
    Adoption,
    Shards,
    DeliveryShards,
}

impl Role {
    /// Returns the word for this role in group ids, transactional ids, checkpoints and metric
    /// labels. The words are stored in Kafka, so they cannot follow the variants' names.
    pub fn name(self) -> &'static str {
        match self {
            Self::ControlIngest => "prompt",
            Self::HeartbeatIngest => "heartbeats",
            Self::ResultIngest => "results",
            Self::AlarmIngest => "alarms",
            Self::UrgentAlarmIngest => "urgent-alarms",
            Self::MetricsIngest => "bulk",
            Self::LetterIngest => "letters",
            Self::Adoption => "adoption",
            Self::Shards => "shards",
            Self::DeliveryShards => "deliveries",
        }
    }

    /// Returns the topic that the group subscribes to. Its partition N stands for task N.
    pub fn assignment_topic(self) -> Topic {
        match self {
            Self::ControlIngest => Topic::Overrides,
            // These roles must go on even if an input topic is missing, so they subscribe to an
            // internal topic. The subscription only assigns the tasks.
            Self::HeartbeatIngest
            | Self::ResultIngest
            | Self::AlarmIngest
            | Self::UrgentAlarmIngest
            | Self::LetterIngest
            | Self::Adoption => Topic::Ticks,
            Self::MetricsIngest | Self::Shards => Topic::Journal,
            Self::DeliveryShards => Topic::DeliveryJournal,
        }
    }

    /// Returns the id of the role's consumer group, such as `weir.shards`.
    pub fn group_id(self, prefix: &str) -> String {
        format!("{prefix}.{}", self.name())
    }

    /// Returns the name of one of the role's tasks, such as `shards.1`.
    pub fn task_name(self, number: i32) -> String {
        format!("{}.{number}", self.name())
    }
}

/// Returns the current generation and member id of this node in the task's consumer group.
pub type GroupMetadataSource = Box<dyn Fn() -> Option<ConsumerGroupMetadata> + Send + Sync>;

/// A task that is assigned to this node, or was until a moment ago.
pub struct Task {
    pub context: Arc<Context>,
    /// Numbers the tasks of one role from zero. A shard's task has the number of its partition.
    pub number: i32,
    role: Role,
    /// Wakes the task's thread. It is raised when the task is revoked.
    pub signal: Arc<Signal>,
    is_revoked: Arc<AtomicBool>,
    group_metadata: GroupMetadataSource,
    producer: OnceLock<TransactionalProducer>,
    /// The previous owner's checkpoint. It is read when it is first needed.
    checkpoint: OnceLock<Option<Checkpoint>>,
    bookmarks: Mutex<OwnBookmarks>,
}

impl Task {
    /// Makes a task that can commit nothing until it is [claimed](Self::claim).
    pub fn new(
        context: Arc<Context>,
        role: Role,
        number: i32,
        is_revoked: Arc<AtomicBool>,
        signal: Arc<Signal>,
        group_metadata: GroupMetadataSource,
    ) -> Self {
        Self {
            context,
            number,
            role,
            signal,
            is_revoked,
            group_metadata,
            producer: OnceLock::new(),
            checkpoint: OnceLock::new(),
            bookmarks: Mutex::default(),
        }
    }

    /// Takes the task's transactional id, which fences the previous owner. It must be called before
    /// the task reads anything that it has stored.
    pub fn claim(&self) -> Result<()> {
        let kafka = &self.context.kafka;
        let id = format!("{}.{}", kafka.prefix, self.role.task_name(self.number));
        let producer = TransactionalProducer::claim(&kafka.cluster, &kafka.prefix, &id)
            .map_err(|error| anyhow!("cannot take the transactional id {id}: {error}"))?;
        self.producer.get_or_init(|| producer);
        Ok(())
    }

    /// Returns false once the task has to stop, because of a rebalance or a shutdown.
    pub fn is_assigned(&self) -> bool {
        !self.is_revoked.load(Ordering::Relaxed)
    }

    /// Blocks until `is_ready` returns true or the task is revoked.
    pub fn wait_until(&self, is_ready: impl Fn() -> bool) {
        while !is_ready() && self.is_assigned() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits until the settings have been read from the config topic. It fails if the task is
    /// revoked first.
    pub fn settings(&self) -> Result<Arc<Settings>> {
        self.wait_until(|| self.context.settings().is_some());
        self.context.settings().ok_or_else(|| anyhow!("the configuration has not been read"))
    }

    /// Makes a reader that can look up the offsets which this task's group has committed.
    pub fn reader(&self, defaults: &[(&str, &str)]) -> Result<Reader> {
        let kafka = &self.context.kafka;
        Reader::new(&kafka.cluster, &self.role.group_id(&kafka.prefix), defaults)
    }

    /// Returns the checkpoint that the task's previous owner left, if there is one.
    pub fn previous_checkpoint(&self) -> Result<Option<&Checkpoint>> {
        if let Some(checkpoint) = self.checkpoint.get() {
            return Ok(checkpoint.as_ref());
        }
        let checkpoint = self.read_checkpoint(self.role, self.number)?;
        Ok(self.checkpoint.get_or_init(|| checkpoint).as_ref())
    }

    /// Reads the latest checkpoint of any task.
    pub fn read_checkpoint(&self, role: Role, number: i32) -> Result<Option<Checkpoint>> {
        self.read_checkpoint_at(&role.task_name(number))
    }

    /// Reads the latest checkpoint that is stored under `key`.
    pub fn read_checkpoint_at(&self, key: &str) -> Result<Option<Checkpoint>> {
        self.read_bookmark(key)
    }

    /// Reads the latest value that the bookmarks topic has under `key`.
    pub fn read_bookmark<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let topic = self.context.topic(Topic::Bookmarks);
        let found = self.read_compacted(Topic::Bookmarks, 0, |log| log.last_value(key))?;
        let decoded = found.value.as_deref().map(decode).transpose();
        if self.owns_bookmark(key) {
            self.bookmarks().note_read(key, found.value, found.is_far_back, Instant::now());
        }
        Ok(decoded.map_err(|error| Fatal(format!("cannot read {topic}: {error}")))?)
    }

    /// Calls `read` with a partition of one of Weir's compacted topics.
    pub fn read_compacted<T>(
        &self,
        topic: Topic,
        partition: i32,
        read: impl FnOnce(&CompactedPartition) -> Result<T>,
    ) -> Result<T> {
        let (kafka, topic) = (&self.context.kafka, &self.context.topic(topic));
        let range = kafka.admin.offset_range(topic, partition)?;
        let is_wanted = &|| self.is_assigned();
        read(&CompactedPartition { cluster: &kafka.cluster, topic, partition, range, is_wanted })
    }

    /// Returns whether this task alone writes `key` on the bookmarks topic.
    fn owns_bookmark(&self, key: &str) -> bool {
        let rest = key.strip_prefix(&self.role.task_name(self.number));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            || (key == HANDOVER_KEY && matches!(self.role, Role::ControlIngest))
    }

    fn bookmarks(&self) -> MutexGuard<'_, OwnBookmarks> {
        self.bookmarks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes again those of the task's records on the bookmarks topic that are old, so that its
    /// next owner finds them near the topic's end. The task's loop calls this between transactions.
    pub fn refresh_bookmarks(&self) -> Result<()> {
        let due = self.bookmarks().due(Instant::now());
        if due.is_empty() { Ok(()) } else { self.write(due, &TopicPartitionList::new()) }
    }

    /// Stores a checkpoint under a key that is no task's name.
    pub fn store_checkpoint(&self, key: &str, checkpoint: &Checkpoint) -> Result<()> {
        self.write(vec![checkpoint.record(key.to_owned())], &TopicPartitionList::new())
    }

    /// Writes `records` and commits the offsets `next` in one transaction.
    ///
    /// `next` must not be empty, since the group fences a former owner by refusing its offsets.
    pub fn commit(&self, records: Vec<Record>, next: Vec<(Topic, i32, i64)>) -> Result<()> {
        self.commit_ahead(records, next, Vec::new())
    }

    /// Like [`commit`](Self::commit), with what has been handled beyond some of the offsets.
    pub fn commit_ahead(
        &self,
        records: Vec<Record>,
        next: Vec<(Topic, i32, i64)>,
        ahead: Vec<(Topic, i32, ReadAhead)>,
    ) -> Result<()> {
        let mut offsets = TopicPartitionList::new();
        for &(topic, partition, next) in &next {
            let name = self.context.topic(topic);
            let mut offset = offsets.add_partition(&name, partition);
            offset.set_offset(Offset::Offset(next))?;
            if let Some((.., ahead)) = ahead.iter().find(|it| (it.0, it.1) == (topic, partition)) {
                offset.set_metadata(serde_json::to_string(ahead)?);
            }
        }
        let at = self.context.clock.after_all_consumed();
        self.commit_transaction(
            records,
            &offsets,
            Checkpoint { at, next, ahead, adopted: BTreeMap::new() },
        )
    }

    /// Like [`commit`](Self::commit), for *adopted* topics, which are other frameworks' dead-letter
    /// topics. `offsets` holds those of the topics that have just been read, and `adopted` those of
    /// all of them.
    pub fn commit_adopted(
        &self,
        records: Vec<Record>,
        offsets: &TopicPartitionList,
        adopted: BTreeMap<String, AdoptedOffsets>,
    ) -> Result<()> {
        let at = self.context.clock.after_all_consumed();
        self.commit_transaction(
            records,
            offsets,
            Checkpoint { at, adopted, ..Checkpoint::default() },
        )
    }

    fn commit_transaction(
        &self,
        mut records: Vec<Record>,
        offsets: &TopicPartitionList,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        records.push(checkpoint.record(self.role.task_name(self.number)));
        let started = Instant::now();
        self.write(records, offsets)?;
        metrics::histogram!("weir_transaction_duration_seconds", "role" => self.role.name())
            .record(started.elapsed());
        Ok(())
    }

    fn write(&self, records: Vec<Record>, offsets: &TopicPartitionList) -> Result<()> {
        let group_metadata = || self.is_assigned().then(&self.group_metadata).flatten();
        let producer = self.producer.get().ok_or_else(|| anyhow!("the task is not claimed"))?;
        producer.commit(&records, offsets, group_metadata)?;
        self.bookmarks().note_written(records, Instant::now());
        Ok(())
    }
}
