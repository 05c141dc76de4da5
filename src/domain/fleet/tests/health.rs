//! Tests that instances, services and dependencies get their statuses from heartbeats and probes.
//!
//! Everything is about the service `orders`, and `TestFleet::orders` starts its instances `one` and
//! `two`. An instance from `start_instance` has the queues `a` and `b`, and beats at each tick of
//! 500 ms while it is in `fleet.heartbeats`. `set_field` changes its heartbeats. `run` takes
//! milliseconds. `fleet.health` has the published health events, and `statuses` picks one kind.
//!
//! A *window* gives the figures of the last 1, 5 or 15 minutes, and is published each minute. A
//! *flap* is an instance going down or ceasing to be ready.

use super::harness::*;
use crate::domain::journal::Event;
use crate::domain::probe::ProbeTarget;
use crate::events::Heartbeat;

/// A config file that lists the instance `one` of `orders`, with a health URL to probe.
const LISTED: &str = r#"
[[service]]
name = "orders"
instances = [{ name = "one", url = "http://127.0.0.1:81", health_url = "/health" }]
"#;

fn health_probe_subject() -> Value {
    json!({"health": {"service": "orders", "instance": "one"}})
}

/// Returns the one URL that is probed, and whether it is trusted because the config file gives it.
/// The setting `probes.allow` does not restrict a trusted URL.
fn probe_target(fleet: &TestFleet) -> (&str, bool) {
    let [ProbeTarget::Health { url, trusted, .. }] = &fleet.probe_targets[..] else {
        panic!("{:?}", fleet.probe_targets)
    };
    (url, *trusted)
}

#[test]
fn three_missed_beats_make_an_instance_down_until_it_beats_again() {
    let mut fleet = TestFleet::new("");
    fleet.register(json!({"instance": "one", "heartbeatIntervalMs": 1000}));
    fleet.heartbeat(json!({"instance": "one"}));
    fleet.run(3_000);
    assert_eq!(fleet.statuses("instance"), ["starting", "up"]);
    fleet.run(500);
    let down = json!({"instance": "one", "status": "down", "previous": "up",
        "reason": "3 heartbeats missed", "at": START + 3_500});
    // The four events before it are `starting` and `up`, of the instance and of the service.
    assert_has(&fleet.health[4], down);
    fleet.heartbeat(json!({"instance": "one"}));
    assert_eq!(fleet.statuses("service"), ["starting", "up", "down", "up"]);
}

#[test]
fn a_service_is_degraded_while_an_instance_is_down_or_not_ready() {
    let mut fleet = TestFleet::orders("[fleet]\nexpire_after = '1m'");
    fleet.set_field("two", "ready", json!(false));
    fleet.set_field("two", "ready", json!(true));
    fleet.heartbeats.remove("two");
    fleet.run(59_500);
    assert_has(fleet.view(), json!({"status": "degraded", "alive": true, "ready": true}));
    fleet.run(500);
    assert_eq!(fleet.statuses("instance").last(), Some(&"expired"));
    assert_eq!(fleet.statuses("service"), ["up", "degraded", "up", "degraded", "up"]);
}

#[test]
fn a_graceful_leave_is_no_failure_and_the_service_keeps_its_queues() {
    let mut fleet = TestFleet::new("");
    fleet.start_instance("one");
    fleet.set_field("one", "status", json!("stopping"));
    fleet.heartbeats.clear();
    fleet.run(20_000);
    assert_eq!(fleet.statuses("instance"), ["up", "stopping", "left"]);
    let windows = json!({"1m": {"flaps": 0, "missedBeats": 0}});
    assert_has(fleet.view(), json!({"status": "idle", "instances": [], "windows": windows}));
    assert_has(&fleet.view()["queues"][1], json!({"name": "b"}));
}

#[test]
fn a_service_whose_dead_instances_expired_stays_down() {
    let mut fleet = TestFleet::new("[fleet]\nexpire_after = '20s'");
    fleet.heartbeat(json!({"instance": "one"}));
    fleet.run(20_000);
    assert_has(fleet.view(), json!({"status": "down", "instances": []}));
}

