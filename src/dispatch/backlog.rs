//! Work that is yet to be written to Redis, in the order in which it matters.

use std::collections::{BTreeMap, VecDeque};

use crate::domain::delivery::{AlarmHash, Work, WorkStream};

/// It holds one message for each alarm, so it is no larger than its shard.
#[derive(Default)]
pub struct Backlog {
    letters: VecDeque<Work>,
    messages: BTreeMap<String, Box<AlarmHash>>,
    /// The alarms of each [`rank`]. One that has moved up or gone is still listed.
    ranks: [VecDeque<String>; 3],
}

/// Urgent jobs, other jobs, and hashes that are only to be read.
fn rank(message: &AlarmHash) -> usize {
    if message.queued.is_empty() { 2 } else { usize::from(message.queue != WorkStream::Urgent) }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.letters.is_empty() && self.messages.is_empty()
    }

    pub fn add(&mut self, work: Work) {
        let Work::Alarm(mut message) = work else { return self.letters.push_back(work) };
        let earlier = self.messages.remove(&message.id);
        for attempt in earlier.iter().flat_map(|earlier| &earlier.queued) {
            let is_open =
                message.fields.iter().any(|(name, _)| *name == AlarmHash::field(*attempt));
            if is_open && !message.queued.contains(attempt) {
                message.queued.push(*attempt);
            }
        }
        if earlier.is_none_or(|earlier| rank(&message) < rank(&earlier)) {
            self.ranks[rank(&message)].push_back(message.id.clone());
        }
        self.messages.insert(message.id.clone(), message);
    }

    /// Up to `count` of each rank, so that none waits for ever.
    pub fn take(&mut self, count: usize) -> Vec<Work> {
        let mut work: Vec<_> = self.letters.drain(..count.min(self.letters.len())).collect();
        for ids in &mut self.ranks {
            let ids = std::iter::from_fn(|| ids.pop_front());
            work.extend(
                ids.filter_map(|id| self.messages.remove(&id)).take(count).map(Work::Alarm),
            );
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(id: &str, queue: WorkStream, open: &[u32], queued: &[u32]) -> Work {
        let fields = open.iter().map(|attempt| (AlarmHash::field(*attempt), Vec::new())).collect();
        let queued = queued.to_vec();
        Work::Alarm(Box::new(AlarmHash { id: id.into(), fields, expires_at: 0, queue, queued }))
    }

    #[test]
    fn an_urgent_job_passes_and_a_later_hash_keeps_the_jobs_that_are_still_open() {
        let mut backlog = Backlog::default();
        backlog.add(message("a", WorkStream::Alarms, &[1, 2], &[1, 2]));
        backlog.add(message("b", WorkStream::Alarms, &[1], &[1]));
        backlog.add(message("a", WorkStream::Alarms, &[2], &[]));
        backlog.add(message("fire", WorkStream::Urgent, &[1], &[1]));
        let first = [
            message("fire", WorkStream::Urgent, &[1], &[1]),
            message("a", WorkStream::Alarms, &[2], &[2]),
        ];
        assert_eq!(backlog.take(1), first);
        assert_eq!(backlog.take(1), [message("b", WorkStream::Alarms, &[1], &[1])]);
        assert!(backlog.is_empty());
    }
}
