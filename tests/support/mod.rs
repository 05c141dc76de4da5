//! What tests against the real stack share. The library's own tests and the benchmarks use it too,
//! each a different part, and it knows nothing of Weir's types.
#![allow(dead_code)]

pub mod avro;
pub mod broker;
#[cfg(feature = "server")]
pub mod certificates;
pub mod groups;
pub mod kafka;
pub mod process;
pub mod redis;
pub mod relay;
#[cfg(feature = "server")]
pub mod secured;
#[cfg(feature = "server")]
pub mod snapshot;
#[cfg(feature = "server")]
pub mod target;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Long enough for a loaded two-core machine. A passing test never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A variable that `dev/stack env` exports. Without the stack a test fails; it never skips.
pub fn stack_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| {
        panic!("{name} is not set: run `make test`, or `dev/stack up && eval \"$(dev/stack env)\"`")
    })
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// A name that no other test, in this run or another, has.
pub fn unique(label: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let count = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("{label}-{:x}-{:x}-{count}", now_ms() & 0xfff_ffff, std::process::id())
}

/// Polls until `check` gives a value, and fails the test with `what` when patience runs out.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}
