//! Tests that what instances report keeps a group from a false `stalled` or `stopped`. The service
//! `orders` has the instances `one` and `two`, whose queue `a` reads the topic `t`.

use super::harness::*;
use crate::domain::journal::Event;

const ALERT: &str = "[[rule]]\nname = 'stuck'\ngroup = '*'\naction = 'alert'\n\
                     when = 'lagStatus in [\"stalled\", \"stopped\"]'";

fn register(fleet: &mut TestFleet, id: &str, group: &str, per_instance: bool) {
    let queue = json!({"name": "a", "group": group, "topics": ["t"], "perInstance": per_instance});
    fleet.register(json!({"instance": id, "queues": [queue]}));
    fleet.run(2_000);
}

/// Samples a group with a backlog each second, and returns its last status, or null without one.
fn poll(fleet: &mut TestFleet, group: &str, seconds: u32, members: u32, committed: u32) -> Value {
    for _ in 0..seconds {
        fleet.run(1_000);
        let partitions = json!([{"p": 0, "s": 0, "c": committed, "n": committed, "e": 1_000}]);
        let topics = json!([{"topic": "t", "partitions": partitions}]);
        let groups = json!([{"group": group, "members": members, "topics": topics}]);
        let sample = serde_json::from_value(json!({"at": fleet.now, "groups": groups})).unwrap();
        fleet.apply(fleet.now, [Event::Lag(sample)]);
    }
    json!(fleet.driver.fleet().lag().group(group).map(|lag| lag.status))
}

#[test]
fn the_silence_of_a_group_that_commits_each_second_gets_the_window_if_its_instance_has_crashed() {
    for (has_crashed, expected) in [(false, "stalled"), (true, "ok")] {
        let mut fleet = TestFleet::orders("");
        register(&mut fleet, "one", "g", false);
        for committed in 1..=30 {
            poll(&mut fleet, "g", 1, 1, committed);
        }
        if has_crashed {
            fleet.heartbeats.remove("one");
        }
        assert_eq!(poll(&mut fleet, "g", 7, 1, 30), "ok");
        assert_eq!(poll(&mut fleet, "g", 1, 1, 30), expected);
        assert_eq!(poll(&mut fleet, "g", 30, 1, 30), expected);
        assert_eq!(poll(&mut fleet, "g", 10, 1, 30), "stalled");
    }
}

#[test]
fn the_applications_own_pause_is_no_stall_and_its_end_starts_a_new_window() {
    let mut fleet = TestFleet::orders(ALERT);
    register(&mut fleet, "one", "g", false);
    fleet.set_field("one", "queues", json!([{"name": "a", "pausedByApplication": true}]));
    assert_eq!(poll(&mut fleet, "g", 100, 1, 0), "paused");
    assert_eq!(fleet.statuses("queue").last(), Some(&"paused"));
    fleet.take_over(1_000);
    assert_eq!(poll(&mut fleet, "g", 60, 1, 0), "paused");
    fleet.set_field("one", "queues", json!([{"name": "a"}]));
    assert_eq!(poll(&mut fleet, "g", 44, 1, 0), "unknown");
    assert!(fleet.decisions_of("alert").is_empty());
    assert_eq!(poll(&mut fleet, "g", 1, 1, 0), "stalled");
}

#[test]
fn the_own_group_of_an_instance_that_is_gone_is_not_watched_even_after_a_takeover() {
    let mut fleet = TestFleet::orders(ALERT);
    register(&mut fleet, "one", "old", true);
    poll(&mut fleet, "old", 1, 1, 0);
    assert_eq!(poll(&mut fleet, "old", 3, 0, 0), "stopped");
    fleet.heartbeats.remove("one");
    fleet.heartbeat(json!({"instance": "one", "status": "stopping"}));
    assert_eq!(poll(&mut fleet, "old", 3, 0, 0), Value::Null);
    assert_eq!(fleet.decisions_of("resolve").len(), 1);

    // The id returns with another group, so that only the stored mark tells of the old one.
    register(&mut fleet, "one", "new", true);
    fleet.start_instance("one");
    fleet.take_over(1_000);
    assert_eq!(poll(&mut fleet, "old", 50, 1, 0), Value::Null);
    fleet.run(600_000);
    assert_eq!(poll(&mut fleet, "old", 3, 0, 0), Value::Null);
    assert_eq!(fleet.decisions_of("alert").len(), 1);
    // A consumer that Weir does not know has taken the group's name.
    assert_eq!(poll(&mut fleet, "old", 1, 1, 0), "unknown");
}
