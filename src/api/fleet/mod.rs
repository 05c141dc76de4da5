//! The *views* of services and of the fleet: the JSON that Redis holds and the API returns.
//!
//! The fleet is all services that Weir knows. `fleet_projection` builds these views. The doc
//! comments of their types and fields are published in the OpenAPI spec.

mod overrides;
mod rules;
mod schedules;
mod service;
mod severity;
mod status;

pub use overrides::OverrideView;
pub use rules::{
    GroupMatchView, GroupRuleView, RuleQueueView, RuleState, RuleView, UnconfirmedRule,
};
pub use schedules::{ScheduleState, ScheduleView};
pub use service::{
    AutoscaleView, DependencyView, InstanceView, QueueView, ServiceView, ThrottleView,
};
pub use severity::{GroupConcern, GroupRank, Severity};
pub use status::{BehindPartition, FleetView};

pub use crate::domain::fleet::ControlState;
