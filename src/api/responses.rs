//! The bodies of the API's responses: pages, summaries, and receipts for posted events. The server
//! writes them, and the CLI reads them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::described::{DescribedAlarm, DescribedDecision, DescribedLetter};
use crate::api::fleet::OverrideView;
use crate::api::letters::{BulkView, HoldView, LetterGroup};
use crate::api::topic_tail::TailEntry;
use crate::domain::dead_letters::Pointer;
use crate::domain::delivery::{AlarmFigures, CallResult, LetterFigures};
use crate::events::{DeadLetter, Millis, Rejected, ServiceName, Verdict};

/// Starts the `detail` of the error for a write that may have succeeded. The CLI looks for it.
pub const UNCONFIRMED: &str = "Kafka did not confirm the record, and may or may not have it";

/// One value for a request with one event, and an array for a request with an array.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = OneOrMany)]
pub enum Receipts<T> {
    One(T),
    Several(Vec<T>),
}

/// What a receiver has answered to a sample alert.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ReceiverTest {
    /// The result for the alert and, if the receiver took that, for its end.
    pub results: Vec<CallResult>,
}

#[derive(Serialize, ToSchema)]
pub struct LetterReceipt {
    /// The id that the letter's outcome will carry. A record that has failed before gets a new one.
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
    /// The letters, each with only its last attempt.
    pub letters: Vec<DescribedLetter>,
    /// The cursor of the next page. Only null means the end, since a page may be short or empty.
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AlarmPage {
    pub alarms: Vec<DescribedAlarm>,
    /// The cursor of the next page. Only null means the end, since a page may be short or empty.
    pub next: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct LetterSummary {
    /// When the oldest of the shards' views was written.
    pub at: Millis,
    /// Whether any service's new letters wait in Kafka for room. Its `overflow` counts them.
    pub full: bool,
    pub services: BTreeMap<ServiceName, LetterFigures>,
    /// The letters counted by error, largest group first.
    pub groups: Vec<LetterGroup>,
    pub holds: Vec<HoldView>,
    /// The replays and discards, newest first.
    pub orders: Vec<BulkView>,
}

/// A letter's content. Exactly one of `letter` and `pointer` is set.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LetterPayload {
    pub letter: Option<DeadLetter>,
    /// The position in Kafka of a letter that was too large to store.
    pub pointer: Option<Pointer>,
    /// The record's value, the request's body or the payload as text to edit, unless it is binary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AlarmSummary {
    /// When the oldest of the shards' views was written.
    pub at: Millis,
    #[serde(flatten)]
    pub figures: AlarmFigures,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DecisionPage {
    /// The decisions, newest first.
    pub decisions: Vec<DescribedDecision>,
    /// The cursor of the next page, or null at the end.
    pub next: Option<String>,
    /// False if the range starts before the part of the topic that Weir keeps in memory.
    pub complete: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RejectedPage {
    /// The rejected records, newest first.
    pub rejected: Vec<TailEntry<Rejected>>,
    /// The cursor of the next page, or null at the end.
    pub next: Option<String>,
    /// False if the range starts before the part of the topic that Weir keeps in memory.
    pub complete: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OverridePage {
    pub total: usize,
    /// The active overrides, newest first.
    pub overrides: Vec<OverrideView>,
}

// This tells KEDA how many instances a service should have.
#[derive(Serialize, ToSchema)]
pub struct Replicas {
    pub service: String,
    pub replicas: u32,
}
