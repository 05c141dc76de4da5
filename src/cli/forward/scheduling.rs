//! Keeps the consumers of `weir forward` from interrupting the service that they call.
//!
//! Linux lets a thread that wakes take the core from the one that woke it. A service on the same
//! machine would then lose its core with every response, though further calls are waiting for it.

#![allow(unsafe_code, reason = "the calls change only this thread, and keep no pointer")]

/// Makes the calling thread wait for its turn when it wakes. Its share of the CPU stays the same.
/// A policy that the operator has chosen stays, and a refusal costs only speed.
pub fn wait_for_turns() {
    #[cfg(target_os = "linux")]
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        }
    }
}
