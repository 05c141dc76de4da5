//! Takes a consumer's fetched records from librdkafka many at a time, for which rdkafka has no
//! wrapper. Its `poll` reads the clock four times for each record, and allocates for each.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;

use rdkafka::bindings::{
    rd_kafka_consume_batch_queue, rd_kafka_message_destroy, rd_kafka_message_headers,
    rd_kafka_message_t, rd_kafka_message_timestamp, rd_kafka_queue_destroy,
    rd_kafka_queue_get_consumer, rd_kafka_set_logger, rd_kafka_timestamp_type_t,
    rd_kafka_topic_name,
};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{BorrowedHeaders, OwnedMessage};
use rdkafka::{Message, Timestamp};

/// More records would not stay in the CPU's first cache until they are handled.
const MAX_BATCH: usize = 64;

/// A record, or an error of the consumer. It must be dropped before its consumer.
pub struct BatchedRecord<'a>(NonNull<rd_kafka_message_t>, PhantomData<&'a ()>);

/// Returns records that are at hand, without waiting. The consumer's position moves past them all.
pub(super) fn take_batch<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> Vec<BatchedRecord<'_>> {
    let mut taken = [ptr::null_mut(); MAX_BATCH];
    // The call below gives queued log messages to librdkafka's own logger, which prints to stderr.
    // SAFETY: the client is live, and its messages are queued, so only a poll reads the logger.
    unsafe { rd_kafka_set_logger(consumer.client().native_ptr(), None) };
    // SAFETY: the client is live, the queue is used only until it is released, and `taken` has room
    // for as many pointers as the call is told.
    let count = unsafe {
        let queue = rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        assert!(!queue.is_null(), "a consumer that is read in batches needs a group.id");
        let count = rd_kafka_consume_batch_queue(queue, 0, taken.as_mut_ptr(), MAX_BATCH);
        rd_kafka_queue_destroy(queue);
        count
    };
    let record = |it: &*mut rd_kafka_message_t| {
        NonNull::new(*it).expect("librdkafka has counted this record")
    };
    let taken = taken[..usize::try_from(count).unwrap_or(0)].iter();
    taken.map(|it| BatchedRecord(record(it), PhantomData)).collect()
}

impl BatchedRecord<'_> {
    fn native(&self) -> &rd_kafka_message_t {
        // SAFETY: the message is this value's own, and lives until it is dropped.
        unsafe { self.0.as_ref() }
    }

    /// Returns the error that this stands for. None of [`Message`] may be used unless it is
    /// `NoError`.
    pub(super) fn error(&self) -> RDKafkaErrorCode {
        self.native().err.into()
    }

    /// # Safety
    ///
    /// `start` must be null, or point to `length` bytes of this message.
    unsafe fn bytes(&self, start: *mut c_void, length: usize) -> Option<&[u8]> {
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
    }
}

impl Message for BatchedRecord<'_> {
    type Headers = BorrowedHeaders;

    fn key(&self) -> Option<&[u8]> {
        // SAFETY: these two fields belong together.
        unsafe { self.bytes(self.native().key, self.native().key_len) }
    }

    fn payload(&self) -> Option<&[u8]> {
        // SAFETY: these two fields belong together.
        unsafe { self.bytes(self.native().payload, self.native().len) }
    }

    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        let (start, length) = (self.native().payload, self.native().len);
        // SAFETY: these two fields belong together, and no other record has those bytes.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts_mut(start.cast(), length) })
    }

    fn topic(&self) -> &str {
        // SAFETY: a message that is no error holds a reference to its topic.
        let name = unsafe { CStr::from_ptr(rd_kafka_topic_name(self.native().rkt)) };
        name.to_str().expect("Kafka allows only ASCII in a topic's name")
    }

    fn partition(&self) -> i32 {
        self.native().partition
    }

    fn offset(&self) -> i64 {
        self.native().offset
    }

    fn timestamp(&self) -> Timestamp {
        use rd_kafka_timestamp_type_t::*;
        let mut kind = RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is live, and the call writes only to `kind`.
        let at = unsafe { rd_kafka_message_timestamp(self.0.as_ptr(), &mut kind) };
        match (kind, at) {
            (RD_KAFKA_TIMESTAMP_NOT_AVAILABLE, _) | (_, -1) => Timestamp::NotAvailable,
            (RD_KAFKA_TIMESTAMP_CREATE_TIME, _) => Timestamp::CreateTime(at),
            (RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME, _) => Timestamp::LogAppendTime(at),
        }
    }

    fn headers(&self) -> Option<&BorrowedHeaders> {
        let mut headers = ptr::null_mut();
        // SAFETY: the headers live as long as the message, and the pointer stays null without any.
        // rdkafka's `BorrowedHeaders` has no size, and takes its own address for that pointer.
        unsafe {
            rd_kafka_message_headers(self.0.as_ptr(), &mut headers);
            headers.cast::<BorrowedHeaders>().as_ref()
        }
    }
}

