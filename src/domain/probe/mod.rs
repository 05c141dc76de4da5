//! The targets of probes, their results, and the status that follows from consecutive results.

mod address;
mod result;
mod settings;
mod state;
mod target;
#[cfg(test)]
mod tests;

pub use address::{Address, endpoint, http_url, is_loopback, without_secrets};
pub use result::{ProbeResult, ProbeSubject};
pub use settings::{Dependency, ProbeSettings};
pub use state::{ProbeState, Thresholds};
pub use target::{ProbeTarget, ProbeTargets};
