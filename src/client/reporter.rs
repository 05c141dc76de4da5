//! Sends the instance's registrations, which describe it and list its queues, and its heartbeats,
//! which report its current state.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::error::Error;
use super::lock::lock;
use super::metrics::MetricSender;
use super::problem_log::ProblemLog;
use super::reconciler::Reconciler;
use crate::events::{
    DependencyName, DependencyStatus, GaugeName, Heartbeat, InstanceStatus, Registration, Topic,
    UncontrolledConsumer,
};
use crate::kafka::{Cluster, CreateClient, KafkaClient, Logged};

const REGISTRATION_INTERVAL: Duration = Duration::from_secs(60);
/// Weir sets a throttle from the heartbeats' figures, so a throttled instance sends them this often.
const THROTTLED_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The values that the service sets through its `Client`.
pub(super) struct ReportedState {
    pub ready: bool,
    pub gauges: BTreeMap<GaugeName, f64>,
    pub dependencies: BTreeMap<DependencyName, DependencyStatus>,
}

pub(super) struct Reporter {
    /// Brings the consumers in line with the control record, and reports what has taken effect.
    pub reconciler: Arc<Reconciler>,
    pub reported: Mutex<ReportedState>,
    pub registration: Registration,
    uncontrolled: Vec<UncontrolledConsumer>,
    pub interval: Duration,
    pub metrics: MetricSender,
    prefix: String,
    /// The producer, which is `None` after the shutdown.
    producer: Mutex<Option<KafkaClient<FutureProducer<Logged>>>>,
}

impl Reporter {
    pub fn new(
        reconciler: Arc<Reconciler>,
        registration: Registration,
        uncontrolled: Vec<UncontrolledConsumer>,
        interval: Duration,
        cluster: &Cluster,
        prefix: String,
    ) -> Result<Self, Error> {
        // The timeout limits how old the heartbeat in flight can be when Kafka returns from an
        // outage.
        let config = cluster.producer(&reconciler.instance, &[("message.timeout.ms", "3000")]);
        let producer = config.create_client(Logged);
        let producer = Mutex::new(Some(producer.map_err(|e| Error::kafka("heartbeats", e))?));
        let reported =
            ReportedState { ready: true, gauges: BTreeMap::new(), dependencies: BTreeMap::new() };
        let metrics = MetricSender::new(cluster, &reconciler.instance, &prefix);
        Ok(Self {
            reconciler,
            metrics,
            reported: Mutex::new(reported),
            registration,
            uncontrolled,
            interval,
            prefix,
            producer,
        })
    }

    /// Repeats the registration until the future is dropped. A Weir that has lost the registration
    /// or expired the instance thus learns of the queues again.
    pub async fn send_registrations(&self) {
        let what = format!("register on {}", Topic::Registrations.name(&self.prefix));
        let mut problems = ProblemLog::default();
        // This is true while the broker denies access to the topic of commands to retry letters.
        let mut retries_forbidden = self.reconciler.retries_forbidden.subscribe();
        loop {
            let mut registration = self.registration.clone();
            // An instance that may not read its retry commands stops announcing that it takes them.
            // Weir then keeps the dead letters, and spends none of their attempts on it.
            if *retries_forbidden.borrow_and_update() {
                registration.capabilities.retain(|word| word != Registration::RETRY_TOPIC);
            }
            match self.send(Topic::Registrations, &registration).await {
                Ok(()) => {
                    problems.recovered(&what);
                    let _ = timeout(REGISTRATION_INTERVAL, retries_forbidden.changed()).await;
                }
                Err(error) => {
                    problems.failed(&what, error);
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Sends heartbeats until the future is dropped. The next one is built only after the last was
    /// delivered or has timed out, so that none pile up.
    pub async fn send_heartbeats(&self) {
        let what = format!("beat on {}", Topic::Heartbeats.name(&self.prefix));
        let mut problems = ProblemLog::default();
        loop {
            let began = tokio::time::Instant::now();
            let wait = match self.send(Topic::Heartbeats, &self.heartbeat()).await {
                Ok(()) => {
                    problems.recovered(&what);
                    if self.reconciler.has_throttled_queue() {
                        self.interval.min(THROTTLED_INTERVAL)
                    } else {
                        self.interval
                    }
                }
                Err(error) => {
                    problems.failed(&what, error);
                    self.interval.min(RETRY_DELAY)
                }
            };
            let _ = timeout(
                wait.saturating_sub(began.elapsed()),
                self.reconciler.heartbeat_due.notified(),
            )
            .await;
        }
    }

    /// Sends a heartbeat with the status `stopping`, and closes the producer.
    pub async fn send_final_heartbeat(&self) {
        let beat = Heartbeat { status: InstanceStatus::Stopping, ..self.heartbeat() };
        if let Err(error) = self.send(Topic::Heartbeats, &beat).await {
            tracing::warn!(
                "cannot say that this instance stops, so it will count as down: {error}"
            );
        }
        let producer = lock(&self.producer).take();
        let _ = tokio::task::spawn_blocking(move || drop(producer)).await;
    }

    fn heartbeat(&self) -> Heartbeat {
        let (applied, queues) = self.reconciler.report();
        let is_running = applied.status == InstanceStatus::Up && !self.reconciler.is_stopping();
        let reported = lock(&self.reported);
        Heartbeat {
            service: self.registration.service.clone(),
            instance: self.registration.instance.clone(),
            status: applied.status,
            ready: Some(is_running && reported.ready),
            generation: applied.generation(),
            heartbeat_interval_ms: self.registration.heartbeat_interval_ms,
            queues,
            dependencies: reported.dependencies.clone(),
            gauges: reported.gauges.clone(),
            problem: applied.problem,
            uncontrolled: self.uncontrolled.clone(),
        }
    }

    /// Produces one event, keyed so that this instance's events keep their order.
    pub async fn send(&self, topic: Topic, event: &impl Serialize) -> KafkaResult<()> {
        let topic = topic.name(&self.prefix);
        let key = format!("{}/{}", self.registration.service, self.registration.instance);
        let value = serde_json::to_vec(event).expect("events have only text keys");
        let record = FutureRecord::to(&topic).key(&key).payload(&value);
        let queued = lock(&self.producer).as_ref().ok_or(KafkaError::Canceled)?.send_result(record);
        let delivery = queued.map_err(|(error, _)| error)?.await;
        delivery.map_err(|_| KafkaError::Canceled)?.map(drop).map_err(|(error, _)| error)
    }
}
