//! Tests of the *guard*, which makes a rule wait for `confirm-rule` if a config change would have
//! it pause much of the fleet.
//!
//! The fleet has the services `s0` to `s19`, each with one instance of the same name. The rule
//! `WIDE` pauses any of them whose gauge `errors` is above 5.

use std::ops::Range;

use super::harness::*;
use crate::domain::journal::Event;

const WIDE: &str = "
[[rule]]
name = 'wide'
service = 's*'
when = 'gauges.errors.sum > 5'
hold = '0s'
action = 'pause'
";

/// Makes these services report the gauge `errors`. `None` leaves it without data.
fn report(fleet: &mut TestFleet, services: Range<usize>, errors: Option<u32>) {
    for name in services.map(|number| format!("s{number}")) {
        let beat = json!({"service": name, "instance": name, "queues": [{"name": "a"}],
            "gauges": {"errors": errors}});
        fleet.heartbeats.insert(name, beat);
    }
    fleet.run(1_000);
}

/// Returns a fleet that runs under `config`, and whose services all report `errors`.
fn running(config: &str, errors: Option<u32>) -> TestFleet {
    let mut fleet = TestFleet::new(config);
    report(&mut fleet, 0..20, errors);
    fleet
}

fn change(fleet: &mut TestFleet, config: &str) {
    fleet.configure(config);
    fleet.run(1_000);
}

/// Returns a fleet in which `WIDE` has just been added, and would pause every service.
fn waiting() -> TestFleet {
    let mut fleet = running("", Some(9));
    change(&mut fleet, WIDE);
    assert_eq!(state(&fleet), (0, true));
    fleet
}

/// Returns how many services are stopped, and whether a rule waits for confirmation.
fn state(fleet: &TestFleet) -> (usize, bool) {
    let (fleet, queue) = (fleet.driver.fleet(), "a".parse().unwrap());
    let stopped = fleet.services().iter().filter(|service| service.desired().stops(&queue));
    (stopped.count(), fleet.guards().waiting().next().is_some())
}

fn confirm(fleet: &mut TestFleet) -> Value {
    let answer = fleet.send_raw(json!({"command": "confirm-rule", "rule": "wide", "by": "ann"}));
    fleet.run(TICK);
    answer
}

#[test]
fn a_new_rule_that_would_pause_the_fleet_waits_through_restarts_until_it_is_confirmed() {
    let mut fleet = waiting();
    for _ in 0..2 {
        fleet.run(61_000);
        fleet.take_over(5_000);
        change(&mut fleet, WIDE);
    }
    report(&mut fleet, 20..21, Some(9));
    assert_eq!(state(&fleet), (0, true));
    let [alert] = fleet.decisions_of("alert")[..] else { panic!("not exactly one alert") };
    assert_reason(alert, "would pause 20 of 20 services");
    assert_reason(alert, "weir confirm-rule wide");
    assert_has(&fleet.views["s0"]["rules"][0], json!({"state": "unconfirmed"}));
    assert_eq!(fleet.views["status"]["unconfirmedRules"][0]["reason"], alert["reason"]);

    assert_has(&confirm(&mut fleet), json!({"command": "confirm-rule", "changed": true}));
    assert_eq!(state(&fleet), (21, false));
    assert_reason(fleet.decisions_of("resolve")[0], "ann has confirmed it");
    assert_reason(&confirm(&mut fleet), "no effect");
    assert!(!fleet.stored.contains_key("\"guards\""));
}

#[test]
fn an_outage_just_after_the_change_is_not_held_back_even_across_a_restart() {
    let mut fleet = running("", Some(0));
    change(&mut fleet, WIDE);
    fleet.heartbeats.clear();
    fleet.take_over(2_000);
    report(&mut fleet, 0..20, Some(9));
    fleet.run(2_000);
    assert_eq!(state(&fleet), (20, false));
}

