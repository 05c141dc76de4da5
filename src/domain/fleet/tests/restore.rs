//! Weir's own trouble is not the fleet's.

use super::rig::*;

/// The two ways of being away: a new owner restores, or the same one is cut off.
const ABSENCES: [fn(&mut Rig, i64); 2] = [Rig::crash, Rig::cut_off];

fn pausing(when: &str) -> String {
    ERRORS.replace("\"gauges.errors.sum > 5\"", &format!("'{when}'"))
}

#[test]
fn a_long_absence_gives_no_command_and_marks_nothing_down() {
    for be_away in ABSENCES {
        let mut rig = Rig::orders(ERRORS);
        rig.errors(9);
        rig.order(json!({"command": "scale", "queue": "b", "consumers": 5}));
        rig.run(6_000);
        let seen =
            |rig: &Rig| (rig.controls.len(), rig.decisions.len(), rig.statuses("instance").len());
        let before = seen(&rig);
        be_away(&mut rig, 900_000);
        let beats = std::mem::take(&mut rig.beats);
        rig.run(20_000);
        rig.beats = beats;
        rig.run(15_000);
        assert_eq!(seen(&rig), before);
        has(rig.view(), json!({"status": "up", "windows": {"1m": {"flaps": 0}}}));
    }
}

#[test]
fn an_instance_that_died_meanwhile_is_down_after_the_grace() {
    for be_away in ABSENCES {
        let mut rig = Rig::orders("");
        rig.beats.remove("two");
        be_away(&mut rig, 60_000);
        rig.run(26_000);
        assert_eq!(rig.statuses("instance"), ["up", "up"]);
        rig.run(500);
        assert_eq!(rig.statuses("instance"), ["up", "up", "down"]);
    }
}

#[test]
fn a_registration_that_was_overtaken_changes_nothing_after_a_restore() {
    let mut rig = Rig::orders("");
    rig.run(2_000);
    rig.register(json!({"instance": "one", "version": "2"}));
    let sent = rig.now;
    rig.crash(0);
    rig.register_at(sent - 1, json!({"instance": "one", "version": "1"}));
    let details = &rig.service().membership().instances()["one"].record.details;
    assert_eq!(details.version.as_deref(), Some("2"));
}

#[test]
fn old_progress_judges_nobody_and_overrides_still_act() {
    let mut rig = Rig::orders(ERRORS);
    rig.errors(9);
    rig.now += 60_000;
    for step in 1..100 {
        rig.now += 10;
        rig.apply(START + step * TICK, [crate::domain::journal::Event::Watermark]);
    }
    rig.order(json!({"command": "pause", "queue": "b"}));
    assert_eq!((rig.stopped().as_str(), rig.statuses("service")), ("b", vec!["up"]));
}

#[test]
fn an_absence_does_not_count_towards_a_hold_or_a_try() {
    for be_away in ABSENCES {
        let mut rig = Rig::orders(&format!("{ERRORS}try_after = '30s'"));
        rig.errors(9);
        rig.run(3_000);
        rig.errors(0);
        rig.run(3_000);
        be_away(&mut rig, 60_000);
        rig.run(3_000);
        rig.errors(9);
        rig.run(20_000);
        assert_eq!(rig.controls.len(), 1);
    }
}

#[test]
fn a_sum_over_the_instances_heard_so_far_releases_nothing() {
    let mut rig = Rig::orders(ERRORS);
    rig.errors(9);
    rig.set("two", "gauges", json!({"errors": 0}));
    rig.run(3_000);
    rig.crash(0);
    rig.beats.remove("one");
    rig.run(20_000);
    assert_eq!(rig.stopped(), "a");
}

#[test]
fn windows_that_a_restore_emptied_release_nothing() {
    let mut rig = Rig::orders(&pausing(r#"windows["1m"].flaps > 0"#));
    rig.set("two", "status", json!("down"));
    rig.run(3_000);
    rig.crash(0);
    rig.run(60_000);
    assert_eq!(rig.stopped(), "a");
    rig.run(4_000);
    assert_eq!(rig.stopped(), "");
}

#[test]
fn a_dependency_is_not_up_until_both_its_probe_and_its_reporters_have_answered() {
    let rule = pausing(r#"dependencies.db.status == "down""#);
    let config = format!("[[dependency]]\nname = 'db'\ntcp = '127.0.0.1:81'\n{rule}");
    let db = json!({"dependency": "db"});
    for (reported, probed) in [("up", "down"), ("down", "up")] {
        let mut rig = Rig::orders(&config);
        ["one", "two"].iter().for_each(|id| rig.set(id, "dependencies", json!({"db": reported})));
        rig.probes(&db, probed, 10);
        rig.crash(0);
        if probed == "up" {
            rig.beats.clear();
            rig.probes(&db, probed, 20);
        } else {
            rig.run(10_000);
        }
        assert_eq!(rig.stopped(), "a");
    }
}

#[test]
fn a_pause_that_was_extended_during_an_absence_never_lapses() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "id": "p", "ttl": "1m"}));
    rig.crash(120_000);
    rig.send_at(START + 30_000, r#"{"command":"pause","service":"orders","id":"p","ttl":"1h"}"#);
    rig.run(10_000);
    assert!(rig.controls.iter().all(|control| control["paused"] == true));
}

#[test]
fn a_pause_that_ran_out_during_an_absence_ends_on_return() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "queue": "a", "ttl": "1m"}));
    let stopped = json!([{"name": "a", "paused": true}]);
    ["one", "two"].iter().for_each(|id| rig.set(id, "queues", stopped.clone()));
    rig.run(500);
    rig.crash(120_000);
    rig.run(500);
    has(rig.control(), json!({"command": "resume", "generation": 2}));
    assert_eq!(rig.statuses("queue"), ["paused", "unknown"]);
}

#[test]
fn a_confirmation_outlives_a_restore() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "id": "p"}));
    rig.crash(1_000);
    ["one", "two"].iter().for_each(|id| rig.set(id, "generation", json!(1)));
    has(rig.decision(), json!({"command": "applied", "overrideId": "p"}));
}
