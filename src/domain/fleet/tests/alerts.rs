//! No alert fires twice, and none resolves, because Weir restarted.

use super::rig::*;

fn alerting(when: &str) -> String {
    format!(
        "[[rule]]\nname = 'r'\nservice = 'orders'\nwhen = '{when}'\nhold = '0s'\naction = 'alert'\n"
    )
}

fn alerts(rig: &Rig) -> (usize, usize) {
    (rig.decided("alert").len(), rig.decided("resolve").len())
}

#[test]
fn a_probed_dependency_stays_down_through_a_restart_and_one_lucky_probe() {
    let rule = alerting(r#"dependencies.db.status == "down""#);
    let mut rig =
        Rig::orders(&format!("[[dependency]]\nname = 'db'\ntcp = '127.0.0.1:81'\n{rule}"));
    let db = json!({"dependency": "db"});
    rig.probes(&db, "down", 5);
    for first in ["down", "up"] {
        rig.crash(0);
        rig.run(2_000);
        rig.probes(&db, first, 1);
        rig.probes(&db, "down", 5);
    }
    assert_eq!((alerts(&rig), rig.statuses("dependency")), ((1, 0), vec!["down"]));
    rig.probes(&db, "up", 5);
    rig.crash(0);
    rig.probes(&db, "up", 5);
    assert_eq!((alerts(&rig), rig.statuses("dependency")), ((1, 1), vec!["down", "up"]));
}

#[test]
fn a_reported_dependency_is_published_again_only_if_it_changed_meanwhile() {
    let mut rig = Rig::orders(&alerting(r#"dependencies.db.status == "overloaded""#));
    let report = |rig: &mut Rig, status: &str| {
        let beats = rig.beats.values_mut();
        beats.for_each(|beat| beat["dependencies"] = json!({"db": status}));
        rig.run(2_000);
    };
    report(&mut rig, "overloaded");
    rig.crash(0);
    let beats = std::mem::take(&mut rig.beats);
    rig.run(3_000);
    rig.beats = beats;
    report(&mut rig, "overloaded");
    assert_eq!((alerts(&rig), rig.statuses("dependency")), ((1, 0), vec!["overloaded"]));
    rig.crash(0);
    report(&mut rig, "up");
    let last = rig.health.iter().rfind(|health| health["kind"] == "dependency").unwrap();
    has(last, json!({"previous": "overloaded", "status": "up"}));
}

#[test]
fn a_gauge_has_no_data_until_every_restored_instance_is_heard_and_scraped() {
    let mut rig = Rig::orders(&alerting("gauges.errors.sum > 5"));
    rig.errors(0);
    rig.register(json!({"instance": "two", "metricsUrl": "http://127.0.0.1:81/metrics"}));
    let scrape = |rig: &mut Rig, errors: u32| {
        let subject = json!({"metrics": {"service": "orders", "instance": "two"}});
        let result = json!({"subject": subject, "at": rig.now, "status": "up", "gauges": {"errors": errors}});
        let event = crate::domain::journal::Event::Probe(serde_json::from_value(result).unwrap());
        rig.apply(rig.now, [event]);
        rig.run(1_000);
    };
    scrape(&mut rig, 9);
    rig.crash(0);
    rig.run(5_000);
    scrape(&mut rig, 9);
    assert_eq!(alerts(&rig), (1, 0));
    scrape(&mut rig, 0);
    assert_eq!(alerts(&rig), (1, 1));
}

#[test]
fn an_instance_that_is_starting_counts_in_a_sum_after_a_restart() {
    let mut rig = Rig::orders(&alerting("gauges.errors.sum > 5"));
    rig.set("two", "gauges", json!({"errors": 0}));
    rig.set("one", "status", json!("starting"));
    rig.errors(9);
    rig.run(1_000);
    rig.crash(0);
    rig.beats.remove("one");
    rig.run(5_000);
    assert_eq!(alerts(&rig), (1, 0));
}

#[test]
fn an_instance_whose_probe_fails_is_not_ready_after_a_restart_and_one_lucky_probe() {
    let mut rig = Rig::orders("");
    rig.register(json!({"instance": "one", "healthUrl": "http://127.0.0.1:81"}));
    let health = json!({"health": {"service": "orders", "instance": "one"}});
    rig.probes(&health, "down", 5);
    let before = rig.statuses("instance").len();
    rig.crash(0);
    rig.run(1_000);
    rig.probes(&health, "up", 1);
    rig.probes(&health, "down", 5);
    assert_eq!(rig.statuses("instance").len(), before);
}

#[test]
fn a_long_pause_or_a_long_total_of_zero_alerts_once_over_restarts() {
    let mut rig = Rig::orders("[fleet]\nlong_pause = '2s'");
    rig.order(json!({"command": "pause", "queue": "a"}));
    rig.order(json!({"command": "scale", "queue": "b", "consumers": 0}));
    for _ in 0..3 {
        rig.run(5_000);
        rig.crash(1_000);
    }
    let reasons = Vec::from_iter(rig.decided("alert").into_iter().map(|alert| &alert["reason"]));
    assert_eq!(reasons, ["paused for more than 2s", "scaled to 0 for more than 2s"]);
    has(rig.decided("alert")[0], json!({"changed": true}));
}

#[test]
fn an_overdue_instance_is_still_overdue_after_a_restart() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause"}));
    rig.set("one", "generation", json!(1));
    rig.run(31_000);
    rig.crash(0);
    has(rig.view(), json!({"control": "overdue"}));
    has(&rig.view()["instances"][0], json!({"control": null}));
    has(&rig.view()["instances"][1], json!({"control": "overdue"}));
}
