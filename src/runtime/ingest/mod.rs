//! Ingest: the tasks that read the input topics, validate each event, and either reject it or copy
//! it to an internal topic for Weir's state machines. A *task* is a consume-and-produce loop that
//! one node runs at a time.
//!
//! Each kind of input has a task of its own, so that no backlog of one delays another. `run.rs` has
//! the loop that they share. `adoption.rs` reads other frameworks' dead letters.

mod adopted_topics;
mod adoption;
mod alarms;
mod arrays;
mod backfill;
mod backfill_reader;
mod configuration;
mod connect_topics;
mod control;
mod cursor;
mod flow;
mod heartbeats;
mod kind;
mod letters;
mod metrics;
mod obstacles;
mod owner_lookup;
mod partials;
mod partition;
mod partitions;
mod payload_ends;
mod record;
mod results;
mod routed;
mod run;
mod watermarks;

pub use adoption::{adopt_topics, has_topics_to_adopt};
pub use alarms::AlarmIngest;
pub use control::ControlIngest;
pub use heartbeats::HeartbeatIngest;
pub use letters::LetterIngest;
pub use metrics::MetricsIngest;
pub use results::ResultIngest;
pub use run::run;
