//! Makes blocking calls on another thread, so that the caller can give up on one that hangs.

use std::sync::mpsc::{self, SendError, SyncSender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The thread ends once it has had no call for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

/// A thread that starts with the first call, and serves the calls that follow soon after.
#[derive(Default)]
pub struct HelperThread(Mutex<Option<SyncSender<Job>>>);

impl HelperThread {
    /// Returns the outcome of `call`, or `None` if that takes longer than `limit`. The call is then
    /// abandoned, and the next gets another thread.
    pub fn call<T: Send + 'static>(
        &self,
        limit: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, receiver) = mpsc::channel();
        let job: Job = Box::new(move || {
            sender.send(call()).ok();
        });
        let running = self.jobs().take();
        let jobs = match running {
            Some(jobs) => jobs.send(job).map_or_else(|SendError(job)| start(job), |()| jobs),
            None => start(job),
        };
        let outcome = receiver.recv_timeout(limit).ok()?;
        *self.jobs() = Some(jobs);
        Some(outcome)
    }

    fn jobs(&self) -> MutexGuard<'_, Option<SyncSender<Job>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn start(first: Job) -> SyncSender<Job> {
    // The channel holds nothing, so a job that comes as the thread ends goes back to its sender.
    let (sender, jobs) = mpsc::sync_channel::<Job>(0);
    std::thread::spawn(move || {
        first();
        while let Ok(job) = jobs.recv_timeout(IDLE_TIMEOUT) {
            job();
        }
    });
    sender
}

#[cfg(test)]
mod tests {
    use weir_testkit::TIMEOUT;

    use super::*;

    #[test]
    fn a_call_that_never_returns_is_given_up_and_holds_up_no_other() {
        let (helper, (_held, never)) = (HelperThread::default(), mpsc::channel::<()>());
        assert_eq!(helper.call(TIMEOUT, || 1), Some(1));
        assert_eq!(helper.call(Duration::from_millis(10), move || never.recv()), None);
        assert_eq!(helper.call(TIMEOUT, || 2), Some(2));
    }

    #[test]
    fn a_call_after_the_thread_has_ended_starts_another() {
        let (ended, _) = mpsc::sync_channel(0);
        assert_eq!(HelperThread(Mutex::new(Some(ended))).call(TIMEOUT, || 1), Some(1));
    }
}
