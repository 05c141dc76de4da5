//! Tests of how rules and policies fire and release over time.
//!
//! A *try* interrupts a rule's pause and lets one consumer run. A *wish* is what a rule asks for,
//! and a *policy* is a rule written in Rust.
//!
//! The service `orders` has the instances `one` and `two`, and the queues `a` and `b`. The rule
//! `ERRORS` pauses `a` when `gauges.errors.sum > 5`, with `for = "2s"` and `hold = "4s"`.
//! `set_errors(())` leaves that gauge without data. `send_override` addresses `orders`, and
//! `send_raw` sends an override as it is.

use std::sync::Arc;

use super::harness::*;
use crate::domain::fleet::policy::{Advice, Policy, Signals, Wish};
use crate::domain::journal::Event;
use crate::events::RuleName;

/// Returns a fleet in which the gauge `errors` has been high for long enough to fire `ERRORS`.
fn firing(config: &str) -> TestFleet {
    let mut fleet = TestFleet::orders(config);
    fleet.set_errors(9);
    fleet.run(2_500);
    fleet
}

/// Returns the rule `ERRORS` under another name, and with a scale in place of its pause.
fn scale_rule(name: &str, consumers: u32) -> String {
    let action = format!("\"scale\"\nconsumers = {consumers}");
    ERRORS.replace("\"errors\"", &format!("{name:?}")).replace("\"pause\"", &action)
}

#[test]
fn a_rule_fires_after_for_and_releases_after_hold() {
    let mut fleet = TestFleet::orders(ERRORS);
    fleet.set_errors(9);
    fleet.run(2_000);
    assert_has(&fleet.view()["rules"][0], json!({"state": "pending"}));
    assert_eq!(fleet.paused_queues(), "");
    fleet.run(500);
    let signals = json!({"gauges.errors.sum": 9});
    assert_has(
        fleet.decision(),
        json!({"command": "pause", "source": "rule:errors", "signals": signals}),
    );
    fleet.set_errors(0);
    fleet.run(4_000);
    assert_eq!(fleet.paused_queues(), "a");
    fleet.run(500);
    assert_eq!(fleet.paused_queues(), "");
    assert_reason(fleet.decision(), "no longer true: gauges.errors.sum > 5");
}

#[test]
fn a_blip_or_a_lapse_of_data_starts_the_wait_again() {
    let mut fleet = TestFleet::orders(ERRORS);
    for interruption in [Some(0), None, Some(0)] {
        fleet.set_errors(9);
        fleet.run(2_000);
        fleet.set_errors(interruption);
        fleet.run(500);
    }
    assert_eq!(fleet.controls.len(), 0);
}

#[test]
fn no_data_never_releases() {
    let mut fleet = firing(ERRORS);
    fleet.set_errors(());
    fleet.run(60_000);
    assert_eq!(fleet.paused_queues(), "a");
    // `holds` is whether the condition is true.
    assert_has(&fleet.view()["rules"][0], json!({"state": "firing", "holds": null}));
}

#[test]
fn a_rule_without_data_tries_one_consumer_whatever_the_scale_and_then_pauses_again() {
    let mut fleet = firing(&format!("{ERRORS}try_after = '10s'\ntry_for = '3s'"));
    fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 8}));
    fleet.set_errors(());
    fleet.run(10_000);
    let one = json!({"paused": false, "consumers": 1, "instances": {"one": 1, "two": 0}});
    assert_has(&fleet.control()["queues"]["a"], one);
    fleet.run(3_000);
    assert_has(&fleet.control()["queues"]["a"], json!({"paused": true, "consumers": 8}));
    assert_reason(fleet.decision(), "the try did not clear it");
}

#[test]
fn a_try_that_goes_well_lasts_until_the_release() {
    let mut fleet = firing(&format!("{ERRORS}try_after = '10s'\ntry_for = '3s'"));
    fleet.run(10_000);
    fleet.set_errors(0);
    fleet.run(4_500);
    assert_eq!(fleet.controls.len(), 3);
    assert_has(&fleet.control()["queues"]["a"], json!({"paused": false, "consumers": null}));
}

