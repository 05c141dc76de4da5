//! Tests of verdicts (retry, return or park), duplicates and limits when a dead letter arrives.
//!
//! `Rig::new` takes the TOML that follows `[dead_letters.policy.default]`. `call` builds the letter
//! for a POST from the service `s` to the target `t` that got a 503, with its id as the idempotency
//! key. `rig.serve` answers retry commands for some milliseconds, and lists when each was sent.
//! `rig.rows` has each letter's row in Redis, and `rig.state` the records of the state topic.

use serde_json::{Value, json};

use super::rig::{Rig, call};
use crate::domain::delivery::{CallResult, Target};
use crate::events::{DeadLetter, parse_event};

#[test]
fn every_row_of_the_status_table_holds_in_the_shard_and_in_the_clients_function() {
    let mut rig = Rig::new("");
    let mut rows: Vec<_> = include_str!("../../../../tests/cases/http-status.csv")
        .lines()
        .skip(1)
        .map(str::to_owned)
        .collect();
    // Statuses that the table lacks must be treated like 400 or 500, so those rows are copied.
    let copy_rows = |status: &'static str, other: &'static str| {
        rows.iter().filter_map(move |row| Some(format!("{other}{}", row.strip_prefix(status)?)))
    };
    rows.extend(
        copy_rows("400", "418")
            .chain(copy_rows("400", "499"))
            .chain(copy_rows("500", "507"))
            .collect::<Vec<_>>(),
    );
    for row in &rows {
        // `origin` says whether the target is internal, and `auth` whose credentials the call had.
        let [status, origin, auth, verdict] = row.split(',').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let letter = call(
            row,
            json!({"status": status.parse::<u16>().ok(), "origin": origin, "auth": auth}),
        );
        assert_eq!(
            parse_event::<DeadLetter>(&letter.to_string()).unwrap().verdict().as_str(),
            verdict,
            "{row}"
        );
        rig.send([letter]);
        let returned = json!([{"id": row, "outcome": "returned", "final": true, "attempts": 0}]);
        rig.expect_outcomes(if verdict == "return" { returned } else { json!([]) });
    }
    // The table has 108 rows, and 12 were copied above.
    assert_eq!(rig.rows.len(), 108 + 12);
}

#[test]
fn the_most_specific_policy_gives_the_verdict() {
    let mut rig = Rig::new(
        "[dead_letters.policy.theirs]\ntarget = 't'\nverdict = 'return'\n\
         [dead_letters.policy.busy]\ntarget = 't'\nstatus = ['5xx', 429]\nverdict = 'retry'\n\
         [dead_letters.policy.bug]\ntarget = 't'\nexception = 'NullPointer*'\nverdict = 'park'\n\
         [dead_letters.policy.named]\nverdict = 'park'",
    );
    rig.send([
        call("theirs", json!({"status": 409})),
        call("busy", json!({"origin": "external"})),
        call("bug", json!({"exception": "java.lang.NullPointerException"})),
        call("named", json!({"policy": "named"})),
        call("typo", json!({"policy": "nmaed"})),
    ]);
    let shown = ["theirs", "busy", "bug", "named", "typo"]
        .map(|id| format!("{} {}", rig.rows[id]["state"], rig.rows[id]["cause"]));
    assert_eq!(
        shown.map(|text| text.replace('"', "")),
        ["settled null", "waiting null", "parked policy", "parked policy", "parked unknown-policy"]
    );
}

#[test]
fn a_duplicate_is_one_letter_and_other_content_is_rejected_until_the_id_is_forgotten() {
    let mut rig = Rig::new("[dead_letters]\nremember = '1m'");
    let other =
        call("x", json!({"request": {"method": "POST", "url": "/pay", "body": "{\"more\":1}"}}));
    rig.send([
        call("x", json!({})),
        call("x", json!({"error": "again", "status": 500})),
        other.clone(),
    ]);
    assert_eq!(rig.serve(5_000, |_| CallResult::success()).len(), 1);
    rig.crash();
    rig.send([call("x", json!({})), other.clone()]);
    assert_eq!(rig.serve(60_000, |_| CallResult::success()).len(), 0);
    rig.expect_outcomes(json!([{"id": "x", "outcome": "succeeded", "attempts": 1}]));
    assert!(
        matches!(&rig.rejected[..], [first, _] if first.contains("other content")),
        "{:?}",
        rig.rejected
    );
    assert_eq!((rig.state.len(), rig.rows.len()), (0, 0));
    rig.send([other]);
    assert_eq!(rig.rows["x"]["state"], "waiting");
}

#[test]
fn a_post_with_no_answer_and_no_key_is_parked_unless_it_was_never_sent_or_a_policy_allows_it() {
    let mut rig = Rig::new("[dead_letters.policy.brave]\nretry_without_key = true");
    let unanswered = |id: &str, mut more: Value| {
        (more["status"], more["idempotencyKey"]) = (Value::Null, Value::Null);
        call(id, more)
    };
    rig.send([
        unanswered("post", json!({})),
        unanswered("unsent", json!({"sent": false})),
        unanswered("brave", json!({"policy": "brave"})),
        unanswered("put", json!({"request": {"method": "put", "url": "/"}})),
        unanswered("header", json!({"request": {"method": "PATCH", "url": "/", "headers": {"idempotency-key": "k"}}})),
    ]);
    rig.expect_outcomes(json!([{"id": "post", "outcome": "parked", "final": false}]));
    // The first retry of `unsent` gets no answer, so that call may now have taken effect too.
    rig.advance(40_000);
    rig.expect_outcomes(json!([{"id": "unsent", "outcome": "parked", "attempts": 1}]));
}

