//! Measures how long a pause takes, and what an idle node costs.
//!
//! A pause is compared with a baseline, the *floor*: the time that a record takes through two
//! Kafka transactions that only copy it. A pause passes through two transactions too.
//!
//! `make bench-control` runs it, and docs/performance.md gives the method.

mod floor;
mod idle;

use std::time::Duration;

use crate::harness::latency::{Latencies, random_gap};
use crate::harness::overrides::Operator;
use crate::harness::service::Service;
use crate::harness::{setting, yes_or_no};
use floor::Floor;
use weir_testkit::weir::Setup;

/// The allowance for one consumer poll. The target for a pause's p99 is twice the floor's p99 plus
/// this.
const POLL_ALLOWANCE_MS: f64 = 100.0;

pub fn run() {
    let samples = setting("WEIR_BENCH_SAMPLES", 300);
    let idle_seconds = setting("WEIR_BENCH_IDLE_SECONDS", 30);
    pauses(samples);
    idle::run(idle_seconds);
}

fn pauses(samples: u32) {
    let weir = Setup::new().start();
    // The services take turns, because librdkafka may take a second to fetch again after a resume.
    let services = Service::start_all(&weir, 6);
    let _traffic: Vec<_> = services.iter().map(|one| one.feed(Duration::from_millis(40))).collect();
    let mut operator = Operator::new(&weir);
    let floor = Floor::start();

    // The broker is a JVM, and slow on any path until it has compiled it.
    let warm_up = samples.div_ceil(10);
    for _ in 0..warm_up * 20 {
        floor.round_trip();
    }
    println!("Override produced to consumer paused, {samples} samples");
    let (mut paused, mut bare) = (Latencies::default(), Latencies::default());
    for (round, service) in (0..warm_up + samples).zip(services.iter().cycle()) {
        service.wait_for_a_record();
        random_gap();
        let pause = operator.pause(service);
        operator.resume(service);
        random_gap();
        let round_trip = floor.round_trip();
        if round >= warm_up {
            paused.add(pause);
            bare.add(round_trip);
        }
    }

    let [paused, bare] = [paused, bare].map(|all| [50, 99, 100].map(|at| all.percentile_ms(at)));
    let ratio = [0, 1, 2].map(|column| paused[column] / bare[column]);
    println!("{:<22}{:>10}{:>10}{:>10}", "", "p50", "p99", "max");
    for (name, [p50, p99, max]) in
        [("Weir, ms", paused), ("two bare hops, ms", bare), ("ratio", ratio)]
    {
        println!("{name:<22}{p50:>10.1}{p99:>10.1}{max:>10.1}");
    }
    let limit = 2.0 * bare[1] + POLL_ALLOWANCE_MS;
    println!(
        "p99 within twice the floor's plus {POLL_ALLOWANCE_MS} ms, {limit:.1} ms: {}\n",
        yes_or_no(paused[1] <= limit)
    );
}
