//! The `[lag]` section of the configuration, and the consumer groups that the lag poller watches.
//! The poller reads the offsets of all of them in one *sweep*, once in each `interval`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::owners::{GroupOwner, GroupTenant};
use crate::events::limits::{GROUP_BYTES, NAME_BYTES, at_most};
use crate::events::{GroupName, Invalid, Millis, Span};

/// The default window, which is longer than the 30 s between the commits of Kafka Streams.
const DEFAULT_WINDOW: Millis = 45_000;

/// How lag is measured and judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct LagSettings {
    /// The time between two sweeps, each of which reads the offsets of all watched groups. From
    /// 50ms to 10m.
    pub interval: Span,
    /// Up to 1,000 patterns of consumer groups to watch, beside those of registered queues and of
    /// rules. Without this key, Weir watches every group that it may see. Weir's own groups match
    /// only a pattern that starts with its prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<String>>,
    /// The time over which statuses and rates are taken. Keep it longer than the time between your
    /// consumers' commits. From 100ms to 24h; at least three intervals are used. The groups of
    /// Kafka Connect get twice as long. Without this key the window is 45s, and a group that commits
    /// each second is `stalled` after about 8s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Span>,
    /// The most groups to watch, up to 20,000. The groups of live services come first, and
    /// abandoned ones last. Weir raises an alert when it leaves some out.
    pub max_groups: usize,
    /// The most records to read in one sweep, for their timestamps and to tell them from
    /// transaction markers. From 0 to 10,000.
    pub max_reads: usize,
    /// A paused queue becomes `stalled` once retention is this close to deleting its waiting
    /// records. At most half of the topic's retention is used.
    pub retention_margin: Span,
    /// Adds kafka_exporter's group and offset series to `/metrics`.
    pub kafka_exporter: bool,
    /// Serves Burrow's routes, with this as the cluster's name.
    pub burrow_cluster: Option<String>,
}

impl Default for LagSettings {
    fn default() -> Self {
        Self {
            interval: Span::from_secs(1),
            groups: None,
            window: None,
            max_groups: 2_000,
            max_reads: 200,
            retention_margin: Span::from_secs(3_600),
            kafka_exporter: false,
            burrow_cluster: None,
        }
    }
}

impl LagSettings {
    pub fn validate(&self) -> Result<(), Invalid> {
        let check = |key: &str, is_valid: bool, expected: &str| {
            is_valid.then_some(()).ok_or_else(|| Invalid::new(format!("lag.{key}: {expected}")))
        };
        let (interval, window) = (self.interval.millis(), self.given_window());
        check("interval", (50..=600_000).contains(&interval), "choose from 50ms to 10m")?;
        check("window", (100..=86_400_000).contains(&window), "choose from 100ms to 24h")?;
        check("max_groups", (1..=20_000).contains(&self.max_groups), "choose from 1 to 20000")?;
        check("max_reads", self.max_reads <= 10_000, "choose from 0 to 10000")?;
        let fits_a_path = self
            .burrow_cluster
            .as_ref()
            .is_none_or(|name| (1..=NAME_BYTES).contains(&name.len()) && !name.contains('/'));
        let expected = format!("give a name of 1 to {NAME_BYTES} bytes without \"/\"");
        check("burrow_cluster", fits_a_path, &expected)?;
        at_most("patterns", self.patterns().len(), 1_000).map_err(|e| e.at("lag.groups"))?;
        self.patterns().iter().try_for_each(|pattern| {
            check("groups", !pattern.trim().is_empty(), "a pattern is empty; \"*\" means all")?;
            at_most("bytes in a pattern", pattern.len(), GROUP_BYTES)
                .map_err(|e| e.at("lag.groups"))
        })
    }

    /// Returns the patterns that `groups` lists, which are none if the key is absent.
    pub fn patterns(&self) -> &[String] {
        self.groups.as_deref().unwrap_or_default()
    }

    fn given_window(&self) -> Millis {
        self.window.map_or(DEFAULT_WINDOW, |window| window.millis())
    }

    /// Returns the effective window, which covers at least three sweeps.
    pub fn window_ms(&self) -> Millis {
        self.given_window().max(3 * self.interval.millis())
    }

    /// Returns the settings by which a Kafka Connect connector's group is judged. Its tasks commit
    /// every 60 s by default, which the default window would take for a stall.
    pub(super) fn for_connectors(&self) -> Self {
        Self { window: Some(Span::from_millis(2 * self.window_ms())), ..self.clone() }
    }

    /// Returns the longest time until a group gets its first lag status, such as `stalled`,
    /// provided that the broker answers.
    pub fn verdict_ms(&self) -> Millis {
        self.fresh_ms() + self.window_ms()
    }

    /// Returns how long measurements stay valid without a new sweep. That is three intervals, plus
    /// 12 s for a sweep that has to wait for a broker that is down.
    pub(super) fn fresh_ms(&self) -> Millis {
        3 * self.interval.millis() + 12_000
    }
}

/// What the poller watches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LagTargets {
    pub settings: LagSettings,
    /// The patterns of groups to watch that do not come from `lag.groups`: those of rules, and the
    /// node's default for that key. They pass over the groups of tools, such as console consumers.
    pub extra_patterns: Vec<String>,
    /// The most partitions of all groups that no service has registered, if that is limited.
    pub unregistered_partitions: Option<usize>,
    /// The registered groups and their topics. An empty set means every topic for which the group
    /// has commits or assignments.
    pub queues: BTreeMap<GroupName, BTreeSet<String>>,
    /// The service of each registered group.
    pub owners: BTreeMap<GroupName, GroupOwner>,
    /// The groups and topics that are paused or at 0 consumers. Their offsets must not expire.
    pub stopped: BTreeMap<GroupName, BTreeSet<String>>,
    /// The groups whose lag status was restored from Weir's state at a takeover. The poller reports
    /// those that no longer exist.
    pub restored: BTreeSet<GroupName>,
}

impl LagTargets {
    /// Returns whether there is neither a registered group nor a pattern to watch.
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && !self.has_patterns()
    }

    /// Returns whether groups are found by their names too, which takes a listing of all groups.
    pub fn has_patterns(&self) -> bool {
        !(self.settings.patterns().is_empty() && self.extra_patterns.is_empty())
    }

    /// Returns whose part of the poller's limits a group counts against.
    pub fn tenant_of<'a>(&'a self, group: &'a str) -> GroupTenant<'a> {
        let owner = self.owners.get(group);
        owner.map_or(GroupTenant::Group(group), |owner| GroupTenant::Service(&owner.service))
    }

    /// Returns whether every service that has registered the group is dead or was heard only once,
    /// and is needed by no override, rule or config entry.
    pub fn is_minor(&self, group: &str) -> bool {
        self.owners.get(group).is_some_and(|owner| owner.is_minor)
    }
}
