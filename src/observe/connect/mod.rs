//! Calls the REST API of Kafka Connect's workers: it lists their connectors, and pauses, resumes,
//! stops and scales those that `domain` says to.

mod pollers;
mod rest;

pub use pollers::ConnectPollers;
