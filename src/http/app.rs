//! The state that all HTTP routes of one node share.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::problem::Problem;
use super::series::exporter::Exporter;
use super::subscribers::Subscribers;
use super::upload_budget::UploadBudget;
use crate::api::overview::FleetSummary;
use crate::api::scope::Scope;
use crate::api::summary::ServiceSummary;
use crate::api::view::{ShardTable, Table};
use crate::codec::Registry;
use crate::config::Config;
use crate::domain::delivery::PolicyLabels;
use crate::domain::settings::Settings;
use crate::events::{Decision, Millis, Rejected, ServiceName, Topic};
use crate::kafka::topics::Shards;
use crate::kafka::{Clock, KafkaHandle};
use crate::runtime::{Context, Tail};
use crate::store::{Store, Unavailable};

/// The API lists decisions from this many of their topic's last offsets. `REJECTED_OFFSETS` is the
/// same for the rejected topic. A transaction's marker takes an offset too.
const DECISION_OFFSETS: i64 = 50_000;
const REJECTED_OFFSETS: i64 = 10_000;
/// How many payloads of dead letters may be read at once. Each read needs a thread and a Kafka
/// client.
const MAX_PAYLOAD_READS: usize = 4;
/// How many timelines, long histories and peeks may be read at once. Each needs the same.
const MAX_PAST_READS: usize = 4;
const LABELS_TIMEOUT: Duration = Duration::from_secs(1);

pub struct App {
    pub kafka: Arc<KafkaHandle>,
    pub store: Arc<Store>,
    pub registry: Arc<Registry>,
    pub clock: Arc<Clock>,
    pub started_at: Millis,
    pub stop: CancellationToken,
    /// How many shards Weir's state is divided into. Each is a partition of an internal topic, so
    /// this is known once the topics exist.
    pub shards: Arc<OnceLock<Shards>>,
    settings_in_force: watch::Receiver<Option<Arc<Settings>>>,
    /// This node's config file, with its secrets.
    pub file: watch::Receiver<Option<Config>>,
    /// Why this node's last reload was rejected, until one succeeds.
    pub reload_error: watch::Receiver<Option<String>>,
    /// The URL of this node's console.
    pub console_url: String,
    /// Renders `/metrics`.
    pub exporter: Exporter,
    /// Whether `/readyz` has seen Weir caught up with its inputs since this node started.
    pub was_ready: AtomicBool,
    /// Permits for reading a letter's payload from Kafka.
    pub payload_reads: Arc<Semaphore>,
    past_reads: Arc<Semaphore>,
    /// Shares the memory for large request bodies among callers.
    pub uploads: UploadBudget,
    pub decisions: Arc<Tail<Decision>>,
    pub rejected: Arc<Tail<Rejected>>,
    /// What the clients of `GET /api/v1/stream` share.
    pub subscribers: Subscribers,
}

impl App {
    pub fn new(context: &Context, exporter: Exporter) -> Arc<Self> {
        let Context { kafka, registry, stop, .. } = context;
        Arc::new(Self {
            exporter,
            was_ready: AtomicBool::new(false),
            payload_reads: Arc::new(Semaphore::new(MAX_PAYLOAD_READS)),
            past_reads: Arc::new(Semaphore::new(MAX_PAST_READS)),
            registry: registry.clone(),
            uploads: UploadBudget::new(kafka.clone(), context.clock.clone()),
            decisions: Tail::new(
                kafka.clone(),
                registry.clone(),
                stop.clone(),
                Topic::Decisions,
                DECISION_OFFSETS,
            ),
            rejected: Tail::new(
                kafka.clone(),
                registry.clone(),
                stop.clone(),
                Topic::Rejected,
                REJECTED_OFFSETS,
            ),
            subscribers: Subscribers::new(),
            kafka: kafka.clone(),
            store: context.store.clone(),
            clock: context.clock.clone(),
            started_at: context.started_at,
            stop: stop.clone(),
            shards: context.shards.clone(),
            file: context.file.subscribe(),
            reload_error: context.reload_error.subscribe(),
            console_url: context.console_url.clone(),
            settings_in_force: context.settings_in_force.subscribe(),
        })
    }

    /// Returns the settings in force, or a 503 until they have been read. Defaults would not do,
    /// since the settings say which headers to mask and whether a dead letter is retried.
    pub fn settings(&self) -> Result<Arc<Settings>, Problem> {
        self.settings_in_force.borrow().clone().ok_or_else(|| {
            let cause = self.kafka.status.check().err();
            Problem::unavailable(cause.unwrap_or("the configuration has not been read yet".into()))
        })
    }

    /// Reads the fleet's status and the summary of every service from Redis.
    pub async fn fleet_summary(&self) -> Result<FleetSummary, Problem> {
        let fields = self.store.named(Table::Fleet).await?;
        // Parsing 10,000 services would delay the alarm deliveries that share these threads.
        let parsed = tokio::task::spawn_blocking(move || FleetSummary::parse(fields)).await?;
        Ok(parsed.map_err(Unavailable::from)?.ok_or(Unavailable::Filling)?)
    }

    /// Reads the part of [`fleet_summary`](Self::fleet_summary) that a token may see.
    pub async fn summary_for(&self, scope: &Scope) -> Result<FleetSummary, Problem> {
        let all = self.fleet_summary().await?;
        Ok(if scope.is_limited() { scope.part_of(&all, &*self.settings()?) } else { all })
    }

    /// Returns the labels of some services, if a retry policy selects by labels. Those that Redis
    /// does not give within a moment are left out, since letters must be taken without it.
    pub async fn policy_labels(&self, services: BTreeSet<&ServiceName>) -> PolicyLabels {
        if !self.settings().is_ok_and(|settings| settings.letters.selects_by_labels()) {
            return PolicyLabels::new();
        }
        let fields = services.into_iter().map(|name| ServiceSummary::field(name)).collect();
        let read = tokio::time::timeout(LABELS_TIMEOUT, self.store.many(Table::Fleet, fields));
        let found = read.await.ok().and_then(Result::ok).into_iter().flatten().flatten();
        let summaries = found.filter_map(|json| serde_json::from_str::<ServiceSummary>(&json).ok());
        summaries.map(|summary| (summary.row.name, summary.labels)).collect()
    }

    /// Runs `read`, which reads stored records from Kafka, on a thread that may block.
    pub async fn read_past<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        // The permit goes with the thread, which outlives a request that is cancelled.
        let (app, permit) = (self.clone(), self.past_reads.clone().acquire_owned().await);
        let (outcome, _) = tokio::task::spawn_blocking(move || (read(&app), permit)).await?;
        outcome.map_err(|error| Problem::unavailable(format!("{error:#}")))
    }

    /// Returns the number of shards that handle dead letters and alarms.
    pub fn delivery_shards(&self) -> Result<i32, Unavailable> {
        // `Filling` tells the caller that Redis is being filled, and to try again in a moment.
        Ok(self.shards.get().ok_or(Unavailable::Filling)?.delivery)
    }

    /// Reads the JSON that each shard has written to Redis under `name`. It fails unless all of
    /// them have written it.
    pub async fn shard_views<T: DeserializeOwned>(
        &self,
        table: Table,
        shards: &[i32],
        name: &str,
    ) -> Result<Vec<T>, Unavailable> {
        let mut views = Vec::new();
        for shard in shards {
            let view = self.store.read(ShardTable(table, *shard), name).await?;
            views.push(view.ok_or(Unavailable::Filling)?);
        }
        Ok(views)
    }
}

pub type AppState = axum::extract::State<Arc<App>>;
