//! A part of the business-metrics benchmark: how two nodes share a backlog of events, and what the
//! second one adds to its cost.

use std::time::Instant;

use super::input::{Format, Input};
use super::measure::Bench;
use super::subject::Subject;
use crate::harness::spread::Spread;
use crate::harness::usage::Usage;

/// Each partition of the journal brings one reader of metrics, and two nodes can halve four.
const CONFIG: &str = "[topics]\npartitions.journal = 4";

/// Runs one node and two in turn, and prints the CPU time of each.
pub fn compare(bench: &Bench, events: u64) {
    let subject = Subject::with_config(CONFIG);
    let input = Input::load(subject.input(), Format::Json, events).due();
    let runs = Vec::from_iter((0..bench.runs).map(|_| {
        let ([alone], [one, other]) =
            (cpu_seconds::<1>(&subject, &input), cpu_seconds::<2>(&subject, &input));
        println!("  one node: {alone:.2} CPU-s; two nodes: {one:.2} and {other:.2} CPU-s");
        [alone, one.max(other), one.min(other), one + other]
    }));
    println!("\nCPU-seconds for {events} events: median (range)");
    let names = ["one node", "the busier of two", "the other of two", "both together"];
    for (index, name) in names.into_iter().enumerate() {
        let Spread { median, min, max } = Spread::of(runs.iter().map(|run| run[index]));
        println!("{median:>8.2} ({min:.2} to {max:.2})  {name}");
    }
}

/// Starts the nodes together, and returns the CPU time of each until every window is published.
fn cpu_seconds<const NODES: usize>(subject: &Subject, input: &Input) -> [f64; NODES] {
    let nodes = [(); NODES].map(|()| subject.0.spawn());
    let (usages, started) = (nodes.each_ref().map(|node| Usage::start(node.id())), Instant::now());
    subject.await_windows(input);
    let seconds = usages.map(|it| it.cpu_percent() / 100.0 * started.elapsed().as_secs_f64());
    subject.stop_and_clean(nodes);
    seconds
}
