//! Tests of which notifications the fleet sends for its alerts, and when.

use super::harness::*;
use crate::domain::delivery::{Audience, NotificationKind, lines, title};

const RECEIVERS: &str = "
[[alarms.receiver]]\nname = 'chat'\nurl = 'http://127.0.0.1:1'\nformat = 'slack'
[[alarms.receiver]]\nname = 'am'\nurl = 'http://127.0.0.1:1'\nformat = 'alertmanager'
[[alarms.receiver]]\nname = 'desk'\ntopic = 'desk'
[[alarms.group]]\nname = 'fire'\nreceivers = ['desk', 'am']\n";
const TO_CHAT: &str = "action = 'pause'\nnotify = ['chat']";

fn rule(name: &str, service: &str, keys: &str) -> String {
    let when = "when = 'dependencies.db.status == \"down\"'\nhold = '0s'";
    format!("[[rule]]\nname = '{name}'\nservice = '{service}'\n{when}\n{keys}\n")
}

fn config(keys: &str) -> String {
    format!("{RECEIVERS}{}", rule("db", "*", keys))
}

/// Keeps a service beating, with this status of its dependency `db`.
fn beat(fleet: &mut TestFleet, service: &str, db: &str) {
    let beat = json!({"service": service, "instance": "i", "dependencies": {"db": db}});
    fleet.heartbeats.insert(service.into(), beat);
}

/// Returns a fleet in which the database of `orders` has been down for `ms`.
fn failing(config: &str, ms: i64) -> TestFleet {
    let mut fleet = TestFleet::new(config);
    beat(&mut fleet, "orders", "down");
    fleet.run(ms);
    fleet
}

/// Takes the starts and the ends that were sent, each as its title and its lines.
fn sent(fleet: &mut TestFleet) -> Vec<String> {
    let all = fleet.notifications.drain(..).map(|own| own.notification);
    let shown = all.filter(|it| it.kind != NotificationKind::Repeat);
    shown.map(|it| format!("{} | {}", title(&it), lines(&it)[1..].join(" | "))).collect()
}

#[track_caller]
fn assert_one(fleet: &mut TestFleet, phrases: &[&str]) {
    let sent = sent(fleet);
    assert!(sent.len() == 1 && phrases.iter().all(|it| sent[0].contains(it)), "{sent:#?}");
}

