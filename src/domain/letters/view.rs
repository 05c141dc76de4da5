//! Letters as readers see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::conditions::Interests;
use super::letter::{Attempt, Cause, Key, Kind};
use crate::events::{DependencyName, Ending, LetterState, Millis, Override, ServiceName};

words! {
    /// Why letters that are due make no attempt.
    pub enum Hold as "hold" {
        /// The fleet has not said how the service and the target are.
        Unknown = "unknown",
        Paused = "paused",
        TargetDown = "target-down",
        NoInstance = "no-instance",
        NoRedis = "no-redis",
        /// The target's last attempts all failed. One letter tries it now and then, at no cost.
        Breaker = "breaker",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LetterView {
    pub id: String,
    #[serde(flatten)]
    pub kind: Arc<Kind>,
    pub state: LetterState,
    pub received_at: Millis,
    pub attempts: u32,
    /// When the next attempt is due, unless one is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Millis>,
    /// When it was parked or settled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Ending>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    pub history: Vec<Attempt>,
    /// Of its record on its shard's partition of the payloads topic.
    pub offset: Key,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LetterShardView {
    pub shard: i32,
    pub at: Millis,
    /// Waiting and parked.
    pub stored: u64,
    /// Whether intake waits for room.
    pub full: bool,
    pub services: BTreeMap<ServiceName, LetterFigures>,
    /// The largest, by error.
    pub groups: Vec<LetterGroup>,
    pub holds: Vec<HoldView>,
    /// Replays and discards: the last that ended, and those under way.
    pub orders: Vec<BulkView>,
}

impl LetterShardView {
    pub const NAME: &str = "status";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LetterFigures {
    pub waiting: u64,
    pub parked: u64,
    /// Since the oldest waiting letter came or was replayed.
    pub oldest_age_ms: u64,
    /// The share of the last minute's attempts that failed.
    pub failure_rate: Option<f64>,
    /// Attempts since this owner took the shard.
    pub succeeded: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LetterGroup {
    pub service: ServiceName,
    pub target: Option<DependencyName>,
    pub status: Option<u16>,
    pub exception: Option<String>,
    pub error: Option<String>,
    pub waiting: u64,
    pub parked: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HoldView {
    pub service: ServiceName,
    pub target: Option<DependencyName>,
    // The autoscaler has a `Hold` too.
    #[schema(inline)]
    pub hold: Hold,
    pub letters: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BulkView {
    #[serde(rename = "override")]
    pub order: Override,
    pub started_at: Millis,
    pub selected: u64,
    pub done: u64,
    pub over: bool,
    /// How it ended.
    pub reason: String,
}

/// What a letter shard tells the fleet. A service of the shard's that is not in it has no letters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LetterReading {
    pub shard: i32,
    pub shards: i32,
    pub services: BTreeMap<ServiceName, LetterFigures>,
    pub interests: Interests,
}
