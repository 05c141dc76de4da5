//! Tests of rules and autoscalers that select many services and queues by patterns and labels.
//!
//! The service `orders` has the instances `one` and `two`, and the queues `a` and `b`. A *claim* is
//! the stored state of a rule that fires.

use std::collections::BTreeSet;

use super::harness::*;
use crate::api::overview::FleetSummary;
use crate::api::rules::rule_rows;
use crate::api::summary::ServiceSummary;
use crate::config::Config;
use crate::domain::fleet::standing::Expendable;
use crate::domain::machine::{decode, encode};

const BACKLOG: &str = "[[rule]]\nname = 'backlog'\nservice = '*'\nqueue = '*'\n\
    when = 'backlog > 5'\nfor = '1s'\nhold = '1s'\naction = 'pause'\n";
const DB: &str = "[[rule]]\nname = 'db'\nservice = '*'\n\
    when = 'dependencies.db.status == \"down\"'\nhold = '0s'\naction = 'pause'\n";

/// Returns a fleet in which `orders` has one instance, with these backlogs in `a` and `b`.
fn with_backlogs(config: &str, backlogs: [u32; 2]) -> TestFleet {
    let mut fleet = TestFleet::new(config);
    fleet.start_instance("one");
    set_backlogs(&mut fleet, backlogs);
    fleet.run(2_000);
    fleet
}

fn set_backlogs(fleet: &mut TestFleet, [a, b]: [u32; 2]) {
    let queues = json!([{"name": "a", "backlog": a}, {"name": "b", "backlog": b}]);
    fleet.set_field("one", "queues", queues);
}

/// Keeps a service beating, with this status of its dependency `db`.
fn beat(fleet: &mut TestFleet, service: &str, db: &str) {
    let beat = json!({"service": service, "instance": "i", "dependencies": {"db": db}});
    fleet.heartbeats.insert(service.into(), beat);
}

fn paused_services(fleet: &TestFleet) -> Vec<&str> {
    let all = fleet.driver.fleet().services().iter();
    all.filter(|it| it.desired().pauses_service()).map(|it| it.name().as_str()).collect()
}

#[test]
fn each_queue_fires_and_releases_alone_across_a_takeover() {
    let mut fleet = with_backlogs(BACKLOG, [0, 9]);
    assert_eq!(fleet.paused_queues(), "b");
    let rule = &fleet.view()["rules"][0];
    assert_has(rule, json!({"state": "firing", "shared": true, "signals": {"backlog": 9}}));
    assert_has(&rule["queues"][0], json!({"name": "b", "state": "firing"}));
    assert_has(&rule["queues"][1], json!({"name": "a", "state": "quiet"}));

    set_backlogs(&mut fleet, [9, 9]);
    fleet.run(1_500);
    fleet.take_over(0);
    fleet.run(3_000);
    assert_eq!((fleet.paused_queues().as_str(), fleet.decisions_of("pause").len()), ("ab", 2));
    set_backlogs(&mut fleet, [9, 0]);
    fleet.run(1_500);
    assert_eq!(fleet.paused_queues(), "a");
}

#[test]
fn queues_that_fire_together_share_one_control_record() {
    let fleet = with_backlogs(BACKLOG, [9, 9]);
    assert_eq!((fleet.controls.len(), fleet.decisions_of("pause").len()), (1, 2));
}

#[test]
fn a_single_claim_is_stored_as_in_format_1() {
    let mut fleet = with_backlogs(BACKLOG, [9, 0]);
    let (_, record) = fleet.stored.iter_mut().find(|(key, _)| key.contains("service")).unwrap();
    let mut stored: Value = decode(record).unwrap();
    assert!(stored["claims"]["backlog"].is_object(), "{stored}");
    stored["claims"]["backlog"] = json!({"wishes": [{"queue": "a", "action": "pause"}],
        "reason": "old", "since": 7, "trying": false, "phaseSince": 7, "alerted": true});
    *record = encode(&stored);
    fleet.take_over(0);
    fleet.run(3_000);
    assert_has(&fleet.view()["rules"][0], json!({"state": "firing", "since": 7}));
    assert_eq!(fleet.decisions_of("pause").len(), 1);
}

#[test]
fn an_edit_releases_only_the_queues_that_it_leaves_out() {
    let mut fleet = with_backlogs(&BACKLOG.replace("queue = '*'", "queue = 'a'"), [9, 9]);
    for (queue, paused, resumes) in [("'*'", "ab", 0), ("['b', 'c']", "b", 1), ("'b'", "b", 1)] {
        fleet.configure(&BACKLOG.replace("queue = '*'", &format!("queue = {queue}")));
        fleet.run(2_000);
        assert_eq!(fleet.paused_queues(), paused);
        assert_eq!(fleet.decisions_of("resume").len(), resumes);
    }
    assert_reason(fleet.decisions_of("resume")[0], "the rule no longer selects it");
}

