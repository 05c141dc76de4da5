//! The records of the decision log: what Weir decided, and why.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::{
    DependencyName, GroupName, InstanceId, LetterId, QueueName, RuleName, ServiceName,
};
use super::offsets::{OffsetChange, PartitionOffset};
use super::overrides::{Command, Override};
use super::time::Millis;

/// What a [`Decision`] did or reports. It is written as one word, such as `pause` or `overdue`.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::AsRefStr,
    strum::Display,
    strum::EnumString,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum DecisionKind {
    /// A queue or a service is to stop consuming.
    Pause,
    /// A pause has ended.
    Resume,
    /// A queue's number of consumers, over all instances, was set.
    Scale,
    /// A queue's records a second, over all instances, were limited. Without a `rate`, a limit ended.
    Throttle,
    /// Overrides were dropped.
    Clear,
    /// A service or a queue was removed.
    Forget,
    /// A rule was switched off.
    DisableRule,
    /// A rule was switched on again.
    EnableRule,
    /// A new or edited rule was allowed to pause a large share of the services.
    ConfirmRule,
    /// Rules and autoscalers were stopped from changing anything.
    Freeze,
    /// Rules and autoscalers may act again.
    Unfreeze,
    /// Dead letters get a new round of attempts.
    Replay,
    /// Dead letters are given up.
    Discard,
    /// A consumer group is to move past one record, which is kept as a dead letter.
    Skip,
    /// A consumer group is to move to other offsets.
    Seek,
    /// Something needs an operator's attention.
    Alert,
    /// The cause of an alert is gone.
    Resolve,
    /// A pausing rule lets one consumer run, to see whether the cause of the pause is gone.
    Try,
    /// The autoscaler leaves the total of consumers as it is, and says why.
    Hold,
    /// An earlier decision is in effect.
    Applied,
    /// An earlier decision did not take effect in time, or is no longer in effect.
    Overdue,
    /// An earlier decision was undone before every instance had applied it.
    Superseded,
    /// A skip or a seek cannot be carried out.
    Refused,
    /// A new configuration is in force.
    Configure,
    /// A kind that this version does not know.
    #[strum(default, transparent)]
    Other(String),
}

// This writes and reads the enum as text. An unknown word is read as `Other`.
open_enum_text!(DecisionKind);

impl DecisionKind {
    /// Returns the word that is written on the topic.
    pub fn as_str(&self) -> &str {
        self.as_ref()
    }

    /// Returns the override command of the same name, if there is one.
    pub(crate) fn as_command(&self) -> Option<Command> {
        self.as_str().parse().ok()
    }

    /// Returns whether this kind reports what became of an earlier decision.
    pub(crate) fn is_follow_up(&self) -> bool {
        matches!(self, Self::Applied | Self::Overdue | Self::Superseded | Self::Refused)
    }
}

impl From<Command> for DecisionKind {
    fn from(command: Command) -> Self {
        command.as_str().into()
    }
}

/// Who made a [`Decision`], or set the state of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DecisionSource {
    /// An operator's override, written `override`.
    Override,
    /// A rule, written `rule:NAME`.
    Rule(RuleName),
    /// A schedule, written `schedule:NAME`.
    Schedule(RuleName),
    /// The `max_rate` of a dependency, written `dependency:NAME`.
    Dependency(DependencyName),
    /// The autoscaler, written `autoscale`.
    Autoscale,
    /// Weir's own behaviour, which nobody asked for, written `default`.
    Default,
    /// A source that this version does not know.
    Other(String),
}

open_enum_text!(DecisionSource);

impl DecisionSource {
    /// Returns the rule's name, if the source is a rule.
    pub fn rule(&self) -> Option<&RuleName> {
        match self {
            Self::Rule(name) => Some(name),
            _ => None,
        }
    }

    /// Returns the schedule's name, if the source is a schedule.
    pub fn schedule(&self) -> Option<&RuleName> {
        match self {
            Self::Schedule(name) => Some(name),
            _ => None,
        }
    }
}

