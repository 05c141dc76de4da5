//! Tests that Weir reports a command as applied only when neither the instances' heartbeats nor the
//! group's commits contradict that.
//!
//! In `TestFleet::orders`, the instances `one` and `two` run the queues `a` and `b`. `set_field`
//! changes an instance's heartbeats, `run` lets milliseconds pass, and `take_over` restores the
//! fleet as another node would. `poll_lag(group, seconds, committed)` samples a group with a
//! backlog once a second. `committed` gives its offset from the milliseconds since `START`.

use super::harness::*;
use crate::domain::journal::Event;

/// Makes an instance report that it has applied the last control record, with this state of queue
/// `a`.
fn report_applied(fleet: &mut TestFleet, id: &str, mut report: Value) {
    report["name"] = "a".into();
    fleet.set_field(id, "queues", json!([report, {"name": "b"}]));
    fleet.set_field(id, "generation", fleet.control()["generation"].clone());
}

fn report_paused(fleet: &mut TestFleet) {
    ["one", "two"].iter().for_each(|id| report_applied(fleet, id, json!({"paused": true})));
}

/// Returns a fleet in which queue `a` consumes as the group `g`.
fn with_group() -> TestFleet {
    let mut fleet = TestFleet::orders("");
    let queues = json!([{"name": "a", "group": "g", "topics": ["t"]}, {"name": "b"}]);
    fleet.register(json!({"instance": "one", "queues": queues}));
    fleet
}

#[test]
fn a_scale_is_not_applied_until_the_counts_match() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 8}));
    report_applied(&mut fleet, "one", json!({"consumers": 4}));
    report_applied(&mut fleet, "two", json!({"consumers": 1}));
    fleet.run(31_000);
    assert!(fleet.decisions_of("applied").is_empty());
    assert_has(fleet.decision(), json!({"command": "overdue", "instances": ["two"]}));
    assert_reason(fleet.decision(), "two runs 1 consumer of queue a, and should run 4");
    assert_has(
        &fleet.view()["queues"][0],
        json!({"unapplied": "queue a has 5 consumers, and should have 8"}),
    );
    report_applied(&mut fleet, "two", json!({"consumers": 4}));
    assert_has(fleet.decision(), json!({"command": "applied"}));
    assert_has(fleet.view(), json!({"control": "applied"}));
}

#[test]
fn right_shares_with_a_wrong_sum_are_not_applied() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 8}));
    fleet.set_field("two", "status", json!("stopping"));
    report_applied(&mut fleet, "one", json!({"consumers": 4}));
    fleet.run(6_000);
    assert!(fleet.decisions_of("applied").is_empty());
    report_applied(&mut fleet, "one", json!({"consumers": 8}));
    assert_has(fleet.decisions_of("applied")[0], json!({"generation": 1}));
}

#[test]
fn a_pause_does_not_wait_for_a_scale_that_cannot_be_carried_out() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 8, "id": "scale"}));
    fleet.send_override(json!({"command": "pause", "id": "pause"}));
    for id in ["one", "two"] {
        report_applied(&mut fleet, id, json!({"paused": true, "consumers": 1}));
    }
    assert_eq!(fleet.decisions_of("applied").len(), 1);
    assert_has(fleet.decision(), json!({"overrideId": "pause"}));
}

#[test]
fn a_resume_is_not_applied_while_consumers_stay_paused() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause"}));
    report_paused(&mut fleet);
    fleet.send_override(json!({"command": "resume"}));
    report_applied(&mut fleet, "one", json!({"paused": true, "consumers": 0}));
    report_applied(&mut fleet, "two", json!({"paused": true, "consumers": 1}));
    assert_eq!(fleet.decisions_of("applied").len(), 1);
    report_applied(&mut fleet, "two", json!({"paused": false, "consumers": 1}));
    assert_eq!(fleet.decisions_of("applied").len(), 2);
}

