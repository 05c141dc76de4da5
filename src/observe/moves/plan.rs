//! Works out what a `skip` or a `seek` would do to each partition of a consumer group, or why it
//! cannot be done. It only reads from Kafka.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::broker::{Broker, GroupState, Partition};
use crate::domain::machine::to_json;
use crate::domain::moves::Obstacle::Permanent;
use crate::domain::moves::{MoveJob, MoveStep, Obstacle};
use crate::events::{DeadLetter, KafkaRecord, OffsetChange, Override, SeekTarget, limits};
use crate::kafka::admin::Commit;

/// The most bytes that the partitions of one move may take as JSON, so that the override which
/// undoes it is within the limit on an event.
const MAX_LIST_BYTES: usize = 90_000;
/// What one partition takes of that, without the name of its topic.
const PARTITION_BYTES: usize = 56;

pub fn plan(
    job: &MoveJob,
    group: &GroupState,
    broker: &impl Broker,
) -> Result<Vec<OffsetChange>, Obstacle> {
    // A running group that commits in transactions nearly always has one open.
    let commits = broker.commits(&job.group, job.step > MoveStep::Checking)?;
    if !group.exists && commits.is_empty() {
        return Err(Permanent(format!("Kafka has no group {:?}", job.group)));
    }
    let partitions = select(job, group, &commits, broker)?;
    let logs = broker.logs(&partitions)?;
    let from = Vec::from_iter(partitions.iter().map(|at| commits.get(at).map(|it| it.offset)));
    let targets = match (job.request.offset, job.request.to) {
        (Some(offset), _) => {
            vec![past_record(job, offset, (&partitions[0], from[0], &logs[0]), broker)?]
        }
        (_, Some(SeekTarget::Earliest)) => logs.iter().map(|log| log.start).collect(),
        (_, Some(SeekTarget::Latest)) => logs.iter().map(|log| log.end).collect(),
        (_, Some(SeekTarget::Time(time))) => broker.offsets_at(&partitions, time)?,
        (None, None) => given_offsets(&job.request, &logs)?,
    };
    let all = partitions.into_iter().zip(logs).zip(from).zip(targets);
    let changes = all.map(|((((topic, partition), log), from), to)| {
        // Retention may have deleted the records behind a commit.
        let position = from.unwrap_or(log.start).max(log.start).min(log.end.max(to));
        let (repeated, passed) = ((position - to).max(0) as u64, (to - position).max(0) as u64);
        OffsetChange { topic, partition, from, to, repeated, passed }
    });
    Ok(changes.collect())
}

/// Returns the partitions that the override selects, in its order. There is at least one.
fn select(
    job: &MoveJob,
    group: &GroupState,
    commits: &BTreeMap<Partition, Commit>,
    broker: &impl Broker,
) -> Result<Vec<Partition>, Obstacle> {
    // Kafka lets a member assign itself any topic, so an assignment gives a limited token no right.
    let assigned = group.assigned_topics.iter().filter(|_| !job.request.is_limited());
    // The members are gone by the second step, and the first step's result stands in for them.
    let consumed: BTreeSet<&String> = (commits.keys().map(|(topic, _)| topic))
        .chain(assigned)
        .chain(job.changes.iter().map(|change| &change.topic))
        .collect();
    let wanted: Vec<(&String, Option<i32>)> = match (&job.request.offsets, &job.request.topic) {
        (Some(all), _) => all.iter().map(|one| (&one.topic, Some(one.partition))).collect(),
        (None, Some(topic)) => vec![(topic, job.request.partition)],
        (None, None) => consumed.iter().map(|topic| (*topic, None)).collect(),
    };
    let mut counts = BTreeMap::new();
    for topic in BTreeSet::from_iter(wanted.iter().map(|(topic, _)| *topic)) {
        if !consumed.contains(topic) && !job.registered_topics.contains(topic) {
            return Err(Permanent(format!("the group does not consume the topic {topic}")));
        }
        counts.insert(topic, broker.partition_count(topic)?);
    }
    let mut partitions = Vec::new();
    for (topic, only) in wanted {
        let count = counts[topic];
        match only {
            Some(number) if number >= count => {
                let last = count - 1;
                return Err(Permanent(format!(
                    "{topic} has no partition {number}; its last is {last}"
                )));
            }
            Some(number) => partitions.push((topic.clone(), number)),
            None => partitions.extend((0..count).map(|number| (topic.clone(), number))),
        }
    }
    let bytes: usize = partitions.iter().map(|(topic, _)| topic.len() + PARTITION_BYTES).sum();
    match partitions.len() {
        0 if job.request.is_limited() => {
            Err(Permanent("the group has no commit, which a token with services needs".into()))
        }
        0 => Err(Permanent("the group has no commit, so name a topic".into())),
        count if bytes > MAX_LIST_BYTES => Err(Permanent(format!(
            "{count} partitions are too many for one seek: move them by topic, or by offsets"
        ))),
        _ => Ok(partitions),
    }
}

