//! The lag poller. It reads commits and offsets from the broker and reports them as samples;
//! `domain::lag` turns those into figures.

mod batches;
mod catalog;
mod keepalive;
mod resting;
mod roster;
mod sweep;
mod waiting;

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tracing::{info, warn};

use self::sweep::Poller;
use crate::domain::lag::{LagSample, LagTargets};
use crate::events::Millis;
use crate::kafka::Cluster;

/// The least rest between sweeps, when they overrun the interval or the targets keep changing.
const REST: Duration = Duration::from_millis(25);
/// What seldom changes is read again after this many sweeps: the list of groups, a topic's
/// partitions, and the members and commits of a group at rest.
pub const SLOW_REFRESH_SWEEPS: u64 = 5;

/// Sweeps until the sender of `targets` is dropped. It blocks, so it needs a thread of its own.
pub fn run(
    cluster: &Cluster,
    prefix: &str,
    mut targets: watch::Receiver<LagTargets>,
    clock: impl Fn() -> Millis,
    report: impl Fn(LagSample),
) {
    let timer = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let timer = timer.expect("a runtime without I/O has nothing to fail on");
    let sender = targets.clone();
    let cancelled = || sender.has_changed().is_err();
    let mut poller = Poller::new(cluster, prefix, &cancelled);
    let mut current = LagTargets::default();
    let mut failing = false;

    loop {
        let started = Instant::now();
        if *targets.borrow() != current {
            current = targets.borrow().clone();
            poller.retarget();
        }
        let sweep = poller.sweep(&current, &clock);
        if cancelled() {
            return;
        }
        match (&sweep.trouble, failing) {
            (Some(cause), false) => {
                warn!(
                    brokers = cluster.brokers,
                    "cannot measure lag, and will keep trying: {cause}"
                );
            }
            (None, true) => info!("lag is measured again"),
            _ => {}
        }
        failing = sweep.trouble.is_some();
        batches::split(sweep.sample, &report);
        if !watches_nothing(&current) {
            metrics::histogram!("weir_lag_sweep_duration_seconds").record(started.elapsed());
        }

        std::thread::sleep(REST);
        let rest = current.settings.interval.duration().saturating_sub(started.elapsed());
        let changed = targets.wait_for(|next| *next != current);
        let closed = timer.block_on(async {
            if watches_nothing(&current) {
                changed.await.is_err()
            } else {
                matches!(tokio::time::timeout(rest, changed).await, Ok(Err(_)))
            }
        });
        if closed {
            return;
        }
    }
}

fn watches_nothing(targets: &LagTargets) -> bool {
    targets.queues.is_empty() && targets.settings.groups.is_empty()
}
