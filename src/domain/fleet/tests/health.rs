//! The statuses of instances, services and dependencies.

use super::rig::*;
use crate::domain::probe::ProbeTarget;

const LISTED: &str = r#"
[[service]]
name = "orders"
instances = [{ name = "one", url = "http://127.0.0.1:81", health_url = "/health" }]
"#;

fn health_url() -> Value {
    json!({"health": {"service": "orders", "instance": "one"}})
}

fn target(rig: &Rig) -> (&str, bool) {
    let [ProbeTarget::Health { url, trusted, .. }] = &rig.probed[..] else {
        panic!("{:?}", rig.probed)
    };
    (url, *trusted)
}

#[test]
fn three_missed_beats_make_an_instance_down_until_it_beats_again() {
    let mut rig = Rig::new("");
    rig.register(json!({"instance": "one", "heartbeatIntervalMs": 1000}));
    rig.beat(json!({"instance": "one"}));
    rig.run(3_000);
    assert_eq!(rig.statuses("instance"), ["starting", "up"]);
    rig.run(500);
    let down = json!({"instance": "one", "status": "down", "previous": "up",
        "reason": "3 heartbeats missed", "at": START + 3_500});
    has(&rig.health[4], down);
    rig.beat(json!({"instance": "one"}));
    assert_eq!(rig.statuses("service"), ["starting", "up", "down", "up"]);
}

#[test]
fn a_service_is_degraded_while_an_instance_is_down_or_not_ready() {
    let mut rig = Rig::orders("[fleet]\nexpire_after = '1m'");
    rig.set("two", "ready", json!(false));
    rig.set("two", "ready", json!(true));
    rig.beats.remove("two");
    rig.run(59_500);
    has(rig.view(), json!({"status": "degraded", "alive": true, "ready": true}));
    rig.run(500);
    assert_eq!(rig.statuses("instance").last(), Some(&"expired"));
    assert_eq!(rig.statuses("service"), ["up", "degraded", "up", "degraded", "up"]);
}

#[test]
fn a_graceful_leave_is_no_failure_and_the_service_keeps_its_queues() {
    let mut rig = Rig::new("");
    rig.launch("one");
    rig.set("one", "status", json!("stopping"));
    rig.beats.clear();
    rig.run(20_000);
    assert_eq!(rig.statuses("instance"), ["up", "stopping", "left"]);
    let windows = json!({"1m": {"flaps": 0, "missedBeats": 0}});
    has(rig.view(), json!({"status": "idle", "instances": [], "windows": windows}));
    has(&rig.view()["queues"][1], json!({"name": "b"}));
}

#[test]
fn a_service_whose_dead_instances_expired_stays_down() {
    let mut rig = Rig::new("[fleet]\nexpire_after = '20s'");
    rig.beat(json!({"instance": "one"}));
    rig.run(20_000);
    has(rig.view(), json!({"status": "down", "instances": []}));
}

#[test]
fn the_newer_word_counts_whatever_the_order_of_arrival() {
    let mut rig = Rig::new("");
    rig.beat_at(START - 10, json!({"instance": "one", "status": "stopping"}));
    rig.beat_at(START - 20, json!({"instance": "one"}));
    for (ago, version) in [(50, "2"), (30, "2"), (40, "1")] {
        rig.register_at(START - ago, json!({"instance": "one", "version": version}));
    }
    has(&rig.view()["instances"][0], json!({"status": "stopping", "version": "2"}));
    rig.register(json!({"instance": "one"}));
    assert_eq!(rig.statuses("instance"), ["stopping", "starting"]);
}

#[test]
fn an_instance_that_beats_while_its_probe_fails_is_alive_and_not_ready() {
    let mut rig = Rig::new("");
    rig.register(json!({"instance": "one", "url": "http://127.0.0.1:81", "healthUrl": "/h"}));
    rig.launch("one");
    rig.probes(&health_url(), "down", 2);
    has(rig.view(), json!({"ready": true}));
    rig.probes(&health_url(), "down", 1);
    has(rig.view(), json!({"alive": true, "ready": false, "status": "degraded"}));
    assert_eq!(target(&rig), ("http://127.0.0.1:81/h", false));
    rig.probes(&health_url(), "unknown", 3);
    has(rig.view(), json!({"ready": true}));
}

#[test]
fn a_listed_instance_lives_by_its_probe_and_goes_with_its_entry() {
    let mut rig = Rig::new(LISTED);
    let listed = json!({"status": "unknown", "reason": "listed in the config file"});
    has(&rig.view()["instances"][0], listed);
    rig.probes(&health_url(), "up", 40);
    rig.probes(&health_url(), "down", 3);
    assert_eq!(rig.statuses("service"), ["up", "down"]);
    rig.configure("");
    has(rig.view(), json!({"instances": []}));
}

#[test]
fn a_listed_instance_is_unknown_again_once_nothing_probes_it() {
    let mut rig = Rig::new(LISTED);
    rig.probes(&health_url(), "up", 1);
    rig.configure(&LISTED.replace(", health_url = \"/health\"", ""));
    rig.probes(&health_url(), "up", 1);
    assert_eq!(rig.statuses("instance"), ["up", "unknown"]);
}

#[test]
fn only_the_urls_of_the_config_file_are_trusted() {
    let mut rig = Rig::new(LISTED);
    let registration = json!({"instance": "one", "healthUrl": "http://127.0.0.1:82/own"});
    rig.register(registration.clone());
    rig.run(500);
    assert_eq!(target(&rig), ("http://127.0.0.1:81/health", true));
    rig.configure("[[service]]\nname = 'orders'\ninstances = [{ name = 'one' }]");
    rig.register(registration);
    rig.run(500);
    assert_eq!(target(&rig), ("http://127.0.0.1:82/own", false));
}

#[test]
fn a_reported_dependency_is_down_when_most_live_instances_say_so() {
    let mut rig = Rig::orders("");
    rig.launch("three");
    for (id, status) in [("one", "up"), ("two", "down"), ("three", "slow"), ("one", "down")] {
        rig.set(id, "dependencies", json!({"db": status}));
        rig.run(1_000);
    }
    assert_eq!(rig.statuses("dependency"), ["up", "overloaded", "down"]);
    has(rig.view(), json!({"dependencies": {"db": "down"}}));
}

#[test]
fn a_probed_dependency_turns_unknown_when_results_stop() {
    let mut rig = Rig::new("[[dependency]]\nname = 'db'\ntcp = '127.0.0.1:81'");
    rig.probes(&json!({"dependency": "db"}), "down", 3);
    rig.run(20_000);
    assert_eq!(rig.statuses("dependency"), ["down", "unknown"]);
}

#[test]
fn windows_count_availability_missed_beats_and_flaps() {
    let mut rig = Rig::new("");
    rig.launch("one");
    rig.run(20_000);
    rig.beats.clear();
    rig.run(25_500);
    rig.launch("one");
    rig.run(74_500);
    let [.., first, second] = &rig.health[..] else { panic!("no windows") };
    // Down from 36 s, when the third beat was overdue, through 45.5 s.
    let figures = |observed: u32| {
        let availability = f64::from(observed - 10_000) / f64::from(observed);
        json!({"availability": availability, "missedBeats": 3, "flaps": 1, "observedMs": observed})
    };
    has(
        first,
        json!({"kind": "window", "windows": {"1m": figures(55_500), "5m": figures(60_000)}}),
    );
    let calm = json!({"availability": 1.0, "missedBeats": 0, "flaps": 0});
    has(second, json!({"windows": {"1m": calm, "15m": figures(120_000)}}));
}
