//! The override: a command from an operator.
//!
//! A field that is read with `lenient::selector` may be absent but not null, so that an unset
//! variable in a script cannot widen a command.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::invalid::Invalid;
use super::json::Input;
use super::letter_filter::{LetterFilter, LetterState};
use super::names::{self, GroupName, LetterId, QueueName, RuleName, ServiceName};
use super::offsets::{PartitionOffset, SeekTarget, selected_number, selected_topic};
use super::time::Span;
use super::{lenient, limits};

string_enum! {
    /// What an override does.
    pub enum Command as "command" {
        /// Stops consuming, until the `ttl` ends or it is undone.
        Pause = "pause",
        /// Ends manual pauses. With `force`, it also suspends the pauses of rules.
        Resume = "resume",
        /// Sets the total of consumers, until the `ttl` ends or it is cleared.
        Scale = "scale",
        /// Limits the records a second over all instances, until the `ttl` ends or it is cleared.
        Throttle = "throttle",
        /// Drops every override of the service or the queue, or the one that `overrideId` names.
        /// That includes a skip or a seek that has yet to move the group.
        Clear = "clear",
        /// Removes a service or a queue that has no live instance.
        Forget = "forget",
        /// Switches one rule off, for one service or for all.
        DisableRule = "disable-rule",
        /// Switches one rule on again.
        EnableRule = "enable-rule",
        /// Lets a new or edited rule pause a large share of the services.
        ConfirmRule = "confirm-rule",
        /// Stops rules and the autoscaler from changing anything.
        Freeze = "freeze",
        /// Lets rules and the autoscaler act again.
        Unfreeze = "unfreeze",
        /// Gives dead letters a new round of attempts, starting now.
        Replay = "replay",
        /// Drops dead letters without retrying them.
        Discard = "discard",
        /// Keeps the record at a group's commit as a parked letter, and moves the group past it.
        Skip = "skip",
        /// Moves a group's commits to a time, to an end of the log, or to given offsets.
        Seek = "seek",
    }
}

impl Command {
    /// Returns whether the command acts on dead letters.
    pub(crate) fn is_for_letters(self) -> bool {
        matches!(self, Self::Replay | Self::Discard)
    }

    /// Returns whether the command moves the committed offsets of a consumer group.
    pub(crate) fn moves_offsets(self) -> bool {
        matches!(self, Self::Skip | Self::Seek)
    }

    /// Returns the fields that the command requires, and those that it may have.
    fn fields(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Pause => (&["service"], &["queue", "ttl"]),
            Self::Resume => (&["service"], &["queue", "pauseId", "force", "ttl", "direct"]),
            Self::Scale => (&["service", "consumers"], &["queue", "ttl"]),
            Self::Throttle => (&["service", "rate"], &["queue", "ttl"]),
            Self::Clear => (&[], &["service", "queue", "group", "overrideId"]),
            Self::Skip => (&["group", "topic", "partition", "offset"], &["dryRun", "ttl"]),
            Self::Seek => (&["group"], &["to", "topic", "partition", "offsets", "dryRun", "ttl"]),
            Self::Forget => (&["service"], &["queue"]),
            Self::DisableRule => (&["rule"], &["service", "ttl"]),
            Self::EnableRule => (&["rule"], &["service"]),
            Self::ConfirmRule => (&["rule"], &[]),
            Self::Freeze => (&[], &["service", "ttl"]),
            Self::Unfreeze => (&[], &["service"]),
            Self::Replay => (
                &["service"],
                &["letters", "filter", "all", "overflow", "toTopic", "rate", "dryRun", "selection"],
            ),
            Self::Discard => (
                &["service"],
                &["letters", "filter", "all", "overflow", "rate", "dryRun", "selection"],
            ),
        }
    }
}

