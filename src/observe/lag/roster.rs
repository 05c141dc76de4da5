//! Which groups are watched, who is in them, and what they have committed.

use std::collections::{BTreeMap, BTreeSet};

use tracing::warn;
use wildmatch::WildMatch;

use super::SELDOM;
use crate::domain::lag::LagTargets;
use crate::events::GroupName;
use crate::kafka::groups::{Answer, Commits, Inspector, Membership};

/// Groups whose members are read again in one sweep. Each costs two requests.
const DESCRIBED_PER_SWEEP: usize = 100;

pub struct Entry {
    pub membership: Option<Membership>,
    pub commits: Answer<Commits>,
    /// It was caught up, and no record has come since. Only a reset can move its commits.
    pub resting: bool,
    described: Option<u64>,
}

impl Entry {
    fn coordinator(&self) -> Option<i32> {
        self.membership.as_ref()?.coordinator
    }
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
        let listing =
            if settings.groups.is_empty() { Ok(Vec::new()) } else { inspector.list_groups() };

        // A group whose coordinator is down is not listed, so it stays until its commits are gone.
        let mut found: BTreeMap<_, _> = (self.groups.iter())
            .filter(|(name, entry)| {
                matches(name) && !entry.commits.as_ref().is_ok_and(Commits::is_empty)
            })
            .map(|(name, entry)| {
                (name.clone(), entry.membership.as_ref().is_none_or(|it| it.members > 0))
            })
            .collect();
        for (name, live) in listing.iter().flatten().filter(|(name, _)| matches(name)) {
            let usable = name.parse::<GroupName>().ok().filter(|parsed| parsed.as_str() == name);
            found.extend(usable.map(|name| (name, *live)));
        }
        let mut found: Vec<_> =
            found.into_iter().filter(|(name, _)| !queues.contains_key(name)).collect();
        // Groups with members go before abandoned ones, and the watched before newcomers.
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
            let commits = Ok(Commits::new());
            let new = Entry { membership: None, commits, resting: false, described: None };
            self.groups.entry(name).or_insert(new);
        }
        listing.map(|_| self.due = sweep + SELDOM)
    }

    /// Reads the members of all new groups, and of those that have waited longest for it.
    pub fn describe(&mut self, inspector: &Inspector, sweep: u64) {
        let mut due: Vec<_> = (self.groups.iter_mut())
            .filter(|(_, entry)| {
                !entry.resting || entry.described.is_none_or(|at| sweep >= at + SELDOM)
            })
            .collect();
        due.sort_by_key(|(_, entry)| entry.described);
        let new = due.partition_point(|(_, entry)| entry.described.is_none());
        due.truncate(new + DESCRIBED_PER_SWEEP);
        let asked: Vec<_> =
            due.iter().map(|(name, entry)| (name.as_str(), entry.coordinator())).collect();
        let answers = inspector.memberships(&asked);
        for ((_, entry), answer) in due.into_iter().zip(answers) {
            entry.described = answer.is_ok().then_some(sweep);
            entry.membership = answer.ok();
        }
    }

    /// Reads the commits of the groups at work, and of the resting ones in turn. Fails if none
    /// could be read.
    pub fn read_commits(&mut self, inspector: &Inspector, sweep: u64) -> Answer<()> {
        let (asked, entries): (Vec<_>, Vec<_>) = (self.groups.iter_mut().zip(sweep..))
            .filter(|((_, entry), turn)| !entry.resting || turn % SELDOM == 0)
            .map(|((name, entry), _)| ((name.as_str(), entry.coordinator()), entry))
            .unzip();
        for (entry, commits) in entries.into_iter().zip(inspector.commits(&asked)) {
            entry.commits = commits;
        }
        let mut all = self.groups.values().map(|entry| &entry.commits);
        match all.next() {
            Some(Err(cause)) if all.all(Result::is_err) => Err(cause.clone()),
            _ => Ok(()),
        }
    }
}
