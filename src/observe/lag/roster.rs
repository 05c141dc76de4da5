//! Which groups are watched, and who is in them.

use std::collections::{BTreeMap, BTreeSet};

use tracing::warn;
use wildmatch::WildMatch;

use super::SELDOM;
use crate::domain::lag::LagTargets;
use crate::events::GroupName;
use crate::kafka::groups::{Answer, Inspector, Membership};

/// Groups whose members are read again in one sweep. Each costs up to four requests.
const DESCRIBED_PER_SWEEP: usize = 100;

#[derive(Default)]
pub struct Entry {
    pub membership: Option<Membership>,
    /// Whether it had lag in the last sweep.
    pub behind: bool,
    described: Option<u64>,
}

#[derive(Default)]
pub struct Roster {
    pub groups: BTreeMap<GroupName, Entry>,
    /// The sweep in which the groups are chosen again.
    pub due: u64,
    over_limit: bool,
}

/// Weir's own groups match only a pattern that asks for them.
pub fn matcher(patterns: &[String], prefix: &str) -> impl Fn(&str) -> bool {
    let own = format!("{prefix}.");
    let patterns: Vec<_> =
        patterns.iter().map(|text| (WildMatch::new(text), text.starts_with(prefix))).collect();
    move |group| {
        let is_own = group.starts_with(&own);
        patterns.iter().any(|(pattern, asks)| (*asks || !is_own) && pattern.matches(group))
    }
}

impl Roster {
    /// Chooses the groups, if that is due. When they cannot be listed, those known stay.
    pub fn choose(
        &mut self,
        inspector: &Inspector,
        targets: &LagTargets,
        prefix: &str,
        sweep: u64,
    ) -> Answer<()> {
        if sweep < self.due {
            return Ok(());
        }
        let LagTargets { settings, queues } = targets;
        let matches = matcher(&settings.groups, prefix);
        let listing = (!settings.groups.is_empty()).then(|| inspector.list_groups()).transpose();
        let (listed, complete) = match &listing {
            Ok(Some(listing)) => (&listing.groups[..], listing.complete),
            Ok(None) => (&[][..], true),
            Err(_) => (&[][..], false),
        };

        // Groups with members go before abandoned ones, and the watched before newcomers.
        let mut found = BTreeMap::new();
        if !complete {
            let known = self.groups.iter().filter(|(name, _)| matches(name));
            found.extend(known.map(|(name, entry)| {
                (name.clone(), entry.membership.as_ref().is_none_or(|group| group.members > 0))
            }));
        }
        for (name, live) in listed.iter().filter(|(name, _)| matches(name)) {
            let usable = name.parse::<GroupName>().ok().filter(|parsed| parsed.as_str() == name);
            found.extend(usable.map(|name| (name, *live)));
        }
        let mut found: Vec<_> =
            found.into_iter().filter(|(name, _)| !queues.contains_key(name)).collect();
        found.sort_by_cached_key(|(name, live)| (!live, !self.groups.contains_key(name)));

        let (wanted, limit) = (queues.len() + found.len(), settings.max_groups);
        if wanted > limit && !self.over_limit {
            warn!(
                "only {limit} of {wanted} groups are watched: narrow lag.groups or raise lag.max_groups"
            );
        }
        self.over_limit = wanted > limit;
        let chosen = queues.keys().cloned().chain(found.into_iter().map(|(name, _)| name));
        let chosen: BTreeSet<_> = chosen.take(limit).collect();
        self.groups.retain(|name, _| chosen.contains(name));
        for name in chosen {
            self.groups.entry(name).or_default();
        }
        listing.map(|_| self.due = sweep + SELDOM)
    }

    /// Reads the members of all new groups, and of those that have waited longest for it.
    pub fn describe(&mut self, inspector: &Inspector, sweep: u64) {
        let mut due: Vec<_> = (self.groups.iter_mut())
            .filter(|(_, entry)| {
                entry.behind || entry.described.is_none_or(|at| sweep >= at + SELDOM)
            })
            .collect();
        due.sort_by_key(|(_, entry)| entry.described);
        let new = due.partition_point(|(_, entry)| entry.described.is_none());
        due.truncate(new + DESCRIBED_PER_SWEEP);
        let names: Vec<_> = due.iter().map(|(name, _)| name.as_str()).collect();
        let answers = inspector.memberships(&names);
        for ((_, entry), answer) in due.into_iter().zip(answers) {
            entry.described = answer.is_ok().then_some(sweep);
            entry.membership = answer.ok();
        }
    }
}
