//! One sweep of the lag poller: a reading of the members, commits and log offsets of all watched
//! consumer groups.
//!
//! Commits are read before end offsets, so that no commit is ahead of its end. The end is read
//! before the last stable offset, so that a record written between them is not taken for an open
//! transaction.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::{WatchedGroup, WatchedGroups};
use super::hanging::HangingGroups;
use super::idle::IdleGroups;
use super::keepalive::KeepAlive;
use super::oldest_records::OldestRecords;
use super::pace::Moment;
use super::shares::PartitionShares;
use super::topics::TopicCache;
use crate::domain::lag::{GroupSample, LagSample, LagTargets, PartitionSample, TopicSample};
use crate::domain::limits::LimitReport;
use crate::events::{GroupName, GroupType, Millis};
use crate::kafka::Cluster;
use crate::kafka::admin::{Admin, Commits, Edge, is_missing};

/// The most partitions of one group. With the limit on topics, it keeps the group's record on the
/// lag topic under 3 MB.
pub const MAX_GROUP_PARTITIONS: usize = 4_000;
const MAX_GROUP_TOPICS: usize = 1_000;
/// The most dropped topics that a sample names. A topic is *dropped* if the group has commits on it
/// and its members no longer read it.
const MAX_NAMED_DROPPED: usize = 3;

pub struct Sweep {
    pub sample: LagSample,
    /// Why nothing could be measured.
    pub error: Option<String>,
    /// What the sweep has left out for lack of room.
    pub limits: Vec<LimitReport>,
}

pub struct Poller<'a> {
    cluster: &'a Cluster,
    prefix: &'a str,
    cancelled: &'a (dyn Fn() -> bool + Sync),
    session: Option<Session<'a>>,
    /// The groups in the last sweep. One that the next sweep lacks is reported as gone.
    reported: BTreeSet<GroupName>,
    /// Whether `reported` includes the groups that the poller watched on the node that ran it
    /// before.
    has_inherited: bool,
}

/// The Kafka clients and their caches. A session exists only while there is something to watch.
struct Session<'a> {
    admin: Admin<'a>,
    watched: WatchedGroups,
    topic_cache: TopicCache,
    /// The groups that were caught up. Their commits cannot move until their end offsets do.
    idle: IdleGroups,
    /// The groups whose coordinator has stopped answering, which a sweep leaves out.
    hanging: HangingGroups,
    /// Reads the oldest waiting record of a partition, for its timestamp.
    oldest_records: OldestRecords<'a>,
    /// Keeps the commits of queues that are paused or at 0 consumers from expiring.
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

    /// Makes the next sweep choose its groups again.
    pub fn retarget(&mut self) {
        if let Some(session) = &mut self.session {
            session.watched.due = 0;
            session.idle = IdleGroups::default();
        }
    }

    pub fn sweep(&mut self, targets: &LagTargets, clock: &dyn Fn() -> Millis) -> Sweep {
        // The `restored` groups have a stored status, which must go if they no longer exist.
        let inherits = !self.has_inherited && !targets.restored.is_empty();
        if inherits {
            self.has_inherited = true;
            self.reported.extend(targets.restored.iter().cloned());
        }
        let mut sweep = if targets.is_empty() {
            self.session = None;
            let sample = LagSample { at: clock(), ..LagSample::default() };
            Sweep { sample, error: None, limits: Vec::new() }
        } else {
            let id = format!("{}.lag", self.prefix);
            let session = self.session.get_or_insert_with(|| Session {
                admin: Admin::for_groups(self.cluster, &id, self.cancelled),
                watched: WatchedGroups::default(),
                topic_cache: TopicCache::default(),
                idle: IdleGroups::default(),
                hanging: HangingGroups::new(self.cluster, id.clone()),
                oldest_records: OldestRecords::new(self.cluster, id, self.cancelled),
                keep_alive: KeepAlive::new(self.cluster, keep_alive_id(self.prefix)),
                sweeps: 0,
            });
            if inherits {
                session.watched.inherited.clone_from(&targets.restored);
            }
            session.sweep(targets, self.prefix, clock)
        };
        // A group that rests until its next commit is due has no sample, but is not gone.
        let watched = self.session.iter().flat_map(|session| &session.watched.groups);
        let resting = watched.filter(|(_, entry)| entry.is_resting).map(|(name, _)| name);
        let sampled = sweep.sample.groups.iter().map(|sample| &sample.group);
        let reported = sampled.chain(resting).cloned().collect();
        sweep.sample.gone = self.reported.difference(&reported).cloned().collect();
        self.reported = reported;
        sweep
    }
}

