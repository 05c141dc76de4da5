//! Tests that a replay or a discard takes only the dead letters that the operator confirmed, and
//! that no view of a letter shows a credential.
//!
//! A *parked* letter waits for an operator. The *overflow* is the letters that wait in Kafka
//! because Weir has no room for them. A dry run gives a *token* that stands for the letters it
//! counted.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::json::with_fields;
use weir_testkit::stack_variable;
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::{Setup, Weir};

const PARK: &str = "[dead_letters.policy.park]\nverdict = 'park'\n";

/// Returns a parked letter of `shop`, with `fields` replaced.
fn letter(id: &str, fields: Value) -> Value {
    let letter =
        json!({"id": id, "service": "shop", "status": 503, "policy": "park", "payload": 1});
    with_fields(letter, fields)
}

/// Waits until a query lists just these letters, in any order.
#[track_caller]
fn expect_listed(weir: &Weir, query: &str, ids: &[&str]) {
    weir.until(&format!("/api/v1/letters?{query}"), &format!("{ids:?}"), |answer| {
        answer.json()["letters"].as_array().is_some_and(|letters| {
            letters.len() == ids.len()
                && ids.iter().all(|id| letters.iter().any(|it| it["id"] == *id))
        })
    });
}

#[test]
fn a_discard_with_the_overflow_drains_one_service_and_leaves_anothers_letters_in_kafka() {
    let setup = Setup::new().config(&format!("[dead_letters]\nmax_letters = 400\n{PARK}"));
    let mut weir = setup.start();
    let flood = |service: &str, count| {
        let letters = (0..count).map(|id| letter(&format!("l{id}"), json!({"service": service})));
        setup.send_all("dead-letters", letters);
    };
    let expect = |weir: &Weir, service: &str, parked: u32, overflow: u32| {
        let figures = json!({service: {"parked": parked, "overflow": overflow}});
        weir.expect("/api/v1/letters/summary", json!({"services": figures}));
    };
    // One service may fill three quarters of the room, and the next one half of what is left.
    flood("shop", 3_000);
    expect(&weir, "shop", 300, 2_700);
    flood("mail", 1_000);
    expect(&weir, "mail", 50, 950);
    assert!(weir.terminate().success());
    weir.restart();

    let discard = ["letters", "discard", "shop", "--all", "--overflow"];
    assert_output(&weir.cli(&discard), 0, &["discarded 3000 of 3000"]);
    expect(&weir, "mail", 300, 700);
    expect_output(|| weir.cli(&["letters", "list", "--group"]), 0, &["700 letters of mail"]);
}

#[test]
fn a_discard_with_a_token_takes_only_what_its_dry_run_counted_also_after_a_restart() {
    let setup = Setup::new().config(PARK);
    let mut weir = setup.start();
    setup.send_all("dead-letters", ["a", "b", "changed"].map(|id| letter(id, json!({}))));
    expect_listed(&weir, "state=parked", &["a", "b", "changed"]);
    let mut decisions = setup.tail("decisions");
    let mut command =
        json!({"command": "discard", "service": "shop", "all": true, "dryRun": true, "id": "dry"});
    setup.send("overrides", command.clone());
    let answer = decisions.expect(json!({"overrideId": "dry", "signals": {"selected": 3}}));
    let token = answer["selection"].as_str().expect("a dry run gives a token");

    assert!(weir.terminate().success());
    weir.restart();
    setup.send("dead-letters", letter("late", json!({})));
    // A letter that has changed since the dry run no longer counts among its letters.
    assert_output(&weir.cli(&["letters", "replay", "shop", "changed"]), 0, &["replayed 1 of 1"]);
    expect_listed(&weir, "state=parked", &["a", "b", "late"]);
    let other = weir.cli(&["letters", "replay", "shop", "--all", "--selection", token]);
    assert_output(&other, 1, &["another command", "no letter is touched"]);
    (command["selection"], command["dryRun"], command["id"]) =
        (json!(" "), json!(false), json!("real"));
    assert!(weir.post("overrides", &command).text.contains("selection: it is empty"));
    command["selection"] = token.into();
    setup.send("overrides", command);
    decisions.expect(json!({"overrideId": "real", "reason": "discarded 2 of 2 selected"}));
    expect_listed(&weir, "service=shop", &["late", "changed"]);

    let discard = ["letters", "discard", "shop", "--since", "1h"];
    let dry =
        assert_output(&weir.cli(&[&discard[..], &["--dry-run"]].concat()), 0, &["would discard 2"]);
    setup.send("dead-letters", letter("last", json!({})));
    expect_listed(&weir, "service=shop", &["late", "changed", "last"]);
    let flags = dry[dry.find("--selection").unwrap()..].split_whitespace();
    let confirmed = weir.cli(&[&discard[..3], &Vec::from_iter(flags)].concat());
    assert_output(&confirmed, 0, &["discarded 2 of 2"]);
    expect_listed(&weir, "service=shop", &["last"]);
    let counted_first =
        assert_output(&weir.cli(&["letters", "discard", "shop", "--all", "--json"]), 0, &[]);
    assert!(
        serde_json::from_str::<Value>(&counted_first).unwrap()["override"]["selection"].is_string()
    );
}

