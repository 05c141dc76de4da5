//! Reads the oldest waiting record of some partitions. That gives its timestamp, and distinguishes
//! records from transaction markers, which take up offsets too.
//!
//! A group's *position* is the offset at which it would resume. A result stays valid while a group
//! stays at its position, and is shared by all groups at that position. Each *sweep*, or pass of
//! the lag poller, makes at most `lag.max_reads` reads, and none where the offsets are enough.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use super::schedule::SLOW_REFRESH_SWEEPS;
use crate::domain::lag::{GroupSample, LagTargets, PartitionSample};
use crate::domain::limits::in_turns;
use crate::events::{GroupName, Millis};
use crate::kafka::Cluster;
use crate::kafka::admin::{AdminResult, FirstRecord, FirstRecordReader};

/// The time that a sweep may spend reading.
const READ_TIMEOUT: Duration = Duration::from_millis(300);
/// The wait before a read that failed is tried again.
const RETRY_DELAY: Millis = 10_000;
/// The reader is closed at this age, since librdkafka keeps every topic that it has ever read.
const MAX_READER_AGE: Duration = Duration::from_secs(300);
/// A backlog up to this size may consist of transaction markers alone, so it is read at once. The
/// number is a heuristic: a larger backlog is read too, once the end offset stops moving.
const MAX_MARKER_BACKLOG: u64 = 2;
/// Among many groups, one that no service has registered gets this long to move on before a read
/// that can wait is made for it. That is somewhat more than Kafka's default commit interval.
const UNREGISTERED_READ_DELAY: Millis = 7_000;

/// What is known of one partition's log.
struct Log {
    /// Part of the topic's id. It changes if the topic is deleted and created again.
    id: Option<u32>,
    /// The end offset when the partition was first sampled. No sweep saw earlier records arrive, so
    /// only a read can tell their age.
    first_end: i64,
    /// When the partition was first sampled.
    first_at: Millis,
    end: i64,
    /// The sweep in which the end last moved.
    moved_in: u64,
    /// The sweep in which a record of the partition was last read.
    read_in: u64,
    /// The last sweep whose samples included the partition.
    seen_in: u64,
    /// Whether the last record that was read had a due time, as those of a retry topic do.
    has_backoffs: bool,
    /// The positions of the groups on this partition, keyed by offset.
    positions: BTreeMap<i64, Position>,
}

/// An offset at which at least one group would resume, and what a read from there has found.
struct Position {
    /// When a group was first seen here.
    since: Millis,
    /// The last sweep in which a group was here.
    seen_in: u64,
    /// The last sweep in which a read from here ran out of time.
    tried_in: u64,
    retry_at: Millis,
    first: Option<FirstRecord>,
}

/// A read that is needed. The requests of one service, or of a group without one, are served in
/// ascending order of their fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadRequest<'a> {
    /// Whether the group has only just reached this position, and may have left it by the next
    /// sweep.
    is_new_position: bool,
    /// A copy of `Position::tried_in`, so that a read that timed out yields to the others.
    tried_in: u64,
    /// A copy of `Log::read_in`, so that the partition that was read longest ago goes first.
    log_read_in: u64,
    topic: &'a str,
    partition: i32,
    position: i64,
    /// Where to read. It is past `position` if an earlier read found no record before it.
    offset: i64,
}

/// How long the reads for one group are put off.
#[derive(Clone, Copy)]
struct Waits {
    /// A position is read at the latest once a group has been there for this long.
    read_after: Millis,
    /// How long a backlog from before the first sample, or one on a log that has stopped growing, is
    /// left unread.
    delay: Millis,
}

pub struct OldestRecords<'a> {
    cluster: &'a Cluster,
    client_id: String,
    cancelled: &'a dyn Fn() -> bool,
    reader: Option<(FirstRecordReader, Instant)>,
    logs: BTreeMap<String, BTreeMap<i32, Log>>,
    sweep: u64,
    warned: bool,
}

impl<'a> OldestRecords<'a> {
    pub fn new(cluster: &'a Cluster, client_id: String, cancelled: &'a dyn Fn() -> bool) -> Self {
        let logs = BTreeMap::new();
        Self { cluster, client_id, cancelled, reader: None, logs, sweep: 0, warned: false }
    }

