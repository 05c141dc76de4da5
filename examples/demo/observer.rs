//! Observes Weir as any operator can: through its HTTP API, its decision log, and the topic of
//! *outcomes*, which says how the delivery of each alarm ended.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use weir::events::{Outcome, OutcomeKind, Topic};

use crate::outcome_log::OutcomeLog;
use crate::{Settings, narrate};

/// How long one step of a scenario of the demo may take.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(60);
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Deserialize)]
pub struct Service {
    pub status: String,
    pub instances: Vec<Value>,
    pub queues: Vec<QueueView>,
}

/// A figure that Weir does not know yet is absent.
#[derive(Debug, Deserialize)]
pub struct QueueView {
    pub name: String,
    pub paused: bool,
    pub consumers: Option<u32>,
    pub lag: Option<f64>,
    pub throttle: Option<Value>,
}

pub struct Observer {
    /// The outcomes of alarms that have been published since the observer started.
    pub alarms: OutcomeLog,
    http: reqwest::Client,
    url: String,
}

impl Observer {
    /// Starts to print Weir's decisions, and to record the outcomes of alarms.
    pub async fn start(settings: &Settings) -> Result<Self> {
        let follow = async |topic| {
            let own = settings.clone();
            tokio::task::spawn_blocking(move || consumer_at_end(&own, topic)).await?
        };
        let alarms = OutcomeLog::default();
        tokio::spawn(print_decisions(follow(Topic::Decisions).await?));
        tokio::spawn(record_alarm_outcomes(follow(Topic::Outcomes).await?, alarms.clone()));
        let http = reqwest::Client::builder().no_proxy().timeout(REQUEST_TIMEOUT).build()?;
        Ok(Self { alarms, http, url: settings.url.trim_end_matches('/').to_owned() })
    }

    /// Waits until `check` finds something in what Weir says of `service`.
    pub async fn service<T>(
        &self,
        service: &str,
        what: &str,
        check: impl Fn(&Service) -> Option<T>,
    ) -> Result<T> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        loop {
            let response = self.get(service).await;
            if let Some(found) = response.as_ref().ok().and_then(&check) {
                return Ok(found);
            }
            if Instant::now() > deadline {
                bail!(
                    "waited {STEP_TIMEOUT:?} for {service} {what}; Weir's last answer: {response:?}"
                );
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits until `check` finds something in what Weir says of one queue.
    pub async fn queue<T>(
        &self,
        (service, queue): (&str, &str),
        what: &str,
        check: impl Fn(&QueueView) -> Option<T>,
    ) -> Result<T> {
        self.service(service, what, |view| check(view.queues.iter().find(|q| q.name == queue)?))
            .await
    }

    /// Waits until `check` finds something in the answer of the API's route `path`.
    pub async fn until<T>(&self, path: &str, check: impl Fn(&Value) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        loop {
            let response = self.http.get(format!("{}/api/v1/{path}", self.url)).send().await?;
            let answer: Value = response.json().await?;
            if let Some(found) = check(&answer) {
                return Ok(found);
            }
            ensure!(Instant::now() < deadline, "waited {STEP_TIMEOUT:?} for {path}: {answer}");
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn get(&self, service: &str) -> reqwest::Result<Service> {
        let url = format!("{}/api/v1/services/{service}", self.url);
        self.http.get(url).send().await?.error_for_status()?.json().await
    }
}

fn consumer_at_end(settings: &Settings, topic: Topic) -> Result<StreamConsumer> {
    let topic = topic.name(&settings.prefix);
    let mut config = settings.kafka();
    config.set("group.id", settings.name("watch")).set("enable.auto.commit", "false");
    let consumer: StreamConsumer = config.create()?;
    let metadata = consumer.fetch_metadata(Some(&topic), REQUEST_TIMEOUT);
    let metadata = metadata.with_context(|| format!("no Kafka at {}", settings.brokers))?;
    let mut ends = TopicPartitionList::new();
    for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
        ends.add_partition_offset(&topic, partition.id(), Offset::End)?;
    }
    ensure!(ends.count() > 0, "there is no topic {topic}: start Weir first, or run `make demo`");
    consumer.assign(&ends)?;
    Ok(consumer)
}

async fn record_alarm_outcomes(outcomes: StreamConsumer, alarms: OutcomeLog) {
    loop {
        let Ok(record) = outcomes.recv().await else { continue };
        match serde_json::from_slice::<Outcome>(record.payload().unwrap_or_default()) {
            Ok(outcome) if outcome.kind == OutcomeKind::Alarm => alarms.record(outcome),
            _ => {}
        }
    }
}

async fn print_decisions(decisions: StreamConsumer) {
    loop {
        let Ok(record) = decisions.recv().await else { continue };
        let decision: Value =
            serde_json::from_slice(record.payload().unwrap_or_default()).unwrap_or_default();
        let field = |name: &str| decision[name].as_str().filter(|text| !text.is_empty());
        let target: Vec<_> = ["service", "queue"].into_iter().filter_map(field).collect();
        let cause: Vec<_> = ["source", "reason"].into_iter().filter_map(field).collect();
        if let Some(command) = field("command") {
            narrate(format!("    weir: {command} {} ({})", target.join("/"), cause.join(": ")));
        }
    }
}
