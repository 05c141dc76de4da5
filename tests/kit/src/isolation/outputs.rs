//! What Weir has published in an isolation test about the well-behaved service (the *bystander*)
//! and the misbehaving one (the *noisy tenant*). The bystander's records are kept, and the tenant's
//! are only counted.
//!
//! The names of the bystander's instances start with `STEADY`, and its business events have the
//! type `EVENT_TYPE`.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;

use super::follower::Follower;
use super::names::{BYSTANDER, EVENT_TYPE, NEW_EVENT_TYPE, NOISY, STEADY};
use crate::weir::Setup;

/// Each `Follower` reads one topic in the background, and folds its records into a summary.
pub struct Outputs {
    /// Each decision `alert`, with the time when it was read.
    pub alerts: Follower<Vec<(Instant, Value)>>,
    /// The transitions to `down` of the bystander's instances.
    pub downs: Follower<Vec<Value>>,
    pub outcomes: Follower<Outcomes>,
    pub rejections: Follower<Rejections>,
    pub windows: Follower<Windows>,
}

#[derive(Default)]
pub struct Outcomes {
    /// How each of the bystander's dead letters ended, by its id.
    pub letters: BTreeMap<String, Vec<(Instant, Value)>>,
    /// The number of alarms that Weir gave up delivering, whoever sent them.
    pub abandoned: u64,
    noisy: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Rejections {
    pub records: u64,
    /// The number of the noisy tenant's events that were rejected. One record may stand for many.
    pub noisy_events: u64,
    pub other_events: u64,
    /// The first rejection of the noisy tenant, and the first of anybody else.
    pub examples: [Option<String>; 2],
}

#[derive(Default)]
pub struct Windows {
    /// The totals of the bystander's business events, by the start of their time window.
    pub bystander: BTreeMap<i64, Total>,
    /// The events of the type that first appears during a flood.
    pub new_events: u64,
    pub noisy_events: u64,
}

/// A number of business events, and the sum of their durations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub struct Total {
    pub count: u64,
    pub sum: f64,
}

impl Total {
    pub fn add(&mut self, count: u64, sum: f64) {
        *self = Self { count: self.count + count, sum: self.sum + sum };
    }
}

impl Outputs {
    pub fn follow(setup: &Setup) -> Self {
        Self {
            alerts: Follower::start(setup.topic("decisions"), add_alert),
            downs: Follower::start(setup.topic("health"), add_down),
            outcomes: Follower::start(setup.topic("outcomes"), Outcomes::add),
            rejections: Follower::start(setup.topic("rejected"), Rejections::add),
            windows: Follower::start(setup.topic("metric-windows"), Windows::add),
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(record: &'a [u8]) -> T {
    serde_json::from_slice(record).unwrap()
}

fn mentions(record: &[u8], text: &str) -> bool {
    str::from_utf8(record).unwrap().contains(text)
}

fn add_alert(alerts: &mut Vec<(Instant, Value)>, record: &[u8]) {
    if mentions(record, r#""command":"alert""#) {
        alerts.push((Instant::now(), parse(record)));
    }
}

fn add_down(downs: &mut Vec<Value>, record: &[u8]) {
    if mentions(record, &format!(r#""instance":"{STEADY}"#)) {
        downs.extend(Some(parse::<Value>(record)).filter(|health| health["status"] == "down"));
    }
}

impl Outcomes {
    /// Returns how many of the noisy tenant's letters or alarms have had this outcome.
    pub fn of_noisy(&self, outcome: &str) -> u64 {
        self.noisy.get(outcome).copied().unwrap_or(0)
    }

    fn add(&mut self, record: &[u8]) {
        #[derive(Deserialize)]
        struct Outcome<'a> {
            id: &'a str,
            outcome: &'a str,
            #[serde(alias = "senderId")]
            service: &'a str,
            kind: &'a str,
        }
        let Outcome { id, outcome, service, kind } = parse(record);
        self.abandoned += u64::from(outcome == "abandoned");
        if service == NOISY {
            *self.noisy.entry(outcome.into()).or_default() += 1;
        } else if (service, kind) == (BYSTANDER, "letter") {
            self.letters.entry(id.into()).or_default().push((Instant::now(), parse(record)));
        }
    }
}

impl Rejections {
    fn add(&mut self, record: &[u8]) {
        #[derive(Deserialize)]
        struct Rejection {
            count: Option<u64>,
            value: String,
        }
        let Rejection { count, value } = parse(record);
        let is_noisy = value.contains(NOISY);
        let events = if is_noisy { &mut self.noisy_events } else { &mut self.other_events };
        *events += count.unwrap_or(1);
        self.records += 1;
        self.examples[usize::from(!is_noisy)]
            .get_or_insert_with(|| format!("{:.400}", String::from_utf8_lossy(record)));
    }
}

impl Windows {
    fn add(&mut self, record: &[u8]) {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Window<'a> {
            event_type: &'a str,
            start: i64,
            count: u64,
            duration: Total,
        }
        let Window { event_type, start, count, duration } = parse(record);
        if event_type == EVENT_TYPE {
            self.bystander.entry(start).or_default().add(count, duration.sum);
        } else if event_type == NEW_EVENT_TYPE {
            self.new_events += count;
        } else {
            self.noisy_events += count;
        }
    }
}
