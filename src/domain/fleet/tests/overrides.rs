//! Tests that each override command has its effect, and gets a decision as its answer.
//!
//! `TestFleet::orders` runs the service `orders`, with the queues `a` and `b` on the instances
//! `one` and `two`. `send_override` fills in that service if the request names none, and `send_raw`
//! does not. Its clock starts at `START`, `controls` has every control record so far, and
//! `paused_queues` joins the names, as in `"ab"`. Clearing `heartbeats` silences both instances,
//! which are `down` 15 s later.

use super::harness::*;

/// Returns a fleet in which the gauge `errors` has been high for long enough to fire `ERRORS`.
/// That is the config of the rule `errors`, which pauses queue `a`.
fn firing(config: &str) -> TestFleet {
    let mut fleet = TestFleet::orders(config);
    fleet.set_errors(9);
    fleet.run(3_000);
    fleet
}

#[test]
fn a_pause_gives_the_whole_desired_state_and_an_answer() {
    let mut fleet = TestFleet::orders("");
    let answer = fleet.send_override(json!({"command": "pause", "queue": "a", "ttl": "30m",
        "reason": "db upgrade", "by": "ops", "id": "chg-41"}));
    let end = START + 1_800_000;
    let queues = json!({
        "a": {"paused": true, "source": "override", "reason": "db upgrade", "expiresAt": end},
        "b": {"paused": false, "source": "default"}});
    let control = json!({"command": "pause", "service": "orders", "generation": 1,
        "issuedAt": START, "paused": false, "queues": queues});
    assert_eq!(fleet.controls, [control]);
    let expected = json!({"service": "orders", "queue": "a", "command": "pause",
        "source": "override", "reason": "db upgrade", "changed": true, "signals": {},
        "generation": 1, "overrideId": "chg-41", "by": "ops", "expiresAt": end, "at": START});
    assert_eq!(answer, expected);
}

#[test]
fn a_pattern_is_refused_unless_a_service_has_that_name() {
    let mut fleet = TestFleet::orders("[[service]]\nname = 'why?'");
    for (command, service) in [("pause", "ord*"), ("freeze", "order?"), ("resume", "*")] {
        let answer = fleet.send_override(json!({"command": command, "service": service}));
        assert_eq!(answer, Value::Null);
        assert!(fleet.rejected.pop().unwrap().contains("the name of one service"));
    }
    assert!(fleet.decisions_of("alert").is_empty());
    assert!(!fleet.stored.keys().any(|key| key.contains("ord*")));
    let answer = fleet.send_override(json!({"command": "pause", "service": "why?"}));
    assert_has(&answer, json!({"command": "pause", "service": "why?"}));
}

#[test]
fn a_pause_ends_with_its_ttl_by_the_clock_alone() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause", "ttl": "90s", "id": "p"}));
    fleet.advance_without_input(89_999);
    assert_eq!(fleet.paused_queues(), "ab");
    fleet.advance_without_input(1);
    assert_has(fleet.control(), json!({"command": "resume", "paused": false, "generation": 2}));
    let reason = "the pause expired after 1m 30s";
    assert_has(fleet.decision(), json!({"command": "resume", "overrideId": "p", "reason": reason}));
}

#[test]
fn a_short_pause_does_not_end_a_long_one() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause", "by": "ann"}));
    let answer = fleet.send_override(json!({"command": "pause", "by": "bob", "ttl": "1s"}));
    assert_reason(&answer, "no effect for now: already paused");
    fleet.run(2_000);
    assert_reason(fleet.decision(), "no effect: still paused by an override on the whole service");
    assert_eq!(fleet.controls.len(), 1);
}

#[test]
fn the_same_pause_sent_again_takes_the_new_ttl() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause", "id": "p", "ttl": "1h"}));
    fleet.send_override(json!({"command": "pause", "id": "p", "ttl": "1s"}));
    fleet.run(1_000);
    assert_eq!(fleet.paused_queues(), "");
}

#[test]
fn resume_ends_the_pauses_at_or_under_its_target() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause"}));
    fleet.send_override(json!({"command": "pause", "queue": "b"}));
    let answer = fleet.send_override(json!({"command": "resume", "queue": "a"}));
    assert_reason(&answer, "no effect: still paused by an override on the whole service");
    assert_has(&fleet.send_override(json!({"command": "resume"})), json!({"changed": true}));
    assert_eq!(fleet.paused_queues(), "");
    assert_reason(&fleet.send_override(json!({"command": "resume"})), "no effect: not paused");
}

