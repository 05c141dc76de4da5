//! Measures what a node costs while it has nothing to do, on one broker and on three.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use weir_testkit::broker::Broker;
use weir_testkit::weir::{Setup, Weir};

use crate::harness::service::Service;
use crate::harness::usage::{Usage, WakeUps};
use crate::harness::yes_or_no;

/// Each figure, with its target for one broker if it has one.
const COLUMNS: [(&str, Option<f64>); 6] = [
    ("MB", Some(80.0)),
    ("peak MB", None),
    ("threads", Some(80.0)),
    ("sockets", None),
    ("wake-ups/s", Some(250.0)),
    ("% of core", Some(1.5)),
];
/// The time in which a node closes the clients that it needed only to start.
const SETTLING_TIME: Duration = Duration::from_secs(5);

pub fn run(seconds: u32) {
    println!("Idle for {seconds} s on one broker");
    let (empty, small, full) = (Setup::new().start(), Setup::new().start(), use_all(Setup::new()));
    let fleet = Service::start_all(&small, 3);
    let cases =
        [("no feature in use", &empty), ("three services", &small), ("all features", &full)];
    let rows = measure(&cases, seconds);
    for (column, (name, target)) in COLUMNS.into_iter().enumerate() {
        let Some(target) = target else { continue };
        for ((case, _), row) in cases.iter().zip(&rows) {
            println!("{case}, at most {target} {name}: {}", yes_or_no(row[column] <= target));
        }
    }
    drop((fleet, empty, small, full));

    println!("\nIdle for {seconds} s on three brokers");
    let first = Broker::start("");
    let _others = [first.add(2), first.add(3)];
    let setup = || Setup::new().own_cluster(&first.address);
    let (empty, full) = (setup().start(), use_all(setup()));
    measure(&[("no feature in use", &empty), ("all features", &full)], seconds);
}

/// Starts a node, and puts metrics, letters and alarms in use with one bad record each.
fn use_all(setup: Setup) -> Weir {
    let weir = setup.start();
    // A feature's shard, the state machine that holds its data, starts once it is in use.
    let shards = [("metrics", "1"), ("dead-letters", "delivery-0"), ("alarms", "delivery-1")];
    for (input, shard) in shards {
        setup.send(input, json!({}));
        weir.expect_log(&format!("took over shard {shard}"));
    }
    weir
}

/// Watches the nodes at the same time, so that they share one wait. Prints and returns their figures.
fn measure(cases: &[(&str, &Weir)], seconds: u32) -> Vec<[f64; 6]> {
    sleep(SETTLING_TIME);
    let start = |(_, weir): &(&str, &Weir)| (Usage::start(weir.id()), WakeUps::start(weir.id()));
    let watched = Vec::from_iter(cases.iter().map(start));
    sleep(Duration::from_secs(seconds.into()));

    println!("{:<22}{}", "", COLUMNS.map(|(name, _)| format!("{name:>12}")).concat());
    let mut rows = Vec::new();
    for ((name, _), (usage, wake_ups)) in cases.iter().zip(watched) {
        let row = [
            usage.resident_mb(),
            usage.peak_mb(),
            usage.threads() as f64,
            usage.sockets() as f64,
            wake_ups.per_second(),
            usage.cpu_percent(),
        ];
        println!("{name:<22}{}", row.map(|figure| format!("{figure:>12.1}")).concat());
        rows.push(row);
    }
    rows
}
