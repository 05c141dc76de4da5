//! Each command, and its answer.

use super::rig::*;

fn firing(config: &str) -> Rig {
    let mut rig = Rig::orders(config);
    rig.errors(9);
    rig.run(3_000);
    rig
}

#[test]
fn a_pause_gives_the_whole_desired_state_and_an_answer() {
    let mut rig = Rig::orders("");
    let answer = rig.order(json!({"command": "pause", "queue": "a", "ttl": "30m",
        "reason": "db upgrade", "by": "ops", "id": "chg-41"}));
    let end = START + 1_800_000;
    let queues = json!({
        "a": {"paused": true, "source": "override", "reason": "db upgrade", "expiresAt": end},
        "b": {"paused": false, "source": "default"}});
    let control = json!({"command": "pause", "service": "orders", "generation": 1,
        "issuedAt": START, "paused": false, "queues": queues});
    assert_eq!(rig.controls, [control]);
    let expected = json!({"service": "orders", "queue": "a", "command": "pause",
        "source": "override", "reason": "db upgrade", "changed": true, "signals": {},
        "generation": 1, "overrideId": "chg-41", "by": "ops", "expiresAt": end, "at": START});
    assert_eq!(answer, expected);
}

#[test]
fn a_pause_ends_with_its_ttl_by_the_clock_alone() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "ttl": "90s", "id": "p"}));
    rig.cut_off(89_999);
    assert_eq!(rig.stopped(), "ab");
    rig.cut_off(1);
    has(rig.control(), json!({"command": "resume", "paused": false, "generation": 2}));
    let reason = "the pause expired after 1m 30s";
    has(rig.decision(), json!({"command": "resume", "overrideId": "p", "reason": reason}));
}

#[test]
fn a_short_pause_does_not_end_a_long_one() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "by": "ann"}));
    let answer = rig.order(json!({"command": "pause", "by": "bob", "ttl": "1s"}));
    says(&answer, "no effect for now: already paused");
    rig.run(2_000);
    says(rig.decision(), "no effect: still paused by an override on the whole service");
    assert_eq!(rig.controls.len(), 1);
}

#[test]
fn the_same_pause_sent_again_takes_the_new_ttl() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "id": "p", "ttl": "1h"}));
    rig.order(json!({"command": "pause", "id": "p", "ttl": "1s"}));
    rig.run(1_000);
    assert_eq!(rig.stopped(), "");
}

#[test]
fn resume_ends_the_pauses_at_or_under_its_target() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause"}));
    rig.order(json!({"command": "pause", "queue": "b"}));
    let answer = rig.order(json!({"command": "resume", "queue": "a"}));
    says(&answer, "no effect: still paused by an override on the whole service");
    has(&rig.order(json!({"command": "resume"})), json!({"changed": true}));
    assert_eq!(rig.stopped(), "");
    says(&rig.order(json!({"command": "resume"})), "no effect: not paused");
}

#[test]
fn resume_with_a_pause_id_ends_only_that_pause() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "queue": "a", "id": "x"}));
    rig.order(json!({"command": "pause", "queue": "b", "id": "y"}));
    says(&rig.order(json!({"command": "resume", "pauseId": "z"})), "no pause there has the id");
    let answer = rig.order(json!({"command": "resume", "pauseId": "x"}));
    says(&answer, "ordered; still paused by an override on queue b");
    assert_eq!(rig.stopped(), "b");
}

#[test]
fn only_a_forced_resume_beats_a_rule_and_only_for_its_ttl() {
    let mut rig = firing(ERRORS);
    says(&rig.order(json!({"command": "resume"})), "no effect: still paused by rule errors");
    rig.order(json!({"command": "resume", "force": true, "ttl": "5s"}));
    rig.run(4_500);
    assert_eq!(rig.stopped(), "");
    rig.run(500);
    assert_eq!(rig.stopped(), "a");
    says(rig.decision(), "the forced resume expired after 5s; paused again by rule errors");
}

#[test]
fn a_manual_pause_beats_a_forced_resume() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "resume", "force": true, "ttl": "1h"}));
    rig.order(json!({"command": "pause", "queue": "b"}));
    assert_eq!(rig.stopped(), "b");
}

#[test]
fn forcing_one_queue_keeps_the_others_paused_even_those_that_come_later() {
    let mut rig = firing(&ERRORS.replace("queue = \"a\"", ""));
    rig.order(json!({"command": "resume", "queue": "a", "force": true, "ttl": "1h"}));
    assert_eq!(rig.stopped(), "b");
    rig.set("one", "queues", json!([{"name": "c"}]));
    has(rig.control(), json!({"queues": {"c": {"paused": true, "source": "rule:errors"}}}));
}

#[test]
fn forcing_a_mistyped_queue_lifts_no_pause() {
    let mut rig = firing(&ERRORS.replace("queue = \"a\"", ""));
    rig.order(json!({"command": "resume", "queue": "aa", "force": true, "ttl": "1h"}));
    has(rig.control(), json!({"paused": true}));
}

