//! Sets a producer's compression for single topics. The topics that services read are
//! uncompressed, because some Kafka libraries, such as kafkajs, fail on a codec that they lack.

use std::ffi::{CStr, CString};
use std::ptr;

use rdkafka::ClientContext;
use rdkafka::bindings::{
    rd_kafka_default_topic_conf_dup, rd_kafka_topic_conf_set, rd_kafka_topic_destroy,
    rd_kafka_topic_new,
};
use rdkafka::client::Client;

/// Calls [`set_codec`] to turn compression off.
pub fn leave_uncompressed<C: ClientContext>(producer: &Client<C>, topic: &str) {
    set_codec(producer, topic, c"none");
}

/// Makes the producer write `topic` with `codec` for as long as it lives.
///
/// This must come before the producer's first record for the topic, which fixes the topic's
/// settings in librdkafka. Later calls change nothing.
pub fn set_codec<C: ClientContext>(producer: &Client<C>, topic: &str, codec: &CStr) {
    // No record can be sent to a name with a NUL either.
    let Ok(topic) = CString::new(topic) else { return };
    // SAFETY: the producer and the strings outlive the calls. No error text is written to a buffer
    // of size 0. `rd_kafka_topic_new` takes over `settings`, even if it fails.
    unsafe {
        let settings = rd_kafka_default_topic_conf_dup(producer.native_ptr());
        let (key, value) = (c"compression.codec".as_ptr(), codec.as_ptr());
        rd_kafka_topic_conf_set(settings, key, value, ptr::null_mut(), 0);
        let handle = rd_kafka_topic_new(producer.native_ptr(), topic.as_ptr(), settings);
        // This drops only the caller's reference. The producer keeps the topic and its settings.
        if !handle.is_null() {
            rd_kafka_topic_destroy(handle);
        }
    }
}