#[test]
fn filters_match_real_errors_and_a_letter_says_what_holds_it_and_who_discarded_it() {
    let setup = Setup::new().config(PARK);
    let weir = setup.start();
    let failed = |exception| json!({"status": 400, "error": "failed", "exception": exception});
    setup.send_all(
        "dead-letters",
        [
            letter("4711", json!({"error": "order 4711 not found", "correlationId": "c-1"})),
            letter("9999", json!({"error": "order 9999 not found", "status": 500})),
            letter("invalid", failed("ValidationException")),
            letter("socket", failed("SocketException")),
            letter("silent", json!({"status": null})),
            letter("paused", json!({"status": 429, "policy": null, "queue": "mail"})),
            letter("alone", json!({"status": 429, "policy": null})),
        ],
    );
    let figures = json!({"services": {"shop": {"parked": 5, "waiting": 2}}});
    let summary = weir.expect("/api/v1/letters/summary", figures);
    let cli = |args: &[&str]| weir.cli(&[&["letters"], args].concat());

    let discard =
        ["discard", "shop", "--error", "order 4711", "--by", "ana", "--reason", "a test order"];
    expect_output(
        || cli(&["list", "--group", "--error", "order 4711"]),
        0,
        &["\n1  ", "order 4711 not found"],
    );
    assert_output(&cli(&discard), 0, &["discarded 1 of 1"]);
    expect_output(|| cli(&["list", "shop"]), 0, &["order 9999 not found", "no answer"]);
    setup.tail("outcomes").expect(json!({"outcome": "discarded", "error": "order 4711 not found"}));
    let found = json!([{"id": "4711", "discarded": {"by": "ana", "reason": "a test order"}}]);
    weir.expect("/api/v1/letters?id=c-1", json!({"letters": found}));
    expect_output(|| cli(&["show", "shop", "4711"]), 0, &["Discarded by  ana", "a test order"]);
    expect_listed(&weir, "id=9999", &["9999"]);
    expect_listed(&weir, "status=5xx", &["9999"]);
    expect_listed(&weir, "status=none", &["silent"]);
    let bad = weir.get("/api/v1/letters?status=5x").json();
    assert!(
        bad["detail"].as_str().unwrap().starts_with("status: \"5x\" is no HTTP status"),
        "{bad}"
    );

    // The summary groups letters by their error, and a group's `row` is an id to filter by.
    let row = |field: &str, value: Value| {
        let mut groups = summary["groups"].as_array().unwrap().iter();
        groups.find(|group| group[field] == value).unwrap()["row"].as_str().unwrap()
    };
    assert_output(
        &cli(&["discard", "shop", "--row", row("status", Value::Null)]),
        0,
        &["discarded 1 of 1"],
    );
    let filter = json!({"row": row("exception", json!("ValidationException"))});
    setup.send("overrides", json!({"command": "discard", "service": "shop", "filter": filter}));
    expect_listed(&weir, "state=parked", &["9999", "socket"]);

    setup.send("overrides", json!({"command": "pause", "service": "shop", "queue": "mail"}));
    for (id, hold) in [("paused", "paused"), ("alone", "no-instance")] {
        weir.expect(
            &format!("/api/v1/letter?service=shop&id={id}"),
            json!({"held": {"hold": hold}}),
        );
    }
    expect_output(
        || cli(&["show", "shop", "alone"]),
        0,
        &["no live instance. Fix: start an instance"],
    );
}

