//! A command counts as applied only when nothing speaks against it.

use super::rig::*;

/// Makes an instance report the last generation, with this state of queue `a`.
fn claim(rig: &mut Rig, id: &str, mut report: Value) {
    report["name"] = "a".into();
    rig.set(id, "queues", json!([report, {"name": "b"}]));
    rig.set(id, "generation", rig.control()["generation"].clone());
}

fn claim_paused(rig: &mut Rig) {
    ["one", "two"].iter().for_each(|id| claim(rig, id, json!({"paused": true})));
}

/// Queue `a` consumes as the group `g`.
fn with_group() -> Rig {
    let mut rig = Rig::orders("");
    let queues = json!([{"name": "a", "group": "g", "topics": ["t"]}, {"name": "b"}]);
    rig.register(json!({"instance": "one", "queues": queues}));
    rig
}

#[test]
fn a_scale_is_not_applied_until_the_counts_match() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 8}));
    claim(&mut rig, "one", json!({"consumers": 4}));
    claim(&mut rig, "two", json!({"consumers": 1}));
    rig.run(31_000);
    assert!(rig.decided("applied").is_empty());
    has(rig.decision(), json!({"command": "overdue", "instances": ["two"]}));
    says(rig.decision(), "two runs 1 consumer of queue a, and should run 4");
    has(
        &rig.view()["queues"][0],
        json!({"unapplied": "queue a has 5 consumers, and should have 8"}),
    );
    claim(&mut rig, "two", json!({"consumers": 4}));
    has(rig.decision(), json!({"command": "applied"}));
    has(rig.view(), json!({"control": "applied"}));
}

#[test]
fn right_shares_with_a_wrong_sum_are_not_applied() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 8}));
    rig.set("two", "status", json!("stopping"));
    claim(&mut rig, "one", json!({"consumers": 4}));
    rig.run(6_000);
    assert!(rig.decided("applied").is_empty());
    claim(&mut rig, "one", json!({"consumers": 8}));
    has(rig.decided("applied")[0], json!({"generation": 1}));
}

#[test]
fn a_pause_does_not_wait_for_a_scale_that_cannot_be_carried_out() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 8, "id": "scale"}));
    rig.order(json!({"command": "pause", "id": "pause"}));
    for id in ["one", "two"] {
        claim(&mut rig, id, json!({"paused": true, "consumers": 1}));
    }
    assert_eq!(rig.decided("applied").len(), 1);
    has(rig.decision(), json!({"overrideId": "pause"}));
}

#[test]
fn a_resume_is_not_applied_while_consumers_stay_paused() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause"}));
    claim_paused(&mut rig);
    rig.order(json!({"command": "resume"}));
    claim(&mut rig, "one", json!({"paused": true, "consumers": 0}));
    claim(&mut rig, "two", json!({"paused": true, "consumers": 1}));
    assert_eq!(rig.decided("applied").len(), 1);
    claim(&mut rig, "two", json!({"paused": false, "consumers": 1}));
    assert_eq!(rig.decided("applied").len(), 2);
}

#[test]
fn a_client_that_controls_no_consumer_confirms_nothing_and_holds_up_no_other() {
    let mut rig = Rig::new("");
    rig.beats.insert("web".into(), json!({"instance": "web"}));
    rig.run(500);
    rig.order(json!({"command": "pause"}));
    rig.set("web", "generation", json!(1));
    rig.run(31_000);
    assert!(rig.decided("applied").is_empty());
    says(rig.decided("overdue")[0], "web controls no consumer");
    rig.launch("one");
    claim(&mut rig, "one", json!({"paused": true}));
    has(rig.decision(), json!({"command": "applied"}));

    rig.order(json!({"command": "pause", "queue": "c"}));
    ["one", "web"].iter().for_each(|id| rig.set(id, "generation", json!(2)));
    rig.run(31_000);
    says(rig.decision(), "no live instance controls a consumer of queue c");
}

#[test]
fn an_uncontrolled_consumer_blocks_what_is_meant_for_it_and_is_named_beside_the_rest() {
    for (order, group, is_applied) in [
        (json!({"command": "pause"}), "other", false),
        (json!({"command": "scale", "consumers": 0}), "other", false),
        (json!({"command": "pause", "queue": "a"}), "g", false),
        (json!({"command": "pause", "queue": "a"}), "other", true),
    ] {
        let mut rig = with_group();
        let streams = json!([{"name": "app", "kind": "kafka-streams", "group": group}]);
        rig.set("two", "uncontrolled", streams);
        rig.order(order.clone());
        for id in ["one", "two"] {
            claim(&mut rig, id, json!({"paused": true, "consumers": 0}));
        }
        rig.poll("g", 32, |_| 7);
        let verdict = if is_applied { "applied" } else { "overdue" };
        assert_eq!(rig.decided("applied").len(), usize::from(is_applied), "{order}");
        says(
            rig.decided(verdict)[0],
            &format!("two still runs app (kafka-streams, group {group})"),
        );
    }
}

