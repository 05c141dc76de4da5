//! Tests of the rules that watch consumer groups.

use super::harness::*;
use crate::api::fleet::FleetView;
use crate::api::rules::rows_of_group;
use crate::config::Config;
use crate::domain::journal::Event;

const BEHIND: &str = r#"
[[rule]]
name = "behind"
group = "*"
except = ["batch-*"]
when = "lag > 100"
for = "2s"
hold = "2s"
action = "alert"
"#;

fn group(name: &str, lag: i64) -> Value {
    let topics = json!([{"topic": name, "partitions": [{"p": 0, "s": 0, "c": 0, "e": lag}]}]);
    json!({"group": name, "members": 1, "own": name.starts_with("weir."), "topics": topics})
}

fn sample(fleet: &mut TestFleet, mut fields: Value) {
    fields["at"] = json!(fleet.now);
    fleet.apply(fleet.now, [Event::Lag(serde_json::from_value(fields).unwrap())]);
    fleet.run(1_000);
}

fn poll(fleet: &mut TestFleet, seconds: usize, groups: &[Value]) {
    (0..seconds).for_each(|_| sample(fleet, json!({"groups": groups})));
}

/// Returns each decision about a group, as in `alert a`.
fn log(fleet: &TestFleet) -> Vec<String> {
    let line = |it: &Value| Some(format!("{} {}", it["command"].as_str()?, it["group"].as_str()?));
    fleet.decisions.iter().filter_map(line).collect()
}

fn firing() -> TestFleet {
    let mut fleet = TestFleet::new(BEHIND);
    poll(&mut fleet, 3, &[group("a", 500)]);
    assert_eq!(log(&fleet), ["alert a"]);
    fleet
}

#[track_caller]
fn assert_resolved(fleet: &TestFleet, reason: &str) {
    assert_eq!(log(fleet), ["alert a", "resolve a"]);
    assert_reason(fleet.decisions_of("resolve")[0], reason);
    assert!(!fleet.stored.keys().any(|key| key.contains("groupClaims")));
}

#[test]
fn each_selected_group_has_a_state_of_its_own_and_weirs_groups_have_none() {
    let mut fleet = TestFleet::new(BEHIND);
    let groups = |a, b| [group("a", a), group("b", b), group("batch-1", 500), group("weir.x", 500)];
    poll(&mut fleet, 2, &groups(500, 0));
    assert!(log(&fleet).is_empty());
    poll(&mut fleet, 1, &groups(500, 500));
    let expected = json!({"group": "a", "service": null, "source": "rule:behind", "changed": true,
                          "reason": "lag > 100", "signals": {"lag": 500}});
    assert_has(fleet.decision(), expected);
    poll(&mut fleet, 5, &groups(0, 500));
    assert_eq!(log(&fleet), ["alert a", "alert b", "resolve a"]);
}

#[test]
fn an_alert_outlasts_a_takeover_and_a_gap_and_resolves_with_its_cause() {
    let mut fleet = firing();
    fleet.take_over(600_000);
    fleet.run(30_000);
    poll(&mut fleet, 5, &[group("a", 500)]);
    poll(&mut fleet, 5, &[json!({"group": "a", "error": "the coordinator is down"})]);
    assert_eq!(log(&fleet), ["alert a"]);
    poll(&mut fleet, 3, &[group("a", 0)]);
    assert_resolved(&fleet, "no longer true: lag > 100");
}

#[test]
fn the_end_of_a_notified_alert_has_the_values_at_its_end() {
    let receiver =
        "[[alarms.receiver]]\nname = 'chat'\nurl = 'http://127.0.0.1:1'\nformat = 'slack'";
    let mut fleet = TestFleet::new(&format!("{BEHIND}notify = ['chat']\n{receiver}"));
    poll(&mut fleet, 10, &[group("a", 500)]);
    poll(&mut fleet, 10, &[group("a", 7)]);
    let end = &fleet.notifications.last().unwrap().notification.alerts[0];
    assert_eq!(end.note, "the rule no longer fires, and now lag = 7");
}

#[test]
fn an_alert_resolves_once_its_group_is_gone() {
    let ends: [fn(&mut TestFleet); 4] = [
        |fleet| sample(fleet, json!({"gone": ["a"]})),
        |fleet| poll(fleet, 1, &[json!({"group": "a", "members": 0})]),
        |fleet| {
            fleet.take_over(1_000);
            fleet.run(2_000);
            sample(fleet, json!({"gone": ["a"]}));
        },
        |fleet| {
            fleet.take_over(1_000);
            fleet.run(310_000);
        },
    ];
    for end in ends {
        let mut fleet = firing();
        end(&mut fleet);
        assert_resolved(&fleet, "the group is deleted, or no longer watched");
    }
}

#[test]
fn an_alert_resolves_when_its_rule_is_removed_narrowed_or_disabled() {
    for (config, reason) in
        [(String::new(), "was removed"), (BEHIND.replace("batch-*", "a"), "no longer selects")]
    {
        let mut fleet = firing();
        fleet.configure(&config);
        poll(&mut fleet, 5, &[group("a", 500)]);
        assert_resolved(&fleet, reason);
    }
    let mut fleet = firing();
    fleet.send_raw(json!({"command": "disable-rule", "rule": "behind"}));
    poll(&mut fleet, 5, &[group("a", 500)]);
    assert_resolved(&fleet, "the rule was disabled");
    fleet.send_raw(json!({"command": "enable-rule", "rule": "behind"}));
    poll(&mut fleet, 3, &[group("a", 500)]);
    assert_eq!(log(&fleet), ["alert a", "resolve a", "alert a"]);
}

