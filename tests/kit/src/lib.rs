//! What the tests and the benchmarks share: plain Kafka and Redis clients, child processes, fake
//! receivers, and ways to wait. The kit sees Weir only from outside, and uses none of its types.

#![allow(clippy::new_without_default, reason = "these constructors connect to servers")]

pub mod access;
pub mod avro;
pub mod broker;
pub mod certificates;
pub mod command;
pub mod downstream;
pub mod fault_runs;
pub mod files;
pub mod forward;
pub mod frameworks;
pub mod groups;
pub mod instances;
pub mod isolation;
pub mod json;
pub mod kafka;
pub mod metrics;
pub mod process;
pub mod prometheus;
pub mod python;
pub mod records;
pub mod redis;
pub mod relay;
pub mod sample_fleet;
pub mod secured;
pub mod snapshot;
pub mod target;
pub mod volume;
pub mod weir;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// The root of the checkout.
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The limit of every wait. It is long enough for a loaded two-core machine.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Returns a variable that `dev/stack env` exports. Without the stack, a test fails and never
/// skips.
pub fn stack_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| {
        panic!("{name} is not set: run `make test`, or `dev/stack up && eval \"$(dev/stack env)\"`")
    })
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// Returns a name that is unique across tests and runs.
pub fn unique(label: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let count = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("{label}-{:x}-{:x}-{count}", now_ms() & 0xfff_ffff, std::process::id())
}

/// Sleeps between two checks of a wait that began at `started`. The longer the wait has lasted, the
/// rarer the checks, since they take CPU time from Weir.
fn rest(started: Instant) {
    let pause = started.elapsed() / 5;
    std::thread::sleep(pause.clamp(Duration::from_millis(15), Duration::from_millis(150)));
}

/// Polls until `check` returns a value. After [`TIMEOUT`], it panics with `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < TIMEOUT, "timed out waiting for {what}");
        rest(started);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}
