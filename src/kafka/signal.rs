//! Lets one thread sleep until any of several others has something for it, so that it need not
//! wake on a short timer to look.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A flag that any thread raises, and that one thread waits for.
#[derive(Default)]
pub struct Signal {
    is_raised: Mutex<bool>,
    raised: Condvar,
}

impl Signal {
    /// Ends the wait that is under way, or else the next one.
    pub fn raise(&self) {
        let was_raised = std::mem::replace(&mut *self.flag(), true);
        if !was_raised {
            self.raised.notify_one();
        }
    }

    /// Waits for at most `limit`, and lowers the flag. Returns whether it had been raised.
    pub fn wait(&self, limit: Duration) -> bool {
        let waited = self.raised.wait_timeout_while(self.flag(), limit, |is_raised| !*is_raised);
        let (mut is_raised, _) = waited.unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut *is_raised)
    }

    fn flag(&self) -> MutexGuard<'_, bool> {
        self.is_raised.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use weir_testkit::TIMEOUT;

    use super::*;

    #[test]
    fn raises_end_one_wait_whether_they_come_before_or_during_it() {
        let signal = Signal::default();
        signal.raise();
        signal.raise();
        assert!(signal.wait(Duration::ZERO));
        assert!(!signal.wait(Duration::ZERO));
        std::thread::scope(|scope| {
            scope.spawn(|| signal.raise());
            assert!(signal.wait(TIMEOUT));
        });
    }
}