/// A command from an operator. Unknown fields are rejected, because ignoring a misspelt `"qeue"`
/// would pause a whole service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Override {
    /// What to do.
    pub command: Command,
    /// The service to act on.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub service: Option<ServiceName>,
    /// The queue to act on. Without it, the command applies to the whole service.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub queue: Option<QueueName>,
    /// The rule or the schedule to switch off or on, or the rule to confirm.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub rule: Option<RuleName>,
    /// The consumer group to move, or whose skip or seek to clear.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub group: Option<GroupName>,
    /// The topic of the record to skip, or the only topic that a seek moves.
    #[serde(default, deserialize_with = "selected_topic", skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The partition of the record to skip, or the only partition that a seek moves.
    #[serde(
        default,
        deserialize_with = "selected_number",
        skip_serializing_if = "Option::is_none"
    )]
    pub partition: Option<i32>,
    /// The offset of the record to skip, which must be the group's commit.
    #[serde(
        default,
        deserialize_with = "selected_number",
        skip_serializing_if = "Option::is_none"
    )]
    pub offset: Option<i64>,
    /// Where a seek moves the group: `earliest`, `latest`, or a time such as `2026-12-29T03:00:00Z`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "server", schema(value_type = Option<String>))]
    pub to: Option<SeekTarget>,
    /// The offsets to which a seek moves the group, in place of `to`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Vec<PartitionOffset>>,
    /// The `id` of the one pause to end.
    #[serde(
        default,
        alias = "pause_id",
        deserialize_with = "override_id",
        skip_serializing_if = "Option::is_none"
    )]
    pub pause_id: Option<String>,
    /// The id of the one override to clear.
    #[serde(
        default,
        alias = "override_id",
        deserialize_with = "override_id",
        skip_serializing_if = "Option::is_none"
    )]
    pub override_id: Option<String>,
    /// The total of consumers over all instances.
    #[serde(default, deserialize_with = "lenient::count", skip_serializing_if = "Option::is_none")]
    pub consumers: Option<u32>,
    /// Whether a resume also suspends the pauses of rules.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub force: Option<bool>,
    /// Whether `weir resume --direct` has written this resume while Weir was down. It then also ends
    /// totals of 0, and a `ttl` counts from when Weir reads it.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub direct: Option<bool>,
    /// The letters to replay or discard, by id.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub letters: Option<Vec<LetterId>>,
    /// A filter that selects the letters to replay or discard.
    #[serde(
        default,
        deserialize_with = "lenient::selector",
        skip_serializing_if = "Option::is_none"
    )]
    pub filter: Option<LetterFilter>,
    /// Whether to replay or discard all of the service's letters.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub all: Option<bool>,
    /// Whether a `filter` or `all` also takes the service's letters that wait in Kafka for room.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub overflow: Option<bool>,
    /// Whether a replay writes Kafka records back to their topic, even if their consumer takes them.
    #[serde(
        default,
        alias = "to_topic",
        deserialize_with = "lenient::flag",
        skip_serializing_if = "Option::is_none"
    )]
    pub to_topic: Option<bool>,
    /// The most records a second for a throttle, or letters a second for a replay or a discard.
    #[serde(
        default,
        deserialize_with = "lenient::amount",
        skip_serializing_if = "Option::is_none"
    )]
    pub rate: Option<f64>,
    /// Whether only to count the letters or records that it would affect, and change nothing.
    #[serde(
        default,
        alias = "dry_run",
        deserialize_with = "lenient::flag",
        skip_serializing_if = "Option::is_none"
    )]
    pub dry_run: Option<bool>,
    /// The token from the answer to a dry run of this override. The override then takes only the
    /// letters that the dry run counted, less any that have changed since.
    #[serde(default, deserialize_with = "selection", skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// Set by Weir if the sender's token is limited to some services. A seek then keeps to topics on
    /// which its group has a commit, and a service's clear leaves the moves of shared groups alone.
    #[serde(default, deserialize_with = "lenient::flag", skip_serializing_if = "Option::is_none")]
    pub limited: Option<bool>,
    /// How long the override lasts, counted from when the broker appended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Span>,
    /// The reason for the override. Credentials in it are masked, since it is shown in many places.
    #[serde(
        default,
        deserialize_with = "lenient::masked_text",
        skip_serializing_if = "Option::is_none"
    )]
    pub reason: Option<String>,
    /// Who issued the override.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// An id of the sender's choice, which the decisions repeat as `overrideId`.
    #[serde(default, deserialize_with = "lenient::text", skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