#[test]
fn a_client_that_controls_no_consumer_confirms_nothing_and_holds_up_no_other() {
    let mut fleet = TestFleet::new("");
    fleet.heartbeats.insert("web".into(), json!({"instance": "web"}));
    fleet.run(500);
    fleet.send_override(json!({"command": "pause"}));
    fleet.set_field("web", "generation", json!(1));
    fleet.run(31_000);
    assert!(fleet.decisions_of("applied").is_empty());
    assert_reason(fleet.decisions_of("overdue")[0], "web controls no consumer");
    fleet.start_instance("one");
    report_applied(&mut fleet, "one", json!({"paused": true}));
    assert_has(fleet.decision(), json!({"command": "applied"}));

    fleet.send_override(json!({"command": "pause", "queue": "c"}));
    ["one", "web"].iter().for_each(|id| fleet.set_field(id, "generation", json!(2)));
    fleet.run(31_000);
    assert_reason(fleet.decision(), "no live instance controls a consumer of queue c");
}

#[test]
fn an_uncontrolled_consumer_blocks_what_is_meant_for_it_and_is_named_beside_the_rest() {
    for (request, group, is_applied) in [
        (json!({"command": "pause"}), "other", false),
        (json!({"command": "scale", "consumers": 0}), "other", false),
        (json!({"command": "pause", "queue": "a"}), "g", false),
        (json!({"command": "pause", "queue": "a"}), "other", true),
    ] {
        let mut fleet = with_group();
        let streams = json!([{"name": "app", "kind": "kafka-streams", "group": group}]);
        fleet.set_field("two", "uncontrolled", streams);
        fleet.send_override(request.clone());
        for id in ["one", "two"] {
            report_applied(&mut fleet, id, json!({"paused": true, "consumers": 0}));
        }
        fleet.poll_lag("g", 32, |_| 7);
        let kind = if is_applied { "applied" } else { "overdue" };
        assert_eq!(fleet.decisions_of("applied").len(), usize::from(is_applied), "{request}");
        assert_reason(
            fleet.decisions_of(kind)[0],
            &format!("two still runs app (kafka-streams, group {group})"),
        );
    }
}

#[test]
fn a_pause_is_not_applied_while_the_group_commits_at_any_interval() {
    for interval in [1_000, 5_000, 9_000] {
        let mut fleet = with_group();
        let committing = move |ms| ms / interval;
        fleet.poll_lag("g", 20, committing);
        fleet.send_override(json!({"command": "pause"}));
        report_paused(&mut fleet);
        fleet.poll_lag("g", 32, committing);
        fleet.take_over(0);
        fleet.poll_lag("g", 20, committing);
        assert!(fleet.decisions_of("applied").is_empty(), "at an interval of {interval} ms");
        assert_eq!(fleet.decisions_of("overdue").len(), 1);
        assert_reason(
            fleet.decision(),
            "pause not in effect within 30s; group g goes on committing",
        );
        assert_has(fleet.view(), json!({"control": "overdue"}));
        let last = committing(fleet.now - START);
        fleet.poll_lag("g", 60, |_| last);
        assert_eq!(fleet.decisions_of("applied").len(), 1);
    }
}

#[test]
fn a_busy_group_that_stops_is_confirmed_within_a_few_samples() {
    let mut fleet = with_group();
    fleet.poll_lag("g", 5, |ms| ms);
    fleet.send_override(json!({"command": "pause"}));
    report_paused(&mut fleet);
    fleet.poll_lag("g", 1, |_| 5_500);
    // The commit of the work that was in progress is no sign that the pause is ignored.
    let unapplied = "the commits of group g are still being checked";
    assert_has(&fleet.view()["queues"][0], json!({"unapplied": unapplied}));
    fleet.poll_lag("g", 3, |_| 5_500);
    assert_eq!(fleet.decision()["reason"], "pause applied by every live instance (2 instances)");
}

#[test]
fn a_confirmation_says_what_could_not_be_checked() {
    let mut fleet = with_group();
    fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 0}));
    report_paused(&mut fleet);
    fleet.run(10_000);
    assert_reason(fleet.decisions_of("applied")[0], "Weir could not check the commits of group g");
    assert_reason(fleet.decisions_of("applied")[0], "one reports no count of consumers");
}

#[test]
fn an_unlisted_instance_that_runs_its_own_count_is_told_to_upgrade() {
    // An instance is unlisted until the control record gives it a share. Meanwhile a client with
    // `unlisted-share` runs the record's count for such instances, and any other runs its own.
    for (capabilities, is_outdated) in [(json!([]), true), (json!(["unlisted-share"]), false)] {
        let mut fleet = TestFleet::orders("");
        fleet.send_override(json!({"command": "scale", "queue": "a", "consumers": 0}));
        fleet.register(json!({"instance": "new", "capabilities": capabilities}));
        fleet.start_instance("new");
        report_applied(&mut fleet, "new", json!({"consumers": 2}));
        fleet.run(1_000);
        let why = fleet.view()["instances"][0]["unapplied"].as_str().unwrap();
        assert!(why.starts_with("runs 2 consumers of queue a, and should run 0"), "{why}");
        assert_eq!(why.contains("upgrade it"), is_outdated);
    }
}

