//! The handles of one running node. The runtime's own threads share the whole [`Context`]; the
//! dispatchers (which deliver dead letters and alarms), the lag poller, the probes and the HTTP
//! server are each given only the handles that they use.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::codec::{Registry, RegistryOptions};
use crate::config::Config;
use crate::dispatch::{self, Credentials, WorkQueue};
use crate::domain::connect::ConnectWorker;
use crate::domain::delivery::{Receiver, Target};
use crate::domain::fleet::policy::Policy;
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::kafka::admin::PartitionOffsets;
use crate::kafka::topics::{self, Shards, TopicOptions};
use crate::kafka::{Clock, Cluster, KafkaHandle, Signal};
use crate::store::Store;

/// What a node is started with. None of it changes until a restart.
pub struct Options {
    pub cluster: Cluster,
    pub redis_url: String,
    pub prefix: String,
    pub topics: TopicOptions,
    pub registry: RegistryOptions,
    pub policies: Vec<Arc<dyn Policy>>,
    /// The patterns of the groups to watch while the configuration has no `lag.groups`.
    pub default_groups: Vec<String>,
    /// The URL of this node's console.
    pub console_url: String,
}

/// The offsets that the input topics held at one moment of the broker's clock. The topics in which
/// shards store their state and payloads are listed too, because they show which features are in use.
pub struct InputOffsets {
    /// Every record that the broker appended up to this time lies before its partition's end.
    pub at: Millis,
    /// Each partition, with its offsets unless it has no leader that answers.
    pub partitions: Vec<((Topic, i32), Option<PartitionOffsets>)>,
    /// The listed topics that do not exist.
    pub missing: Vec<Topic>,
}

pub struct Context {
    pub kafka: Arc<KafkaHandle>,
    /// The tables in Redis.
    pub store: Arc<Store>,
    /// The schema registry.
    pub registry: Arc<Registry>,
    pub clock: Arc<Clock>,
    pub started_at: Millis,
    /// Cancelled when the node is to shut down.
    pub stop: CancellationToken,
    /// How many *shards* there are: partitions of Weir's internal input topics, each with a state
    /// machine of its own. It is set once the topics exist.
    pub shards: Arc<OnceLock<Shards>>,
    /// This node's config file, if it has one. A reload replaces it.
    pub file: watch::Sender<Option<Config>>,
    /// Why the last reload was rejected, until one succeeds.
    pub reload_error: watch::Sender<Option<String>>,
    /// The settings that all nodes follow. They are `None` until the config topic has been read.
    pub settings_in_force: watch::Sender<Option<Arc<Settings>>>,
    pub(super) policies: Vec<Arc<dyn Policy>>,
    pub(super) default_groups: Vec<String>,
    pub(super) topic_options: TopicOptions,
    /// The URL of this node's console.
    pub console_url: String,
    /// The topics whose small segments let Kafka compact them soon. It is set before `shards`.
    pub(super) with_small_segments: OnceLock<BTreeSet<Topic>>,
    /// Whether every bootstrap and advertised address is on loopback. Only then may probes call
    /// loopback by default. It is set before `shards`.
    pub(super) is_kafka_on_loopback: OnceLock<bool>,
    /// Whether this node's config file matches `settings_in_force`. The node announces that on the
    /// `ticks` topic, which keeps a node that starts with an older file from rolling the others
    /// back.
    pub(super) has_config_in_force: AtomicBool,
    /// Whether `file` came by SIGHUP, which puts it in force even if it may be stale, and has not
    /// been acted on. It is read and written only under the lock of `file`.
    pub(super) is_file_forced: AtomicBool,
    /// The latest offsets of the input topics. A reader that has reached them knows that it has
    /// read everything up to their time.
    pub(super) input_offsets: watch::Sender<Option<Arc<InputOffsets>>>,
    /// The signals that are raised when `input_offsets` changes.
    tick_listeners: Mutex<Vec<Weak<Signal>>>,
    pub(super) tokio: tokio::runtime::Handle,
    /// The first error that made the node stop.
    fatal_error: Mutex<Option<anyhow::Error>>,
}

