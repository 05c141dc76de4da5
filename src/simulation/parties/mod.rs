//! The world around Weir. Each party knows what it has sent, and so what must come of it.

mod callers;
mod claimant;
mod load;
mod noise;
mod operator;
mod pager;
mod panels;
mod selector;
mod services;
mod shop;

pub use callers::Callers;
pub use claimant::Claimant;
pub use load::Load;
pub use noise::Noise;
pub use operator::Operator;
pub use pager::Pager;
pub use panels::Panels;
pub use selector::Selector;
pub use services::Services;
pub use shop::Shop;

use super::Plot;
use super::scene::Scene;
use crate::domain::delivery::{CallResult, Job};
use crate::events::{Control, Decision, Health};
use crate::runtime::batch::Output;

const FOLLOW_UPS: [&str; 4] = ["applied", "superseded", "overdue", "alert"];

pub trait Party {
    /// Its tables of the config file.
    fn config(&self, _: Plot) -> String {
        String::new()
    }

    /// Called in every step.
    fn act(&mut self, scene: &mut Scene);

    /// Checks the outputs of one transaction.
    fn read(&mut self, outputs: &[Output], scene: &mut Scene);

    /// Takes a dispatcher's call, if it is about something of its own.
    fn answer(&mut self, _: &Job, _: &mut Scene) -> Option<CallResult> {
        None
    }

    /// Something that Weir still owes it.
    fn outstanding(&self, scene: &Scene) -> Option<String>;

    /// Whether this key of a state topic may stay for ever.
    fn needs(&self, _key: &str) -> bool {
        false
    }
}

/// How long Weir remembers what is over. In a storm it is shorter than some faults. For twins it
/// outlasts the run: when an entity goes depends on soft state, such as its last beat.
fn memory(plot: Plot) -> &'static str {
    match plot {
        Plot::Storm => "8s",
        Plot::Twins => "10m",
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

/// Those of one source, without what follows them up.
fn decisions<'a>(outputs: &'a [Output], source: &'a str) -> impl Iterator<Item = &'a Decision> {
    outputs.iter().filter_map(move |output| match output {
        Output::Decision(decision) if decision.source == source => {
            Some(decision).filter(|it| !FOLLOW_UPS.contains(&it.command.as_str()))
        }
        _ => None,
    })
}

/// Panics if an instance or a service is declared down, for which `is_true` does not hold.
fn check_verdicts(outputs: &[Output], is_true: impl Fn(&Health) -> bool) {
    for output in outputs {
        if let Output::Health(health) = output {
            assert!(health.status != "down" || is_true(health), "a false down: {health:?}");
        }
    }
}
