//! A whole service that Weir can watch, pause and scale.

use weir::client::{Client, Queue};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let new_orders = Queue::new("new-orders", ["orders.new"], async |record| {
        let order = String::from_utf8_lossy(record.value().unwrap_or_default());
        println!("took {order}");
        Ok(())
    });
    let client = Client::builder("orders")
        .description("Takes orders")
        .version(env!("CARGO_PKG_VERSION"))
        .port(8081)
        .queue(new_orders.group("orders").consumers(2))
        .start()
        .await?;
    tokio::signal::ctrl_c().await?;
    client.shutdown().await;
    Ok(())
}
