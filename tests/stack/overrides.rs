//! Tests of undoing, repeating and extending overrides (manual commands such as a pause), and of
//! how the API reports them.

use serde_json::{Value, json};

use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::groups::commit_for_group;
use weir_testkit::instances::send_heartbeat;
use weir_testkit::json::includes;
use weir_testkit::kafka::create_topic;
use weir_testkit::weir::{Setup, Weir};

/// The rule `typo` reads a dependency that does not exist, so it never has data.
const RULES: &str = r#"
    [[rule]]
    name = "errors"
    service = "orders"
    when = "gauges.errors.sum > 5"
    action = "alert"
    [[rule]]
    name = "typo"
    service = "orders"
    when = 'dependencies.bd.status == "down"'
    action = "pause"
"#;

/// Sends an override for `orders`, and returns Weir's answer.
#[track_caller]
fn send_override(weir: &Weir, id: &str, mut command: Value) -> Value {
    (command["id"], command["service"]) = (id.into(), "orders".into());
    weir.setup.send("overrides", command);
    let path = format!("/api/v1/override?id={id}");
    let status = weir
        .until(&path, "an answer", |it| it.code == 200 && it.json()["state"] != "unanswered")
        .json();
    assert!(status["answer"].is_object(), "{status}");
    status["answer"].clone()
}

/// Sends a heartbeat of `orders` with the queues `a` and `b`, and this value of the gauge `errors`.
fn report(setup: &Setup, errors: u32) {
    let queues = json!([{"name": "a"}, {"name": "b"}]);
    send_heartbeat(setup, "orders", "one", json!({"queues": queues, "gauges": {"errors": errors}}));
}

#[test]
fn one_override_is_undone_alone_also_if_it_was_sent_with_no_id() {
    let setup = Setup::new();
    let weir = setup.start();
    report(&setup, 0);
    weir.expect_service("orders", json!({"status": "up"}));
    send_override(&weir, "pause", json!({"command": "pause", "queue": "a", "by": "ana"}));
    send_override(
        &weir,
        "scale",
        json!({"command": "scale", "queue": "a", "consumers": 3, "by": "ben"}),
    );
    setup.send("overrides", json!({"command": "pause", "service": "orders"}));
    weir.expect_service("orders", json!({"overrides": [{}, {}, {}]}));

    send_override(&weir, "undo", json!({"command": "clear", "overrideId": "scale"}));
    // The last pause was sent with no id, so Weir lists it under an id that it has made up.
    let left = json!({"overrides": [{"id": "pause"}, {"override": {"id": null}}], "paused": true});
    let view = weir.expect_service("orders", left);
    let id = view["overrides"][1]["id"].as_str().unwrap();
    expect_output(|| weir.cli(&["status", "orders"]), 0, &[id]);
    // Exit code 3 means that the override had less effect than was asked for.
    assert_output(
        &weir.cli(&["clear", "orders", "--override-id", "typo"]),
        3,
        &["no override there has"],
    );
    send_override(&weir, "resume", json!({"command": "resume", "pauseId": id}));
    let queues = json!([{"paused": true, "wantedConsumers": null}, {"paused": false}]);
    weir.expect_service("orders", json!({"overrides": [{"id": "pause"}], "queues": queues}));
}

#[test]
fn a_double_click_is_one_override_an_extension_is_a_change_and_an_expiry_is_by_weir() {
    let setup = Setup::new();
    let (weir, mut decisions) = (setup.start(), setup.tail("decisions"));
    report(&setup, 0);
    weir.expect_service("orders", json!({"status": "up"}));
    let click = json!({"command": "pause", "service": "orders", "queue": "b", "id": "click"});
    setup.send_all("overrides", [click.clone(), click]);
    let scale = |ttl| json!({"command": "scale", "queue": "a", "consumers": 4, "ttl": ttl});
    let (short, long) =
        (send_override(&weir, "short", scale("5m")), send_override(&weir, "long", scale("4h")));
    setup.send("overrides", json!({"command": "freeze", "by": "ana", "ttl": "2s"}));
    let expiry = decisions.expect(json!({"command": "unfreeze"}));

    // A decision's `changed` says whether it altered what the service or Weir's automation does.
    let found = json!({
        "clicks": decisions.count(json!({"command": "pause", "overrideId": "click"})),
        "extended": long["changed"],
        "noEffect": long["reason"].as_str().unwrap().contains("no effect"),
        "expiryBy": expiry["by"],
    });
    assert_eq!(
        found,
        json!({"clicks": 1, "extended": true, "noEffect": false, "expiryBy": "Weir"})
    );
    assert!(long["expiresAt"].as_i64() > short["expiresAt"].as_i64());
    let queues = json!([{"name": "a", "consumers": 4}, {"name": "b", "paused": true}]);
    send_heartbeat(
        &setup,
        "orders",
        "one",
        json!({"queues": queues, "generation": long["generation"]}),
    );
    weir.expect("/api/v1/override?id=long", json!({"state": "applied"}));
}

