//! A queue as a service declares it, and the checked plan from which its consumers are made.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rdkafka::ClientConfig;

use super::Record;
use crate::events::{GroupName, Invalid, QueueName, QueueSpec, ServiceName};
use crate::kafka::Cluster;

/// Why a handler failed. `?` turns any error, and `.into()` any text, into one.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// Runs a handler to its end on the calling thread, which the waker must unpark.
type Handler = Box<dyn Fn(&Record<'_>, &Waker) -> Result<(), HandlerError> + Send + Sync>;

/// A pool of consumers with one handler: what Weir pauses and scales.
#[must_use]
pub struct Queue {
    name: String,
    group: Option<String>,
    topics: Vec<String>,
    consumers: u32,
    backoff: (Duration, Duration),
    properties: BTreeMap<String, String>,
    handler: Handler,
}

impl Queue {
    /// A queue that gives each record of `topics` to `handler`, at least once and in the order of
    /// its partition. A record whose handler fails or panics is tried again until it succeeds.
    ///
    /// Each consumer runs one handler at a time, on a thread of its own that has the context of
    /// the tokio runtime.
    pub fn new(
        name: impl Into<String>,
        topics: impl IntoIterator<Item = impl Into<String>>,
        handler: impl AsyncFn(&Record<'_>) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        let handler: Handler = Box::new(move |record, waker| {
            let mut work = pin!(handler(record));
            loop {
                match work.as_mut().poll(&mut Context::from_waker(waker)) {
                    Poll::Ready(result) => return result,
                    Poll::Pending => std::thread::park(),
                }
            }
        });
        Self {
            name: name.into(),
            group: None,
            topics: topics.into_iter().map(Into::into).collect(),
            consumers: 1,
            backoff: (Duration::from_millis(100), Duration::from_secs(10)),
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

    /// A librdkafka property for this queue's consumers. It beats the client's.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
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
        let name: QueueName = self.name.parse().map_err(at)?;
        let group = self.group.unwrap_or_else(|| format!("{service}.{name}"));
        let mut cluster = cluster.clone();
        cluster.properties.extend(self.properties);
        Ok(Plan {
            group: group.parse().map_err(|invalid: Invalid| at(invalid.at("group")))?,
            name,
            topics: self.topics,
            consumers: self.consumers,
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

    pub fn handle(&self, record: &Record<'_>, waker: &Waker) -> Result<(), HandlerError> {
        catch_unwind(AssertUnwindSafe(|| (self.handler)(record, waker)))
            .unwrap_or_else(|_| Err("the handler panicked".into()))
    }

    /// How long a record waits after it has failed so many times.
    pub fn backoff(&self, failures: u32) -> Duration {
        let (first, longest) = self.backoff;
        first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest)
    }
}
