//! A queue as the service declares it, and the validated configuration of its consumers.

use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;
use tokio::sync::{Mutex, MutexGuard};

use super::executor::Executor;
use super::failure::{Failure, HandlerError};
use super::record::Record;
use crate::events::{
    DeadLetter, DependencyName, GroupName, Invalid, QueueName, QueueSpec, ServiceName,
};
use crate::kafka::Cluster;

/// The longest that a failed record waits in its place before it is tried again.
pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(3_600);

type Handler = Box<dyn Fn(&Record<'_>, &Executor) -> Result<(), Failure> + Send + Sync>;

/// A pool of consumers with one handler. Weir pauses and scales a queue as a whole.
#[must_use]
pub struct Queue {
    name: String,
    group: Option<String>,
    topics: Vec<String>,
    consumers: u32,
    backoff: (Duration, Duration),
    tries: Option<u32>,
    target: Option<String>,
    /// Whether Weir's retries of this queue's records go to `handler`.
    runs_retries: bool,
    properties: Vec<(String, String)>,
    handler: Handler,
}

impl Queue {
    /// Creates a queue that passes each record of `topics` to `handler`, at least once and in the
    /// order of its partition. A record whose handler fails or panics is tried again until it
    /// succeeds, unless [`dead_letter_after`](Self::dead_letter_after) is set.
    ///
    /// Each consumer runs one handler at a time, on a thread of its own that has the context of
    /// the tokio runtime.
    pub fn new(
        name: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
        handler: impl AsyncFn(&Record<'_>) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        let handler: Handler =
            Box::new(move |record, executor| executor.run_handler(&handler, record));
        Self {
            name: name.into(),
            group: None,
            topics: topics.into_iter().map(Into::into).collect(),
            consumers: 1,
            backoff: (Duration::from_millis(100), Duration::from_secs(10)),
            tries: None,
            target: None,
            runs_retries: true,
            properties: Vec::new(),
            handler,
        }
    }

    /// Sets the consumer group. The default is `SERVICE.QUEUE`.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Sets how many consumers this instance runs while Weir does not scale the queue. The default
    /// is 1.
    pub fn consumers(mut self, count: u32) -> Self {
        self.consumers = count;
        self
    }

    /// Sets the wait before a failed record is tried again, which doubles from `first` up to
    /// `longest`. The defaults are 100 ms and 10 s, and the maximum is an hour.
    pub fn retry_backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = (first, longest);
        self
    }

    /// Hands a record to Weir as a dead letter once its handler has failed `tries` times. The
    /// partition continues as soon as Kafka has the letter, so later records overtake it. A
    /// failure that is marked as an [outage](Failure::outage) does not count.
    pub fn dead_letter_after(mut self, tries: u32) -> Self {
        self.tries = Some(tries);
        self
    }

    /// Names the dependency that the handler calls. While Weir sees it down, the queue's dead
    /// letters are not retried.
    pub fn target(mut self, name: impl Into<String>) -> Self {
        self.target = Some(name.into());
        self
    }

    /// Sends Weir's retries of this queue's records to the handler of
    /// [`Builder::on_retry`](super::Builder::on_retry), in place of the queue's own.
    pub fn use_retry_handler(mut self) -> Self {
        self.runs_retries = false;
        self
    }

    /// Sets a librdkafka property for this queue's consumers. It takes precedence over the
    /// client's.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.push((key.into(), value.into()));
        self
    }

    /// Replaces the topics. The queue of outcomes learns its topic only once the prefix is known.
    pub(super) fn with_topic(self, topic: String) -> Self {
        Self { topics: vec![topic], ..self }
    }

    /// Validates the queue, and fills in its defaults.
    pub(super) fn resolve(
        self,
        service: &ServiceName,
        cluster: &Cluster,
    ) -> Result<QueueConfig, Invalid> {
        let at = |invalid: Invalid| invalid.at(&format!("queue {:?}", self.name));
        if self.topics.is_empty() {
            return Err(at(Invalid::new("it has no topic; name at least one")));
        }
        let (first, longest) = self.backoff;
        if first.is_zero() || first > longest || longest > MAX_BACKOFF {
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
        self.properties.iter().for_each(|(key, value)| cluster.set(key, value));
        cluster.refuse_java_properties().map_err(at)?;
        Ok(QueueConfig {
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
            turn: Mutex::new(()),
        })
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({:?}, {:?})", self.name, self.topics)
    }
}

pub(super) struct QueueConfig {
    pub name: QueueName,
    pub group: GroupName,
    pub topics: Vec<String>,
    pub consumers: u32,
    /// The number of failures after which a record is dead-lettered.
    pub tries: Option<u32>,
    pub target: Option<DependencyName>,
    /// Whether Weir's retries of this queue's records go to `handler`.
    runs_retries: bool,
    /// The first and the longest wait before a failed record is tried again.
    backoff: (Duration, Duration),
    cluster: Cluster,
    handler: Handler,
    /// This lock is fair, so neither the consumer nor Weir's retries wait for long.
    turn: Mutex<()>,
}

impl QueueConfig {
    /// Returns the queue's entry in the instance's registration.
    pub fn spec(&self) -> QueueSpec {
        QueueSpec {
            group: Some(self.group.clone()),
            topics: self.topics.clone(),
            consumers: Some(self.consumers),
            ..QueueSpec::new(self.name.clone())
        }
    }

    /// Returns the settings for one Kafka client of this queue. `suffix` tells it apart from the
    /// queue's other clients on this instance.
    pub fn client_config(&self, instance: &str, suffix: &str) -> ClientConfig {
        let defaults = [
            // librdkafka would take five minutes to notice a new topic or partition.
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "10000"),
            // A partition that moves is idle until each member's next heartbeat.
            ("heartbeat.interval.ms", "500"),
        ];
        let client_id = format!("{instance}-{}-{suffix}", self.name);
        let mut config = self.cluster.service_consumer(&client_id, &defaults);
        config.set("group.id", self.group.as_str());
        // Consumers that shared a static id would fence each other.
        if let Some(id) = self.cluster.properties.get("group.instance.id") {
            config.set("group.instance.id", format!("{id}-{suffix}"));
        }
        config
    }

    /// Returns whether the consumers use the classic group protocol, and have no static id.
    pub fn is_dynamic_classic_member(&self) -> bool {
        let properties = &self.cluster.properties;
        properties.get("group.protocol").is_none_or(|protocol| protocol != "consumer")
            && !properties.contains_key("group.instance.id")
    }

    /// Returns whether the handler may count on getting one record at a time, because the queue is
    /// declared with one consumer. That consumer and Weir's retries then take turns.
    pub fn is_serial(&self) -> bool {
        self.consumers <= 1
    }

    /// Waits for the turn at a serial queue's handler, or returns `None` at the executor's deadline.
    pub fn take_turn(&self, executor: &Executor) -> Option<MutexGuard<'_, ()>> {
        self.turn.try_lock().ok().or_else(|| executor.block_on(self.turn.lock()))
    }

    pub fn handle(&self, record: &Record<'_>, executor: &Executor) -> Result<(), Failure> {
        (self.handler)(record, executor)
    }

    /// Returns whether a dead letter names this queue, or names no queue and holds a record that
    /// this queue reads.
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

    /// Returns whether this queue's handler is the one to retry the letter.
    pub fn handles_retry_of(&self, letter: &DeadLetter) -> bool {
        self.runs_retries && letter.record.is_some() && self.owns(letter)
    }

    /// Returns how long a record waits after the given number of failures.
    pub fn backoff(&self, failures: u32) -> Duration {
        let (first, longest) = self.backoff;
        first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest)
    }
}