#[test]
fn no_view_shows_a_credential_and_the_retry_still_has_it() {
    let gateway = Target::recording(|_| Reply::Status(200));
    let setup = Setup::new().config(&format!(
        "{PARK}mode = 'http'\n[dead_letters.target.gateway]\nurl = '{}'",
        gateway.url
    ));
    let weir = setup.start();
    let url = "/pay?order=17&access_token=sesame-url";
    let request = json!({"method": "GET", "url": url, "headers": {"X-Api-Key": "sesame-header"}});
    let error = format!("GET https://me:sesame@shop{url} refused sesame-header");
    let call = letter(
        "call",
        json!({"target": "gateway", "error": error, "payload": null, "request": request}),
    );
    let encoded = BASE64_STANDARD.encode("sesame-record");
    let record = json!({"topic": "t", "headers": [{"value": encoded, "key": "X-Signature"}]});
    let record = letter("record", json!({"payload": null, "record": record}));
    setup.send_all("dead-letters", [call.clone(), record.clone()]);
    // This record, the broken letter and the heartbeat are invalid. Their rejections must not
    // quote a credential.
    setup.send("results", record);
    let mut broken = call;
    broken["status"] = url.into();
    setup.send("dead-letters", broken);
    setup.send("registrations", json!({"service": "shop", "instance": "a", "metricsUrl": url}));
    weir.expect_service(
        "shop",
        json!({"instances": [{"metricsUrl": "/pay?order=17&access_token=***"}]}),
    );
    setup.send("heartbeats", json!({"service": 7.5, "healthUrl": url}));
    expect_listed(&weir, "state=parked", &["call", "record"]);
    weir.expect("/api/v1/letters/summary", json!({"services": {"shop": {"parked": 2}}}));
    weir.expect("/api/v1/rejected", json!({"rejected": [{}, {}, {}]}));

    let assert_masked = |place: &str, text: &str| {
        assert!(!text.contains("sesame") && !text.contains(&encoded), "{place} shows {text}");
    };
    for path in ["letters", "letters/summary", "rejected"] {
        assert_masked(path, &weir.expect_code(&format!("/api/v1/{path}"), 200).text);
    }
    for (id, shown) in [("call", "order=17&access_token=***"), ("record", "X-Signature: ***")] {
        let path = format!("/api/v1/letter/payload?service=shop&id={id}");
        assert_masked(&path, &weir.expect_code(&path, 200).text);
        assert_masked(
            id,
            &expect_output(|| weir.cli(&["letters", "show", "shop", id, "--payload"]), 0, &[shown]),
        );
    }
    let mut redis = redis::Client::open(stack_variable("WEIR_REDIS_URL")).unwrap();
    // This hash holds the letters of shard 0 as the API lists them.
    let mut read_rows = redis::cmd("HVALS");
    read_rows.arg(format!("{}:ledger:{{0}}:rows", setup.prefix));
    let rows = read_rows.query::<Vec<String>>(&mut redis).unwrap().concat();
    assert!(rows.contains("refused ***"), "{rows}");
    assert_masked("Redis", &rows);

    assert_output(
        &weir.cli(&["letters", "replay", "shop", "call", "--reason", url]),
        0,
        &["replayed 1"],
    );
    let retry = gateway.expect(1, |_| true).remove(0);
    assert_eq!((retry.uri.to_string(), retry.header("x-api-key")), (url.into(), "sesame-header"));
    for topic in ["rejected", "outcomes", "decisions", "delivery-state"] {
        assert_masked(topic, &json!(setup.tail(topic).all()).to_string());
    }
    assert_masked("the log", &weir.log());
}