#[test]
fn a_command_without_an_id_that_is_undone_first_is_not_confirmed_later() {
    let mut fleet = TestFleet::orders("");
    fleet.send_override(json!({"command": "pause"}));
    fleet.send_override(json!({"command": "resume"}));
    ["one", "two"].iter().for_each(|id| fleet.set_field(id, "generation", json!(2)));
    assert_eq!(fleet.decisions_of("applied").len(), 1);
    assert_reason(fleet.decisions_of("superseded")[0], "pause undone");
}

#[test]
fn a_confirmation_is_withdrawn_once_when_the_group_commits_again() {
    let mut fleet = with_group();
    fleet.poll_lag("g", 8, |_| 1);
    fleet.send_override(json!({"command": "pause", "id": "p"}));
    report_paused(&mut fleet);
    fleet.poll_lag("g", 5, |_| 1);
    // One late commit, or an operator's reset, does not count as consuming.
    fleet.poll_lag("g", 50, |_| 2);
    assert_has(fleet.decision(), json!({"command": "applied", "overrideId": "p"}));

    let slowly = |ms| ms / 30_000 + 10;
    fleet.poll_lag("g", 100, slowly);
    fleet.take_over(0);
    fleet.poll_lag("g", 100, slowly);
    assert_eq!((fleet.decisions_of("applied").len(), fleet.decisions_of("overdue").len()), (1, 1));
    assert_has(fleet.decision(), json!({"command": "overdue", "overrideId": "p"}));
    assert_reason(fleet.decision(), "pause is no longer in effect; group g goes on committing");
    let last = slowly(fleet.now - START);
    fleet.poll_lag("g", 50, |_| last);
    assert_has(fleet.decision(), json!({"command": "applied", "overrideId": "p"}));
}

#[test]
fn a_pause_stays_overdue_while_an_idle_group_has_members_and_no_client() {
    let queue = "{ name = 'a', group = 'g', topics = ['t'] }";
    let mut fleet = TestFleet::new(&format!("[[service]]\nname = 'orders'\nqueues = [{queue}]"));
    fleet.poll_lag("g", 5, |_| 7);
    fleet.send_override(json!({"command": "pause"}));
    fleet.poll_lag("g", 90, |_| 7);
    let unapplied = "group g has members, and no live instance has a Weir client";
    assert_has(fleet.view(), json!({"control": "overdue"}));
    assert_has(&fleet.view()["queues"][0], json!({"unapplied": unapplied}));
    assert!(fleet.decisions_of("applied").is_empty());
}

#[test]
fn a_pause_of_a_streams_group_with_no_client_is_overdue_until_records_have_waited() {
    let queue = "{ name = 'a', group = 'g', topics = ['t'] }";
    let mut fleet = TestFleet::new(&format!("[[service]]\nname = 'orders'\nqueues = [{queue}]"));
    let poll = |fleet: &mut TestFleet, seconds: u32, end: i64| {
        for _ in 0..seconds {
            fleet.run(1_000);
            // The keys are the partition, and its start, committed and end offsets.
            let topics =
                json!([{"topic": "t", "partitions": [{"p": 0, "s": 0, "c": 7, "e": end}]}]);
            let groups = json!([{"group": "g", "type": "streams", "topics": topics}]);
            let sample = serde_json::from_value(json!({"at": fleet.now, "groups": groups}));
            fleet.apply(fleet.now, [Event::Lag(sample.unwrap())]);
        }
    };
    poll(&mut fleet, 5, 7);
    fleet.send_override(json!({"command": "pause"}));
    poll(&mut fleet, 90, 7);
    let unapplied = "group g may have members, and no live instance has a Weir client";
    assert_has(&fleet.view()["queues"][0], json!({"unapplied": unapplied}));
    assert_has(fleet.view(), json!({"control": "overdue"}));
    poll(&mut fleet, 50, 8);
    assert_has(&fleet.view()["queues"][0], json!({"status": "paused", "unapplied": null}));
}
