//! Tests of throttles, which limit a queue's records a second.
//!
//! The service `orders` has the instances `one` and `two`. Its queue `a` reads the twelve partitions
//! of the topic `t` as the group `g`, and its queue `b` has no group.

use super::harness::*;
use crate::api::explain::Explainer;
use crate::config::Config;
use crate::domain::journal::Event;

const RULES: &str = "
[[rule]]
name = 'slow'
service = 'orders'
when = 'gauges.errors.sum > 5'
hold = '1s'
action = 'throttle'
rate = 20

[[rule]]
name = 'slower'
service = 'orders'
queue = 'a'
when = 'gauges.errors.sum > 50'
hold = '1s'
action = 'throttle'
rate = 2.5
";

fn register(fleet: &mut TestFleet, id: &str, capabilities: &[&str]) {
    let queues = json!([{"name": "a", "group": "g", "topics": ["t"]}, {"name": "b"}]);
    fleet.register(json!({"instance": id, "queues": queues, "capabilities": capabilities}));
}

fn orders(config: &str) -> TestFleet {
    let mut fleet = TestFleet::orders(config);
    register(&mut fleet, "one", &["throttle"]);
    register(&mut fleet, "two", &["throttle"]);
    fleet
}

fn throttle(fleet: &mut TestFleet, rate: f64) -> Value {
    fleet.send_override(json!({"command": "throttle", "queue": "a", "rate": rate}))
}

fn obey(fleet: &mut TestFleet) {
    let generation = fleet.control()["generation"].clone();
    fleet.set_field("one", "generation", generation.clone());
    fleet.set_field("two", "generation", generation);
}

fn rates(fleet: &TestFleet) -> [Option<f64>; 2] {
    ["a", "b"].map(|queue| fleet.control()["queues"][queue]["rate"].as_f64())
}

fn shares(fleet: &TestFleet) -> Vec<f64> {
    serde_json::from_value(fleet.control()["queues"]["a"]["partitionRates"]["t"].clone()).unwrap()
}

/// Lets time pass with a lag sample a second. `offsets` gives a partition's commit and end in each
/// second. The group also has a large backlog on a topic of some other queue.
fn poll(fleet: &mut TestFleet, seconds: i64, offsets: impl Fn(i64, i64) -> (Option<i64>, i64)) {
    for second in 0..seconds {
        let partitions = Value::from_iter((0..12).map(|partition| {
            let (committed, end) = offsets(partition, second);
            json!({"p": partition, "s": 0, "c": committed, "e": end})
        }));
        let other = json!({"topic": "u", "partitions": [{"p": 0, "c": second, "e": 1 << 30}]});
        let topics = json!([{"topic": "t", "partitions": partitions}, other]);
        let groups = json!([{"group": "g", "members": 2, "topics": topics}]);
        let sample = serde_json::from_value(json!({"at": fleet.now, "groups": groups})).unwrap();
        fleet.apply(fleet.now, [Event::Lag(sample)]);
        fleet.run(1_000);
    }
}

/// Returns offsets by which only `hot` has a backlog, and commits `rate` records a second.
fn all_on(hot: i64, rate: i64) -> impl Fn(i64, i64) -> (Option<i64>, i64) {
    move |partition, second| (Some(if partition == hot { second * rate } else { 99_000 }), 99_000)
}

#[test]
fn an_override_throttles_each_queue_until_it_is_replaced_cleared_or_over() {
    let mut fleet = orders("");
    let answer = fleet.send_override(json!({"command": "throttle", "rate": "50"}));
    assert_has(&answer, json!({"command": "throttle", "changed": true, "rate": 50.0}));
    assert_has(fleet.control(), json!({"command": "throttle", "paused": false}));
    fleet.send_override(json!({"command": "throttle", "queue": "a", "rate": 80.5, "ttl": "2s"}));
    assert_eq!(rates(&fleet), [Some(80.5), Some(50.0)]);
    fleet.run(3_000);
    assert_eq!(rates(&fleet), [Some(50.0); 2]);
    fleet.send_override(json!({"command": "pause"}));
    fleet.send_override(json!({"command": "resume"}));
    assert_eq!(rates(&fleet), [Some(50.0); 2]);
    fleet.send_override(json!({"command": "clear"}));
    assert_eq!(rates(&fleet), [None; 2]);
}

