//! Tests of queues with more than one consumer group: a group for each instance, or the groups of
//! retry topics. The service `orders` has the instances `one` and `two`, and the queues `a` and `b`.

use super::harness::*;

/// Registers the queue `a` in this group, and `b` in a shared one.
fn register(fleet: &mut TestFleet, id: &str, version: &str, group: &str) {
    let queues =
        json!([{"name": "a", "group": group, "topics": ["t"]}, {"name": "b", "group": "b"}]);
    fleet.register(json!({"instance": id, "version": version, "queues": queues}));
}

fn totals(fleet: &TestFleet) -> [Option<u64>; 2] {
    ["a", "b"].map(|queue| fleet.control()["queues"][queue]["consumers"].as_u64())
}

fn status(fleet: &TestFleet, group: &str) -> Value {
    json!(fleet.driver.fleet().lag().group(group).unwrap().status)
}

fn confirm_pause(fleet: &mut TestFleet) {
    fleet.send_override(json!({"command": "pause", "queue": "a"}));
    for id in ["one", "two"] {
        fleet.set_field(id, "queues", json!([{"name": "a", "paused": true}, {"name": "b"}]));
    }
}

#[test]
fn a_queue_with_a_group_for_each_instance_is_never_scaled() {
    let mut fleet = TestFleet::orders("[[autoscale]]\nservice = '*'\nqueue = '*'\nmax = 4");
    register(&mut fleet, "one", "1", "cache-1");
    fleet.send_override(json!({"command": "scale", "consumers": 1}));
    assert_eq!(totals(&fleet), [Some(1), Some(1)]);
    register(&mut fleet, "two", "1", "cache-2");
    assert_eq!(totals(&fleet), [None, Some(1)]);
    assert!(fleet.control()["queues"]["a"]["unlisted"].is_null());

    fleet.take_over(1_000);
    fleet.run(1_000);
    let answer = fleet.send_override(json!({"command": "scale", "consumers": 0}));
    assert_has(&answer, json!({"consumers": 0}));
    // The CLI exits with 3 on these words, so a scale that only spares a queue must not have them.
    assert!(!answer["reason"].as_str().unwrap().contains("not scaled, since"));
    let answer = fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 3}));
    assert_reason(&answer, "not scaled, since each instance has a group of its own");
    assert_eq!(totals(&fleet), [None, Some(0)]);
    assert_eq!(fleet.service().autoscaled_queues().len(), 1);

    register(&mut fleet, "one", "2", "shared");
    assert_eq!(totals(&fleet), [None, Some(0)]);
    register(&mut fleet, "two", "2", "shared");
    assert_eq!(totals(&fleet), [Some(3), Some(0)]);
}

#[test]
fn one_instance_can_declare_its_group_and_a_deploy_can_rename_a_shared_one() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "scale", "consumers": 0}));
    register(&mut fleet, "one", "1", "old");
    register(&mut fleet, "two", "2", "new");
    assert_eq!(totals(&fleet), [Some(0), Some(0)]);
    let queues = json!([{"name": "a", "group": "new", "perInstance": true}, {"name": "b"}]);
    fleet.register(json!({"instance": "two", "version": "2", "queues": queues}));
    assert_eq!(totals(&fleet), [None, Some(0)]);
}

#[test]
fn a_pause_covers_the_group_of_each_instance() {
    let mut fleet = TestFleet::orders("");
    register(&mut fleet, "one", "1", "cache-1");
    register(&mut fleet, "two", "1", "cache-2");
    confirm_pause(&mut fleet);
    for group in ["cache-1", "cache-2"] {
        fleet.poll_lag(group, 60, |_| 0);
        assert_eq!(status(&fleet, group), "paused");
    }
}

#[test]
fn a_pause_covers_the_groups_of_retry_topics() {
    let mut fleet = TestFleet::orders("");
    let retries = json!([{"group": "g-retry", "topics": ["t"]}]);
    let queues = json!([{"name": "a", "group": "g", "topics": ["u"], "retries": retries}]);
    fleet.register(json!({"instance": "one", "queues": queues}));
    confirm_pause(&mut fleet);
    fleet.poll_lag("g-retry", 60, |_| 0);
    assert_eq!(status(&fleet, "g-retry"), "paused");
    fleet.send_override(json!({"command": "resume", "queue": "a"}));
    fleet.poll_lag("g-retry", 60, |_| 0);
    assert_eq!(status(&fleet, "g-retry"), "stalled");
}
