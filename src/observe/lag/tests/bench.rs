//! What a sweep costs. This is a benchmark: it prints figures and asserts no speed.

use std::time::{Duration, Instant};

use rdkafka::producer::FutureRecord;

use super::super::batches::split;
use super::super::sweep::Poller;
use super::rig::by_pattern;
use super::seed;
use crate::domain::lag::{Lag, LagSample, LagSettings};
use crate::kafka::Cluster;
use crate::support::kafka::{Sender, brokers, create_topic};
use crate::support::{now_ms, unique};

const SWEEPS: usize = 10;
const PARTITIONS: i32 = 10;

fn cpu_seconds_and_megabytes() -> (f64, u64) {
    let process = metrics_process::collector::collect();
    (process.cpu_seconds_total.unwrap(), process.resident_memory_bytes.unwrap() >> 20)
}

#[test]
#[ignore = "a benchmark; docs/lag.md has its command"]
fn cost_of_a_sweep() {
    let cluster = Cluster { brokers: brokers(), ..Cluster::default() };
    for count in [10, 100, 1_000] {
        let family = unique("cost");
        let topics: Vec<_> = (0..count / 10).map(|index| format!("{family}-{index}")).collect();
        let groups: Vec<_> = (0..count).map(|index| format!("{family}-{index}")).collect();
        for topic in &topics {
            create_topic(topic, PARTITIONS, &[]);
            let record =
                |index| FutureRecord::to(topic).partition(index % PARTITIONS).payload(&b"work"[..]);
            Sender::new().send_all((0..100 * PARTITIONS).map(record));
        }
        let mut targets = by_pattern(format!("{family}-*"));
        targets.settings =
            LagSettings { groups: targets.settings.groups, ..LagSettings::default() };

        for (state, committed) in [("caught up", 100), ("behind", 40)] {
            let pairs = groups.iter().zip(topics.iter().cycle());
            seed::commit_all(
                pairs.map(|(group, topic)| (&**group, &**topic)),
                PARTITIONS,
                committed,
            );
            let mut poller = Poller::new(&cluster, "weir", &|| false);
            let lag = std::cell::RefCell::new(Lag::default());
            let (cpu, _) = cpu_seconds_and_megabytes();
            let mut times: Vec<_> = (0..SWEEPS)
                .map(|_| {
                    let started = Instant::now();
                    split(poller.sweep(&targets, &now_ms).sample, &|sample| {
                        let json = serde_json::to_vec(&sample).unwrap();
                        let sample: LagSample = serde_json::from_slice(&json).unwrap();
                        lag.borrow_mut().apply(&targets.settings, sample, &|_, _| false, now_ms());
                    });
                    let time = started.elapsed();
                    std::thread::sleep(Duration::from_secs(1).saturating_sub(time));
                    time
                })
                .collect();
            let (used, megabytes) = cpu_seconds_and_megabytes();
            times.sort();
            println!(
                "{count} groups, {state}: median {:.0?}, slowest {:.0?}, {:.1} ms of CPU a sweep, {megabytes} MB",
                times[SWEEPS / 2],
                times[SWEEPS - 1],
                (used - cpu) * 1_000.0 / SWEEPS as f64,
            );
            for group in &groups {
                let figures = lag.borrow().group(group).cloned().unwrap();
                assert_eq!(figures.lag, Some((100 - committed) as u64 * PARTITIONS as u64));
                assert!(figures.partitions.iter().all(|it| it.age_ms.is_some()));
            }
        }
        seed::remove(&topics.iter().map(String::as_str).collect::<Vec<_>>(), &groups);
    }
}
