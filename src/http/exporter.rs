//! `/metrics`: Weir's own series, and those of the shards that this copy owns.

use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use metrics::{describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use super::exposition::Scrape;
use super::{App, Problem, Shared, kafka_exporter, series};

pub struct Exporter(PrometheusHandle);

impl Exporter {
    /// Sets the process's recorder.
    pub fn install() -> Result<Self> {
        let buckets = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0];
        let handle = PrometheusBuilder::new().set_buckets(&buckets)?.install_recorder()?;
        let upkeep = handle.clone();
        // Samples of a histogram pile up until this runs, whether or not anybody scrapes.
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                upkeep.run_upkeep();
            }
        });
        describe_counter!("weir_events_total", "Valid events read from each input topic.");
        describe_counter!(
            "weir_rejected_total",
            "Inputs that went to the rejected topic, and requests with alarms that were refused."
        );
        describe_counter!("weir_decisions_total", "Decisions published, by command.");
        describe_counter!(
            "weir_rejoins_total",
            "Times that a task failed and its work was restored anew."
        );
        describe_counter!(
            "weir_view_refills_total",
            "Times that a table in Redis was written whole."
        );
        describe_counter!(
            "weir_oversized_records_total",
            "Records of Weir's own that were too large to write."
        );
        describe_histogram!(
            "weir_transaction_duration_seconds",
            "Time to write and commit a transaction."
        );
        describe_histogram!(
            "weir_lag_sweep_duration_seconds",
            "Time to read the lag of all watched groups from the broker."
        );
        describe_counter!(
            "weir_outcomes_total",
            "Outcomes of letters and alarms that were published."
        );
        describe_histogram!(
            "weir_alarm_stage_duration_seconds",
            "Of dispatched alarms: the time until the first attempt, from there on, and in all."
        );
        // An alert on an increase misses the first count of a series that was not there before.
        metrics::counter!("weir_rejected_total", "topic" => "alarms").increment(0);
        metrics::counter!("weir_outcomes_total", "outcome" => "escalated").increment(0);
        metrics::counter!("weir_outcomes_total", "outcome" => "abandoned").increment(0);
        metrics::counter!("weir_lost_records_total").increment(0);
        describe_counter!(
            "weir_lost_records_total",
            "Records that retention deleted before Weir read them."
        );
        describe_counter!("weir_adopted_total", "Records taken from other dead-letter topics.");
        describe_counter!(
            "weir_requests_denied_total",
            "Requests refused for their token, their role or their site."
        );
        describe_gauge!("weir_slots", "Shards and input slots that this copy works on.");
        describe_gauge!(
            "weir_restore_duration_seconds",
            "How long the last restore of each shard took."
        );
        describe_gauge!(
            "weir_config_differs",
            "1 if this copy's file is not the configuration in force."
        );
        describe_gauge!("weir_config_reload_failed", "1 if the last reload was refused.");
        describe_gauge!("weir_kafka_up", "1 if this copy can write to Kafka and list its offsets.");
        describe_gauge!("weir_redis_up", "1 if Redis answers this copy.");
        describe_gauge!("weir_build_info", "Always 1; the label is Weir's version.");
        describe_gauge!("process_resident_memory_bytes", "Resident memory of the process.");
        gauge!("weir_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        Ok(Self(handle))
    }
}

/// Prometheus series.
#[utoipa::path(
    get, path = "/metrics", operation_id = "scrape", tag = "weir",
    responses((status = OK, body = String))
)]
pub async fn scrape(State(app): Shared) -> Result<impl IntoResponse, Problem> {
    gauge!("weir_redis_up").set(u8::from(app.store.ping().await));
    let text = tokio::task::spawn_blocking(move || render(&app)).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn render(app: &App) -> String {
    let process = metrics_process::collector::collect();
    gauge!("process_resident_memory_bytes").set(process.resident_memory_bytes.unwrap_or(0) as f64);
    gauge!("weir_kafka_up").set(u8::from(app.kafka.status.check().is_ok()));
    let (scrape, views) = (Scrape::default(), app.store.owned_views());
    let all = &scrape.unlabelled();
    // The recorder's counters are integers, and an idle node takes minutes to use a second of CPU.
    all.fractional_counter(
        "process_cpu_seconds_total",
        process.cpu_seconds_total,
        "CPU time of the process.",
    );
    series::add(all, &views);
    if app.settings().is_ok_and(|settings| settings.lag.kafka_exporter) {
        kafka_exporter::add(all, &views);
    }
    let mut page = app.exporter.0.render();
    scrape.encode(&mut page);
    page
}
