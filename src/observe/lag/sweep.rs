//! One sweep over the watched groups.
//!
//! Commits are read before end offsets, so that no commit is ahead of its end. The end is read
//! before the last stable offset, so that a record written between them is not taken for an open
//! transaction.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::Catalog;
use super::keepalive::KeepAlive;
use super::resting::Resting;
use super::roster::{Entry, Roster};
use super::waiting::Waiting;
use super::watches_nothing;
use crate::domain::lag::{GroupSample, LagSample, LagTargets, PartitionSample, TopicSample};
use crate::events::{GroupName, Millis};
use crate::kafka::Cluster;
use crate::kafka::admin::{Admin, Commits, Edge, is_missing};

/// Partitions and topics of one group. They keep its record on the lag topic under 3 MB.
pub const GROUP_PARTITIONS: usize = 4_000;
const GROUP_TOPICS: usize = 1_000;
/// Dropped topics that a sample names.
const NAMED_DROPPED: usize = 3;
/// Partitions of all groups together.
const SWEEP_PARTITIONS: usize = 200_000;

pub struct Sweep {
    pub sample: LagSample,
    /// Why nothing could be measured.
    pub trouble: Option<String>,
}

pub struct Poller<'a> {
    cluster: &'a Cluster,
    prefix: &'a str,
    cancelled: &'a (dyn Fn() -> bool + Sync),
    session: Option<Session<'a>>,
    reported: BTreeSet<GroupName>,
    /// Whether `reported` has taken in the groups of an earlier owner.
    has_inherited: bool,
}

/// The clients and all that they learned. It exists only while there is something to watch.
struct Session<'a> {
    admin: Admin<'a>,
    roster: Roster,
    catalog: Catalog,
    resting: Resting,
    waiting: Waiting<'a>,
    keep_alive: KeepAlive,
    sweeps: u64,
}

impl<'a> Poller<'a> {
    pub fn new(
        cluster: &'a Cluster,
        prefix: &'a str,
        cancelled: &'a (dyn Fn() -> bool + Sync),
    ) -> Self {
        Self {
            cluster,
            prefix,
            cancelled,
            session: None,
            reported: BTreeSet::new(),
            has_inherited: false,
        }
    }

    /// Has the next sweep choose its groups anew.
    pub fn retarget(&mut self) {
        if let Some(session) = &mut self.session {
            session.roster.due = 0;
            session.resting = Resting::default();
        }
    }

    pub fn sweep(&mut self, targets: &LagTargets, clock: &dyn Fn() -> Millis) -> Sweep {
        let inherits = !self.has_inherited && !targets.restored.is_empty();
        if inherits {
            self.has_inherited = true;
            self.reported.extend(targets.restored.iter().cloned());
        }
        let mut sweep = if watches_nothing(targets) {
            self.session = None;
            Sweep { sample: LagSample { at: clock(), ..LagSample::default() }, trouble: None }
        } else {
            let id = format!("{}.lag", self.prefix);
            let session = self.session.get_or_insert_with(|| Session {
                admin: Admin::for_groups(self.cluster, &id, self.cancelled),
                roster: Roster::default(),
                catalog: Catalog::default(),
                resting: Resting::default(),
                waiting: Waiting::new(self.cluster, id, self.cancelled),
                keep_alive: KeepAlive::new(self.cluster, keep_alive_id(self.prefix)),
                sweeps: 0,
            });
            if inherits {
                session.roster.inherited.clone_from(&targets.restored);
            }
            session.sweep(targets, self.prefix, clock)
        };
        let reported = sweep.sample.groups.iter().map(|sample| sample.group.clone()).collect();
        sweep.sample.gone = self.reported.difference(&reported).cloned().collect();
        self.reported = reported;
        sweep
    }
}

