//! Weir's state for one service. [`Service`] coordinates these parts, which each own their state:
//!
//! | Part | Holds |
//! |---|---|
//! | `metadata` | the description, queues and dependencies |
//! | `membership` | the instances, and the status that follows from them |
//! | `rule_states`, `schedule_claims`, `autoscalers` | what automation wants |
//! | `throttles` | the shares of budgets, and how fast throttled queues are |
//! | `desired` | the control record in force; `precedence` derives the next one |
//! | `confirmations` | the commands that are not known to be in effect, which `evidence` checks |
//! | `commits`, `queue_statuses` | what the consumer groups show |
//! | `dependencies` | the statuses that the instances report for their dependencies |

mod automation;
mod autoscaler;
mod autoscalers;
mod changes;
mod claims;
mod commits;
mod confirmations;
mod control_change;
mod coordinator;
mod counts;
mod dependencies;
mod deploys;
mod desired;
mod direct_resume;
mod evidence;
mod excuses;
mod guard_mark;
mod health_history;
mod instance;
mod instance_groups;
mod labels;
mod long_stops;
mod membership;
mod metadata;
mod mismatch;
mod partition_rates;
mod pass;
mod precedence;
mod queue_statuses;
mod reconcile;
mod record;
mod replicas;
mod rule_states;
mod scaling_inputs;
mod schedule_claims;
mod throttles;
mod throttling;

pub use confirmations::ControlState;
pub use coordinator::Service;
pub use counts::Instances;
pub use direct_resume::DIRECT_RESUME_TTL;
pub use evidence::Evidence;
pub use guard_mark::GuardMark;
pub use instance::{Instance, InstanceRecord};
pub use metadata::Queue;
pub use pass::Pass;
pub use record::ServiceRecord;
pub use rule_states::{RuleMatch, RuleStep, SignalValues, is_same_kind};
pub use schedule_claims::ScheduleClaim;
pub use throttles::BudgetShare;
