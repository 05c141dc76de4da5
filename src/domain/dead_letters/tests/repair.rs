//! Tests of edited and imported dead letters.
//!
//! `Rig::new` takes the TOML that follows `[dead_letters.policy.default]`. `call` builds the letter
//! for a failed POST. `rig.serve` answers retry commands for some milliseconds, and `rig.rows` has
//! each letter's row in Redis.

use std::cell::RefCell;

use serde_json::{Value, json};

use super::rig::{Rig, call};
use crate::domain::delivery::CallResult;

fn edit(id: &str, of: &str) -> Value {
    call(id, json!({"replaces": {"id": of, "by": "kim"}, "orderKey": "k"}))
}

/// Lets every attempt succeed, and returns the ids of the letters in the order of their attempts.
fn delivered(rig: &mut Rig) -> Vec<String> {
    let ids = RefCell::new(Vec::new());
    rig.serve(10_000, |retry| {
        ids.borrow_mut().push(retry.id.to_string());
        CallResult { ok: true, ..CallResult::default() }
    });
    ids.into_inner()
}

#[test]
fn only_the_first_edit_is_delivered_and_it_keeps_its_originals_place_in_the_order() {
    for crashes in [false, true] {
        let mut rig = Rig::new("ordered = true");
        let parked = json!({"orderKey": "k", "status": 504, "idempotencyKey": null});
        rig.send([call("a", parked.clone()), call("b", json!({"orderKey": "k"}))]);
        rig.advance(5_000);
        rig.service.paused = true;
        rig.advance(100);
        rig.send([edit("a1", "a"), edit("a1", "a"), edit("a2", "a"), edit("c1", "c")]);
        if crashes {
            rig.crash();
        }
        rig.service.paused = false;
        rig.send([call("a", parked)]);
        rig.send_override(json!({"command": "replay", "letters": ["a"]}));
        assert_eq!(delivered(&mut rig), ["a1", "b"]);
        assert_eq!(rig.rows["a"]["discarded"]["replacedBy"], "a1");
        assert_eq!(rig.rows["a1"]["edit"]["by"], "kim");
        assert!(rig.rejected[0].contains("it is settled"), "{:?}", rig.rejected);
        assert!(rig.rejected[1].contains("not known"), "{:?}", rig.rejected);
    }
}

#[test]
fn an_edit_is_rejected_during_an_attempt() {
    let mut rig = Rig::new("");
    rig.send([call("a", json!({}))]);
    while rig.commands.is_empty() {
        rig.advance(100);
    }
    rig.send([edit("a1", "a")]);
    assert!(rig.rejected[0].contains("under way"), "{:?}", rig.rejected);
    assert_eq!(delivered(&mut rig), ["a"]);
}

#[test]
fn a_letter_that_was_parked_after_a_lost_attempt_can_be_edited() {
    let mut rig = Rig::new(
        "mode = 'http'\ndeadline = '60s'\n[dead_letters.target.t]\nurl = 'http://127.0.0.1:9'",
    );
    rig.send([call("a", json!({}))]);
    while rig.jobs.is_empty() {
        rig.advance(100);
    }
    rig.service.paused = true;
    rig.advance(100);
    rig.report("a", 1, CallResult::lost());
    rig.advance(65_000);
    assert_eq!(rig.rows["a"]["cause"], "deadline");
    rig.send([edit("a1", "a")]);
    assert!(rig.rejected.is_empty(), "{:?}", rig.rejected);
    assert_eq!(rig.rows["a"]["discarded"]["replacedBy"], "a1");
}

#[test]
fn a_credential_in_the_reason_for_an_edit_is_masked() {
    let mut rig = Rig::new("");
    let replaces = json!({"id": "a", "reason": "it had password=sesame"});
    rig.send([call("a", json!({})), call("a1", json!({"replaces": replaces}))]);
    let shown = json!([rig.decisions, rig.outcomes, rig.rows]).to_string();
    assert!(shown.contains("password=***") && !shown.contains("sesame"), "{shown}");
}

#[test]
fn originals_and_their_payloads_are_kept_until_the_last_edit_is_forgotten() {
    let mut rig = Rig::new("[dead_letters]\nremember = '20s'");
    rig.service.paused = true;
    rig.send([call("a", json!({})), edit("a1", "a"), edit("a2", "a1")]);
    rig.advance(30_000);
    rig.crash();
    rig.service.paused = false;
    assert_eq!(delivered(&mut rig), ["a2"]);
    assert_eq!((rig.rows.len(), rig.payload_count()), (3, 2));
    rig.advance(30_000);
    assert_eq!((rig.rows.len(), rig.payload_count()), (0, 0));
}

#[test]
fn an_import_arrives_parked_once_and_brings_back_only_a_discarded_letter() {
    let mut rig = Rig::new("");
    let import = |status: u16, replay: bool| {
        call(
            "a",
            json!({"imported": {"replay": replay}, "idempotencyKey": status.to_string(),
            "status": status, "returned": true}),
        )
    };
    rig.send([import(503, false), import(503, false), import(503, true)]);
    assert!(delivered(&mut rig).is_empty());
    rig.expect_outcomes(json!([{"id": "a", "outcome": "parked"}]));
    assert_eq!(rig.rows["a"]["cause"], "imported");
    rig.send_override(json!({"command": "discard", "letters": ["a"]}));
    rig.send([import(402, true)]);
    assert_eq!(delivered(&mut rig), ["a"]);
    rig.send([import(402, true)]);
    assert!(delivered(&mut rig).is_empty());
    assert!(rig.rejected.is_empty(), "{:?}", rig.rejected);
}
