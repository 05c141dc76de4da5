//! The cost part of the lag benchmark: the CPU and memory that each lag monitor uses while records
//! and commits flow. The monitors run one at a time.
//!
//! The *peers* are Burrow and `kafka_exporter`. A *sweep* is one reading of all groups' offsets.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::FutureRecord;

use super::test_group::sleep_seconds;
use super::tools::{Kind, Sweeps, Tool};
use crate::harness::cleanup::remove_groups_and_topics;
use crate::harness::commits::Committer;
use crate::harness::repeat::EverySecond;
use crate::harness::usage::Usage;
use crate::harness::{setting, yes_or_no};
use weir_testkit::kafka::{Sender, config, create_topic};
use weir_testkit::{TIMEOUT, unique};

const GROUPS: usize = 1_000;
const PARTITIONS: i32 = 10;
const GROUPS_PER_TOPIC: usize = 10;
/// The input rate of each partition.
const RECORDS_PER_SECOND: i32 = 5;
/// Seconds between a group's commits, as by Kafka's default.
const COMMIT_EVERY: usize = 5;
/// The number of broker connections over which the commits are spread.
const CONNECTIONS: usize = 4;
/// Seconds in which every tool finds each group, and sees four of its commits.
const WARM_UP: u64 = 22;

/// Consumer groups that commit, and their topics. Both are deleted when this is dropped.
struct Load {
    prefix: String,
    topics: Vec<String>,
    groups: Vec<String>,
    traffic: Vec<EverySecond>,
}

impl Load {
    fn start(count: usize) -> Self {
        let prefix = unique("cost");
        let names = |count| (0..count).map(|index| format!("{prefix}-{index}")).collect::<Vec<_>>();
        let (topics, groups) = (names(count / GROUPS_PER_TOPIC), names(count));
        topics.iter().for_each(|topic| create_topic(topic, PARTITIONS, &[]));
        // A new broker creates `__consumer_offsets` when a client first looks for a coordinator.
        let client: BaseConsumer = config().set("group.id", &prefix).create().unwrap();
        client.committed(TIMEOUT).ok();

        let end = Arc::new(AtomicI64::new(0));
        let sender = Sender(config().set("linger.ms", "50").create().unwrap());
        let (written, all) = (end.clone(), topics.clone());
        let mut traffic = vec![EverySecond::start(move || {
            sender.send_all(all.iter().flat_map(|topic| {
                (0..PARTITIONS * RECORDS_PER_SECOND).map(|index| {
                    FutureRecord::to(topic).partition(index % PARTITIONS).payload(&[b'w'; 100][..])
                })
            }));
            written.fetch_add(RECORDS_PER_SECOND.into(), Ordering::SeqCst);
        })];
        let readers = topics.iter().flat_map(|topic| [topic; GROUPS_PER_TOPIC]).cloned();
        let pairs: Vec<_> = groups.iter().cloned().zip(readers).collect();
        for some in pairs.chunks(count / CONNECTIONS) {
            let (some, end, mut committer) = (some.to_vec(), end.clone(), Committer::connect());
            let mut turn = 0;
            traffic.push(EverySecond::start(move || {
                for (group, topic) in some.iter().skip(turn).step_by(COMMIT_EVERY) {
                    committer.commit(group, topic, PARTITIONS, end.load(Ordering::SeqCst));
                }
                turn = (turn + 1) % COMMIT_EVERY;
            }));
        }
        sleep_seconds(COMMIT_EVERY as u64 + 2);
        Self { prefix, topics, groups, traffic }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.traffic.clear();
        remove_groups_and_topics(&self.groups, &self.topics);
    }
}

struct Cost {
    cpu: f64,
    peak: f64,
    sweeps: Option<Sweeps>,
}

fn measure(kind: Kind, load: &Load, seconds: u32) -> Cost {
    let tool = Tool::start(kind, &load.prefix);
    sleep_seconds(WARM_UP);
    let usage = Usage::start(tool.process());
    sleep_seconds(seconds.into());
    // The figures are read before any query, which would add to the cost.
    let cost = Cost { cpu: usage.cpu_percent(), peak: usage.peak_mb(), sweeps: tool.sweeps() };
    let sweeps = cost.sweeps.as_ref().map_or_else(String::new, |it| {
        let mean = 1_000.0 * it.seconds / it.count;
        format!("{mean:.0} ms, {} of {} within 1 s", it.within_a_second, it.count)
    });
    let (name, count, seen) = (kind.name(), load.groups.len(), tool.groups());
    println!("{name:<18}{count:>7}{seen:>7}{:>11.1}{:>9.1}  {sweeps}", cost.cpu, cost.peak);
    cost
}

/// Returns the lowest, the median and the highest of one figure over a tool's rounds.
fn spread(rounds: &[Cost], figure: fn(&Cost) -> f64) -> [f64; 3] {
    let mut values = Vec::from_iter(rounds.iter().map(figure));
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|index| values[index])
}

pub fn compare(peers: &[Kind]) {
    let seconds = setting("WEIR_BENCH_COST_SECONDS", 15);
    let rounds = setting("WEIR_BENCH_ROUNDS", 5).max(1);
    println!("\nCost over {seconds} s, with {PARTITIONS} partitions a group");
    println!(
        "{:<18}{:>7}{:>7}{:>11}{:>9}  mean sweep",
        "", "groups", "seen", "% of core", "peak MB"
    );
    // `WeirScraped` also exports the series of `kafka_exporter`, and is scraped every second.
    let kinds = [&[Kind::Weir, Kind::WeirScraped], peers].concat();
    let load = Load::start(GROUPS);
    let mut costs = Vec::from_iter(kinds.iter().map(|_| Vec::new()));
    for _ in 0..rounds {
        for (kind, costs) in kinds.iter().zip(&mut costs) {
            costs.push(measure(*kind, &load, seconds));
        }
    }

    let is_fast = costs[0].iter().all(|cost| {
        cost.sweeps.as_ref().is_some_and(|it| it.count > 0.0 && it.within_a_second == it.count)
    });
    println!("every sweep within 1 s: {}", yes_or_no(is_fast));
    let burrow = kinds.iter().position(|kind| *kind == Kind::Burrow);
    let report = |name: &str, figure: fn(&Cost) -> f64, target: f64| {
        println!("\n{name}: median (lowest to highest) of {rounds} rounds");
        let spreads = Vec::from_iter(costs.iter().map(|costs| spread(costs, figure)));
        for (kind, [lowest, median, highest]) in kinds.iter().zip(&spreads) {
            println!("{:<18}{median:>7.1} ({lowest:.1} to {highest:.1})", kind.name());
        }
        if let Some(burrow) = burrow {
            let ratio = spreads[0][1] / spreads[burrow][1];
            println!("{ratio:.2} times Burrow's, at most {target}: {}", yes_or_no(ratio <= target));
        }
    };
    report("% of a core", |cost| cost.cpu, 1.0);
    report("Peak MB", |cost| cost.peak, 1.25);
}
