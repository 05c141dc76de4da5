//! The lag poller's loop. It sweeps, or reads all watched groups, at the configured interval, and
//! at once when its *targets*, the groups and settings that it is given, change.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use tracing::{info, warn};

use super::batches;
use super::sweep::Poller;
use crate::domain::lag::{LagSample, LagTargets};
use crate::domain::limits::{LimitReport, REPORT_INTERVAL};
use crate::events::Millis;
use crate::kafka::Cluster;

/// The shortest pause between sweeps, in case they overrun or the targets keep changing.
const MIN_PAUSE: Duration = Duration::from_millis(25);

/// Sweeps until the sender of `targets` is dropped. The call blocks, so it needs its own thread.
pub fn run(
    cluster: &Cluster,
    prefix: &str,
    mut targets: watch::Receiver<LagTargets>,
    clock: impl Fn() -> Millis,
    report: impl Fn(LagSample),
    report_limit: impl Fn(LimitReport),
) {
    let timer = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let timer = timer.expect("a runtime without I/O has nothing to fail on");
    let receiver = targets.clone();
    let cancelled = || receiver.has_changed().is_err();
    let mut poller = Poller::new(cluster, prefix, &cancelled);
    let mut current = LagTargets::default();
    let mut failing = false;
    let mut limits_due = timer
        .block_on(async { tokio::time::interval(Duration::from_millis(REPORT_INTERVAL as u64)) });
    limits_due.set_missed_tick_behavior(MissedTickBehavior::Delay);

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
        match (&sweep.error, failing) {
            (Some(cause), false) => {
                warn!(
                    brokers = cluster.brokers,
                    "cannot measure lag, and will keep trying: {cause}"
                );
            }
            (None, true) => info!("lag is measured again"),
            _ => {}
        }
        failing = sweep.error.is_some();
        // A large sample is reported in several batches.
        batches::spread(sweep.sample, &report);
        if !current.is_empty() {
            metrics::histogram!("weir_lag_sweep_duration_seconds").record(started.elapsed());
        }

        std::thread::sleep(MIN_PAUSE);
        let remaining = current.settings.interval.duration().saturating_sub(started.elapsed());
        let changed = targets.wait_for(|next| *next != current);
        let until_next_sweep = async {
            if current.is_empty() {
                changed.await.is_err()
            } else {
                matches!(tokio::time::timeout(remaining, changed).await, Ok(Err(_)))
            }
        };
        // A report that a limit has been reached must be repeated every few seconds. The interval
        // may be minutes, so that is done between sweeps too.
        let repeat_limits = async {
            while !sweep.limits.is_empty() {
                limits_due.tick().await;
                sweep.limits.iter().cloned().for_each(&report_limit);
            }
            std::future::pending().await
        };
        let closed = timer.block_on(async {
            tokio::select! {
                biased;
                closed = repeat_limits => closed,
                closed = until_next_sweep => closed,
            }
        });
        if closed {
            return;
        }
    }
}
