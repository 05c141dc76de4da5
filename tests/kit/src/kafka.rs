//! Plain Kafka clients for the broker that `dev/stack` runs and all tests share.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::{Client, ClientContext, DefaultClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::json::includes;
use crate::{TIMEOUT, stack_variable, unique, wait_for, wait_until};

pub fn brokers() -> String {
    stack_variable("WEIR_BROKERS")
}

pub fn config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers());
    config
}

/// Runs a future to its end, from a test that is not async.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

pub fn admin() -> AdminClient<DefaultClientContext> {
    config().create().unwrap()
}

/// Returns the number of a topic's partitions, or 0 if it does not exist.
pub fn partition_count<C: ClientContext>(client: &Client<C>, topic: &str) -> i32 {
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT);
    metadata.map_or(0, |metadata| metadata.topics()[0].partitions().len() as i32)
}

/// Creates a topic and waits until each partition answers.
pub fn create_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) {
    let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
    let topic = settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
    let admin = admin();
    block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    for partition in 0..partitions {
        wait_for("a leader", || {
            admin.inner().fetch_watermarks(name, partition, Duration::from_secs(1)).ok()
        });
    }
}

/// Deletes a topic and waits until the broker knows that, which is later than the controller's answer.
pub fn delete_topic(name: &str) {
    let admin = admin();
    block_on(admin.delete_topics(&[name], &AdminOptions::new())).unwrap().remove(0).unwrap();
    wait_until("the topic to go", || {
        let metadata = admin.inner().fetch_metadata(Some(name), TIMEOUT);
        metadata.is_ok_and(|all| all.topics().iter().all(|topic| topic.partitions().is_empty()))
    });
}

/// Deletes a consumer group, which the broker refuses until its last member has left.
#[track_caller]
pub fn delete_group(name: &str) {
    let admin = admin();
    wait_until(&format!("the group {name} to be deleted"), || {
        block_on(admin.delete_groups(&[name], &AdminOptions::new())).unwrap()[0].is_ok()
    });
}

/// A producer whose methods wait until the broker has acknowledged the records.
pub struct Sender(pub FutureProducer);

impl Sender {
    pub fn new() -> Self {
        Self::to(&brokers())
    }

    pub fn to(brokers: &str) -> Self {
        Self(
            config()
                .set("bootstrap.servers", brokers)
                .set("linger.ms", "0")
                .set("enable.idempotence", "true")
                .create()
                .unwrap(),
        )
    }

    /// Sends a record without a key, as kcat does, and waits until the broker has it.
    pub fn send(&self, topic: &str, value: impl AsRef<[u8]>) {
        self.send_all([FutureRecord::to(topic).payload(value.as_ref())]);
    }

    pub fn send_all<'a>(&self, records: impl IntoIterator<Item = FutureRecord<'a, [u8], [u8]>>) {
        let sent: Vec<_> =
            records.into_iter().map(|record| self.0.send_result(record).unwrap()).collect();
        for delivery in block_on(futures_util::future::join_all(sent)) {
            delivery.unwrap().unwrap();
        }
    }
}

/// Reads every partition of a topic from its start, committed records only, as JSON.
pub struct Tail {
    topic: String,
    consumer: BaseConsumer,
    seen: Vec<Value>,
}

impl Tail {
    pub fn new(topic: &str) -> Self {
        let consumer: BaseConsumer = config()
            .set("group.id", unique("tail"))
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "100")
            .create()
            .unwrap();
        let count = wait_for(topic, || {
            Some(partition_count(consumer.client(), topic)).filter(|count| *count > 0)
        });
        let mut all = TopicPartitionList::new();
        for partition in 0..count {
            all.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&all).unwrap();
        Self { topic: topic.to_owned(), consumer, seen: Vec::new() }
    }

    /// Returns the records that have arrived so far. A tombstone is `null`.
    pub fn seen(&mut self) -> &[Value] {
        while self.receive(Duration::from_millis(5)) {}
        &self.seen
    }

    /// Takes the next record or error, and returns whether one came within `wait`.
    fn receive(&mut self, wait: Duration) -> bool {
        let polled = self.consumer.poll(wait);
        if let Some(Ok(record)) = &polled {
            self.seen.push(serde_json::from_slice(record.payload().unwrap_or(b"null")).unwrap());
        }
        polled.is_some()
    }

    /// Returns the records so far that include `pattern`. Their objects may have further fields,
    /// and `null` in the pattern matches an absent field.
    pub fn matching(&mut self, pattern: &Value) -> Vec<Value> {
        self.seen().iter().filter(|record| includes(record, pattern)).cloned().collect()
    }

    /// Returns every committed record up to the topic's current end. Use it to show that a record
    /// is absent.
    #[track_caller]
    pub fn all(&mut self) -> &[Value] {
        // A transaction that another topic shows as committed may still be open on this one.
        let uncommitted: BaseConsumer =
            config().set("isolation.level", "read_uncommitted").create().unwrap();
        for one in self.consumer.assignment().unwrap().elements() {
            let partition = one.partition();
            let (_, end) = uncommitted.fetch_watermarks(&self.topic, partition, TIMEOUT).unwrap();
            wait_until("the end of the topic", || {
                self.seen();
                let positions = self.consumer.position().unwrap();
                let next = positions.find_partition(&self.topic, partition).unwrap().offset();
                end == 0 || next.to_raw() >= Some(end)
            });
        }
        &self.seen
    }

    /// Counts the records of [`all`](Self::all) that include `pattern`.
    #[track_caller]
    pub fn count(&mut self, pattern: Value) -> usize {
        self.all().iter().filter(|record| includes(record, &pattern)).count()
    }

    /// Waits for the first record that includes `pattern`.
    #[track_caller]
    pub fn expect(&mut self, pattern: Value) -> Value {
        self.expect_many(1, pattern).remove(0)
    }

    /// Waits for `count` records that include `pattern`, and returns all that do. Records of
    /// different partitions come in any order.
    #[track_caller]
    pub fn expect_many(&mut self, count: usize, pattern: Value) -> Vec<Value> {
        let deadline = std::time::Instant::now() + TIMEOUT;
        while std::time::Instant::now() < deadline {
            let found = self.matching(&pattern);
            if found.len() >= count {
                return found;
            }
            self.receive(Duration::from_secs(1));
        }
        let last: Vec<_> = self.seen.iter().rev().take(20).rev().map(Value::to_string).collect();
        let (topic, last) = (&self.topic, last.join("\n"));
        panic!("not {count} of {pattern} on {topic}; its last records:\n{last}");
    }
}