#[test]
fn a_pattern_adds_no_queue_that_a_service_lacks() {
    let fleet = with_backlogs(&BACKLOG.replace("queue = '*'", "queue = 'c'"), [9, 9]);
    assert_eq!(fleet.view()["rules"], json!([]));
    assert_eq!(fleet.views["status"]["idleRules"], json!(["backlog"]));
}

#[test]
fn a_new_service_is_covered_and_an_excepted_one_is_not() {
    let mut fleet = TestFleet::new(&format!("{DB}except = 'batch-*'"));
    fleet.run(1_000);
    assert_eq!(fleet.views["status"]["idleRules"], json!([]));
    for service in ["batch-1", "billing"] {
        beat(&mut fleet, service, "down");
    }
    fleet.run(500);
    assert_eq!(paused_services(&fleet), ["billing"]);
}

#[test]
fn a_service_that_loses_its_label_is_released_once_it_is_not_frozen() {
    let config = |team: &str| {
        let rule = DB.replace("service = '*'", "labels = { team = 'pay*', core = true }");
        format!("{rule}[[service]]\nname = 'orders'\nlabels = {{ team = '{team}', core = true }}")
    };
    let mut fleet = TestFleet::new(&config("payments"));
    for service in ["orders", "other"] {
        beat(&mut fleet, service, "down");
    }
    fleet.run(1_000);
    fleet.send_override(json!({"command": "freeze", "ttl": "3s"}));
    fleet.configure(&config("risk"));
    fleet.run(2_000);
    assert_eq!(paused_services(&fleet), ["orders"]);
    fleet.run(2_000);
    assert!(paused_services(&fleet).is_empty());
}

#[test]
fn registered_labels_select_a_service() {
    let mut fleet = TestFleet::new(&DB.replace("service = '*'", "labels = { team = 'a' }"));
    beat(&mut fleet, "orders", "down");
    for (team, paused) in [("b", 0), ("a", 1), ("c", 0)] {
        fleet.register(json!({"instance": "i", "labels": {"team": team}}));
        fleet.run(1_000);
        assert_eq!(paused_services(&fleet).len(), paused, "{team}");
    }
}

#[test]
fn a_rule_is_switched_off_for_one_service() {
    let mut fleet = TestFleet::new(&format!("{DB}except = 'batch'"));
    for db in ["up", "down"] {
        for service in ["batch", "billing", "orders"] {
            beat(&mut fleet, service, db);
        }
        fleet.run(1_000);
    }
    let off = json!({"command": "disable-rule", "rule": "db", "by": "ana", "ttl": "10s"});
    assert_has(&fleet.send_override(off), json!({"service": "orders", "changed": true}));
    assert_reason(fleet.decision(), "the rule was disabled by ana");
    let answer = fleet.send_raw(json!({"command": "enable-rule", "rule": "db"}));
    assert_reason(&answer, "it stays disabled for single services, such as \"orders\"");
    fleet.take_over(0);
    fleet.run(5_000);
    assert_eq!(paused_services(&fleet), ["billing"]);
    assert_has(&fleet.view()["rules"][0], json!({"state": "disabled", "heldBy": {"actor": "ana"}}));
    fleet.run(6_000);
    assert_eq!(paused_services(&fleet), ["billing", "orders"]);

    let answer =
        fleet.send_raw(json!({"command": "disable-rule", "rule": "db", "service": "batch"}));
    assert_reason(&answer, "the rule does not select this service");
    fleet.send_override(json!({"command": "disable-rule", "rule": "db"}));
    let answer = fleet.send_override(json!({"command": "enable-rule", "rule": "db"}));
    assert_has(&answer, json!({"changed": true}));
    fleet.run(500);
    assert_eq!(paused_services(&fleet), ["billing", "orders"]);
}

