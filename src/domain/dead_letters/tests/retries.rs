//! Tests of when dead letters are retried, and of what follows from each result.
//!
//! The config that `Rig::new` takes continues `[dead_letters.policy.default]`. `call` is a letter
//! of the service `s`, whose POST to the target `t` got a 503. Weir has two instances to ask for an
//! attempt. `serve` lets time pass, answers each such command, and returns when each was sent, in
//! milliseconds since `START`. `advance` answers none. `crash` restarts the shard from its stored
//! state, and `rows` has the letters as the API shows them.

use serde_json::json;

use super::rig::{Rig, START, call, failure};
use crate::domain::delivery::{Call, CallResult};
use crate::events::{DependencyStatus, KafkaRecord};
use crate::runtime::shard::DeliveryDriver;

/// With this config Weir's own workers make the calls, which the shard queues for them as *jobs*.
const HTTP: &str = "mode = 'http'\n[dead_letters.target.t]\nurl = 'http://127.0.0.1:9'";

fn numbered_calls(count: usize) -> impl Iterator<Item = serde_json::Value> {
    (0..count).map(|id| call(id, json!({})))
}

#[test]
fn waits_double_up_to_the_cap_and_then_the_letter_is_parked_with_its_history() {
    let mut rig = Rig::new("retries = 5\nmax_backoff = '5s'");
    rig.send([call("x", json!({"correlationId": "c"}))]);
    assert_eq!(rig.serve(60_000, |_| failure(503)), [1_000, 3_000, 7_000, 12_000, 17_000]);
    rig.expect_outcomes(json!([{"outcome": "parked", "final": false, "attempts": 5, "correlationId": "c", "status": 503}]));
    assert_eq!(
        (rig.rows["x"]["history"].as_array().unwrap().len(), &rig.rows["x"]["cause"]),
        (5, &json!("exhausted"))
    );
}

#[test]
fn the_default_retries_span_hours() {
    let mut rig = Rig::new("");
    rig.send([call("x", json!({}))]);
    while let Some(due) = rig.rows["x"]["dueAt"].as_i64() {
        rig.now = due;
        rig.serve(300, |_| failure(503));
    }
    assert_eq!((rig.now - START) / 3_600_000, 9);
}

#[test]
fn retry_after_is_a_minimum_and_the_deadline_parks() {
    let mut rig = Rig::new("deadline = '20s'");
    rig.send([call("x", json!({"retryAfterMs": 3_000}))]);
    assert_eq!(
        rig.serve(30_000, |_| CallResult { retry_after_ms: Some(7_000), ..failure(429) }),
        [3_000, 10_000, 17_000]
    );
    assert_eq!(rig.rows["x"]["cause"], "deadline");
}

#[test]
fn an_outage_that_the_instance_reports_uses_no_retry() {
    let mut rig = Rig::new("retries = 1");
    rig.send([call("x", json!({}))]);
    rig.serve(20_000, |retry| match retry.attempt {
        1 | 2 => CallResult { exception: Some("Outage".into()), ..failure(503) },
        _ => CallResult::success(),
    });
    rig.expect_outcomes(json!([{"outcome": "succeeded", "attempts": 3}]));
}

#[test]
fn each_result_is_classified_again() {
    let mut rig = Rig::new("");
    rig.send([call("x", json!({}))]);
    rig.serve(5_000, |_| failure(402));
    rig.expect_outcomes(
        json!([{"outcome": "returned", "final": true, "status": 402, "attempts": 1}]),
    );
}

#[test]
fn silence_fails_an_attempt_only_with_a_watermark_and_the_next_goes_to_another_instance() {
    let mut rig = Rig::new("timeout = '2s'");
    // Without a watermark, the result may be among the inputs that Weir has not read yet.
    rig.has_watermark = false;
    rig.send([call("x", json!({}))]);
    rig.advance(30_000);
    assert_eq!(rig.commands.len(), 1);
    rig.has_watermark = true;
    rig.advance(8_000);
    let [(_, first), (_, second)] = &rig.commands[..] else { panic!("{:?}", rig.commands) };
    assert_ne!(first.instance, second.instance);

    rig.report("x", 1, failure(402));
    rig.expect_outcomes(json!([]));
    [1, 2, 1].into_iter().for_each(|attempt| rig.report("x", attempt, CallResult::success()));
    rig.expect_outcomes(json!([{"outcome": "succeeded", "attempts": 2}]));
    rig.report("x", 3, CallResult::success());
    rig.report("y", 1, CallResult::success());
    assert_eq!(rig.rejected.len(), 2);
}

#[test]
fn while_held_letters_use_no_attempt_and_then_go_at_a_rising_limited_rate() {
    let holds: [fn(&mut Rig); 3] = [
        |rig| rig.service.paused = true,
        |rig| rig.service.instances.clear(),
        |rig| rig.target = Some(DependencyStatus::Down),
    ];
    for hold in holds {
        let mut rig = Rig::new("[dead_letters]\nrate = 50\nramp = '4s'");
        let fine = rig.service.clone();
        hold(&mut rig);
        rig.send(numbered_calls(300));
        assert_eq!(rig.serve(10_000, |_| CallResult::success()), [0; 0]);
        assert_eq!(rig.view.as_ref().unwrap().holds[0].letters, 300);
        (rig.service, rig.target) = (fine, Some(DependencyStatus::Up));
        let seconds: Vec<_> =
            (0..12).map(|_| rig.serve(1_000, |_| CallResult::success()).len()).collect();
        assert!(
            seconds[0] <= 2 && seconds[..5].is_sorted() && seconds.iter().all(|count| *count <= 56),
            "{seconds:?}"
        );
        assert!(
            rig.outcomes.len() == 300
                && rig.outcomes.iter().all(|outcome| outcome["attempts"] == 1)
        );
    }
}