/// Reads the id of an earlier override, which may be absent but neither null nor empty.
fn override_id<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let id: Option<lenient::Text> = lenient::selector(from)?;
    let id = id.map(|id| names::checked(&id.0).map(str::to_owned));
    id.transpose().map_err(serde::de::Error::custom)
}

/// Reads the token by which a dry run names the letters that it counted. It may not be empty. An
/// unset variable in a script must not turn a confirmed override into one for every matching
/// letter.
fn selection<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let cause = "it is empty: give the token from the answer to a dry run";
    lenient::text(from)?.map(Some).ok_or_else(|| serde::de::Error::custom(cause))
}

impl Override {
    /// Creates an override with only its command.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            service: None,
            queue: None,
            rule: None,
            group: None,
            topic: None,
            partition: None,
            offset: None,
            to: None,
            offsets: None,
            pause_id: None,
            override_id: None,
            consumers: None,
            force: None,
            direct: None,
            letters: None,
            filter: None,
            all: None,
            overflow: None,
            to_topic: None,
            rate: None,
            dry_run: None,
            selection: None,
            limited: None,
            ttl: None,
            reason: None,
            by: None,
            id: None,
        }
    }

    /// Returns whether `force` is set and true.
    pub(crate) fn is_forced(&self) -> bool {
        self.force == Some(true)
    }

    /// Returns whether `toTopic` is set and true.
    pub(crate) fn asks_for_topic(&self) -> bool {
        self.to_topic == Some(true)
    }

    /// Returns whether `direct` is set and true.
    pub(crate) fn is_direct(&self) -> bool {
        self.direct == Some(true)
    }

    /// Returns whether `limited` is set and true.
    pub(crate) fn is_limited(&self) -> bool {
        self.limited == Some(true)
    }

    /// Returns whether `overflow` is set and true.
    pub(crate) fn includes_overflow(&self) -> bool {
        self.overflow == Some(true)
    }

    /// Checks that a replay or a discard selects its letters in exactly one way.
    fn validate_selection(&self) -> Result<(), Invalid> {
        let named = self.letters.as_ref().map(Vec::len);
        limits::at_most("letters", named.unwrap_or(0), limits::LETTERS_PER_OVERRIDE)?;
        let ways = [named.is_some(), self.filter.is_some(), self.all == Some(true)];
        let fault = match &self.filter {
            _ if named == Some(0) => "letters: the list is empty, and selects nothing",
            _ if ways.into_iter().filter(|is_given| *is_given).count() != 1 => {
                "choose the letters in one way: a list in \"letters\", a \"filter\", or \"all\":true"
            }
            Some(filter) if *filter == LetterFilter::default() => {
                "filter: it is empty; say \"all\":true to select everything"
            }
            Some(filter) if filter.state == Some(LetterState::Settled) => {
                "filter.state: a settled letter stays settled"
            }
            _ if named.is_some() && self.includes_overflow() => {
                "overflow: it goes with a \"filter\" or \"all\", and not with a list of letters"
            }
            _ if self.rate == Some(0.0) => {
                "rate: zero would never start; leave it out for no limit"
            }
            _ => return Ok(()),
        };
        Err(Invalid::new(fault))
    }

    /// Checks that a seek says in exactly one way where to move the group.
    fn validate_seek(&self) -> Result<(), Invalid> {
        let offsets = self.offsets.as_deref().unwrap_or_default();
        let mut seen = BTreeSet::new();
        if let Some(twice) = offsets.iter().find(|it| !seen.insert((&it.topic, it.partition))) {
            let PartitionOffset { topic, partition, .. } = twice;
            return Err(Invalid::new(format!("offsets: {topic}/{partition} is listed twice")));
        }
        let fault = match (self.to, &self.offsets) {
            (Some(_), Some(_)) | (None, None) => {
                "seek needs either \"to\" (a time, earliest or latest) or \"offsets\""
            }
            (None, _) if offsets.is_empty() => "offsets: the list is empty, and moves nothing",
            (None, _) if self.topic.is_some() || self.partition.is_some() => {
                "\"topic\" and \"partition\" go with \"to\"; each of the \"offsets\" has its own"
            }
            _ if self.partition.is_some() && self.topic.is_none() => {
                "partition: it needs a \"topic\""
            }
            _ => return Ok(()),
        };
        Err(Invalid::new(fault))
    }

    /// Checks that a clear names either a service or a group.
    fn validate_clear(&self) -> Result<(), Invalid> {
        let fault = match (&self.service, &self.group) {
            (None, None) => "clear needs the field \"service\", or \"group\" for a skip or a seek",
            (_, Some(_)) if self.service.is_some() || self.queue.is_some() => {
                "clear takes \"group\" in place of \"service\" and \"queue\""
            }
            _ => return Ok(()),
        };
        Err(Invalid::new(fault))
    }

    /// Checks that the override has every field that its command requires, and none that the
    /// command does not take.
    fn validate_fields(&self) -> Result<(), Invalid> {
        let command = self.command;
        let (needed, allowed) = command.fields();
        for (field, given) in [
            ("service", self.service.is_some()),
            ("queue", self.queue.is_some()),
            ("rule", self.rule.is_some()),
            ("group", self.group.is_some()),
            ("topic", self.topic.is_some()),
            ("partition", self.partition.is_some()),
            ("offset", self.offset.is_some()),
            ("to", self.to.is_some()),
            ("offsets", self.offsets.is_some()),
            ("pauseId", self.pause_id.is_some()),
            ("overrideId", self.override_id.is_some()),
            ("consumers", self.consumers.is_some()),
            ("force", self.is_forced()),
            ("direct", self.is_direct()),
            ("ttl", self.ttl.is_some()),
            ("letters", self.letters.is_some()),
            ("filter", self.filter.is_some()),
            ("all", self.all == Some(true)),
            ("overflow", self.includes_overflow()),
            ("toTopic", self.asks_for_topic()),
            ("rate", self.rate.is_some()),
            ("dryRun", self.dry_run == Some(true)),
            ("selection", self.selection.is_some()),
        ] {
            if !given && needed.contains(&field) {
                return Err(Invalid::new(format!("{command} needs the field {field:?}")));
            }
            if given && !needed.contains(&field) && !allowed.contains(&field) {
                return Err(Invalid::new(format!("{command} takes no field {field:?}")));
            }
        }
        Ok(())
    }
}

impl Input for Override {
    fn validate(&self) -> Result<(), Invalid> {
        self.validate_fields()?;
        if self.command.is_for_letters() {
            self.validate_selection()?;
        }
        match self.command {
            Command::Seek => self.validate_seek()?,
            Command::Clear => self.validate_clear()?,
            _ => {}
        }
        limits::consumers(self.consumers)?;
        self.rate.map(limits::rate).transpose()?;
        limits::texts(&[("reason", &self.reason)])?;
        for (field, name) in [("by", &self.by), ("id", &self.id)] {
            name.as_deref().map(names::checked).transpose().map_err(|e| e.at(field))?;
        }
        if self.is_direct() && self.pause_id.is_some() {
            return Err(Invalid::new("direct: it ends every pause, so it takes no \"pauseId\""));
        }
        if self.ttl == Some(Span::default()) {
            return Err(Invalid::new("ttl: zero would end at once; leave it out for no end"));
        }
        if self.command == Command::Resume && self.is_forced() != self.ttl.is_some() {
            return Err(Invalid::new(
                "resume takes \"force\":true and a ttl together: rules are overruled for a time only",
            ));
        }
        Ok(())
    }
}
