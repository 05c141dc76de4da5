//! Tests that Weir does not mistake an outage of its own for trouble in the services.
//!
//! The service `orders` has the instances `one` and `two`, and the queues `a` and `b`. The rule
//! `ERRORS` pauses `a` once the sum of the gauge `errors` has been above 5 for 2 s, with a `hold`
//! of 4 s. `set_errors` sets that gauge on `one`. `run` lets milliseconds pass, and meanwhile keeps
//! sending `fleet.heartbeats`. `controls` and `statuses` list all that has been published so far.

use super::harness::*;
use crate::domain::fleet::Fleet;
use crate::domain::machine::Machine;

/// Weir can be absent in two ways: another node takes over from the stored state, or the same node
/// gets no input for a while.
const ABSENCES: [fn(&mut TestFleet, i64); 2] =
    [TestFleet::take_over, TestFleet::advance_without_input];

/// Returns the rule `ERRORS` with another condition.
fn pause_rule(when: &str) -> String {
    ERRORS.replace("\"gauges.errors.sum > 5\"", &format!("'{when}'"))
}

#[test]
fn a_long_absence_gives_no_command_and_marks_nothing_down() {
    for be_away in ABSENCES {
        let mut fleet = TestFleet::orders(ERRORS);
        fleet.set_errors(9);
        fleet.send_override(json!({"command": "scale", "queue": "b", "consumers": 5}));
        fleet.run(6_000);
        let seen = |fleet: &TestFleet| {
            (fleet.controls.len(), fleet.decisions.len(), fleet.statuses("instance").len())
        };
        let before = seen(&fleet);
        be_away(&mut fleet, 900_000);
        let beats = std::mem::take(&mut fleet.heartbeats);
        fleet.run(20_000);
        fleet.heartbeats = beats;
        fleet.run(15_000);
        assert_eq!(seen(&fleet), before);
        assert_has(fleet.view(), json!({"status": "up", "windows": {"1m": {"flaps": 0}}}));
    }
}

#[test]
fn an_instance_that_died_meanwhile_is_down_after_the_grace() {
    for be_away in ABSENCES {
        let mut fleet = TestFleet::orders("");
        fleet.heartbeats.remove("two");
        be_away(&mut fleet, 60_000);
        // The first input comes after 0.5 s. Then follow the 10 s of `fleet.grace`, and 15.5 s for
        // three missed heartbeats.
        fleet.run(26_000);
        assert_eq!(fleet.statuses("instance"), ["up", "up"]);
        fleet.run(500);
        assert_eq!(fleet.statuses("instance"), ["up", "up", "down"]);
    }
}

#[test]
fn a_registration_that_was_overtaken_changes_nothing_after_a_restore() {
    let mut fleet = TestFleet::orders("");
    fleet.run(2_000);
    fleet.register(json!({"instance": "one", "version": "2"}));
    let sent = fleet.now;
    fleet.take_over(0);
    fleet.register_at(sent - 1, json!({"instance": "one", "version": "1"}));
    let details = &fleet.service().membership().instances()["one"].record.details;
    assert_eq!(details.version.as_deref(), Some("2"));
}

#[test]
fn an_old_watermark_times_out_no_instance_and_overrides_still_act() {
    let mut fleet = TestFleet::orders(ERRORS);
    fleet.set_errors(9);
    fleet.now += 60_000;
    // The watermark moves on by 0.5 s in each step, and stays more than 10 s old.
    for step in 1..100 {
        fleet.now += 10;
        fleet.apply(START + step * TICK, [crate::domain::journal::Event::Watermark]);
    }
    fleet.send_override(json!({"command": "pause", "queue": "b"}));
    assert_eq!((fleet.paused_queues().as_str(), fleet.statuses("service")), ("b", vec!["up"]));
}

#[test]
fn an_absence_does_not_count_towards_a_hold_or_a_try() {
    for be_away in ABSENCES {
        // A *try* lets one consumer run during the rule's pause, once that has lasted `try_after`.
        let mut fleet = TestFleet::orders(&format!("{ERRORS}try_after = '30s'"));
        fleet.set_errors(9);
        fleet.run(3_000);
        fleet.set_errors(0);
        fleet.run(3_000);
        be_away(&mut fleet, 60_000);
        fleet.run(3_000);
        fleet.set_errors(9);
        fleet.run(20_000);
        assert_eq!(fleet.controls.len(), 1);
    }
}

#[test]
fn a_sum_over_the_instances_heard_so_far_releases_nothing() {
    let mut fleet = TestFleet::orders(ERRORS);
    fleet.set_errors(9);
    fleet.set_field("two", "gauges", json!({"errors": 0}));
    fleet.run(3_000);
    fleet.take_over(0);
    fleet.heartbeats.remove("one");
    fleet.run(20_000);
    assert_eq!(fleet.paused_queues(), "a");
}

