//! Times the checks by which idle writers notice that Redis has lost their data.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Returns when a writer that checks once in `interval` should do so next. All writers of a process
/// get the same times, so that their checks share one wake-up.
pub fn next_check(interval: Duration) -> Instant {
    let (origin, now) = (*ORIGIN, Instant::now());
    let since_last = (now - origin).as_nanos() % interval.as_nanos();
    now + interval - Duration::from_nanos(since_last as u64)
}