#[test]
fn a_freeze_keeps_each_state_as_it_is() {
    let mut fleet = firing();
    fleet.send_raw(json!({"command": "freeze"}));
    poll(&mut fleet, 5, &[group("a", 0), group("b", 500)]);
    assert_eq!(log(&fleet), ["alert a"]);
    fleet.send_raw(json!({"command": "unfreeze"}));
    poll(&mut fleet, 3, &[group("a", 0), group("b", 500)]);
    assert_eq!(log(&fleet), ["alert a", "resolve a", "alert b"]);
}

#[test]
fn a_dry_run_that_is_switched_on_alerts_for_real() {
    let mut fleet = TestFleet::new(&format!("{BEHIND}dry_run = true"));
    poll(&mut fleet, 3, &[group("a", 500)]);
    assert_has(fleet.decision(), json!({"command": "alert", "dryRun": true, "changed": false}));
    fleet.configure(BEHIND);
    poll(&mut fleet, 1, &[group("a", 500)]);
    assert_has(fleet.decision(), json!({"command": "alert", "dryRun": null, "changed": true}));
}

#[test]
fn a_partition_that_cannot_be_read_does_not_hide_a_stall() {
    let mut fleet = TestFleet::new(&BEHIND.replace("\"lag > 100\"", "'lagStatus == \"stalled\"'"));
    let mut partial = group("a", 500);
    partial["topics"][0]["partitions"].as_array_mut().unwrap().push(json!({"p": 1, "c": 0}));
    poll(&mut fleet, 50, &[partial]);
    assert_eq!(log(&fleet), ["alert a"]);
}

#[test]
fn an_alert_on_a_stall_outlasts_a_pause_unless_its_rule_asks_about_pauses() {
    for (selector, when, outlasts) in [
        ("group = 'g'", "lagStatus == 'stalled'", true),
        ("service = 'orders'", "lagStatus == 'stalled'", true),
        ("group = 'g'", "lagStatus == 'stalled' && !paused", false),
        ("service = 'orders'", "!(lagStatus in ['ok', 'paused'])", false),
    ] {
        let rule = format!("[[rule]]\nname = 'r'\n{selector}\nwhen = \"{when}\"\naction = 'alert'");
        let mut fleet = TestFleet::orders(&rule);
        let queues = json!([{"name": "a", "group": "g", "topics": ["t"]}]);
        fleet.register(json!({"instance": "one", "queues": queues}));
        let counts = |it: &TestFleet| ["alert", "resolve"].map(|kind| it.decisions_of(kind).len());
        fleet.poll_lag("g", 70, |_| 0);
        assert_eq!(counts(&fleet), [1, 0], "{rule}");

        fleet.send_override(json!({"command": "pause", "queue": "a"}));
        let topics =
            json!([{"topic": "t", "partitions": [{"p": 0, "s": 0, "c": 0, "e": 1 << 30}]}]);
        poll(&mut fleet, 20, &[json!({"group": "g", "members": 0, "topics": topics})]);
        assert_eq!(counts(&fleet), [1, usize::from(!outlasts)], "{rule}");

        fleet.send_override(json!({"command": "resume", "queue": "a"}));
        fleet.poll_lag("g", 20, |since_start| since_start);
        assert_eq!(counts(&fleet), [1, 1], "{rule}");
    }
}

#[test]
fn what_a_group_lacks_is_refused_at_load() {
    for (old, new, cause) in [
        ("\"alert\"", "\"pause\"", "can only alert"),
        ("lag > 100", "!alive", "a group has no signal alive"),
        ("lag > 100", "queues.a.lag > 1", "a group has no signal queues.a.lag"),
        ("except", "service", "in place of service"),
        ("\"*\"", "[]", "group: an empty list"),
    ] {
        let Err(error) = Config::parse(&BEHIND.replace(old, new), &[]) else { panic!("{new}") };
        assert!(error.to_string().contains(cause), "{new}: {error}");
    }
}

#[test]
fn the_view_counts_every_group_and_gives_no_state_for_one_that_it_cannot_list() {
    let states_of = |fleet: &TestFleet, name: &str| {
        let view: FleetView = serde_json::from_value(fleet.views[FleetView::NAME].clone()).unwrap();
        let rules = &fleet.driver.fleet().settings().rules;
        json!(rows_of_group(&view, rules, &name.parse().unwrap()))
    };
    let mut fleet = TestFleet::new(BEHIND);
    poll(&mut fleet, 4, &[group("a", 500), group("b", 0), group("batch-1", 0)]);
    assert_has(&states_of(&fleet, "a")[0], json!({"state": "firing", "signals": {"lag": 500}}));
    assert_has(&states_of(&fleet, "b")[0], json!({"state": "quiet", "group": "b"}));
    assert_eq!(states_of(&fleet, "batch-1"), json!([]));

    poll(&mut fleet, 4, &Vec::from_iter((100..400).map(|n| group(&format!("g{n}"), 500))));
    let matches = json!({"states": {"firing": 301, "quiet": 1}});
    assert_has(&states_of(&fleet, "g399")[0], json!({"group": null, "matches": matches}));
}

#[test]
fn a_condition_can_keep_an_alert_that_it_would_not_start() {
    let when = "lag > 100 && (firing || lag < 1000)";
    let mut fleet = TestFleet::new(&BEHIND.replace("lag > 100", when));
    poll(&mut fleet, 5, &[group("a", 500), group("b", 5_000)]);
    fleet.take_over(1_000);
    poll(&mut fleet, 8, &[group("a", 5_000), group("b", 5_000)]);
    assert_eq!(log(&fleet), ["alert a"]);
    assert_eq!(fleet.decisions_of("alert")[0]["signals"], json!({"lag": 500}));
    poll(&mut fleet, 5, &[group("a", 0), group("b", 5_000)]);
    assert_resolved(&fleet, "no longer true");
}
