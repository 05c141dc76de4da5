//! The Rust client against real Kafka. Each test plays Weir and writes its own control records.

mod consuming;
mod handing_over;
mod obeying;
mod outages;
mod reporting;
mod retrying;
mod starting;
mod world;
