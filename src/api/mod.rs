//! The read models, the queries over them, and the sentences that people read.

pub mod fleet;
pub mod fleet_projection;
pub mod fleet_schedule;
pub mod follow;
pub mod history;
pub mod logbook;
pub mod metrics;
pub mod metrics_projection;
pub mod overview;
pub mod summary;
pub mod view;
