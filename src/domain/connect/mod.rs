//! What Weir knows of Kafka Connect, and how it decides which calls to make to a worker's REST API.
//! Each sink connector is one of Weir's services. `observe::connect` makes the calls.

mod dead_letters;
mod exchange;
mod listing;
mod reconcile;
#[cfg(test)]
mod reconcile_tests;
mod report;
mod settings;
mod sink;
#[cfg(test)]
pub mod tests;

pub use dead_letters::DeadLetterTopics;
pub use exchange::{CALL_TIMEOUT, CallFailure, Change, ConnectCall, ConnectJob, ConnectReport};
pub use listing::parse_listing;
pub use reconcile::{Calls, Holds, Wish};
pub use report::{INSTANCE, QUEUE, heartbeat, is_in_effect, last_heartbeat, registration};
pub use settings::ConnectWorker;
pub use sink::{RunState, Sink};
