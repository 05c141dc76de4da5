//! With this a service registers with Weir, beats, runs consumers that obey it, and hands over
//! what has failed.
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
mod board;
mod builder;
mod commands;
mod consumer;
mod control;
mod courier;
mod failure;
mod handle;
mod held;
mod letter;
mod metrics;
mod outcomes;
mod queue;
mod reader;
mod record;
mod report;
mod retries;
mod seat;
mod timer;
mod waiter;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

pub use applied::{Applied, QueueState};
pub use builder::{Builder, Obey};
pub use courier::SendError;
pub use failure::Failure;
pub use handle::Client;
pub use letter::Letter;
pub use queue::{HandlerError, Queue};
pub use record::Record;
pub use timer::Timer;

/// Why a client cannot start. That Kafka or Weir is away is no such reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a URL or a count that Weir would reject.
    #[error(transparent)]
    Invalid(#[from] crate::events::Invalid),
    /// librdkafka refuses a property.
    #[error("cannot create the Kafka client for {client}: {cause}")]
    #[non_exhaustive]
    Kafka {
        /// What the client was for.
        client: String,
        /// What librdkafka said.
        cause: String,
    },
    /// The system has no thread to spare.
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

impl Error {
    fn kafka(client: impl Into<String>, error: rdkafka::error::KafkaError) -> Self {
        let cause = match error {
            // The full text repeats the value, which may be a password.
            rdkafka::error::KafkaError::ClientConfig(_, cause, ..) => cause,
            other => other.to_string(),
        };
        Self::Kafka { client: client.into(), cause }
    }
}

/// No user code runs under our locks, and one thread's panic must not spread to the host.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> crate::events::Millis {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as _
}

/// Warns when a trouble begins or changes, and not each time that it is met again.
#[derive(Default)]
struct Trouble(Option<String>);

impl Trouble {
    fn report(&mut self, what: &str, cause: impl ToString) {
        let cause = cause.to_string();
        if self.0.as_ref() != Some(&cause) {
            tracing::warn!("cannot {what}, and will keep trying: {cause}");
            self.0 = Some(cause);
        }
    }

    fn over(&mut self, what: &str) {
        if self.0.take().is_some() {
            tracing::info!("can {what} now");
        }
    }
}
