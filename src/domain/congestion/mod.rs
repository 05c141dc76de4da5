//! Congestion control for a dependency with `max_rate = "auto"`. The [`Meter`] turns the counters
//! of its callers into a sample, and the [`Controller`] finds from those how many calls a
//! second the dependency can bear.

mod controller;
mod meter;
mod probe_latency;
#[cfg(test)]
mod tests;

pub use controller::{Controller, Evidence, StoredLimit};
pub use meter::{Caller, Counters, Meter};
pub use probe_latency::ProbeLatency;
