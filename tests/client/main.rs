//! The Rust client against real Kafka. Each test plays Weir and writes its own control records.

mod consuming;
mod control;
mod fixture;
mod letters;
mod outages;
mod reporting;
mod retries;
mod startup;
