//! Starts the client's threads and tasks, and shuts them down in order.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::backlog::BacklogMeter;
use super::command_reader::CommandReader;
use super::control_follower::ControlFollower;
use super::error::Error;
use super::handle::Client;
use super::obey::Obey;
use super::reconciler::Reconciler;
use super::reporter::Reporter;
use super::retrier::{Retrier, RetryHandler};
use crate::events::{InstanceStatus, Registration, UncontrolledConsumer};
use crate::kafka::Cluster;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a shutdown waits for the threads that only read.
const READER_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// The builder's settings after validation.
pub(super) struct Settings {
    /// Starts, pauses and stops the consumers to match the control record.
    pub reconciler: Arc<Reconciler>,
    pub registration: Registration,
    pub uncontrolled: Vec<UncontrolledConsumer>,
    pub heartbeat_interval: Duration,
    pub cluster: Cluster,
    pub prefix: String,
    /// Whether the client obeys control records. If Weir is not installed, it consumes with `OrRun`
    /// and waits with `OrHold`.
    pub obey: Obey,
    /// How long the first read of the control record may take before a problem is reported. It also
    /// limits the wait for [`Supervisor::may_register`].
    pub control_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub retry_handler: Option<RetryHandler>,
    pub retry_concurrency: u32,
    /// The topic of Weir's commands to retry dead letters, if it is not `PREFIX.control.SERVICE`.
    pub control_topic: Option<String>,
}

impl Settings {
    /// Starts the client. It blocks while it creates the Kafka clients.
    pub fn start(self) -> Result<Client, Error> {
        let Self {
            reconciler,
            mut registration,
            heartbeat_interval: interval,
            cluster,
            prefix,
            ..
        } = self;
        let follower = ControlFollower::new(
            reconciler.clone(),
            &cluster,
            &prefix,
            self.obey,
            self.control_timeout,
        );
        let reads_retries = self.obey != Obey::Never
            || self.retry_handler.is_some()
            || self.control_topic.is_some()
            || reconciler.queue_configs.iter().any(|queue_config| queue_config.tries.is_some());
        if reads_retries && self.control_topic.is_none() {
            registration.capabilities.push(Registration::RETRY_TOPIC.into());
            registration.capabilities.push(Registration::REPLAY.into());
        }
        if self.obey != Obey::Never {
            // The client obeys a control record's count for the instances that it does not name.
            registration.capabilities.push(Registration::UNLISTED_SHARE.into());
            // The client can throttle only the consumers that it runs.
            if !reconciler.queue_configs.is_empty() {
                registration.capabilities.push(Registration::THROTTLE.into());
            }
        }
        let may_register = CancellationToken::new();
        let commands = CommandReader::new(
            reconciler.clone(),
            self.control_topic,
            &cluster,
            &prefix,
            may_register.clone(),
        );
        let retrier = Retrier::new(reconciler.clone(), self.retry_handler, self.retry_concurrency);
        let reporter = Reporter::new(
            reconciler.clone(),
            registration,
            self.uncontrolled,
            interval,
            &cluster,
            prefix,
        )?;
        let meters =
            (0..reconciler.queue_configs.len()).map(|queue| BacklogMeter::new(&reconciler, queue));
        let meters = meters.collect::<Result<Vec<_>, _>>()?;

        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let mut supervisor = Supervisor {
            reporter: Arc::new(reporter),
            retrier: retrier.clone(),
            may_register,
            control_timeout: self.control_timeout,
            shutdown_timeout: self.shutdown_timeout,
            meters: Vec::new(),
            readers: Vec::new(),
            _stopped: stopped.clone().drop_guard(),
        };
        for meter in meters {
            let (sender, alive) = mpsc::channel();
            supervisor.meters.push(sender);
            supervisor.spawn("weir-backlog", move || meter.run(interval, &alive))?;
        }
        match self.obey {
            Obey::Never => reconciler.run_standalone(),
            Obey::OrRun | Obey::OrHold => supervisor.spawn("weir-control", || follower.run())?,
        }
        if reads_retries {
            supervisor.spawn("weir-retries", move || retrier.run(commands))?;
        } else {
            supervisor.may_register.cancel();
        }
        let reporter = supervisor.reporter.clone();
        reconciler.runtime.spawn(supervisor.run(stop.clone()));
        Ok(Client::new(reporter, stop, stopped))
    }
}

/// The task that runs a client from start to shutdown. Dropping it stops every thread, which covers
/// a runtime that ends first.
struct Supervisor {
    reporter: Arc<Reporter>,
    retrier: Arc<Retrier>,
    /// The instance neither registers nor sends heartbeats until this token is cancelled, which
    /// happens when the reader of Weir's retry commands knows at which offsets to begin. Weir may
    /// send a retry to any instance that it has heard of.
    may_register: CancellationToken,
    control_timeout: Duration,
    shutdown_timeout: Duration,
    /// One sender for each thread that measures a queue's backlog. Dropping it stops that thread.
    meters: Vec<mpsc::Sender<()>>,
    /// One token for each reader thread, which is cancelled when the thread ends.
    readers: Vec<CancellationToken>,
    /// Dropping this guard tells `Client::shutdown` that the shutdown has ended.
    _stopped: DropGuard,
}

impl Supervisor {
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
        let (reporter, may_register) = (self.reporter.clone(), self.may_register.clone());
        let control_timeout = self.control_timeout;
        tokio::select! {
            () = async {
                let _ = timeout(control_timeout, may_register.cancelled()).await;
                may_register.cancel();
                reporter.send_heartbeats().await;
            } => {}
            () = async {
                stop.run_until_cancelled(self.serve()).await;
                self.drain().await;
            } => {}
        }
        let flushing = reporter.clone();
        let _ = tokio::join!(
            reporter.send_final_heartbeat(),
            tokio::task::spawn_blocking(move || flushing.metrics.flush())
        );
        self.retrier.done.cancel();
        let readers = self.readers.iter().map(CancellationToken::cancelled);
        let _ = timeout(READER_SHUTDOWN_TIMEOUT, futures_util::future::join_all(readers)).await;
    }

    /// Repeats the registration and has the consumers commit, until the future is dropped.
    async fn serve(&self) {
        let ticks = async {
            loop {
                sleep(COMMIT_INTERVAL).await;
                self.reporter.reconciler.tick();
            }
        };
        let registrations = async {
            self.may_register.cancelled().await;
            self.reporter.send_registrations().await;
        };
        tokio::join!(registrations, ticks);
    }

    /// Stops the consumers, and waits up to the shutdown timeout for them and for running retries.
    async fn drain(&mut self) {
        self.meters.clear();
        self.reporter.reconciler.stop();
        let mut applied = self.reporter.reconciler.applied.subscribe();
        let drained = async {
            let _ = applied.wait_for(|applied| applied.status == InstanceStatus::Stopping).await;
            self.retrier.wait_for_fewer_than(1).await;
        };
        if timeout(self.shutdown_timeout, drained).await.is_err() {
            let waited = self.shutdown_timeout;
            tracing::warn!("handlers are still busy after {waited:?}, so records may repeat");
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.reporter.reconciler.stop();
        self.retrier.done.cancel();
    }
}