    /// Adds what is known of the oldest waiting record to each partition. `is_late` says whether a
    /// group that committed in quick succession has fallen silent. `are_many` says whether so many
    /// groups are watched that the unregistered ones are read sparingly.
    pub fn annotate(
        &mut self,
        targets: &LagTargets,
        at: Millis,
        groups: &mut [GroupSample],
        is_late: &dyn Fn(&GroupName) -> bool,
        are_many: bool,
    ) {
        self.sweep += 1;
        let (settings, mut requests) = (&targets.settings, BTreeMap::new());
        for group in groups.iter() {
            let tenant = targets.tenant_of(&group.group);
            let read_after = if is_late(&group.group) { 0 } else { settings.window_ms() / 2 };
            let is_spared = are_many && !targets.queues.contains_key(&group.group);
            let waits =
                Waits { read_after, delay: if is_spared { UNREGISTERED_READ_DELAY } else { 0 } };
            for topic in &group.topics {
                for sample in &topic.partitions {
                    let request = self.track(waits, at, &topic.topic, topic.id, sample);
                    requests.extend(request.map(|request| (request, tenant)));
                }
            }
        }
        // Services take turns, so that one with thousands of partitions does not get every read.
        let mut requests = in_turns(requests, |(_, tenant)| *tenant);
        requests.sort_by_key(|(request, _)| request.is_new_position);
        let requests = requests.into_iter().map(|(request, _)| request);
        // A group is left out of a few sweeps while its next commit is not due.
        let is_recent = |seen_in: u64| seen_in + SLOW_REFRESH_SWEEPS > self.sweep;
        self.logs.retain(|_, logs| {
            logs.retain(|_, log| {
                log.positions.retain(|_, position| is_recent(position.seen_in));
                is_recent(log.seen_in)
            });
            !logs.is_empty()
        });

        self.reader.take_if(|(_, opened)| opened.elapsed() > MAX_READER_AGE);
        let read = self.read(requests.take(settings.max_reads).collect(), at);
        if let Some((reader, _)) = &self.reader {
            // This polls the client's log lines and errors, so that they do not pile up.
            reader.idle();
        }
        match read {
            Err(cause) if !std::mem::replace(&mut self.warned, true) => {
                warn!(
                    "cannot read a waiting record, so its age is estimated and markers count as lag: {cause}"
                );
            }
            Err(cause) => debug!("cannot read a waiting record: {cause}"),
            Ok(()) => {}
        }

        for topic in groups.iter_mut().flat_map(|group| &mut group.topics) {
            let Some(logs) = self.logs.get(&topic.topic) else { continue };
            for sample in &mut topic.partitions {
                let first =
                    || logs.get(&sample.partition)?.positions.get(&sample.backlog()?.from)?.first;
                // `next` is the first offset from the group's position on that may hold a record.
                (sample.next, sample.timestamp, sample.due) = match first() {
                    Some(FirstRecord::Record { offset, timestamp, due }) => {
                        (Some(offset), timestamp, due)
                    }
                    Some(FirstRecord::NoneBefore(offset)) => (Some(offset), None, None),
                    None => (None, None, None),
                };
            }
        }
    }

