//! The actors of the simulation, which play the world around Weir. Each knows what it has sent, and
//! so what Weir must do in return.

mod alarms;
mod alerts;
mod autoscaled_queue;
mod bad_records;
mod budgeted_services;
mod bulk_operator;
mod dead_letters;
mod group_alerts;
mod instances;
mod lying_instance;
mod maintenance;
mod metrics;
mod moves;
mod noisy;
mod notifications;
mod operator;
mod replayed_records;

pub use alarms::AlarmPanels;
pub use alerts::AlertChecker;
pub use autoscaled_queue::AutoscaledQueue;
pub use bad_records::BadRecordSender;
pub use budgeted_services::BudgetedServices;
pub use bulk_operator::BulkOperator;
pub use dead_letters::LetterSender;
pub use group_alerts::GroupAlertChecker;
pub use instances::Instances;
pub use lying_instance::LyingInstance;
pub use maintenance::Maintenance;
pub use metrics::MetricSender;
pub use moves::MovedGroup;
pub use noisy::{
    NoisyAlarms, NoisyBackfill, NoisyFleet, NoisyLetters, StuckPartition, is_about_noisy_tenant,
};
pub use notifications::{NotificationChecker, NotificationReceiver};
pub use operator::Operator;
pub use replayed_records::ReplayedRecords;

use super::Mode;
use super::env::Env;
use crate::domain::delivery::{CallResult, Job};
use crate::events::{Control, Decision, Health};
use crate::runtime::batch::Output;

const FOLLOW_UPS: [&str; 4] = ["applied", "superseded", "overdue", "alert"];

pub trait Actor {
    /// Returns the actor's part of the config file.
    fn config(&self, _: Mode) -> String {
        String::new()
    }

    /// Sends the actor's inputs for one step.
    fn act(&mut self, env: &mut Env);

    /// Returns true for a *noisy tenant*, an actor that floods Weir. It checks the outputs about
    /// itself, and the other actors check the rest.
    fn is_noisy(&self) -> bool {
        false
    }

    /// Checks outputs that have just been committed, and panics at a wrong one.
    fn check(&mut self, outputs: &[Output], env: &mut Env);

    /// Answers a call with which Weir delivers a dead letter or an alarm. Returns `None` if the
    /// call is about another actor's letter or alarm.
    fn answer(&mut self, _: &Job, _: &mut Env) -> Option<CallResult> {
        None
    }

    /// Describes one thing that Weir has yet to do for this actor, if there is any.
    fn outstanding(&self, env: &Env) -> Option<String>;

    /// Returns whether this key may stay on a state topic after all work has ended.
    fn may_keep(&self, _key: &str) -> bool {
        false
    }
}

/// Returns how long Weir remembers what has ended, such as a delivered letter or a dead instance.
/// Under faults that is shorter than some faults last. Where a restored state machine is compared
/// with the original (`Twins`), it outlasts the run, because the moment of forgetting depends on
/// state that is not stored, such as the last heartbeat.
fn retention(mode: Mode) -> &'static str {
    match mode {
        Mode::Faults | Mode::NoisyTenant => "8s",
        // The brokers' clocks differ by 30 s, and a duplicate that seems that much later than it is
        // must still be known.
        Mode::BrokerClocks => "38s",
        Mode::Twins => "10m",
    }
}

fn refusal(status: u16) -> CallResult {
    CallResult { status: Some(status), ..CallResult::failure("refused") }
}

fn controls(outputs: &[Output]) -> impl Iterator<Item = &Control> {
    outputs.iter().filter_map(|output| match output {
        Output::Control { service, control: None } => {
            panic!("{service} is forgotten, which nobody ordered")
        }
        Output::Control { control, .. } => control.as_ref(),
        _ => None,
    })
}

/// Returns the decisions of one source, without follow-ups such as `applied`.
fn decisions<'a>(outputs: &'a [Output], source: &'a str) -> impl Iterator<Item = &'a Decision> {
    outputs.iter().filter_map(move |output| match output {
        Output::Decision(decision) if decision.source == source => {
            Some(decision).filter(|it| !FOLLOW_UPS.contains(&it.command.as_str()))
        }
        _ => None,
    })
}

/// Panics if an instance or a service is declared down although it is not really down.
fn check_down_events(outputs: &[Output], is_really_down: impl Fn(&Health) -> bool) {
    for output in outputs {
        if let Output::Health(health) = output {
            assert!(health.status != "down" || is_really_down(health), "a false down: {health:?}");
        }
    }
}
