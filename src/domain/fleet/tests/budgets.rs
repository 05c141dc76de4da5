use serde_json::{Value, json};

use super::harness::{TestFleet, assert_reason};
use crate::domain::journal::Event;

const FIXED: &str = "[[dependency]]\nname = 'gateway'\nmax_rate = 100\n";

/// Starts a service with one instance, whose queue `q` has no group and calls the gateway.
fn start(fleet: &mut TestFleet, service: &str, capabilities: &[&str]) {
    let beat = json!({"service": service, "instance": service, "queues": [{"name": "q"}]});
    let mut registration = beat.clone();
    registration["dependencies"] = json!(["gateway"]);
    registration["capabilities"] = json!(capabilities);
    fleet.register(registration);
    fleet.heartbeats.insert(service.into(), beat);
}

/// Lets time pass in which each service tries to make its number of calls a second, of which
/// each takes `ms`. Only the service `old` makes more than its throttle allows.
fn work(fleet: &mut TestFleet, seconds: u32, ms: f64, wanted: &[(&str, f64)]) {
    for _ in 0..seconds {
        for (service, wanted) in wanted {
            let limit = rate(fleet, service).filter(|_| *service != "old");
            let calls = wanted.min(limit.unwrap_or(f64::MAX)).round();
            let report = &mut fleet.heartbeats.get_mut(*service).unwrap()["queues"][0];
            let sum = |value: &Value, more: f64| value.as_f64().unwrap_or(0.0) + more;
            report["processed"] = json!(sum(&report["processed"], calls) as u64);
            report["busyMs"] = json!(sum(&report["busyMs"], calls * ms));
        }
        fleet.run(1_000);
    }
}

fn rate(fleet: &TestFleet, service: &str) -> Option<f64> {
    let control = fleet.controls.iter().rfind(|control| control["service"] == service)?;
    control["queues"]["q"]["rate"].as_f64()
}

fn assert_rates(fleet: &TestFleet, expected: &[(&str, std::ops::Range<f64>)]) {
    let rates = Vec::from_iter(expected.iter().map(|(name, _)| rate(fleet, name).unwrap()));
    let are_right = expected.iter().zip(&rates).all(|((_, range), rate)| range.contains(rate));
    assert!(are_right && rates.iter().sum::<f64>() <= 100.05, "{rates:?}");
}

fn two_services(config: &str) -> TestFleet {
    let mut fleet = TestFleet::new(config);
    fleet.run(500);
    start(&mut fleet, "a", &["throttle"]);
    start(&mut fleet, "b", &["throttle"]);
    fleet
}

#[test]
fn the_answer_to_a_throttle_names_the_budget_that_it_overrules() {
    let mut fleet = two_services(FIXED);
    let mut throttle =
        |rate| fleet.send_raw(json!({"command": "throttle", "service": "a", "rate": rate}));
    assert_reason(&throttle(150), "allows 150/s, and so overrules the max_rate of gateway");
    let within = throttle(80);
    assert!(!within["reason"].as_str().unwrap().contains("max_rate"), "{within}");
}

#[test]
fn a_budget_follows_demand_and_is_never_exceeded() {
    let mut fleet = two_services(FIXED);
    assert!(fleet.probe_targets.is_empty());
    assert_rates(&fleet, &[("a", 49.0..51.0), ("b", 49.0..51.0)]);
    work(&mut fleet, 10, 5.0, &[("a", 500.0), ("b", 0.0)]);
    assert_rates(&fleet, &[("a", 88.0..100.0), ("b", 0.1..12.0)]);
    work(&mut fleet, 30, 5.0, &[("a", 500.0), ("b", 500.0)]);
    assert_rates(&fleet, &[("a", 45.0..55.0), ("b", 45.0..55.0)]);

    fleet.take_over(1_000);
    fleet.run(500);
    assert_rates(&fleet, &[("a", 45.0..55.0), ("b", 45.0..55.0)]);
    work(&mut fleet, 5, 5.0, &[("a", 500.0), ("b", 500.0)]);
    start(&mut fleet, "c", &["throttle"]);
    assert_rates(&fleet, &[("a", 30.0..36.0), ("b", 30.0..36.0), ("c", 30.0..36.0)]);

    fleet.configure("");
    fleet.run(500);
    assert_eq!(rate(&fleet, "a"), None);
}

