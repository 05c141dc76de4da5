//! Checks the output of a run of the business-metrics benchmark. Weir or a Kafka Streams job
//! publishes one aggregate per time window, and this module adds them up until they equal the
//! events that were produced.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use weir::events::MetricWindow;

use super::input::{Input, MARKER, STEPS};
use weir_testkit::kafka::config;
use weir_testkit::{TIMEOUT, unique, wait_for};

/// A job that is slower than this, in events per second, is taken to have lost some.
const MIN_EVENTS_PER_SECOND: u64 = 5_000;

/// The totals of each event type.
pub type Totals = BTreeMap<String, Total>;

/// The number of events of one type, and the sums of their durations and of each step's times.
/// A *step* is a named, timed part of an event, such as `validation`. `STEPS` has the three names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Total {
    pub count: u64,
    pub duration: f64,
    steps: [f64; 3],
}

impl Total {
    pub fn add(&mut self, count: u64, duration: f64, steps: [f64; 3]) {
        self.count += count;
        self.duration += duration;
        self.steps = [0, 1, 2].map(|step| self.steps[step] + steps[step]);
    }
}

/// Reads a whole topic, committed records only. The test kit's `Tail` would poll in a busy loop,
/// and take CPU from the measured process.
pub fn follow(topic: &str) -> BaseConsumer {
    let mut config = config();
    config.set("group.id", unique("follow")).set("enable.auto.commit", "false");
    let consumer: BaseConsumer = config.set("isolation.level", "read_committed").create().unwrap();
    let partitions = wait_for(topic, || {
        let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).ok()?;
        Some(metadata.topics()[0].partitions().len() as i32).filter(|count| *count > 0)
    });
    let mut all = TopicPartitionList::new();
    all.add_partition_range(topic, 0, partitions - 1);
    all.set_all_offsets(Offset::Offset(0)).unwrap();
    consumer.assign(&all).unwrap();
    consumer
}

/// Returns as soon as `output` holds every event, and fails unless counts and sums are exact.
pub fn await_windows(output: &str, input: &Input) {
    let deadline =
        Instant::now() + TIMEOUT + Duration::from_secs(input.events / MIN_EVENTS_PER_SECOND);
    let (consumer, mut totals, mut seen) = (follow(output), Totals::new(), 0);
    while seen < input.events {
        assert!(Instant::now() < deadline, "{output} has only {seen} of {} events", input.events);
        let Some(Ok(record)) = consumer.poll(Duration::from_secs(1)) else { continue };
        let window: MetricWindow = serde_json::from_slice(record.payload().unwrap()).unwrap();
        // Marker events are sent only to close the windows of the Kafka Streams jobs.
        if window.event_type.as_str() == MARKER {
            continue;
        }
        let duration = window.duration.unwrap();
        // Each job must do all that Weir does: keep a DDSketch, and list the five slowest events.
        assert!(duration.sketch.is_some(), "a window on {output} has no sketch");
        assert_eq!(window.slowest.len() as u64, window.count.min(5), "the slowest on {output}");
        assert_eq!(window.slowest[0].duration, duration.max, "the slowest on {output}");
        let steps = STEPS.map(|step| window.steps.get(step).map_or(0.0, |times| times.sum));
        let total = totals.entry(window.event_type.to_string()).or_default();
        total.add(window.count, duration.sum, steps);
        seen += window.count;
    }
    for (kind, produced) in &input.totals {
        assert_eq!(&totals.remove(kind).unwrap_or_default(), produced, "{kind} on {output}");
    }
    // Closing a consumer takes a while, and the clock is still running.
    std::thread::spawn(move || drop(consumer));
}
