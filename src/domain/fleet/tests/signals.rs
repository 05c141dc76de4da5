//! Tests of what rules read of a service's dependencies and of the age of its records.

use super::harness::*;
use crate::domain::journal::Event;

fn rule(service: &str, when: &str, action: &str) -> String {
    format!(
        "[[dependency]]\nname = 'db'\ntcp = '127.0.0.1:1'\n\
         [[rule]]\nname = 'r'\nservice = {service}\nwhen = '{when}'\nhold = '0s'\naction = {action}\n"
    )
}

fn probe_db(fleet: &mut TestFleet, status: &str) {
    fleet.probe_repeatedly(&json!({"dependency": "db"}), status, 6);
}

fn report(fleet: &mut TestFleet, dependencies: Value) {
    for id in ["one", "two"] {
        fleet.set_field(id, "dependencies", dependencies.clone());
    }
    fleet.run(2 * TICK);
}

#[test]
fn a_pattern_spares_a_service_that_lists_other_dependencies_and_a_name_does_not() {
    for when in [r#"dependencies.db.status == "down""#, r#"!(dependencies.db.status == "up")"#] {
        for (service, listed, paused) in [
            ("'*'", json!(["cache"]), ""),
            ("'*'", json!(["db"]), "ab"),
            ("'*'", json!([]), "ab"),
            ("'orders'", json!(["cache"]), "ab"),
            ("['orders', 'x*']", json!(["cache"]), "ab"),
        ] {
            let mut fleet = TestFleet::orders(&rule(service, when, "'pause'"));
            fleet.register(json!({"instance": "one", "dependencies": listed}));
            probe_db(&mut fleet, "down");
            assert_eq!(fleet.paused_queues(), paused, "{service}, {listed}: {when}");
        }
    }
}

#[test]
fn a_dependency_that_is_not_used_does_not_keep_a_rule_from_releasing() {
    let when = r#"dependencies.db.status == "down" || gauges.errors.sum > 5"#;
    let mut fleet = TestFleet::orders(&rule("'*'", when, "'pause'"));
    fleet.register(json!({"instance": "one", "dependencies": ["cache"]}));
    fleet.set_errors(9);
    fleet.run(TICK);
    assert_eq!(fleet.decisions_of("pause")[0]["signals"]["dependencies.db.status"], "not used");
    fleet.set_errors(0);
    fleet.run(TICK);
    assert_eq!(fleet.paused_queues(), "");
}

#[test]
fn any_down_names_the_probed_and_the_reported_and_ignores_the_rest() {
    let mut fleet = TestFleet::orders(&rule("'*'", "dependencies.anyDown", "'pause'"));
    probe_db(&mut fleet, "down");
    report(&mut fleet, json!({"cache": "overloaded"}));
    assert_eq!(fleet.paused_queues(), "");

    fleet.register(json!({"instance": "one", "dependencies": ["db", "never-checked"]}));
    report(&mut fleet, json!({"cache": "down"}));
    assert_reason(fleet.decisions_of("pause")[0], "dependencies.anyDown (down: cache, db)");
    probe_db(&mut fleet, "up");
    assert_eq!(fleet.paused_queues(), "ab");
    report(&mut fleet, json!({"cache": "up"}));
    assert_eq!(fleet.paused_queues(), "");
}

#[test]
fn a_pause_for_a_reported_dependency_outlasts_a_takeover_and_the_death_of_all_instances() {
    for when in ["dependencies.anyDown", r#"dependencies.cache.status == "down""#] {
        let mut fleet = TestFleet::orders(&rule("'*'", when, "'pause'"));
        report(&mut fleet, json!({"cache": "down"}));
        fleet.take_over(1_000);
        fleet.run(20_000);
        fleet.heartbeats.clear();
        fleet.run(60_000);
        assert_eq!((fleet.paused_queues().as_str(), fleet.decisions_of("resume").len()), ("ab", 0));
    }
}

/// Returns a fleet whose queue `a` has the group `g`, which has caught up.
fn with_group(config: &str) -> TestFleet {
    let mut fleet = TestFleet::orders(config);
    fleet.register(json!({"instance": "one", "queues": [{"name": "a", "group": "g"}]}));
    wait(&mut fleet, 2, 0);
    fleet
}

/// Lets time pass, in which the group `g` commits nothing of `records`.
fn wait(fleet: &mut TestFleet, seconds: usize, records: i64) {
    for _ in 0..seconds {
        fleet.run(1_000);
        let topics =
            json!([{"topic": "t", "partitions": [{"p": 0, "s": 0, "c": 0, "e": records}]}]);
        let sample =
            json!({"at": fleet.now, "groups": [{"group": "g", "members": 1, "topics": topics}]});
        fleet.apply(fleet.now, [Event::Lag(serde_json::from_value(sample).unwrap())]);
    }
}

#[test]
fn an_age_rule_fires_after_a_stop_only_if_the_queue_does_not_catch_up() {
    let stops = [json!({"command": "pause"}), json!({"command": "scale", "consumers": 0})];
    for (when, stop) in [r#"age > duration("10s")"#, "ageMs > 10000"].into_iter().zip(stops) {
        let mut fleet = with_group(&rule("'*'", when, "'alert'"));
        fleet.send_override(stop);
        wait(&mut fleet, 60, 5);
        fleet.send_override(json!({"command": "clear"}));
        wait(&mut fleet, 10, 5);
        assert!(fleet.decisions_of("alert").is_empty(), "{when}");
        wait(&mut fleet, 4, 5);
        assert_eq!(fleet.decisions_of("alert").len(), 1, "{when}");
    }
}

#[test]
fn a_pause_does_not_resolve_an_age_alert() {
    let mut fleet = with_group(&rule("'*'", r#"age > duration("10s")"#, "'alert'"));
    wait(&mut fleet, 20, 5);
    assert_eq!(fleet.decisions_of("alert")[0]["signals"], json!({"age": "10s"}));
    fleet.send_override(json!({"command": "pause"}));
    wait(&mut fleet, 20, 5);
    assert!(fleet.decisions_of("resolve").is_empty());
}

#[test]
fn a_rule_that_pauses_while_records_are_young_lets_go_once_they_are_old() {
    let mut fleet = with_group(&rule("'orders'", "ageMs < 10000", "'pause'"));
    wait(&mut fleet, 5, 5);
    assert_eq!(fleet.paused_queues(), "ab");
    wait(&mut fleet, 15, 5);
    assert_eq!((fleet.paused_queues().as_str(), fleet.decisions_of("pause").len()), ("", 1));
}
