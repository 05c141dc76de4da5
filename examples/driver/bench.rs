//! The same work with the client and without it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Message};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::SetOnce;
use weir::client::{Client, Queue};

use crate::{Commands, Fallible, say, setting};

#[derive(Deserialize)]
struct Round {
    client: bool,
    service: String,
    records: u64,
}

#[derive(Deserialize)]
struct Order {
    amount: u64,
}

/// One consumer writes it, so loads and stores will do.
#[derive(Default)]
struct Tally {
    wanted: u64,
    count: AtomicU64,
    sum: AtomicU64,
    first: OnceLock<(Instant, f64)>,
    result: SetOnce<Value>,
}

/// Of all threads. `utime` and `stime` count hundredths, and follow the name by 11 fields.
fn cpu_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").expect("the benchmark needs Linux");
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().expect("a number") / 100.0).sum()
}

impl Tally {
    fn add(&self, value: Option<&[u8]>) -> serde_json::Result<()> {
        let (first, cpu) = self.first.get_or_init(|| (Instant::now(), cpu_seconds()));
        let order: Order = serde_json::from_slice(value.unwrap_or_default())?;
        let (count, sum) = (self.count.load(Relaxed) + 1, self.sum.load(Relaxed) + order.amount);
        self.count.store(count, Relaxed);
        self.sum.store(sum, Relaxed);
        if count == self.wanted {
            let (seconds, cpu) = (first.elapsed().as_secs_f64(), cpu_seconds() - cpu);
            let ran = json!({"event": "ran", "seconds": seconds, "cpuSeconds": cpu, "sum": sum});
            self.result.set(ran).expect("the count only grows");
        }
        Ok(())
    }
}

pub async fn run(mut commands: Commands) -> Fallible {
    say(json!({"event": "started"}));
    while let Some(round) = commands.next::<Round>().await? {
        let tally = Arc::new(Tally { wanted: round.records, ..Tally::default() });
        if round.client {
            with_client(&round.service, &tally).await?;
        } else {
            without_client(&round.service, &tally)?;
        }
        say(tally.result.wait().await.clone());
    }
    Ok(())
}

async fn with_client(service: &str, tally: &Arc<Tally>) -> Fallible {
    let own = tally.clone();
    let queue = Queue::new("work", [setting("DRIVER_TOPIC")], async move |record| {
        Ok(own.add(record.value())?)
    });
    let builder = Client::builder(service).heartbeat_interval(Duration::from_secs(1));
    let client = builder.queue(queue).start().await?;
    tally.result.wait().await;
    client.shutdown().await;
    Ok(())
}

fn without_client(service: &str, tally: &Tally) -> Fallible {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", setting("WEIR_BROKERS"))
        .set("group.id", format!("{service}.work"))
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("fetch.queue.backoff.ms", "10")
        .set("socket.nagle.disable", "true")
        .create()?;
    consumer.subscribe(&[&setting("DRIVER_TOPIC")])?;
    let mut committed = Instant::now();
    while !tally.result.initialized() {
        let polled = consumer.poll(Duration::ZERO);
        let Some(record) = polled.or_else(|| consumer.poll(Duration::from_millis(100))) else {
            continue;
        };
        tally.add(record?.payload())?;
        if tally.count.load(Relaxed).is_multiple_of(1_024) && committed.elapsed().as_secs() >= 1 {
            consumer.commit(&consumer.position()?, CommitMode::Async)?;
            committed = Instant::now();
        }
    }
    Ok(consumer.commit(&consumer.position()?, CommitMode::Sync)?)
}
