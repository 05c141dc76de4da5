//! The alarm part of the deliveries benchmark: how many alarms Weir delivers in a second, and how
//! long one takes from its producer to its *receiver*, the webhook that Weir calls with it.
//! A printed line that ends in yes or NO says whether its figure meets the benchmark's goal.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use super::bare_loop;
use crate::harness::latency::{Latencies, paced};
use crate::harness::spread::Spread;
use crate::harness::usage::Usage;
use crate::harness::yes_or_no;
use weir_testkit::redis::Redis;
use weir_testkit::target::{Reply, Target};
use weir_testkit::wait_until;
use weir_testkit::weir::{Setup, Weir};

/// The alarms to deliver in a second, unless 60% of the bare loop's calls are fewer.
const TARGET_RATE: f64 = 5_000.0;
/// This is above the target, which the last alarm's latency would otherwise put out of reach.
const OFFERED_RATE: usize = 5_500;
const ROUNDS: usize = 5;

/// A node with two receivers that check no signature. The second never hangs.
struct Fixture {
    weir: Weir,
    /// The time at which each alarm was first delivered.
    delivered: Arc<Mutex<Vec<Option<Instant>>>>,
    servers: ([Target; 2], Redis),
}

impl Fixture {
    fn new(count: usize, concurrency: Option<u32>, first_hangs: bool) -> Self {
        let (delivered, redis) = (Arc::new(Mutex::new(vec![None; count])), Redis::single());
        let targets = [first_hangs, false].map(|hangs| {
            let delivered = delivered.clone();
            Target::new(move |call| {
                if hangs {
                    return Reply::Hang;
                }
                // The header is the alarm's `messageId`, a dash and a digest.
                let id: usize =
                    call.header("webhook-id").split('-').next().unwrap().parse().unwrap();
                delivered.lock().unwrap()[id].get_or_insert_with(Instant::now);
                Reply::Status(204)
            })
        });
        let concurrency = concurrency.map(|it| format!("concurrency = {it}")).unwrap_or_default();
        let receiver = |index: usize| {
            format!(
                "[[alarms.receiver]]\nname = '{index}'\nurl = '{}'\nsecret = 'whsec_YmVuY2htYXJr'\n{concurrency}\n",
                targets[index].url
            )
        };
        let group = "[[alarms.group]]\nname = 'fire'\nreceivers = ['0', '1']\n[[alarms.route]]\ngroup = 'fire'\nttl = '10s'";
        let weir = Setup::new()
            .redis_port(redis.ports[0])
            .config(&(receiver(0) + &receiver(1) + group))
            .start();
        // This is the shard that handles alarms.
        weir.expect_log("took over shard delivery-1");
        Self { weir, delivered, servers: (targets, redis) }
    }

    /// Sends the alarms at `rate` a second, and returns the latency of each.
    fn feed(&self, rate: usize) -> Vec<Duration> {
        let (count, mut sent) = (self.delivered.lock().unwrap().len(), Vec::new());
        paced(count, rate, |ids| {
            sent.extend(ids.clone().map(|_| Instant::now()));
            let alarm = |id: usize| json!({"messageId": id, "signalCode": "FA", "senderId": format!("panel-{}", id % 1_000), "criteriaIndex": 3});
            self.weir.setup.send_all("alarms", ids.map(alarm));
        });
        wait_until("every alarm", || !self.delivered.lock().unwrap().contains(&None));
        self.delivered
            .lock()
            .unwrap()
            .iter()
            .zip(sent)
            .map(|(delivered, sent)| delivered.unwrap() - sent)
            .collect()
    }
}

/// Returns the p50, the p99 and the maximum, in milliseconds.
fn percentiles(samples: &[Duration]) -> [f64; 3] {
    let (mut sorted, mut all) = (samples.to_vec(), Latencies::default());
    sorted.sort();
    sorted.into_iter().for_each(|sample| all.add(sample));
    [50, 99, 100].map(|percent| all.percentile_ms(percent))
}

/// Measures throughput in rounds of `count` alarms, in turn with a bare loop of signed calls.
pub fn throughput(count: usize) {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| {
        let (bare, [rate, weir, redis]) = (bare_loop::rate(count), round(count, None));
        [bare, rate, weir, redis, round(count, Some(2_048))[0]]
    }));
    let [bare, rate, weir, redis, raised] =
        std::array::from_fn(|index| Spread::of(rounds.iter().map(|round| round[index])));
    let target = TARGET_RATE.min(0.6 * bare.median);
    println!(
        "{count} alarms offered at {OFFERED_RATE} a second, median (range) of {ROUNDS} rounds"
    );
    println!("  a bare loop of signed calls: {bare} a second");
    println!(
        "  default settings: {rate} a second, target {target:.0}: {}",
        yes_or_no(rate.median >= target)
    );
    println!("    microseconds of CPU for an alarm: Weir {weir}, Redis {redis}");
    println!("  concurrency = 2048: {raised} a second");
}

/// Returns the alarms delivered in a second, and the microseconds of CPU that each cost Weir and Redis.
fn round(count: usize, concurrency: Option<u32>) -> [f64; 3] {
    let fixture = Fixture::new(count, concurrency, false);
    let usages = [fixture.weir.id(), fixture.servers.1.servers[0].id()].map(Usage::start);
    let started = Instant::now();
    fixture.feed(OFFERED_RATE);
    let micros = started.elapsed().as_secs_f64() * 1e6 / count as f64;
    let [weir, redis] = usages.map(|usage| usage.cpu_percent() / 100.0 * micros);
    let last = fixture.delivered.lock().unwrap().iter().flatten().max().copied().unwrap();
    [count as f64 / (last - started).as_secs_f64(), weir, redis]
}

pub fn latency(count: usize) {
    // These alarms take five seconds, in which the broker warms up or Weir finds that the receiver
    // hangs.
    const WARM_UP: usize = 2_500;
    // The target for p99 is 150 ms with both receivers up. With one hanging, it is twice the p99
    // that the first case measured.
    let mut limit = 150.0;
    for (what, first_hangs) in [("both receivers up", false), ("the first hanging", true)] {
        let samples = Fixture::new(WARM_UP + count, None, first_hangs).feed(500);
        let [p50, p99, max] = percentiles(&samples[WARM_UP..]);
        println!(
            "{count} alarms at 500 a second, {what}: p50 {p50:.0} ms, p99 {p99:.0} ms, max {max:.0} ms: {}",
            yes_or_no(p99 < limit)
        );
        let slow = samples[..WARM_UP].iter().filter(|sample| sample.as_secs() >= 1).count();
        println!(
            "  of the {WARM_UP} before them, {slow} took over a second, and the slowest {:.0} ms",
            percentiles(&samples[..WARM_UP])[2]
        );
        limit = 2.0 * p99;
    }
}
