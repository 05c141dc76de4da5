//! Aggregates business metrics into tumbling windows of event time.
//!
//! The reader of the input topic uses a [`Fold`] to reduce the events of one transaction to one
//! [`Partial`] for each window and [`Series`], and passes on only those. Event types are divided
//! among *shards*, each of which merges its partials in a [`Windows`]. A shard publishes a window
//! once the input has been read past the window's end plus `metrics.grace`. Events that are over
//! a minute too old for that wait in Kafka for a second pass, which [`Backfill`] tracks.
//!
//! A series is the events that share windows: those of one event type, or of one `ownerType` in it.

mod aggregate;
mod backfill;
mod budget;
mod cardinality;
mod closed;
mod effect;
mod eviction;
mod fold;
mod limit_log;
mod machine;
mod open;
mod part_numbers;
mod partial;
mod publisher;
mod readings;
mod rolling;
mod series;
mod shares;
mod sketch;
mod sketch_builder;
mod sketch_format;
mod state_key;
mod step;
mod store;
#[cfg(test)]
mod tests;
mod watermarks;

pub use aggregate::UnpackedAggregate;
pub use backfill::{Backfill, Cutoff, Encoding, LiveBatch, SkippedRange};
pub use closed::ClosedWindow;
pub use effect::Effect;
pub use fold::Fold;
pub use machine::{Input, Windows};
pub use partial::Partial;
pub use series::{Series, WindowId, shard_of};
pub use watermarks::{StuckPartitions, TaskWatermarks};