#[test]
fn a_command_has_the_idempotency_key_and_no_credentials() {
    let mut rig = Rig::new("[dead_letters]\nstrip_headers = ['X-Api-Key']");
    let headers = json!({"AUTHORIZATION": "Bearer x", "Cookie": ["a", "b"], "x-api-key": "k", "Accept": "*/*"});
    rig.send([call(
        "x",
        json!({"request": {"method": "POST", "url": "http://u:p@host/pay", "headers": headers}}),
    )]);
    rig.advance(1_000);
    let sent = json!({"method": "POST", "url": "http://host/pay", "headers": {"Accept": "*/*", "Idempotency-Key": "x"}});
    assert_eq!(json!(rig.commands[0].1.letter.request), sent);
}

#[test]
fn a_letter_that_is_too_large_is_parked_as_a_pointer_and_cannot_be_replayed() {
    let mut rig = Rig::new("[dead_letters]\nmax_bytes = 1000");
    rig.send([json!({"id": "x", "service": "s", "payload": "x".repeat(1_000)})]);
    // The rig says that each letter comes from a topic named `in`.
    let reason = rig.outcomes[0]["reason"].as_str().unwrap();
    assert!(
        reason
            .contains("max_bytes: it is offset 0 of in partition 0, which retention may delete at"),
        "{reason}"
    );
    rig.send_override(json!({"command": "replay", "letters": ["x"]}));
    assert!(rig.decisions[0]["reason"].as_str().unwrap().contains("only to be discarded: x"));
}

#[test]
fn a_letter_that_has_waited_in_kafka_past_its_deadline_is_parked_on_arrival() {
    let mut rig = Rig::new("deadline = '1m'");
    rig.send_delayed([call("late", json!({}))], 60_001);
    rig.send_delayed([call("in time", json!({}))], 60_000);
    rig.expect_outcomes(json!([{"id": "late", "outcome": "parked", "attempts": 0}]));
}

#[test]
fn only_a_url_under_the_targets_own_is_called() {
    let target = Target {
        url: Some(crate::domain::delivery::Secret::Text("http://127.0.0.1:9000/api/".into())),
        ..Target::default()
    };
    for inside in ["/pay?x=1", "pay?x=1", " http://127.0.0.1:9000/api/pay?x=1"] {
        assert_eq!(target.resolve(inside).unwrap().as_str(), "http://127.0.0.1:9000/api/pay?x=1");
    }
    for outside in [
        "http://127.0.0.1:9001/api/pay",
        "https://127.0.0.1:9000/api/",
        "http://127.0.0.1:9000/apis",
        "/../admin",
        "/%2e%2e/admin",
        "/..%2Fadmin",
    ] {
        assert!(target.resolve(outside).is_err(), "{outside}");
    }
}

#[test]
fn a_duplicate_is_handled_by_what_the_user_was_told() {
    let mut rig = Rig::new("");
    // A 402 gets the verdict `return`.
    rig.send([call("fixed", json!({"status": 402})), call("fixed", json!({}))]);
    rig.serve(2_000, |_| CallResult::success());
    rig.expect_outcomes(json!([{"outcome": "returned"}, {"outcome": "succeeded"}]));
    assert_eq!(rig.rows["fixed"]["outcome"], "succeeded");

    // `returned` says that the service has already told its user of the failure.
    rig.send([call("told", json!({})), call("told", json!({"status": 402, "returned": true}))]);
    assert_eq!(rig.serve(2_000, |_| CallResult::success()), [0; 0]);
    rig.expect_outcomes(json!([{"id": "told", "outcome": "returned"}]));

    rig.send([call("late", json!({}))]);
    rig.serve(2_000, |_| super::rig::failure(402));
    rig.send([call("late", json!({}))]);
    assert!(rig.rejected[0].ends_with("a new try needs a new id"), "{:?}", rig.rejected);
}

#[test]
fn a_password_in_a_url_that_an_error_quotes_is_not_kept() {
    let error = "GET https://me:secret@gw/pay?to=a@b failed";
    let mut rig = Rig::new("retries = 1");
    rig.send([call("x", json!({"error": error}))]);
    rig.serve(2_000, |_| CallResult::failure(error));
    rig.expect_outcomes(json!([{"error": "GET https://gw/pay?to=a@b failed"}]));
    assert!(!rig.rows["x"].to_string().contains("secret"));
}

#[test]
fn the_narrowest_selector_decides_and_labels_are_awaited_and_survive_a_crash() {
    let mut rig = Rig::new(
        "[dead_letters.policy.all]\nservice = '*'\nexcept = 'old-*'\nverdict = 'park'\n\
         [dead_letters.policy.team]\nlabels = { team = 'pay' }\nverdict = 'retry'\n\
         [dead_letters.policy.one]\nservice = 'named'\nverdict = 'park'",
    );
    let has_room = |rig: &mut Rig, service| rig.driver.machine_mut().has_room(service);
    rig.advance(100);
    assert!(!has_room(&mut rig, "paying"));
    let team = json!({"team": "pay"});
    rig.labels = serde_json::from_value(json!({"paying": team, "named": team})).unwrap();
    rig.advance(100);
    assert!(has_room(&mut rig, "paying") && !has_room(&mut rig, "plain"));
    rig.driver.machine_mut().overflow_mut().push("plain", 0, 1, rig.now);
    rig.advance(2_000);
    assert!(has_room(&mut rig, "plain"));

    rig.crash();
    let services = ["plain", "old-1", "paying", "named"];
    rig.send(services.map(|name| call(name, json!({"service": name}))));
    let store = rig.driver.machine_mut().store();
    let states =
        services.map(|name| store[store.find(name, name).unwrap()].state.public().as_str());
    assert_eq!(states, ["parked", "waiting", "waiting", "parked"]);
}