#[test]
fn the_list_of_rules_sums_up_a_shared_rule_and_no_data_is_no_concern() {
    let mut fleet = TestFleet::orders(&format!("{DB}{BACKLOG}"));
    for number in 0..40 {
        beat(&mut fleet, &format!("s{number:02}"), if number < 7 { "down" } else { "up" });
    }
    fleet.run(3_000);
    let rows = |by_service| {
        let summaries = fleet.views.iter().filter(|(name, _)| name.ends_with('\t'));
        let summary = FleetSummary {
            fleet: serde_json::from_value(fleet.views["status"].clone()).unwrap(),
            services: summaries
                .map(|(_, it)| serde_json::from_value(it.clone()).unwrap())
                .collect(),
        };
        json!(rule_rows(summary, &fleet.driver.fleet().settings().rules, by_service))
    };
    let summary = "41 services: 7 firing (s00, s01, s02, s03, s04 and 2 more), 34 quiet";
    let expected = json!({"service": "*", "state": "firing", "matches": {"summary": summary}});
    assert_has(&rows(false)[0], expected);
    assert_eq!([false, true].map(|it| rows(it).as_array().unwrap().len()), [2, 42]);
    assert_has(&rows(false)[1], json!({"matches": {"summary": "1 service: 1 no-data"}}));
    let orders = &fleet.views[&ServiceSummary::field("orders")];
    assert_has(orders, json!({"row": {"severity": "ok"}, "rules": []}));
}

#[test]
fn the_most_specific_autoscaler_wins_and_a_pattern_skips_a_queue_without_a_group() {
    let mut fleet = TestFleet::new(
        "autoscale = [
            { service = '*', queue = '*', max = 1 },
            { service = '*', queue = 'a', max = 2 },
            { service = 'b*', queue = '*', max = 3 },
            { service = '*g', queue = '*', max = 4 },
            { labels = { team = 'x' }, queue = 'b', max = 5 },
            { service = 'billing', queue = 'c', max = 6 },
        ]",
    );
    let queues = ["a", "b", "c"].map(|name| json!({"name": name, "group": name}));
    let queues = Vec::from_iter(queues.into_iter().chain([json!({"name": "plain"})]));
    for (service, team, expected) in
        [("orders", "y", json!([2, 1, 1, null])), ("billing", "x", json!([3, 5, 6, null]))]
    {
        let labels = json!({"team": team});
        fleet.register(
            json!({"service": service, "instance": "i", "queues": queues, "labels": labels}),
        );
        fleet.run(1_000);
        let queues = fleet.views[service]["queues"].as_array().unwrap().iter();
        assert_eq!(Value::from_iter(queues.map(|it| it["autoscale"]["max"].clone())), expected);
    }
}

#[test]
fn matches_count_as_memory_and_keep_no_passing_name_in() {
    let mut fleet = TestFleet::orders("");
    let used = |fleet: &TestFleet| fleet.driver.fleet().services().memory().used;
    fleet.run(1_000);
    let before = used(&fleet);
    let always = "[[rule]]\nname = 'all'\nservice = '*'\nexcept = 'orders'\nwhen = '!alive'\n\
                  action = 'pause'\n";
    fleet.configure(&format!("{BACKLOG}{always}"));
    assert!(used(&fleet) > before);
    fleet.heartbeat(json!({"service": "job-1", "instance": "i", "heartbeatIntervalMs": 1_000}));
    fleet.run(90_000);
    assert_eq!(paused_services(&fleet), ["job-1"]);
    let services = fleet.driver.fleet().services();
    let ranks = BTreeSet::from_iter(services.rows().map(|row| services.expendable(row)));
    assert_eq!(ranks, BTreeSet::from([None, Some(Expendable::HeardOnce)]));
}

#[test]
fn a_pause_that_has_ended_keeps_no_dead_service_in() {
    let mut fleet = with_backlogs(BACKLOG, [9, 0]);
    set_backlogs(&mut fleet, [0, 0]);
    fleet.run(2_000);
    fleet.heartbeats.clear();
    fleet.run(90_000);
    let services = fleet.driver.fleet().services();
    assert_eq!(fleet.controls.len(), 2);
    assert_eq!(services.expendable(services.row("orders").unwrap()), Some(Expendable::Down));
}

#[test]
fn a_selector_that_is_missing_or_mistyped_is_refused_with_its_line() {
    let twice = "[[autoscale]]\nservice = '*'\nqueue = '*'\n".repeat(2);
    for (config, cause) in [
        (DB.replace("service = '*'\n", ""), "service is missing"),
        (DB.replace("'*'", "'a, b'"), "write several names as a list"),
        (format!("{DB}queue = []"), "queue: an empty list"),
        (format!("{DB}except = ['batch-.*']"), "regular expression"),
        ("[[autoscale]]\nqueue = '*'".into(), "service is missing"),
        (twice, "*/*"),
    ] {
        let error = Config::parse(&config, &[]).unwrap_err().to_string();
        assert!(error.contains("line ") && error.contains(cause), "{error}");
    }
}
