//! A running lag poller, and a topic and consumer group for it to watch.
//!
//! The poller reports *samples*, the offsets that it has read. `Lag` turns them into each group's
//! *measurements*, such as its lag and status.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::watch;

use crate::domain::lag::{Lag, LagSample, LagSettings, LagTargets, PauseRequest};
use crate::events::{GroupLag, GroupName, Millis, Span};
use crate::kafka::Cluster;
use weir_testkit::kafka::{Sender, brokers, config, create_topic};
use weir_testkit::{TIMEOUT, now_ms, unique, wait_until};

/// The `lag.window` of these tests, over which a group's status is judged.
pub const WINDOW: Millis = 1_000;

pub fn quick_settings() -> LagSettings {
    let (interval, window) = (Span::from_millis(100), Span::from_millis(WINDOW));
    LagSettings { interval, window: Some(window), ..LagSettings::default() }
}

/// Returns the poller's input for watching the groups whose names match `pattern`.
pub fn by_pattern(pattern: String) -> LagTargets {
    LagTargets {
        settings: LagSettings { groups: Some(vec![pattern]), ..quick_settings() },
        ..LagTargets::default()
    }
}

pub struct RunningPoller {
    pub targets: watch::Sender<LagTargets>,
    pub samples: mpsc::Receiver<LagSample>,
    pub poller: JoinHandle<()>,
    pub lag: Lag,
    /// Whether samples are applied as if the instances had confirmed a pause of every topic.
    pub paused: bool,
}

impl RunningPoller {
    pub fn new(targets: LagTargets) -> Self {
        Self::on(brokers(), "weir", targets)
    }

    pub fn on(brokers: String, prefix: &str, targets: LagTargets) -> Self {
        let (cluster, prefix) = (Cluster { brokers, ..Cluster::default() }, prefix.to_owned());
        let (targets, receiver) = watch::channel(targets);
        let (report, samples) = mpsc::channel();
        let poller = std::thread::spawn(move || {
            let report = |sample| drop(report.send(sample));
            // `drop` discards the reports of limits that the poller has met.
            super::super::run(&cluster, &prefix, receiver, now_ms, report, drop);
        });
        Self { targets, samples, poller, lag: Lag::default(), paused: false }
    }

    /// Applies the next sample, by way of its JSON, as if it had passed through Kafka.
    pub fn step(&mut self) -> LagSample {
        let sample = self.samples.recv_timeout(TIMEOUT).expect("a sample");
        let stored = serde_json::from_slice(&serde_json::to_vec(&sample).unwrap()).unwrap();
        let request = if self.paused { PauseRequest::Confirmed } else { PauseRequest::None };
        // The last two closures say: no throttle, and no reason from an instance for a wait.
        self.lag.apply(
            &self.targets.borrow().settings,
            stored,
            &|_, _| request,
            &|_, _| None,
            &|_, _| Default::default(),
            sample.at,
        );
        sample
    }

    /// Applies samples until `check` passes on the lag of all groups.
    #[track_caller]
    pub fn until_all(&mut self, check: impl Fn(&Lag) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !check(&self.lag) {
            let sample = self.step();
            assert!(Instant::now() < deadline, "timed out at {sample:?}");
        }
    }

    /// Returns the next complete measurements that pass `check`.
    #[track_caller]
    pub fn until(&mut self, group: &str, check: impl Fn(&GroupLag) -> bool) -> Arc<GroupLag> {
        self.until_any(group, |measured| is_complete(measured) && check(measured))
    }

    /// Returns the first complete measurements that are taken after this call.
    #[track_caller]
    pub fn fresh(&mut self, group: &str) -> Arc<GroupLag> {
        let since = now_ms();
        self.until(group, |measured| measured.at > since)
    }