impl Context {
    /// Makes the clients without waiting for any server. It must be called within a Tokio runtime.
    pub fn new(options: Options, file: Option<Config>) -> Result<Arc<Self>> {
        let Options {
            cluster,
            redis_url,
            prefix,
            topics,
            registry,
            policies,
            default_groups,
            console_url,
        } = options;
        let (clock, tokio) = (Arc::<Clock>::default(), tokio::runtime::Handle::current());
        Ok(Arc::new(Self {
            kafka: Arc::new(KafkaHandle::new(cluster, prefix.clone())?),
            store: Store::new(&redis_url, &prefix)?,
            registry: Registry::new(&registry, &prefix, tokio.clone())?,
            started_at: clock.now(),
            clock,
            stop: CancellationToken::new(),
            shards: Arc::default(),
            file: watch::Sender::new(file),
            reload_error: watch::Sender::new(None),
            settings_in_force: watch::Sender::new(None),
            policies,
            default_groups,
            topic_options: topics,
            console_url,
            with_small_segments: OnceLock::new(),
            is_kafka_on_loopback: OnceLock::new(),
            has_config_in_force: AtomicBool::new(false),
            is_file_forced: AtomicBool::new(false),
            input_offsets: watch::Sender::new(None),
            tick_listeners: Mutex::default(),
            tokio,
            fatal_error: Mutex::new(None),
        }))
    }

    /// Returns the error that made the node stop, if one did.
    pub fn outcome(&self) -> Result<()> {
        self.fatal_error.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    /// Returns the full name of one of Weir's topics.
    pub(super) fn topic(&self, topic: Topic) -> String {
        self.kafka.topic(topic)
    }

    /// Returns the settings in force, or `None` if they have not been read yet.
    pub(super) fn settings(&self) -> Option<Arc<Settings>> {
        self.settings_in_force.borrow().clone()
    }

    /// Raises `signal` at each new listing of the inputs' offsets, for as long as it lives.
    pub(super) fn raise_at_ticks(&self, signal: &Arc<Signal>) {
        let mut listeners = self.tick_listeners.lock().unwrap_or_else(PoisonError::into_inner);
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(signal));
    }

    /// Replaces the listing of the inputs' offsets, and wakes the threads that follow it.
    pub(super) fn publish_input_offsets(&self, listed: InputOffsets) {
        self.input_offsets.send_replace(Some(Arc::new(listed)));
        let listeners = self.tick_listeners.lock().unwrap_or_else(PoisonError::into_inner);
        listeners.iter().filter_map(Weak::upgrade).for_each(|signal| signal.raise());
    }

    /// Returns the Kafka Connect workers of the settings in force. Credentials are never written to
    /// Kafka, and come from this node's config file where it lists the same URL.
    pub(super) fn connect_workers(&self) -> Vec<ConnectWorker> {
        let with_credentials = |shared: &ConnectWorker| {
            let file = self.file.borrow();
            let own = file.iter().flat_map(|file| &file.connect).find(|own| own.url == shared.url);
            ConnectWorker { dead_letters: shared.dead_letters, ..own.unwrap_or(shared).clone() }
        };
        self.settings().iter().flat_map(|it| &it.connect).map(with_credentials).collect()
    }

    /// Creates the topic on which one service gets its retry commands, unless it exists.
    pub(super) async fn create_service_control(&self, topic: &str) -> Result<()> {
        topics::create_service_control(&self.kafka.admin, &self.topic_options, topic).await
    }

    /// Opens the Redis queue of delivery attempts for a shard of dead letters or alarms. `epoch`
    /// grows with each owner of the shard.
    pub(super) fn open_work_queue(&self, shard: i32, epoch: i64) -> WorkQueue {
        WorkQueue::open(self.store.clone(), self.clock.clone(), shard, epoch, &self.tokio)
    }

    /// Returns the handles for the dispatchers. `shards` counts those of dead letters and alarms.
    pub(super) fn dispatch_handles(&self, shards: i32) -> dispatch::Handles {
        dispatch::Handles {
            kafka: self.kafka.clone(),
            store: self.store.clone(),
            clock: self.clock.clone(),
            settings_in_force: self.settings_in_force.subscribe(),
            credentials: Box::new(self.file.subscribe()),
            console_url: self.console_url.clone(),
            stop: self.stop.clone(),
            shards,
        }
    }

    /// Stops the node because of an error that no retry can fix.
    pub(super) fn fail(&self, error: anyhow::Error) {
        self.fatal_error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        self.stop.cancel();
    }

    /// Sleeps for `time` and returns true, or returns false as soon as the node is stopping.
    pub(super) fn sleep_unless_stopped(&self, time: Duration) -> bool {
        self.tokio
            .block_on(async { tokio::time::timeout(time, self.stop.cancelled()).await.is_err() })
    }

    /// Starts a thread that the node cannot do without: an error or a panic in it stops the node.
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

impl Credentials for watch::Receiver<Option<Config>> {
    fn target(&self, name: &str) -> Option<Target> {
        self.borrow().as_ref()?.letters.target.get(name).cloned()
    }

    fn receiver(&self, name: &str) -> Option<Receiver> {
        self.borrow().as_ref()?.alarms.receiver(name).cloned()
    }
}
