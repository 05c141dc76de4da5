//! The last story: every order that was placed has been through every service.

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use crate::fleet::Fleet;
use crate::ledger::Tally;
use crate::say;
use crate::shop::SERVICES;
use crate::watch::{GLANCE, PATIENCE};

pub async fn tell(fleet: &Fleet) -> Result<()> {
    say("Orders stop for a moment, to be counted by id.");
    fleet.set_traffic(false);
    let complete = |tally: &Tally| tally.processed == tally.placed;
    let deadline = Instant::now() + PATIENCE;
    let tallies = loop {
        sleep(GLANCE).await;
        let tallies = SERVICES.map(|service| fleet.shop.ledger.tally(service));
        if tallies.iter().all(complete) || Instant::now() > deadline {
            break tallies;
        }
    };
    fleet.shop.ledger.close();
    for (service, Tally { placed, processed, repeated }) in SERVICES.iter().zip(&tallies) {
        say(format!("{service:>13} processed {processed} of {placed}; {repeated} more than once."));
    }
    ensure!(tallies.iter().all(complete), "messages were lost");
    say("No message was lost.");
    Ok(())
}