#[test]
fn a_lone_alert_is_sent_within_seconds_and_says_what_weir_did() {
    let cases = [
        (TO_CHAT, "Weir paused consumption"),
        ("action = 'pause'\nnotify = ['chat']\ndry_run = true", "dry run; Weir would have paused"),
        ("action = 'alert'\nnotify = ['chat']", "Weir changed nothing"),
    ];
    for (keys, note) in cases {
        let mut fleet = failing(&config(keys), 4_000);
        assert_one(
            &mut fleet,
            &["Firing: db for orders | ", "dependencies.db.status = down", note],
        );
        beat(&mut fleet, "orders", "up");
        fleet.run(4_000);
        let end = "the rule no longer fires, and now dependencies.db.status = up";
        assert_one(&mut fleet, &["Resolved: db for orders | ", end]);
        assert!(!fleet.stored.keys().any(|key| key.starts_with(r#"{"alert":"#)));
    }
}

#[test]
fn a_pause_that_an_override_outranks_is_not_reported_as_done() {
    let mut fleet = TestFleet::new(&config(TO_CHAT));
    fleet.send_override(json!({"command": "resume", "force": true, "ttl": "1h"}));
    beat(&mut fleet, "orders", "down");
    fleet.run(4_000);
    assert_one(&mut fleet, &["would have paused consumption, but"]);
}

#[test]
fn sixty_services_that_fail_over_five_seconds_are_one_message_also_across_a_takeover() {
    let names = Vec::from_iter((0..60).map(|number| format!("s{number}")));
    let one_rule_each = names.iter().map(|name| rule(name, name, TO_CHAT)).collect::<String>();
    for config in [config(TO_CHAT), format!("{RECEIVERS}{one_rule_each}")] {
        let mut fleet = TestFleet::new(&config);
        names.iter().for_each(|name| beat(&mut fleet, name, "up"));
        fleet.run(5_000);
        for (status, word) in [("down", "Firing: "), ("up", "Resolved: ")] {
            for six in names.chunks(6) {
                six.iter().for_each(|name| beat(&mut fleet, name, status));
                fleet.run(500);
            }
            fleet.take_over(1_000);
            fleet.run(20_000);
            assert_one(&mut fleet, &[word, "for 60 services | ", "s0", "s59"]);
        }
    }
}

#[test]
fn alerts_that_keep_coming_are_not_held_back_for_ever() {
    let mut fleet = TestFleet::new(&config(TO_CHAT));
    for number in 0..9 {
        beat(&mut fleet, &format!("s{number}"), "down");
        fleet.run(2_000);
    }
    assert_one(&mut fleet, &["for 8 services"]);
}

#[test]
fn a_short_alert_has_its_start_sent_before_its_end_and_a_short_recovery_is_not_sent() {
    let mut fleet = failing(&config(TO_CHAT), 1_000);
    beat(&mut fleet, "orders", "up");
    fleet.run(8_000);
    let both = sent(&mut fleet);
    assert!(both.len() == 2 && both[0].starts_with("Firing") && both[1].starts_with("Resolved"));
    for (status, ms) in [("down", 5_000), ("up", 1_000), ("down", 20_000)] {
        beat(&mut fleet, "orders", status);
        fleet.run(ms);
    }
    assert_one(&mut fleet, &["Firing"]);
}

#[test]
fn the_end_is_sent_whatever_causes_it() {
    type Cause = fn(&mut TestFleet);
    let causes: [(Cause, &str); 4] = [
        (|fleet| fleet.configure(RECEIVERS), "the rule was removed; Weir lifted the rule's pause"),
        (|fleet| fleet.configure(&config("action = 'pause'")), "notifies this receiver"),
        (
            |fleet| drop(fleet.send_raw(json!({"command": "disable-rule", "rule": "db"}))),
            "the rule was switched off",
        ),
        (
            |fleet| {
                fleet.heartbeats.clear();
                fleet.run(60_000);
                fleet.send_override(json!({"command": "forget"}));
            },
            "the service is gone",
        ),
    ];
    for (cause, note) in causes {
        let mut fleet = failing(&config(TO_CHAT), 4_000);
        assert_one(&mut fleet, &["Firing"]);
        cause(&mut fleet);
        fleet.run(5_000);
        assert_one(&mut fleet, &["Resolved: db for orders", note]);
    }
}

#[test]
fn only_alertmanager_gets_repeats_once_a_minute_and_at_once_after_a_takeover() {
    let mut fleet = failing(&config("action = 'alert'\nnotify = ['chat', 'am']"), 4_000);
    let start = fleet.notifications.drain(..).next().unwrap().notification;
    fleet.run(120_000);
    fleet.take_over(600_000);
    fleet.run(8_000);
    assert_eq!(fleet.notifications.len(), 3);
    for own in &fleet.notifications {
        let repeat = &own.notification;
        assert_eq!((repeat.kind, &repeat.alerts), (NotificationKind::Repeat, &start.alerts));
        assert_eq!(repeat.receiver().unwrap().as_str(), "am");
    }
}

#[test]
fn a_destination_group_gets_its_alarm_at_once_and_only_other_formats_get_the_end() {
    let keys = "action = 'alert'\ndestination_group = 'fire'";
    let mut fleet = failing(&format!("{RECEIVERS}{}", rule("db", "orders", keys)), 1_000);
    let start = fleet.notifications.remove(0);
    let alarm = json!({"signalCode": "db", "senderId": "weir", "destinationGroup": "fire",
                       "ttlMs": null, "text": "orders: dependencies.db.status == \"down\""});
    assert_has(&json!(start.alarm), alarm);
    beat(&mut fleet, "orders", "up");
    fleet.run(1_000);
    let audiences = Vec::from_iter(fleet.notifications.iter().map(|it| &it.notification.audience));
    assert_eq!(audiences, [&Audience::Receiver("am".parse().unwrap())]);
}

#[test]
fn a_second_start_of_one_firing_is_no_duplicate_at_a_destination_group() {
    let to_group = config("action = 'alert'\ndestination_group = 'fire'");
    let mut fleet = failing(&to_group, 4_000);
    for text in [config("action = 'alert'"), to_group] {
        fleet.configure(&text);
        fleet.run(5_000);
    }
    fleet.notifications.retain(|own| own.notification.kind == NotificationKind::Start);
    let [first, second] = &fleet.notifications[..] else { panic!("{:?}", fleet.notifications) };
    assert_ne!(first.alarm.message_id, second.alarm.message_id);
}

#[test]
fn weirs_own_alerts_start_and_end_too() {
    let own =
        "[notifications]\nreceivers = ['chat']\n[fleet]\napply_within = '2s'\nlong_pause = '20s'";
    let mut fleet = TestFleet::orders(&format!("{RECEIVERS}{own}"));
    fleet.send_override(json!({"command": "pause"}));
    fleet.run(15_000);
    assert_one(&mut fleet, &["Firing: weir-overdue for orders", "is not applied by one, two"]);
    fleet.run(10_000);
    assert_one(&mut fleet, &["Firing: weir-long-pause for orders", "stopped by an override"]);
    fleet.heartbeats.clear();
    fleet.send_override(json!({"command": "resume"}));
    fleet.run(4_000);
    let ends = sent(&mut fleet).concat();
    assert!(ends.contains("Resolved: weir-long-pause"), "{ends}");

    let mut fleet = TestFleet::new(&format!("{RECEIVERS}{own}"));
    let report = json!({"limit": {"limit": "letters", "tenant": {"service": "unseen"},
                                  "problem": "unseen is full", "cure": "discard some"}});
    fleet.apply(fleet.now, [serde_json::from_value(report).unwrap()]);
    fleet.run(4_000);
    assert_one(&mut fleet, &["Firing: weir-limit for unseen", "unseen is full; discard some"]);
    fleet.run(40_000);
    assert_one(&mut fleet, &["Resolved: weir-limit", "no longer at the limit"]);
}
