//! `weir forward` consumes for a service in any language, and POSTs each record to it. It is the
//! Rust client with an HTTP call as its queue's handler. The service's URL is the *target*.

mod cloud_event;
mod command;
mod connections;
mod forwarder;
mod health;
mod scheduling;
mod target;

pub use command::{Args, run};
