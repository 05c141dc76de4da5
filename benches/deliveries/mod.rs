//! Measures what it costs Weir to retry dead letters and deliver alarms, and checks that none is
//! lost while Weir is killed and Redis is flushed.
//!
//! `make bench-deliveries` runs it, and docs/performance.md gives the method.

mod alarms;
mod bare_loop;
mod letters;

use clap::ValueEnum;

use weir_testkit::fault_runs;
use weir_testkit::redis::Redis;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Taking in a million letters, holding them, and restoring them
    Capacity,
    /// How late retries are
    Punctuality,
    /// Alarms a second, beside a bare loop of signed calls
    Throughput,
    /// From producing an alarm to its receiver
    Latency,
    /// 100,000 letters and 50,000 alarms under kills and flushes
    Faults,
}

#[derive(clap::Args)]
pub struct Args {
    /// What to run [default: all]
    parts: Vec<Part>,
    /// Divides every count, to check the benchmark itself
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    shrink: u8,
}

pub fn run(args: &Args) {
    let wants = |part| args.parts.is_empty() || args.parts.contains(&part);
    let count = |full: usize| full / usize::from(args.shrink);

    if wants(Part::Latency) {
        alarms::latency(count(10_000));
    }
    if wants(Part::Punctuality) {
        letters::punctuality(count(4_000));
    }
    if wants(Part::Capacity) {
        letters::capacity(count(1_000_000));
    }
    // Throughput runs late, so that the broker's JIT compiler has warmed up.
    if wants(Part::Throughput) {
        alarms::throughput(count(20_000));
    }
    if wants(Part::Faults) {
        // Weir is killed five times during this run.
        println!("{}", fault_runs::letters(count(100_000), 5));
        println!("One Redis: {}", fault_runs::alarms(count(50_000), &Redis::single()));
        println!("Redis Cluster: {}", fault_runs::alarms(count(50_000), &Redis::cluster()));
    }
}