#[test]
fn scale_lifts_no_pause_and_resume_ends_no_scale() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause", "queue": "a"}));
    says(&rig.order(json!({"command": "scale", "queue": "a", "consumers": 8})), "still paused");
    assert_eq!(rig.stopped(), "a");
    rig.order(json!({"command": "resume"}));
    has(rig.control(), json!({"queues": {"a": {"paused": false, "consumers": 8}}}));
}

#[test]
fn clear_drops_every_override_of_its_target() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 8}));
    rig.order(json!({"command": "pause", "queue": "b"}));
    rig.order(json!({"command": "clear", "queue": "a"}));
    has(rig.control(), json!({"queues": {"a": {"consumers": null}, "b": {"paused": true}}}));
    rig.order(json!({"command": "clear"}));
    rig.order(json!({"command": "freeze"}));
    has(&rig.order(json!({"command": "clear"})), json!({"changed": true}));
    has(rig.view(), json!({"overrides": []}));
    says(&rig.order(json!({"command": "clear"})), "no override stands there; no effect");
}

#[test]
fn forget_removes_a_service_only_once_no_instance_is_live() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause"}));
    says(&rig.order(json!({"command": "forget"})), "no effect: it has 2 live instances");
    rig.beats.clear();
    rig.run(16_000);
    has(&rig.order(json!({"command": "forget"})), json!({"changed": true}));
    assert!(rig.controls.last().unwrap().is_null() && rig.view().is_null());
    assert_eq!(rig.stored.len(), 0);
}

#[test]
fn a_forgotten_queue_returns_with_an_instance_that_runs_it() {
    let mut rig = Rig::orders("");
    rig.beats.clear();
    rig.run(16_000);
    rig.order(json!({"command": "forget", "queue": "a"}));
    has(&rig.view()["queues"][0], json!({"name": "b"}));
    rig.launch("one");
    has(&rig.view()["queues"][0], json!({"name": "a"}));
}

#[test]
fn what_the_config_file_lists_is_not_forgotten() {
    let mut rig = Rig::new("[[service]]\nname = 'orders'\nqueues = [{ name = 'a' }]");
    says(&rig.order(json!({"command": "forget"})), "the config file lists it");
    says(&rig.order(json!({"command": "forget", "queue": "a"})), "the config file lists it");
}

#[test]
fn an_unknown_name_is_kept_and_answered_with_the_nearest() {
    let mut rig = Rig::orders(ERRORS);
    let kept = "), so the override is kept for when it appears";
    for (order, nearest) in [
        (json!({"command": "pause", "service": "ordres"}), "orders"),
        (json!({"command": "pause", "service": "orders", "queue": "bb"}), "b"),
        (json!({"command": "disable-rule", "rule": "erors"}), "errors"),
    ] {
        says(&rig.send(order), &format!("is unknown (the nearest known is {nearest:?}{kept}"));
    }
    has(&rig.controls[0], json!({"service": "ordres", "paused": true}));
    says(&rig.order(json!({"command": "resume", "service": "odrers"})), "\"orders\"); no effect");
    assert!(!rig.views.contains_key("odrers"));
}

#[test]
fn a_service_that_only_an_override_named_goes_some_time_after_it() {
    let mut rig = Rig::new("[fleet]\nexpire_after = '5s'");
    rig.order(json!({"command": "pause", "ttl": "10s"}));
    rig.run(14_500);
    has(rig.view(), json!({"status": "unknown"}));
    rig.run(500);
    assert!(rig.view().is_null() && rig.control().is_null());
}

#[test]
fn an_override_whose_time_ran_out_on_the_way_is_never_in_force() {
    let mut rig = firing(ERRORS);
    for order in [
        r#"{"command":"pause","service":"orders","ttl":"1m"}"#,
        r#"{"command":"resume","service":"orders","force":true,"ttl":"1m"}"#,
        r#"{"command":"scale","service":"orders","consumers":0,"ttl":"1m"}"#,
        r#"{"command":"disable-rule","rule":"errors","ttl":"1m"}"#,
    ] {
        let answer = rig.send_at(rig.now - 60_000, order);
        says(&answer, "its time ran out before Weir read it");
        has(&answer, json!({"changed": false}));
    }
    assert_eq!(rig.controls.len(), 1);
}

#[test]
fn ending_what_does_not_stand_says_so() {
    let mut rig = Rig::orders(ERRORS);
    says(&rig.send(json!({"command": "unfreeze"})), "no effect: the fleet is not frozen");
    says(&rig.send(json!({"command": "enable-rule", "rule": "errors"})), "is not disabled");
    says(&rig.order(json!({"command": "unfreeze"})), "no freeze of its own");
}

#[test]
fn unfreeze_names_the_freeze_that_remains() {
    let mut rig = Rig::orders("");
    rig.send(json!({"command": "freeze"}));
    rig.order(json!({"command": "freeze"}));
    says(&rig.order(json!({"command": "unfreeze"})), "the whole fleet is still frozen");
    rig.order(json!({"command": "freeze"}));
    says(&rig.send(json!({"command": "unfreeze"})), "own freezes, such as \"orders\"");
}
