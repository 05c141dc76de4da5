//! The demo's last story checks that every order that was placed has been through every service.

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use crate::fleet::Fleet;
use crate::narrate;
use crate::observer::{POLL_INTERVAL, STEP_TIMEOUT};
use crate::order_log::StageCounts;
use crate::shop::SERVICES;

pub async fn run(fleet: &Fleet) -> Result<()> {
    narrate("Orders stop for a moment, to be counted by id.");
    fleet.set_traffic(false);
    let complete = |counts: &StageCounts| counts.processed == counts.placed;
    let deadline = Instant::now() + STEP_TIMEOUT;
    let all_counts = loop {
        sleep(POLL_INTERVAL).await;
        let all_counts = SERVICES.map(|service| fleet.shop.order_log.counts(service));
        if all_counts.iter().all(complete) || Instant::now() > deadline {
            break all_counts;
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
