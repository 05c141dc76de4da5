//! Tells whether a consumer is a member of its group. rdkafka has no call for that.
#![allow(unsafe_code)]

use rdkafka::ClientContext;
use rdkafka::bindings::{rd_kafka_mem_free, rd_kafka_memberid};
use rdkafka::client::Client;

/// Returns whether the consumer has a member id, which it loses on leaving a classic group.
pub fn has_member_id<C: ClientContext>(client: &Client<C>) -> bool {
    // SAFETY: the client is borrowed. The id is null, or ends in a NUL and is the caller's to free.
    unsafe {
        let id = rd_kafka_memberid(client.native_ptr());
        if id.is_null() {
            return false;
        }
        let has_id = *id != 0;
        rd_kafka_mem_free(client.native_ptr(), id.cast());
        has_id
    }
}
