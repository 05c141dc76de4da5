//! Sums up partitions into the lag and the verdict of a consumer group, or of one queue within it.
//! A *finding* is the conclusion about one partition. The *verdict* is the status of the worst
//! finding, with a reason in words.

use super::pause::PauseState;
use super::sample::GroupSample;
use super::stored::StoredStatus;
use super::verdict::{Finding, roughly};
use crate::events::{GroupLag, GroupName, GroupStatus, GroupType, Millis, PartitionLag};

/// The lag of a group on some of its topics. Fields mean the same as in [`GroupLag`].
#[derive(Clone, Debug, PartialEq)]
pub struct QueueLag {
    pub status: GroupStatus,
    pub reason: String,
    pub lag: Option<u64>,
    /// Whether fewer records than `lag` may wait, as on a compacted topic.
    pub upper_bound: bool,
    pub age_ms: Option<u64>,
    pub drain_ms: Option<u64>,
    pub produce_rate: Option<f64>,
    pub consume_rate: Option<f64>,
    /// The time until retention may delete an unconsumed record.
    pub retention_ms: Option<u64>,
    pub partial: bool,
    pub partitions: u32,
    /// The members of the whole group.
    pub members: Option<u32>,
    pub rebalancing: bool,
    /// The largest lag of a partition, divided by the mean.
    pub skew: Option<f64>,
    pub lost: Option<u64>,
    /// The part of `lag` that is behind an open transaction, so that no consumer can fetch it.
    pub held: Option<u64>,
    pub stalled_partitions: u32,
    /// The part of `lag` on stalled partitions.
    pub stalled_lag: u64,
    pub growing_partitions: u32,
    /// The largest lag of one partition.
    pub max_partition_lag: Option<u64>,
    /// The largest input rate of one partition, which a single consumer has to handle.
    pub max_partition_rate: Option<f64>,
    /// Whether a pause is in effect on a topic, and no other topic still waits for one.
    pub is_paused: bool,
    /// Whether records wait because the application itself has paused its consumer.
    pub is_paused_by_application: bool,
    /// Whether commits continue although the instances report that they have stopped.
    pub ignores_pause: bool,
    /// Why the offsets of a queue that is paused or scaled to 0 could not be kept from expiring.
    pub offsets_at_risk: Option<String>,
}

/// The part of a [`QueueLag`] that rules read, which is cheap to copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LagFigures {
    pub status: GroupStatus,
    pub lag: Option<u64>,
    pub upper_bound: bool,
    pub age_ms: Option<u64>,
    /// The age, less the time for which Weir had the topic paused or scaled to 0.
    pub running_age_ms: Option<u64>,
    pub drain_ms: Option<u64>,
    pub partial: bool,
    pub partitions: u32,
    pub members: Option<u32>,
    /// Whether Weir wants any of the topics paused or at 0 consumers.
    pub is_stopped: bool,
    /// Whether a pause has replaced the status `stalled`, and nothing shows that the stall is over.
    pub hides_stall: bool,
}

impl LagFigures {
    /// Returns whether the broker knows no commit, no assignment and no member of the group.
    pub fn is_empty(&self) -> bool {
        self.partitions == 0 && !self.partial && self.members.unwrap_or(0) == 0
    }
}

/// What the last reading of its offsets said about a group, apart from the measurements of its
/// partitions.
#[derive(Debug, Default)]
pub struct GroupSummary {
    /// The finding of each partition, in the order of the partitions.
    pub findings: Vec<Finding>,
    /// The current findings of trouble and the pauses, including those of partitions that could not
    /// be read.
    pub stored: StoredStatus,
    pub group_type: Option<GroupType>,
    /// Why there are no measurements at all.
    unavailable: Option<String>,
    /// Topics that could not be read, wholly or in part, with the cause.
    errors: Vec<(String, String)>,
    members: Option<u32>,
    rebalancing: bool,
    /// Whether some partitions were left out, to stay within a size limit.
    truncated: bool,
    /// The topics that are compacted.
    compacted: Vec<String>,
    /// Some of the topics that are left out because the members have stopped reading them.
    dropped: Vec<String>,
    offsets_at_risk: Option<String>,
}

/// Rounds to three decimal places.
pub fn rounded(figure: f64) -> f64 {
    (figure * 1_000.0).round() / 1_000.0
}

