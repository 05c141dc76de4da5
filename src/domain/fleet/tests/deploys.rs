//! Tests that a rollout of the service `orders` is published once, as a `deploy` on the health topic.

use super::harness::*;

fn register(fleet: &mut TestFleet, instance: &str, version: &str) {
    fleet.register(json!({"instance": instance, "version": version}));
}

fn deploys(fleet: &TestFleet) -> Vec<&str> {
    let deploys = fleet.health.iter().filter(|event| event["kind"] == "deploy");
    deploys.map(|event| event["reason"].as_str().unwrap()).collect()
}

#[test]
fn a_rollout_is_one_deploy_whatever_registers_during_it() {
    let mut fleet = TestFleet::new("");
    for (instance, version) in [("a", "1"), ("b", "1"), ("c", "2"), ("a", "1"), ("d", "1")] {
        register(&mut fleet, instance, version);
    }
    fleet.register(json!({"instance": "unversioned"}));
    fleet.take_over(0);
    for (instance, version) in [("b", "1"), ("e", "2"), ("a", "2"), ("c", "2")] {
        register(&mut fleet, instance, version);
    }
    assert_eq!(deploys(&fleet), ["version 1", "version 2, after 1"]);
}

#[test]
fn a_rollback_is_a_deploy_and_so_is_the_next_attempt() {
    let mut fleet = TestFleet::new("");
    for version in ["1", "2", "1"] {
        register(&mut fleet, "a", version);
    }
    // The canary `b` gets version 2 and loses it again, while `a` keeps running version 1.
    for (instance, version) in [("b", "2"), ("b", "1"), ("a", "1"), ("b", "2")] {
        register(&mut fleet, instance, version);
    }
    let (forward, back) = ("version 2, after 1", "back to version 1, as 2 has gone");
    assert_eq!(
        deploys(&fleet),
        ["version 1", forward, "version 1, after 2", forward, back, forward]
    );
}
