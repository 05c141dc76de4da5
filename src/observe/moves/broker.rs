//! What a skip or a seek asks of Kafka. Tests and the simulation put a model in its place.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::domain::moves::Obstacle;
use crate::events::{DeadLetter, KafkaRecord, Millis};
use crate::kafka::admin::Commit;

/// A topic and a partition's number.
pub type Partition = (String, i32);

pub struct GroupState {
    /// Whether Kafka has a classic or a KIP-848 group of this id.
    pub exists: bool,
    /// A description of each member, for people.
    pub members: Vec<String>,
    /// The topics of which a member has a partition.
    pub assigned_topics: Vec<String>,
}

/// Each call blocks until Kafka has answered, or its requests have timed out.
pub trait Broker {
    /// Describes a group. It fails for one that Weir may not or must not move.
    fn group(&self, group: &str) -> Result<GroupState, Obstacle>;

    /// Returns a group's commits. With `stable`, it fails while a transaction that holds a commit
    /// of the group is open.
    fn commits(&self, group: &str, stable: bool) -> Result<BTreeMap<Partition, Commit>, Obstacle>;

    /// Returns a topic's number of partitions. It fails for a topic that Weir may not read.
    fn partition_count(&self, topic: &str) -> Result<i32, Obstacle>;

    /// Returns the offsets that each partition holds.
    fn logs(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Obstacle>;

    /// Returns the offset of each partition's first record at or after `time`, or else its end.
    fn offsets_at(&self, partitions: &[Partition], time: Millis) -> Result<Vec<i64>, Obstacle>;

    /// Returns the first record that a `read_committed` consumer gets from `offset` on, with its
    /// topic, partition and offset.
    fn first_record(&self, at: &Partition, offset: i64) -> Result<Option<KafkaRecord>, Obstacle>;

    /// Hands a dead letter over to Weir, and returns once Kafka has it.
    fn keep(&self, letter: &DeadLetter) -> Result<(), Obstacle>;

    /// Commits offsets for a group that has no members, unless the time `until` has passed. After
    /// a failure, any of them may have been committed.
    fn alter(
        &self,
        group: &str,
        commits: &BTreeMap<Partition, Commit>,
        until: Millis,
    ) -> Result<(), Obstacle>;
}
