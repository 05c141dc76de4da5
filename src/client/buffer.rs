//! Holds the records that a throttled consumer has polled and not yet handled, by partition.
//!
//! librdkafka delivers a whole fetch of one partition before the next, which at a low rate would
//! starve the others, and it discards what it has prefetched when a partition is paused. So a
//! throttled consumer moves its records here, takes the partitions in turn, and pauses only a
//! partition that is *full*.

use std::collections::VecDeque;

use super::partitions::Partition;
use super::pending_record::PendingRecord;

/// The consumers of a queue on one instance share this size evenly. A partition is full once its
/// buffer holds that share, and the partition its even part of it. It stays full until either has
/// halved. The buffers thus hold at most about twice this size.
const TARGET_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Buffer {
    /// The partitions that have records, in the order of their next turns.
    partitions: VecDeque<PartitionBuffer>,
    bytes: usize,
}

struct PartitionBuffer {
    partition: Partition,
    records: VecDeque<PendingRecord>,
    bytes: usize,
    is_full: bool,
}

impl Buffer {
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    /// Returns the first record of each partition.
    pub fn first_records(&self) -> impl Iterator<Item = &PendingRecord> {
        self.partitions.iter().filter_map(|one| one.records.front())
    }

    /// Adds a polled record behind the others of its partition.
    pub fn push_back(&mut self, record: PendingRecord) {
        self.make_room(&record).push_back(record);
    }

    /// Puts a record that is to be tried again before the others of its partition.
    pub fn push_front(&mut self, record: PendingRecord) {
        self.make_room(&record).push_front(record);
    }

    /// Counts the record's size, and returns its partition's records.
    fn make_room(&mut self, record: &PendingRecord) -> &mut VecDeque<PendingRecord> {
        let found = self.partitions.iter().position(|one| record.is_from(&one.partition));
        let index = found.unwrap_or_else(|| {
            let (partition, records) = (record.partition(), VecDeque::new());
            let new = PartitionBuffer { partition, records, bytes: 0, is_full: false };
            self.partitions.push_back(new);
            self.partitions.len() - 1
        });
        let (one, size) = (&mut self.partitions[index], record.size());
        one.bytes += size;
        self.bytes += size;
        &mut one.records
    }

    /// Returns the place of the partition whose turn it is. A partition waits while it has a record
    /// in `deferred`.
    pub fn next_turn(&self, deferred: &[PendingRecord]) -> Option<usize> {
        self.partitions.iter().position(|one| !deferred.iter().any(|d| d.is_from(&one.partition)))
    }

    /// Removes the first record of the partition whose turn it is.
    pub fn pop(&mut self, deferred: &[PendingRecord]) -> Option<PendingRecord> {
        let mut one = self.partitions.remove(self.next_turn(deferred)?)?;
        let record = one.records.pop_front()?;
        let size = record.size();
        one.bytes -= size;
        self.bytes -= size;
        if !one.records.is_empty() {
            self.partitions.push_back(one);
        }
        Some(record)
    }

    /// Decides anew which partitions are full, of the `assigned` that the consumer has, and returns
    /// those that are. `consumers` is how many this instance runs for the queue.
    pub fn update_full(
        &mut self,
        assigned: usize,
        consumers: usize,
    ) -> impl Iterator<Item = &Partition> {
        let share = TARGET_BYTES / consumers.max(1);
        for one in &mut self.partitions {
            let limit = if one.is_full { share / 2 } else { share };
            one.is_full = self.bytes >= limit && one.bytes >= limit / assigned.max(1);
        }
        self.partitions.iter().filter(|one| one.is_full).map(|one| &one.partition)
    }

    pub fn retain(&mut self, keep: impl Fn(&Partition) -> bool) {
        self.partitions.retain(|one| keep(&one.partition));
        self.bytes = self.partitions.iter().map(|one| one.bytes).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::record::{Record, RecordData};
    use crate::events::KafkaRecord;

    fn record(partition: i32, offset: i64, bytes: usize) -> PendingRecord {
        let copy = KafkaRecord {
            topic: Some("t".into()),
            partition: Some(partition),
            offset: Some(offset),
            group: None,
            key: None,
            value: Some(vec![0; bytes]),
            headers: Vec::new(),
        };
        PendingRecord::new(&Record(RecordData::Copied(&copy, None)))
    }

    fn drain(buffer: &mut Buffer, deferred: &[PendingRecord]) -> Vec<(i32, i64)> {
        let place = |one: PendingRecord| (one.record().partition(), one.record().offset());
        std::iter::from_fn(|| buffer.pop(deferred)).map(place).collect()
    }

    #[test]
    fn partitions_take_turns_and_one_with_a_deferred_record_waits() {
        let mut buffer = Buffer::default();
        for (partition, offset) in [(0, 0), (0, 1), (0, 2), (1, 5), (2, 0), (2, 1)] {
            buffer.push_back(record(partition, offset, 1));
        }
        let order = drain(&mut buffer, &[record(1, 4, 1)]);
        assert_eq!(order, [(0, 0), (2, 0), (0, 1), (2, 1), (0, 2)]);
        buffer.push_front(record(1, 4, 1));
        assert_eq!(drain(&mut buffer, &[]), [(1, 4), (1, 5)]);
        assert_eq!((buffer.is_empty(), buffer.bytes), (true, 0));
    }

    #[test]
    fn only_a_large_partition_is_full_and_it_stays_so_until_half_is_handled() {
        let mut buffer = Buffer::default();
        (0..16).for_each(|offset| buffer.push_back(record(0, offset, 1 << 20)));
        buffer.push_back(record(1, 0, 1));
        for left in (7..=16).rev() {
            let full: Vec<_> = buffer.update_full(2, 1).map(|(_, number)| *number).collect();
            assert_eq!(full, if left >= 8 { vec![0] } else { vec![] }, "{left}");
            buffer.pop(&[record(1, 0, 1)]);
        }
        // The 6 MiB that are left are within half of the size, and beyond a third.
        assert_eq!([2, 3].map(|consumers| buffer.update_full(2, consumers).count()), [0, 1]);
    }
}
