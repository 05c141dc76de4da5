//! Measures what waits on the partitions that this instance holds for one queue.
//!
//! It asks the broker through a client of its own: a paused consumer fetches nothing and so hears
//! of no new record, and a running one must not stop to ask.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;

use super::Error;
use super::assignment::{Partition, list, offsets};
use super::board::Board;
use crate::kafka::Logged;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Commits are no fresher than this.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Meter {
    board: Arc<Board>,
    queue: usize,
    /// Has the queue's group id to read its commits, and never joins.
    client: BaseConsumer<Logged>,
}

impl Meter {
    /// Its client has the consumers' settings, so that a bad one fails here, at the start.
    pub fn new(board: &Arc<Board>, queue: usize) -> Result<Self, Error> {
        let plan = &board.plans[queue];
        let client = plan.config(&board.instance, "backlog").create_with_context(Logged);
        let client = client.map_err(|e| Error::kafka(format!("queue {:?}", plan.name), e))?;
        Ok(Self { board: board.clone(), queue, client })
    }

    /// Measures until the sender of `alive` is dropped.
    pub fn run(self, interval: Duration, alive: &Receiver<()>) {
        let interval = interval.max(SHORTEST_INTERVAL);
        while alive.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            // Errors queue up in a client that is never polled.
            while self.client.poll(Duration::from_millis(1)).is_some() {}
            let partitions = self.board.with_pool(self.queue, |pool| pool.partitions());
            let backlog = self.measure(&partitions).ok().flatten();
            self.board.with_pool(self.queue, |pool| pool.backlog = backlog);
        }
    }

    fn measure(&self, partitions: &[Partition]) -> KafkaResult<Option<u64>> {
        if partitions.is_empty() {
            return Ok(Some(0));
        }
        let edge = |edge| {
            let mut list = list(partitions);
            list.set_all_offsets(edge)?;
            self.client.offsets_for_times(list, REQUEST_TIMEOUT).map(|list| offsets(&list))
        };
        let commits = offsets(&self.client.committed_offsets(list(partitions), REQUEST_TIMEOUT)?);
        let (starts, ends) = (edge(Offset::Beginning)?, edge(Offset::End)?);
        let waiting = partitions.iter().map(|partition| {
            let next = starts.get(partition).max(commits.get(partition))?;
            Some((ends.get(partition)? - next).max(0) as u64)
        });
        Ok(waiting.sum())
    }
}
