//! The demo's scripted scenarios, or *stories*, in the order in which they run. Each changes
//! something in the shop, and prints the effect only once it has observed it.

mod alarms;
mod audit;
mod fees;
mod opening;
mod outage;
mod overload;
mod poison;

use anyhow::Result;

use crate::fleet::Fleet;
use crate::observer::Observer;

pub async fn run(fleet: &Fleet, observer: &Observer) -> Result<()> {
    opening::run(fleet, observer).await?;
    outage::run(fleet, observer).await?;
    poison::run(&fleet.shop, observer).await?;
    fees::run(fleet).await?;
    alarms::run(&fleet.shop, observer).await?;
    overload::run(fleet, observer).await?;
    audit::run(fleet).await
}
