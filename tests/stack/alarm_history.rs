//! Tests of what the API and the CLI say of alarms that have ended. Weir delivers an alarm to a
//! *receiver*, and *escalates* it to another if none has taken it within its TTL.

use serde_json::{Value, json};

use weir_testkit::command::expect_output;
use weir_testkit::kafka::create_topic;
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::{Setup, Weir};

/// Starts a node that forgets alarm ids quickly. Signal `FA` goes to `north` and then `south`,
/// which both hang. Signal `OK` goes straight to `desk`, which also takes escalations.
fn start(hanging: &Target) -> Weir {
    let setup = Setup::new().short_sessions();
    create_topic(&setup.topic("desk"), 1, &[]);
    let config = format!(
        r#"[alarms]
        remember = "1s"
        escalate_to = ["desk"]
        receiver = [
            {{ name = "north", url = "{url}", timeout = "8s" }},
            {{ name = "south", url = "{url}", timeout = "8s" }},
            {{ name = "desk", topic = "{}" }},
        ]
        group = [{{ name = "fire", receivers = ["north", "south"] }}, {{ name = "rest", receivers = ["desk"] }}]
        route = [{{ signal_code = "FA", group = "fire", ttl = "3s" }}, {{ group = "rest", ttl = "12s" }}]"#,
        setup.topic("desk"),
        url = hanging.url,
    );
    setup.config(&config).start()
}

fn alarm(id: impl ToString, signal: &str) -> Value {
    json!({"messageId": id.to_string(), "signalCode": signal, "senderId": "panel-7"})
}

#[test]
fn an_escalated_alarm_says_why_and_whom_it_skipped_and_how_its_open_call_ended() {
    let hanging = Target::recording(|_| Reply::Hang);
    let weir = start(&hanging);
    // A node's first alarm may wait for its tasks to start, and so miss its TTL before any call.
    weir.post("alarms", alarm("first", "OK"));
    weir.setup.tail("outcomes").expect(json!({"id": "first", "final": true}));
    let id = weir.post("alarms", alarm("late", "FA")).json()["alarmId"].take();
    let path = format!("/api/v1/alarms/{}", id.as_str().unwrap());
    weir.expect("/api/v1/alarms/summary", json!({"receivers": {"north": {"failed": 1}}}));
    weir.wait_for_watermark(std::time::Duration::from_secs(2));

    // The call to `north` was still open at the escalation, and has timed out since.
    let north = json!({"receiver": "north", "open": null, "failures": 1});
    weir.expect(&path, json!({"state": "dispatched", "receivers": [north, {"receiver": "desk"}]}));
    weir.expect(
        &path,
        json!({"escalationReason": "it was not dispatched within 3s",
               "skipped": [{"receiver": "south", "cause": "not-reached"}]}),
    );
    let phrases = ["not dispatched within 3s", "north     failed", "passed before its turn"];
    expect_output(|| weir.cli(&["alarms", "show", "late"]), 0, &phrases);
    expect_output(|| weir.cli(&["alarms", "--state", "escalated"]), 0, &["--escalated also lists"]);
}

#[test]
fn recent_alarms_outlast_a_restart_and_an_escalated_one_outlasts_a_flood() {
    let hanging = Target::recording(|_| Reply::Hang);
    let mut weir = start(&hanging);
    let mut outcomes = weir.setup.tail("outcomes");
    weir.setup.send("alarms", alarm("late", "FA"));
    outcomes.expect(json!({"id": "late", "final": true}));
    // These must not miss their TTL even on a busy machine, or they would be escalated too.
    for start in (0..200).step_by(40) {
        weir.setup.send_all("alarms", (start..start + 40).map(|id| alarm(id, "OK")));
        outcomes.expect_many(1 + start + 40, json!({"final": true}));
    }
    // This outlasts the alarms' TTL and the time for which Weir remembers their ids, so only the
    // list of recent alarms still needs them.
    weir.wait_for_watermark(std::time::Duration::from_secs(13));

    weir.terminate();
    weir.restart();
    weir.wait_for_watermark(std::time::Duration::from_secs(1));
    let listed = weir.expect("/api/v1/alarms?signalCode=OK", json!({}));
    // The list keeps the last 50 alarms that were not escalated.
    assert!(listed["alarms"].as_array().unwrap().len() >= 49, "{listed}");
    let late = json!({"messageId": "late", "state": "dispatched"});
    weir.expect("/api/v1/alarms?escalated=true&signalCode=FA", json!({"alarms": [late]}));
    expect_output(
        || weir.cli(&["alarms", "--escalated"]),
        0,
        &["late-", "the outcomes topic has all"],
    );
}
