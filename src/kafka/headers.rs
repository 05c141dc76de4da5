//! Reads the headers of a fetched record. rdkafka's own reader panics on a name that is not UTF-8.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as FOUND;

#[cfg(feature = "server")]
use crate::events::Header;

/// Returns all of a record's headers. Bytes of a name that are not UTF-8 become U+FFFD, as they do
/// in the Java client.
#[cfg(feature = "server")]
pub fn headers(record: &BorrowedMessage) -> Vec<Header> {
    let header = |(name, value): (&[u8], Option<&[u8]>)| Header {
        key: String::from_utf8_lossy(name).into_owned(),
        value: value.map(Vec::from),
    };
    (0..).map_while(|index| raw_header(record, index)).map(header).collect()
}

/// Returns the name and the value of the header at `index`, or `None` past the last header.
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
