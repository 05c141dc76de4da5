//! Chooses the consumer groups that the lag poller watches, and reads their members and commits.
//!
//! Time is counted in *sweeps*, each of which is one pass over the watched groups. The list
//! of groups, and each idle group, is read only once in `SLOW_REFRESH_SWEEPS`.

use std::collections::{BTreeMap, BTreeSet};

use tracing::{info, warn};

use super::group_types::{Absence, ShareAndStreamsGroups};
use super::pace::{Moment, Pace};
use super::patterns::matcher;
use super::schedule::{FORBIDDEN_SWEEPS, SLOW_REFRESH_SWEEPS};
use super::shares::{by_priority, groups_report};
use crate::domain::lag::LagTargets;
use crate::domain::limits::LimitReport;
use crate::events::{GroupName, GroupType};
use crate::kafka::admin::{
    Admin, AdminResult, Commits, Membership, Protocol, is_forbidden, is_unanswered,
};

/// The most known groups whose members are read again in one sweep. Each costs two requests.
const MAX_DESCRIBED_PER_SWEEP: usize = 100;
/// The most of those that commit on time, which shows that their members are at work.
const MAX_ON_TIME_DESCRIBED: usize = 20;
/// Up to this many groups are cheap enough to read in every sweep, whenever they commit.
const MAX_GROUPS_WITHOUT_REST: usize = 100;
/// The number of sweeps for which a listed group that Weir may not describe is left alone. There
/// may be thousands, and the broker logs each refusal.
const SKIPPED_SWEEPS: u64 = 600;

pub struct WatchedGroup {
    /// `None` until the group is described, and after a description has failed.
    pub membership: Option<Membership>,
    pub commits: AdminResult<Commits>,
    /// Whether the group was caught up and no record has arrived since. Only a reset can move its
    /// commits then.
    pub idle: bool,
    /// When the group's commits move.
    pub pace: Pace,
    /// Whether this sweep leaves the group out, because its next commit is not due yet.
    pub is_resting: bool,
    /// Whether the group's coordinator has left a request unanswered. No sweep asks about the group
    /// until a background check in `hanging.rs` has got an answer.
    pub is_hanging: bool,
    /// `None` if the type is not known, or the group does not exist.
    pub group_type: Option<GroupType>,
    /// The topics that had commits but no assigned partition when the group was last stable.
    pub dropped: BTreeSet<String>,
    /// The protocol that the members use, or used when the group last had any.
    pub protocol: Protocol,
    /// Set while the broker says that there is no classic or KIP-848 group of this id. It holds the
    /// evidence of whether the id is that of a share group or a Streams group instead.
    absence: Option<Absence>,
    /// The sweep in which the members were last read.
    described_in: Option<u64>,
}

impl WatchedGroup {
    fn new() -> Self {
        Self {
            membership: None,
            commits: Ok(Commits::new()),
            idle: false,
            pace: Pace::default(),
            is_resting: false,
            is_hanging: false,
            group_type: None,
            dropped: BTreeSet::new(),
            protocol: Protocol::default(),
            absence: None,
            described_in: None,
        }
    }

    pub fn coordinator(&self) -> Option<i32> {
        self.membership.as_ref()?.coordinator
    }

    /// Returns the number of members, or `None` if they cannot be seen.
    pub fn members(&self) -> Option<u32> {
        // librdkafka shows no members for a share or Streams group, nor for one that does not
        // exist. That count of 0 holds only if it is certain that the group does not exist: the
        // list of share and Streams groups lacks it, and it has no commits.
        let is_known = self.absence.is_none_or(|absence| absence.is_certain(self.has_commits()));
        self.membership.as_ref().filter(|_| is_known).map(|group| group.members)
    }

    /// Returns whether the last description has consumers that could make the group's commits.
    fn is_settled(&self) -> bool {
        let group = self.membership.as_ref();
        group.is_some_and(|group| !group.rebalancing && (group.members > 0 || group.standalone))
    }

    fn has_commits(&self) -> bool {
        self.commits.as_ref().is_ok_and(|commits| !commits.is_empty())
    }

    /// Notes whether the group, as it was just described, exists for librdkafka.
    fn note_existence(&mut self, exists: bool) {
        // Commits that were read earlier may have been deleted with the group.
        self.idle &= exists || self.absence.is_some();
        let absence = self.absence.unwrap_or_default();
        self.absence = (!exists).then_some(Absence { had_commits: self.has_commits(), ..absence });
        if !exists {
            self.dropped.clear();
        }
    }

    /// Updates the group's type. It stays as it was while the members or commits cannot be read.
    fn note_type(&mut self) {
        let (Some(group), Ok(_)) = (&self.membership, &self.commits) else { return };
        self.group_type = match (self.absence, &group.protocol) {
            (Some(absence), _) => absence.group_type(self.has_commits()),
            (None, Protocol::Classic { .. }) => Some(GroupType::Classic),
            (None, Protocol::Consumer) => Some(GroupType::Consumer),
        };
    }

