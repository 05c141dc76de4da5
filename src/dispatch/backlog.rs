//! Buffers the calls for dead letters and alarms, called *jobs*, until they are written to the work
//! queue in Redis.
//!
//! That queue consists of Redis streams. Each alarm also has a Redis *hash*, with one job for each
//! open attempt. The hash's `queued` lists the attempts that still need an entry in a stream, and
//! its `queue` names that stream.

use std::collections::{BTreeMap, VecDeque};

use crate::domain::delivery::{AlarmHash, Job, Work, WorkStream};
use crate::domain::machine::to_json;

/// The unwritten work. Only the latest hash of each alarm is kept, so the backlog cannot hold more
/// alarms than the state machine that fills it.
#[derive(Default)]
pub struct Backlog {
    letters: VecDeque<Box<Job>>,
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
        let mut hash = match work {
            Work::Letter(job) => return self.letters.push_back(job),
            Work::Alarm(hash) => hash,
        };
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

    /// Removes letters with the JSON of their jobs, up to `count` or until they reach `bytes`.
    pub fn take_letters(&mut self, count: usize, bytes: usize) -> Vec<(Box<Job>, Vec<u8>)> {
        let jobs = std::iter::from_fn(|| self.letters.pop_front()).map(|job| {
            let json = to_json(&job);
            (job, json)
        });
        take_up_to(jobs, count, bytes, |(_, json)| json.len())
    }

    /// Removes alarms of each priority so that none starves, the urgent ones first. Each priority
    /// gives up to `count`, or as many as reach `bytes`.
    pub fn take_alarms(&mut self, count: usize, bytes: usize) -> Vec<AlarmHash> {
        let size = |hash: &AlarmHash| hash.fields.iter().map(|(_, value)| value.len()).sum();
        let mut taken = Vec::new();
        for ids in &mut self.by_priority {
            let ids = std::iter::from_fn(|| ids.pop_front());
            let hashes = ids.filter_map(|id| self.alarms.remove(&id)).map(|hash| *hash);
            taken.extend(take_up_to(hashes, count, bytes, size));
        }
        taken
    }
}

/// Takes items until there are `count` or their sizes reach `bytes`, and pulls no further one.
fn take_up_to<T>(
    mut items: impl Iterator<Item = T>,
    count: usize,
    bytes: usize,
    size: impl Fn(&T) -> usize,
) -> Vec<T> {
    let (mut taken, mut total) = (Vec::new(), 0);
    while taken.len() < count
        && total < bytes
        && let Some(item) = items.next()
    {
        total += size(&item);
        taken.push(item);
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(id: &str, queue: WorkStream, open: &[u32], queued: &[u32]) -> Work {
        let fields = open.iter().map(|it| (AlarmHash::field(*it).into(), vec![0; 10])).collect();
        let queued = queued.to_vec();
        Work::Alarm(Box::new(AlarmHash { id: id.into(), fields, expires_at: 0, queue, queued }))
    }

    fn take(backlog: &mut Backlog, count: usize, bytes: usize) -> Vec<Work> {
        let hashes = backlog.take_alarms(count, bytes).into_iter();
        hashes.map(|hash| Work::Alarm(Box::new(hash))).collect()
    }

    #[test]
    fn a_write_ends_once_it_is_large_and_loses_nothing() {
        let mut backlog = Backlog::default();
        (0..5).for_each(|id| backlog.add(hash(&id.to_string(), WorkStream::Alarms, &[1], &[1])));
        assert_eq!([1, 15, 100].map(|bytes| take(&mut backlog, 100, bytes).len()), [1, 2, 2]);
        assert!(backlog.is_empty());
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
        assert_eq!(take(&mut backlog, 1, 100), first);
        assert_eq!(take(&mut backlog, 1, 100), [hash("b", WorkStream::Alarms, &[1], &[1])]);
        assert!(backlog.is_empty());
    }
}