impl Drop for BatchedRecord<'_> {
    fn drop(&mut self) {
        // SAFETY: the message is this value's own, and its consumer is still live.
        unsafe { rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// Copies a record, so that it can outlive its consumer.
pub fn detach(record: &impl Message<Headers = BorrowedHeaders>) -> OwnedMessage {
    OwnedMessage::new(
        record.payload().map(<[u8]>::to_vec),
        record.key().map(<[u8]>::to_vec),
        record.topic().to_owned(),
        record.timestamp(),
        record.partition(),
        record.offset(),
        record.headers().map(BorrowedHeaders::detach),
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rdkafka::message::{Header, Headers, OwnedHeaders};
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    use rdkafka::{Offset, TopicPartitionList};
    use weir_testkit::kafka::{config, create_topic, delete_topic};
    use weir_testkit::{TIMEOUT, unique, wait_until};

    use super::*;

    #[test]
    fn batches_give_the_records_that_polling_gives_and_move_the_position() {
        let (topic, count) = (unique("batches"), 2 * MAX_BATCH + 1);
        create_topic(&topic, 1, &[("message.timestamp.type", "LogAppendTime")]);
        let producer: BaseProducer = config().create().unwrap();
        for number in 0..count {
            let text = number.to_string();
            let headers = OwnedHeaders::new().insert(Header { key: "n", value: Some(&text) });
            let record = BaseRecord::<String, String>::to(&topic);
            let record = match number % 3 {
                0 => record.payload(&text),
                1 => record.key(&text),
                _ => record.headers(headers),
            };
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();

        let [polling, batching] = ["polling", "batching"].map(|group| {
            let consumer: BaseConsumer = config().set("group.id", unique(group)).create().unwrap();
            let mut partitions = TopicPartitionList::new();
            partitions.add_partition_offset(&topic, 0, Offset::Offset(0)).unwrap();
            consumer.assign(&partitions).unwrap();
            consumer
        });
        let describe = |it: OwnedMessage| {
            let header = it.headers().map(|all| all.get(0).value.map(<[u8]>::to_vec));
            let place = (it.topic(), it.partition(), it.offset(), it.timestamp());
            format!("{:?}", (place, it.key(), it.payload(), header))
        };
        let (mut polled, mut batched) = (Vec::new(), Vec::new());
        wait_until("all records", || {
            while let Some(Ok(record)) = polling.poll(Duration::ZERO) {
                polled.push(describe(record.detach()));
            }
            let batch = take_batch(&batching);
            let records = batch.iter().filter(|it| it.error() == RDKafkaErrorCode::NoError);
            batched.extend(records.map(|record| describe(detach(record))));
            polled.len().min(batched.len()) >= count
        });
        assert_eq!(batched, polled);
        let position = batching.position().unwrap().elements()[0].offset();
        assert_eq!(position, Offset::Offset(count as i64));
        delete_topic(&topic);
    }
}