fn given_offsets(request: &Override, logs: &[Range<i64>]) -> Result<Vec<i64>, Obstacle> {
    let checked = request.offsets.iter().flatten().zip(logs).map(|(one, log)| {
        if (log.start..=log.end).contains(&one.offset) {
            return Ok(one.offset);
        }
        Err(Permanent(format!(
            "offset {} is outside {}/{}, which starts at {} and ends at {}",
            one.offset, one.topic, one.partition, log.start, log.end
        )))
    });
    checked.collect()
}

/// Returns the offset after the record that a skip of `offset` is for.
///
/// That is the next record that the group would get. It lies beyond the commit if the commit points
/// at a transaction marker, or at a record that was aborted or compacted away. `offset` may be that
/// of either. A repeated skip matches neither, since both then lie behind it.
fn past_record(
    job: &MoveJob,
    offset: i64,
    (at, commit, log): (&Partition, Option<i64>, &Range<i64>),
    broker: &impl Broker,
) -> Result<i64, Obstacle> {
    let position = commit.unwrap_or(log.start).max(log.start);
    let record = if offset < position { None } else { broker.first_record(at, position)? };
    let (name, next) = (format!("{}/{}", at.0, at.1), record.as_ref().and_then(|it| it.offset));
    let cause = match (record, next, commit) {
        (Some(record), Some(next), _) if offset == next || Some(offset) == commit => {
            return letter(job, record).map(|_| next + 1);
        }
        (.., Some(commit)) if offset == commit && commit < log.start => {
            format!("retention has deleted offset {offset} of {name}; seek to earliest instead")
        }
        (.., Some(commit)) if offset == commit => {
            format!("no committed record waits at offset {offset} of {name}, or after it")
        }
        (_, Some(next), _) if offset > next => format!(
            "offset {offset} is not the group's commit: it has yet to commit offset {next} of \
             {name}. If the records before {offset} have been processed, seek there and then skip"
        ),
        (.., Some(commit)) => {
            format!("offset {offset} is not the group's commit, which is {commit} on {name}")
        }
        (.., None) => {
            format!("the group has no commit on {name}, and {offset} is not its first record")
        }
    };
    Err(Permanent(cause))
}

/// Returns the dead letter that holds a skipped record, unless Weir could not store it whole.
pub fn letter(job: &MoveJob, record: KafkaRecord) -> Result<DeadLetter, Obstacle> {
    let empty = job.letter.clone().ok_or_else(|| Permanent("a seek has no letter".into()))?;
    // A letter cannot name a group of over 2,000 bytes.
    let group = Some(job.group.to_string()).filter(|it| it.len() <= limits::TEXT_BYTES);
    let letter = DeadLetter { record: Some(KafkaRecord { group, ..record }), ..empty };
    let (bytes, limit) = (to_json(&letter).len(), job.max_letter_bytes);
    if bytes > limit {
        return Err(Permanent(format!(
            "the record's letter would have {bytes} bytes, and the limit is {limit}. To pass over \
             the record without keeping it, seek to the next offset"
        )));
    }
    Ok(letter)
}
