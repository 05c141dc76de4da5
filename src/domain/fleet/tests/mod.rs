//! Tests of the *fleet*, the state machine for all services. They run it as a node does.

mod alerts;
mod budgets;
mod commands;
mod crash_loops;
mod deploys;
mod evidence;
mod group_rules;
mod guard;
mod harness;
mod health;
mod limit_alerts;
mod limits;
mod moves;
mod names;
mod notifications;
mod override_ids;
mod override_status;
mod overrides;
mod random;
mod restore;
mod rules;
mod schedules;
mod selectors;
mod signals;
mod stuck_partitions;
mod throttles;
