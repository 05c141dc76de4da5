//! Measures what it costs Weir to aggregate business events, compared with a loop that only polls
//! them (the *floor*) and with two Kafka Streams jobs (the *peers*).
//!
//! `make bench-metrics` runs it, and docs/performance.md gives the method.
//!
//! The *subject* is the Weir that is measured. `Input::due` waits until the last window of the
//! loaded events may be published. `Input::closed` then also ends each partition with a marker,
//! because Kafka Streams advances its time only with its input.

mod control;
mod distance;
pub mod floor;
mod input;
mod measure;
mod peer;
mod report;
mod subject;
mod totals;
mod two_nodes;

use clap::ValueEnum;

use input::{Format, Input};
use measure::{Bench, Contestant};
use report::{Report, Row};
use subject::Subject;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// A bare loop that only polls
    Floor,
    /// Weir on the same topic
    Weir,
    /// Kafka Streams, in the DSL
    Dsl,
    /// Kafka Streams, pre-aggregating in the Processor API
    Tuned,
    /// Weir on the same events in Avro
    Avro,
    /// Weir on old events, each of which has a window of its own
    Backfill,
    /// Weir on ten times the events: memory, and override latency meanwhile
    Backlog,
    /// One node and two nodes in turn, with the CPU of each
    TwoNodes,
    /// Weir on loopback, and 20 ms from its broker, in turn
    Distance,
}

#[derive(clap::Args)]
pub struct Args {
    /// What to run [default: all]
    parts: Vec<Part>,
    /// Events in the preloaded topic
    #[arg(long, default_value_t = 5_000_000)]
    events: u64,
    /// Old events, and so windows, in the backfill
    #[arg(long, default_value_t = 864_000)]
    windows: u64,
    /// Runs of each contestant, of which the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Run beside each measurement, with the process id appended: "perf record -g -p"
    #[arg(long, value_name = "COMMAND")]
    attach: Option<String>,
    /// More options for the peer's JVM. If repeated, each is a trial of its own
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, default_value = "")]
    java: Vec<String>,
}

impl Args {
    fn wants(&self, part: Part) -> bool {
        self.parts.is_empty() || self.parts.contains(&part)
    }
}

pub fn run(args: &Args) {
    let bench = Bench { runs: args.runs, attach: args.attach.clone() };
    let mut report = contest(args, &bench);
    if args.wants(Part::Backlog) {
        let subject = Subject::new();
        let input = Input::load(subject.input(), Format::Json, args.events * 10).due();
        report.backlog = Some(control::beside_backlog(&bench, &subject, &input));
    }
    report.print();
    if args.wants(Part::TwoNodes) {
        two_nodes::compare(&bench, args.events);
    }
    if args.wants(Part::Distance) {
        let subject = Subject::new();
        let input = Input::load(subject.input(), Format::Json, args.events).due();
        distance::compare(&bench, &subject, &input);
    }
}

/// Loads the inputs of the chosen contestants, and runs those in turn.
fn contest(args: &Args, bench: &Bench) -> Report {
    let prepare = |parts: &[Part], load: &dyn Fn(String) -> Input| {
        let subject = parts.iter().any(|part| args.wants(*part)).then(Subject::new)?;
        let input = load(subject.input());
        Some((subject, input))
    };
    let peers = [(Part::Dsl, Row::Dsl, peer::DSL), (Part::Tuned, Row::Tuned, peer::TUNED)];
    let peers = Vec::from_iter(peers.into_iter().filter(|(part, ..)| args.wants(*part)));
    let warm_up = (!peers.is_empty()).then(|| peer::prepare(args.events).closed());
    let json = prepare(&[Part::Floor, Part::Weir, Part::Dsl, Part::Tuned], &|topic| {
        Input::load(topic, Format::Json, args.events).closed()
    });
    let avro =
        prepare(&[Part::Avro], &|topic| Input::load(topic, Format::avro(), args.events).due());
    let old = prepare(&[Part::Backfill], &|topic| Input::backfill(topic, args.windows));

    let mut contestants: Vec<(Row, Contestant)> = Vec::new();
    if let Some((_, input)) = json.as_ref().filter(|_| args.wants(Part::Floor)) {
        contestants.push((Row::Floor, Box::new(move || floor::measure(bench, input))));
    }
    for (row, name, loaded) in [
        (Row::Weir, "Weir, JSON", json.as_ref().filter(|_| args.wants(Part::Weir))),
        (Row::Avro, "Weir, Avro", avro.as_ref()),
        (Row::Backfill, "Weir, backfilled windows", old.as_ref()),
    ] {
        if let Some((subject, input)) = loaded {
            contestants.push((row, Box::new(move || subject.measure(bench, name, input))));
        }
    }
    if let (Some(warm_up), Some((_, input))) = (&warm_up, &json) {
        for (_, row, variant) in &peers {
            let trial = |java: &String| (*row, variant.start(bench, java, warm_up, input));
            contestants.extend(args.java.iter().map(trial));
        }
    }
    Report { rows: bench.alternate(contestants), backlog: None }
}