    /// Waits like [`until`](Self::until), but accepts incomplete measurements too.
    #[track_caller]
    pub fn until_any(&mut self, group: &str, check: impl Fn(&GroupLag) -> bool) -> Arc<GroupLag> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            self.step();
            let measured = self.lag.group(group);
            if let Some(measured) = measured.filter(|measured| check(measured)) {
                return measured.clone();
            }
            assert!(Instant::now() < deadline, "timed out at {measured:#?}");
        }
    }

    /// Checks all complete measurements for two windows, which is long enough for any status to
    /// appear.
    #[track_caller]
    pub fn throughout(&mut self, group: &str, check: impl Fn(&GroupLag) -> bool) {
        let end = now_ms() + 2 * WINDOW;
        loop {
            let measured = self.until(group, |_| true);
            assert!(check(&measured), "{measured:#?}");
            if measured.at >= end {
                return;
            }
        }
    }

    pub fn stop(self) {
        drop(self.targets);
        wait_until("the poller to return", || self.poller.is_finished());
        self.poller.join().unwrap();
    }
}

/// Returns whether the broker answered every request behind these measurements in time. A busy
/// broker may not.
fn is_complete(measured: &GroupLag) -> bool {
    !measured.partial && measured.members.is_some()
}

/// A new topic, and the name of a consumer group for it.
pub struct Queue {
    pub group: GroupName,
    pub topic: String,
    sender: Sender,
}

impl Queue {
    pub fn new(partitions: i32) -> Self {
        Self::with(partitions, &[])
    }

    pub fn with(partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = unique("lag");
        create_topic(&topic, partitions, settings);
        Self { group: unique("lagging").parse().unwrap(), topic, sender: Sender::new() }
    }

    /// Replaces the producer with one that has no cached metadata for the topic.
    pub fn reconnected(self) -> Self {
        Self { sender: Sender::new(), ..self }
    }

    pub fn targets(&self) -> LagTargets {
        let queues = [(self.group.clone(), [self.topic.clone()].into())].into();
        LagTargets { settings: quick_settings(), queues, ..LagTargets::default() }
    }

    pub fn watch(&self) -> RunningPoller {
        RunningPoller::new(self.targets())
    }

    pub fn produce(&self, partition: i32, count: usize) {
        self.produce_at(partition, count, now_ms());
    }

    pub fn produce_at(&self, partition: i32, count: usize, timestamp: Millis) {
        let record = || FutureRecord::to(&self.topic).payload(&b"work"[..]);
        self.sender
            .send_all((0..count).map(|_| record().partition(partition).timestamp(timestamp)));
    }

    /// Writes to partition 0 in a transaction, and leaves that open.
    pub fn begin(&self, count: usize) -> BaseProducer {
        let producer: BaseProducer =
            config().set("transactional.id", unique("txn")).create().unwrap();
        producer.init_transactions(TIMEOUT).unwrap();
        producer.begin_transaction().unwrap();
        for _ in 0..count {
            producer
                .send(BaseRecord::<(), _>::to(&self.topic).partition(0).payload("work"))
                .unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
        producer
    }

    /// Returns a consumer that commits without joining the group.
    pub fn standalone_consumer(&self) -> BaseConsumer {
        standalone_consumer(&self.group)
    }

    /// Returns a member that is assigned every partition, and commits only when told to.
    pub fn member(&self) -> BaseConsumer {
        let member = self.subscriber("classic");
        wait_until("an assignment", || has_assignment(&member));
        member
    }

    /// Returns a consumer that has subscribed with the `group.protocol` given, and may not have
    /// joined yet.
    pub fn subscriber(&self, protocol: &str) -> BaseConsumer {
        let mut config = config();
        config.set("group.id", self.group.as_str()).set("group.protocol", protocol);
        let member: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
        member.subscribe(&[&self.topic]).unwrap();
        member
    }

    /// Commits one offset for each partition from 0 on.
    pub fn commit(&self, consumer: &BaseConsumer, offsets: &[i64]) {
        commit(consumer, &self.topic, offsets);
    }
}

pub fn has_assignment(member: &BaseConsumer) -> bool {
    member.poll(Duration::from_millis(10));
    member.assignment().unwrap().count() > 0
}

pub fn standalone_consumer(group: &str) -> BaseConsumer {
    config().set("group.id", group).set("enable.auto.commit", "false").create().unwrap()
}

pub fn commit(consumer: &BaseConsumer, topic: &str, offsets: &[i64]) {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets.iter().enumerate() {
        list.add_partition_offset(topic, partition as i32, Offset::Offset(*offset)).unwrap();
    }
    wait_until("a commit", || consumer.commit(&list, CommitMode::Sync).is_ok());
}
