//! Tests of replays and discards of dead letters, and of the summary that the API shows.
//!
//! `Rig::new` takes the TOML of the default retry policy. `call` is a POST of the service `s` that
//! got a 503. `serve` answers each retry for some milliseconds, and returns the retries' times.
//! `rows` has each letter as the API lists it, and `version` is the target's, which starts at 1.

use serde_json::json;

use super::rig::{Rig, call, failure};
use crate::domain::dead_letters::TopicReaders;
use crate::domain::delivery::CallResult;
use crate::domain::journal::Event;

/// Returns a rig with ten letters that have used up their retries. The even ones got a 404, and the
/// odd ones a 409.
fn rig_with_parked_letters(config: &str) -> Rig {
    let mut rig = Rig::new(&format!("retries = 1\n{config}"));
    rig.send((0..10).map(|id| call(id, json!({}))));
    rig.serve(2_000, |retry| {
        let status = if retry.id.parse::<u8>().unwrap() % 2 == 0 { 404 } else { 409 };
        CallResult { error: Some(format!("no order {}", retry.id)), ..failure(status) }
    });
    assert_eq!(std::mem::take(&mut rig.outcomes).len(), 10);
    rig
}

#[test]
fn letters_are_grouped_by_their_error_without_its_ids() {
    let mut rig = rig_with_parked_letters("");
    rig.advance(1_000);
    let view = rig.view.unwrap();
    let groups: Vec<_> = view
        .groups
        .iter()
        .map(|group| (group.status, group.error.as_deref(), group.parked))
        .collect();
    assert_eq!(groups, [(Some(404), Some("no order #"), 5), (Some(409), Some("no order #"), 5)]);
    assert_eq!((view.services["s"].parked, view.services["s"].failure_rate), (10, Some(1.0)));
}

#[test]
fn a_replay_keeps_its_rate_over_a_crash_and_never_meets_its_own_failures_or_later_letters() {
    let mut rig = rig_with_parked_letters("");
    rig.send_override(json!({"command": "replay", "all": true, "rate": 2, "id": "r"}));
    // A letter that names an unknown policy is parked at once.
    rig.send([call("later", json!({"policy": "unknown"}))]);
    let first = rig.serve(2_000, |_| failure(409)).len();
    rig.crash();
    assert_eq!((first, rig.serve(30_000, |_| failure(409)).len()), (5, 5));
    assert!((0..10).all(|id| rig.rows[&id.to_string()]["attempts"] == 2));
    assert_eq!(rig.decisions.last().unwrap()["reason"], "replayed 10 of 10 selected");
}

#[test]
fn a_dry_run_changes_nothing_and_a_discard_is_final() {
    let mut rig = rig_with_parked_letters("");
    rig.send_override(json!({"command": "discard", "filter": {"status": 404}, "dryRun": true}));
    rig.expect_outcomes(json!([]));
    assert_eq!(rig.decisions[0]["signals"]["selected"], 5);
    rig.send_override(json!({"command": "discard", "letters": ["1", "nobody"], "by": "ops"}));
    rig.expect_outcomes(
        json!([{"id": "1", "outcome": "discarded", "final": true, "reason": "discarded by ops"}]),
    );
    assert!(rig.decisions[1]["reason"].as_str().unwrap().ends_with("unknown: nobody"));
    rig.send_override(
        json!({"command": "replay", "filter": {"error": "No Order 7", "status": 409}}),
    );
    assert_eq!(rig.serve(1_000, |_| CallResult::success()).len(), 1);
    rig.send_override(json!({"command": "replay", "filter": {"error": "No Order", "status": 409}}));
    assert_eq!(rig.serve(1_000, |_| CallResult::success()).len(), 3);
}

#[test]
fn a_new_version_of_the_target_replays_once_and_a_rollback_does_not() {
    let mut rig = rig_with_parked_letters(
        "[dead_letters.policy.deploy]\nstatus = 404\nreplay_on_new_version = true",
    );
    for (version, replayed) in [("1", 0), ("2", 5), ("2", 0), ("1", 0)] {
        rig.advance(200);
        rig.crash();
        rig.version = version;
        assert_eq!(rig.serve(5_000, |_| failure(404)).len(), replayed, "{version}");
    }
}

#[test]
fn no_new_version_replays_a_call_that_may_have_paid_and_an_operator_is_warned() {
    let mut rig = Rig::new("verdict = 'park'\nreplay_on_new_version = true");
    rig.send([call("x", json!({"idempotencyKey": null, "status": null}))]);
    rig.advance(500);
    rig.version = "2";
    assert_eq!(rig.serve(3_000, |_| CallResult::success()), [0; 0]);
    rig.send_override(json!({"command": "replay", "all": true, "dryRun": true}));
    assert!(rig.decisions[0]["reason"].as_str().unwrap().ends_with("may have taken effect"));
}

#[test]
fn a_discard_leaves_a_letter_whose_call_is_under_way_and_one_that_parks_after_its_start() {
    let mut rig = rig_with_parked_letters("");
    rig.send([call("running", json!({}))]);
    rig.advance(1_100);
    rig.send_override(json!({"command": "discard", "letters": ["running"]}));
    rig.send([call("waiting", json!({}))]);
    rig.send_override(json!({"command": "discard", "filter": {"state": "parked"}, "rate": 2}));
    rig.serve(8_000, |retry| {
        if retry.id.as_str() == "running" { CallResult::success() } else { failure(409) }
    });
    assert_eq!(rig.decisions.last().unwrap()["reason"], "discarded 10 of 10 selected");
    assert_eq!(rig.rows["running"]["outcome"], "succeeded");
    assert_eq!(rig.rows["waiting"]["state"], "parked");
}

#[test]
fn a_dry_run_that_would_republish_waits_for_the_topics_readers_even_over_a_crash() {
    // This mode retries a record by writing it to its topic again, where every group would see it.
    let mut rig = Rig::new("mode = 'topic'\nverdict = 'park'");
    let letter = |id| json!({"id": id, "service": "s", "record": {"topic": "in", "group": "own"}});
    rig.send([letter("counted")]);
    rig.send_override(json!({"command": "replay", "all": true, "dryRun": true}));
    rig.send([letter("late")]);
    rig.crash();
    rig.advance(2_000);
    assert!(rig.driver.machine().wants_readers());
    // `orders` lists the replays and discards that have ended or are under way.
    assert_eq!((rig.decisions.len(), rig.view.as_ref().unwrap().orders.len()), (0, 0));

    let groups = [("in".into(), ["own".into(), "audit".into()].into())].into();
    rig.apply(Event::TopicReaders(Box::new(TopicReaders { groups, fault: None })));
    let [decision] = &rig.decisions[..] else { panic!("{:?}", rig.decisions) };
    assert_eq!(
        decision["reason"],
        "replay ordered; dry run: it would replay 1; 1 to the topic, since a policy says so; these groups would also see it again on in: audit"
    );
    assert_eq!(rig.rows["counted"]["state"], "parked");
    rig.crash();
    assert!(!rig.driver.machine().wants_readers());
}