#[test]
fn an_answer_is_incomplete_only_if_the_override_falls_short() {
    let mut fleet = TestFleet::orders("");
    for (request, is_incomplete) in [
        (json!({"command": "resume"}), false),
        (json!({"command": "pause"}), false),
        (json!({"command": "pause", "reason": "\"x\" is unknown"}), false),
        (json!({"command": "scale", "queue": "a", "consumers": 2}), false),
        (json!({"command": "resume", "queue": "a"}), true),
        (json!({"command": "resume", "pauseId": "z"}), true),
        (json!({"command": "pause", "queue": "x"}), true),
        (json!({"command": "forget"}), true),
    ] {
        let answer = fleet.send_override(request);
        assert_eq!(answer["incomplete"] == true, is_incomplete, "{answer}");
    }
}

#[test]
fn resume_with_a_pause_id_ends_only_that_pause() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause", "queue": "a", "id": "x"}));
    fleet.send_override(json!({"command": "pause", "queue": "b", "id": "y"}));
    assert_reason(
        &fleet.send_override(json!({"command": "resume", "pauseId": "z"})),
        "no pause there has the id",
    );
    let answer = fleet.send_override(json!({"command": "resume", "pauseId": "x"}));
    assert_reason(&answer, "ordered; still paused by an override on queue b");
    assert_eq!(fleet.paused_queues(), "b");
}

#[test]
fn only_a_forced_resume_beats_a_rule_and_only_for_its_ttl() {
    let mut fleet = firing(ERRORS);
    assert_reason(
        &fleet.send_override(json!({"command": "resume"})),
        "no effect: still paused by rule errors",
    );
    fleet.send_override(json!({"command": "resume", "force": true, "ttl": "5s"}));
    fleet.run(4_500);
    assert_eq!(fleet.paused_queues(), "");
    fleet.run(500);
    assert_eq!(fleet.paused_queues(), "a");
    assert_reason(
        fleet.decision(),
        "the forced resume expired after 5s; paused again by rule errors",
    );
}

#[test]
fn a_manual_pause_beats_a_forced_resume() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "resume", "force": true, "ttl": "1h"}));
    fleet.send_override(json!({"command": "pause", "queue": "b"}));
    assert_eq!(fleet.paused_queues(), "b");
}

#[test]
fn forcing_one_queue_keeps_the_others_paused_even_those_that_come_later() {
    let mut fleet = firing(&ERRORS.replace("queue = \"a\"", ""));
    fleet.send_override(json!({"command": "resume", "queue": "a", "force": true, "ttl": "1h"}));
    assert_eq!(fleet.paused_queues(), "b");
    fleet.set_field("one", "queues", json!([{"name": "c"}]));
    assert_has(
        fleet.control(),
        json!({"queues": {"c": {"paused": true, "source": "rule:errors"}}}),
    );
}

#[test]
fn forcing_a_mistyped_queue_lifts_no_pause() {
    let mut fleet = firing(&ERRORS.replace("queue = \"a\"", ""));
    fleet.send_override(json!({"command": "resume", "queue": "aa", "force": true, "ttl": "1h"}));
    assert_has(fleet.control(), json!({"paused": true}));
}

#[test]
fn scale_lifts_no_pause_and_resume_ends_no_scale() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause", "queue": "a"}));
    assert_reason(
        &fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 8})),
        "still paused",
    );
    assert_eq!(fleet.paused_queues(), "a");
    fleet.send_override(json!({"command": "resume"}));
    assert_has(fleet.control(), json!({"queues": {"a": {"paused": false, "consumers": 8}}}));
}

#[test]
fn clear_drops_every_override_of_its_target() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 8}));
    fleet.send_override(json!({"command": "pause", "queue": "b"}));
    fleet.send_override(json!({"command": "clear", "queue": "a"}));
    assert_has(
        fleet.control(),
        json!({"queues": {"a": {"consumers": null}, "b": {"paused": true}}}),
    );
    fleet.send_override(json!({"command": "clear"}));
    fleet.send_override(json!({"command": "freeze"}));
    assert_has(&fleet.send_override(json!({"command": "clear"})), json!({"changed": true}));
    assert_has(fleet.view(), json!({"overrides": []}));
    assert_reason(
        &fleet.send_override(json!({"command": "clear"})),
        "no override stands there; no effect",
    );
}

#[test]
fn forget_removes_a_service_only_once_no_instance_is_live() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause"}));
    assert_reason(
        &fleet.send_override(json!({"command": "forget"})),
        "no effect: it has 2 live instances",
    );
    fleet.heartbeats.clear();
    fleet.run(16_000);
    assert_has(&fleet.send_override(json!({"command": "forget"})), json!({"changed": true}));
    assert!(fleet.controls.last().unwrap().is_null() && fleet.view().is_null());
    // Nothing is left on the topic that stores the fleet's state.
    assert_eq!(fleet.stored.len(), 0);
}

#[test]
fn a_forgotten_queue_returns_with_an_instance_that_runs_it() {
    let mut fleet = TestFleet::orders("");
    fleet.heartbeats.clear();
    fleet.run(16_000);
    fleet.send_override(json!({"command": "forget", "queue": "a"}));
    assert_has(&fleet.view()["queues"][0], json!({"name": "b"}));
    fleet.start_instance("one");
    assert_has(&fleet.view()["queues"][0], json!({"name": "a"}));
}

