//! The series of letters and alarms.

use super::exposition::Labels;
use super::series::seconds;
use crate::domain::alarms::AlarmShardView;
use crate::domain::dead_letters::LetterShardView;

pub fn letters(all: &Labels, view: &LetterShardView) {
    let shard = all.and("shard", view.shard);
    shard.gauge(
        "weir_letters_stored",
        view.stored as f64,
        "Letters that the shard holds, waiting or parked.",
    );
    shard.flag("weir_letters_full", view.full, "1 while new letters wait in Kafka for room.");
    for (service, figures) in &view.services {
        let of = all.and("service", service);
        for (state, count) in [("waiting", figures.waiting), ("parked", figures.parked)] {
            of.and("state", state).gauge(
                "weir_letters",
                count as f64,
                "Letters that have no final outcome.",
            );
        }
        of.gauge(
            "weir_letters_oldest_age_seconds",
            seconds(Some(figures.oldest_age_ms)),
            "Since the oldest waiting letter came or was replayed.",
        );
        of.gauge(
            "weir_letters_failure_ratio",
            figures.failure_rate,
            "The share of the last minute's attempts that failed.",
        );
        for (result, count) in [("succeeded", figures.succeeded), ("failed", figures.failed)] {
            of.and("result", result).counter(
                "weir_letter_attempts_total",
                Some(count),
                "Attempts since the shard's owner took over.",
            );
        }
    }
}

pub fn alarms(all: &Labels, view: &AlarmShardView) {
    let (of, figures) = (all.and("shard", view.shard), &view.figures);
    of.gauge(
        "weir_alarms_waiting",
        figures.waiting as f64,
        "Alarms that are yet to be dispatched.",
    );
    of.gauge(
        "weir_alarms_escalated",
        figures.escalated as f64,
        "Of those, the ones that are escalated.",
    );
    of.gauge(
        "weir_alarms_oldest_age_seconds",
        seconds(Some(figures.oldest_age_ms)),
        "The age of the oldest of them.",
    );
    of.counter(
        "weir_alarm_resends_total",
        Some(figures.resends),
        "Alarms that were known already.",
    );
    for (name, receiver) in &figures.receivers {
        let of = of.and("receiver", name);
        of.status("weir_receiver_status", receiver.status.as_str(), "1 for the receiver's status.");
        of.gauge(
            "weir_receiver_open_deliveries",
            receiver.open as f64,
            "Deliveries that are queued or under way.",
        );
        of.gauge(
            "weir_receiver_latency_seconds",
            receiver.latency_ms.map(|ms| ms / 1_000.0),
            "From the start of an attempt to its report, smoothed.",
        );
        for (result, count) in [("succeeded", receiver.succeeded), ("failed", receiver.failed)] {
            of.and("result", result).counter(
                "weir_receiver_attempts_total",
                Some(count),
                "Attempts since the shard's owner took over.",
            );
        }
    }
}
