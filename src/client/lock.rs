//! Locks a mutex whether or not it is poisoned.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` and ignores poisoning. No user code runs under the client's locks, and a panic on
/// one of the client's threads must not spread to the service.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
