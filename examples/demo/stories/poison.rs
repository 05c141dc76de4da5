//! The story of a poison record: an order that cannot be parsed blocks its partition, until an
//! operator looks at it and skips it.

use anyhow::Result;
use serde_json::{Value, json};

use crate::narrate;
use crate::observer::Observer;
use crate::shop::Shop;

pub async fn run(shop: &Shop, observer: &Observer) -> Result<()> {
    let (group, poison) = (shop.settings.name("orders"), shop.poison());
    narrate("An order arrives cut short. The orders service fails on it again and again.");
    shop.send("orders", &poison).await?;
    let find = |peek: &Value| {
        let mut all = peek["partitions"].as_array()?.iter();
        all.find(|one| one["records"][0]["value"]["text"] == poison.as_str()).cloned()
    };
    let stuck = observer.until(&format!("peek/{group}"), find).await?;
    let (partition, record) = (&stuck["partition"], &stuck["records"][0]);
    let about = record["value"]["about"].as_str().unwrap_or_default();
    narrate(format!("`weir peek {group}` shows {poison} on partition {partition} ({about})."));

    narrate(format!("The operator runs `{}`.", stuck["skip"].as_str().unwrap_or_default()));
    let id = format!("skip-{}", shop.run);
    let skip = json!({"command": "skip", "group": group, "topic": stuck["topic"],
        "partition": partition, "offset": record["offset"], "id": id, "by": "demo"});
    let url = format!("{}/api/v1/overrides", shop.settings.url.trim_end_matches('/'));
    shop.http.post(url).json(&skip).send().await?.error_for_status()?;
    let is_applied = |status: &Value| (status["state"] == "applied").then_some(());
    observer.until(&format!("override?id={id}"), is_applied).await?;
    narrate("The record is parked as a letter, and the partition flows again.");
    Ok(())
}
