//! The services announce themselves, and orders flow through all of them.

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use crate::fleet::{Fleet, ORDERS_PER_SECOND};
use crate::say;
use crate::shop::SERVICES;
use crate::watch::{GLANCE, PATIENCE, Watch};

const ORDERS_TO_SEE: usize = 100;

pub async fn tell(fleet: &Fleet, watch: &Watch) -> Result<()> {
    say("The shop's services start and register with Weir.");
    for name in SERVICES {
        let up = watch.service(name, "to be up", |service| {
            let consuming = service.queues.iter().any(|q| !q.paused && q.consumers > Some(0));
            (service.status == "up" && consuming).then_some(service.instances.len())
        });
        say(format!("Weir sees {name} up; instances: {}.", up.await?));
    }

    fleet.set_traffic(true);
    let deadline = Instant::now() + PATIENCE;
    while fleet.shop.ledger.tally("notifications").processed < ORDERS_TO_SEE {
        ensure!(Instant::now() < deadline, "waited {PATIENCE:?} for the first receipts");
        sleep(GLANCE).await;
    }
    say(format!("{ORDERS_PER_SECOND} orders a second come in; {ORDERS_TO_SEE} have a receipt."));
    Ok(())
}
