//! Measures what 20 pattern rules cost over 1,000 services and 2,000 consumer groups, and how soon
//! one of them pauses every service once a shared dependency has failed.
//!
//! `make bench-rules` runs it, and docs/reference/benchmarks.md gives the method.

mod load;

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::harness::cleanup::remove_installation;
use crate::harness::usage::Usage;
use crate::harness::{setting, yes_or_no};
use load::Load;
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::{Setup, Weir};
use weir_testkit::{now_ms, unique};

const RULES: &str = include_str!("rules.toml");
const ROUNDS: usize = 3;
/// After a reload, this passes before the CPU time is counted.
const SETTLE: Duration = Duration::from_secs(4);
const MAX_CPU_PERCENT: f64 = 10.0;
const MAX_PAUSE_MS: i64 = 2_000;

pub fn run() {
    let services = setting("WEIR_BENCH_SERVICES", 1_000) as usize;
    let span = Duration::from_secs(setting("WEIR_BENCH_SECONDS", 15).into());
    let status = Arc::new(AtomicU16::new(200));
    let answer = status.clone();
    let db = Target::recording(move |_| Reply::Status(answer.load(Ordering::SeqCst)));
    let prefix = unique("rules");
    let without = format!(
        "[lag]\ngroups = ['{prefix}-*']\n[[dependency]]\nname = 'db'\nhttp = '{}'\ninterval = '1s'\n",
        db.url
    );
    let with = RULES.replace("GROUPS", &format!("{prefix}-*")) + &without;

    let setup = Setup::new().config(&without);
    let mut weir = setup.start();
    let load = Load::start(&setup, &prefix, services);
    weir.expect("/api/v1/overview", json!({"counts": {"statuses": {"up": services}}}));
    // This waits until the page at that offset has one row, so the last group is listed.
    weir.expect(&format!("/api/v1/groups?offset={}", load.groups.len() - 1), json!([{}]));
    // In this time every group commits twice, which gives it a status.
    sleep(Duration::from_secs(10));

    println!("{services} services, {} groups", load.groups.len());
    cost(&weir, [&without, &with], span);
    outages(&weir, services, &status);
    assert!(weir.terminate().success());
    drop(load);
    remove_installation(&setup, |_| false);
}

/// Measures the node with each config in turn, and leaves the last one in force.
fn cost(weir: &Weir, configs: [&str; 2], span: Duration) {
    let (mut decisions, mut loaded) = (weir.setup.tail("decisions"), 0);
    let mut measure = |config: &str| {
        weir.reload(config);
        loaded += 1;
        decisions.expect_many(loaded, json!({"command": "configure"}));
        sleep(SETTLE);
        let usage = Usage::start(weir.id());
        sleep(span);
        usage.cpu_percent()
    };
    println!("\nCPU over {} s, in % of a core", span.as_secs());
    println!("{:>10}{:>10}{:>12}", "no rules", "20 rules", "difference");
    let mut differences = [(); ROUNDS].map(|()| {
        let [without, with] = configs.map(&mut measure);
        println!("{without:>10.1}{with:>10.1}{:>12.1}", with - without);
        with - without
    });
    differences.sort_by(f64::total_cmp);
    let median = differences[ROUNDS / 2];
    println!(
        "the median, {median:.1}, is under {MAX_CPU_PERCENT}: {}",
        yes_or_no(median < MAX_CPU_PERCENT)
    );
    let is_by_rule = |source: &str| source.starts_with("rule:");
    let has_fired = decisions.all().iter().any(|it| it["source"].as_str().is_some_and(is_by_rule));
    println!("no rule fired meanwhile: {}", yes_or_no(!has_fired));
}

/// Lets the dependency fail and recover. `status` is the HTTP status that it answers with.
fn outages(weir: &Weir, services: usize, status: &AtomicU16) {
    let (mut control, mut health) = (weir.setup.tail("control"), weir.setup.tail("health"));
    // A new rule that has never been seen false would wait for confirmation.
    let all_quiet = json!({"rules": [{"matches": {"states": {"quiet": services}}}]});
    weir.expect("/api/v1/rules?q=db-down", all_quiet);
    println!("\nFrom Weir's finding that the dependency is down, until all pauses were read");
    let times = (1..=ROUNDS).map(|round| {
        status.store(500, Ordering::SeqCst);
        control.expect_many(services, json!({"paused": true, "generation": 2 * round - 1}));
        let paused_at = now_ms();
        let down = json!({"dependency": "db", "service": null, "status": "down"});
        let took = paused_at - health.expect_many(round, down)[round - 1]["at"].as_i64().unwrap();
        println!("{took:>7} ms");
        status.store(200, Ordering::SeqCst);
        control.expect_many(services, json!({"generation": 2 * round}));
        took
    });
    let slowest = times.max().unwrap();
    println!("each within {MAX_PAUSE_MS} ms: {}", yes_or_no(slowest <= MAX_PAUSE_MS));
}
