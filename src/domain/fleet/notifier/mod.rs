//! Tells receivers when alerts start and end.
//!
//! About twice a second, `firing` lists the alerts that fire now. `grouping` compares that list
//! with the stored one, so it notices an end whatever has caused it, and decides which alerts go out
//! together. `outgoing` packs them into the alarms that deliver them.

mod firing;
mod grouping;
mod outgoing;

pub use firing::{Sources, run_notifier};
pub use grouping::Notifier;
