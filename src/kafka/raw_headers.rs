//! The headers of a fetched record. rdkafka's own reader panics on a name that is not UTF-8.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;

/// The name and the value at `index`, or `None` past the last header.
pub fn raw_header<'a>(
    record: &'a BorrowedMessage<'_>,
    index: usize,
) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let (mut all, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    // SAFETY: the headers belong to the message, which is borrowed for as long as they are. On
    // success the name ends in a NUL, and the value is null or has `size` bytes.
    unsafe {
        let is_found = rd_kafka_message_headers(record.ptr(), &mut all) == FOUND
            && rd_kafka_header_get_all(all, index, &mut name, &mut value, &mut size) == FOUND;
        is_found.then(|| {
            let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), size));
            (CStr::from_ptr(name).to_bytes(), value)
        })
    }
}
