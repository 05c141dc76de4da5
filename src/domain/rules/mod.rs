//! Declarative rules: a condition in the Common Expression Language (CEL) over signals such as
//! `lag`, and the timing with which a rule fires and releases.

mod condition;
mod expression;
mod metric_signal;
mod path;
mod rule;
mod signal;
#[cfg(test)]
mod tests;
mod thresholds;
mod types;
mod wish;

#[cfg(test)]
pub use condition::Condition;
pub use condition::{DOWN_DEPENDENCIES, Evaluation};
pub use rule::{Claim, Rule, RuleAction, Streak, Transition};
pub use signal::{Age, Field, Signal, Value};
pub(crate) use wish::Action;
pub use wish::Wish;
