//! Tests of what schedules do to the service `orders`, which has the queues `a` and `b`.
//!
//! A test begins at midnight UTC. The window of `NIGHTLY` opens a minute later, for 30 s. The rule
//! `ERRORS` pauses `a` once the gauge `errors` has been above 5 for 2 s.

use super::harness::*;
use crate::events::Millis;

const NIGHTLY: &str = "
[[schedule]]
name = 'nightly'
cron = '1 1 * * *'
zone = 'Europe/Prague'
for = '30s'
service = 'ord*'
action = 'pause'
";
const OPENS: Millis = START + 60_000;
const CLOSES: Millis = OPENS + 30_000;

fn run_until(fleet: &mut TestFleet, time: Millis) {
    fleet.run(time - fleet.now);
}

/// Returns a fleet in which the window has just opened.
fn open(config: &str) -> TestFleet {
    let mut fleet = TestFleet::orders(config);
    // Most of the wait passes with Weir down, which takes no time to simulate.
    fleet.take_over(57_000);
    run_until(&mut fleet, OPENS);
    fleet
}

#[test]
fn a_window_pauses_from_its_start_to_its_end_and_raises_no_alert() {
    let mut fleet = TestFleet::orders(&format!("fleet.long_pause = '5s'\n{NIGHTLY}"));
    run_until(&mut fleet, OPENS - TICK);
    let window = json!({"start": OPENS, "end": CLOSES});
    assert_has(&fleet.view()["schedules"][0], json!({"state": "closed", "next": window}));
    assert_eq!(fleet.paused_queues(), "");
    run_until(&mut fleet, CLOSES - TICK);
    let cause = json!({"source": "schedule:nightly", "expiresAt": CLOSES});
    assert_has(fleet.control(), cause.clone());
    assert_has(fleet.decisions_of("pause")[0], cause);
    assert_has(fleet.control(), json!({"paused": true, "generation": 1, "issuedAt": OPENS}));
    assert_has(&fleet.view()["schedules"][0], json!({"state": "open", "current": window}));
    assert_has(&fleet.view()["queues"][0], json!({"actor": "schedule nightly"}));
    fleet.run(TICK);
    assert_eq!(fleet.paused_queues(), "");
    assert_reason(fleet.decisions_of("resume")[0], "the window has closed");
    assert!(fleet.decisions_of("alert").is_empty());
}

#[test]
fn what_weir_missed_while_it_was_down_follows_from_the_time() {
    let mut fleet = TestFleet::orders(NIGHTLY);
    for (down, paused, records) in [(70_000, "ab", 1), (1_000, "ab", 1), (60_000, "", 2)] {
        fleet.take_over(down);
        fleet.run(2_000);
        assert_eq!((fleet.paused_queues().as_str(), fleet.controls.len()), (paused, records));
    }
    // The whole of the next window passes while Weir is down.
    fleet.take_over(86_400_000);
    fleet.run(2_000);
    assert_eq!(fleet.controls.len(), 2);
}

#[test]
fn nothing_runs_between_windows_that_meet() {
    let first = NIGHTLY.replace("30s", "1m");
    let second = NIGHTLY.replace("nightly", "second").replace("1 1", "2 1");
    for config in [first.replace("1 1", "1,2 1"), format!("{first}{second}")] {
        let mut fleet = open(&config);
        fleet.run(65_000);
        assert!(fleet.controls.iter().all(|control| control["paused"] == true));
        assert!(fleet.control()["expiresAt"].as_i64() > Some(fleet.now));
    }
}

#[test]
fn a_forced_resume_outranks_a_schedule_and_its_end_lifts_no_other_pause() {
    let mut fleet = open(&format!("{NIGHTLY}{ERRORS}"));
    let answer = fleet.send_override(json!({"command": "resume"}));
    assert_reason(&answer, "still paused by schedule nightly");
    fleet.send_override(json!({"command": "resume", "queue": "b", "force": true, "ttl": "5s"}));
    assert_eq!(fleet.paused_queues(), "a");
    fleet.set_errors(9);
    fleet.run(6_000);
    assert_eq!(fleet.paused_queues(), "ab");
    run_until(&mut fleet, CLOSES);
    assert_eq!(fleet.paused_queues(), "a");
}

#[test]
fn a_scheduled_total_yields_to_a_lower_one_of_a_rule_and_to_an_override() {
    let scale = NIGHTLY.replace("'pause'", "'scale'\nconsumers = 4\nqueue = 'a*'");
    let rule = ERRORS.replace("\"pause\"", "'scale'\nconsumers = 2");
    let mut fleet = open(&format!("{scale}{rule}"));
    let totals = |a: Value| json!({"a": {"consumers": a}, "b": {"consumers": null}});
    assert_has(&fleet.control()["queues"], totals(json!(4)));
    fleet.set_errors(9);
    fleet.run(3_000);
    assert_has(&fleet.control()["queues"], totals(json!(2)));
    fleet.set_errors(0);
    fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 9, "ttl": "9s"}));
    assert_has(&fleet.control()["queues"], totals(json!(9)));
    run_until(&mut fleet, CLOSES);
    assert_has(&fleet.control()["queues"], totals(Value::Null));
}

