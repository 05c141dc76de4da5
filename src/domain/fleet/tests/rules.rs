//! Rules and policies over time.

use std::sync::Arc;

use super::rig::*;
use crate::domain::fleet::policy::{Advice, Policy, Signals, Wish};
use crate::domain::journal::Event;
use crate::events::RuleName;

fn firing(config: &str) -> Rig {
    let mut rig = Rig::orders(config);
    rig.errors(9);
    rig.run(2_500);
    rig
}

fn scaling(name: &str, consumers: u32) -> String {
    let action = format!("\"scale\"\nconsumers = {consumers}");
    ERRORS.replace("\"errors\"", &format!("{name:?}")).replace("\"pause\"", &action)
}

#[test]
fn a_rule_fires_after_for_and_lets_go_after_hold() {
    let mut rig = Rig::orders(ERRORS);
    rig.errors(9);
    rig.run(2_000);
    has(&rig.view()["rules"][0], json!({"state": "pending"}));
    assert_eq!(rig.stopped(), "");
    rig.run(500);
    let signals = json!({"gauges.errors.sum": 9});
    has(rig.decision(), json!({"command": "pause", "source": "rule:errors", "signals": signals}));
    rig.errors(0);
    rig.run(4_000);
    assert_eq!(rig.stopped(), "a");
    rig.run(500);
    assert_eq!(rig.stopped(), "");
    says(rig.decision(), "no longer true: gauges.errors.sum > 5");
}

#[test]
fn a_blip_or_a_lapse_of_data_starts_the_wait_again() {
    let mut rig = Rig::orders(ERRORS);
    for interruption in [Some(0), None, Some(0)] {
        rig.errors(9);
        rig.run(2_000);
        rig.errors(interruption);
        rig.run(500);
    }
    assert_eq!(rig.controls.len(), 0);
}

#[test]
fn no_data_never_releases() {
    let mut rig = firing(ERRORS);
    rig.errors(());
    rig.run(60_000);
    assert_eq!(rig.stopped(), "a");
    has(&rig.view()["rules"][0], json!({"state": "firing", "holds": null}));
}

#[test]
fn a_starved_rule_tries_one_consumer_whatever_the_scale_and_then_pauses_again() {
    let mut rig = firing(&format!("{ERRORS}try_after = '10s'\ntry_for = '3s'"));
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 8}));
    rig.errors(());
    rig.run(10_000);
    let one = json!({"paused": false, "consumers": 1, "instances": {"one": 1, "two": 0}});
    has(&rig.control()["queues"]["a"], one);
    rig.run(3_000);
    has(&rig.control()["queues"]["a"], json!({"paused": true, "consumers": 8}));
    says(rig.decision(), "the try did not clear it");
}

#[test]
fn a_try_that_goes_well_lasts_until_the_release() {
    let mut rig = firing(&format!("{ERRORS}try_after = '10s'\ntry_for = '3s'"));
    rig.run(10_000);
    rig.errors(0);
    rig.run(4_500);
    assert_eq!(rig.controls.len(), 3);
    has(&rig.control()["queues"]["a"], json!({"paused": false, "consumers": null}));
}

#[test]
fn each_long_pause_with_no_planned_end_raises_one_alert() {
    let mut rig = firing(&format!("[fleet]\nlong_pause = '10s'\n{ERRORS}"));
    rig.order(json!({"command": "pause", "id": "open"}));
    rig.order(json!({"command": "pause", "id": "planned", "ttl": "1h"}));
    rig.run(9_500);
    assert!(rig.decided("alert").is_empty());
    rig.run(500);
    rig.crash(0);
    rig.run(20_000);
    let [manual, rule] = rig.decided("alert")[..] else { panic!("{:?}", rig.decisions) };
    has(manual, json!({"overrideId": "open", "reason": "paused for more than 10s"}));
    has(rule, json!({"source": "rule:errors", "queue": "a"}));
}

#[test]
fn an_alert_rule_commands_nothing() {
    let mut rig = firing(&ERRORS.replace("\"pause\"", "\"alert\""));
    rig.errors(0);
    rig.run(5_000);
    assert_eq!([rig.decided("alert").len(), rig.decided("resolve").len()], [1, 1]);
    assert_eq!(rig.controls.len(), 0);
}

#[test]
fn the_lowest_wish_wins_and_a_manual_scale_beats_all() {
    let mut rig = firing(&(scaling("few", 2) + &scaling("many", 8)));
    has(&rig.control()["queues"]["a"], json!({"consumers": 2, "source": "rule:few"}));
    says(rig.decision(), "no effect: scaled to 2 by rule few");
    rig.order(json!({"command": "scale", "consumers": 5}));
    has(&rig.control()["queues"]["a"], json!({"consumers": 5, "source": "override"}));
}

