//! A story of the demo: the payment gateway can take only some of the payments. Weir finds out how
//! many, and throttles the accounts service, because `config/demo.toml` has `max_rate = "auto"`.

use anyhow::Result;

use crate::fleet::{Fleet, ORDERS_PER_SECOND};
use crate::narrate;
use crate::observer::Observer;

const CAPACITY: u32 = ORDERS_PER_SECOND / 2;

pub async fn run(fleet: &Fleet, observer: &Observer) -> Result<()> {
    narrate(format!("The gateway is overloaded: it refuses all but {CAPACITY} payments a second."));
    fleet.shop.gateway.set_capacity(Some(CAPACITY));
    let rate = observer.queue(("accounts", "payments"), "to be throttled", |queue| {
        queue.throttle.as_ref()?["rate"].as_f64()
    });
    narrate(format!("accounts is throttled to {:.0} a second, and keeps paying.", rate.await?));
    narrate("The gateway recovers, and Weir raises the rate step by step.");
    fleet.shop.gateway.set_capacity(None);
    Ok(())
}
