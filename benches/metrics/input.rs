//! The input of the business-metrics benchmark: a topic that is preloaded with pseudo-random
//! events, and their totals. Weir aggregates the events in time *windows*, which must add up to
//! those totals.

use std::borrow::Cow;
use std::f64::consts::TAU;
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use serde_avro_fast::Schema;
use serde_avro_fast::ser::SerializerConfig;
use serde_json::{Value, json};
use weir::events::Metric;

use super::totals::{Total, Totals};
use crate::harness::cleanup::remove_topics;
use weir_testkit::kafka::{block_on, config};
use weir_testkit::{TIMEOUT, now_ms, stack_variable};

pub const PARTITIONS: i32 = 12;
/// The length of a window, and of the grace period in which it still takes late events.
pub const WINDOW_MS: i64 = 5_000;
/// The type of the events that close the windows of the Kafka Streams jobs. The totals omit them.
pub const MARKER: &str = "Bench.End";
/// The names of the timed steps that each event reports.
pub const STEPS: [&str; 3] = ["orderCreation", "processStart", "validation"];
/// The number of distinct event types.
const TYPES: u64 = 200;
/// The same for a backfill.
const BACKFILL_TYPES: u64 = 20;

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Avro { schema_id: u32 },
}

impl Format {
    /// Registers the schema.
    pub fn avro() -> Self {
        let registry = stack_variable("WEIR_SCHEMA_REGISTRY_URL");
        let url = format!("{registry}/subjects/bench.metrics-value/versions");
        let answer: reqwest::Result<Value> = block_on(async {
            let request = reqwest::Client::builder().no_proxy().build()?.post(url);
            let body = json!({"schema": schema().json()});
            request.json(&body).send().await?.error_for_status()?.json().await
        });
        Self::Avro { schema_id: answer.unwrap()["id"].as_u64().unwrap() as u32 }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Avro { .. } => "Avro",
        }
    }
}

fn schema() -> Schema {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/schemas/metric.avsc");
    std::fs::read_to_string(path).expect(path).parse().unwrap()
}

/// A loaded topic. It is deleted on drop, because the broker's disk may be in memory.
pub struct Input {
    pub topic: String,
    pub events: u64,
    pub totals: Totals,
    /// When the grace period of the last window ends, in epoch milliseconds.
    due_at: i64,
}

impl Input {
    /// Fills an existing topic. Every load has the same events, except for their timestamps.
    pub fn load(topic: String, format: Format, events: u64) -> Self {
        println!("Loading {events} events in {}", format.name());
        let types: Vec<_> = (0..TYPES).map(|kind| format!("Order.Step{kind:03}")).collect();
        let mut totals = vec![Total::default(); types.len()];
        let schema = matches!(format, Format::Avro { .. }).then(schema);
        let mut avro = schema.as_ref().map(SerializerConfig::new);
        let (producer, mut random, mut value) = (producer(), Random(1), Vec::new());
        for number in 0..events {
            let kind = (random.next() % TYPES) as usize;
            let event = Event::draw(number, &types[kind], 20.0 + kind as f64, &mut random);
            totals[kind].add(1, event.duration.into(), event.steps.map(f64::from));
            value.clear();
            if let (Format::Avro { schema_id }, Some(avro)) = (format, &mut avro) {
                value.push(0);
                value.extend(schema_id.to_be_bytes());
                serde_avro_fast::to_datum(&event.metric(), &mut value, avro).unwrap();
            } else {
                event.write_json(&mut value);
            }
            send(&producer, &topic, (number % PARTITIONS as u64) as i32, &value);
        }
        Self::finish(&producer, topic, events, types.into_iter().zip(totals).collect())
    }

    /// Fills an existing topic with old events without steps, one for each type and minute. So each
    /// has a window of its own.
    pub fn backfill(topic: String, events: u64) -> Self {
        println!("Loading {events} old events");
        let first = now_ms() - (events / BACKFILL_TYPES + 10) as i64 * 60_000;
        let (producer, mut totals) = (producer(), Totals::new());
        for number in 0..events {
            let kind = format!("Order.Old{}", number % BACKFILL_TYPES);
            let (at, duration) = (first + (number / BACKFILL_TYPES) as i64 * 60_000, number % 500);
            let value = json!({"eventType": kind, "timestamp": at, "duration": duration});
            let partition = (number % PARTITIONS as u64) as i32;
            send(&producer, &topic, partition, value.to_string().as_bytes());
            totals.entry(kind).or_default().add(1, duration as f64, [0.0; 3]);
        }
        Self::finish(&producer, topic, events, totals)
    }

