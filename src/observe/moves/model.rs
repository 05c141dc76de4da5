//! A model of Kafka for the tests of skips and seeks, and for the simulation. It has the consumer
//! group `g`, which reads the three partitions of the topic `t`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::broker::{Broker, GroupState, Partition};
use crate::domain::moves::Obstacle::{self, Temporary};
use crate::events::{DeadLetter, KafkaRecord, Millis};
use crate::kafka::admin::Commit;

/// The record at offset N has the timestamp of N seconds after this, which is 2026-01-01T00:00:00Z.
const EPOCH: Millis = 1_767_225_600_000;

#[derive(Default)]
pub struct Model {
    pub members: usize,
    pub assigned_topics: Vec<String>,
    pub commits: BTreeMap<Partition, Commit>,
    /// The offsets that each partition holds.
    pub log: Range<i64>,
    /// The offsets that have no record for a consumer, such as those of transaction markers.
    pub gaps: BTreeSet<i64>,
    pub letters: Vec<DeadLetter>,
    pub now: Millis,
    /// The next commit fails after this many partitions.
    pub fails_after: Option<usize>,
}

impl Model {
    /// Returns a group with one member, and with these commits on the first partitions.
    pub fn new(log: Range<i64>, commits: &[i64]) -> RefCell<Self> {
        let mut model = Self { members: 1, log, ..Self::default() };
        (0..).zip(commits).for_each(|(partition, offset)| model.commit(partition, *offset));
        RefCell::new(model)
    }

    /// Commits as a consumer does.
    pub fn commit(&mut self, partition: i32, offset: i64) {
        self.commits.insert(("t".into(), partition), Commit { offset, metadata: "own".into() });
    }

    pub fn offsets(&self) -> Vec<i64> {
        self.commits.values().map(|commit| commit.offset).collect()
    }
}

impl Broker for RefCell<Model> {
    fn group(&self, group: &str) -> Result<GroupState, Obstacle> {
        let members = (0..self.borrow().members).map(|number| format!("app-{number}")).collect();
        let assigned_topics = self.borrow().assigned_topics.clone();
        Ok(GroupState { exists: group == "g", members, assigned_topics })
    }

    fn commits(&self, group: &str, _: bool) -> Result<BTreeMap<Partition, Commit>, Obstacle> {
        Ok(if group == "g" { self.borrow().commits.clone() } else { BTreeMap::new() })
    }

    fn partition_count(&self, _: &str) -> Result<i32, Obstacle> {
        Ok(3)
    }

    fn logs(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Obstacle> {
        Ok(partitions.iter().map(|_| self.borrow().log.clone()).collect())
    }

    fn offsets_at(&self, partitions: &[Partition], time: Millis) -> Result<Vec<i64>, Obstacle> {
        let Range { start, end } = self.borrow().log;
        Ok(vec![((time - EPOCH) / 1_000).clamp(start, end); partitions.len()])
    }

    fn first_record(&self, at: &Partition, offset: i64) -> Result<Option<KafkaRecord>, Obstacle> {
        let model = self.borrow();
        let found = (offset..model.log.end).find(|offset| !model.gaps.contains(offset));
        Ok(found.map(|offset| KafkaRecord {
            topic: Some(at.0.clone()),
            partition: Some(at.1),
            offset: Some(offset),
            value: Some(vec![0xff; 300]),
            ..KafkaRecord::default()
        }))
    }

    fn keep(&self, letter: &DeadLetter) -> Result<(), Obstacle> {
        self.borrow_mut().letters.push(letter.clone());
        Ok(())
    }

    fn alter(
        &self,
        _: &str,
        commits: &BTreeMap<Partition, Commit>,
        until: Millis,
    ) -> Result<(), Obstacle> {
        let mut model = self.borrow_mut();
        if model.members > 0 || model.now >= until {
            return Err(Temporary("the commit was not taken".into()));
        }
        let limit = model.fails_after.take();
        model.commits.extend(commits.clone().into_iter().take(limit.unwrap_or(usize::MAX)));
        limit.map_or(Ok(()), |_| Err(Temporary("the broker did not answer".into())))
    }
}
