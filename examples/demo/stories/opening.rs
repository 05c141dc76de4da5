//! The demo's first story: the services register with Weir, and orders flow through all of them.

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use crate::fleet::{Fleet, ORDERS_PER_SECOND};
use crate::narrate;
use crate::observer::{Observer, POLL_INTERVAL, STEP_TIMEOUT};
use crate::shop::SERVICES;

const ORDERS_TO_SEE: usize = 100;

pub async fn run(fleet: &Fleet, observer: &Observer) -> Result<()> {
    narrate("The shop's services start and register with Weir.");
    for name in SERVICES {
        let up = observer.service(name, "to be up", |service| {
            let consuming = service.queues.iter().any(|q| !q.paused && q.consumers > Some(0));
            (service.status == "up" && consuming).then_some(service.instances.len())
        });
        narrate(format!("Weir sees {name} up; instances: {}.", up.await?));
    }

    fleet.set_traffic(true);
    let deadline = Instant::now() + STEP_TIMEOUT;
    while fleet.shop.order_log.counts("notifications").processed < ORDERS_TO_SEE {
        ensure!(Instant::now() < deadline, "waited {STEP_TIMEOUT:?} for the first receipts");
        sleep(POLL_INTERVAL).await;
    }
    narrate(format!(
        "{ORDERS_PER_SECOND} orders a second come in; {ORDERS_TO_SEE} have a receipt."
    ));
    Ok(())
}