/// Returns the time that it takes to clear `lag`, or `None` if the lag is not shrinking.
pub fn drain_ms(lag: u64, produce: Option<f64>, consume: Option<f64>) -> Option<u64> {
    if lag == 0 {
        return Some(0);
    }
    let net = consume? - produce?;
    (net >= 0.001).then(|| (lag as f64 * 1_000.0 / net) as u64)
}

/// Names the first partition and counts the others, as in `orders/3 and 2 more`.
fn name_partitions<'a>(mut partitions: impl Iterator<Item = &'a PartitionLag>) -> Option<String> {
    let PartitionLag { topic, partition, .. } = partitions.next()?;
    Some(match partitions.count() {
        0 => format!("{topic}/{partition}"),
        others => format!("{topic}/{partition} and {others} more"),
    })
}

impl GroupSummary {
    pub fn unavailable(reason: String) -> Self {
        Self { unavailable: Some(reason), ..Self::default() }
    }

    pub fn of(sample: &GroupSample) -> Self {
        let errors = sample.topics.iter().filter_map(|topic| {
            topic.error.as_ref().map(|error| (topic.topic.clone(), error.clone()))
        });
        Self {
            errors: errors.collect(),
            members: sample.members,
            rebalancing: sample.rebalancing,
            truncated: sample.truncated,
            compacted: (sample.topics.iter().filter(|topic| topic.compacted))
                .map(|topic| topic.topic.clone())
                .collect(),
            dropped: sample.dropped.clone(),
            offsets_at_risk: sample.offsets_at_risk.clone(),
            ..Self::default()
        }
    }

    pub fn is_unavailable(&self) -> bool {
        self.unavailable.is_some()
    }

    /// Sums up all partitions into the event that is published for the group.
    pub fn group(&self, group: GroupName, at: Millis, partitions: Vec<PartitionLag>) -> GroupLag {
        let all = self.queue(&partitions, &[]);
        GroupLag {
            group,
            status: all.status,
            reason: all.reason,
            lag: all.lag,
            upper_bound: all.upper_bound,
            age_ms: all.age_ms,
            drain_ms: all.drain_ms,
            at,
            partial: all.partial,
            members: all.members,
            group_type: self.group_type,
            produce_rate: all.produce_rate,
            consume_rate: all.consume_rate,
            skew: all.skew,
            retention_ms: all.retention_ms,
            lost: all.lost,
            held: all.held,
            offsets_at_risk: all.offsets_at_risk,
            partitions,
        }
    }

    /// Returns what rules read of `topics`, or of all topics if `topics` is empty.
    pub fn figures(&self, group: &GroupLag, topics: &[String]) -> LagFigures {
        let queue = self.queue(&group.partitions, topics);
        let chosen = (group.partitions.iter())
            .filter(|part| topics.is_empty() || topics.contains(&part.topic));
        let running_ages = chosen.filter_map(|part| {
            let (age, stored) = (part.age_ms?, self.stored.topics.get(&part.topic));
            Some(stored.map_or(age, |topic| topic.stops.running_age(age, group.at)))
        });
        LagFigures {
            status: queue.status,
            lag: queue.lag,
            upper_bound: queue.upper_bound,
            age_ms: queue.age_ms,
            running_age_ms: queue.age_ms.and(running_ages.max()),
            drain_ms: queue.drain_ms,
            partial: queue.partial,
            partitions: queue.partitions,
            members: queue.members,
            is_stopped: self.stored.for_topics(topics).any(|(_, topic)| topic.pause.is_some()),
            hides_stall: queue.status != GroupStatus::Stalled
                && self.stored.for_topics(topics).any(|(_, topic)| !topic.paused_stalls.is_empty()),
        }
    }

