//! The read models, the queries over them, and the sentences that people read.

pub mod alarms;
pub mod concerns;
pub mod described;
pub mod explain;
pub mod fleet;
pub mod fleet_projection;
pub mod fleet_schedule;
pub mod history;
pub mod letters;
pub mod metrics;
pub mod metrics_projection;
pub mod override_status;
pub mod overview;
pub mod queries;
pub mod responses;
pub mod row;
pub mod rules;
pub mod search;
pub mod summary;
pub mod topic_tail;
pub mod undo;
pub mod view;
pub mod wording;
