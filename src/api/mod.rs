//! The read models, the queries over them, and the sentences that people read.
//!
//! A read model, or *view*, is a copy of some of Weir's state in the form that the API returns.
//! That state is divided into *shards*, each of which one node runs. Shards write their views to
//! Redis, so that any node can answer a request. The routes are in `http`.

pub mod alarms;
pub mod budgets;
pub mod cluster;
pub mod concerns;
pub mod described;
pub mod explain;
pub mod fleet;
pub mod fleet_projection;
pub mod fleet_schedule;
pub mod group_rules;
pub mod history;
pub mod letters;
pub mod limits;
pub mod metrics;
pub mod metrics_projection;
pub mod moves;
pub mod override_status;
pub mod override_views;
pub mod overview;
pub mod peek;
pub mod queries;
pub mod responses;
pub mod rollup;
pub mod row;
pub mod rule_views;
pub mod rules;
pub mod schedules;
pub mod scope;
pub mod search;
pub mod summary;
pub mod timeline;
pub mod topic_tail;
pub mod undo;
pub mod view;
pub mod wording;