    /// Sums up the partitions of `topics`, or all partitions if `topics` is empty.
    pub fn queue(&self, partitions: &[PartitionLag], topics: &[String]) -> QueueLag {
        let is_chosen = |part: &PartitionLag| topics.is_empty() || topics.contains(&part.topic);
        let chosen: Vec<_> = (self.findings.iter().copied().zip(partitions))
            .filter(|(_, partition)| is_chosen(partition))
            .collect();
        let read = || chosen.iter().map(|(_, part)| *part).filter(|part| part.lag.is_some());
        let with = |status| read().filter(move |part| part.status == status);
        let count = read().count();
        let total = |figure: fn(&PartitionLag) -> Option<u64>| {
            (count > 0).then(|| read().filter_map(figure).fold(0, u64::saturating_add))
        };
        let rate = |figure: fn(&PartitionLag) -> Option<f64>| {
            read().map(figure).sum::<Option<f64>>().filter(|_| count > 0).map(rounded)
        };

        let lag = total(|part| part.lag);
        let max_partition_lag = read().filter_map(|part| part.lag).max();
        let (produce_rate, consume_rate) = (rate(|p| p.produce_rate), rate(|p| p.consume_rate));
        let all_have_age = read().all(|part| part.age_ms.is_some());
        let incompleteness = self.incompleteness(&chosen, topics);
        let pauses = || self.stored.for_topics(topics).filter_map(|(_, topic)| topic.pause);
        let mut queue = QueueLag {
            status: GroupStatus::Unknown,
            reason: String::new(),
            lag,
            upper_bound: read().any(|part| part.upper_bound),
            // Partitions that are caught up say nothing about one whose age is not known.
            age_ms: read()
                .filter_map(|part| part.age_ms)
                .max()
                .filter(|age| all_have_age || *age > 0),
            drain_ms: lag.and_then(|lag| drain_ms(lag, produce_rate, consume_rate)),
            produce_rate,
            consume_rate,
            retention_ms: read().filter_map(|part| part.retention_ms).min(),
            partial: incompleteness.is_some() || self.is_unavailable(),
            partitions: partitions.iter().filter(|part| is_chosen(part)).count() as u32,
            members: self.members,
            rebalancing: self.rebalancing,
            skew: (max_partition_lag.zip(lag).filter(|(_, lag)| *lag > 0))
                .map(|(most, lag)| rounded(most as f64 * count as f64 / lag as f64)),
            lost: total(|part| part.lost),
            held: total(|part| part.held),
            stalled_partitions: with(GroupStatus::Stalled).count() as u32,
            stalled_lag: with(GroupStatus::Stalled).filter_map(|part| part.lag).sum(),
            growing_partitions: with(GroupStatus::Growing).count() as u32,
            max_partition_lag,
            max_partition_rate: read().filter_map(|part| part.produce_rate).reduce(f64::max),
            is_paused: pauses().next().is_some() && pauses().all(|it| it == PauseState::InEffect),
            is_paused_by_application: (chosen.iter())
                .any(|(finding, _)| *finding == Finding::PausedByApplication),
            ignores_pause: pauses().any(|pause| matches!(pause, PauseState::Ignored { .. })),
            offsets_at_risk: self.offsets_at_risk.clone(),
        };
        // A stalled partition never drains, however fast the others do.
        if queue.stalled_lag > 0 || with(GroupStatus::Stopped).next().is_some() {
            queue.drain_ms = None;
        }
        (queue.status, queue.reason) = match &self.unavailable {
            Some(reason) => (GroupStatus::Unknown, reason.clone()),
            None => verdict(&queue, &chosen, incompleteness),
        };
        // A stored problem on a partition that cannot be read now still decides the status, if it
        // is worse than every current finding.
        let earlier = self.stored.worst(topics);
        if let Some(earlier) =
            earlier.filter(|earlier| chosen.iter().all(|(found, _)| found < earlier))
        {
            queue.status = earlier.status();
            queue.reason = format!("it was {} when last measured; {}", queue.status, queue.reason);
        }
        for remark in self.remarks(&chosen, topics) {
            queue.reason = format!("{}; {remark}", queue.reason);
        }
        queue
    }