#[test]
fn what_cannot_obey_is_counted_against_the_budget_and_named() {
    let mut fleet = two_services(FIXED);
    start(&mut fleet, "old", &[]);
    work(&mut fleet, 10, 5.0, &[("a", 500.0), ("b", 500.0), ("old", 80.0)]);
    assert_rates(&fleet, &[("a", 9.0..11.0), ("b", 9.0..11.0)]);
    let said = "old cannot throttle the queue";
    assert!(fleet.views.values().any(|view| view["budgets"][0]["shares"][0]["note"] == said));
}

#[test]
fn a_backlog_that_a_slow_handler_holds_back_leaves_its_share_to_the_others() {
    let mut fleet = two_services(FIXED);
    let queues = json!([{"name": "q", "group": "g"}]);
    fleet.register(
        json!({"service": "b", "instance": "b", "queues": queues, "capabilities": ["throttle"]}),
    );
    let partitions = json!([{"p": 0, "s": 0, "c": 0, "e": 1 << 30}]);
    let groups =
        json!([{"group": "g", "members": 1, "topics": [{"topic": "t", "partitions": partitions}]}]);
    for (handles, shares) in [(10.0, [80.0..90.0, 10.0..20.0]), (500.0, [45.0..55.0, 45.0..55.0])] {
        for _ in 0..15 {
            work(&mut fleet, 1, 5.0, &[("a", 500.0), ("b", handles)]);
            let sample = serde_json::from_value(json!({"at": fleet.now, "groups": groups}));
            fleet.apply(fleet.now, [Event::Lag(sample.unwrap())]);
        }
        let [a, b] = shares;
        assert_rates(&fleet, &[("a", a), ("b", b)]);
    }
}

#[test]
fn retries_get_a_share() {
    let mut fleet = two_services(FIXED);
    work(&mut fleet, 5, 5.0, &[("a", 500.0), ("b", 500.0)]);
    let reading = json!({"shard": 0, "shards": 2, "services": {}, "interests": {"a": ["gateway"]},
        "budgeted": {"gateway": {"at": fleet.now, "due": 900, "answered": 0, "failed": 0}}});
    fleet.apply(fleet.now, [Event::LetterReading(serde_json::from_value(reading).unwrap())]);
    assert_eq!(fleet.conditions["budgets"]["gateway"], 0.0);
    fleet.run(500);
    let share = fleet.conditions["budgets"]["gateway"].as_f64().unwrap();
    let queues = rate(&fleet, "a").unwrap() + rate(&fleet, "b").unwrap();
    assert!(share >= 9.0 && share + queues <= 100.05, "{share} and {queues}");
}

#[test]
fn auto_sets_a_limit_only_under_overload_and_keeps_it_through_a_takeover() {
    let mut fleet = two_services(&FIXED.replace("100", "' Auto '"));
    work(&mut fleet, 10, 20.0, &[("a", 100.0), ("b", 100.0)]);
    assert_eq!(rate(&fleet, "a"), None);
    work(&mut fleet, 1, 400.0, &[("a", 30.0), ("b", 30.0)]);
    work(&mut fleet, 5, 20.0, &[("a", 100.0), ("b", 100.0)]);
    assert!(rate(&fleet, "a").is_some());
    fleet.take_over(1_000);
    fleet.run(5_000);
    assert!(rate(&fleet, "a").is_some());
    let mut causes = fleet.views.values().filter_map(|view| view["budgets"][0]["reason"].as_str());
    assert!(causes.any(|reason| reason.contains("times as long as usual")));
}