impl Session<'_> {
    fn sweep(&mut self, targets: &LagTargets, prefix: &str, clock: &dyn Fn() -> Millis) -> Sweep {
        self.sweeps += 1;
        let listed = self.watched.choose(&self.admin, targets, prefix, self.sweeps);
        self.hanging.update(&mut self.watched);
        let now = Moment { sweep: self.sweeps, at: clock() };
        self.watched.mark_resting(targets, now);
        self.idle.mark(&self.admin, &mut self.watched);
        self.watched.describe(&self.admin, targets, &keep_alive_id(prefix), now);
        self.watched.find_share_and_streams(&self.admin, targets, self.sweeps);
        let error = self.watched.read_commits(&self.admin, now).and(listed).err();
        self.keep_alive.update(&self.admin, targets, &self.watched);

        let (mut groups, mut limits) = self.samples_with_commits(targets);
        limits.extend(self.watched.over_limit.clone());
        for sample in &mut groups {
            let rest = sample.group.strip_prefix(prefix);
            sample.is_own = rest.is_some_and(|rest| rest.starts_with('.'));
        }
        let at = clock();
        // The series that imitate kafka_exporter's include the log start of every partition.
        self.add_offsets(&mut groups, targets.settings.kafka_exporter);
        let is_late =
            |name: &GroupName| self.watched.groups.get(name).is_some_and(|it| it.pace.is_late(at));
        self.oldest_records.annotate(targets, at, &mut groups, &is_late, self.watched.are_many());
        self.idle = IdleGroups::find(&groups);
        Sweep { sample: LagSample { at, groups, gone: Vec::new() }, error, limits }
    }

    /// Returns each group that does not rest, with its partitions and commits, starting with those that a service has
    /// registered for a queue. Also returns a report for the services or groups whose partitions
    /// exceed their part of the limit.
    fn samples_with_commits(
        &mut self,
        targets: &LagTargets,
    ) -> (Vec<GroupSample>, Vec<LimitReport>) {
        let mut groups: Vec<_> = self
            .watched
            .groups
            .iter()
            .map(|(name, entry)| {
                let commits = &entry.commits;
                let topics = commits
                    .as_ref()
                    .map(|commits| topics_of(targets.queues.get(name), entry, commits));
                (name, entry, commits, topics.unwrap_or_default())
            })
            // A group without topics has been deleted, or has no lag to report.
            .filter(|(name, entry, commits, topics)| {
                !topics.is_empty()
                    || entry.group_type == Some(GroupType::ShareOrStreams)
                    || commits.is_err()
                    || targets.queues.contains_key(*name)
            })
            .collect();
        groups.sort_by_cached_key(|(name, ..)| !targets.queues.contains_key(*name));
        let wanted = groups.iter().flat_map(|(.., topics)| topics.iter().take(MAX_GROUP_TOPICS));
        self.topic_cache.refresh(&self.admin, &wanted.copied().collect(), self.sweeps);

        let count_partitions = |topics: &BTreeSet<&str>| {
            let known =
                topics.iter().take(MAX_GROUP_TOPICS).flat_map(|it| self.topic_cache.get(it));
            let partitions = known.map(|topic| topic.layout.partitions as usize);
            MAX_GROUP_PARTITIONS.min(partitions.sum())
        };
        let sizes = groups.iter().map(|(name, .., topics)| (*name, count_partitions(topics)));
        let mut shares = PartitionShares::new(targets, sizes);
        let samples = groups.into_iter().filter_map(|(name, entry, commits, topics)| {
            // A group's partitions count against its service's part of the limit, or against its
            // own if no service has registered it.
            let mut room = shares.take(targets.tenant_of(name), count_partitions(&topics));
            if entry.is_resting {
                return None;
            }
            let group_type = entry.group_type;
            if group_type == Some(GroupType::ShareOrStreams) {
                return Some(GroupSample { group_type, ..GroupSample::new(name.clone()) });
            }
            let membership = entry.membership.as_ref();
            let dropped = entry.dropped.iter().filter(|topic| !topics.contains(topic.as_str()));
            let names_topics = targets.queues.get(name).is_some_and(|topics| !topics.is_empty());
            let mut group = GroupSample {
                error: commits.as_ref().err().cloned(),
                group_type,
                members: entry.members(),
                rebalancing: membership.is_some_and(|group| group.rebalancing),
                standalone: membership.is_some_and(|group| group.standalone),
                truncated: topics.len() > MAX_GROUP_TOPICS,
                dropped: dropped
                    .filter(|_| !names_topics)
                    .take(MAX_NAMED_DROPPED)
                    .cloned()
                    .collect(),
                offsets_at_risk: self.keep_alive.problem(name).cloned(),
                ..GroupSample::new(name.clone())
            };
            let stable_membership =
                membership.filter(|group| group.members > 0 && !group.rebalancing);
            for name in topics.into_iter().take(MAX_GROUP_TOPICS) {
                let mut topic = TopicSample { topic: name.to_owned(), ..TopicSample::default() };
                match self.topic_cache.get(name) {
                    Err(cause) => {
                        (topic.error, topic.missing) = (Some(cause.to_owned()), is_missing(cause))
                    }
                    Ok(known) => {
                        let commits = commits.as_ref().ok().and_then(|commits| commits.get(name));
                        let assigned = stable_membership.map(|group| group.assigned.get(name));
                        let is_unassigned = |partition| match assigned {
                            Some(Some(partitions)) => !partitions.contains(&partition),
                            Some(None) => true,
                            None => false,
                        };
                        let partitions =
                            (0..known.layout.partitions).map(|partition| PartitionSample {
                                partition,
                                committed: commits
                                    .and_then(|offsets| offsets.get(&partition))
                                    .copied(),
                                unassigned: is_unassigned(partition),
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
                group.topics.push(topic);
            }
            Some(group)
        });
        (samples.collect(), shares.into_reports())
    }

    /// Adds the log offsets, reading each partition once however many groups consume it. The log
    /// start is read only where records wait, unless `all_starts` is set.
    fn add_offsets(&mut self, groups: &mut [GroupSample], all_starts: bool) {
        let mut samples_by_partition = BTreeMap::<(&str, i32), Vec<&mut PartitionSample>>::new();
        for topic in groups.iter_mut().flat_map(|group| &mut group.topics) {
            for partition in &mut topic.partitions {
                samples_by_partition
                    .entry((&topic.topic, partition.partition))
                    .or_default()
                    .push(partition);
            }
        }
        let mut errors = BTreeMap::new();
        let mut behind = (Vec::new(), Vec::new());
        let partition_ids: Vec<_> = samples_by_partition.keys().copied().collect();
        for ((partition_id, mut samples), end) in
            samples_by_partition.into_iter().zip(self.admin.offsets(Edge::End, &partition_ids))
        {
            match end {
                Ok(end)
                    if !all_starts
                        && samples.iter().all(|sample| sample.committed >= Some(end)) =>
                {
                    samples.iter_mut().for_each(|sample| sample.end = Some(end));
                }
                Ok(end) => behind.extend([(partition_id, (samples, end))]),
                Err(cause) => drop(errors.insert(partition_id.0.to_owned(), cause)),
            }
        }

        let (partition_ids, behind) = behind;
        let stables = self.admin.offsets(Edge::Stable, &partition_ids);
        let starts = self.admin.offsets(Edge::Start, &partition_ids);
        let edges = starts.into_iter().zip(stables).map(|(start, stable)| Ok((start?, stable?)));
        for ((partition_id, (samples, end)), edges) in
            partition_ids.into_iter().zip(behind).zip(edges)
        {
            match edges {
                Ok((start, stable)) => samples.into_iter().for_each(|sample| {
                    (sample.start, sample.end) = (Some(start), Some(end));
                    // `open` is the first offset of an open transaction.
                    sample.open = (stable < end).then_some(stable);
                }),
                Err(cause) => drop(errors.insert(partition_id.0.to_owned(), cause)),
            }
        }

        for topic in groups.iter_mut().flat_map(|group| &mut group.topics) {
            if topic.partitions.iter().any(|partition| partition.end.is_none()) {
                topic.error = errors.get(&topic.topic).cloned();
                self.topic_cache.invalidate(&topic.topic);
            }
        }
    }
}

/// Returns the client id with which Weir joins a group to renew its offsets.
fn keep_alive_id(prefix: &str) -> String {
    format!("{prefix}.keep-alive")
}

/// Returns the topics that services have registered for the group. Without any, it returns the
/// topics for which the group has commits or assignments, except the dropped ones.
fn topics_of<'a>(
    registered: Option<&'a BTreeSet<String>>,
    entry: &'a WatchedGroup,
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
