//! The work queue in Redis, and the *dispatchers*: the workers that make the calls which retry dead
//! letters and deliver alarms.
//!
//! A *shard*, the state machine for one partition of the letters or alarms, decides on a call.
//! After its commit, it adds a job to a Redis stream (`work_queue.rs`). A dispatcher on any node
//! takes the job, makes the call and writes the result to the shard's input topic (`worker.rs`).
//! Only then does it acknowledge the stream's entry, so each call is made at least once.

mod backlog;
mod caller;
mod handles;
pub mod http;
mod keys;
mod publisher;
mod receiver_call;
mod resolver;
mod stream;
mod webhook;
mod work_queue;
mod worker;

pub use handles::{Credentials, Handles};
pub use publisher::Publisher;
pub use receiver_call::send_sample;
pub use work_queue::WorkQueue;
pub use worker::run;
