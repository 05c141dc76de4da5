//! What all parts of one running copy share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::error::KafkaResult;
use rdkafka::producer::future_producer::Delivery;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::clock::Clock;
use super::ticker::Mark;
use crate::codec::{Registry, RegistryOptions};
use crate::config::Config;
use crate::domain::journal::{Entry, encode};
use crate::domain::policy::Policy;
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::kafka::topics::{self, Shards, TopicOptions};
use crate::kafka::{Cluster, Inspector, Logged};
use crate::store::Views;
use crate::trouble::Trouble;

pub struct Options {
    pub cluster: Cluster,
    pub redis_url: String,
    pub prefix: String,
    pub topics: TopicOptions,
    pub registry: RegistryOptions,
    pub policies: Vec<Arc<dyn Policy>>,
}

pub struct Context {
    pub options: Options,
    pub clock: Clock,
    pub started_at: Millis,
    pub stop: CancellationToken,
    pub kafka: Trouble,
    pub views: Arc<Views>,
    pub(super) registry: Arc<Registry>,
    /// Known once the topics are there.
    pub shards: OnceLock<Shards>,
    /// Whether every bootstrap and advertised address is on loopback. It is known with `shards`.
    pub(super) is_kafka_on_loopback: OnceLock<bool>,
    /// Whether this node's file holds the configuration in force. Its ticks tell the other nodes.
    pub(super) has_config_in_force: AtomicBool,
    /// This copy's config file, if it has one.
    pub file: watch::Sender<Option<Config>>,
    pub(super) journaled: watch::Sender<Option<Arc<Settings>>>,
    pub(super) mark: watch::Sender<Option<Arc<Mark>>>,
    pub(super) inspector: Inspector,
    pub tokio: tokio::runtime::Handle,
    /// For all that is written outside a transaction.
    producer: Mutex<FutureProducer<Logged>>,
    fatal: Mutex<Option<anyhow::Error>>,
}

impl Context {
    pub fn new(options: Options, file: Option<Config>) -> Result<Arc<Self>> {
        let clock = Clock::default();
        Ok(Arc::new(Self {
            producer: Mutex::new(new_producer(&options.cluster)?),
            inspector: Inspector::new(&options.cluster)?,
            kafka: Trouble::new(format!("Kafka at {}", options.cluster.brokers)),
            views: Views::new(&options.redis_url, &options.prefix)?,
            registry: Registry::new(
                &options.registry,
                &options.prefix,
                tokio::runtime::Handle::current(),
            )?,
            shards: OnceLock::new(),
            is_kafka_on_loopback: OnceLock::new(),
            has_config_in_force: AtomicBool::new(false),
            started_at: clock.now(),
            clock,
            stop: CancellationToken::new(),
            file: watch::Sender::new(file),
            journaled: watch::Sender::new(None),
            mark: watch::Sender::new(None),
            tokio: tokio::runtime::Handle::current(),
            fatal: Mutex::new(None),
            options,
        }))
    }

    pub fn topic(&self, topic: Topic) -> String {
        topic.name(&self.options.prefix)
    }

    /// The settings that all copies go by, once they have been read.
    pub fn settings(&self) -> Option<Arc<Settings>> {
        self.journaled.borrow().clone()
    }

    /// Creates a service's own control topic, unless it exists.
    pub async fn create_service_control(&self, topic: &str) -> Result<()> {
        let Options { cluster, topics, .. } = &self.options;
        topics::create_service_control(cluster, &self.inspector, topics, topic).await
    }

    /// Resolves once Kafka has the record.
    pub async fn produce(
        &self,
        topic: Topic,
        key: Option<&str>,
        value: &[u8],
    ) -> KafkaResult<Delivery> {
        let topic = self.topic(topic);
        let record = FutureRecord { key, ..FutureRecord::to(&topic).payload(value) };
        self.producer().send(record, Duration::ZERO).await.map_err(|(error, _)| error)
    }

    /// Resolves once Kafka has a tombstone for the key.
    pub(super) async fn delete(&self, topic: Topic, partition: i32, key: &str) -> KafkaResult<()> {
        let topic = self.topic(topic);
        let record = FutureRecord::<_, ()>::to(&topic).partition(partition).key(key);
        self.producer().send(record, Duration::ZERO).await.map(drop).map_err(|(error, _)| error)
    }

    /// Resolves once Kafka has the entries.
    pub async fn journal_deliveries(&self, shard: i32, entries: &[Entry]) -> KafkaResult<()> {
        let (topic, value) = (self.topic(Topic::DeliveryJournal), encode(&entries));
        let record = FutureRecord::<(), _>::to(&topic).partition(shard).payload(&value);
        self.producer().send(record, Duration::ZERO).await.map(drop).map_err(|(error, _)| error)
    }

    /// Journals a latest value, without waiting. It is repeated, so one that is lost does no harm.
    pub(super) fn tell(&self, journal: Topic, shard: i32, entry: Entry) {
        let (topic, value) = (self.topic(journal), encode(&[entry]));
        if let Err((error, _)) = self
            .producer()
            .send_result(FutureRecord::<(), _>::to(&topic).partition(shard).payload(&value))
        {
            tracing::debug!(%error, "an observation was not journaled");
        }
    }

    fn producer(&self) -> FutureProducer<Logged> {
        self.producer.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// An idempotent producer that was refused its id, or has lost track of its records, never
    /// writes again, so a new one takes its place.
    pub(super) fn mend_producer(&self) -> KafkaResult<()> {
        let old = self.producer();
        if let Some((_, cause)) = old.client().fatal_error() {
            self.kafka.failed(format_args!("cannot write: {cause}"));
            let new = new_producer(&self.options.cluster)?;
            *self.producer.lock().unwrap_or_else(PoisonError::into_inner) = new;
        }
        Ok(())
    }

    /// Ends the process, for a fault that no retry can mend.
    pub(super) fn fail(&self, error: anyhow::Error) {
        self.fatal.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        self.stop.cancel();
    }

    pub fn outcome(&self) -> Result<()> {
        self.fatal.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    /// Sleeps, and says whether to go on.
    pub(super) fn rest(&self, time: Duration) -> bool {
        self.tokio
            .block_on(async { tokio::time::timeout(time, self.stop.cancelled()).await.is_err() })
    }

    /// Starts a thread that the process cannot do without.
    pub(super) fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) -> Result<()> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let (context, label) = (self.clone(), name.to_owned());
        Ok(std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&context)));
            if let Err(error) =
                outcome.unwrap_or_else(|_| Err(anyhow!("the {label} thread panicked")))
            {
                context.fail(error);
            }
        })?)
    }
}

fn new_producer(cluster: &Cluster) -> KafkaResult<FutureProducer<Logged>> {
    let defaults = [
        ("message.timeout.ms", "5000"),
        ("compression.type", "lz4"),
        ("queue.buffering.max.kbytes", "65536"),
    ];
    cluster
        .producer("weir", &defaults)
        .set("message.max.bytes", "8388608")
        .create_with_context(Logged)
}
