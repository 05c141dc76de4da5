//! Tests of searching through the API and the CLI, and of responses that say when they are
//! incomplete.

use serde_json::json;

use weir_testkit::command::expect_output;
use weir_testkit::instances::send_heartbeat;
use weir_testkit::json::includes;
use weir_testkit::kafka::create_topic;
use weir_testkit::metrics::SHORT_WINDOWS;
use weir_testkit::now_ms;
use weir_testkit::weir::Setup;

#[test]
fn instances_topics_and_services_are_found_by_a_part_of_their_name() {
    let setup = Setup::new();
    let (topic, group) = (setup.topic("Invoices"), setup.topic("readers"));
    create_topic(&topic, 1, &[]);
    let weir = setup.start();
    let queue = json!({"name": "main", "group": group, "topics": [topic]});
    setup.send(
        "registrations",
        json!({"service": "billing", "instance": "pod-7f", "queues": [queue]}),
    );
    send_heartbeat(&setup, "billing-eu", "a-pod-7f", json!({}));
    send_heartbeat(&setup, "orders", "other", json!({}));
    for service in ["billing", "billing-eu", "orders"] {
        setup.send("overrides", json!({"command": "pause", "service": service}));
    }
    weir.expect("/api/v1/overrides", json!({"total": 3}));

    let exact = json!({"instance": "pod-7f", "service": "billing"});
    let found = json!({"instances": [exact], "instancesTotal": 2, "topics": []});
    weir.expect("/api/v1/search?q=pod-7f&limit=1", found);
    let reader = json!({"topic": topic, "service": "billing", "queue": "main", "group": group});
    // The topic's full name is `PREFIX.Invoices`.
    weir.expect("/api/v1/search?q=.invoi", json!({"instances": [], "topics": [reader]}));

    weir.expect("/api/v1/overrides?serviceContains=BILL", json!({"total": 2}));
    weir.expect("/api/v1/overrides?service=billing", json!({"total": 1}));
    let decisions = json!({"decisions": [{"service": "billing-eu"}]});
    weir.expect("/api/v1/decisions?serviceContains=g-e&command=pause", decisions);
    let listed = expect_output(
        || weir.cli(&["decisions", "--service-contains", "bill"]),
        0,
        &["billing-eu"],
    );
    assert!(!listed.contains("orders"));
}

#[test]
fn a_cut_value_and_a_cut_range_say_so_and_a_bad_query_is_refused_in_plain_words() {
    let setup = Setup::new();
    let weir = setup.start();
    setup.send("overrides", json!({"command": "ž".repeat(5_000)}));
    setup.send("overrides", json!({"command": "short"}));
    let page = weir.expect("/api/v1/rejected", json!({"rejected": [{}, {}]}));
    let mut marks: Vec<_> = (page["rejected"].as_array().unwrap().iter())
        .map(|one| ["value", "error"].map(|key| one[key].as_str().unwrap().ends_with('…')))
        .collect();
    marks.sort();
    assert_eq!(marks, [[false, false], [true, true]]);

    // Weir keeps seven days of history.
    weir.expect("/api/v1/history?group=g&since=8d", json!({"complete": false}));
    weir.expect("/api/v1/history?group=g&since=7d", json!({"complete": true}));

    for (query, detail) in [
        ("services?limit=5xx", "limit: give a whole number, in digits only"),
        ("overview?paused=yes", "paused: give true or false"),
    ] {
        assert_eq!(weir.expect_code(&format!("/api/v1/{query}"), 400).json()["detail"], detail);
    }
}

#[test]
fn events_with_no_owner_type_have_their_own_figures_and_the_slowest_step_comes_first() {
    // An event's *owner type* is the type of the entity that it happened to. Event types that match
    // `by_owner_type` get a series for each, and the API lists them as `grouped`.
    let setup = Setup::new().config(&format!("{SHORT_WINDOWS}by_owner_type = ['Order.*']"));
    let weir = setup.start();
    let event = |owner: Option<&str>, duration: u32| json!({"eventType": "Order.Ackn", "ownerType": owner, "duration": duration});
    setup.send_all("metrics", [event(None, 5), event(Some("shop"), 900), event(Some("shop"), 900)]);
    // Three events, each in a time window of its own, report 50 different timed steps each. The
    // last event has the slowest step of all.
    let start = now_ms() - 60_000;
    let windows = (0..3).map(|window| {
        let step = |n| (format!("step-{}", window * 50 + n), json!(window * 50 + n + 1));
        let steps: serde_json::Map<_, _> = (0..50).map(step).collect();
        json!({"eventType": "Import", "timestamp": start + window * 5_000, "metrics": steps})
    });
    setup.send_all("metrics", windows);
    weir.expect("/api/v1/metrics/Order.Ackn", json!({"metrics": [{"count": 3}]}));

    let import = weir.expect("/api/v1/metrics/Import", json!({"metrics": [{"count": 3}]}));
    let steps = &import["metrics"][0]["steps"];
    assert!(includes(steps, &json!({"step-149": {"max": 150}, "step-0": null})), "{steps}");
    let table = expect_output(|| weir.cli(&["metrics", "Import"]), 0, &[]);
    let first = table.lines().find(|line| line.starts_with("step-"));
    assert!(first.unwrap().starts_with("step-149"), "{table}");

    let alone =
        json!({"metrics": [{"count": 1, "duration": {"max": 5}}], "grouped": ["Order.Ackn"]});
    weir.expect("/api/v1/metrics/Order.Ackn?noOwnerType=true", alone);
    weir.expect_code("/api/v1/metrics?noOwnerType=true&ownerType=shop", 400);
    expect_output(
        || weir.cli(&["metrics"]),
        0,
        &["Order.Ackn (no owner type)  1", "Order.Ackn (shop)"],
    );
    expect_output(|| weir.cli(&["metrics", "Order.Ackn"]), 0, &["(all owner types)  3"]);
    expect_output(
        || weir.cli(&["metrics", "Order.Ackn", "--no-owner-type"]),
        0,
        &["(no owner type)  1"],
    );
}
