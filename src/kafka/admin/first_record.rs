//! Finds the first record that a consumer would get from an offset.
//!
//! This uses librdkafka's simple consumer, which needs no group and says on which topic a
//! partition ended. Only offsets, timestamps and the header with a retry's due time are looked at.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;
use std::time::Instant;

use rdkafka::bindings::*;

use super::native::AdminResult;
use super::native::{Client, Owned, c_name, check_code, text};
use crate::kafka::cluster::Cluster;

/// The header in which Spring Kafka's `@RetryableTopic` says when a record's backoff ends.
const DUE_HEADER: &CStr = c"retry_topic-backoff-timestamp";

/// The first record that a `read_committed` consumer gets from an offset on, or else the offset at
/// which such records end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FirstRecord {
    /// `due` is the time until which its consumer is to hold the record back, as on a retry topic.
    Record {
        offset: i64,
        timestamp: Option<i64>,
        due: Option<i64>,
    },
    NoneBefore(i64),
}

pub struct FirstRecordReader(Client);

/// A partition that librdkafka fetches until this is dropped.
struct Fetch {
    topic: Owned<rd_kafka_topic_t>,
    partition: i32,
}

impl Drop for Fetch {
    fn drop(&mut self) {
        // SAFETY: the topic is live, and this partition was started.
        unsafe { rd_kafka_consume_stop(self.topic.ptr(), self.partition) };
    }
}

impl FirstRecordReader {
    pub fn new(cluster: &Cluster, id: &str) -> AdminResult<Self> {
        let mut config = cluster.consumer(id, &[("queued.max.messages.kbytes", "1024")]);
        // One record is wanted, so fetch little and never ahead. A larger batch still comes whole.
        config
            .remove("group.id")
            .set("queued.min.messages", "1")
            .set("max.partition.fetch.bytes", "16384")
            .set("fetch.min.bytes", "1")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "error");
        Client::new(config).map(Self)
    }

    /// Reads the first record from each topic, partition and offset. No partition may be listed
    /// twice.
    ///
    /// A result is `None` if it had not come by `deadline`, or when `cancelled` returned true.
    pub fn first_records(
        &self,
        positions: &[(&str, i32, i64)],
        deadline: Instant,
        cancelled: &dyn Fn() -> bool,
    ) -> Vec<Option<AdminResult<FirstRecord>>> {
        let queue = self.0.queue();
        let mut answers = vec![None; positions.len()];
        let mut fetches = BTreeMap::new();
        for (index, &(topic, partition, offset)) in positions.iter().enumerate() {
            match self.start(topic, partition, offset, &queue) {
                Ok(fetch) => drop(fetches.insert((topic.to_owned(), partition), (index, fetch))),
                Err(cause) => answers[index] = Some(Err(cause)),
            }
        }
        while !fetches.is_empty() && Instant::now() < deadline && !cancelled() {
            if let Some((partition_key, answer)) = next(&queue)
                && let Some((index, _stopped)) = fetches.remove(&partition_key)
            {
                answers[index] = Some(answer);
            }
        }
        answers
    }

    /// Polls the client's log lines and errors, so that they do not pile up. The owner calls this
    /// between reads.
    pub fn idle(&self) {
        self.0.serve();
    }

    fn start(
        &self,
        topic: &str,
        partition: i32,
        offset: i64,
        queue: &Owned<rd_kafka_queue_t>,
    ) -> AdminResult<Fetch> {
        let name = c_name(topic)?;
        // SAFETY: the client and the queue are live, and the topic handle is ours to destroy.
        unsafe {
            let topic = rd_kafka_topic_new(self.0.ptr(), name.as_ptr(), ptr::null_mut());
            let topic = Owned::new(topic, rd_kafka_topic_destroy).ok_or("the topic is invalid")?;
            if rd_kafka_consume_start_queue(topic.ptr(), partition, offset, queue.ptr()) != 0 {
                check_code(rd_kafka_last_error())?;
            }
            Ok(Fetch { topic, partition })
        }
    }
}

/// Waits briefly for a record, a partition's end or an error, and returns it with its topic and
/// partition.
fn next(queue: &Owned<rd_kafka_queue_t>) -> Option<((String, i32), AdminResult<FirstRecord>)> {
    // SAFETY: the queue is live. A message is ours to destroy, and keeps its topic alive.
    unsafe {
        let owned = Owned::new(rd_kafka_consume_queue(queue.ptr(), 10), rd_kafka_message_destroy)?;
        let message = &*owned.ptr();
        let topic =
            text(rd_kafka_topic_name(ptr::NonNull::new(message.rkt)?.as_ptr())).into_owned();
        let answer = match message.err {
            rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PARTITION_EOF => {
                Ok(FirstRecord::NoneBefore(message.offset))
            }
            code => check_code(code).map(|()| FirstRecord::Record {
                offset: message.offset,
                timestamp: Some(rd_kafka_message_timestamp(message, ptr::null_mut()))
                    .filter(|at| *at >= 0),
                due: last_header(message, DUE_HEADER).and_then(due_time),
            }),
        };
        Some(((topic, message.partition), answer))
    }
}

/// Returns the last value of a header.
///
/// # Safety
///
/// The message must be one that librdkafka has delivered.
unsafe fn last_header<'a>(message: &'a rd_kafka_message_t, name: &CStr) -> Option<&'a [u8]> {
    let (mut headers, mut value, mut size) = (ptr::null_mut(), ptr::null(), 0);
    // SAFETY: the message owns its headers and their values.
    unsafe {
        check_code(rd_kafka_message_headers(message, &mut headers)).ok()?;
        check_code(rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut size)).ok()?;
        (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size))
    }
}

/// Reads epoch milliseconds as Java's `BigInteger` writes them: big-endian, in as few bytes as fit.
fn due_time(bytes: &[u8]) -> Option<i64> {
    let is_valid = bytes.len() <= 8 && *bytes.first()? < 0x80;
    is_valid.then(|| bytes.iter().fold(0, |time, byte| (time << 8) | i64::from(*byte)))
}

#[cfg(test)]
mod tests {
    use super::due_time;

    #[test]
    fn a_due_time_is_a_positive_big_integer() {
        assert_eq!(due_time(&[0x01, 0xa3, 0x18, 0x5c, 0x50, 0x00]), Some(1_800_000_000_000));
        assert_eq!([&[][..], &[0xff], b"1800000000000"].map(due_time), [None; 3]);
    }
}
