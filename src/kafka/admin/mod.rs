//! The admin client, and two helpers of the lag poller: `first_record.rs` reads a group's oldest
//! unconsumed record, and `renewal.rs` keeps a group's offsets from expiring.
//!
//! `client.rs` defines [`Admin`] and how it sends requests. Each of `metadata.rs`, `groups.rs`,
//! `commits.rs`, `topics.rs`, `listing.rs`, `topic_changes.rs` and `rights.rs` adds one family of
//! requests. rdkafka has no safe wrapper for most of them, so they go through its C bindings.
//! So does `topic_codec.rs`, which sets a producer's compression for one topic.
#![allow(unsafe_code)]

mod client;
mod commits;
mod first_record;
mod groups;
mod listing;
mod main_thread;
mod metadata;
mod native;
mod renewal;
mod rights;
mod topic_changes;
mod topic_codec;
mod topics;

pub use client::{Admin, is_unanswered};
pub use commits::Commit;
pub use first_record::{FirstRecord, FirstRecordReader};
pub use groups::{Commits, Membership, Protocol};
pub use listing::PartitionOffsets;
pub use metadata::ClusterMetadata;
pub use native::{AdminResult, is_forbidden};
pub use renewal::OffsetRenewal;
pub use rights::{Operation, Rights};
pub use topic_changes::{NewTopic, Refusal, TopicAdmin, TopicSettings};
pub use topic_codec::{leave_uncompressed, set_codec};
pub use topics::{Edge, Retention, TopicLayout, is_missing};
