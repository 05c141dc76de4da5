//! The JSON that the API returns for the state of a rule.
//!
//! - A *signal* is a value that a rule's condition can read, such as a dependency's status.
//! - A *policy* acts like a rule, but is written in Rust and not as a condition.
//! - A *freeze* is an override that keeps rules and autoscalers from changing anything.
//! - A rule is *trying* during a trial run. Once it has paused for `try_after`, it lets one
//!   consumer of each queue run for `try_for`, to test whether the fault has passed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::overrides::OverrideView;
use crate::events::{GroupName, Millis, QueueName, RuleName};

string_enum! {
    pub enum RuleState as "rule state" {
        /// The condition is false.
        Quiet = "quiet",
        /// The condition is true, but has not been for long enough.
        Pending = "pending",
        /// A config change would have the rule pause many services, so it waits for `confirm-rule`.
        Unconfirmed = "unconfirmed",
        Firing = "firing",
        /// The rule pauses a queue, but lets one consumer run for a while.
        Trying = "trying",
        Disabled = "disabled",
        /// The rule does not fire, and a freeze keeps it from firing.
        Frozen = "frozen",
        /// The rule does not fire, and its condition cannot be evaluated.
        NoData = "no-data",
    }
}

/// One rule or policy, as it applies to one service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleView {
    pub name: RuleName,
    pub state: RuleState,
    /// When the rule began to fire.
    pub since: Option<Millis>,
    /// The `disable-rule` or `freeze` override that keeps the rule from acting.
    pub held_by: Option<OverrideView>,
    /// The rule's condition. A policy has none.
    pub when: Option<String>,
    pub dry_run: bool,
    /// Whether the condition is true now. It is null if a signal has no data.
    pub holds: Option<bool>,
    /// The values that the condition has read, by the signal's path.
    pub signals: BTreeMap<String, serde_json::Value>,
    /// Whether the rule can select other services too, by a pattern, a list or labels.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The state of each queue, if the rule's `queue` is a pattern or a list. The first is the most
    /// urgent, and `state`, `holds` and `signals` are its.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<RuleQueueView>,
}

/// The state of a rule for one of the queues that it selects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RuleQueueView {
    pub name: QueueName,
    pub state: RuleState,
    /// When the rule began to fire for this queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Millis>,
}

/// A rule that watches consumer groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupRuleView {
    pub name: RuleName,
    pub dry_run: bool,
    /// How many of the groups that it selects are in each state.
    pub states: BTreeMap<RuleState, usize>,
    /// The first 200 groups that are firing, pending or without data, in that order.
    pub groups: Vec<GroupMatchView>,
}

/// The state of a rule for one consumer group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GroupMatchView {
    pub group: GroupName,
    pub state: RuleState,
    /// When the rule began to fire for this group.
    pub since: Option<Millis>,
    /// Whether the condition is true now, or null if it has no data.
    pub holds: Option<bool>,
    /// The values that the condition has read, by the signal's path.
    pub signals: BTreeMap<String, serde_json::Value>,
}

impl GroupRuleView {
    pub fn firing_count(&self) -> usize {
        self.states.get(&RuleState::Firing).copied().unwrap_or(0)
    }

    /// Returns those of the listed groups for which the rule fires.
    pub fn firing(&self) -> impl Iterator<Item = &GroupMatchView> {
        self.groups.iter().filter(|one| one.state.is_firing())
    }

    /// Returns whether `groups` has all that are firing, pending or without data.
    pub fn is_complete(&self) -> bool {
        let counts = self.states.iter().filter(|(state, _)| state.is_noteworthy());
        counts.map(|(_, count)| count).sum::<usize>() == self.groups.len()
    }
}

impl RuleState {
    /// Returns whether a group in this state is listed by name.
    pub fn is_noteworthy(self) -> bool {
        matches!(self, Self::Firing | Self::Pending | Self::NoData)
    }

    pub fn is_firing(self) -> bool {
        matches!(self, Self::Firing | Self::Trying)
    }

    /// Ranks the states for summing several up, the most urgent lowest. A rule thus counts as
    /// disabled or without data only if it is so wherever else it applies.
    pub fn urgency(self) -> u8 {
        match self {
            Self::Unconfirmed => 0,
            Self::Firing => 1,
            Self::Trying => 2,
            Self::Pending => 3,
            Self::Quiet => 4,
            Self::Frozen => 5,
            Self::NoData => 6,
            Self::Disabled => 7,
        }
    }
}

/// A rule that waits for `confirm-rule`, because a config change would have it pause many services.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UnconfirmedRule {
    pub rule: RuleName,
    /// The text of its alert.
    pub reason: String,
}

impl RuleView {
    /// Returns whether the rule fires, and not as a dry run.
    pub fn acts(&self) -> bool {
        self.state.is_firing() && !self.dry_run
    }
}