#[test]
fn retries_keep_to_their_share_of_a_budget_as_it_changes() {
    let mut rig = Rig::new("");
    rig.share = Some(0.0);
    rig.send(numbered_calls(300));
    for (share, expected) in [(0.0, 0..=0), (10.0, 85..=102), (0.5, 4..=16)] {
        rig.share = Some(share);
        let made = rig.serve(10_000, |_| CallResult::success()).len();
        assert!(expected.contains(&made), "{made} at {share}");
    }
}

#[test]
fn without_a_dependency_a_breaker_holds_letters_and_its_probes_cost_nothing() {
    let mut rig = Rig::new("retries = 2");
    rig.send(numbered_calls(200));
    let made = rig.serve(120_000, |_| failure(503)).len();
    assert!((30..100).contains(&made), "{made}");
    rig.expect_outcomes(json!([]));
    rig.serve(40_000, |_| CallResult::success());
    assert_eq!(
        rig.outcomes.iter().filter(|outcome| outcome["outcome"] == "succeeded").count(),
        200
    );
}

#[test]
fn with_order_a_letter_waits_for_the_earlier_of_its_key_and_for_no_other() {
    let mut rig = Rig::new("ordered = true");
    rig.send(
        [("a1", "a"), ("a2", "a"), ("b1", "b")].map(|(id, key)| call(id, json!({"orderKey": key}))),
    );
    rig.crash();
    rig.serve(20_000, |retry| {
        if retry.id.as_str() == "a1" && retry.attempt < 3 {
            failure(409)
        } else {
            CallResult::success()
        }
    });
    rig.expect_outcomes(json!([{"id": "b1"}, {"id": "a1"}, {"id": "a2"}]));
}

#[test]
fn a_lost_job_is_queued_again_under_its_number_unless_it_may_have_paid() {
    let mut rig = Rig::new(HTTP);
    rig.send([call("keyed", json!({})), call("bare", json!({"idempotencyKey": null}))]);
    rig.driver.set_work_queue_up(false, rig.now);
    rig.advance(1_500);
    assert_eq!(rig.jobs.len(), 0);
    rig.driver.set_work_queue_up(true, rig.now);
    rig.advance(2_000);
    // `lost` says that no call was made, so even a POST without a key is safe to queue again.
    rig.report("bare", 1, CallResult::lost());
    rig.advance(2_000);
    rig.crash();
    rig.advance(50_000);
    let made = |is_bare| {
        rig.jobs
            .iter()
            .filter(|job| job.is_unrepeatable == is_bare)
            .map(|job| job.attempt)
            .collect::<Vec<_>>()
    };
    assert_eq!((made(false), made(true)), (vec![1, 1, 1], vec![1, 1]));
    rig.expect_outcomes(json!([{"id": "bare", "outcome": "parked"}]));
}

#[test]
fn a_record_that_comes_back_continues_its_count_and_its_headers_do_not_grow() {
    let mut rig = Rig::new("mode = 'topic'\nretries = 3");
    let mut record = json!({"topic": "in", "partition": 2, "key": "", "value": null, "headers": [{"key": "h", "value": null}, {"key": "h", "value": "/w=="}]});
    for attempt in 1..=3 {
        rig.send([json!({"id": "x", "service": "s", "record": record})]);
        rig.advance(5_000);
        let job = rig.jobs.pop().unwrap();
        // The republished record has its own two headers, and two that name the letter and attempt.
        let Call::Publish(sent) = job.call else { panic!() };
        assert_eq!(
            (sent.key.as_deref(), &sent.value, sent.headers.len()),
            (Some(&[][..]), &None, 4)
        );
        assert_eq!(sent.header(KafkaRecord::ATTEMPT_HEADER), Some(&*attempt.to_string()));
        rig.report(
            sent.header(KafkaRecord::LETTER_HEADER).unwrap(),
            attempt,
            CallResult::success(),
        );
        rig.expect_outcomes(json!([{"outcome": "republished", "attempts": attempt}]));
        record = json!(sent);
    }
    rig.send([json!({"id": "x", "service": "s", "record": record})]);
    rig.expect_outcomes(json!([{"id": "x@3", "outcome": "parked", "attempts": 3}]));
}

#[test]
fn a_silent_instance_does_not_take_a_letter_from_its_policy() {
    let mut rig =
        Rig::new("timeout = '1s'\n[dead_letters.policy.few]\nstatus = '5xx'\nretries = 2");
    rig.send([call("x", json!({}))]);
    rig.advance(30_000);
    rig.expect_outcomes(json!([{"outcome": "parked", "attempts": 2}]));
    assert_eq!(rig.rows["x"]["status"], 503);
}

#[test]
fn an_attempt_that_fails_while_its_service_is_paused_is_not_counted() {
    let mut rig = Rig::new("retries = 1");
    rig.send([call("x", json!({}))]);
    rig.advance(1_100);
    rig.service.paused = true;
    rig.serve(5_000, |_| failure(503));
    rig.service.paused = false;
    rig.serve(5_000, |_| CallResult::success());
    rig.expect_outcomes(json!([{"outcome": "succeeded", "attempts": 2}]));
}

#[test]
fn letters_that_always_fail_hold_up_a_new_one_for_one_probe() {
    let mut rig = Rig::new("");
    let answer = |retry: &crate::events::Retry| {
        if retry.id.as_str() == "good" { CallResult::success() } else { failure(500) }
    };
    rig.send(numbered_calls(40));
    rig.serve(240_000, answer);
    rig.send([call("good", json!({}))]);
    rig.serve(18_000, answer);
    rig.expect_outcomes(json!([{"id": "good", "outcome": "succeeded"}]));
}