    /// Takes the group out of the sweeps if the request behind `answer` ran out of time.
    fn note_timeout<T>(&mut self, answer: &AdminResult<T>) {
        if let Some(cause) = answer.as_ref().err().filter(|cause| is_unanswered(cause)) {
            (self.is_hanging, self.membership, self.described_in) = (true, None, None);
            self.commits = Err(cause.clone());
        }
    }

    /// Records the topics that the members no longer read. By default, Kafka keeps the commits on
    /// such a topic for a week.
    fn note_dropped_topics(&mut self) {
        let (Some(group), Ok(commits)) = (&self.membership, &self.commits) else { return };
        if !group.rebalancing && !group.assigned.is_empty() {
            let dropped = commits.keys().filter(|topic| !group.assigned.contains_key(*topic));
            self.dropped = dropped.cloned().collect();
        }
    }
}

#[derive(Default)]
pub struct WatchedGroups {
    pub groups: BTreeMap<GroupName, WatchedGroup>,
    /// The sweep in which the groups are chosen again.
    pub due: u64,
    /// The groups that the poller watched on the node that ran it before. They are looked up even
    /// if no listing has them.
    pub inherited: BTreeSet<GroupName>,
    share_and_streams: ShareAndStreamsGroups,
    /// Whether the broker has refused the last listing of groups for lack of a right.
    is_listing_forbidden: bool,
    /// The listed groups that Weir may not describe, each with the sweep in which it was refused.
    skipped: BTreeMap<GroupName, u64>,
    has_logged_skipping: bool,
    /// The report that the last call of `choose` left groups out because of `lag.max_groups`.
    pub over_limit: Option<LimitReport>,
}

impl WatchedGroups {
    /// Chooses the groups, if that is due. If the broker cannot list them, the known ones stay.
    pub fn choose(
        &mut self,
        admin: &Admin,
        targets: &LagTargets,
        prefix: &str,
        sweep: u64,
    ) -> AdminResult<()> {
        if sweep < self.due {
            return Ok(());
        }
        let settings = &targets.settings;
        let mut listing = if targets.has_patterns() { admin.list_groups() } else { Ok(Vec::new()) };
        // Kafka lists just the groups that Weir may describe, but other brokers refuse the request.
        // That is no failure of the sweep, since the registered groups need no listing.
        let refusal = listing.as_ref().err().filter(|cause| is_forbidden(cause));
        if let (Some(cause), false) = (refusal, self.is_listing_forbidden) {
            warn!("cannot list the consumer groups, so only registered ones are watched: {cause}");
        }
        self.is_listing_forbidden = refusal.is_some();
        if self.is_listing_forbidden {
            listing = Ok(Vec::new());
        }
        let listed_names = listing.iter().flatten().map(|(name, _)| name.as_str());
        let matches = matcher(targets, prefix, listed_names);

        // `found` has the groups that match a pattern, each with whether it may have members.
        // A group whose coordinator is down is not listed, so it stays until its commits are gone.
        let mut found: BTreeMap<_, _> = (self.groups.iter())
            .filter(|(name, entry)| {
                matches(name) && !entry.commits.as_ref().is_ok_and(Commits::is_empty)
            })
            .map(|(name, entry)| (name.clone(), entry.members() != Some(0)))
            .collect();
        let inherited = std::mem::take(&mut self.inherited).into_iter();
        found.extend(inherited.filter(|name| matches(name)).map(|name| (name, true)));
        // The members of these groups cannot be seen, so they are assumed to have some.
        let others = self.share_and_streams.names.iter().map(|name| (name, true));
        let listed = listing.iter().flatten().map(|(name, has_members)| (name, *has_members));
        for (name, has_members) in others.chain(listed).filter(|(name, _)| matches(name)) {
            // Only the empty id fails to parse, and no consumer can join a group with that id.
            found.extend(name.parse::<GroupName>().ok().map(|name| (name, has_members)));
        }

        self.skipped.retain(|_, at| sweep < *at + SKIPPED_SWEEPS && settings.patterns().is_empty());
        found.retain(|name, _| !self.skipped.contains_key(name));

        // This adds the groups of services' queues. Other groups without members come last.
        let ordered = by_priority(targets, &found, |name| self.groups.contains_key(name));
        let report = groups_report(targets, &ordered);
        if let (Some(LimitReport { problem, cure, .. }), None) = (&report, &self.over_limit) {
            warn!("{problem}: {cure}");
        }
        self.over_limit = report;
        let chosen: BTreeSet<_> = ordered.into_iter().take(settings.max_groups).cloned().collect();
        self.groups.retain(|name, _| chosen.contains(name));
        for name in chosen {
            self.groups.entry(name).or_insert_with(WatchedGroup::new);
        }
        let wait = if self.is_listing_forbidden { FORBIDDEN_SWEEPS } else { SLOW_REFRESH_SWEEPS };
        listing.as_ref().map(|_| self.due = sweep + wait).map_err(Clone::clone)
    }

    /// Returns whether there are so many groups that unregistered ones are read sparingly.
    pub fn are_many(&self) -> bool {
        self.groups.len() > MAX_GROUPS_WITHOUT_REST
    }

