//! The benchmarks that are written in Rust. Each `make bench-…` target runs one of them, and
//! docs/performance.md gives the methods.

mod api;
mod control;
mod deliveries;
mod forward;
mod harness;
mod isolation;
mod lag;
mod metrics;
mod overload;
mod rules;

use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    benchmark: Benchmark,
    /// `cargo bench` passes this flag to every benchmark.
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Benchmark {
    /// The latency of the API and of a scrape in a large fleet
    Api,
    /// The latency of a pause, and the cost of an idle node
    Control,
    /// The cost of dead letters and alarms, also under faults
    Deliveries(deliveries::Args),
    /// `weir forward` beside a bare HTTP client
    Forward(forward::Args),
    /// A bystander service beside each kind of noisy tenant
    Isolation(isolation::Args),
    /// Lag beside Burrow and kafka_exporter
    Lag(lag::Args),
    /// Business metrics beside a bare polling loop and Kafka Streams
    Metrics(metrics::Args),
    /// A dependency's automatic budget beside no control and pause rules
    Overload,
    /// The cost of pattern rules, and how soon they pause a large fleet
    Rules,
    /// The bare polling loop, which `metrics` starts as a process of its own
    #[command(hide = true)]
    MetricsFloor { job: String },
}

fn main() {
    let benchmark = Args::parse().benchmark;
    if cfg!(debug_assertions) && !matches!(benchmark, Benchmark::MetricsFloor { .. }) {
        println!("This is a debug build: its figures say nothing of a release.\n");
    }
    match benchmark {
        Benchmark::Api => api::run(),
        Benchmark::Control => control::run(),
        Benchmark::Deliveries(args) => deliveries::run(&args),
        Benchmark::Forward(args) => forward::run(&args),
        Benchmark::Isolation(args) => isolation::run(&args),
        Benchmark::Lag(args) => lag::run(&args),
        Benchmark::Metrics(args) => metrics::run(&args),
        Benchmark::Overload => overload::run(),
        Benchmark::Rules => rules::run(),
        Benchmark::MetricsFloor { job } => metrics::floor::serve(&job),
    }
}
