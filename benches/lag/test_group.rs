//! A topic, a consumer group, and consumers that commit what a scenario of the lag benchmark tells
//! them to.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use crate::harness::repeat::EverySecond;
use weir_testkit::groups::offset_list;
use weir_testkit::kafka::{Sender, config, create_topic};
use weir_testkit::{TIMEOUT, now_ms, wait_until};

pub fn sleep_seconds(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}

/// A topic and a group of the same name.
pub struct TestGroup {
    pub name: String,
    sender: Sender,
}

impl TestGroup {
    pub fn new(name: &str, partitions: i32) -> Self {
        create_topic(name, partitions, &[("retention.ms", "7200000")]);
        Self { name: name.to_owned(), sender: Sender::new() }
    }

    pub fn produce(&self, partition: i32, count: usize) {
        self.produce_aged(partition, count, 0);
    }

    /// Produces records whose timestamps are `hours` in the past. The topic's retention is two
    /// hours.
    pub fn produce_aged(&self, partition: i32, count: usize, hours: i64) {
        let record = || FutureRecord::to(&self.name).partition(partition).payload(&b"work"[..]);
        let timestamp = now_ms() - hours * 3_600_000;
        self.sender.send_all((0..count).map(|_| record().timestamp(timestamp)));
    }

    /// Writes to partition 0 in a transaction, and leaves that open.
    pub fn transaction(&self, count: usize) -> BaseProducer {
        let mut config = config();
        config.set("transactional.id", &self.name).set("transaction.timeout.ms", "300000");
        let producer: BaseProducer = config.create().unwrap();
        producer.init_transactions(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
        let record = || BaseRecord::<(), _>::to(&self.name).partition(0).payload("work");
        (0..count).for_each(|_| producer.send(record()).unwrap());
        producer.flush(TIMEOUT).unwrap();
        producer
    }

    /// Builds a list with one offset for each partition, from partition 0 on.
    pub fn offsets(&self, offsets: &[i64]) -> TopicPartitionList {
        offset_list(&self.name, offsets)
    }

    /// Adds `N` members, and waits until each has a partition. They never commit by themselves.
    pub fn join<const N: usize>(&self, protocol: &str) -> [BaseConsumer; N] {
        let mut config = config();
        config.set("group.id", &self.name).set("group.protocol", protocol);
        config.set("enable.auto.commit", "false");
        let members = [(); N].map(|()| config.create::<BaseConsumer>().unwrap());
        members.iter().for_each(|member| member.subscribe(&[&self.name]).unwrap());
        wait_until("assignments", || {
            let holders = members.iter().filter(|member| {
                member.poll(Duration::from_millis(10));
                member.assignment().unwrap().count() > 0
            });
            holders.count() == N
        });
        members
    }

    pub fn commit(&self, member: &BaseConsumer, offsets: &[i64]) {
        commit(member, &self.offsets(offsets));
    }

    /// Starts a member that advances by `pace` records a second on partition 0. Like the Java
    /// consumer, it commits on a timer even if its offset has not moved.
    pub fn worker(&self, from: i64, pace: i64) -> Worker {
        let ([member], mut list) = (self.join("classic"), self.offsets(&[from]));
        let offset = Arc::new(AtomicI64::new(from));
        let shared = offset.clone();
        let commits = EverySecond::start(move || {
            list.set_all_offsets(Offset::Offset(shared.fetch_add(pace, Ordering::SeqCst))).unwrap();
            commit(&member, &list);
        });
        Worker { offset, _commits: commits }
    }
}

fn commit(member: &BaseConsumer, list: &TopicPartitionList) {
    wait_until("a commit", || member.commit(list, CommitMode::Sync).is_ok());
}

/// A group member that commits every second, until it is dropped.
pub struct Worker {
    offset: Arc<AtomicI64>,
    _commits: EverySecond,
}

impl Worker {
    pub fn seek(&self, offset: i64) {
        self.offset.store(offset, Ordering::SeqCst);
    }
}
