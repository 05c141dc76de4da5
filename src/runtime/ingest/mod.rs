//! Ingest: the tasks that read the input topics, validate each event, and journal or reject it.
//!
//! There are three kinds, so that a backlog of metrics or of dead letters never delays a pause.
//! `run.rs` has the loop that they share. `adoption.rs` reads other frameworks' dead letters.

mod adoption;
mod control;
mod letters;
mod metrics;
mod partitions;
mod run;

pub use adoption::adopt_topics;
pub use control::ControlIngest;
pub use letters::LetterIngest;
pub use metrics::MetricsIngest;
pub use run::{Ingest, run};