#[test]
fn a_freeze_holds_rules_where_they_stand_while_overrides_act() {
    for freeze in [json!({"command": "freeze"}), json!({"command": "freeze", "service": "orders"})]
    {
        let mut rig = firing(ERRORS);
        let mut order = freeze;
        order["ttl"] = json!("20s");
        rig.send(order);
        rig.errors(0);
        rig.order(json!({"command": "pause", "queue": "b"}));
        rig.run(20_000);
        assert_eq!(rig.stopped(), "ab");
        has(rig.decision(), json!({"command": "unfreeze", "changed": true}));
        rig.run(4_500);
        assert_eq!(rig.stopped(), "b");
    }
}

#[test]
fn a_disabled_rule_lets_go_at_once_and_fires_again_when_enabled() {
    let mut rig = firing(ERRORS);
    rig.send(json!({"command": "disable-rule", "rule": "errors"}));
    says(rig.decision(), "the rule was disabled");
    rig.run(10_000);
    assert_eq!(rig.stopped(), "");
    rig.send(json!({"command": "enable-rule", "rule": "errors"}));
    rig.run(2_500);
    assert_eq!(rig.stopped(), "a");
}

#[test]
fn a_removed_rule_lets_go_and_leaves_nothing_behind() {
    let mut rig = firing(&format!("{ERRORS}{}", scaling("idle", 2).replace("> 5", "> 50")));
    rig.configure("");
    rig.run(500);
    assert_eq!(rig.stopped(), "");
    says(rig.decision(), "the rule was removed");
    assert!(rig.service().rules().streaks().is_empty());
}

#[test]
fn an_edited_action_takes_over_only_when_the_condition_is_known_to_hold() {
    let mut rig = firing(ERRORS);
    rig.errors(());
    rig.configure(&scaling("errors", 3));
    rig.run(5_000);
    assert_eq!(rig.controls.len(), 1);
    rig.errors(9);
    rig.run(500);
    has(&rig.control()["queues"]["a"], json!({"paused": false, "consumers": 3}));
}

#[test]
fn a_reload_restarts_the_wait_of_edited_rules_only() {
    for (edit, stopped) in [("> 5", "a"), ("> 6", "")] {
        let mut rig = Rig::orders(ERRORS);
        rig.errors(9);
        rig.run(2_000);
        rig.configure(&format!("[fleet]\nsettle = '1s'\n{}", ERRORS.replace("> 5", edit)));
        rig.run(500);
        assert_eq!(rig.stopped(), stopped);
    }
}

#[test]
fn a_rule_on_a_mistyped_queue_says_so() {
    let rig = firing(&ERRORS.replace("\"a\"", "\"aa\""));
    says(rig.decision(), "no instance has named this queue");
}

#[test]
fn a_rule_reads_the_lag_of_another_service() {
    let when = "services.billing.queues.bills.lag >= 70";
    let mut rig = Rig::orders(&ERRORS.replace("gauges.errors.sum > 5", when));
    let queues = json!([{"name": "bills", "group": "g", "topics": ["t"]}]);
    rig.register(json!({"service": "billing", "instance": "b", "queues": queues}));
    let topics = json!([{"topic": "t", "partitions": [{"p": 0, "c": 30, "s": 0, "e": 100}]}]);
    let sample = json!({"at": rig.now, "groups": [{"group": "g", "members": 1, "topics": topics}]});
    rig.apply(rig.now, [Event::Lag(serde_json::from_value(sample).unwrap())]);
    rig.run(2_500);
    assert_eq!(rig.stopped(), "a");
    has(rig.decision(), json!({"signals": {"services.billing.queues.bills.lag": 70}}));
}

/// Pauses `a`, and scales to the gauge `errors`.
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
fn a_policy_counts_as_a_rule_and_its_panic_changes_nothing() {
    let mut rig = Rig::with_policies("[fleet]\nlong_pause = '2s'", vec![Arc::new(Follow)]);
    rig.launch("one");
    for (gauge, total) in [(Some(4), 4), (Some(13), 4), (None, 4), (Some(6), 6), (Some(7), 7)] {
        rig.errors(gauge);
        rig.run(500);
        has(&rig.control()["queues"]["b"], json!({"consumers": total, "source": "rule:follow"}));
    }
    rig.run(500);
    assert_eq!((rig.controls.len(), rig.decided("alert").len()), (3, 1));
    rig.errors(0);
    rig.run(500);
    assert_eq!(rig.stopped(), "");
    rig.send(json!({"command": "disable-rule", "rule": "follow"}));
    rig.errors(4);
    rig.run(500);
    assert_eq!(rig.stopped(), "");
}