#[test]
fn an_outage_is_not_held_back_while_the_rule_waits_for_other_services() {
    let mut fleet = waiting();
    report(&mut fleet, 0..18, Some(0));
    assert_eq!(state(&fleet), (0, true));
    report(&mut fleet, 0..18, Some(9));
    assert_eq!(state(&fleet), (18, true));
}

#[test]
fn a_change_that_leaves_a_rule_as_it_is_for_a_service_holds_nothing_back() {
    let reworded = WIDE.replace(" > ", "  >  ").replace("'0s'", "'1s'");
    let narrow = WIDE.replace("'s*'", "'s*'\nexcept = 's19'");
    for (before, after) in
        [(WIDE, &format!("{WIDE}{ERRORS}")[..]), (WIDE, &reworded), (&narrow, WIDE)]
    {
        let mut fleet = running(before, None);
        change(&mut fleet, after);
        report(&mut fleet, 0..20, Some(9));
        assert_eq!(state(&fleet), (20, false), "{after}");
    }
}

#[test]
fn the_first_configuration_is_no_change_and_a_firing_rule_may_be_edited_or_renamed() {
    let mut fleet = running(WIDE, Some(9));
    assert_eq!(state(&fleet), (20, false));
    for edited in [WIDE.replace("> 5", "> 6"), WIDE.replace("'wide'", "'renamed'")] {
        change(&mut fleet, &edited);
        assert_eq!(state(&fleet), (20, false));
    }
}

#[test]
fn a_few_services_or_a_small_share_need_no_confirmation() {
    let with_share = |share: &str| format!("fleet.confirm_share = {share}\n{WIDE}");
    for (config, failing, expected) in [
        (with_share("0"), 5, (5, false)),
        (WIDE.to_owned(), 6, (0, true)),
        (with_share("0.5"), 10, (10, false)),
        (with_share("0.5"), 11, (0, true)),
        (with_share("1"), 20, (20, false)),
    ] {
        let mut fleet = running("", Some(0));
        report(&mut fleet, 0..failing, Some(9));
        change(&mut fleet, &config);
        assert_eq!(state(&fleet), expected, "{failing} under {config}");
    }
}

#[test]
fn whatever_makes_a_rule_stop_services_is_guarded() {
    let slow = format!("{WIDE}for = '5s'\n");
    let to_zero = WIDE.replace("'pause'", "'scale'\nconsumers = 0");
    for (before, after) in [
        (format!("{slow}dry_run = true"), &slow[..]),
        (WIDE.replace("'pause'", "'alert'"), WIDE),
        (WIDE.replace("> 5", "> 50"), WIDE),
        (WIDE.replace("'s*'", "'x*'"), WIDE),
        (to_zero.replace("= 0", "= 2"), &to_zero),
    ] {
        let mut fleet = running(&before, Some(9));
        fleet.run(6_000);
        change(&mut fleet, after);
        assert_eq!(state(&fleet), (0, true), "{before}");
        confirm(&mut fleet);
        assert_eq!(state(&fleet), (20, false), "{before}");
    }
}

#[test]
fn a_wrong_address_of_a_dependency_is_guarded_and_an_outage_at_a_right_one_is_not() {
    let rule = WIDE.replace("gauges.errors.sum > 5", "dependencies.db.status == \"down\"");
    let config = |port: u16| format!("{rule}[[dependency]]\nname = 'db'\ntcp = '127.0.0.1:{port}'");
    let db = json!({"dependency": "db"});
    for (first_answer, expected) in [("down", (0, true)), ("up", (20, false))] {
        let mut fleet = running(&config(1), None);
        fleet.probe_repeatedly(&db, "up", 2);
        change(&mut fleet, &config(2));
        fleet.probe_repeatedly(&db, first_answer, 1);
        fleet.probe_repeatedly(&db, "down", 4);
        assert_eq!(state(&fleet), expected, "{first_answer}");
    }
}