#[test]
fn a_rule_says_why_it_does_not_fire_and_its_alert_is_among_the_latest_decisions() {
    let setup = Setup::new().config(RULES);
    let weir = setup.start();
    let expect_rules = |errors: Value, typo: &str| {
        weir.expect_service("orders", json!({"rules": [errors, {"state": typo}]}));
    };
    report(&setup, 0);
    expect_rules(json!({"state": "quiet"}), "no-data");
    setup.send("overrides", json!({"command": "freeze"}));
    weir.expect("/api/v1/status", json!({"overrides": [{}]}));
    report(&setup, 9);
    // `holds` means that the rule's condition is true.
    expect_rules(json!({"state": "frozen", "holds": true}), "frozen");
    setup.send("overrides", json!({"command": "unfreeze"}));
    let latest = json!({"decisions": [{"command": "alert", "source": "rule:errors"}]});
    weir.expect("/api/v1/decisions?changed=true&limit=1", latest);

    let off = json!({"command": "disable-rule", "rule": "errors", "by": "ana", "reason": "noisy", "ttl": "1h"});
    setup.send("overrides", off.clone());
    // `heldBy` is the override that keeps the rule from acting.
    expect_rules(json!({"state": "disabled", "heldBy": {"override": off}}), "no-data");
    let logged = json!({"decisions": [{"rule": "errors", "by": "ana", "reason": "noisy"}]});
    let log = weir.expect("/api/v1/decisions?service=orders&command=disable-rule", logged);
    assert!(log["decisions"][0]["expiresAt"].is_i64());
}

#[test]
fn a_stuck_group_with_no_service_and_a_total_of_zero_are_on_the_overview() {
    let setup = Setup::new();
    let (topic, group) = (setup.topic("legacy"), setup.topic("legacy-group"));
    create_topic(&topic, 1, &[]);
    (0..3).for_each(|_| setup.sender().send(&topic, "work"));
    commit_for_group(&group, &topic, &[1]);
    // This member has the partition, and never commits.
    let mut member = weir_testkit::kafka::config();
    member.set("group.id", &group).set("enable.auto.commit", "false");
    let member: rdkafka::consumer::BaseConsumer = member.create().unwrap();
    rdkafka::consumer::Consumer::subscribe(&member, &[&topic]).unwrap();
    weir_testkit::wait_for("a record", || {
        member.poll(std::time::Duration::from_millis(100))?.ok().map(drop)
    });
    let lag = format!("[lag]\ninterval = '100ms'\nwindow = '1s'\ngroups = ['{group}']");
    let weir = setup.config(&lag).start();
    report(&weir.setup, 0);
    weir.expect_service("orders", json!({"status": "up"}));
    send_override(
        &weir,
        "zero",
        json!({"command": "scale", "queue": "a", "consumers": 0, "reason": "stop"}),
    );

    let row = json!({"pausedQueues": 1, "why": ["queue a is scaled to 0 by an override: stop"]});
    let expected = json!({
        "groups": [{"group": group, "status": "stalled", "severity": "critical", "lag": 2}],
        "groupsTotal": 1,
        "pauses": [{"service": "orders", "queue": "a", "scaledToZero": true}],
        "counts": {"paused": 1},
    });
    weir.expect("/api/v1/overview", expected);
    let paused = weir.get("/api/v1/overview?paused=true").json();
    assert!(includes(&paused["services"], &json!([row])), "{paused}");
    expect_output(|| weir.cli(&["status"]), 0, &[&format!("{group}  stalled")]);
}
