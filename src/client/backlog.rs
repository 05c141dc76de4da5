//! Measures a queue's backlog for the heartbeat: the unprocessed records on the partitions that are
//! assigned to this instance. It also counts the partitions of the queue's topics, for a throttle.
//!
//! The meter has a Kafka client of its own. A paused consumer fetches nothing and so learns of no
//! new records, and a running one must not block on a request.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;

use super::error::Error;
use super::partitions::{Partition, offsets, partition_list};
use super::reconciler::Reconciler;
use crate::kafka::{CreateClient, KafkaClient, Logged};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Consumers commit once a second, so measuring more often would show nothing new.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct BacklogMeter {
    reconciler: Arc<Reconciler>,
    /// The queue's index in `reconciler`, which keeps the consumers of all queues.
    queue: usize,
    /// A client with the queue's group id. It reads the group's commits and never joins the group.
    client: KafkaClient<BaseConsumer<Logged>>,
}

impl BacklogMeter {
    /// Creates the meter with the consumers' settings, so that a bad setting fails at the start.
    pub fn new(reconciler: &Arc<Reconciler>, queue: usize) -> Result<Self, Error> {
        let queue_config = &reconciler.queue_configs[queue];
        let client =
            queue_config.client_config(&reconciler.instance, "backlog").create_client(Logged);
        let client =
            client.map_err(|e| Error::kafka(format!("queue {:?}", queue_config.name), e))?;
        Ok(Self { reconciler: reconciler.clone(), queue, client })
    }

    /// Measures until the sender of `alive` is dropped.
    pub fn run(self, interval: Duration, alive: &Receiver<()>) {
        let interval = interval.max(MIN_INTERVAL);
        let mut due = Instant::now() + interval;
        let wait = |due: Instant| due.saturating_duration_since(Instant::now()).min(MIN_INTERVAL);
        while alive.recv_timeout(wait(due)) == Err(RecvTimeoutError::Timeout) {
            self.count_partitions();
            if Instant::now() < due {
                continue;
            }
            // Errors queue up in a client that is never polled.
            while self.client.poll(Duration::from_millis(1)).is_some() {}
            let partitions = self.reconciler.with_pool(self.queue, |pool| pool.partitions());
            let backlog = self.measure(&partitions).ok().flatten();
            self.reconciler.with_pool(self.queue, |pool| pool.backlog = backlog);
            due = Instant::now() + interval;
        }
    }

    /// Counts the partitions of the queue's topics once, so that a throttle can start at once, and
    /// again each second of a throttle, whose shares shrink when a partition is added.
    fn count_partitions(&self) {
        let is_needed = self.reconciler.with_pool(self.queue, |pool| {
            pool.bucket.is_some() || (pool.partition_count.is_none() && !pool.members.is_empty())
        });
        if !is_needed {
            return;
        }
        let counts = self.reconciler.queue_configs[self.queue].topics.iter().map(|topic| {
            let metadata = self.client.fetch_metadata(Some(topic), REQUEST_TIMEOUT).ok()?;
            Some(metadata.topics().iter().map(|topic| topic.partitions().len()).sum::<usize>())
        });
        if let Some(count) = counts.sum::<Option<usize>>() {
            self.reconciler.with_members(self.queue, |pool| pool.partition_count = Some(count));
        }
    }

    /// Sums the records from each partition's commit to its end. Without a commit it counts from
    /// the log start. It returns `None` if a partition's end, or where to count from, is not known.
    fn measure(&self, partitions: &[Partition]) -> KafkaResult<Option<u64>> {
        if partitions.is_empty() {
            return Ok(Some(0));
        }
        let offsets_at = |position| {
            let mut list = partition_list(partitions);
            list.set_all_offsets(position)?;
            self.client.offsets_for_times(list, REQUEST_TIMEOUT).map(|list| offsets(&list))
        };
        let commits =
            offsets(&self.client.committed_offsets(partition_list(partitions), REQUEST_TIMEOUT)?);
        let (starts, ends) = (offsets_at(Offset::Beginning)?, offsets_at(Offset::End)?);
        let waiting = partitions.iter().map(|partition| {
            let next = starts.get(partition).max(commits.get(partition))?;
            Some((ends.get(partition)? - next).max(0) as u64)
        });
        Ok(waiting.sum())
    }
}
