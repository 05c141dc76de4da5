//! The payment gateway fails and returns. The rules in `config/demo.toml` do the rest.

use anyhow::Result;

use crate::fleet::Fleet;
use crate::say;
use crate::watch::Watch;

const PAYMENTS: (&str, &str) = ("accounts", "payments");
/// One on each instance of accounts.
const USUAL_CONSUMERS: u32 = 2;
/// Commits are a second apart, so a queue that keeps up shows up to this lag.
const USUAL_LAG: f64 = 50.0;

pub async fn tell(fleet: &Fleet, watch: &Watch) -> Result<()> {
    say("The payment gateway fails.");
    fleet.shop.gateway.set_up(false);
    watch.queue(PAYMENTS, "to pause", |queue| queue.paused.then_some(())).await?;
    say("accounts is paused, and stops calling it. Orders are still taken.");
    for mark in [150.0, 300.0, 450.0] {
        let lag = watch.queue(PAYMENTS, "to fall behind", |q| q.lag.filter(|lag| *lag >= mark));
        say(format!("Payments wait in Kafka: the lag is {}.", lag.await?));
    }

    say("The gateway returns.");
    fleet.shop.gateway.set_up(true);
    watch.queue(PAYMENTS, "to resume", |queue| (!queue.paused).then_some(())).await?;
    say("accounts is consuming again.");
    let more =
        watch.queue(PAYMENTS, "to scale up", |q| q.consumers.filter(|n| *n > USUAL_CONSUMERS));
    say(format!(
        "It works off the backlog with {} consumers, up from {USUAL_CONSUMERS}.",
        more.await?
    ));
    let lag = watch.queue(PAYMENTS, "to catch up", |q| q.lag.filter(|lag| *lag <= USUAL_LAG));
    say(format!("The lag is down to {}.", lag.await?));
    watch
        .queue(PAYMENTS, "to scale back", |q| q.consumers.filter(|n| *n == USUAL_CONSUMERS))
        .await?;
    say(format!("accounts is back to {USUAL_CONSUMERS} consumers."));
    Ok(())
}