impl From<&str> for DecisionSource {
    fn from(text: &str) -> Self {
        // Parsing trims a name. A name with space around it would not be written back as it came.
        fn name_after<Name: std::str::FromStr>(text: &str, prefix: &str) -> Option<Name> {
            text.strip_prefix(prefix).filter(|name| name.trim() == *name)?.parse().ok()
        }
        match text {
            "override" => Self::Override,
            "autoscale" => Self::Autoscale,
            "default" => Self::Default,
            _ if let Some(name) = name_after(text, "rule:") => Self::Rule(name),
            _ if let Some(name) = name_after(text, "schedule:") => Self::Schedule(name),
            _ if let Some(name) = name_after(text, "dependency:") => Self::Dependency(name),
            _ => Self::Other(text.into()),
        }
    }
}

impl fmt::Display for DecisionSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Override => f.pad("override"),
            Self::Rule(name) => f.pad(&format!("rule:{name}")),
            Self::Schedule(name) => f.pad(&format!("schedule:{name}")),
            Self::Dependency(name) => f.pad(&format!("dependency:{name}")),
            Self::Autoscale => f.pad("autoscale"),
            Self::Default => f.pad("default"),
            Self::Other(text) => f.pad(text),
        }
    }
}

/// Whoever is at a limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct DecisionTenant {
    /// `service`, `service-family`, `event-type`, `destination-group`, `partition`, `caller` or
    /// `everyone`.
    pub kind: String,
    /// The tenant's name, unless the kind is `everyone`. A partition is named `TOPIC/NUMBER`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// The seek that undoes a skip or a seek. Its JSON can be sent as an override.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct OffsetUndo {
    /// Always `seek`.
    pub command: Command,
    /// The consumer group.
    pub group: GroupName,
    /// The commits that the group had.
    pub offsets: Vec<PartitionOffset>,
}

impl From<OffsetUndo> for Override {
    fn from(OffsetUndo { command, group, offsets }: OffsetUndo) -> Self {
        Self { group: Some(group), offsets: Some(offsets), ..Self::new(command) }
    }
}

/// One entry of the decision log, such as the answer to an override, the action of a rule, or the
/// confirmation that a command is in effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Decision {
    /// The service, unless the decision is about the whole fleet or a group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceName>,
    /// The queue, unless the decision is about the whole service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    /// The consumer group, of a skip, a seek, or the alert of a rule that watches groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    /// The rule that an override switched or confirmed, or that waits for confirmation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<RuleName>,
    /// What was decided: an override's command, or `alert`, `resolve`, `try`, `hold`, `applied`,
    /// `overdue`, `superseded`, `refused` or `configure`.
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub command: DecisionKind,
    /// Who decided: `override`, `rule:NAME`, `schedule:NAME`, `dependency:NAME`, `autoscale` or
    /// `default`.
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub source: DecisionSource,
    /// The reason for the decision, followed by any caveats, such as that it had no effect.
    pub reason: String,
    /// Whether the decision changed what the service or the automation does.
    pub changed: bool,
    /// Whether the decision only reports what a rule, the autoscaler or an override would have done.
    #[serde(
        deserialize_with = "super::lenient::or_default",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub dry_run: bool,
    /// Whether the override that this answers fell short: it named something unknown, came too late,
    /// or something else takes precedence. An override that had nothing to change is complete.
    #[serde(
        deserialize_with = "super::lenient::or_default",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub incomplete: bool,
    /// For a dry run of a replay or a discard, the token that stands for the letters it counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// The signals that a rule read, by their path.
    pub signals: BTreeMap<String, serde_json::Value>,
    /// The service's control generation after the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// The queue's total of consumers after the decision, while it is scaled. For a whole service,
    /// the total of each of its queues, if they all have the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// The previous total of consumers, if the decision changed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_consumers: Option<u32>,
    /// The queue's most records a second after the decision, while it is throttled. For a whole
    /// service, that of each of its queues, if they all have the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// The first hundred instances that an `overdue` decision is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<InstanceId>,
    /// What a skip or a seek does to each of its partitions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub offsets: Vec<OffsetChange>,
    /// The dead letter that holds a skipped record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub letter: Option<LetterId>,
    /// The override that moves the group back after a skip or a seek.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<OffsetUndo>,
    /// The same as a command line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo_command: Option<String>,
    /// The `id` of the override that caused the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub override_id: Option<String>,
    /// The `by` of the override that caused the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// When the override expires, or the window of the schedule closes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Millis>,
    /// The limit that an `alert` or a `resolve` is about, such as `letters`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// Who is at that limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<DecisionTenant>,
    /// When the decision was made.
    pub at: Millis,
}
