//! Weir's Kafka clients: their settings, one admin client, one reader and two kinds of producer.
//! All unsafe code of the crate is in this module.

#[cfg(feature = "server")]
pub mod admin;
#[cfg(feature = "server")]
mod batched_record;
#[cfg(feature = "server")]
mod clock;
mod cluster;
#[cfg(feature = "server")]
pub mod compacted;
#[cfg(feature = "server")]
mod handle;
mod headers;
#[cfg(feature = "server")]
mod helper_thread;
mod member_id;
mod merge;
#[cfg(feature = "server")]
mod native_consumer;
mod producer;
#[cfg(feature = "server")]
mod property;
mod property_names;
#[cfg(feature = "server")]
mod reader;
#[cfg(feature = "server")]
mod rounds;
pub mod sign_in;
#[cfg(feature = "server")]
mod signal;
mod snapshot_header;
#[cfg(feature = "server")]
mod time_scan;
#[cfg(feature = "server")]
pub mod topics;
#[cfg(feature = "server")]
mod transaction;

pub use cluster::{Cluster, Logged};
pub use headers::raw_header;
pub use member_id::has_member_id;
pub use producer::RecreatingProducer;
pub use sign_in::{CreateClient, KafkaClient};
pub use snapshot_header::{has_snapshot_between, snapshot_number};
#[cfg(feature = "server")]
pub use {
    admin::{Admin, ClusterMetadata},
    batched_record::detach,
    clock::Clock,
    handle::KafkaHandle,
    headers::headers,
    property::check_property,
    property_names::property_name,
    reader::{Reader, append_time},
    signal::Signal,
    time_scan::TimeScan,
    transaction::{RECORD_BYTES, Record, TransactionalProducer},
};