    /// Marks the groups that this sweep leaves out. A registered group is never among them, since
    /// commands, throttles and autoscalers go by its commits.
    pub fn mark_resting(&mut self, targets: &LagTargets, now: Moment) {
        let are_many = self.are_many();
        for (name, entry) in &mut self.groups {
            entry.is_resting = are_many
                && entry.pace.may_rest(now)
                && entry.commits.is_ok()
                && !targets.queues.contains_key(name);
        }
    }

    /// Reads the members of all new groups, then of those that have just fallen silent, and then of
    /// those whose members were read longest ago.
    /// Members with the client id `ignored` are Weir's own.
    pub fn describe(&mut self, admin: &Admin, targets: &LagTargets, ignored: &str, now: Moment) {
        let (sweep, are_many) = (now.sweep, self.are_many());
        let mut due: Vec<_> = (self.groups.iter_mut())
            .filter(|(_, entry)| !entry.is_hanging && !entry.is_resting)
            .filter(|(_, entry)| {
                !entry.idle || entry.described_in.is_none_or(|at| sweep >= at + SLOW_REFRESH_SWEEPS)
            })
            .collect();
        due.sort_by_key(|(_, entry)| {
            entry.described_in.map(|at| (!entry.pace.is_late(now.at), at))
        });
        let mut on_time = 0;
        due.retain(|(name, entry)| {
            let is_on_time = are_many
                && entry.pace.is_on_time(sweep)
                && entry.is_settled()
                && !targets.queues.contains_key(*name);
            on_time += usize::from(is_on_time);
            !is_on_time || on_time <= MAX_ON_TIME_DESCRIBED
        });
        let new = due.partition_point(|(_, entry)| entry.described_in.is_none());
        due.truncate(new + MAX_DESCRIBED_PER_SWEEP);
        let asked: Vec<_> =
            due.iter().map(|(name, entry)| (name.as_str(), entry.coordinator())).collect();
        let answers = admin.memberships(&asked, ignored);
        let mut forbidden = Vec::new();
        for ((name, entry), answer) in due.into_iter().zip(answers) {
            forbidden
                .extend(answer.as_ref().is_err_and(|it| is_forbidden(it)).then(|| name.clone()));
            entry.note_timeout(&answer);
            entry.described_in = answer.is_ok().then_some(sweep);
            entry.membership = answer.ok();
            if let Some(group) = &entry.membership {
                // An empty classic group names no assignor, so the last known one is kept.
                let is_known = !matches!(&group.protocol, Protocol::Classic { assignor } if assignor.is_empty());
                if is_known || entry.protocol == Protocol::Consumer {
                    entry.protocol = group.protocol.clone();
                }
                entry.note_existence(group.exists);
            }
        }
        // A group that a service or `lag.groups` asks for stays, and its status names the cause.
        forbidden.retain(|it| {
            targets.settings.patterns().is_empty() && !targets.queues.contains_key(it)
        });
        for name in forbidden {
            if !std::mem::replace(&mut self.has_logged_skipping, true) {
                info!(
                    "groups that Weir may list but not describe are not watched, such as {name:?}"
                );
            }
            self.groups.remove(&name);
            self.skipped.insert(name, sweep);
        }
    }

    /// Looks for share groups and Streams groups, if that is due.
    pub fn find_share_and_streams(&mut self, admin: &Admin, targets: &LagTargets, sweep: u64) {
        let absent = (self.groups.iter_mut())
            .filter_map(|(name, entry)| Some((name.as_str(), entry.absence.as_mut()?)));
        let has_patterns = targets.has_patterns() && !self.is_listing_forbidden;
        // `refresh` returns whether the list of such groups has changed. The watched groups are
        // then chosen again.
        if self.share_and_streams.refresh(admin, absent.collect(), has_patterns, sweep) {
            self.due = 0;
        }
    }

    /// Reads the commits of all active groups, and of the idle ones in turn. Fails if none could be
    /// read.
    pub fn read_commits(&mut self, admin: &Admin, now: Moment) -> AdminResult<()> {
        let (asked, entries): (Vec<_>, Vec<_>) = (self.groups.iter_mut().zip(now.sweep..))
            .filter(|((_, entry), _)| !entry.is_hanging && !entry.is_resting)
            .filter(|((_, entry), turn)| !entry.idle || turn % SLOW_REFRESH_SWEEPS == 0)
            .map(|((name, entry), _)| ((name.as_str(), entry.coordinator()), entry))
            .unzip();
        for (entry, commits) in entries.into_iter().zip(admin.commits(&asked)) {
            let has_moved = entry.has_commits() && commits.is_ok() && commits != entry.commits;
            entry.pace.note(now, has_moved);
            entry.note_timeout(&commits);
            entry.commits = commits;
            entry.note_dropped_topics();
        }
        self.groups.values_mut().for_each(WatchedGroup::note_type);
        let mut all = self.groups.values().map(|entry| &entry.commits);
        match all.next() {
            Some(Err(cause)) if all.all(Result::is_err) => Err(cause.clone()),
            _ => Ok(()),
        }
    }
}
