//! The bodies that the routes of letters and alarms answer with. The CLI reads the same types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::alarms::{AlarmFigures, AlarmView};
use crate::domain::letters::{BulkView, HoldView, LetterFigures, LetterGroup, LetterView, Pointer};
use crate::events::{DeadLetter, Millis, ServiceName, Verdict};

/// In the form of the request: one answer to one event, and an array to an array.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Receipts<T> {
    One(T),
    Several(Vec<T>),
}

#[derive(Serialize)]
pub struct LetterReceipt {
    /// What its outcome will carry. It differs from the one given for a record that has come back.
    pub id: String,
    pub verdict: Verdict,
    pub reason: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AlarmReceipt {
    pub alarm_id: String,
}

#[derive(Serialize, Deserialize)]
pub struct LetterPage {
    /// Each with only its last attempt.
    pub letters: Vec<LetterView>,
    /// The cursor to go on with. Only its absence means the end: a page may be short or empty.
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct AlarmPage {
    pub alarms: Vec<AlarmView>,
    /// As in [`LetterPage`].
    pub next: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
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
#[derive(Serialize, Deserialize)]
pub struct LetterPayload {
    pub letter: Option<DeadLetter>,
    /// Where a letter lies that was too large to carry.
    pub pointer: Option<Pointer>,
}

#[derive(Serialize, Deserialize)]
pub struct AlarmSummary {
    /// When its oldest part was written.
    pub at: Millis,
    #[serde(flatten)]
    pub figures: AlarmFigures,
}