    /// Tracks a partition and a group's position on it. Returns a request if a read is needed.
    fn track<'s>(
        &mut self,
        Waits { read_after, delay }: Waits,
        at: Millis,
        topic: &'s str,
        id: Option<u32>,
        sample: &PartitionSample,
    ) -> Option<ReadRequest<'s>> {
        // `backlog.from` is the group's position, and `backlog.ready` counts what it could fetch.
        let (backlog, sweep, partition) = (sample.backlog()?, self.sweep, sample.partition);
        let end = backlog.end;
        let fresh = || Log {
            id,
            first_end: end,
            first_at: at,
            end,
            moved_in: sweep,
            read_in: 0,
            seen_in: sweep,
            has_backoffs: false,
            positions: BTreeMap::new(),
        };
        if !self.logs.contains_key(topic) {
            self.logs.insert(topic.to_owned(), BTreeMap::new());
        }
        let log = self.logs.get_mut(topic)?.entry(partition).or_insert_with(fresh);
        if log.id != id || end < log.end {
            *log = fresh();
            // The reader would keep asking for the topic by its old id.
            self.reader = None;
        }
        if end > log.end {
            (log.end, log.moved_in) = (end, sweep);
        }
        log.seen_in = sweep;
        // A `read_committed` consumer gets nothing past the start of an open transaction, `open`.
        let stable = sample.open.unwrap_or(end);
        if backlog.from >= stable {
            return None;
        }

        let new = Position { since: at, seen_in: sweep, tried_in: 0, retry_at: at, first: None };
        let position = log.positions.entry(backlog.from).or_insert(new);
        position.seen_in = sweep;
        let offset = match position.first {
            None => backlog.from,
            Some(FirstRecord::NoneBefore(offset)) if offset < stable => offset,
            Some(_) => return None,
        };
        // A read is worth its cost if the record's arrival was not seen, if the backlog may be only
        // transaction markers, if the record may be waiting out a backoff, or if the group is halfway
        // to counting as stalled.
        let unobserved = backlog.from < log.first_end && at - log.first_at >= delay;
        let is_quiet = log.moved_in < sweep && at - position.since >= delay;
        let maybe_markers =
            backlog.ready <= MAX_MARKER_BACKLOG || is_quiet || position.first.is_some();
        let nearly_stalled = at - position.since >= read_after;
        let request = ReadRequest {
            is_new_position: position.since == at,
            tried_in: position.tried_in,
            log_read_in: log.read_in,
            topic,
            partition,
            position: backlog.from,
            offset,
        };
        ((unobserved || maybe_markers || log.has_backoffs || nearly_stalled)
            && at >= position.retry_at)
            .then_some(request)
    }

    /// Reads in rounds, since a client has one position on a partition at a time.
    fn read(&mut self, mut requests: Vec<ReadRequest>, at: Millis) -> AdminResult<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => (FirstRecordReader::new(self.cluster, &self.client_id)?, Instant::now()),
        };
        let (reader, _) = self.reader.insert(reader);
        let deadline = Instant::now() + READ_TIMEOUT;
        let mut outcome = Ok(());
        while !requests.is_empty() && Instant::now() < deadline && !(self.cancelled)() {
            let mut taken = BTreeSet::new();
            let round: Vec<_> = requests
                .extract_if(.., |request| taken.insert((request.topic, request.partition)))
                .collect();
            let partition_ids: Vec<_> = round
                .iter()
                .map(|request| (request.topic, request.partition, request.offset))
                .collect();
            for (request, answer) in
                round.iter().zip(reader.first_records(&partition_ids, deadline, self.cancelled))
            {
                let log = self
                    .logs
                    .get_mut(request.topic)
                    .and_then(|logs| logs.get_mut(&request.partition));
                let Some(log) = log else { continue };
                let Some(position) = log.positions.get_mut(&request.position) else { continue };
                log.read_in = self.sweep;
                match answer {
                    Some(Ok(first)) => {
                        position.first = Some(first);
                        if let FirstRecord::Record { due, .. } = first {
                            log.has_backoffs = due.is_some();
                        }
                    }
                    Some(Err(cause)) => {
                        position.retry_at = at + RETRY_DELAY;
                        outcome = Err(format!("{}/{}: {cause}", request.topic, request.partition));
                    }
                    None => position.tried_in = self.sweep,
                }
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the first of 20 seconds in which a read is wanted. `offsets` gives the commit and the
    /// end in each second.
    fn first_read(delay: Millis, offsets: impl Fn(i64) -> (i64, i64)) -> Option<i64> {
        let cluster = Cluster::default();
        let mut records = OldestRecords::new(&cluster, String::new(), &|| false);
        let waits = Waits { read_after: 22_500, delay };
        (0..20).find(|second| {
            let (committed, end) = offsets(*second);
            let (committed, end) = (Some(committed), Some(end));
            let sample = PartitionSample { committed, end, ..PartitionSample::default() };
            records.sweep += 1;
            records.track(waits, second * 1_000, "orders", None, &sample).is_some()
        })
    }

    #[test]
    fn a_delay_spares_only_the_reads_for_a_group_that_keeps_up() {
        let keeps_up = |second: i64| (second / 5 * 50, second * 10 + 10);
        assert_eq!(
            [0, UNREGISTERED_READ_DELAY].map(|it| first_read(it, keeps_up)),
            [Some(0), None]
        );
        let far_behind = |second: i64| (second, 1_000 + second);
        assert_eq!(first_read(UNREGISTERED_READ_DELAY, far_behind), Some(7));
        let stuck_on_a_quiet_log = |second: i64| (0, second.min(1) * 10);
        assert_eq!(first_read(UNREGISTERED_READ_DELAY, stuck_on_a_quiet_log), Some(8));
        let before_a_marker = |second: i64| (0, second.min(1));
        assert_eq!(first_read(UNREGISTERED_READ_DELAY, before_a_marker), Some(1));
    }
}