    /// Returns the caveats that apply to `topics`, whatever the verdict is.
    fn remarks(&self, chosen: &[(Finding, &PartitionLag)], topics: &[String]) -> Vec<String> {
        let ineffective_pause =
            self.stored.for_topics(topics).find_map(|(name, topic)| match topic.pause? {
                PauseState::InEffect => None,
                PauseState::Requested => {
                    Some((name, "nothing shows that its consumers have stopped"))
                }
                PauseState::Ignored { .. } => Some((name, "a consumer went on committing")),
            });
        let compacted = (chosen.iter().map(|(_, part)| *part))
            .find(|part| part.upper_bound && self.compacted.contains(&part.topic));
        let dropped = Some(&self.dropped).filter(|all| topics.is_empty() && !all.is_empty());
        let may_be_stopped = self.group_type.is_some_and(GroupType::hides_members)
            && chosen.iter().any(|(finding, _)| matches!(finding, Finding::Stalled { .. }));
        let remarks = [
            may_be_stopped.then(|| "Weir cannot see whether the group has members".to_owned()),
            ineffective_pause.map(|(topic, why)| format!("Weir wants {topic} paused, but {why}")),
            compacted.map(|part| format!("{} is compacted, so lag is an upper bound", part.topic)),
            dropped.map(|all| format!("no member reads {}, which is left out", all.join(" or "))),
            self.offsets_at_risk.as_ref().map(|why| format!("its offsets may expire: {why}")),
        ];
        remarks.into_iter().flatten().collect()
    }

    /// Returns why the measurements of `topics` do not cover all their partitions, if they do not.
    fn incompleteness(
        &self,
        chosen: &[(Finding, &PartitionLag)],
        topics: &[String],
    ) -> Option<String> {
        let unread =
            name_partitions(chosen.iter().map(|(_, part)| *part).filter(|part| part.lag.is_none()));
        let error =
            self.errors.iter().find(|(topic, _)| topics.is_empty() || topics.contains(topic));
        let absent = || topics.iter().find(|topic| chosen.iter().all(|(_, p)| p.topic != **topic));
        match (unread, error) {
            (Some(place), Some((_, error))) => Some(format!("{place} could not be read: {error}")),
            (Some(place), None) => Some(Finding::Unread.explain(&place)),
            (None, Some((topic, error))) => Some(format!("{topic} could not be read: {error}")),
            (None, None) if self.truncated => {
                Some("there are more partitions than Weir watches".into())
            }
            (None, None) => absent().map(|topic| format!("{topic} has not been measured")),
        }
    }
}

/// Returns the status of the worst finding, and the reason to show for it.
fn verdict(
    queue: &QueueLag,
    chosen: &[(Finding, &PartitionLag)],
    incompleteness: Option<String>,
) -> (GroupStatus, String) {
    let Some(worst) = chosen.iter().map(|(finding, _)| *finding).max() else {
        let reason =
            incompleteness.unwrap_or_else(|| "the group has no commits and no assignments".into());
        return (GroupStatus::Unknown, reason);
    };
    let partitions_where = |test: fn(&PartitionLag) -> bool| {
        name_partitions(chosen.iter().map(|(_, part)| *part).filter(|part| test(part)))
    };
    let mut status = worst.status();
    let mut clauses = Vec::new();
    match worst {
        Finding::Fine | Finding::Unread if incompleteness.is_some() => {
            status = GroupStatus::Unknown
        }
        Finding::Fine if queue.lag == Some(0) => clauses.push("caught up".to_owned()),
        _ => {
            let equal = chosen.iter().filter(|(finding, _)| *finding == worst);
            let alike =
                chosen.iter().filter(|(other, _)| *other != worst && other.status() == status);
            clauses.extend(
                name_partitions(equal.chain(alike).map(|(_, p)| *p)).map(|at| worst.explain(&at)),
            );
        }
    }
    // `PauseAtRisk` means that retention threatens the unread records of a paused partition.
    if let (Finding::PauseAtRisk, Some(left)) = (worst, queue.retention_ms) {
        clauses.push(format!("{} left", roughly(left as Millis)));
    }
    clauses.extend(incompleteness.map(|why| format!("the figures are partial: {why}")));
    if let Some((place, lost)) = partitions_where(|part| part.lost.is_some()).zip(queue.lost) {
        clauses.push(format!("{lost} records on {place} were deleted unread"));
    }
    if let Some((place, held)) = partitions_where(|part| part.held.is_some()).zip(queue.held) {
        clauses.push(format!("an open transaction holds back {held} records on {place}"));
    }
    if let Some(place) = partitions_where(|part| part.committed.is_none() && part.lag > Some(0)) {
        clauses.push(format!("no commit on {place}, so lag counts from the log start"));
    }
    if let Some(place) = partitions_where(|part| part.end.is_some() && part.committed > part.end) {
        clauses.push(format!("the commit on {place} is past the end of the log"));
    }
    (status, clauses.join("; "))
}
