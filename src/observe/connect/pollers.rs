//! Lists the connectors of each Kafka Connect cluster at an interval, and makes the calls that
//! change them. Every listing and call is an async task of its own, so none waits for another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;

use super::rest::Rest;
use crate::connection_status::ConnectionStatus;
use crate::domain::connect::{ConnectCall, ConnectJob, ConnectReport, ConnectWorker};
use crate::events::Millis;
use crate::kafka::Clock;

const INTERVAL: Duration = Duration::from_secs(2);
/// The least time between two listings, when they are asked for sooner than the interval.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// The most calls that are under way to one worker. Each takes one of the worker's threads.
const MAX_CALLS: usize = 32;

type Report = dyn Fn(ConnectReport, Millis) + Send + Sync;

/// Dropping this ends all listings and calls. Without a worker, it runs nothing.
pub struct ConnectPollers {
    by_url: BTreeMap<String, (Arc<Poller>, JoinSet<()>)>,
    /// Ends the worker's name in the log, to say what Weir needs it for.
    purpose: &'static str,
    clock: Arc<Clock>,
    tokio: Handle,
    report: Arc<Report>,
}

struct Poller {
    rest: Rest,
    list_now: Notify,
    calls: Semaphore,
    clock: Arc<Clock>,
    report: Arc<Report>,
}

impl ConnectPollers {
    /// `report` gets each listing with the time at which it began, and each answer with its time.
    pub fn new(
        purpose: &'static str,
        clock: Arc<Clock>,
        tokio: Handle,
        report: impl Fn(ConnectReport, Millis) + Send + Sync + 'static,
    ) -> Self {
        Self { by_url: BTreeMap::new(), purpose, clock, tokio, report: Arc::new(report) }
    }

    /// Starts and stops polling to match `workers`. One that has not changed is not disturbed.
    pub fn set_workers(&mut self, workers: Vec<ConnectWorker>) {
        self.by_url.retain(|_, (poller, _)| workers.contains(&poller.rest.worker));
        for worker in workers {
            self.by_url.entry(worker.url.clone()).or_insert_with(|| {
                let name = format!("Kafka Connect at {} {}", worker.url, self.purpose);
                let poller = Arc::new(Poller {
                    rest: Rest::new(worker),
                    list_now: Notify::new(),
                    calls: Semaphore::new(MAX_CALLS),
                    clock: self.clock.clone(),
                    report: self.report.clone(),
                });
                let mut tasks = JoinSet::new();
                tasks.spawn_on(poller.clone().poll(ConnectionStatus::new(name)), &self.tokio);
                (poller, tasks)
            });
        }
    }

    /// Starts a job. One for a worker that is not polled is dropped.
    pub fn start(&mut self, job: ConnectJob) {
        let (ConnectJob::List { worker } | ConnectJob::Call(ConnectCall { worker, .. })) = &job;
        let Some((poller, tasks)) = self.by_url.get_mut(worker) else { return };
        while tasks.try_join_next().is_some() {}
        match job {
            ConnectJob::List { .. } => poller.list_now.notify_one(),
            ConnectJob::Call(call) => drop(tasks.spawn_on(poller.clone().call(call), &self.tokio)),
        }
    }
}

impl Poller {
    async fn poll(self: Arc<Self>, status: ConnectionStatus) {
        loop {
            let (worker, began_at) = (self.rest.worker.url.clone(), self.clock.now());
            let report = match self.rest.list().await {
                Ok(sinks) => {
                    status.worked();
                    ConnectReport::Listing { worker, sinks }
                }
                Err(cause) => {
                    status.failed(&cause);
                    ConnectReport::Unreachable { worker, cause }
                }
            };
            (self.report)(report, began_at);
            tokio::time::sleep(MIN_INTERVAL).await;
            tokio::time::timeout(INTERVAL - MIN_INTERVAL, self.list_now.notified()).await.ok();
        }
    }

    async fn call(self: Arc<Self>, call: ConnectCall) {
        // A call that has to wait for long is dropped. It is asked for again if it is still needed.
        let Ok(_permit) = tokio::time::timeout(INTERVAL * 2, self.calls.acquire()).await else {
            return;
        };
        let failure = self.rest.change(&call.connector, &call.change).await.err();
        (self.report)(ConnectReport::Answer { call, failure }, self.clock.now());
        self.list_now.notify_one();
    }
}
