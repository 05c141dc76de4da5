//! The Rust client. It registers a service with Weir, sends heartbeats, runs consumers that Weir
//! can pause, scale and throttle, and hands failed work over as dead letters.
//!
//! ```no_run
//! use weir::client::{Client, Queue};
//!
//! # async fn run() -> Result<(), weir::client::Error> {
//! let queue = Queue::new("new-orders", ["orders.new"], async |record| {
//!     println!("{:?}", record.value());
//!     Ok(())
//! });
//! let client = Client::builder("orders").queue(queue).start().await?;
//! client.set_gauge("activeProcesses", 14.0);
//! client.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod applied;
mod assignment;
mod backlog;
mod buffer;
mod builder;
mod clock;
mod command_reader;
mod consumer;
mod consumer_handle;
mod control_follower;
mod control_search;
mod error;
mod executor;
mod failure;
mod handle;
mod letter;
mod letter_producer;
mod lock;
mod member;
mod metrics;
mod obey;
mod outcomes;
mod partitions;
mod pending_record;
mod problem_log;
mod queue;
mod reader;
mod reconciler;
mod record;
mod reporter;
mod retrier;
mod supervisor;
mod throttle;
mod timer;

pub use applied::{Applied, QueueState};
pub use builder::Builder;
pub use error::Error;
pub use failure::{Failure, HandlerError};
pub use handle::Client;
pub use letter::Letter;
pub use letter_producer::SendError;
pub use obey::Obey;
pub use queue::Queue;
pub use record::Record;
pub use timer::Timer;