#[test]
fn a_rule_over_a_component_is_guarded_only_when_its_own_dependency_moves() {
    let condition = "dependencies[\"gateway/db\"].status == \"down\"";
    let rule = WIDE.replace("gauges.errors.sum > 5", condition);
    let config = |[gateway, gate]: [u16; 2]| {
        format!(
            "{rule}[[dependency]]\nname = 'gateway'\nhttp = 'http://127.0.0.1:{gateway}/'\n\
             [[dependency]]\nname = 'gate'\nhttp = 'http://127.0.0.1:{gate}/'"
        )
    };
    let probe = |fleet: &mut TestFleet, db: &str| {
        for _ in 0..4 {
            fleet.run(500);
            let page = json!({
                "subject": {"dependency": "gateway"}, "at": fleet.now,
                "status": "up", "components": {"db": db},
            });
            fleet.apply(fleet.now, [Event::Probe(serde_json::from_value(page).unwrap())]);
        }
    };
    for (ports, expected) in [([2, 1], (0, true)), ([1, 2], (20, false))] {
        let mut fleet = running(&config([1, 1]), None);
        probe(&mut fleet, "up");
        change(&mut fleet, &config(ports));
        probe(&mut fleet, "down");
        assert_eq!(state(&fleet), expected, "{ports:?}");
    }
}

#[test]
fn neither_a_long_for_nor_a_freeze_nor_disabling_outlasts_the_guard() {
    let mut fleet = running("", Some(9));
    change(&mut fleet, &format!("{WIDE}for = '90s'"));
    fleet.run(85_000);
    assert_eq!(state(&fleet), (0, false));
    fleet.run(10_000);
    assert_eq!(state(&fleet), (0, true));
    confirm(&mut fleet);
    assert_eq!(state(&fleet), (20, false));

    for mut request in
        [json!({"command": "freeze"}), json!({"command": "disable-rule", "rule": "wide"})]
    {
        let mut fleet = running("", Some(9));
        request["ttl"] = json!("65s");
        fleet.send_raw(request);
        change(&mut fleet, WIDE);
        fleet.run(70_000);
        assert_eq!(state(&fleet), (0, true));
    }
}

#[test]
fn services_whose_data_trickles_in_are_added_up_for_a_minute() {
    for (delay, expected) in [(10_000, (4, true)), (60_000, (20, false))] {
        let mut fleet = running("", None);
        change(&mut fleet, WIDE);
        report(&mut fleet, 0..4, Some(9));
        fleet.run(delay);
        (1..5).for_each(|step| report(&mut fleet, step * 4..step * 4 + 4, Some(9)));
        assert_eq!(state(&fleet), expected);
    }
}

#[test]
fn the_wait_ends_when_the_condition_is_false_or_the_rule_is_mended() {
    let mut fleet = waiting();
    report(&mut fleet, 0..20, None);
    change(&mut fleet, &WIDE.replace("'0s'", "'1s'"));
    assert_eq!(state(&fleet), (0, true));
    report(&mut fleet, 0..20, Some(0));
    assert_eq!((state(&fleet), fleet.decisions_of("resolve").len()), ((0, false), 1));

    for mended in [WIDE.replace("> 5", "> 50"), format!("{WIDE}dry_run = true"), String::new()] {
        let mut fleet = waiting();
        change(&mut fleet, &mended);
        assert_eq!((state(&fleet), fleet.decisions_of("resolve").len()), ((0, false), 1));
    }
}

#[test]
fn the_receivers_of_the_rule_hear_once_of_the_wait_and_of_its_end() {
    let chat = "notify = ['chat']\n[notifications]\nreceivers = ['chat']
        [[alarms.receiver]]\nname = 'chat'\nurl = 'http://127.0.0.1:81'\nformat = 'slack'";
    let mut fleet = running("", Some(9));
    change(&mut fleet, &format!("{WIDE}{chat}"));
    fleet.run(10_000);
    report(&mut fleet, 0..20, Some(0));
    fleet.run(10_000);
    let alerts = fleet.notifications.iter().flat_map(|sent| &sent.notification.alerts);
    let [start, end] = Vec::from_iter(alerts)[..] else { panic!("{:?}", fleet.notifications) };
    assert!(start.note.ends_with("weir confirm-rule wide") && end.ended_at.is_some());
}