#[test]
fn what_the_config_file_lists_is_not_forgotten() {
    let mut fleet = TestFleet::new("[[service]]\nname = 'orders'\nqueues = [{ name = 'a' }]");
    assert_reason(&fleet.send_override(json!({"command": "forget"})), "the config file lists it");
    assert_reason(
        &fleet.send_override(json!({"command": "forget", "queue": "a"})),
        "the config file lists it",
    );
}

#[test]
fn an_unknown_name_is_kept_and_answered_with_the_nearest() {
    let mut fleet = TestFleet::orders(ERRORS);
    let kept = "), so the override is kept for when it appears";
    for (request, nearest) in [
        (json!({"command": "pause", "service": "ordres"}), "orders"),
        (json!({"command": "pause", "service": "orders", "queue": "bb"}), "b"),
        (json!({"command": "disable-rule", "rule": "erors"}), "errors"),
    ] {
        assert_reason(
            &fleet.send_raw(request),
            &format!("is unknown (the nearest known is {nearest:?}{kept}"),
        );
    }
    assert_has(&fleet.controls[0], json!({"service": "ordres", "paused": true}));
    assert_reason(
        &fleet.send_override(json!({"command": "resume", "service": "odrers"})),
        "\"orders\"); no effect",
    );
    assert!(!fleet.views.contains_key("odrers"));
}

#[test]
fn a_service_that_only_an_override_named_is_removed_some_time_after_it_ends() {
    let mut fleet = TestFleet::new("[fleet]\nexpire_after = '5s'");
    fleet.send_override(json!({"command": "pause", "ttl": "10s"}));
    fleet.run(14_500);
    assert_has(fleet.view(), json!({"status": "unknown"}));
    fleet.run(500);
    assert!(fleet.view().is_null() && fleet.control().is_null());
}

#[test]
fn an_override_whose_time_ran_out_on_the_way_is_never_in_force() {
    let mut fleet = firing(ERRORS);
    for request in [
        r#"{"command":"pause","service":"orders","ttl":"1m"}"#,
        r#"{"command":"resume","service":"orders","force":true,"ttl":"1m"}"#,
        r#"{"command":"scale","service":"orders","consumers":0,"ttl":"1m"}"#,
        r#"{"command":"disable-rule","rule":"errors","ttl":"1m"}"#,
    ] {
        let answer = fleet.send_raw_at(fleet.now - 60_000, request);
        assert_reason(&answer, "its time ran out before Weir read it");
        assert_has(&answer, json!({"changed": false}));
    }
    assert_eq!(fleet.controls.len(), 1);
}

#[test]
fn ending_what_is_not_in_force_says_so() {
    let mut fleet = TestFleet::orders(ERRORS);
    assert_reason(
        &fleet.send_raw(json!({"command": "unfreeze"})),
        "no effect: the fleet is not frozen",
    );
    assert_reason(
        &fleet.send_raw(json!({"command": "enable-rule", "rule": "errors"})),
        "is not disabled",
    );
    assert_reason(&fleet.send_override(json!({"command": "unfreeze"})), "no freeze of its own");
}

#[test]
fn unfreeze_names_the_freeze_that_remains() {
    let mut fleet = TestFleet::orders("");
    fleet.send_raw(json!({"command": "freeze"}));
    fleet.send_override(json!({"command": "freeze"}));
    assert_reason(
        &fleet.send_override(json!({"command": "unfreeze"})),
        "the whole fleet is still frozen",
    );
    fleet.send_override(json!({"command": "freeze"}));
    assert_reason(
        &fleet.send_raw(json!({"command": "unfreeze"})),
        "own freezes, such as \"orders\"",
    );
}

#[test]
fn a_direct_resume_is_forced_only_if_a_rule_would_stop_the_service_again() {
    let direct = || json!({"command": "resume", "direct": true});
    let mut quiet = TestFleet::orders(ERRORS);
    quiet.send_override(json!({"command": "pause"}));
    quiet.send_override(json!({"command": "scale", "queue": "b", "consumers": 0}));
    assert!(quiet.send_override(direct())["expiresAt"].is_null());
    assert_eq!(quiet.paused_queues(), "");
    assert!(quiet.control()["queues"]["b"]["consumers"].is_null());
    // The topic may end with the sender's record, so Weir writes its own even if nothing changed.
    let count = quiet.controls.len();
    quiet.send_override(direct());
    assert_eq!(quiet.controls.len(), count + 1);

    let mut fleet = firing(ERRORS);
    fleet.send_override(json!({"command": "pause"}));
    assert!(fleet.send_override(direct())["expiresAt"].is_i64());
    assert_eq!(fleet.paused_queues(), "");
    fleet.advance_without_input(1_800_000);
    assert_eq!(fleet.paused_queues(), "a");
}