#[test]
fn each_long_pause_with_no_planned_end_raises_one_alert() {
    let mut fleet = firing(&format!("[fleet]\nlong_pause = '10s'\n{ERRORS}"));
    fleet.send_override(json!({"command": "pause", "id": "open"}));
    fleet.send_override(json!({"command": "pause", "id": "planned", "ttl": "1h"}));
    fleet.run(9_500);
    assert!(fleet.decisions_of("alert").is_empty());
    fleet.run(500);
    fleet.take_over(0);
    fleet.run(20_000);
    let [manual, rule] = fleet.decisions_of("alert")[..] else { panic!("{:?}", fleet.decisions) };
    assert_has(manual, json!({"overrideId": "open", "reason": "paused for more than 10s"}));
    assert_has(rule, json!({"source": "rule:errors", "queue": "a"}));
}

#[test]
fn an_alert_rule_commands_nothing() {
    let mut fleet = firing(&ERRORS.replace("\"pause\"", "\"alert\""));
    fleet.set_errors(0);
    fleet.run(5_000);
    assert_eq!([fleet.decisions_of("alert").len(), fleet.decisions_of("resolve").len()], [1, 1]);
    assert_eq!(fleet.controls.len(), 0);
}

#[test]
fn the_lowest_wish_wins_and_a_manual_scale_beats_all() {
    let mut fleet = firing(&(scale_rule("few", 2) + &scale_rule("many", 8)));
    assert_has(&fleet.control()["queues"]["a"], json!({"consumers": 2, "source": "rule:few"}));
    assert_reason(fleet.decision(), "no effect: scaled to 2 by rule few");
    fleet.send_override(json!({"command": "scale", "consumers": 5}));
    assert_has(&fleet.control()["queues"]["a"], json!({"consumers": 5, "source": "override"}));
}

#[test]
fn a_freeze_keeps_rules_in_their_state_while_overrides_act() {
    for freeze in [json!({"command": "freeze"}), json!({"command": "freeze", "service": "orders"})]
    {
        let mut fleet = firing(ERRORS);
        let mut request = freeze;
        request["ttl"] = json!("20s");
        fleet.send_raw(request);
        fleet.set_errors(0);
        fleet.send_override(json!({"command": "pause", "queue": "b"}));
        fleet.run(20_000);
        assert_eq!(fleet.paused_queues(), "ab");
        assert_has(fleet.decision(), json!({"command": "unfreeze", "changed": true}));
        fleet.run(4_500);
        assert_eq!(fleet.paused_queues(), "b");
    }
}

#[test]
fn a_disabled_rule_releases_at_once_and_fires_again_when_enabled() {
    let mut fleet = firing(ERRORS);
    fleet.send_raw(json!({"command": "disable-rule", "rule": "errors"}));
    assert_reason(fleet.decision(), "the rule was disabled");
    fleet.run(10_000);
    assert_eq!(fleet.paused_queues(), "");
    fleet.send_raw(json!({"command": "enable-rule", "rule": "errors"}));
    fleet.run(2_500);
    assert_eq!(fleet.paused_queues(), "a");
}

#[test]
fn a_removed_rule_releases_and_leaves_nothing_behind() {
    let mut fleet = firing(&format!("{ERRORS}{}", scale_rule("idle", 2).replace("> 5", "> 50")));
    fleet.configure("");
    fleet.run(500);
    assert_eq!(fleet.paused_queues(), "");
    assert_reason(fleet.decision(), "the rule was removed");
    assert!(fleet.service().rules().matches().is_empty());
}

#[test]
fn an_edited_action_takes_over_only_when_the_condition_is_known_to_be_true() {
    let mut fleet = firing(ERRORS);
    fleet.set_errors(());
    fleet.configure(&scale_rule("errors", 3));
    fleet.run(5_000);
    assert_eq!(fleet.controls.len(), 1);
    fleet.set_errors(9);
    fleet.run(500);
    assert_has(&fleet.control()["queues"]["a"], json!({"paused": false, "consumers": 3}));
}