impl Session<'_> {
    fn sweep(&mut self, targets: &LagTargets, prefix: &str, clock: &dyn Fn() -> Millis) -> Sweep {
        self.sweeps += 1;
        let listed = self.roster.choose(&self.admin, targets, prefix, self.sweeps);
        self.resting.mark(&self.admin, &mut self.roster);
        self.roster.describe(&self.admin, &keep_alive_id(prefix), self.sweeps);
        self.roster.find_unsupported(&self.admin, targets, self.sweeps);
        let trouble = self.roster.read_commits(&self.admin, self.sweeps).and(listed).err();
        self.keep_alive.review(&self.admin, targets, &self.roster);

        let mut groups = self.outline(targets);
        let at = clock();
        self.add_offsets(&mut groups, targets.settings.kafka_exporter);
        self.waiting.look(&targets.settings, at, &mut groups);
        self.resting = Resting::among(&groups);
        Sweep { sample: LagSample { at, groups, gone: Vec::new() }, trouble }
    }

    /// Each group with its partitions and commits, registered groups first.
    fn outline(&mut self, targets: &LagTargets) -> Vec<GroupSample> {
        let mut groups: Vec<_> = self
            .roster
            .groups
            .iter()
            .map(|(name, entry)| {
                let commits = &entry.commits;
                let topics =
                    commits.as_ref().map(|it| topics_of(targets.queues.get(name), entry, it));
                (name, entry, commits, topics.unwrap_or_default())
            })
            // A group that consumes nothing is deleted, or has no lag to speak of.
            .filter(|(name, entry, commits, topics)| {
                !topics.is_empty()
                    || entry.unsupported
                    || commits.is_err()
                    || targets.queues.contains_key(*name)
            })
            .collect();
        groups.sort_by_cached_key(|(name, ..)| !targets.queues.contains_key(*name));
        let wanted = groups.iter().flat_map(|(.., topics)| topics.iter().take(GROUP_TOPICS));
        self.catalog.refresh(&self.admin, &wanted.copied().collect(), self.sweeps);

        let mut sweep_room = SWEEP_PARTITIONS;
        let samples = groups.into_iter().map(|(name, entry, commits, topics)| {
            if entry.unsupported {
                return GroupSample { unsupported: true, ..GroupSample::new(name.clone()) };
            }
            let membership = entry.membership.as_ref();
            let dropped = entry.dropped.iter().filter(|topic| !topics.contains(topic.as_str()));
            let names_topics = targets.queues.get(name).is_some_and(|topics| !topics.is_empty());
            let mut group = GroupSample {
                error: commits.as_ref().err().cloned(),
                members: membership.map(|it| it.members),
                rebalancing: membership.is_some_and(|it| it.rebalancing),
                standalone: membership.is_some_and(|it| it.standalone),
                truncated: topics.len() > GROUP_TOPICS,
                dropped: dropped.filter(|_| !names_topics).take(NAMED_DROPPED).cloned().collect(),
                offsets_at_risk: self.keep_alive.problem(name).cloned(),
                ..GroupSample::new(name.clone())
            };
            let settled = membership.filter(|it| it.members > 0 && !it.rebalancing);
            let mut room = GROUP_PARTITIONS.min(sweep_room);
            for name in topics.into_iter().take(GROUP_TOPICS) {
                let mut topic = TopicSample { topic: name.to_owned(), ..TopicSample::default() };
                match self.catalog.get(name) {
                    Err(cause) => {
                        (topic.error, topic.missing) = (Some(cause.to_owned()), is_missing(cause))
                    }
                    Ok(known) => {
                        let commits = commits.as_ref().ok().and_then(|commits| commits.get(name));
                        let held = settled.map(|it| it.assigned.get(name));
                        let partitions =
                            (0..known.layout.partitions).map(|partition| PartitionSample {
                                partition,
                                committed: commits.and_then(|it| it.get(&partition)).copied(),
                                unassigned: held
                                    .is_some_and(|it| it.is_none_or(|it| !it.contains(&partition))),
                                ..PartitionSample::default()
                            });
                        group.truncated |= partitions.len() > room;
                        topic.partitions = partitions.take(room).collect();
                        topic.id = known.layout.id;
                        topic.retention_ms = known.retention.ms;
                        topic.size_limited = known.retention.size_limited;
                        topic.compacted = known.retention.compacted;
                    }
                }
                room -= topic.partitions.len();
                sweep_room -= topic.partitions.len();
                group.topics.push(topic);
            }
            group
        });
        samples.collect()
    }

    /// Asks about each partition once, however many groups consume it. Lag needs the log
    /// start only where records wait, and `all_starts` has it read everywhere.
    fn add_offsets(&mut self, groups: &mut [GroupSample], all_starts: bool) {
        let mut uses = BTreeMap::<(&str, i32), Vec<&mut PartitionSample>>::new();
        for topic in groups.iter_mut().flat_map(|group| &mut group.topics) {
            for partition in &mut topic.partitions {
                uses.entry((&topic.topic, partition.partition)).or_default().push(partition);
            }
        }
        let mut errors = BTreeMap::new();
        let mut behind = (Vec::new(), Vec::new());
        let places: Vec<_> = uses.keys().copied().collect();
        for ((place, mut users), end) in
            uses.into_iter().zip(self.admin.offsets(Edge::End, &places))
        {
            match end {
                Ok(end) if !all_starts && users.iter().all(|user| user.committed >= Some(end)) => {
                    users.iter_mut().for_each(|user| user.end = Some(end));
                }
                Ok(end) => behind.extend([(place, (users, end))]),
                Err(cause) => drop(errors.insert(place.0.to_owned(), cause)),
            }
        }

        let (places, behind) = behind;
        let stables = self.admin.offsets(Edge::Stable, &places);
        let starts = self.admin.offsets(Edge::Start, &places);
        let edges = starts.into_iter().zip(stables).map(|(start, stable)| Ok((start?, stable?)));
        for ((place, (users, end)), edges) in places.into_iter().zip(behind).zip(edges) {
            match edges {
                Ok((start, stable)) => users.into_iter().for_each(|user| {
                    (user.start, user.end) = (Some(start), Some(end));
                    user.open = (stable < end).then_some(stable);
                }),
                Err(cause) => drop(errors.insert(place.0.to_owned(), cause)),
            }
        }

        for topic in groups.iter_mut().flat_map(|group| &mut group.topics) {
            if topic.partitions.iter().any(|partition| partition.end.is_none()) {
                topic.error = errors.get(&topic.topic).cloned();
                self.catalog.doubt(&topic.topic);
            }
        }
    }
}

/// The client id with which Weir joins a group to renew its offsets.
fn keep_alive_id(prefix: &str) -> String {
    format!("{prefix}.keep-alive")
}

/// The registered topics, or else all that the group has commits or assignments for and has not
/// dropped.
fn topics_of<'a>(
    registered: Option<&'a BTreeSet<String>>,
    entry: &'a Entry,
    commits: &'a Commits,
) -> BTreeSet<&'a str> {
    match registered.filter(|topics| !topics.is_empty()) {
        Some(topics) => topics.iter().map(String::as_str).collect(),
        None => {
            let assigned = entry.membership.iter().flat_map(|group| group.assigned.keys());
            let committed = commits.keys().filter(|topic| !entry.dropped.contains(*topic));
            committed.chain(assigned).map(String::as_str).collect()
        }
    }
}
