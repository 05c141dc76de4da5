//! Letters as readers see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::letter::{Attempt, Cause, Discard, Key, Kind};
use super::stock::Route;
use crate::domain::delivery::{LetterFigures, LetterSettings, digest};
use crate::domain::journal::to_json;
use crate::events::{
    DependencyName, Ending, LetterState, Millis, Override, QueueName, ServiceName,
};

words! {
    /// Why letters that are due make no attempt.
    pub enum Hold as "hold" {
        /// The fleet has not said how the service and the target are.
        Unknown = "unknown",
        Paused = "paused",
        TargetDown = "target-down",
        NoInstance = "no-instance",
        /// No live instance has announced that it reads the service's own control topic.
        OldClient = "old-client",
        /// Weir cannot create or write the service's control topic.
        NoControlTopic = "no-control-topic",
        NoRedis = "no-redis",
        /// The target's last attempts all failed. One letter tries it now and then, at no cost.
        Breaker = "breaker",
    }
}

impl Hold {
    /// Why the letters are held, and what ends that. The API, the CLI and the console show these words.
    fn explanation(self) -> (&'static str, &'static str) {
        match self {
            Self::Unknown => (
                "Weir does not know yet how the service and the target are",
                "this ends once Weir has started and caught up; if it lasts, see weir status",
            ),
            Self::Paused => (
                "the service or its queue is paused",
                "resume it; weir explain says what pauses it",
            ),
            Self::TargetDown => {
                ("the target is down", "bring the dependency of that name up again")
            }
            Self::NoInstance => {
                ("the service has no live instance", "start an instance of the service")
            }
            Self::OldClient => (
                "no live instance of the service has the capability retry-topic",
                "upgrade the service's Weir client and give it a retry handler, or set control_topic in a policy",
            ),
            Self::NoControlTopic => (
                "Weir cannot create or write the service's control topic",
                "check the topic's brokers and ACLs",
            ),
            Self::NoRedis => {
                ("Redis is away", "bring Redis back, since these attempts go through it")
            }
            Self::Breaker => (
                "the target's last attempts all failed",
                "repair the target; Weir tries one letter now and then, and goes on once that is answered",
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LetterView {
    pub id: String,
    /// Here its `error` is the real text, and not the signature.
    #[serde(flatten)]
    pub kind: Arc<Kind>,
    /// The `row` of its group by error.
    #[serde(default)]
    pub row: String,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub discarded: Option<Arc<Discard>>,
    /// The id of the letter before it with the same order key, which must be settled first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<String>,
    /// What keeps it from its next attempt. The API adds this, so that a hold rewrites no row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<HoldView>,
}

impl LetterView {
    /// The one among `holds` that applies to this letter.
    pub fn find_hold(&self, holds: &[HoldView], settings: &LetterSettings) -> Option<HoldView> {
        self.due_at?;
        let lane = lane_id(&Route::new(&self.kind, &settings.plan(&self.kind)));
        holds.iter().find(|hold| hold.lane == lane).cloned()
    }
}

fn lane_id(route: &Route) -> String {
    format!("{:016x}", digest(&[&to_json(route)])[0])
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LetterGroup {
    pub service: ServiceName,
    pub target: Option<DependencyName>,
    pub status: Option<u16>,
    pub exception: Option<String>,
    /// The first line of the errors, with `#` for each word that has a digit.
    pub error: Option<String>,
    /// The real text of the error that last joined the group.
    #[serde(default)]
    pub example: Option<String>,
    /// As a filter, this selects the group's letters and no others.
    #[serde(default)]
    pub row: String,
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
    #[serde(default)]
    pub queue: Option<QueueName>,
    /// The hold in words.
    #[serde(default)]
    pub reason: String,
    /// What ends it.
    #[serde(default)]
    pub cure: String,
    /// Names the letters that are held together. Letters of one target differ in it by their policy.
    #[serde(default)]
    pub lane: String,
}

impl HoldView {
    pub(super) fn new(route: &Route, hold: Hold, letters: u64) -> Self {
        let (reason, cure) = hold.explanation();
        Self {
            service: route.service.clone(),
            target: route.target.clone(),
            hold,
            letters,
            queue: route.queue.clone(),
            reason: reason.into(),
            cure: cure.into(),
            lane: lane_id(route),
        }
    }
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
    /// For a dry run, the token that stands for the letters it counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
}
