//! The service that the console's tests send overrides to: `console-consumer SERVICE TOPIC`.
//!
//! It prints each record that it consumes, and each letter that it retries. It fails on a
//! record that contains `poison`.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use weir::client::{Client, Queue};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (service, topic) = arguments.next().zip(arguments.next()).ok_or("give SERVICE TOPIC")?;
    let brokers = std::env::var("WEIR_BROKERS")?;
    let admin: AdminClient<_> = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    let new_topic = NewTopic::new(&topic, 2, TopicReplication::Fixed(1));
    for created in admin.create_topics([&new_topic], &AdminOptions::new()).await? {
        created.map_err(|(_, error)| error)?;
    }

    let queue = Queue::new("work", [&topic], async |record| {
        let value = String::from_utf8_lossy(record.value().unwrap_or_default());
        if value.contains("poison") {
            return Err("the record cannot be parsed".into());
        }
        println!("took {value}");
        Ok(())
    });
    let _client = Client::builder(service)
        .heartbeat_interval(Duration::from_secs(3))
        .queue(queue.group(format!("{topic}.group")))
        .on_retry(async |retry| {
            println!("retried {}", retry.id);
            Ok(())
        })
        .start()
        .await?;
    std::future::pending().await
}
