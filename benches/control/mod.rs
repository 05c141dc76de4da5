//! Measures how long a pause takes, and how much memory and CPU an idle node uses.
//!
//! A pause is compared with a baseline, the *floor*: the time that a record takes through two
//! Kafka transactions that only copy it. A pause passes through two transactions too.
//!
//! `make bench-control` runs it, and docs/performance.md gives the method.

mod floor;

use std::thread::sleep;
use std::time::Duration;

use crate::harness::latency::{Latencies, random_gap};
use crate::harness::overrides::Operator;
use crate::harness::service::Service;
use crate::harness::usage::Usage;
use crate::harness::{setting, yes_or_no};
use floor::Floor;
use weir_testkit::weir::Setup;

/// The allowance for one consumer poll. The target for a pause's p99 is twice the floor's p99 plus
/// this.
const POLL_ALLOWANCE_MS: f64 = 100.0;
const MAX_IDLE_MB: f64 = 80.0;
const MAX_IDLE_CPU_PERCENT: f64 = 3.0;

pub fn run() {
    let samples = setting("WEIR_BENCH_SAMPLES", 300);
    let idle_seconds = setting("WEIR_BENCH_IDLE_SECONDS", 30);
    pauses(samples);
    idle(idle_seconds);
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

/// Measures two idle nodes at the same time, so that both cases share one wait.
fn idle(seconds: u32) {
    let (empty, small) = (Setup::new().start(), Setup::new().start());
    let _fleet = Service::start_all(&small, 3);
    sleep(Duration::from_secs(3));

    println!("Idle for {seconds} s");
    let cases = [("nothing registered", &empty), ("three services", &small)];
    let watched = cases.map(|(name, weir)| (name, Usage::start(weir.id())));
    sleep(Duration::from_secs(seconds.into()));

    println!("{:<22}{:>10}{:>10}{:>10}", "", "MB", "peak MB", "% of core");
    let (mut is_small, mut is_quiet) = (true, true);
    for (name, usage) in watched {
        let (resident, cpu) = (usage.resident_mb(), usage.cpu_percent());
        println!("{name:<22}{resident:>10.1}{:>10.1}{cpu:>10.2}", usage.peak_mb());
        is_small &= resident < MAX_IDLE_MB;
        is_quiet &= cpu < MAX_IDLE_CPU_PERCENT;
    }
    println!("under {MAX_IDLE_MB} MB resident: {}", yes_or_no(is_small));
    println!("under {MAX_IDLE_CPU_PERCENT}% of a core: {}", yes_or_no(is_quiet));
}
