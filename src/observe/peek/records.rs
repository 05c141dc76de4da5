//! Reads and decodes the records for a *peek*, which shows what a consumer group is to process next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::api::peek::{
    KEY_BYTES, PeekedBytes, PeekedHeader, PeekedPartition, PeekedRecord, VALUE_BYTES,
};
use crate::codec::ForeignDecoder;
use crate::events::Millis;
use crate::kafka::admin::PartitionOffsets;
use crate::kafka::{KafkaHandle, Reader, raw_header};

const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// The most bytes that are kept of a key or a value. Avro that is longer cannot be decoded.
const KEPT_BYTES: usize = 256 * 1024;
const MAX_HEADERS: usize = 50;

/// A record whose key and value are not decoded yet.
pub struct RawRecord {
    offset: i64,
    at: Option<Millis>,
    key: Option<Part>,
    headers: Vec<PeekedHeader>,
    value: Option<Part>,
}

/// A key or a value.
struct Part {
    start: Vec<u8>,
    size: usize,
    /// The header that names its schema.
    schema: Option<Vec<u8>>,
}

impl RawRecord {
    fn new(record: &BorrowedMessage) -> Self {
        let headers = || (0..).map_while(|index| raw_header(record, index));
        let part = |bytes: Option<&[u8]>, header: &str| {
            let schema = headers().filter(|(name, _)| *name == header.as_bytes()).last();
            bytes.map(|bytes| Part {
                start: bytes[..bytes.len().min(KEPT_BYTES)].to_vec(),
                size: bytes.len(),
                schema: schema.and_then(|(_, id)| id).filter(|id| id.len() <= 17).map(Vec::from),
            })
        };
        let shown = headers().take(MAX_HEADERS).map(|(name, value)| PeekedHeader::new(name, value));
        Self {
            offset: record.offset(),
            at: record.timestamp().to_millis(),
            key: part(record.key(), "__key_schema_id"),
            headers: shown.collect(),
            value: part(record.payload(), "__value_schema_id"),
        }
    }
}

/// Reads up to `count` records from the commit of each partition that has a log, and notes on the
/// partition why it gave none, or none at the commit.
pub fn read(
    kafka: &KafkaHandle,
    partitions: &mut [PeekedPartition],
    logs: &[Option<PartitionOffsets>],
    count: usize,
) -> Vec<Vec<RawRecord>> {
    let mut records = Vec::from_iter(logs.iter().map(|_| Vec::new()));
    let mut unread = BTreeMap::new();
    for (index, (one, log)) in partitions.iter().zip(logs).enumerate() {
        let Some(log) = log else { continue };
        let from = one.committed.unwrap_or(0).max(log.start);
        unread.insert((one.topic.clone(), one.partition), Unread { index, from, end: log.stable });
    }
    if let Err(error) = fetch(kafka, &mut unread, &mut records, count) {
        for Unread { index, .. } in unread.values() {
            partitions[*index].note = Some(format!("Weir cannot read the partition: {error:#}"));
        }
    }
    for (one, records) in partitions.iter_mut().zip(&records).filter(|(one, _)| one.note.is_none())
    {
        let gap = "transaction markers, or records that were aborted or compacted away";
        one.note = match records.first().map(|first| first.offset) {
            None => Some(format!("no record waits; the lag is only {gap}")),
            Some(first) if Some(first) == one.committed => None,
            Some(first) => Some(format!("between the commit and offset {first} are only {gap}")),
        };
    }
    records
}

/// The offsets of a partition that has yet to give its records. `index` is its place in the peek.
struct Unread {
    index: usize,
    from: i64,
    end: i64,
}

/// Fills `records`, and removes each partition from `unread` once it has given all that it will.
fn fetch(
    kafka: &KafkaHandle,
    unread: &mut BTreeMap<(String, i32), Unread>,
    records: &mut [Vec<RawRecord>],
    count: usize,
) -> Result<()> {
    if unread.is_empty() {
        return Ok(());
    }
    let id = format!("{}.peek", kafka.prefix);
    let (reader, started) =
        (Reader::new(&kafka.cluster, &id, Reader::RANDOM_ACCESS)?, Instant::now());
    unread.iter().try_for_each(|((topic, number), one)| reader.add(topic, *number, one.from))?;
    while !unread.is_empty() {
        ensure!(
            started.elapsed() < READ_TIMEOUT,
            "the broker gave no record within {READ_TIMEOUT:?}"
        );
        let positions = match reader.poll(Duration::from_millis(20))? {
            Some(record) => {
                let at = (record.topic().to_owned(), record.partition());
                if let Some(one) = unread.get(&at) {
                    records[one.index].push(RawRecord::new(&record));
                }
                BTreeMap::from([(at, record.offset() + 1)])
            }
            // A log may end in transaction markers, which only the position moves past.
            None => reader.positions()?,
        };
        for (at, next) in positions {
            if unread
                .get(&at)
                .is_some_and(|one| next >= one.end || records[one.index].len() >= count)
            {
                unread.remove(&at);
                reader.remove(&at.0, at.1)?;
            }
        }
    }
    Ok(())
}

/// Turns a record of `topic` into the form that is shown.
pub async fn decode(record: RawRecord, topic: &str, decoder: &mut ForeignDecoder) -> PeekedRecord {
    let RawRecord { offset, at, key, headers, value } = record;
    let key = decode_part(key, format!("{topic}-key"), KEY_BYTES, decoder).await;
    let value = decode_part(value, format!("{topic}-value"), VALUE_BYTES, decoder).await;
    PeekedRecord { offset, at, key, headers, value }
}

async fn decode_part(
    part: Option<Part>,
    subject: String,
    limit: usize,
    decoder: &mut ForeignDecoder,
) -> Option<PeekedBytes> {
    let Part { start, size, schema } = part?;
    let mut avro = decoder.json(subject, schema.as_deref(), &start).await;
    if size > KEPT_BYTES {
        avro = avro.map(|_| Err(format!("a peek decodes at most {KEPT_BYTES} bytes")));
    }
    Some(PeekedBytes::new(&start, size, avro, limit))
}
