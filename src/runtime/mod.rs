//! A running node: the threads and the I/O around the pure state machines of `domain`.
//!
//! `ingest` validates the input topics and copies them into *journals*, which are internal topics.
//! `shard` runs one state machine for each partition of a journal. `node.rs` starts everything.

mod allocator;
pub mod backtest;
pub mod batch;
mod bookmarks;
mod checkpoint;
mod context;
pub mod drivers;
mod excerpt;
mod features;
mod handover;
mod ingest;
mod kafka_clients;
mod membership;
mod node;
mod offsets;
mod outbox;
pub mod past;
mod payloads;
mod priority;
mod rejections;
mod settings;
pub mod shard;
mod shard_tasks;
mod tail;
mod task;
mod ticker;

pub use allocator::limit_retained_memory;
pub use context::{Context, Options};
pub use kafka_clients::check_kafka_clients;
pub use node::run;
pub use payloads::Fetcher;
pub use settings::{ReloadCause, reload};
pub use tail::Tail;
pub use task::Role;
