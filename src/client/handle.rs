//! A running client: its handle, and the task that sees it from start to shutdown.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::backlog::Meter;
use super::board::Board;
use super::commands::Commands;
use super::control::Follower;
use super::courier::Courier;
use super::report::Reporter;
use super::retries::{Retrier, RetryHandler};
use super::{Applied, Builder, Error, Obey, Timer, lock};
use crate::events::{
    DependencyStatus, InstanceStatus, Invalid, Metric, Registration, UncontrolledConsumer, limits,
};
use crate::kafka::Cluster;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a shutdown waits for the threads that only read.
const READERS_GRACE: Duration = Duration::from_secs(1);

/// The handle of a running client. Clones share it. Dropping the last one begins a shutdown, but
/// only [`shutdown`](Self::shutdown) waits for its end.
#[derive(Clone)]
#[must_use = "the client stops when its last handle is dropped"]
pub struct Client {
    reporter: Arc<Reporter>,
    stop: CancellationToken,
    stopped: CancellationToken,
    _stop_on_drop: Arc<DropGuard>,
}

impl Client {
    /// Begins to describe an instance of `service`.
    pub fn builder(service: impl Into<String>) -> Builder {
        Builder::new(service.into())
    }

    /// Says whether this instance takes work; true unless set. It does not stop the consumers.
    pub fn set_ready(&self, ready: bool) {
        if std::mem::replace(&mut lock(&self.reporter.facts).ready, ready) != ready {
            self.reporter.board.news.notify_one();
        }
    }

    /// Sets a number that rules can see. One that is not finite removes the gauge, so that rules
    /// see no data. A bad name, or a gauge past [`limits::GAUGES`], is logged and left out.
    pub fn set_gauge(&self, name: &str, value: f64) {
        let mut facts = lock(&self.reporter.facts);
        if !value.is_finite() {
            facts.gauges.remove(name.trim());
        } else if let Err(invalid) = put(&mut facts.gauges, name, value, limits::GAUGES) {
            tracing::warn!("the gauge {name:?} is left out: {invalid}");
        }
    }

    /// Says how a dependency looks from this instance. A bad name, or a dependency past
    /// [`limits::DEPENDENCIES`], is logged and left out.
    pub fn set_dependency(&self, name: &str, status: DependencyStatus) {
        let mut facts = lock(&self.reporter.facts);
        if let Err(invalid) = put(&mut facts.dependencies, name, status, limits::DEPENDENCIES) {
            tracing::warn!("the dependency {name:?} is left out: {invalid}");
        }
    }

    /// Starts timing a business event.
    pub fn timer(&self, event_type: impl Into<std::borrow::Cow<'static, str>>) -> Timer {
        Timer::start(self.clone(), event_type.into())
    }

    /// Sends a business metric, without waiting. One that is not valid, finds the buffer full or
    /// cannot be delivered in two minutes is dropped, counted and logged.
    pub fn report(&self, metric: &Metric) {
        self.reporter.metrics.send(metric);
    }

    /// How many business metrics have been dropped.
    pub fn dropped_metrics(&self) -> u64 {
        self.reporter.metrics.dropped()
    }

    /// What this instance is doing now.
    pub fn applied(&self) -> Applied {
        self.reporter.board.applied.borrow().clone()
    }

    /// Waits until `condition` holds, and gives the state of which it held. It is woken by each
    /// change, but may miss a state that is over at once.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Applied) -> bool) -> Applied {
        let mut changes = self.reporter.board.applied.subscribe();
        loop {
            // A copy, so that the caller's code cannot hold up the consumers.
            let applied = changes.borrow_and_update().clone();
            if condition(&applied) {
                return applied;
            }
            changes.changed().await.expect("this handle keeps the sender alive");
        }
    }

    /// Lets running handlers and retries finish, commits, leaves the groups and tells Weir. A
    /// handler that outlasts [`Builder::shutdown_timeout`] is left behind, and its record is not
    /// committed unless it succeeds before the process ends.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }

    pub(super) fn courier(&self) -> &Arc<Courier> {
        &self.reporter.board.courier
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Registration { service, instance, .. } = &self.reporter.registration;
        write!(f, "Client({service:?}, {instance:?})")
    }
}

fn put<K, V>(map: &mut BTreeMap<K, V>, name: &str, value: V, limit: usize) -> Result<(), Invalid>
where
    K: Ord + FromStr<Err = Invalid>,
{
    let name = name.parse()?;
    limits::at_most("names", map.len() + usize::from(!map.contains_key(&name)), limit)?;
    map.insert(name, value);
    Ok(())
}

/// Checked settings.
pub(super) struct Launch {
    pub board: Arc<Board>,
    pub registration: Registration,
    pub uncontrolled: Vec<UncontrolledConsumer>,
    pub heartbeat_interval: Duration,
    pub cluster: Cluster,
    pub prefix: String,
    pub obey: Obey,
    pub control_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub retry_handler: Option<RetryHandler>,
    pub retry_concurrency: u32,
    pub control_topic: Option<String>,
}

