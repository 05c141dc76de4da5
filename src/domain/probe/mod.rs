//! The targets of probes, their results, and the status that follows from consecutive results. A
//! *probe* is one call to a dependency, or to an instance's health or metrics URL. The calls
//! themselves are made in `observe::probes`.

mod address;
mod max_rate;
mod result;
mod settings;
mod state;
mod target;
#[cfg(test)]
mod tests;

pub use address::{Address, endpoint, http_url, is_loopback, without_secrets};
pub use max_rate::MaxRate;
pub use result::{ProbeResult, ProbeSubject};
pub use settings::{Dependency, ProbeSettings};
pub use state::{ProbeState, Thresholds};
pub use target::{ProbeTarget, ProbeTargets};
