//! Declarative rules: a CEL condition over signals, and when it makes a rule fire and let go.

mod condition;
mod metric_signal;
mod rule;
mod signal;
#[cfg(test)]
mod tests;

pub use condition::{Condition, Reading};
pub use rule::{Claim, Rule, Step, Streak, Verb};
pub use signal::{Field, Signal, Value};
