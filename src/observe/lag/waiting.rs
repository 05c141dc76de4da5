//! Reads the oldest waiting record of some partitions, for its timestamp, and to tell records from
//! transaction markers, which take up offsets too.
//!
//! An answer holds as long as the group stays at its position, and is shared by all groups there.
//! Reads are rationed: those that offsets alone can stand in for are not made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tracing::{debug, warn};

use crate::domain::lag::{GroupSample, LagSettings, PartitionSample};
use crate::events::Millis;
use crate::kafka::Cluster;
use crate::kafka::admin::{AdminResult, FirstRecord, FirstRecordReader};

/// The time that a sweep may spend reading.
const READ_TIME: Duration = Duration::from_millis(300);
/// The wait before a read that failed is tried again.
const RETRY_MS: Millis = 10_000;
/// The reader is closed at this age, since librdkafka keeps every topic that it has ever read.
const READER_LIFE: Duration = Duration::from_secs(300);
/// A backlog up to this size may well be markers alone.
const FEW: u64 = 2;

struct Log {
    id: Option<u32>,
    /// Records before this offset arrived unobserved.
    first_end: i64,
    end: i64,
    /// The sweep in which the end last moved.
    moved: u64,
    /// The sweep in which it was last read.
    read: u64,
    seen: u64,
    /// By the offset at which groups stand.
    positions: BTreeMap<i64, Position>,
}

struct Position {
    since: Millis,
    seen: u64,
    tried: u64,
    retry_at: Millis,
    first: Option<FirstRecord>,
}

/// A read that is called for. They are made in the order of their fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Wish<'a> {
    /// A group that has only just come to its position may be gone from it by the next sweep.
    passing: bool,
    tried: u64,
    log_read: u64,
    topic: &'a str,
    partition: i32,
    position: i64,
    offset: i64,
}

pub struct Waiting<'a> {
    cluster: &'a Cluster,
    client_id: String,
    cancelled: &'a dyn Fn() -> bool,
    reader: Option<(FirstRecordReader, Instant)>,
    logs: BTreeMap<String, BTreeMap<i32, Log>>,
    sweep: u64,
    warned: bool,
}

impl<'a> Waiting<'a> {
    pub fn new(cluster: &'a Cluster, client_id: String, cancelled: &'a dyn Fn() -> bool) -> Self {
        let logs = BTreeMap::new();
        Self { cluster, client_id, cancelled, reader: None, logs, sweep: 0, warned: false }
    }

    /// Adds what is known of the oldest waiting record to each partition.
    pub fn look(&mut self, settings: &LagSettings, at: Millis, groups: &mut [GroupSample]) {
        self.sweep += 1;
        let mut wishes = BTreeSet::new();
        for topic in groups.iter().flat_map(|group| &group.topics) {
            for sample in &topic.partitions {
                wishes.extend(self.note(settings, at, &topic.topic, topic.id, sample));
            }
        }
        self.logs.retain(|_, logs| {
            logs.retain(|_, log| {
                log.positions.retain(|_, position| position.seen == self.sweep);
                log.seen == self.sweep
            });
            !logs.is_empty()
        });

        self.reader.take_if(|(_, opened)| opened.elapsed() > READER_LIFE);
        let read = self.read(wishes.into_iter().take(settings.max_reads).collect(), at);
        if let Some((reader, _)) = &self.reader {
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
                (sample.next, sample.timestamp) = match first() {
                    Some(FirstRecord::Record { offset, timestamp }) => (Some(offset), timestamp),
                    Some(FirstRecord::NoneBefore(offset)) => (Some(offset), None),
                    None => (None, None),
                };
            }
        }
    }

    /// Keeps track of a partition and a group's position on it, and says if a read is called for.
    fn note<'s>(
        &mut self,
        settings: &LagSettings,
        at: Millis,
        topic: &'s str,
        id: Option<u32>,
        sample: &PartitionSample,
    ) -> Option<Wish<'s>> {
        let (backlog, sweep, partition) = (sample.backlog()?, self.sweep, sample.partition);
        let end = backlog.end;
        let fresh = || Log {
            id,
            first_end: end,
            end,
            moved: sweep,
            read: 0,
            seen: sweep,
            positions: BTreeMap::new(),
        };
        if !self.logs.contains_key(topic) {
            self.logs.insert(topic.to_owned(), BTreeMap::new());
        }
        let log = self.logs.get_mut(topic)?.entry(partition).or_insert_with(fresh);
        if log.id != id || end < log.end {
            *log = fresh();
            // It would go on asking for the topic by its old id.
            self.reader = None;
        }
        if end > log.end {
            (log.end, log.moved) = (end, sweep);
        }
        log.seen = sweep;
        // Past the start of an open transaction, a committed read has nothing to say.
        let stable = sample.open.unwrap_or(end);
        if backlog.from >= stable {
            return None;
        }

        let new = Position { since: at, seen: sweep, tried: 0, retry_at: at, first: None };
        let position = log.positions.entry(backlog.from).or_insert(new);
        position.seen = sweep;
        let offset = match position.first {
            None => backlog.from,
            Some(FirstRecord::NoneBefore(offset)) if offset < stable => offset,
            Some(_) => return None,
        };
        let unobserved = backlog.from < log.first_end;
        let maybe_markers = backlog.ready <= FEW || log.moved < sweep || position.first.is_some();
        let nearly_stalled = at - position.since >= settings.window_ms() / 2;
        let wish = Wish {
            passing: position.since == at,
            tried: position.tried,
            log_read: log.read,
            topic,
            partition,
            position: backlog.from,
            offset,
        };
        ((unobserved || maybe_markers || nearly_stalled) && at >= position.retry_at).then_some(wish)
    }

    /// Reads in rounds, since a client has one position on a partition at a time.
    fn read(&mut self, mut wishes: Vec<Wish>, at: Millis) -> AdminResult<()> {
        if wishes.is_empty() {
            return Ok(());
        }
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => (FirstRecordReader::new(self.cluster, &self.client_id)?, Instant::now()),
        };
        let (reader, _) = self.reader.insert(reader);
        let deadline = Instant::now() + READ_TIME;
        let mut outcome = Ok(());
        while !wishes.is_empty() && Instant::now() < deadline && !(self.cancelled)() {
            let mut taken = BTreeSet::new();
            let round: Vec<_> =
                wishes.extract_if(.., |it| taken.insert((it.topic, it.partition))).collect();
            let places: Vec<_> =
                round.iter().map(|it| (it.topic, it.partition, it.offset)).collect();
            for (wish, answer) in
                round.iter().zip(reader.first_records(&places, deadline, self.cancelled))
            {
                let log =
                    self.logs.get_mut(wish.topic).and_then(|logs| logs.get_mut(&wish.partition));
                let Some(log) = log else { continue };
                let Some(position) = log.positions.get_mut(&wish.position) else { continue };
                log.read = self.sweep;
                match answer {
                    Some(Ok(first)) => position.first = Some(first),
                    Some(Err(cause)) => {
                        position.retry_at = at + RETRY_MS;
                        outcome = Err(format!("{}/{}: {cause}", wish.topic, wish.partition));
                    }
                    None => position.tried = self.sweep,
                }
            }
        }
        outcome
    }
}
