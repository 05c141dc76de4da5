//! The work that a shard has handed over and that has not been written to Redis yet.
//!
//! An alarm's work is its hash: the Redis hash with one job for each open attempt. Its `queued`
//! lists the attempts that still need an entry in a stream.

use std::collections::{BTreeMap, VecDeque};

use crate::domain::delivery::{AlarmHash, Work, WorkStream};

/// The unwritten work. Only the latest hash of each alarm is kept, so the backlog cannot hold more
/// alarms than its shard.
#[derive(Default)]
pub struct Backlog {
    letters: VecDeque<Work>,
    alarms: BTreeMap<String, Box<AlarmHash>>,
    /// The ids of the alarms at each [`priority`]. An id stays listed after its alarm has moved to
    /// a higher priority or has been taken, and is then skipped.
    by_priority: [VecDeque<String>; 3],
}

/// Returns 0 for an alarm with an urgent job, 1 for one with another job, and 2 for one that only
/// needs its hash updated.
fn priority(hash: &AlarmHash) -> usize {
    if hash.queued.is_empty() { 2 } else { usize::from(hash.queue != WorkStream::Urgent) }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.letters.is_empty() && self.alarms.is_empty()
    }

    /// Adds work. A later hash of an alarm replaces the earlier one, and inherits the jobs that were
    /// still to be queued and are still open.
    pub fn add(&mut self, work: Work) {
        let Work::Alarm(mut hash) = work else { return self.letters.push_back(work) };
        let earlier = self.alarms.remove(&hash.id);
        for attempt in earlier.iter().flat_map(|earlier| &earlier.queued) {
            let is_open = hash.fields.iter().any(|(name, _)| *name == AlarmHash::field(*attempt));
            if is_open && !hash.queued.contains(attempt) {
                hash.queued.push(*attempt);
            }
        }
        if earlier.is_none_or(|earlier| priority(&hash) < priority(&earlier)) {
            self.by_priority[priority(&hash)].push_back(hash.id.clone());
        }
        self.alarms.insert(hash.id.clone(), hash);
    }

    /// Removes up to `count` letters, and up to `count` alarms of each priority so that none
    /// starves.
    pub fn take(&mut self, count: usize) -> Vec<Work> {
        let mut work: Vec<_> = self.letters.drain(..count.min(self.letters.len())).collect();
        for ids in &mut self.by_priority {
            let ids = std::iter::from_fn(|| ids.pop_front());
            work.extend(ids.filter_map(|id| self.alarms.remove(&id)).take(count).map(Work::Alarm));
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(id: &str, queue: WorkStream, open: &[u32], queued: &[u32]) -> Work {
        let fields = open.iter().map(|attempt| (AlarmHash::field(*attempt), Vec::new())).collect();
        let queued = queued.to_vec();
        Work::Alarm(Box::new(AlarmHash { id: id.into(), fields, expires_at: 0, queue, queued }))
    }

    #[test]
    fn an_urgent_job_passes_and_a_later_hash_keeps_the_jobs_that_are_still_open() {
        let mut backlog = Backlog::default();
        backlog.add(hash("a", WorkStream::Alarms, &[1, 2], &[1, 2]));
        backlog.add(hash("b", WorkStream::Alarms, &[1], &[1]));
        backlog.add(hash("a", WorkStream::Alarms, &[2], &[]));
        backlog.add(hash("fire", WorkStream::Urgent, &[1], &[1]));
        let first = [
            hash("fire", WorkStream::Urgent, &[1], &[1]),
            hash("a", WorkStream::Alarms, &[2], &[2]),
        ];
        assert_eq!(backlog.take(1), first);
        assert_eq!(backlog.take(1), [hash("b", WorkStream::Alarms, &[1], &[1])]);
        assert!(backlog.is_empty());
    }
}
