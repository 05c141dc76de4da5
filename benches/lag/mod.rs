//! Compares Weir with the lag monitors Burrow and kafka_exporter: which is right about consumer
//! lag, how soon, and at what cost.
//!
//! `make bench-lag` runs it, and docs/performance.md gives the method.

mod answer;
mod cost;
mod scenarios;
mod stall;
mod test_group;
mod tools;

use std::thread::scope;

use tools::{Kind, Tool};
use weir_testkit::unique;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Which tool is right in each of several awkward situations
    Answers,
    /// How soon each tool flags a stalled group
    Stall,
    /// CPU and memory with many groups
    Cost,
}

#[derive(clap::Args)]
pub struct Args {
    /// What to run [default: all]
    parts: Vec<Part>,
}

pub fn run(args: &Args) {
    let wants = |part| args.parts.is_empty() || args.parts.contains(&part);
    let [answers, stall, cost] = [Part::Answers, Part::Stall, Part::Cost].map(wants);
    let (peers, absent): (Vec<_>, Vec<_>) =
        [Kind::Burrow, Kind::Exporter].into_iter().partition(|peer| peer.program().is_some());
    for peer in absent {
        println!("{} is not installed, and is left out: dev/peers says why.", peer.name());
    }

    if answers || stall {
        // The tools watch only the groups whose names start with this.
        let prefix = unique("field");
        let kinds = [Kind::Weir].into_iter().chain(peers.iter().copied());
        let tools: Vec<_> = kinds.map(|kind| Tool::start(kind, &prefix)).collect();
        // Both parts wait out the 45 s over which Weir judges a group by default, so they run at
        // the same time.
        let (stalls, rows) = scope(|scope| {
            let stalls = stall.then(|| scope.spawn(|| stall::measure(&prefix, &tools)));
            let rows = answers.then(|| scenarios::side_by_side(&prefix, &tools));
            (stalls.map(|it| it.join().unwrap()), rows)
        });
        if let Some(mut rows) = rows {
            // This scenario loads the tools with thousands of groups, so it comes last.
            rows.push(scenarios::throwaway_groups(&prefix, &tools));
            scenarios::print(&rows, &tools);
        }
        if let Some(times) = stalls {
            stall::print(&times, &tools);
        }
    }
    if cost {
        cost::compare(&peers);
    }
}
