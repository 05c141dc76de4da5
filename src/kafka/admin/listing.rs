//! Lists the offsets of many partitions so that one without a leader, or with a leader that hangs,
//! does not hold up the others.

use std::collections::BTreeMap;
use std::time::Duration;

use super::client::Admin;
use super::topics::{Edge, MAX_BATCH};

/// How long the other brokers are waited for once one has answered.
const STRAGGLER_WAIT: Duration = Duration::from_millis(750);

/// The offsets that bound a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PartitionOffsets {
    /// The first offset that is kept.
    pub start: i64,
    /// The first offset of an open transaction, or else the end.
    pub stable: i64,
    /// The high watermark.
    pub end: i64,
}

impl Admin<'_> {
    /// Returns the offsets of each partition whose leader answers. Each partition is given with the
    /// id of its leader, since librdkafka ends a request only once all its brokers have answered.
    pub fn partition_offsets<'p>(
        &self,
        partitions: impl IntoIterator<Item = ((&'p str, i32), i32)>,
    ) -> BTreeMap<(&'p str, i32), PartitionOffsets> {
        let found = self.edges([Edge::Start, Edge::Stable, Edge::End], partitions);
        let named = |(partition, [start, stable, end]): (_, [i64; 3])| {
            (partition, PartitionOffsets { start, stable, end })
        };
        found.into_iter().map(named).collect()
    }

    /// Like [`partition_offsets`](Self::partition_offsets), with only the high watermarks. That
    /// takes a third of the requests.
    pub fn partition_ends<'p>(
        &self,
        partitions: impl IntoIterator<Item = ((&'p str, i32), i32)>,
    ) -> BTreeMap<(&'p str, i32), i64> {
        self.edges([Edge::End], partitions)
            .into_iter()
            .map(|(partition, [end])| (partition, end))
            .collect()
    }

    fn edges<'p, const N: usize>(
        &self,
        edges: [Edge; N],
        partitions: impl IntoIterator<Item = ((&'p str, i32), i32)>,
    ) -> Vec<((&'p str, i32), [i64; N])> {
        let mut by_leader: BTreeMap<i32, Vec<(&str, i32)>> = BTreeMap::new();
        for (partition, leader) in partitions {
            by_leader.entry(leader).or_default().push(partition);
        }
        let batches = Vec::from_iter(by_leader.values().flat_map(|all| all.chunks(MAX_BATCH)));
        let requests =
            Vec::from_iter(edges.iter().flat_map(|edge| batches.iter().map(|it| (*edge, *it))));
        let answers = self.offset_batches(&requests, Some(STRAGGLER_WAIT));
        let count = answers.len() / N;
        let asked = batches.iter().flat_map(|batch| batch.iter().copied()).enumerate();
        let found = asked.filter_map(|(index, partition)| {
            let mut offsets = [0; N];
            for (edge, offset) in offsets.iter_mut().enumerate() {
                *offset = *answers[edge * count + index].as_ref().ok()?;
            }
            Some((partition, offsets))
        });
        found.collect()
    }
}