#[test]
fn windows_that_a_restore_emptied_release_nothing() {
    // A *flap* is an instance going down or ceasing to be ready. These windows of a service's
    // health are kept only in memory.
    let mut fleet = TestFleet::orders(&pause_rule(r#"windows["1m"].flaps > 0"#));
    fleet.set_field("two", "status", json!("down"));
    fleet.run(3_000);
    fleet.take_over(0);
    fleet.run(60_000);
    assert_eq!(fleet.paused_queues(), "a");
    fleet.run(4_000);
    assert_eq!(fleet.paused_queues(), "");
}

#[test]
fn a_dependency_is_not_up_until_both_its_probe_and_its_reporters_have_answered() {
    let rule = pause_rule(r#"dependencies.db.status == "down""#);
    let config = format!("[[dependency]]\nname = 'db'\ntcp = '127.0.0.1:81'\n{rule}");
    let db = json!({"dependency": "db"});
    for (reported, probed) in [("up", "down"), ("down", "up")] {
        let mut fleet = TestFleet::orders(&config);
        ["one", "two"]
            .iter()
            .for_each(|id| fleet.set_field(id, "dependencies", json!({"db": reported})));
        fleet.probe_repeatedly(&db, probed, 10);
        fleet.take_over(0);
        if probed == "up" {
            fleet.heartbeats.clear();
            fleet.probe_repeatedly(&db, probed, 20);
        } else {
            fleet.run(10_000);
        }
        assert_eq!(fleet.paused_queues(), "a");
    }
}

#[test]
fn a_pause_that_was_extended_during_an_absence_never_lapses() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause", "id": "p", "ttl": "1m"}));
    fleet.take_over(120_000);
    fleet.send_raw_at(
        START + 30_000,
        r#"{"command":"pause","service":"orders","id":"p","ttl":"1h"}"#,
    );
    fleet.run(10_000);
    assert!(fleet.controls.iter().all(|control| control["paused"] == true));
}

#[test]
fn a_pause_that_ran_out_during_an_absence_ends_on_return() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause", "queue": "a", "ttl": "1m"}));
    let stopped = json!([{"name": "a", "paused": true}]);
    ["one", "two"].iter().for_each(|id| fleet.set_field(id, "queues", stopped.clone()));
    fleet.run(500);
    fleet.take_over(120_000);
    fleet.run(500);
    assert_has(fleet.control(), json!({"command": "resume", "generation": 2}));
    assert_eq!(fleet.statuses("queue"), ["paused", "unknown"]);
}

#[test]
fn a_confirmation_outlives_a_restore() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause", "id": "p"}));
    fleet.take_over(1_000);
    ["one", "two"].iter().for_each(|id| fleet.set_field(id, "generation", json!(1)));
    assert_has(fleet.decision(), json!({"command": "applied", "overrideId": "p"}));
}

#[test]
fn a_restore_takes_the_last_value_of_each_key_and_tombstones_in_any_order() {
    let mut fleet = TestFleet::orders("");
    let before_pause = fleet.stored.clone();
    fleet.send_override(json!({"command": "pause"}));
    let restore = |tombstones: &[&str]| {
        let mut restored = Fleet::default();
        for (key, value) in before_pause.iter().chain(&fleet.stored) {
            restored.restore(key, Some(value)).unwrap();
        }
        tombstones.iter().for_each(|key| restored.restore(key, None).unwrap());
        restored.start(fleet.now);
        let services = restored.services();
        let is_paused = services.get("orders").map(|service| service.desired().pauses_service());
        (is_paused, services.instance_count())
    };
    let service = r#"{"service":"orders"}"#;
    let [one, two] = [r#"{"instance":["orders","one"]}"#, r#"{"instance":["orders","two"]}"#];
    assert_eq!(restore(&[]), (Some(true), 2));
    assert_eq!(restore(&[one]), (Some(true), 1));
    assert_eq!(restore(&[one, two, service]), (None, 0));
    assert_eq!(restore(&[service, one, two]), (None, 0));
}

#[test]
fn labels_stay_with_the_new_version_during_a_deploy_and_the_config_wins() {
    let mut fleet = TestFleet::new("[[service]]\nname = 'orders'\nlabels = { tier = 1 }");
    let team_after = |fleet: &mut TestFleet, instance: &str, team: &str| {
        fleet.run(100);
        fleet.register(json!({"instance": instance, "labels": {"team": team, "tier": true}}));
        assert_eq!(fleet.service().labels()["tier"], "1");
        fleet.service().labels()["team"].clone()
    };
    assert_eq!(team_after(&mut fleet, "old", "shop"), "shop");
    assert_eq!(team_after(&mut fleet, "new", "pay"), "pay");
    assert_eq!(team_after(&mut fleet, "old", "shop"), "pay");
    fleet.take_over(100);
    assert_eq!(team_after(&mut fleet, "old-2", "shop"), "pay");
    // The deploy is rolled back.
    fleet.heartbeat(json!({"instance": "new", "status": "stopping"}));
    assert_eq!(team_after(&mut fleet, "old", "shop"), "shop");
}