#[test]
fn the_newer_message_counts_whatever_the_order_of_arrival() {
    let mut fleet = TestFleet::new("");
    fleet.heartbeat_at(START - 10, json!({"instance": "one", "status": "stopping"}));
    fleet.heartbeat_at(START - 20, json!({"instance": "one"}));
    for (ago, version) in [(50, "2"), (30, "2"), (40, "1")] {
        fleet.register_at(START - ago, json!({"instance": "one", "version": version}));
    }
    assert_has(&fleet.view()["instances"][0], json!({"status": "stopping", "version": "2"}));
    fleet.register(json!({"instance": "one"}));
    assert_eq!(fleet.statuses("instance"), ["stopping", "starting"]);
}

#[test]
fn an_instance_that_beats_while_its_probe_fails_is_alive_and_not_ready() {
    let mut fleet = TestFleet::new("");
    fleet.register(json!({"instance": "one", "url": "http://127.0.0.1:81", "healthUrl": "/h"}));
    fleet.start_instance("one");
    fleet.probe_repeatedly(&health_probe_subject(), "down", 2);
    assert_has(fleet.view(), json!({"ready": true}));
    fleet.probe_repeatedly(&health_probe_subject(), "down", 1);
    assert_has(fleet.view(), json!({"alive": true, "ready": false, "status": "degraded"}));
    assert_eq!(probe_target(&fleet), ("http://127.0.0.1:81/h", false));
    fleet.probe_repeatedly(&health_probe_subject(), "unknown", 3);
    assert_has(fleet.view(), json!({"ready": true}));
}

#[test]
fn a_listed_instance_follows_its_probe_and_is_removed_with_its_entry() {
    let mut fleet = TestFleet::new(LISTED);
    let listed = json!({"status": "unknown", "reason": "listed in the config file"});
    assert_has(&fleet.view()["instances"][0], listed);
    fleet.probe_repeatedly(&health_probe_subject(), "up", 40);
    fleet.probe_repeatedly(&health_probe_subject(), "down", 3);
    assert_eq!(fleet.statuses("service"), ["up", "down"]);
    fleet.configure("");
    assert_has(fleet.view(), json!({"instances": []}));
}

/// Reports the same result, with the further fields in `result`, in three ticks.
fn probe_with(fleet: &mut TestFleet, subject: Value, mut result: Value) {
    result["subject"] = subject;
    for _ in 0..3 {
        fleet.run(500);
        result["at"] = json!(fleet.now);
        fleet.apply(fleet.now, [Event::Probe(serde_json::from_value(result.clone()).unwrap())]);
    }
    fleet.run(500);
}

#[test]
fn a_listed_instance_that_is_down_still_reports_the_components_of_its_page() {
    let mut fleet = TestFleet::new(LISTED);
    for status in ["down", "up"] {
        let page = json!({"status": status, "components": {"db": status}});
        probe_with(&mut fleet, health_probe_subject(), page);
        assert_has(fleet.view(), json!({"status": status, "dependencies": {"db": status}}));
    }
}

#[test]
fn a_page_that_warns_makes_its_instance_and_service_degraded_but_ready() {
    for has_client in [false, true] {
        let mut fleet = TestFleet::new(LISTED);
        if has_client {
            fleet.start_instance("one");
        }
        for (probed, status) in [("overloaded", "degraded"), ("up", "up")] {
            probe_with(&mut fleet, health_probe_subject(), json!({"status": probed}));
            assert_has(fleet.view(), json!({"status": status, "ready": true}));
            assert_has(&fleet.view()["instances"][0], json!({"status": status}));
            assert_eq!(fleet.statuses("instance").last(), Some(&status));
        }
    }
}

#[test]
fn a_rule_reads_the_components_of_a_probed_dependency() {
    let mut fleet = TestFleet::orders(
        r#"
        [[dependency]]
        name = "gateway"
        http = "http://127.0.0.1:81/health"
        [[rule]]
        name = "db-down"
        service = "*"
        when = 'dependencies["gateway/db"].status == "down"'
        action = "pause"
        "#,
    );
    for (status, paused) in [("up", false), ("down", true)] {
        let page = json!({"status": "up", "components": {"db": status}});
        probe_with(&mut fleet, json!({"dependency": "gateway"}), page);
        assert_has(fleet.view(), json!({"paused": paused}));
    }
}

#[test]
fn an_instance_shows_why_its_metrics_url_gives_no_gauges() {
    let mut fleet = TestFleet::new(&LISTED.replace("health_url", "metrics_url"));
    let subject = json!({"metrics": {"service": "orders", "instance": "one"}});
    probe_with(&mut fleet, subject, json!({"status": "down", "detail": "HTTP 404"}));
    assert_has(&fleet.view()["instances"][0], json!({"metricsProblem": "HTTP 404"}));
}

