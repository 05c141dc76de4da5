//! The bodies that routes answer with. The CLI reads the same types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::fleet::{OverrideView, RuleView};
use crate::api::logbook::Line;
use crate::domain::alarms::AlarmView;
use crate::domain::dead_letters::{BulkView, HoldView, LetterGroup, LetterView, Pointer};
use crate::domain::delivery::{AlarmFigures, LetterFigures};
use crate::domain::rules::RuleAction;
use crate::events::{DeadLetter, Decision, Millis, QueueName, Rejected, ServiceName, Verdict};

/// In the form of the request: one answer to one event, and an array to an array.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = OneOrMany)]
pub enum Receipts<T> {
    One(T),
    Several(Vec<T>),
}

#[derive(Serialize, ToSchema)]
pub struct LetterReceipt {
    /// What its outcome will carry. It differs from the one given for a record that has come back.
    pub id: String,
    pub verdict: Verdict,
    pub reason: &'static str,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlarmReceipt {
    pub alarm_id: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LetterPage {
    /// Each with only its last attempt.
    pub letters: Vec<LetterView>,
    /// The cursor to go on with. Only its absence means the end: a page may be short or empty.
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AlarmPage {
    pub alarms: Vec<AlarmView>,
    /// As in [`LetterPage`].
    pub next: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct LetterSummary {
    /// When its oldest part was written.
    pub at: Millis,
    /// Whether new letters wait in Kafka for room.
    pub full: bool,
    pub services: BTreeMap<ServiceName, LetterFigures>,
    /// The largest first.
    pub groups: Vec<LetterGroup>,
    pub holds: Vec<HoldView>,
    /// Replays and discards, the newest first.
    pub orders: Vec<BulkView>,
}

/// One of the two is given.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LetterPayload {
    pub letter: Option<DeadLetter>,
    /// Where a letter lies that was too large to carry.
    pub pointer: Option<Pointer>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AlarmSummary {
    /// When its oldest part was written.
    pub at: Millis,
    #[serde(flatten)]
    pub figures: AlarmFigures,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DecisionPage {
    /// The newest first.
    pub decisions: Vec<Line<Decision>>,
    /// The cursor to go on with, or null at the end.
    pub next: Option<String>,
    /// False if the topic may have more in the range, beyond the tail that Weir reads.
    pub complete: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RejectedPage {
    /// The newest first.
    pub rejected: Vec<Line<Rejected>>,
    /// These two are as in a page of decisions.
    pub next: Option<String>,
    pub complete: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OverridePage {
    pub total: usize,
    /// The newest first.
    pub overrides: Vec<OverrideView>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RulePage {
    pub total: usize,
    /// Those that fire first.
    pub rules: Vec<RuleRow>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RuleRow {
    #[serde(flatten)]
    pub rule: RuleView,
    pub service: ServiceName,
    pub queue: Option<QueueName>,
    /// Null for a policy.
    pub action: Option<RuleAction>,
    pub consumers: Option<u32>,
    /// Whether its service is not known.
    pub idle: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Replicas {
    pub service: String,
    pub replicas: u32,
}