impl Launch {
    /// Blocks while it creates the Kafka clients.
    pub fn start(self) -> Result<Client, Error> {
        let Self { board, mut registration, heartbeat_interval: interval, cluster, prefix, .. } =
            self;
        let follower =
            Follower::new(board.clone(), &cluster, &prefix, self.obey, self.control_timeout);
        let reads_retries = self.obey != Obey::Never
            || self.retry_handler.is_some()
            || self.control_topic.is_some()
            || board.plans.iter().any(|plan| plan.tries.is_some());
        if reads_retries && self.control_topic.is_none() {
            registration.capabilities.push(Registration::RETRY_TOPIC.into());
        }
        if self.obey != Obey::Never {
            registration.capabilities.push(Registration::UNLISTED_SHARE.into());
        }
        let announce = CancellationToken::new();
        let commands =
            Commands::new(board.clone(), self.control_topic, &cluster, &prefix, announce.clone());
        let retrier = Retrier::new(board.clone(), self.retry_handler, self.retry_concurrency);
        let reporter = Reporter::new(
            board.clone(),
            registration,
            self.uncontrolled,
            interval,
            &cluster,
            prefix,
        )?;
        let meters = (0..board.plans.len()).map(|queue| Meter::new(&board, queue));
        let meters = meters.collect::<Result<Vec<_>, _>>()?;

        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let mut life = Life {
            reporter: Arc::new(reporter),
            retrier: retrier.clone(),
            announce,
            control_timeout: self.control_timeout,
            shutdown_timeout: self.shutdown_timeout,
            meters: Vec::new(),
            readers: Vec::new(),
            _stopped: stopped.clone().drop_guard(),
        };
        for meter in meters {
            let (sender, alive) = mpsc::channel();
            life.meters.push(sender);
            life.spawn("weir-backlog", move || meter.run(interval, &alive))?;
        }
        match self.obey {
            Obey::Never => board.stop_waiting(),
            Obey::OrRun | Obey::OrHold => life.spawn("weir-control", || follower.run())?,
        }
        if reads_retries {
            life.spawn("weir-retries", move || retrier.run(commands))?;
        } else {
            life.announce.cancel();
        }
        let reporter = life.reporter.clone();
        board.runtime.spawn(life.run(stop.clone()));
        Ok(Client { reporter, _stop_on_drop: Arc::new(stop.clone().drop_guard()), stop, stopped })
    }
}

/// Dropping it, as a runtime that ends does, stops every thread.
struct Life {
    reporter: Arc<Reporter>,
    retrier: Arc<Retrier>,
    /// Weir may send a retry to any instance that it has heard of. So none registers or beats until
    /// this is cancelled, when the reader of retries knows where to begin.
    announce: CancellationToken,
    control_timeout: Duration,
    shutdown_timeout: Duration,
    meters: Vec<mpsc::Sender<()>>,
    /// Each is cancelled when its thread ends.
    readers: Vec<CancellationToken>,
    _stopped: DropGuard,
}

impl Life {
    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let ended = CancellationToken::new();
        self.readers.push(ended.clone());
        thread::Builder::new().name(name.into()).spawn(move || {
            let _ended = ended.drop_guard();
            work();
        })?;
        Ok(())
    }

    async fn run(mut self, stop: CancellationToken) {
        let (reporter, announce) = (self.reporter.clone(), self.announce.clone());
        let patience = self.control_timeout;
        tokio::select! {
            () = async {
                let _ = timeout(patience, announce.cancelled()).await;
                announce.cancel();
                reporter.keep_beating().await;
            } => {}
            () = async {
                stop.run_until_cancelled(self.serve()).await;
                self.drain().await;
            } => {}
        }
        let flushing = reporter.clone();
        let _ = tokio::join!(
            reporter.take_leave(),
            tokio::task::spawn_blocking(move || flushing.metrics.flush())
        );
        self.retrier.done.cancel();
        let readers = self.readers.iter().map(CancellationToken::cancelled);
        let _ = timeout(READERS_GRACE, futures_util::future::join_all(readers)).await;
    }

    async fn serve(&self) {
        let ticks = async {
            loop {
                sleep(COMMIT_INTERVAL).await;
                self.reporter.board.tick();
            }
        };
        let registrations = async {
            self.announce.cancelled().await;
            self.reporter.keep_registering().await;
        };
        tokio::join!(registrations, ticks);
    }

    async fn drain(&mut self) {
        self.meters.clear();
        self.reporter.board.stop();
        let mut applied = self.reporter.board.applied.subscribe();
        let left = async {
            let _ = applied.wait_for(|applied| applied.status == InstanceStatus::Stopping).await;
            self.retrier.fewer_than(1).await;
        };
        if timeout(self.shutdown_timeout, left).await.is_err() {
            let waited = self.shutdown_timeout;
            tracing::warn!("handlers are still busy after {waited:?}, so records may repeat");
        }
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.reporter.board.stop();
        self.retrier.done.cancel();
    }
}