#[test]
fn a_listed_instance_is_unknown_again_once_nothing_probes_it() {
    let mut fleet = TestFleet::new(LISTED);
    fleet.probe_repeatedly(&health_probe_subject(), "up", 1);
    fleet.configure(&LISTED.replace(", health_url = \"/health\"", ""));
    fleet.probe_repeatedly(&health_probe_subject(), "up", 1);
    assert_eq!(fleet.statuses("instance"), ["up", "unknown"]);
}

#[test]
fn only_the_urls_of_the_config_file_are_trusted() {
    let mut fleet = TestFleet::new(LISTED);
    let registration = json!({"instance": "one", "healthUrl": "http://127.0.0.1:82/own"});
    fleet.register(registration.clone());
    fleet.run(500);
    assert_eq!(probe_target(&fleet), ("http://127.0.0.1:81/health", true));
    fleet.configure("[[service]]\nname = 'orders'\ninstances = [{ name = 'one' }]");
    fleet.register(registration);
    fleet.run(500);
    assert_eq!(probe_target(&fleet), ("http://127.0.0.1:82/own", false));
}

#[test]
fn a_reported_dependency_is_down_when_most_live_instances_say_so() {
    let mut fleet = TestFleet::orders("");
    fleet.start_instance("three");
    // In a heartbeat, `slow` is another word for `overloaded`.
    for (id, status) in [("one", "up"), ("two", "down"), ("three", "slow"), ("one", "down")] {
        fleet.set_field(id, "dependencies", json!({"db": status}));
        fleet.run(1_000);
    }
    assert_eq!(fleet.statuses("dependency"), ["up", "overloaded", "down"]);
    assert_has(fleet.view(), json!({"dependencies": {"db": "down"}}));
}

#[test]
fn a_probed_dependency_turns_unknown_when_results_stop() {
    let mut fleet = TestFleet::new("[[dependency]]\nname = 'db'\ntcp = '127.0.0.1:81'");
    fleet.probe_repeatedly(&json!({"dependency": "db"}), "down", 3);
    fleet.run(20_000);
    assert_eq!(fleet.statuses("dependency"), ["down", "unknown"]);
}

#[test]
fn an_instance_that_registers_again_and_dies_at_once_misses_heartbeats_anew() {
    let mut fleet = TestFleet::new("");
    fleet.start_instance("one");
    fleet.heartbeats.clear();
    fleet.run(20_000);
    fleet.register(json!({"instance": "one"}));
    fleet.run(20_000);
    assert_has(fleet.view(), json!({"windows": {"5m": {"missedBeats": 6}}}));
}

#[test]
fn the_windows_of_many_services_are_published_over_several_ticks() {
    let mut fleet = TestFleet::new("");
    let beat =
        |name: usize| Heartbeat::new(name.to_string().parse().unwrap(), "i".parse().unwrap());
    fleet.apply(START, (0..450).map(beat).map(Event::Heartbeat));
    fleet.run(59_500);
    let published = [(); 4].map(|()| {
        fleet.run(TICK);
        fleet.statuses("window").len()
    });
    // One tick publishes the windows of at most 200 services.
    assert_eq!(published, [200, 400, 450, 450]);
}

#[test]
fn windows_count_availability_missed_beats_and_flaps() {
    let mut fleet = TestFleet::new("");
    fleet.start_instance("one");
    fleet.run(20_000);
    fleet.heartbeats.clear();
    fleet.run(25_500);
    fleet.start_instance("one");
    fleet.run(74_500);
    let [.., first, second] = &fleet.health[..] else { panic!("no windows") };
    // The instance is down from 36 s, when its third heartbeat is overdue, until 45.5 s. That is 20
    // ticks. A window is made of buckets of 5 s, and here the newest has only one tick.
    let figures = |observed: u32| {
        let availability = f64::from(observed - 10_000) / f64::from(observed);
        json!({"availability": availability, "missedBeats": 3, "flaps": 1, "observedMs": observed})
    };
    assert_has(
        first,
        json!({"kind": "window", "windows": {"1m": figures(55_500), "5m": figures(60_000)}}),
    );
    let calm = json!({"availability": 1.0, "missedBeats": 0, "flaps": 0});
    assert_has(second, json!({"windows": {"1m": calm, "15m": figures(120_000)}}));
}
