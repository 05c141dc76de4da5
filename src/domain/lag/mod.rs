//! Turns samples of consumer groups' offsets into lag measurements and verdicts. A *sample* holds
//! the offsets as they were read from Kafka at one time. Rates and trends are taken over the
//! *window*, which is `lag.window`.
//!
//! A *finding* is what `verdict::judge` concludes about one partition. The *verdict* on a group is
//! the status of its worst finding, with a reason. A *problem* is a finding of trouble, such as a
//! stall. Only problems and the state of pauses are stored. A node that takes over has those at
//! once, and has measurements again after one sample.

mod arrivals;
mod commits;
mod group;
mod instances;
mod owners;
mod partition;
mod pause;
mod rhythm;
mod sample;
mod settings;
mod stops;
mod stored;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;
mod verdict;

pub use instances::{Excuse, Registrant};
pub use owners::{GroupOwner, GroupTenant};
pub use pause::PauseRequest;
pub use sample::{GroupSample, LagSample, PartitionSample, TopicSample};
pub use settings::{LagSettings, LagTargets};
pub use stored::StoredStatus;
pub use summary::{LagFigures, QueueLag};
pub use tracker::{Lag, LagChanges};