    /// Checks that the topic has all that `producer` was given.
    fn finish(
        producer: &ThreadedProducer<DefaultProducerContext>,
        topic: String,
        events: u64,
        totals: Totals,
    ) -> Self {
        let due_at = (now_ms() / WINDOW_MS + 2) * WINDOW_MS;
        producer.flush(TIMEOUT).unwrap();
        let end = |at| producer.client().fetch_watermarks(&topic, at, TIMEOUT).unwrap().1 as u64;
        assert_eq!((0..PARTITIONS).map(end).sum::<u64>(), events, "records in {topic}");
        Self { topic, events, totals, due_at }
    }

    /// Waits until the last window's grace is over, so that no run includes that wait.
    pub fn due(self) -> Self {
        sleep(Duration::from_millis((self.due_at + 100 - now_ms()).max(0) as u64));
        self
    }

    /// Waits like `due`, and then ends each partition with a marker, because Kafka Streams advances
    /// its time only with its input.
    pub fn closed(self) -> Self {
        let (input, producer) = (self.due(), producer());
        let marker = json!({"eventType": MARKER, "timestamp": now_ms()}).to_string();
        (0..PARTITIONS).for_each(|at| send(&producer, &input.topic, at, marker.as_bytes()));
        producer.flush(TIMEOUT).unwrap();
        input
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        remove_topics(|name| name == self.topic);
    }
}

fn producer() -> ThreadedProducer<DefaultProducerContext> {
    config()
        .set("compression.type", "lz4")
        .set("enable.idempotence", "true")
        .set("linger.ms", "50")
        .set("batch.num.messages", "1000")
        .set("delivery.report.only.error", "true")
        .create()
        .unwrap()
}

fn send(producer: &ThreadedProducer<DefaultProducerContext>, topic: &str, at: i32, value: &[u8]) {
    let record = || BaseRecord::<(), _>::to(topic).partition(at).payload(value);
    while let Err((error, _)) = producer.send(record()) {
        assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
        sleep(Duration::from_millis(2));
    }
}

/// A generated event. Times are whole milliseconds, so that sums are exact in any order.
struct Event<'a> {
    number: u64,
    kind: &'a str,
    at: i64,
    duration: u32,
    steps: [u32; 3],
    owner: u16,
    user: u16,
}

impl<'a> Event<'a> {
    /// Draws an event whose times are log-normal, with medians in proportion to `median`.
    fn draw(number: u64, kind: &'a str, median: f64, random: &mut Random) -> Self {
        let ([whole, first], [second, third]) = (random.normals(), random.normals());
        let took = |share: f64, normal: f64| (share * median * (0.7 * normal).exp()).ceil() as u32;
        let steps = [took(0.4, first), took(1.2, second), took(0.4, third)];
        let (owner, user) = (random.next() as u16, random.next() as u16);
        Self { number, kind, at: now_ms(), duration: took(2.0, whole), steps, owner, user }
    }

    fn write_json(&self, to: &mut Vec<u8>) {
        let Self { number, kind, at, duration, steps: [a, b, c], owner, user } = self;
        let [first, second, third] = STEPS;
        write!(
            to,
            "{{\"id\":\"m-{number}\",\"eventType\":\"{kind}\",\"timestamp\":{at},\
             \"duration\":{duration},\"metrics\":{{\"{first}\":{a},\"{second}\":{b},\"{third}\":{c}}},\
             \"ownerId\":\"{owner:04x}\",\"ownerType\":\"Order\",\
             \"correlationId\":\"c-{}\",\"userId\":\"u-{user}\"}}",
            number / 4
        )
        .unwrap();
    }

    fn metric(&self) -> Metric<'a> {
        let mut metric = Metric::new(self.kind);
        metric.id = Some(format!("m-{}", self.number).into());
        metric.timestamp = Some(self.at);
        metric.duration = Some(self.duration.into());
        metric.steps = STEPS.map(Cow::from).into_iter().zip(self.steps.map(f64::from)).collect();
        metric.owner_id = Some(format!("{:04x}", self.owner).into());
        metric.owner_type = Some("Order".into());
        metric.correlation_id = Some(format!("c-{}", self.number / 4).into());
        metric.user_id = Some(format!("u-{}", self.user).into());
        metric
    }
}

/// A linear congruential generator, of which only the upper half is random enough.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        self.0 >> 32
    }

    /// Returns two independent standard normal values, by the Box-Muller transform.
    fn normals(&mut self) -> [f64; 2] {
        let [radius, angle] = [self.next(), self.next()].map(|n| (n + 1) as f64 / 2f64.powi(32));
        let (sin, cos) = (TAU * angle).sin_cos();
        [sin, cos].map(|side| side * (-2.0 * radius.ln()).sqrt())
    }
}
