//! Chooses the partitions for a *peek*, which shows the records at a consumer group's commits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::api::peek::{Peek, PeekedPartition, is_stuck};
use crate::api::wording::pluralize;
use crate::events::{GroupLag, GroupStatus, Topic};
use crate::kafka::admin::{AdminResult, Commits, Edge, Operation, PartitionOffsets, is_forbidden};
use crate::kafka::{Admin, KafkaHandle};

/// What the caller wants to see.
pub struct Selection {
    pub group: String,
    pub topic: Option<String>,
    pub partition: Option<i32>,
    /// The most partitions to list.
    pub limit: usize,
    /// Whether a topic counts only if the group has a commit on it. A commit takes the right to
    /// read the topic, whereas a service can register any name.
    pub needs_commit: bool,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    NotFound(String),
    Forbidden(String),
    Unavailable(String),
}

/// Returns the peek without its records, and for each of its partitions the offsets of the log if
/// a record is to be read there. `measured` is Weir's last measurement of the group.
pub fn choose(
    kafka: &KafkaHandle,
    selection: &Selection,
    measured: Option<&GroupLag>,
) -> Result<(Peek, Vec<Option<PartitionOffsets>>), Failure> {
    let failed = |cause: String| {
        let kind = if is_forbidden(&cause) { Failure::Forbidden } else { Failure::Unavailable };
        kind(format!("Weir cannot read the group's commits: {cause}"))
    };
    kafka.status.check().map_err(Failure::Unavailable)?;
    // The client is new, so its first request also has to connect and sign in to two brokers.
    let id = format!("{}.peek", kafka.prefix);
    let groups = Admin::for_groups(&kafka.cluster, &id, &|| false).with_long_timeout();
    // `None` says that the group's coordinator is not known.
    let address = [(selection.group.as_str(), None)];
    let commits = groups.commits(&address).remove(0).map_err(failed)?;
    // A partition whose very first record fails has no commit.
    let assigned = groups.memberships(&address, "").remove(0).unwrap_or_default().assigned;
    let assigned = assigned.iter().flat_map(|(topic, all)| all.iter().map(move |n| (&**topic, *n)));
    let watched = measured.iter().flat_map(|group| &group.partitions);
    let others = assigned.chain(watched.clone().map(|one| (&*one.topic, one.partition)));
    let wanted = select(selection, &commits, others, &kafka.prefix)?;

    let watched = BTreeMap::from_iter(watched.map(|one| ((&*one.topic, one.partition), one)));
    let [starts, stables, ends] =
        [Edge::Start, Edge::Stable, Edge::End].map(|edge| kafka.admin.offsets(edge, &wanted));
    let mut found = Vec::new();
    for (((at, start), stable), end) in wanted.iter().zip(starts).zip(stables).zip(ends) {
        let log =
            start.and_then(|start| Ok(PartitionOffsets { start, stable: stable?, end: end? }));
        let committed = commits.get(at.0).and_then(|all| all.get(&at.1)).copied();
        let status = watched.get(at).map_or(GroupStatus::Unknown, |one| one.status);
        let (partition, log) = describe(*at, status, committed, log);
        if selection.partition.is_some() || partition.lag != Some(0) {
            found.push((watched.get(at).and_then(|one| one.age_ms), partition, log));
        }
    }
    found.sort_by_key(|(age, one, _)| Reverse((is_stuck(one.status), *age, one.lag)));
    let note = match found.len() {
        0 => Some("the group has no lag, so no record waits".into()),
        all if all > selection.limit => {
            let rest =
                pluralize(all - selection.limit, "more partition has", "more partitions have");
            Some(format!("{rest} lag; name one, or raise the limit"))
        }
        _ => None,
    };
    let shown = found.into_iter().take(selection.limit).map(|(_, one, log)| (one, log));
    let (mut partitions, mut logs): (Vec<_>, Vec<_>) = shown.unzip();
    leave_out_forbidden(&kafka.admin, &mut partitions, &mut logs);
    Ok((Peek { group: selection.group.clone(), partitions, note }, logs))
}

