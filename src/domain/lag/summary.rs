//! From partitions to the figures and the verdict of a group, or of one queue within it.

use super::pause::PauseState;
use super::sample::GroupSample;
use super::standing::StoredStatus;
use super::verdict::{Finding, roughly};
use crate::events::{GroupLag, GroupName, GroupStatus, Millis, PartitionLag};

/// The figures over some of a group's topics. They mean what those of [`GroupLag`] do.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueLag {
    pub status: GroupStatus,
    pub reason: String,
    pub lag: Option<u64>,
    pub upper_bound: bool,
    pub age_ms: Option<u64>,
    pub drain_ms: Option<u64>,
    pub produce_rate: Option<f64>,
    pub consume_rate: Option<f64>,
    pub retention_ms: Option<u64>,
    pub partial: bool,
    pub partitions: u32,
    /// The members of the whole group.
    pub members: Option<u32>,
    pub rebalancing: bool,
    pub skew: Option<f64>,
    pub lost: Option<u64>,
    /// The part of `lag` behind an open transaction, which no consumer can take.
    pub held: Option<u64>,
    pub stalled_partitions: u32,
    /// The part of `lag` on stalled partitions.
    pub stalled_lag: u64,
    pub growing_partitions: u32,
    /// The largest lag of one partition.
    pub max_partition_lag: Option<u64>,
    /// The largest input of one partition, which one consumer must take alone.
    pub max_partition_rate: Option<f64>,
    /// Whether commits go on although the instances say that they have stopped.
    pub ignores_pause: bool,
    /// Why the offsets of a stopped queue of the group could not be kept from expiring.
    pub offsets_at_risk: Option<String>,
}

/// What the last sample said beyond the partitions' figures.
#[derive(Debug, Default)]
pub struct Reading {
    /// One for each partition, in their order.
    pub findings: Vec<Finding>,
    /// The trouble and the pauses that stand, also on partitions that could not be read.
    pub standing: StoredStatus,
    /// Why there are no figures at all.
    blank: Option<String>,
    /// Topics that could not be read, wholly or in part, with the cause.
    errors: Vec<(String, String)>,
    members: Option<u32>,
    rebalancing: bool,
    cut: bool,
    compacted: Vec<String>,
    dropped: Vec<String>,
    offsets_at_risk: Option<String>,
}

pub fn rounded(figure: f64) -> f64 {
    (figure * 1_000.0).round() / 1_000.0
}

pub fn drain_ms(lag: u64, produce: Option<f64>, consume: Option<f64>) -> Option<u64> {
    if lag == 0 {
        return Some(0);
    }
    let net = consume? - produce?;
    (net >= 0.001).then(|| (lag as f64 * 1_000.0 / net) as u64)
}

/// Names the first of some partitions, and counts the others.
fn place<'a>(mut partitions: impl Iterator<Item = &'a PartitionLag>) -> Option<String> {
    let PartitionLag { topic, partition, .. } = partitions.next()?;
    Some(match partitions.count() {
        0 => format!("{topic}/{partition}"),
        others => format!("{topic}/{partition} and {others} more"),
    })
}

impl Reading {
    pub fn blank(reason: String) -> Self {
        Self { blank: Some(reason), ..Self::default() }
    }

    pub fn of(sample: &GroupSample) -> Self {
        let errors = sample.topics.iter().filter_map(|topic| {
            topic.error.as_ref().map(|error| (topic.topic.clone(), error.clone()))
        });
        Self {
            errors: errors.collect(),
            members: sample.members,
            rebalancing: sample.rebalancing,
            cut: sample.cut,
            compacted: (sample.topics.iter().filter(|topic| topic.compacted))
                .map(|topic| topic.topic.clone())
                .collect(),
            dropped: sample.dropped.clone(),
            offsets_at_risk: sample.offsets_at_risk.clone(),
            ..Self::default()
        }
    }

