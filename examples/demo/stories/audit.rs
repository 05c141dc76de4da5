//! The demo's last story checks that every order that was placed has been through every service.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use crate::fleet::Fleet;
use crate::narrate;
use crate::observer::{POLL_INTERVAL, STEP_TIMEOUT};
use crate::order_log::StageCounts;
use crate::shop::SERVICES;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

pub async fn run(fleet: &Fleet) -> Result<()> {
    narrate("Orders stop for a moment, to be counted by id.");
    fleet.set_traffic(false);
    let complete = |counts: &StageCounts| counts.processed == counts.placed;
    let last_stage = |all: &[StageCounts]| all.last().map_or(0, |it| it.placed - it.processed);
    // A throttled service may take long, so only orders that stop moving count as lost.
    let (mut waiting, mut moved_at, mut told_at) = (0, Instant::now(), Instant::now());
    let all_counts = loop {
        sleep(POLL_INTERVAL).await;
        let all_counts = SERVICES.map(|service| fleet.shop.order_log.counts(service));
        if last_stage(&all_counts) != waiting {
            (waiting, moved_at) = (last_stage(&all_counts), Instant::now());
        }
        if all_counts.iter().all(complete) || moved_at.elapsed() > STEP_TIMEOUT {
            break all_counts;
        }
        if told_at.elapsed() > PROGRESS_INTERVAL {
            narrate(format!("{waiting} orders are still on their way."));
            told_at = Instant::now();
        }
    };
    fleet.shop.order_log.close();
    for (service, StageCounts { placed, processed, repeated }) in SERVICES.iter().zip(&all_counts) {
        narrate(format!(
            "{service:>13} processed {processed} of {placed}; {repeated} more than once."
        ));
    }
    ensure!(all_counts.iter().all(complete), "messages were lost");
    narrate("No message was lost.");
    Ok(())
}
