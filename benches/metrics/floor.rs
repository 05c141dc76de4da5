//! The baseline, or *floor*, of the business-metrics benchmark: a loop that only polls a consumer
//! and discards each record. It has no code of Weir's. The loop runs in a process of its own, so
//! that its CPU time and memory can be measured.

use std::process::Command;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::input::{Input, PARTITIONS};
use super::measure::{Bench, Figures};
use weir_testkit::kafka::config;
use weir_testkit::process::Process;
use weir_testkit::{TIMEOUT, unique};

/// The line that the child prints when it has read as many records as there are events.
const DONE: &str = "all records are read";

pub fn measure(bench: &Bench, input: &Input) -> Figures {
    let job = serde_json::to_string(&(&input.topic, input.events)).unwrap();
    let floor = Process::spawn(
        Command::new(std::env::current_exe().unwrap()).args(["metrics-floor", &job]),
    );
    bench.time("floor, only polling", floor.id(), input.events, || floor.expect_log(DONE))
}

/// Runs the loop in the child process. `job` is the topic and the event count, as JSON.
pub fn serve(job: &str) {
    let (topic, mut left): (String, u64) = serde_json::from_str(job).unwrap();
    let consumer: BaseConsumer = config()
        .set("group.id", unique("floor"))
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        // The loop fetches as Weir does, so that only the work on each event differs.
        .set("fetch.queue.backoff.ms", "4")
        .set("queued.min.messages", "3000")
        .set("queued.max.messages.kbytes", "1024")
        .set("max.partition.fetch.bytes", "196608")
        .set("fetch.max.bytes", "196608")
        .set("message.max.bytes", "131072")
        .create()
        .unwrap();
    let mut all = TopicPartitionList::new();
    all.add_partition_range(&topic, 0, PARTITIONS - 1);
    all.set_all_offsets(Offset::Offset(0)).unwrap();
    consumer.assign(&all).unwrap();

    while left > 0 {
        if let Some(record) = consumer.poll(Duration::from_secs(1)) {
            record.unwrap();
            left -= 1;
        }
    }
    println!("{DONE}");
    // The parent can read this process's memory only while it lives.
    std::thread::sleep(TIMEOUT);
}