#[test]
fn the_lowest_rule_wins_and_an_override_outranks_it() {
    let mut fleet = orders(RULES);
    fleet.set_errors(99);
    fleet.run(1_000);
    assert_eq!(rates(&fleet), [Some(2.5), Some(20.0)]);
    assert_has(&fleet.view()["queues"][0]["throttle"], json!({"source": "rule:slower"}));
    throttle(&mut fleet, 100.0);
    assert_eq!(rates(&fleet), [Some(100.0), Some(20.0)]);
    fleet.set_errors(0);
    fleet.run(2_000);
    assert_eq!(rates(&fleet), [Some(100.0), None]);
}

#[test]
fn a_schedule_throttles_for_its_window() {
    let mut fleet = orders(
        "[[schedule]]\nname = 'night'\ncron = '0 0 * * *'\nfor = '5s'\nservice = 'orders'\n\
         queue = 'a'\naction = 'throttle'\nrate = 5",
    );
    fleet.run(1_000);
    assert_eq!(rates(&fleet), [Some(5.0), None]);
    fleet.run(5_000);
    assert_eq!(rates(&fleet), [None; 2]);
    let decisions = fleet.decisions_of("throttle");
    assert_has(decisions[0], json!({"source": "schedule:night", "rate": 5.0}));
    assert_has(decisions[1], json!({"changed": true, "rate": null}));
}