    pub fn is_blank(&self) -> bool {
        self.blank.is_some()
    }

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
        let all_dated = read().all(|part| part.age_ms.is_some());
        let gap = self.gap(&chosen, topics);
        let mut queue = QueueLag {
            status: GroupStatus::Unknown,
            reason: String::new(),
            lag,
            upper_bound: read().any(|part| part.upper_bound),
            // Partitions that are caught up say nothing about one whose age is not known.
            age_ms: read().filter_map(|part| part.age_ms).max().filter(|age| all_dated || *age > 0),
            drain_ms: lag.and_then(|lag| drain_ms(lag, produce_rate, consume_rate)),
            produce_rate,
            consume_rate,
            retention_ms: read().filter_map(|part| part.retention_ms).min(),
            partial: gap.is_some() || self.is_blank(),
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
            ignores_pause: (self.standing.over(topics))
                .any(|(_, topic)| matches!(topic.pause, Some(PauseState::Ignored { .. }))),
            offsets_at_risk: self.offsets_at_risk.clone(),
        };
        // A partition that stands still never drains, however fast the others go.
        if queue.stalled_lag > 0 || with(GroupStatus::Stopped).next().is_some() {
            queue.drain_ms = None;
        }
        (queue.status, queue.reason) = match &self.blank {
            Some(reason) => (GroupStatus::Unknown, reason.clone()),
            None => verdict(&queue, &chosen, gap),
        };
        let kept = self.standing.gravest(topics);
        if let Some(kept) = kept.filter(|kept| chosen.iter().all(|(found, _)| found < kept)) {
            queue.status = kept.status();
            queue.reason = format!("it was {} when last measured; {}", queue.status, queue.reason);
        }
        for remark in self.remarks(&chosen, topics) {
            queue.reason = format!("{}; {remark}", queue.reason);
        }
        queue
    }

    /// What a reader of the figures over `topics` should know, whatever the verdict is.
    fn remarks(&self, chosen: &[(Finding, &PartitionLag)], topics: &[String]) -> Vec<String> {
        let unheld = self.standing.over(topics).find_map(|(name, topic)| match topic.pause? {
            PauseState::Holding => None,
            PauseState::Requested => Some((name, "nothing shows that its consumers have stopped")),
            PauseState::Ignored { .. } => Some((name, "a consumer went on committing")),
        });
        let compacted = (chosen.iter().map(|(_, part)| *part))
            .find(|part| part.upper_bound && self.compacted.contains(&part.topic));
        let dropped = Some(&self.dropped).filter(|all| topics.is_empty() && !all.is_empty());
        let remarks = [
            unheld.map(|(topic, why)| format!("Weir wants {topic} paused, but {why}")),
            compacted.map(|part| format!("{} is compacted, so lag is an upper bound", part.topic)),
            dropped.map(|all| format!("no member reads {}, which is left out", all.join(" or "))),
            self.offsets_at_risk.as_ref().map(|why| format!("its offsets may expire: {why}")),
        ];
        remarks.into_iter().flatten().collect()
    }

    /// Why the figures over `topics` do not cover all their partitions, if they do not.
    fn gap(&self, chosen: &[(Finding, &PartitionLag)], topics: &[String]) -> Option<String> {
        let unread = place(chosen.iter().map(|(_, part)| *part).filter(|part| part.lag.is_none()));
        let error =
            self.errors.iter().find(|(topic, _)| topics.is_empty() || topics.contains(topic));
        let absent = || topics.iter().find(|topic| chosen.iter().all(|(_, p)| p.topic != **topic));
        match (unread, error) {
            (Some(place), Some((_, error))) => Some(format!("{place} could not be read: {error}")),
            (Some(place), None) => Some(Finding::Unread.explain(&place)),
            (None, Some((topic, error))) => Some(format!("{topic} could not be read: {error}")),
            (None, None) if self.cut => Some("there are more partitions than Weir watches".into()),
            (None, None) => absent().map(|topic| format!("{topic} has not been measured")),
        }
    }
}

fn verdict(
    queue: &QueueLag,
    chosen: &[(Finding, &PartitionLag)],
    gap: Option<String>,
) -> (GroupStatus, String) {
    let Some(gravest) = chosen.iter().map(|(finding, _)| *finding).max() else {
        let reason = gap.unwrap_or_else(|| "the group has no commits and no assignments".into());
        return (GroupStatus::Unknown, reason);
    };
    let such = |test: fn(&PartitionLag) -> bool| {
        place(chosen.iter().map(|(_, part)| *part).filter(|part| test(part)))
    };
    let mut status = gravest.status();
    let mut clauses = Vec::new();
    match gravest {
        Finding::Fine | Finding::Unread if gap.is_some() => status = GroupStatus::Unknown,
        Finding::Fine if queue.lag == Some(0) => clauses.push("caught up".to_owned()),
        _ => {
            let worst = chosen.iter().filter(|(finding, _)| *finding == gravest);
            let alike =
                chosen.iter().filter(|(other, _)| *other != gravest && other.status() == status);
            clauses
                .extend(place(worst.chain(alike).map(|(_, p)| *p)).map(|at| gravest.explain(&at)));
        }
    }
    if let (Finding::PauseAtRisk, Some(left)) = (gravest, queue.retention_ms) {
        clauses.push(format!("{} left", roughly(left as Millis)));
    }
    clauses.extend(gap.map(|gap| format!("the figures are partial: {gap}")));
    if let Some((place, lost)) = such(|part| part.lost.is_some()).zip(queue.lost) {
        clauses.push(format!("{lost} records on {place} were deleted unread"));
    }
    if let Some((place, held)) = such(|part| part.held.is_some()).zip(queue.held) {
        clauses.push(format!("an open transaction holds back {held} records on {place}"));
    }
    if let Some(place) = such(|part| part.committed.is_none() && part.lag > Some(0)) {
        clauses.push(format!("no commit on {place}, so lag counts from the log start"));
    }
    if let Some(place) = such(|part| part.end.is_some() && part.committed > part.end) {
        clauses.push(format!("the commit on {place} is past the end of the log"));
    }
    (status, clauses.join("; "))
}