/// Returns the group's partitions that the selection covers. `others` may have no commit.
fn select<'a>(
    selection: &Selection,
    commits: &'a Commits,
    others: impl Iterator<Item = (&'a str, i32)>,
    prefix: &str,
) -> Result<Vec<(&'a str, i32)>, Failure> {
    let Selection { group, topic, partition, needs_commit, .. } = selection;
    let committed = commits.iter().flat_map(|(topic, all)| all.keys().map(move |n| (&**topic, *n)));
    let others = others.filter(|(topic, _)| !needs_commit || commits.contains_key(*topic));
    let mut all = BTreeSet::from_iter(committed.chain(others));
    if all.is_empty() {
        return Err(Failure::NotFound(format!("Kafka has no commit of a group {group:?}")));
    }
    all.retain(|(name, number)| {
        topic.as_ref().is_none_or(|it| it == name) && partition.is_none_or(|it| it == *number)
    });
    if all.is_empty() {
        let number = partition.map(|it| format!("partition {it} of ")).unwrap_or_default();
        let topic = topic.as_deref().unwrap_or("any topic");
        return Err(Failure::NotFound(format!("the group does not consume {number}{topic}")));
    }
    // Weir's topics hold the payloads of every service, and their credentials.
    all.retain(|(name, _)| !Topic::is_own(name, prefix));
    if all.is_empty() {
        return Err(Failure::Forbidden("a peek does not read Weir's own topics".into()));
    }
    Ok(Vec::from_iter(all))
}

/// Returns a partition without its records, and its log if a record is to be read.
fn describe(
    (topic, partition): (&str, i32),
    status: GroupStatus,
    committed: Option<i64>,
    log: AdminResult<PartitionOffsets>,
) -> (PeekedPartition, Option<PartitionOffsets>) {
    let from = |log: &PartitionOffsets| committed.unwrap_or(0).max(log.start);
    let note = match (&log, committed) {
        (Err(cause), _) => Some(format!("Weir cannot list the partition's offsets: {cause}")),
        (Ok(log), Some(commit)) if commit < log.start => Some(format!(
            "retention has deleted the record at the commit; the partition starts at offset {}",
            log.start
        )),
        (Ok(log), _) if from(log) >= log.end => Some("it has no lag, so no record waits".into()),
        (Ok(log), _) if from(log) >= log.stable => {
            Some(format!("an open transaction hides the records from offset {} on", log.stable))
        }
        (_, None) => Some("the group has no commit here, so this is the partition's start".into()),
        _ => None,
    };
    let described = PeekedPartition {
        topic: topic.into(),
        partition,
        status,
        committed,
        lag: log.as_ref().ok().map(|log| (log.end - from(log)).max(0)),
        records: Vec::new(),
        note,
        skip: None,
        kcat: None,
    };
    (described, log.ok().filter(|log| from(log) < log.stable))
}

/// Says so on the partitions that Weir may not read. A fetch would fail without naming its topic.
fn leave_out_forbidden(
    admin: &Admin,
    partitions: &mut [PeekedPartition],
    logs: &mut [Option<PartitionOffsets>],
) {
    let topics = BTreeSet::from_iter(partitions.iter().map(|one| one.topic.clone()));
    let topics = Vec::from_iter(topics.iter().map(String::as_str));
    let rights = BTreeMap::from_iter(topics.iter().copied().zip(admin.topic_rights(&topics)));
    for (one, log) in partitions.iter_mut().zip(logs) {
        if matches!(&rights[one.topic.as_str()], Ok(Some(all)) if !all.contains(&Operation::Read)) {
            (one.note, *log) = (Some(format!("Weir needs the right to Read {}", one.topic)), None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_topic_of_weirs_is_read_and_a_limited_token_needs_a_commit() {
        let commits =
            Commits::from(["orders", "weir.payloads"].map(|it| (it.into(), [(0, 5)].into())));
        let selected = |topic: Option<&str>, needs_commit| {
            let (group, topic) = ("g".into(), topic.map(Into::into));
            let selection = Selection { group, topic, partition: None, limit: 9, needs_commit };
            select(&selection, &commits, [("orders", 1), ("salaries", 0)].into_iter(), "weir")
        };
        assert_eq!(selected(None, false).unwrap(), [("orders", 0), ("orders", 1), ("salaries", 0)]);
        assert_eq!(selected(None, true).unwrap(), [("orders", 0), ("orders", 1)]);
        assert!(matches!(selected(Some("salaries"), true), Err(Failure::NotFound(_))));
        assert!(matches!(selected(Some("weir.payloads"), false), Err(Failure::Forbidden(_))));
    }

    #[test]
    fn a_partition_says_why_its_commit_has_no_record() {
        let log = PartitionOffsets { start: 10, stable: 20, end: 30 };
        for (commit, lag, is_read, note) in [
            (Some(15), 15, true, ""),
            (Some(5), 20, true, "retention"),
            (None, 20, true, "the group has no commit"),
            (Some(20), 10, false, "an open transaction"),
            (Some(30), 0, false, "it has no lag"),
            (Some(99), 0, false, "it has no lag"),
        ] {
            let (one, log) = describe(("t", 0), GroupStatus::Ok, commit, Ok(log));
            assert_eq!((one.lag, log.is_some()), (Some(lag), is_read), "{commit:?}");
            assert_eq!(one.note.is_none(), note.is_empty(), "{commit:?}");
            assert!(one.note.unwrap_or_default().starts_with(note), "{commit:?}");
        }
    }
}
