//! What the instance tells Weir: its registration and its heartbeats.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::board::Board;
use super::metrics::MetricSender;
use super::{Error, Trouble, lock};
use crate::events::{
    DependencyName, DependencyStatus, GaugeName, Heartbeat, InstanceStatus, Registration, Topic,
    UncontrolledConsumer,
};
use crate::kafka::{Cluster, Logged};

const REGISTER_EVERY: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// What the service says about itself through its handle.
pub(super) struct Facts {
    pub ready: bool,
    pub gauges: BTreeMap<GaugeName, f64>,
    pub dependencies: BTreeMap<DependencyName, DependencyStatus>,
}

pub(super) struct Reporter {
    pub board: Arc<Board>,
    pub facts: Mutex<Facts>,
    pub registration: Registration,
    uncontrolled: Vec<UncontrolledConsumer>,
    pub interval: Duration,
    pub metrics: MetricSender,
    prefix: String,
    /// Gone after the shutdown.
    producer: Mutex<Option<FutureProducer<Logged>>>,
}

impl Reporter {
    pub fn new(
        board: Arc<Board>,
        registration: Registration,
        uncontrolled: Vec<UncontrolledConsumer>,
        interval: Duration,
        cluster: &Cluster,
        prefix: String,
    ) -> Result<Self, Error> {
        // The timeout bounds how stale the one beat in flight can be when Kafka returns.
        let config = cluster.producer(&board.instance, &[("message.timeout.ms", "3000")]);
        let producer = config.create_with_context(Logged);
        let producer = Mutex::new(Some(producer.map_err(|e| Error::kafka("heartbeats", e))?));
        let facts = Facts { ready: true, gauges: BTreeMap::new(), dependencies: BTreeMap::new() };
        let metrics = MetricSender::new(cluster, &board.instance, &prefix);
        Ok(Self {
            board,
            metrics,
            facts: Mutex::new(facts),
            registration,
            uncontrolled,
            interval,
            prefix,
            producer,
        })
    }

    /// Repeats the registration for as long as it is polled, so that a Weir that lost it or
    /// expired the instance learns of the queues again.
    pub async fn keep_registering(&self) {
        let what = format!("register on {}", Topic::Registrations.name(&self.prefix));
        let mut trouble = Trouble::default();
        let mut retries_forbidden = self.board.retries_forbidden.subscribe();
        loop {
            let mut registration = self.registration.clone();
            // Without this capability, Weir keeps the letters and uses none of their attempts.
            if *retries_forbidden.borrow_and_update() {
                registration.capabilities.retain(|word| word != Registration::RETRY_TOPIC);
            }
            match self.send(Topic::Registrations, &registration).await {
                Ok(()) => {
                    trouble.over(&what);
                    let _ = timeout(REGISTER_EVERY, retries_forbidden.changed()).await;
                }
                Err(error) => {
                    trouble.report(&what, error);
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Beats for as long as it is polled. A beat is made only once the last one is delivered or
    /// given up, so that none pile up.
    pub async fn keep_beating(&self) {
        let what = format!("beat on {}", Topic::Heartbeats.name(&self.prefix));
        let mut trouble = Trouble::default();
        loop {
            let began = tokio::time::Instant::now();
            let wait = match self.send(Topic::Heartbeats, &self.heartbeat()).await {
                Ok(()) => {
                    trouble.over(&what);
                    self.interval
                }
                Err(error) => {
                    trouble.report(&what, error);
                    self.interval.min(RETRY_DELAY)
                }
            };
            let _ = timeout(wait.saturating_sub(began.elapsed()), self.board.news.notified()).await;
        }
    }

    /// Sends the last beat and closes the producer.
    pub async fn take_leave(&self) {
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
        let (applied, queues) = self.board.report();
        let at_work = applied.status == InstanceStatus::Up && !self.board.is_stopping();
        let facts = lock(&self.facts);
        Heartbeat {
            service: self.registration.service.clone(),
            instance: self.registration.instance.clone(),
            status: applied.status,
            ready: Some(at_work && facts.ready),
            generation: applied.generation(),
            heartbeat_interval_ms: self.registration.heartbeat_interval_ms,
            queues,
            dependencies: facts.dependencies.clone(),
            gauges: facts.gauges.clone(),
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
