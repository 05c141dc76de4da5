//! A story of the demo: the payment gateway fails and returns. Weir pauses, resumes and scales the
//! accounts service, as `config/demo.toml` tells it to.

use anyhow::Result;

use crate::fleet::Fleet;
use crate::narrate;
use crate::observer::Observer;

/// The service and the queue that depend on the gateway.
const PAYMENTS: (&str, &str) = ("accounts", "payments");
/// The accounts service normally has one consumer on each of its two instances.
const USUAL_CONSUMERS: u32 = 2;
/// Commits are a second apart, so a queue that keeps up shows up to this lag.
const USUAL_LAG: f64 = 50.0;

pub async fn run(fleet: &Fleet, observer: &Observer) -> Result<()> {
    narrate("The payment gateway fails.");
    fleet.shop.gateway.set_up(false);
    observer.queue(PAYMENTS, "to pause", |queue| queue.paused.then_some(())).await?;
    narrate("accounts is paused, and stops calling it. Orders are still taken.");
    for mark in [150.0, 300.0, 450.0] {
        let lag = observer.queue(PAYMENTS, "to fall behind", |q| q.lag.filter(|lag| *lag >= mark));
        narrate(format!("Payments wait in Kafka: the lag is {}.", lag.await?));
    }

    narrate("The gateway returns.");
    fleet.shop.gateway.set_up(true);
    observer.queue(PAYMENTS, "to resume", |queue| (!queue.paused).then_some(())).await?;
    narrate("accounts is consuming again.");
    let more =
        observer.queue(PAYMENTS, "to scale up", |q| q.consumers.filter(|n| *n > USUAL_CONSUMERS));
    narrate(format!(
        "It works off the backlog with {} consumers, up from {USUAL_CONSUMERS}.",
        more.await?
    ));
    let lag = observer.queue(PAYMENTS, "to catch up", |q| q.lag.filter(|lag| *lag <= USUAL_LAG));
    narrate(format!("The lag is down to {}.", lag.await?));
    observer
        .queue(PAYMENTS, "to scale back", |q| q.consumers.filter(|n| *n == USUAL_CONSUMERS))
        .await?;
    narrate(format!("accounts is back to {USUAL_CONSUMERS} consumers."));
    Ok(())
}
