//! Runs *shards*, the state machines that each read one partition, against the real Kafka and
//! Redis.
//!
//! Each kind of shard has a *sidecar* for the work outside its transactions, such as copying state
//! to Redis for the API and queueing delivery attempts.

mod control;
mod control_topics;
mod delivery;
mod group_lookup;
mod kafka_log;
mod letters;
mod moves;
mod observers;
mod run;
mod second_reader;
mod shared_retries;
mod snapshots;
mod standby;
mod topic_creation;
mod views;
mod worker;

pub use run::{run_control_shard, run_delivery_shard};