#[test]
fn a_pause_is_not_applied_while_the_group_commits_at_any_pace() {
    for pace in [1_000, 5_000, 9_000] {
        let mut rig = with_group();
        let committing = move |ms| ms / pace;
        rig.poll("g", 20, committing);
        rig.order(json!({"command": "pause"}));
        claim_paused(&mut rig);
        rig.poll("g", 32, committing);
        rig.crash(0);
        rig.poll("g", 20, committing);
        assert!(rig.decided("applied").is_empty(), "at a pace of {pace} ms");
        assert_eq!(rig.decided("overdue").len(), 1);
        says(rig.decision(), "pause not in effect within 30s; group g goes on committing");
        has(rig.view(), json!({"control": "overdue"}));
        let last = committing(rig.now - START);
        rig.poll("g", 60, |_| last);
        assert_eq!(rig.decided("applied").len(), 1);
    }
}

#[test]
fn a_busy_group_that_stops_is_confirmed_within_a_few_samples() {
    let mut rig = with_group();
    rig.poll("g", 5, |ms| ms);
    rig.order(json!({"command": "pause"}));
    claim_paused(&mut rig);
    rig.poll("g", 4, |_| 5_500);
    assert_eq!(rig.decision()["reason"], "pause applied by every live instance (2 instances)");
}

#[test]
fn a_confirmation_says_what_could_not_be_checked() {
    let mut rig = with_group();
    rig.order(json!({"command": "scale", "queue": "a", "consumers": 0}));
    claim_paused(&mut rig);
    rig.run(10_000);
    says(rig.decided("applied")[0], "Weir could not check the commits of group g");
    says(rig.decided("applied")[0], "one reports no count of consumers");
}

#[test]
fn an_unlisted_instance_that_runs_its_own_count_is_told_to_upgrade() {
    for (capabilities, is_outdated) in [(json!([]), true), (json!(["unlisted-share"]), false)] {
        let mut rig = Rig::orders("");
        rig.order(json!({"command": "scale", "queue": "a", "consumers": 0}));
        rig.register(json!({"instance": "new", "capabilities": capabilities}));
        rig.launch("new");
        claim(&mut rig, "new", json!({"consumers": 2}));
        rig.run(1_000);
        let why = rig.view()["instances"][0]["unapplied"].as_str().unwrap();
        assert!(why.starts_with("runs 2 consumers of queue a, and should run 0"), "{why}");
        assert_eq!(why.contains("upgrade it"), is_outdated);
    }
}

#[test]
fn a_command_without_an_id_that_is_undone_first_is_not_confirmed_later() {
    let mut rig = Rig::orders("");
    rig.order(json!({"command": "pause"}));
    rig.order(json!({"command": "resume"}));
    ["one", "two"].iter().for_each(|id| rig.set(id, "generation", json!(2)));
    assert_eq!(rig.decided("applied").len(), 1);
    says(rig.decided("superseded")[0], "pause undone");
}

#[test]
fn a_confirmation_is_withdrawn_once_when_the_group_commits_again() {
    let mut rig = with_group();
    rig.poll("g", 8, |_| 1);
    rig.order(json!({"command": "pause", "id": "p"}));
    claim_paused(&mut rig);
    rig.poll("g", 5, |_| 1);
    // One late commit, or an operator's reset, is no consumption.
    rig.poll("g", 50, |_| 2);
    has(rig.decision(), json!({"command": "applied", "overrideId": "p"}));

    let slowly = |ms| ms / 30_000 + 10;
    rig.poll("g", 100, slowly);
    rig.crash(0);
    rig.poll("g", 100, slowly);
    assert_eq!((rig.decided("applied").len(), rig.decided("overdue").len()), (1, 1));
    has(rig.decision(), json!({"command": "overdue", "overrideId": "p"}));
    says(rig.decision(), "pause is no longer in effect; group g goes on committing");
    let last = slowly(rig.now - START);
    rig.poll("g", 50, |_| last);
    has(rig.decision(), json!({"command": "applied", "overrideId": "p"}));
}
