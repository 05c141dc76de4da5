//! One deadline for all the waits of a test that a misbehaving tenant harms no other. A wait that
//! reaches it returns an error instead of panicking.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// What a check has measured, or else a sentence that says what is wrong.
pub type Verdict<T = ()> = Result<T, String>;

#[derive(Clone)]
pub struct Deadline(Arc<Mutex<Instant>>);

impl Deadline {
    pub fn after(time: Duration) -> Self {
        Self(Arc::new(Mutex::new(Instant::now() + time)))
    }

    /// Makes every wait give up, as when Weir has been killed.
    pub fn expire(&self) {
        *self.0.lock().unwrap() = Instant::now();
    }

    pub fn has_passed(&self) -> bool {
        Instant::now() >= *self.0.lock().unwrap()
    }

    /// Repeats `check` until it succeeds, and returns its last error at the deadline.
    pub fn wait<T>(&self, mut check: impl FnMut() -> Verdict<T>) -> Verdict<T> {
        let started = Instant::now();
        loop {
            let verdict = check();
            if verdict.is_ok() || self.has_passed() {
                return verdict;
            }
            crate::rest(started);
        }
    }
}

/// Fails with the sentence from `harm` unless `is_well`.
pub fn require(is_well: bool, harm: impl FnOnce() -> String) -> Verdict {
    if is_well { Ok(()) } else { Err(harm()) }
}