#[test]
fn a_freeze_keeps_a_window_from_starting_but_not_from_ending() {
    let mut fleet = TestFleet::orders(NIGHTLY);
    fleet.send_raw(json!({"command": "freeze", "ttl": "70s"}));
    run_until(&mut fleet, OPENS + 5_000);
    assert_has(&fleet.view()["schedules"][0], json!({"state": "frozen"}));
    assert_eq!(fleet.paused_queues(), "");
    fleet.run(10_000);
    fleet.send_raw(json!({"command": "freeze"}));
    run_until(&mut fleet, CLOSES - TICK);
    assert_eq!(fleet.paused_queues(), "ab");
    fleet.run(TICK);
    assert_eq!(fleet.paused_queues(), "");
}

#[test]
fn disabling_or_removing_a_schedule_ends_its_pause_and_a_dry_run_only_reports() {
    let mut fleet = open(NIGHTLY);
    let disable = json!({"command": "disable-rule", "rule": "nightly", "ttl": "2s"});
    for send in [TestFleet::send_raw, TestFleet::send_override] {
        let answer = send(&mut fleet, disable.clone());
        assert_eq!(answer["reason"], "disable-rule ordered");
        fleet.run(1_000);
        assert_eq!(fleet.paused_queues(), "");
        fleet.run(3_000);
        assert_eq!(fleet.paused_queues(), "ab");
    }
    fleet.configure("");
    fleet.run(TICK);
    assert_eq!(fleet.paused_queues(), "");

    let fleet = open(&format!("{NIGHTLY}dry_run = true"));
    assert_has(
        fleet.decisions_of("pause")[0],
        json!({"source": "schedule:nightly", "dryRun": true}),
    );
    assert!(fleet.controls.is_empty());
}

/// Returns a config in which `schedule` mutes, and `ERRORS` notifies a chat.
fn muting(schedule: &str) -> String {
    let chat = "[[alarms.receiver]]\nname = 'chat'\nurl = 'http://127.0.0.1:81'\nformat = 'slack'";
    format!("{}{ERRORS}notify = ['chat']\n{chat}", schedule.replace("'pause'", "'mute'"))
}

/// Returns for each alert that was sent whether it was an end, and whether the window was open.
fn sent(fleet: &TestFleet) -> Vec<(&'static str, &'static str)> {
    let alerts = fleet.notifications.iter().flat_map(|sent| {
        let when = if (OPENS..CLOSES).contains(&sent.at) { "inside" } else { "outside" };
        let alerts = sent.notification.alerts.iter();
        alerts.map(move |alert| (alert.ended_at.map_or("start", |_| "end"), when))
    });
    alerts.collect()
}

#[test]
fn a_mute_holds_back_starts_until_it_ends_and_lets_the_end_of_a_sent_alert_through() {
    let mut fleet = TestFleet::orders(&muting(NIGHTLY));
    fleet.set_errors(9);
    run_until(&mut fleet, OPENS);
    // The alert ends, comes and goes within the window, and then comes to stay.
    for (errors, time) in [(0, 10_000), (9, 6_000), (0, 6_000), (9, 20_000)] {
        fleet.set_errors(errors);
        fleet.run(time);
    }
    assert_eq!(fleet.decisions_of("pause").len(), 3);
    assert_eq!(sent(&fleet), [("start", "outside"), ("end", "inside"), ("start", "outside")]);
}

#[test]
fn a_mute_covers_only_what_it_selects() {
    for (keys, is_muted) in [
        ("queue = 'a'", true),
        ("queue = 'b'", false),
        ("except = 'orders'", false),
        ("dry_run = true", false),
    ] {
        let mut fleet = open(&muting(&format!("{NIGHTLY}{keys}\n")));
        fleet.set_errors(9);
        fleet.run(10_000);
        assert_eq!(sent(&fleet).is_empty(), is_muted, "{keys}");
    }
}

#[test]
fn a_mute_covers_the_groups_of_its_services_and_those_that_it_names() {
    let behind = "[[rule]]\nname = 'behind'\ngroup = '*'\nwhen = 'lag > 0'\naction = 'alert'
        notify = ['chat']\n";
    let schedule = format!("{NIGHTLY}group = 'etl-*'\nexcept = 'etl-live'\n{behind}");
    for (group, is_muted) in [("own", true), ("etl-1", true), ("etl-live", false), ("x", false)] {
        let mut fleet = open(&muting(&schedule));
        fleet.register(json!({"instance": "one", "queues": [{"name": "a", "group": "own"}]}));
        fleet.poll_lag(group, 10, |time| time);
        assert_eq!(fleet.decisions_of("alert").len(), 1, "{group}");
        assert_eq!(sent(&fleet).is_empty(), is_muted, "{group}");
    }
}
