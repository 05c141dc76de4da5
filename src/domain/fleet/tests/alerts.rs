//! Tests that a restart of Weir neither repeats an alert about a service nor resolves one.
//! `take_over` restores the state of all services as another node would. It and `run` take the
//! milliseconds that pass.
//!
//! `TestFleet::orders` starts the service `orders`, whose instances `one` and `two` run the queues
//! `a` and `b`. `set_errors` sets the gauge `errors` of `one`.

use super::harness::*;

fn alert_rule(when: &str) -> String {
    format!(
        "[[rule]]\nname = 'r'\nservice = 'orders'\nwhen = '{when}'\nhold = '0s'\naction = 'alert'\n"
    )
}

/// Returns how many alerts have been raised, and how many resolved.
fn alerts(fleet: &TestFleet) -> (usize, usize) {
    (fleet.decisions_of("alert").len(), fleet.decisions_of("resolve").len())
}

#[test]
fn a_probed_dependency_stays_down_through_a_restart_and_one_lucky_probe() {
    let rule = alert_rule(r#"dependencies.db.status == "down""#);
    let mut fleet =
        TestFleet::orders(&format!("[[dependency]]\nname = 'db'\ntcp = '127.0.0.1:81'\n{rule}"));
    let db = json!({"dependency": "db"});
    fleet.probe_repeatedly(&db, "down", 5);
    for first in ["down", "up"] {
        fleet.take_over(0);
        fleet.run(2_000);
        fleet.probe_repeatedly(&db, first, 1);
        fleet.probe_repeatedly(&db, "down", 5);
    }
    assert_eq!((alerts(&fleet), fleet.statuses("dependency")), ((1, 0), vec!["down"]));
    fleet.probe_repeatedly(&db, "up", 5);
    fleet.take_over(0);
    fleet.probe_repeatedly(&db, "up", 5);
    assert_eq!((alerts(&fleet), fleet.statuses("dependency")), ((1, 1), vec!["down", "up"]));
}

#[test]
fn a_reported_dependency_is_published_again_only_if_it_changed_meanwhile() {
    let mut fleet = TestFleet::orders(&alert_rule(r#"dependencies.db.status == "overloaded""#));
    let report = |fleet: &mut TestFleet, status: &str| {
        let beats = fleet.heartbeats.values_mut();
        beats.for_each(|beat| beat["dependencies"] = json!({"db": status}));
        fleet.run(2_000);
    };
    report(&mut fleet, "overloaded");
    fleet.take_over(0);
    let beats = std::mem::take(&mut fleet.heartbeats);
    fleet.run(3_000);
    fleet.heartbeats = beats;
    report(&mut fleet, "overloaded");
    assert_eq!((alerts(&fleet), fleet.statuses("dependency")), ((1, 0), vec!["overloaded"]));
    fleet.take_over(0);
    report(&mut fleet, "up");
    let last = fleet.health.iter().rfind(|health| health["kind"] == "dependency").unwrap();
    assert_has(last, json!({"previous": "overloaded", "status": "up"}));
}

#[test]
fn a_gauge_has_no_data_until_every_restored_instance_is_heard_and_scraped() {
    let rule = alert_rule("gauges.errors.sum > 5");
    let mut fleet = TestFleet::orders(&format!("{rule}\n[probes]\ngauges = ['errors']"));
    fleet.set_errors(0);
    fleet.register(json!({"instance": "two", "metricsUrl": "http://127.0.0.1:81/metrics"}));
    let scrape = |fleet: &mut TestFleet, errors: u32| {
        let subject = json!({"metrics": {"service": "orders", "instance": "two"}});
        let result = json!({"subject": subject, "at": fleet.now, "status": "up", "gauges": {"errors": errors}});
        let event = crate::domain::journal::Event::Probe(serde_json::from_value(result).unwrap());
        fleet.apply(fleet.now, [event]);
        fleet.run(1_000);
    };
    scrape(&mut fleet, 9);
    fleet.take_over(0);
    fleet.run(5_000);
    scrape(&mut fleet, 9);
    assert_eq!(alerts(&fleet), (1, 0));
    scrape(&mut fleet, 0);
    assert_eq!(alerts(&fleet), (1, 1));
}

#[test]
fn a_restore_does_not_wait_for_a_metrics_url_that_is_never_called() {
    let mut fleet = TestFleet::orders(&alert_rule("gauges.errors.sum > 5"));
    fleet.register(json!({"instance": "two", "metricsUrl": "http://127.0.0.1:81/metrics"}));
    fleet.take_over(0);
    fleet.set_errors(9);
    fleet.run(5_000);
    assert_eq!(alerts(&fleet), (1, 0));
}

#[test]
fn an_instance_that_is_starting_counts_in_a_sum_after_a_restart() {
    let mut fleet = TestFleet::orders(&alert_rule("gauges.errors.sum > 5"));
    fleet.set_field("two", "gauges", json!({"errors": 0}));
    fleet.set_field("one", "status", json!("starting"));
    fleet.set_errors(9);
    fleet.run(1_000);
    fleet.take_over(0);
    fleet.heartbeats.remove("one");
    fleet.run(5_000);
    assert_eq!(alerts(&fleet), (1, 0));
}

#[test]
fn an_instance_whose_probe_fails_is_not_ready_after_a_restart_and_one_lucky_probe() {
    let mut fleet = TestFleet::orders("");
    fleet.register(json!({"instance": "one", "healthUrl": "http://127.0.0.1:81"}));
    let health = json!({"health": {"service": "orders", "instance": "one"}});
    fleet.probe_repeatedly(&health, "down", 5);
    let before = fleet.statuses("instance").len();
    fleet.take_over(0);
    fleet.run(1_000);
    fleet.probe_repeatedly(&health, "up", 1);
    fleet.probe_repeatedly(&health, "down", 5);
    assert_eq!(fleet.statuses("instance").len(), before);
}

#[test]
fn a_long_pause_or_a_long_total_of_zero_alerts_once_over_restarts() {
    let mut fleet = TestFleet::orders("[fleet]\nlong_pause = '2s'");
    fleet.send_override(json!({"command": "pause", "queue": "a"}));
    fleet.send_override(json!({"command": "scale", "queue": "b", "consumers": 0}));
    for _ in 0..3 {
        fleet.run(5_000);
        fleet.take_over(1_000);
    }
    let reasons =
        Vec::from_iter(fleet.decisions_of("alert").into_iter().map(|alert| &alert["reason"]));
    assert_eq!(reasons, ["paused for more than 2s", "scaled to 0 for more than 2s"]);
    // `changed` is false only in a decision that had no effect.
    assert_has(fleet.decisions_of("alert")[0], json!({"changed": true}));
}

#[test]
fn an_overdue_instance_is_still_overdue_after_a_restart() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause"}));
    // Only `one` confirms the pause, so `two` is overdue after 30 s.
    fleet.set_field("one", "generation", json!(1));
    fleet.run(31_000);
    fleet.take_over(0);
    assert_has(fleet.view(), json!({"control": "overdue"}));
    assert_has(&fleet.view()["instances"][0], json!({"control": null}));
    assert_has(&fleet.view()["instances"][1], json!({"control": "overdue"}));
}
