//! A queue as a service declares it, and the checked plan from which its consumers are made.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;

use super::waiter::Waiter;
use super::{Failure, Record};
use crate::events::{
    DeadLetter, DependencyName, GroupName, Invalid, QueueName, QueueSpec, ServiceName,
};
use crate::kafka::Cluster;

/// Why a handler failed. `?` turns any error, and `.into()` any text, into one.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

type Handler = Box<dyn Fn(&Record<'_>, &Waiter) -> Result<(), Failure> + Send + Sync>;

/// A pool of consumers with one handler: what Weir pauses and scales.
#[must_use]
pub struct Queue {
    name: String,
    group: Option<String>,
    topics: Vec<String>,
    consumers: u32,
    backoff: (Duration, Duration),
    tries: Option<u32>,
    target: Option<String>,
    runs_retries: bool,
    properties: BTreeMap<String, String>,
    handler: Handler,
}

impl Queue {
    /// A queue that gives each record of `topics` to `handler`, at least once and in the order of
    /// its partition. A record whose handler fails or panics is tried again until it succeeds,
    /// unless [`dead_letter_after`](Self::dead_letter_after) says otherwise.
    ///
    /// Each consumer runs one handler at a time, on a thread of its own that has the context of
    /// the tokio runtime.
    pub fn new(
        name: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
        handler: impl AsyncFn(&Record<'_>) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        let handler: Handler = Box::new(move |record, waiter| waiter.handle(&handler, record));
        Self {
            name: name.into(),
            group: None,
            topics: topics.into_iter().map(Into::into).collect(),
            consumers: 1,
            backoff: (Duration::from_millis(100), Duration::from_secs(10)),
            tries: None,
            target: None,
            runs_retries: true,
            properties: BTreeMap::new(),
            handler,
        }
    }

    /// The consumer group; `SERVICE.QUEUE` unless given.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// How many consumers this instance runs while Weir does not scale it; 1 unless given.
    pub fn consumers(mut self, count: u32) -> Self {
        self.consumers = count;
        self
    }

    /// The wait before a failed record is tried again, which doubles from `first` up to
    /// `longest`; 100 ms and 10 s unless given, and at most an hour.
    pub fn retry_backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = (first, longest);
        self
    }

    /// Hands a record to Weir as a dead letter once its handler has failed so many times. Its
    /// partition goes on as soon as Kafka has the letter, so later records overtake it.
    pub fn dead_letter_after(mut self, tries: u32) -> Self {
        self.tries = Some(tries);
        self
    }

    /// What the handler calls. While Weir sees a dependency of this name down, the queue's dead
    /// letters wait.
    pub fn target(mut self, name: impl Into<String>) -> Self {
        self.target = Some(name.into());
        self
    }

    /// Has Weir's retries of this queue's records go to the handler of
    /// [`Builder::on_retry`](super::Builder::on_retry), and not to the queue's own.
    pub fn use_retry_handler(mut self) -> Self {
        self.runs_retries = false;
        self
    }

    /// A librdkafka property for this queue's consumers. It beats the client's.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
    }

    pub(super) fn reading(self, topic: String) -> Self {
        Self { topics: vec![topic], ..self }
    }

    pub(super) fn plan(self, service: &ServiceName, cluster: &Cluster) -> Result<Plan, Invalid> {
        let at = |invalid: Invalid| invalid.at(&format!("queue {:?}", self.name));
        if self.topics.is_empty() {
            return Err(at(Invalid::new("it has no topic; name at least one")));
        }
        let (first, longest) = self.backoff;
        if first.is_zero() || first > longest || longest > Duration::from_secs(3_600) {
            return Err(at(Invalid::new("retry_backoff needs 0 < first <= longest <= 1 hour")));
        }
        if self.tries == Some(0) {
            return Err(at(Invalid::new("dead_letter_after needs at least 1 try")));
        }
        let target = self.target.as_deref().map(str::parse).transpose();
        let target = target.map_err(|invalid: Invalid| at(invalid.at("target")))?;
        let name: QueueName = self.name.parse().map_err(at)?;
        let group = self.group.unwrap_or_else(|| format!("{service}.{name}"));
        let mut cluster = cluster.clone();
        cluster.properties.extend(self.properties);
        Ok(Plan {
            group: group.parse().map_err(|invalid: Invalid| at(invalid.at("group")))?,
            name,
            topics: self.topics,
            consumers: self.consumers,
            tries: self.tries,
            target,
            runs_retries: self.runs_retries,
            backoff: self.backoff,
            cluster,
            handler: self.handler,
        })
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({:?}, {:?})", self.name, self.topics)
    }
}

pub(super) struct Plan {
    pub name: QueueName,
    pub group: GroupName,
    pub topics: Vec<String>,
    pub consumers: u32,
    /// After so many failures a record is dead-lettered.
    pub tries: Option<u32>,
    pub target: Option<DependencyName>,
    runs_retries: bool,
    backoff: (Duration, Duration),
    cluster: Cluster,
    handler: Handler,
}

impl Plan {
    pub fn spec(&self) -> QueueSpec {
        QueueSpec {
            name: self.name.clone(),
            group: Some(self.group.clone()),
            topics: self.topics.clone(),
            consumers: Some(self.consumers),
        }
    }

    /// Settings for the consumer that `seat` tells from the others of this queue and instance.
    pub fn config(&self, instance: &str, seat: &str) -> ClientConfig {
        let property = |key: &str| self.cluster.properties.get(key);
        // librdkafka would take five minutes to notice a new topic or partition.
        let mut defaults = vec![("topic.metadata.refresh.interval.ms", "10000")];
        // In a KIP-848 group the broker decides these, and librdkafka refuses them.
        if property("group.protocol").is_none_or(|protocol| protocol != "consumer") {
            defaults.extend([
                ("partition.assignment.strategy", "cooperative-sticky"),
                ("session.timeout.ms", "10000"),
                ("heartbeat.interval.ms", "1000"),
            ]);
        }
        let client_id = format!("{instance}-{}-{seat}", self.name);
        let mut config = self.cluster.consumer(&client_id, &defaults);
        config.set("group.id", self.group.as_str());
        // Consumers that shared a static id would fence each other.
        if let Some(id) = property("group.instance.id") {
            config.set("group.instance.id", format!("{id}-{seat}"));
        }
        config
    }

    pub fn handle(&self, record: &Record<'_>, waiter: &Waiter) -> Result<(), Failure> {
        (self.handler)(record, waiter)
    }

    /// Whether the letter names this queue, or names none and holds a record that it reads.
    pub fn owns(&self, letter: &DeadLetter) -> bool {
        match (&letter.queue, &letter.record) {
            (Some(queue), _) => *queue == self.name,
            (None, Some(record)) => {
                record.topic.as_ref().is_some_and(|topic| self.topics.contains(topic))
                    && record.group.as_ref().is_none_or(|group| group == self.group.as_str())
            }
            (None, None) => false,
        }
    }

    /// Whether the letter holds one of this queue's records, and is its handler's to retry.
    pub fn retries(&self, letter: &DeadLetter) -> bool {
        self.runs_retries && letter.record.is_some() && self.owns(letter)
    }

    /// How long a record waits after it has failed so many times.
    pub fn backoff(&self, failures: u32) -> Duration {
        let (first, longest) = self.backoff;
        first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest)
    }
}