#[test]
fn a_reload_restarts_the_wait_of_edited_rules_only() {
    for (edit, stopped) in [("> 5", "a"), ("> 6", "")] {
        let mut fleet = TestFleet::orders(ERRORS);
        fleet.set_errors(9);
        fleet.run(2_000);
        fleet.configure(&format!("[fleet]\nsettle = '1s'\n{}", ERRORS.replace("> 5", edit)));
        fleet.run(500);
        assert_eq!(fleet.paused_queues(), stopped);
    }
}

#[test]
fn a_rule_on_a_mistyped_queue_says_so() {
    let fleet = firing(&ERRORS.replace("\"a\"", "\"aa\""));
    assert_reason(fleet.decision(), "no instance has named this queue");
}

#[test]
fn a_rule_reads_the_lag_of_another_service() {
    let when = "services.billing.queues.bills.lag >= 70";
    let mut fleet = TestFleet::orders(&ERRORS.replace("gauges.errors.sum > 5", when));
    let queues = json!([{"name": "bills", "group": "g", "topics": ["t"]}]);
    fleet.register(json!({"service": "billing", "instance": "b", "queues": queues}));
    // Partition `p` has the committed offset `c`, start `s` and end `e`.
    let topics = json!([{"topic": "t", "partitions": [{"p": 0, "c": 30, "s": 0, "e": 100}]}]);
    let sample =
        json!({"at": fleet.now, "groups": [{"group": "g", "members": 1, "topics": topics}]});
    fleet.apply(fleet.now, [Event::Lag(serde_json::from_value(sample).unwrap())]);
    fleet.run(2_500);
    assert_eq!(fleet.paused_queues(), "a");
    assert_has(fleet.decision(), json!({"signals": {"services.billing.queues.bills.lag": 70}}));
}

/// A policy that pauses queue `a`, and scales to the value of the gauge `errors`. It panics at 13.
struct Follow;

impl Policy for Follow {
    fn name(&self) -> RuleName {
        "follow".parse().unwrap()
    }

    fn decide(&self, signals: &Signals<'_>) -> Advice {
        let pause = Wish::pause().on(&"a".parse().unwrap());
        match signals.gauge("errors").map(|gauge| gauge.sum as u32) {
            None => Advice::Keep,
            Some(0) => Advice::Release,
            Some(13) => panic!("a fault in the policy"),
            Some(n) => Advice::Want(vec![pause, Wish::scale(n), Wish::scale(1)], "why".into()),
        }
    }
}

#[test]
fn overrides_of_unknown_rules_do_not_keep_a_policy_from_being_disabled() {
    let mut fleet = TestFleet::with_policies("", vec![Arc::new(Follow)]);
    // This is one more than `MAX_OVERRIDES`, so the last is rejected.
    for rule in 0..=200 {
        fleet.send_raw(json!({"command": "disable-rule", "rule": rule}));
    }
    let answer = fleet.send_raw(json!({"command": "disable-rule", "rule": "follow"}));
    assert_has(&answer, json!({"changed": true}));
    assert_eq!(fleet.rejected.len(), 1);
}

#[test]
fn a_policy_counts_as_a_rule_and_its_panic_changes_nothing() {
    let mut fleet = TestFleet::with_policies("[fleet]\nlong_pause = '2s'", vec![Arc::new(Follow)]);
    fleet.start_instance("one");
    for (gauge, total) in [(Some(4), 4), (Some(13), 4), (None, 4), (Some(6), 6), (Some(7), 7)] {
        fleet.set_errors(gauge);
        fleet.run(500);
        assert_has(
            &fleet.control()["queues"]["b"],
            json!({"consumers": total, "source": "rule:follow"}),
        );
    }
    fleet.run(500);
    assert_eq!((fleet.controls.len(), fleet.decisions_of("alert").len()), (3, 1));
    fleet.set_errors(0);
    fleet.run(500);
    assert_eq!(fleet.paused_queues(), "");
    fleet.send_raw(json!({"command": "disable-rule", "rule": "follow"}));
    fleet.set_errors(4);
    fleet.run(500);
    assert_eq!(fleet.paused_queues(), "");
}
