//! Turns the lag poller's samples into measurements and verdicts.
//!
//! A *finding* is what the rules conclude about one partition. The *verdict* on a group is the
//! status of its worst finding, with a reason. Only findings of trouble and the state of pauses are
//! stored. A restored shard has those at once, and has measurements again after one sample.

mod arrivals;
mod commits;
mod group;
mod partition;
mod pause;
mod sample;
mod settings;
mod stored;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;
mod verdict;

pub use pause::PauseRequest;
pub use sample::{GroupSample, LagSample, PartitionSample, TopicSample};
pub use settings::{LagSettings, LagTargets};
pub use stored::StoredStatus;
pub use summary::QueueLag;
pub use tracker::{Lag, LagChanges};
