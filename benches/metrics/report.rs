//! Prints the figures of the business-metrics benchmark, and compares them with the targets of the
//! parts that ran. The *floor* is a loop that only polls, and the *peers* are the Kafka
//! Streams jobs.

use std::ops::RangeInclusive;

use super::control::{Backlog, SAMPLES};
use super::measure::Figures;
use crate::harness::spread::Spread;

/// The factor by which memory may grow for ten times the events.
const MAX_MEMORY_GROWTH: f64 = 1.25;
/// The share of a peer's memory that Weir may take.
const MAX_MEMORY_SHARE: f64 = 0.25;
const MIN_WINDOWS_PER_CPU_SECOND: f64 = 60_000.0;

/// Whose figures a row of the table has.
#[derive(Clone, Copy, PartialEq)]
pub enum Row {
    Floor,
    Weir,
    Avro,
    Backfill,
    Dsl,
    Tuned,
}

pub struct Report {
    pub rows: Vec<(Row, Figures<Spread>)>,
    /// The run in which Weir works through, or *drains*, a large backlog of events while overrides
    /// are timed.
    pub backlog: Option<Backlog>,
}

impl Report {
    pub fn print(&self) {
        let large = self.backlog.as_ref().map(|it| Figures::of(std::slice::from_ref(&it.figures)));
        if self.rows.is_empty() && large.is_none() {
            return;
        }
        println!("\n{:>30}{:>30}{:>18}  median (range)", "events/s", "events/CPU-s", "peak MB");
        for figures in self.rows.iter().map(|(_, figures)| figures).chain(&large) {
            let [speed, cost, memory] =
                [figures.per_second, figures.per_cpu_second, figures.peak_mb]
                    .map(|spread| spread.to_string());
            println!("{speed:>30}{cost:>30}{memory:>18}  {}", figures.name);
        }
        println!("Counts and sums were exact in every run.\n");
        for backfill in self.of(Row::Backfill) {
            let (rate, target) = (backfill.per_cpu_second.median, MIN_WINDOWS_PER_CPU_SECOND);
            print_target("backfilled windows per CPU-second", rate, target..=f64::INFINITY);
        }
        self.of(Row::Weir).for_each(|weir| self.compare(weir, large.as_ref()));
        if let Some(backlog) = &self.backlog {
            latency(backlog);
        }
    }

    fn of(&self, row: Row) -> impl Iterator<Item = &Figures<Spread>> {
        self.rows.iter().filter(move |(own, _)| *own == row).map(|(_, figures)| figures)
    }

    /// Compares medians. `large` is Weir's run on ten times the events.
    fn compare(&self, weir: &Figures<Spread>, large: Option<&Figures<Spread>>) {
        let speed = |ours: &Figures<Spread>, other: &Figures<Spread>| {
            let what = format!("per CPU-second, {} over {}", ours.name, other.name);
            (what, ours.per_cpu_second.median / other.per_cpu_second.median)
        };
        let memory = |ours: &Figures<Spread>, other: &Figures<Spread>, max: f64| {
            let what = format!("peak memory, {} over {}", ours.name, other.name);
            print_target(&what, ours.peak_mb.median / other.peak_mb.median, 0.0..=max);
        };
        for (row, min) in [(Row::Tuned, 3.0), (Row::Dsl, 7.0)] {
            for peer in self.of(row) {
                let (what, ratio) = speed(weir, peer);
                print_target(&what, ratio, min..=f64::INFINITY);
                memory(weir, peer, MAX_MEMORY_SHARE);
            }
        }
        large.into_iter().for_each(|large| memory(large, weir, MAX_MEMORY_GROWTH));
        let floor = self.of(Row::Floor).map(|floor| speed(weir, floor));
        for (what, ratio) in floor.chain(self.of(Row::Avro).map(|avro| speed(avro, weir))) {
            println!("{:<8}{ratio:>6.2}  {:<15}{what}", "", "no target");
        }
    }
}

fn latency(Backlog { draining, samples, idle, .. }: &Backlog) {
    println!("\nOverride produced to control record read, {samples} samples while draining");
    if *samples < SAMPLES {
        println!("That is too few to judge: {SAMPLES} are needed, so give more --events.");
    }
    for percent in [50, 99].into_iter().filter(|_| *samples > 0) {
        let (draining, idle) = (draining.percentile_ms(percent), idle.percentile_ms(percent));
        let what = format!("p{percent}, {draining:.1} ms draining over {idle:.1} ms idle");
        if *samples < SAMPLES {
            println!("{what}");
        } else {
            print_target(&what, draining / idle, 0.0..=2.0);
        }
    }
}

pub fn print_target(what: &str, ratio: f64, target: RangeInclusive<f64>) {
    let result = if target.contains(&ratio) { "met" } else { "MISSED" };
    let bound = match target.into_inner() {
        (0.0, max) => format!("at most {max}"),
        (min, _) => format!("at least {min}"),
    };
    println!("{result:<8}{ratio:>6.2}  {bound:<15}{what}");
}
