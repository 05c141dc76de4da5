//! Kafka client settings and admin calls. The only unsafe code is here.

mod cluster;
#[cfg(feature = "server")]
pub mod groups;
#[cfg(feature = "server")]
mod inspector;
#[cfg(feature = "server")]
mod property;
mod raw_headers;
#[cfg(feature = "server")]
mod reader;
#[cfg(feature = "server")]
pub mod topics;
#[cfg(feature = "server")]
mod transaction;

pub use cluster::{Cluster, Logged};
pub use raw_headers::raw_header;
#[cfg(feature = "server")]
pub use {
    inspector::{Inspector, Layout},
    property::check_property,
    reader::{Reader, append_time, headers},
    transaction::{RECORD_BYTES, Record, Transactor},
};
