//! The calls on a consumer that keep it quiet while it is idle. rdkafka has no wrappers for them.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{rd_kafka_conf, rd_kafka_conf_set, rd_kafka_outq_len, rd_kafka_position};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use super::sign_in::KafkaClient;
use super::signal::Signal;

impl<C: ConsumerContext> KafkaClient<BaseConsumer<C>> {
    /// Returns whether a record, an error or another event waits to be polled.
    pub fn has_events(&self) -> bool {
        // SAFETY: the client is live. The call counts its main queue, which rdkafka forwards to the
        // queue that it polls.
        unsafe { rd_kafka_outq_len(self.client().native_ptr()) > 0 }
    }

    /// Has the consumer raise `signal` whenever it gets something to be polled.
    pub fn raise_on_events(&mut self, signal: Arc<Signal>) {
        self.set_nonempty_callback(move || signal.raise());
    }

    /// Waits for at most `limit`, until there is something to be polled or another thread raises
    /// `signal`. That must be the one which [`raise_on_events`](Self::raise_on_events) was given.
    pub fn wait_for_events(&self, signal: &Signal, limit: Duration) {
        if !self.has_events() {
            signal.wait(limit);
        }
    }

    /// Sets each partition's offset to the consumer's position. rdkafka's `position` would wake the
    /// client's main thread, to ask it which partitions are assigned.
    pub(super) fn fill_positions(&self, partitions: &mut TopicPartitionList) {
        // SAFETY: the client and the list are live, and nothing else uses the list.
        unsafe { rd_kafka_position(self.client().native_ptr(), partitions.ptr()) };
    }

    /// Changes `fetch.wait.max.ms` for the fetches that are sent from now on. The consumer must
    /// have been created with that property.
    ///
    /// librdkafka does not promise that this has an effect, but reads the property for each fetch
    /// (as of 2.16). A test holds it to that.
    pub(super) fn set_fetch_wait(&self, milliseconds: &CStr) {
        // SAFETY: the properties live as long as the client. The call allocates and frees nothing:
        // it stores one aligned `int`, of which a broker's thread may read either value, and sets
        // a flag that is set already. An empty error buffer is not written to.
        unsafe {
            let properties = rd_kafka_conf(self.client().native_ptr()).cast_mut();
            let name = c"fetch.wait.max.ms".as_ptr();
            rd_kafka_conf_set(properties, name, milliseconds.as_ptr(), ptr::null_mut(), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Instant;

    use rdkafka::config::RDKafkaLogLevel;
    use rdkafka::{ClientContext, Offset};
    use weir_testkit::kafka::{config, create_topic, delete_topic};
    use weir_testkit::{TIMEOUT, unique};

    use super::*;
    use crate::kafka::sign_in::CreateClient;

    /// Counts the fetches that have been answered.
    #[derive(Default)]
    struct Fetches(AtomicUsize);

    impl ClientContext for Fetches {
        fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
            let is_fetch = message.contains("Received FetchResponse");
            self.0.fetch_add(is_fetch.into(), Ordering::Relaxed);
        }
    }

    impl ConsumerContext for Fetches {}

    #[test]
    fn a_new_fetch_wait_applies_to_a_running_consumer() {
        let topic = unique("fetch-wait");
        create_topic(&topic, 1, &[]);
        let mut config = config();
        config.set("group.id", &topic).set("fetch.wait.max.ms", "50000").set("debug", "protocol");
        config.set_log_level(RDKafkaLogLevel::Debug);
        let mut consumer: KafkaClient<BaseConsumer<Fetches>> =
            config.create_client(Fetches::default()).unwrap();
        let signal = Arc::<Signal>::default();
        consumer.raise_on_events(signal.clone());
        consumer.set_fetch_wait(c"5");

        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(&topic, 0, Offset::Offset(0)).unwrap();
        consumer.assign(&partitions).unwrap();
        // With the first wait, this many fetches of an empty topic would take a quarter of an hour.
        let started = Instant::now();
        while consumer.context().0.load(Ordering::Relaxed) < 20 {
            assert!(started.elapsed() < TIMEOUT, "the consumer kept its first fetch wait");
            consumer.wait_for_events(&signal, TIMEOUT);
            drop(consumer.poll(Duration::ZERO));
        }
        delete_topic(&topic);
    }
}
