//! Tests that the short config file of docs/how-to/write-rules.md governs a whole fleet. The
//! instances exist only as the registrations and heartbeats that the test sends.

use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::groups::commit_for_group;
use weir_testkit::kafka::create_topic;
use weir_testkit::weir::{Setup, backtest};

/// Returns the page's first sample.
fn sample() -> &'static str {
    let page = include_str!("../../docs/how-to/write-rules.md");
    page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap()
}

fn heartbeat(number: u32, db: &str) -> Value {
    json!({"service": format!("svc-{number:02}"), "instance": "a", "heartbeatIntervalMs": 600_000,
           "queues": [{"name": "work", "consumers": 1}], "dependencies": {"db": db}})
}

#[test]
fn three_policies_in_forty_lines_cover_sixty_services_and_the_next_one() {
    assert!(sample().lines().count() <= 40);
    // The test cannot wait five minutes for a record to grow old.
    let config = format!("lag.interval = '200ms'\n{}", sample().replace("\"5m\"", "\"1s\""));
    let setup = Setup::new().config(&config);
    let (weir, topic) = (setup.start(), setup.topic("work"));
    let registration = |number: u32| {
        let queues =
            json!([{"name": "work", "group": format!("{topic}-{number}"), "topics": [topic]}]);
        json!({"service": format!("svc-{number:02}"), "instance": "a", "queues": queues,
               "heartbeatIntervalMs": 600_000})
    };
    create_topic(&topic, 1, &[]);
    commit_for_group(&format!("{topic}-7"), &topic, &[0]);
    setup.sender().send_all([FutureRecord::to(&topic).payload(&b"x"[..])]);
    setup.send_all("registrations", (0..60).map(registration));
    setup.send_all("heartbeats", (0..60).map(|number| heartbeat(number, "up")));
    let expect_states = |rule: &str, states: Value| {
        let row = json!({"name": rule, "matches": {"states": states}});
        weir.expect(&format!("/api/v1/rules?q={rule}"), json!({"rules": [row]}));
    };
    expect_states("db-down", json!({"quiet": 60}));
    let queues = json!([{"name": "work", "state": "firing"}]);
    weir.expect_service("svc-07", json!({"rules": [{"state": "quiet"}, {"queues": queues}]}));

    setup.send_all("heartbeats", (0..60).map(|number| heartbeat(number, "down")));
    weir.expect("/api/v1/overview", json!({"counts": {"paused": 60}}));
    setup.send("heartbeats", heartbeat(60, "down"));
    weir.expect_service("svc-60", json!({"paused": true, "queues": [{"autoscale": null}]}));
    setup.send("registrations", registration(60));
    for service in ["svc-00", "svc-60"] {
        weir.expect_service(service, json!({"queues": [{"autoscale": {"min": 1}}]}));
    }
    expect_states("db-down", json!({"firing": 61}));
    expect_output(
        || weir.cli_line("rules"),
        0,
        &["61 services: 61 firing (svc-00, ", "and 56 more"],
    );
    let phrases = ["paused by rule db-down", "Its autoscaler", "switch rule db-down off on svc-60"];
    expect_output(|| weir.cli_line("explain svc-60"), 0, &phrases);

    let disabled = weir.cli_line("disable-rule db-down --service svc-60");
    assert_output(&disabled, 0, &["db-down on svc-60"]);
    expect_states("db-down", json!({"firing": 60, "disabled": 1}));
    weir.expect_service("svc-60", json!({"paused": false}));
    let listed = weir.cli_json("rules db-down --state disabled");
    assert_eq!((&listed["total"], &listed["rules"][0]["service"]), (&json!(1), &json!("svc-60")));

    let narrower = config.replace("\"batch-*\"", "\"svc-3?\"");
    let report = assert_output(&backtest(&setup, &["--json"], &narrower), 0, &[]);
    let report: Value = serde_json::from_str(&report).unwrap();
    let spared = (report["differences"].as_array().unwrap().iter())
        .filter(|one| one["was"]["command"] == "pause" && one["wouldBe"].is_null());
    let spared = Vec::from_iter(spared.map(|one| one["service"].as_str().unwrap()));
    assert!(spared.len() == 10 && spared.iter().all(|it| it.starts_with("svc-3")), "{report}");
}