#[test]
fn a_rate_that_is_missing_misplaced_or_zero_is_refused() {
    for (from, to, cause) in [
        ("rate = 20", "", "needs rate"),
        ("rate = 20", "rate = 0", "pause it"),
        ("rate = 20", "rate = -1", "from 0.001"),
        ("rate = 20", "rate = 20\nconsumers = 2", "consumers goes with"),
        ("'throttle'", "'pause'", "rate goes with"),
    ] {
        let Err(error) = Config::parse(&RULES.replace(from, to), &[]) else { panic!("{to}") };
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_instance_without_the_capability_never_counts_as_throttled() {
    let mut fleet = orders("fleet.apply_within = '2s'");
    register(&mut fleet, "two", &[]);
    throttle(&mut fleet, 50.0);
    obey(&mut fleet);
    fleet.run(4_000);
    assert_has(fleet.decision(), json!({"command": "overdue", "instances": ["two"]}));
    assert_reason(fleet.decision(), "lacks the capability throttle: upgrade it");
    // A pause does not wait for the throttle.
    fleet.send_override(json!({"command": "pause", "queue": "b"}));
    obey(&mut fleet);
    assert_reason(fleet.decision(), "pause applied");
    register(&mut fleet, "two", &["throttle"]);
    assert_reason(fleet.decision(), "throttle applied");
}

#[test]
fn a_queue_that_cannot_be_throttled_does_not_hold_up_the_others() {
    for (unable, reason) in [("b", "throttle applied"), ("a", "pause or scale it instead")] {
        let mut fleet = orders("fleet.apply_within = '2s'");
        let queues = json!([
            {"name": "a", "group": "g", "topics": ["t"], "throttle": unable != "a"},
            {"name": "b", "throttle": unable != "b"},
        ]);
        fleet.register(json!({"instance": "two", "queues": queues, "capabilities": ["throttle"]}));
        throttle(&mut fleet, 50.0);
        obey(&mut fleet);
        fleet.run(4_000);
        assert_reason(fleet.decision(), reason);
        let of_a = if unable == "a" { "overdue" } else { "applied" };
        assert_has(&fleet.view()["queues"][0], json!({"name": "a", "control": of_a}));
        assert_has(&fleet.view()["queues"][1], json!({"name": "b", "control": "applied"}));
    }
}

#[test]
fn shares_follow_demand_quietly_and_survive_a_takeover() {
    let mut fleet = orders("");
    throttle(&mut fleet, 50.0);
    obey(&mut fleet);
    let decisions = fleet.decisions.len();
    poll(&mut fleet, 8, all_on(3, 50));
    assert!(shares(&fleet)[3] > 48.0 && shares(&fleet)[0] > 0.1, "{:?}", shares(&fleet));
    assert_eq!(fleet.control()["queues"]["a"]["partitionRates"]["u"], Value::Null);
    assert_eq!((fleet.controls.len(), fleet.decisions.len()), (2, decisions));
    assert_eq!(fleet.view()["control"], "applied");
    let desired = fleet.service().desired();
    assert_eq!((desired.command_generation(), desired.generation()), (1, 2));

    fleet.take_over(1_000);
    fleet.run(2_000);
    assert_eq!(fleet.controls.len(), 2);
    throttle(&mut fleet, 100.0);
    assert!((shares(&fleet)[3] - 97.25).abs() < 0.1, "{:?}", shares(&fleet));
    poll(&mut fleet, 2, all_on(7, 100));
    assert!(shares(&fleet)[7] > 97.0, "{:?}", shares(&fleet));
}

#[test]
fn a_backlog_without_a_commit_gets_what_the_certain_ones_leave() {
    let mut fleet = orders("");
    throttle(&mut fleet, 50.0);
    poll(&mut fleet, 2, |partition, _| (None, if partition == 3 { 9_000 } else { 0 }));
    assert!(shares(&fleet)[3] > 45.0, "{:?}", shares(&fleet));
    // The consumers of the other partitions may have started at the end.
    let mut fleet = orders("");
    throttle(&mut fleet, 50.0);
    poll(&mut fleet, 2, |partition, _| ((partition == 5).then_some(0), 9_000));
    assert!(shares(&fleet)[5] > 45.0, "{:?}", shares(&fleet));
}

#[test]
fn a_queue_stalls_only_when_it_is_slower_than_its_throttle_explains() {
    let mut fleet = orders("lag.window = '5s'");
    throttle(&mut fleet, 1.0);
    poll(&mut fleet, 20, all_on(3, 0));
    assert_ne!(fleet.view()["queues"][0]["status"], "stalled");
    poll(&mut fleet, 15, all_on(3, 0));
    assert_eq!(fleet.view()["queues"][0]["status"], "stalled");
    assert_eq!(fleet.view()["queues"][0]["throttle"]["limiting"], false);
}

#[test]
fn a_throttle_is_not_limiting_for_a_queue_that_uses_two_thirds_of_it() {
    let mut fleet = orders("");
    throttle(&mut fleet, 60.0);
    poll(&mut fleet, 20, all_on(3, 40));
    assert_eq!(fleet.view()["queues"][0]["throttle"]["limiting"], false);
}

#[test]
fn the_autoscaler_holds_and_explain_blames_the_throttle() {
    let mut fleet = orders("[[autoscale]]\nservice = 'orders'\nqueue = 'a'\nmax = 12");
    throttle(&mut fleet, 50.0);
    poll(&mut fleet, 40, all_on(3, 50));
    let autoscale = &fleet.view()["queues"][0]["autoscale"];
    assert_has(autoscale, json!({"hold": "throttled", "figures": {"capacity": null}}));
    assert_reason(fleet.decisions_of("hold")[0], "throttled to 50/s by an override");
    assert!(fleet.decisions_of("scale").is_empty());

    let service = serde_json::from_value(fleet.view().clone()).unwrap();
    let all = serde_json::from_value(fleet.views["status"].clone()).unwrap();
    let lines = Explainer { service: &service, fleet: &all }.queue(&service.queues[0]).join("\n");
    assert!(lines.contains("throttled to 50/s by an override"), "{lines}");
    assert!(lines.contains("The throttle is why records wait"), "{lines}");
}
