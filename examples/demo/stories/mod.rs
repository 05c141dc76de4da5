//! The stories, in the order in which they are told. Each changes something in the shop, and
//! says what followed only once it has seen it.

mod alarms;
mod audit;
mod fees;
mod opening;
mod outage;

use anyhow::Result;

use crate::fleet::Fleet;
use crate::watch::Watch;

pub async fn tell(fleet: &Fleet, watch: &Watch) -> Result<()> {
    opening::tell(fleet, watch).await?;
    outage::tell(fleet, watch).await?;
    fees::tell(fleet).await?;
    alarms::tell(&fleet.shop, watch).await?;
    audit::tell(fleet).await
}
