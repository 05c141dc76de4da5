//! Runs a future on the calling thread, so that a handler may block and need not be `Send`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use super::failure::{Failure, HandlerError};

/// Blocks the current thread on futures. Only the thread that created it may use it.
pub(super) struct Executor {
    waker: Waker,
    deadline: Option<Instant>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Executor {
    pub fn with_deadline(deadline: Option<Instant>) -> Self {
        Self { waker: Arc::new(Unpark(thread::current())).into(), deadline }
    }

    /// Polls `work` at least once, and returns its output, or `None` at the deadline.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            match (work.as_mut().poll(&mut Context::from_waker(&self.waker)), self.deadline) {
                (Poll::Ready(result), _) => return Some(result),
                (Poll::Pending, None) => thread::park(),
                (Poll::Pending, Some(deadline)) => {
                    thread::park_timeout(deadline.checked_duration_since(Instant::now())?);
                }
            }
        }
    }

    /// Runs one of the service's handlers. A panic or a missed deadline becomes a [`Failure`].
    pub fn run_handler<T: ?Sized>(
        &self,
        handler: &impl AsyncFn(&T) -> Result<(), HandlerError>,
        input: &T,
    ) -> Result<(), Failure> {
        let run = || match self.block_on(handler(input)) {
            Some(result) => result.map_err(Failure::from_error),
            None => Err(Failure::new("the handler did not end by the attempt's deadline")
                .exception("Timeout")),
        };
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| Err(Failure::from_panic(panic)))
    }
}
