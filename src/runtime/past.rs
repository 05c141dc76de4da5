//! Reads a range of the past from Kafka, for the API: the history of lag, and a service's timeline.
//!
//! A *rollup* is a record of the history topic, with the peaks of one minute or one hour. It holds
//! one *bucket* of the queues and groups. Each function here blocks, and has Kafka clients of its
//! own only while it runs.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::api::history::{History, LONG_STEP};
use crate::api::rollup::{self, MAX_DISORDER, Period, Rollup};
use crate::api::timeline::{Involved, TimelinePage};
use crate::codec::{Decoder, Frame, Registry};
use crate::domain::machine::decode;
use crate::events::{Millis, Topic};
use crate::kafka::{KafkaHandle, TimeScan};

/// A read fails after this long. An open transaction of a dead node can block it for 10 s.
const TIMEOUT: Duration = Duration::from_secs(14);
/// After this long on one partition, a page of a timeline ends with what has been read.
const PAGE_TIME: Duration = Duration::from_secs(2);

/// Returns whether any rollup was written in a range of time.
pub fn has_rollups(kafka: &KafkaHandle, written: Range<Millis>) -> Result<bool> {
    let scan = TimeScan::open(kafka, Topic::History, Period::Minute as i32)?;
    Ok(scan.offset_at(written.start)? < scan.offset_at(written.end)?)
}

/// Calls `take` with the rollups that fill `history`, from the bucket of a group or a service.
/// Returns the time from which the topic keeps them.
pub fn read_rollups(
    kafka: &KafkaHandle,
    name: &str,
    history: &History,
    now: Millis,
    mut take: impl FnMut(Rollup),
) -> Result<Millis> {
    let (wanted, deadline) = (rollup::bucket(name), Instant::now() + TIMEOUT);
    // This returns the starts of the rollups that it has taken.
    let mut read = |scan: &mut TimeScan, range: Range<Millis>| -> Result<BTreeSet<Millis>> {
        let mut starts = BTreeSet::new();
        // A rollup is written after its period, so none that reaches into the range comes earlier.
        scan.read(range.start, deadline, |record| {
            match record.key().and_then(rollup::split_key) {
                Some((from, _)) if from >= range.end + MAX_DISORDER => {
                    return Ok(ControlFlow::Break(()));
                }
                Some((from, bucket)) if bucket == wanted => {
                    if let Ok(rollup) = decode(record.payload().unwrap_or_default()) {
                        starts.insert(from);
                        take(rollup);
                    }
                }
                _ => {}
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(starts)
    };
    let open = |period: Period| TimeScan::open(kafka, Topic::History, period as i32);
    let hours = match history.step_ms {
        LONG_STEP => read(&mut open(Period::Hour)?, history.covered())?,
        _ => BTreeSet::new(),
    };
    // The present hour has no rollup yet, and one in which the samples' node changed has none.
    let mut minutes = open(Period::Minute)?;
    for range in rollup::outside_hours(history.covered(), &hours) {
        read(&mut minutes, range)?;
    }
    minutes.kept_from(now)
}

/// Adds the entries on the health topic or the decisions topic to a page. Returns the time from
/// which the topic keeps them.
pub fn read_entries(
    kafka: &KafkaHandle,
    registry: &Registry,
    topic: Topic,
    involved: &Involved,
    page: &mut TimelinePage,
    now: Millis,
) -> Result<Millis> {
    let (deadline, mut kept_from) = (Instant::now() + TIMEOUT, Millis::MIN);
    let mut decoder = registry.decoder();
    // Within one millisecond, a change of health comes before the decision that it has caused.
    let rank = u8::from(topic == Topic::Decisions);
    kafka.status.check().map_err(anyhow::Error::msg)?;
    for partition in 0..kafka.admin.partitions(&kafka.topic(topic))? {
        let (mut scan, started) = (TimeScan::open(kafka, topic, partition)?, Instant::now());
        scan.read(page.first_timestamp(), deadline, |record| {
            let written_at = record.timestamp().to_millis().unwrap_or_default();
            if started.elapsed() > PAGE_TIME {
                page.cut_short(written_at);
            }
            if page.ends_before(written_at) {
                return Ok(ControlFlow::Break(()));
            }
            if !involved.may_match(record.key()) {
                return Ok(ControlFlow::Continue(()));
            }
            let json = json_of(&mut decoder, topic, record, deadline)?;
            let entry = match topic {
                Topic::Health => serde_json::from_slice(&json).map(|it| involved.health_entry(it)),
                _ => serde_json::from_slice(&json).map(|it| involved.decision_entry(it)),
            };
            if let Ok(Some(mut entry)) = entry {
                entry.position = format!("{topic}:{partition}:{}", record.offset());
                page.add((written_at, rank, partition, record.offset()), entry);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        kept_from = kept_from.max(scan.kept_from(now)?);
    }
    Ok(kept_from)
}

/// Returns a record as JSON, which is empty for a record that Weir did not write.
fn json_of(
    decoder: &mut Decoder,
    topic: Topic,
    record: &BorrowedMessage,
    deadline: Instant,
) -> Result<Vec<u8>> {
    loop {
        match decoder.frame(topic, record) {
            Frame::Json(json) => return Ok(json.to_vec()),
            Frame::Avro(datum) => return Ok(datum.json().unwrap_or_default().into_bytes()),
            Frame::Invalid(_) => return Ok(Vec::new()),
            Frame::Pending(_) if Instant::now() > deadline => {
                bail!("the schema registry does not answer")
            }
            Frame::Pending(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}
