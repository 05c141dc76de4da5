//! The fleet: every service with its instances, queues, overrides and rules.
//!
//! A *shard* is a state machine that one node runs at a time. One shard holds the whole fleet, so
//! that a rule can read the signals of any service. [`Fleet`] is the state machine. It passes each
//! [`Input`] to one of these parts:
//!
//! | Part | Job |
//! |---|---|
//! | `services`, `service` | hold the services, and derive each one's control record |
//! | `admission` | decides which new services and instances come in, and which are evicted |
//! | `limit_alerts` | raises and resolves the alerts that a tenant is at a limit |
//! | `override_dispatch` | hands each override to the part that carries it out |
//! | `fleet_overrides` | applies overrides, and holds those for the whole fleet |
//! | `moves` | takes skips and seeks through their steps |
//! | `observations` | holds what the lag poller, the probes and the other shards report |
//! | `automation`, `autoscaling` | run rules, policies and autoscalers, which read `signals` |
//! | `budgets` | splits each dependency's `max_rate` among its queues and retries |
//! | `guard` | makes a changed rule wait before it pauses much of the fleet |
//! | `schedules`, `mutes` | pause, scale and mute at set times |
//! | `group_rules` | runs the rules that watch consumer groups |
//! | `matcher` | finds the rules and autoscalers that select a service |
//! | `notifier` | tells receivers when alerts start and end |
//! | `watermarks` | knows how far each input has been read |
//! | `conditions` | tells the letter shards which services can take retries |
//!
//! These terms recur. The *owner* is the node that runs the fleet's shard, and a *restore* is how a
//! new owner rebuilds the fleet from the compacted *state topic*. A *control record* tells a
//! service its desired state. A *tenant* is whatever can fill a shared limit, and the *letter
//! shards* retry dead letters. A *total* is the number of a queue's consumers over all instances,
//! and a *share* is one instance's part of it. A queue is *stopped* if it is paused or has a total
//! of 0.

mod admission;
mod automation;
mod autoscaling;
mod budgets;
mod conditions;
mod connectors;
mod effect;
mod evaluation;
mod families;
mod fleet_overrides;
mod footprint;
mod group_rules;
mod groups;
mod guard;
mod health_events;
mod input;
mod limit_alerts;
mod listed;
mod machine;
mod matcher;
mod message;
mod moves;
mod mutes;
mod notifier;
mod observations;
mod override_decisions;
mod override_dispatch;
mod overrides;
pub mod policy;
mod probed_dependencies;
mod readings;
mod reasons;
mod schedules;
mod service;
mod services;
mod signals;
mod snapshot;
mod standing;
mod state_key;
#[cfg(test)]
mod tests;
mod timers;
mod tracked_alert;
mod watermarks;

pub use budgets::{Budget, CallerLoad};
pub use effect::Effect;
pub use group_rules::{evaluate_for_group, holds_for_group};
pub use input::Input;
pub use limit_alerts::LimitAlert;
pub use machine::Fleet;
pub use moves::Move;
pub use overrides::{ActiveOverride, Overrides};
pub use reasons::{counted, describe_consumer, who};
pub use schedules::selects as schedule_selects;
pub use service::{
    ControlState, DIRECT_RESUME_TTL, Evidence, GuardMark, Instance, RuleMatch, Service,
};
pub use services::{Row, Services};
pub use signals::Signals;
