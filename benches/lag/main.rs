//! Weir beside Burrow and kafka_exporter: who is right about lag, how soon, and at what cost.
//!
//! `make bench-lag` runs it, and docs/performance.md gives the method.

mod answer;
mod commits;
mod cost;
mod scenarios;
mod stage;
mod stall;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "each benchmark uses a different part")]
mod support;
mod tools;

use std::thread::scope;

use support::unique;
use tools::{Kind, Tool};

const PARTS: [&str; 3] = ["answers", "stall", "cost"];

fn main() {
    // Cargo adds `--bench`.
    let asked: Vec<_> = std::env::args().skip(1).filter(|part| part != "--bench").collect();
    for part in &asked {
        assert!(PARTS.contains(&part.as_str()), "there is no part {part:?}: choose from {PARTS:?}");
    }
    let [answers, stall, cost] =
        PARTS.map(|part| asked.is_empty() || asked.iter().any(|one| one == part));
    if cfg!(debug_assertions) {
        println!("This is a debug build: its figures say nothing of a release.\n");
    }
    let (peers, absent): (Vec<_>, Vec<_>) =
        [Kind::Burrow, Kind::Exporter].into_iter().partition(|peer| peer.program().is_some());
    for peer in absent {
        println!("{} is not installed, and is left out: dev/peers says why.", peer.name());
    }

    if answers || stall {
        let family = unique("field");
        let kinds = [Kind::Weir].into_iter().chain(peers.iter().copied());
        let tools: Vec<_> = kinds.map(|kind| Tool::start(kind, &family)).collect();
        // Both wait out Weir's default window, so they share the wait.
        let (stalls, rows) = scope(|scope| {
            let stalls = stall.then(|| scope.spawn(|| stall::measure(&family, &tools)));
            let rows = answers.then(|| scenarios::side_by_side(&family, &tools));
            (stalls.map(|it| it.join().unwrap()), rows)
        });
        if let Some(mut rows) = rows {
            rows.push(scenarios::throwaway_groups(&family, &tools));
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

fn yes_or_no(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "NO" }
}
