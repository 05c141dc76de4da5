//! Tests of retry commands, which tell an instance to retry a dead letter, on the services' own
//! control topics.
//!
//! The rig's service `s` has the instances `a` and `b`, and `retry_readers` lists those that read
//! its topic. `rig.serve(ms, answer)` lets time pass, answers each command, and returns when each
//! was sent. `topic_checks` counts the requests to create and check the topic.

use serde_json::json;

use super::rig::{Rig, call, failure};
use crate::domain::dead_letters::Hold;
use crate::domain::dead_letters::TopicAccess;
use crate::domain::delivery::CallResult;

const WRITABLE: TopicAccess = TopicAccess::Writable { max_bytes: 8 << 20 };

fn first_hold(rig: &Rig) -> Hold {
    rig.view.as_ref().unwrap().holds[0].hold
}

#[test]
fn letters_wait_for_an_instance_that_reads_the_topic_and_go_to_no_other() {
    let mut rig = Rig::new("");
    rig.service.retry_readers.clear();
    rig.send((0..8).map(|id| call(id, json!({}))));
    assert_eq!(rig.serve(5_000, |_| CallResult::success()), [0; 0]);
    assert_eq!((first_hold(&rig), rig.topic_checks), (Hold::OldClient, 0));
    rig.service.retry_readers = vec!["b".parse().unwrap()];
    rig.serve(5_000, |retry| {
        assert_eq!(retry.instance.as_str(), "b");
        CallResult::success()
    });
    rig.expect_outcomes(json!(vec![json!({"outcome": "succeeded", "attempts": 1}); 8]));
}

#[test]
fn a_policys_own_topic_needs_no_capability_and_no_topic_of_weirs() {
    let mut rig = Rig::new("control_topic = 'private'");
    rig.service.retry_readers.clear();
    rig.send([call("x", json!({}))]);
    rig.advance(2_000);
    rig.report("x", 1, CallResult::success());
    // A command for a policy's own topic is a job, which one of Weir's workers writes.
    assert_eq!((rig.jobs.len(), rig.topic_checks, rig.tombstones.len()), (1, 0, 0));
}

#[test]
fn nothing_is_written_to_an_unwritable_topic_and_a_tombstone_waits_through_a_crash() {
    let mut rig = Rig::new("");
    rig.send([call("sent", json!({}))]);
    rig.advance(1_500);
    rig.commands.clear();
    rig.topic_access = TopicAccess::Unwritable(Default::default());
    rig.advance(6_000);
    rig.send([call("held", json!({}))]);
    rig.report("sent", 1, CallResult::success());
    rig.crash();
    assert_eq!(rig.serve(3_000, |_| CallResult::success()), [0; 0]);
    assert_eq!((first_hold(&rig), rig.tombstones.len()), (Hold::NoControlTopic, 0));

    rig.topic_access = WRITABLE;
    rig.serve(6_000, |_| CallResult::success());
    assert_eq!(rig.tombstones, ["s/retry/sent", "s/retry/held"]);
    rig.expect_outcomes(json!([{"id": "sent"}, {"id": "held", "attempts": 1}]));
    assert!(rig.state.keys().all(|key| !key.contains("tombstone")), "{:?}", rig.state.keys());
}

#[test]
fn a_command_that_its_topic_would_refuse_parks_its_letter_and_holds_up_no_other() {
    let mut rig = Rig::new("retries = 1");
    rig.topic_access = TopicAccess::Writable { max_bytes: 5_000 };
    rig.send([
        json!({"id": "big", "service": "s", "payload": "x".repeat(5_000)}),
        call("small", json!({})),
    ]);
    assert_eq!(rig.serve(2_000, |_| failure(503)).len(), 1);
    assert_eq!([&rig.rows["big"]["cause"], &rig.rows["small"]["cause"]], ["refused", "exhausted"]);
    assert_eq!(rig.tombstones, ["s/retry/small"]);
    let view: crate::api::letters::LetterView =
        serde_json::from_value(rig.rows["big"].clone()).unwrap();
    let refusal = view.history[0].result.as_ref().unwrap().error.clone().unwrap();
    let shown = crate::api::described::DescribedLetter::from(view).last_failure;
    assert!(shown.starts_with(&refusal) && !shown.contains("no answer"), "{shown}");
}
