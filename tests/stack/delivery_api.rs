//! Tests of the API and the CLI for dead letters and alarms: how services submit them over HTTP,
//! and how operators find and handle them.
//!
//! A letter's *verdict* says whether Weir retries it, *parks* it for an operator, or returns the
//! failure to the caller. A *settled* letter has ended for good.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::downstream::Downstream;
use weir_testkit::groups::commit_for_group;
use weir_testkit::json::{includes, with_fields};
use weir_testkit::kafka::create_topic;
use weir_testkit::relay::Relay;
use weir_testkit::weir::{Response, Setup, Weir, backtest};
use weir_testkit::{unique, wait_until};

/// Splits dead letters and alarms over two shards (partitions of Weir's state) each, so that the
/// API has to merge their lists.
const SHARDS: &str = "[topics]\npartitions = { delivery-journal = 4 }\n";

/// Returns a dead letter of `accounts`, with `fields` replaced. It waits, because that service has
/// no instance to run the retry.
fn letter(id: &str, fields: Value) -> Value {
    let letter = json!({"id": id, "service": "accounts", "status": 503, "payload": 1});
    with_fields(letter, fields)
}

/// Asserts that the status is 202, and returns the body.
#[track_caller]
fn accepted(answer: Response) -> Value {
    assert_eq!(answer.code, 202, "{answer:?}");
    answer.json()
}

/// Asserts the status, and that the error's `detail` contains `cause`.
#[track_caller]
fn refused(answer: Response, code: u16, cause: &str) {
    let detail = answer.json()["detail"].as_str().unwrap_or_default().to_owned();
    assert!(answer.code == code && detail.contains(cause), "not {code}, {cause:?}: {answer:?}");
}

/// Returns one field of each row of a list, over all its pages.
#[track_caller]
fn column_of_all_pages(weir: &Weir, list: &str, query: &str, field: &str) -> Vec<String> {
    let (mut all, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = weir.expect_code(&format!("/api/v1/{list}?{query}{cursor}"), 200).json();
        let rows = page[list].as_array().unwrap().iter();
        all.extend(rows.map(|row| row[field].as_str().unwrap().to_owned()));
        let Some(next) = page["next"].as_str() else { return all };
        cursor = format!("&cursor={next}");
    }
}

#[test]
fn the_route_of_letters_gives_the_verdict_that_the_shard_then_acts_on() {
    let config = "[dead_letters]\nstrip_headers = ['X-Api-Key']\nmax_bytes = 2000\n\
                  [dead_letters.policy.teapot]\nstatus = 418\nverdict = 'park'";
    // The relay is a TCP proxy to Kafka, which the test cuts at its end.
    let relay = Relay::new();
    relay.open();
    let setup = Setup::new().config(config).brokers(relay.brokers());
    let weir = setup.start();

    let mut cases = Vec::new();
    // `origin` says whether the target is internal or a third party's, and `auth` whether the call
    // carried the service's credentials or a user's.
    for row in include_str!("../cases/http-status.csv").lines().skip(1) {
        let [status, origin, auth, verdict] = Vec::from_iter(row.trim().split(','))[..] else {
            panic!("{row:?} has not four columns");
        };
        let fields = json!({"status": status.parse::<u16>().ok(), "origin": origin, "auth": auth});
        cases.push((letter(row, fields), verdict));
    }
    assert_eq!(cases.len(), 108);
    let headers = json!({"Authorization": "hunter2", "x-api-key": "hunter2", "Accept": "*/*"});
    let call =
        json!({"method": "POST", "url": "http://me:hunter2@gateway/pay", "headers": headers});
    // A letter is parked if its POST may have had an effect, its policy is unknown, its first retry
    // would come after its deadline, or it is over `max_bytes`. `returned` means that the service
    // has already told its user of the failure.
    cases.extend([
        (letter("no-answer", json!({"status": null, "payload": null, "request": call})), "park"),
        (letter("by-policy", json!({"status": 418})), "park"),
        (letter("mistyped", json!({"policy": "teapto"})), "park"),
        (letter("next-week", json!({"retryAfterMs": 604_800_000})), "park"),
        (letter("large", json!({"payload": "x".repeat(2_000_000)})), "park"),
        (letter("told", json!({"returned": true})), "return"),
    ]);
    for (letter, verdict) in &cases {
        let receipt = accepted(weir.post("dead-letters", letter));
        assert!(includes(&receipt, &json!({"id": letter["id"], "verdict": verdict})), "{receipt}");
    }
    for (letter, verdict) in &cases {
        let state = match *verdict {
            "retry" => json!({"state": "waiting"}),
            "park" => json!({"state": "parked"}),
            _ => json!({"state": "settled", "outcome": "returned"}),
        };
        let id = letter["id"].as_str().unwrap();
        weir.expect(&format!("/api/v1/letter?service=accounts&id={id}"), state);
    }
    let produced = setup.tail("dead-letters").expect(json!({"id": "no-answer"}));
    let bare = json!({"method": "POST", "url": "http://gateway/pay", "headers": {"Accept": "*/*"}});
    assert_eq!(produced["request"], bare);

    // Of a letter that is too large, Weir keeps only a `pointer` to the original record.
    let payload = |id| format!("/api/v1/letter/payload?service=accounts&id={id}");
    weir.expect(&payload("no-answer"), json!({"letter": {"request": bare}, "pointer": null}));
    let pointer = json!({"letter": null, "pointer": {"topic": setup.topic("dead-letters")}});
    assert!(weir.expect(&payload("large"), pointer)["pointer"]["removedAt"].is_i64());
    expect_output(
        || weir.cli_line("letters show accounts large --payload"),
        0,
        &["too large", "Retention"],
    );
    refused(weir.get(&payload("told")), 410, "settled, as returned");
    refused(weir.get(&payload("never")), 404, "no letter \"never\"");

    let receipts = accepted(weir.post("dead-letters", json!([letter("alone", json!({}))])));
    assert!(includes(&receipts, &json!([{"id": "alone", "verdict": "retry"}])), "{receipts}");
    let mixed = json!([letter("good", json!({})), letter("bad", json!({"status": 42}))]);
    refused(weir.post("dead-letters", mixed), 400, "event 2: status: 42 is no HTTP status");
    // These numbers compress badly.
    let noise = (0..400_000_u64).map(|n| n.pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20);
    let huge = letter("huge", json!({"payload": Vec::from_iter(noise)}));
    refused(weir.post("dead-letters", huge), 413, "the limit is 4194304");

    let mut result = json!({"id": "alone", "service": "accounts", "attempt": 0, "ok": true});
    refused(weir.post("results", &result), 400, "attempts count from 1");
    let beat = json!({"service": "orders", "instance": "a", "heartbeatIntervalMs": 600_000});
    // `retry-topic` announces that the instance reads retry commands from `control.SERVICE`.
    let registration =
        json!({"service": "orders", "instance": "a", "capabilities": ["retry-topic"]});
    accepted(weir.post("registrations", registration));
    accepted(weir.post("heartbeats", beat));
    accepted(weir.post("dead-letters", letter("alone", json!({"service": "orders"}))));
    setup
        .tail("control.orders")
        .expect(json!({"command": "retry", "service": "orders", "attempt": 1}));
    (result["service"], result["attempt"]) = (json!("orders"), json!(1));
    accepted(weir.post("results", &result));
    let history = json!([{"attempt": 1, "instance": "a", "result": {"ok": true}}]);
    weir.expect("/api/v1/letter?service=orders&id=alone", json!({"history": history}));
    expect_output(
        || weir.cli_line("letters show orders alone"),
        0,
        &["settled: succeeded", "ATTEMPT"],
    );

    relay.cut();
    weir.expect_code("/readyz", 503);
    let alarm = json!({"messageId": 1, "signalCode": "FA", "senderId": "p"});
    for (route, event) in [("dead-letters", &cases[0].0), ("results", &result), ("alarms", &alarm)]
    {
        refused(weir.post(route, event), 503, "Kafka");
    }
    weir.expect_metric(r#"weir_rejected_total{topic="alarms"} 0"#);
}

#[test]
fn letters_are_found_by_filters_and_pages_and_their_text_stays_text() {
    let weir = Setup::new()
        .config(&format!("{SHARDS}[dead_letters.policy.park]\nverdict = 'park'"))
        .start();
    let services = ["a", "a b/c", "b", "c", "d", "e"];
    let (mut parked, mut all) = (Vec::new(), Vec::new());
    for service in services {
        let ids = |state: &'static str| (0..7).map(move |n| format!("{service}-{state}-{n}"));
        let letters = ids("waits").zip(ids("parked")).flat_map(|(waits, parked)| {
            let error = format!("no account {}", parked.len());
            let fields =
                json!({"service": service, "policy": "park", "status": 404, "error": error});
            [
                letter(&waits, json!({"service": service, "target": "gateway"})),
                letter(&parked, fields),
            ]
        });
        accepted(weir.post("dead-letters", Value::from_iter(letters)));
        parked.extend(ids("parked"));
        all.extend(ids("parked").chain(ids("waits")));
    }
    let figures = services.map(|name| (name, json!({"waiting": 7, "parked": 7})));
    weir.expect("/api/v1/letters/summary", json!({"services": Value::from_iter(figures)}));
    weir.until("/api/v1/letters", "all", |page| page.json()["letters"][83].is_object());
    let ids = |query: &str| column_of_all_pages(&weir, "letters", query, "id");
    for limit in [1, 5, 84, 1_000] {
        assert_eq!(ids(&format!("limit={limit}")), all);
    }
    for query in ["state=PARKED", "status=404", "error=No+account", "since=1h&status=404"] {
        assert_eq!(ids(&format!("{query}&limit=4")), parked, "{query}");
    }
    assert_eq!(ids("service=a&target=gateway&limit=2"), all[7..14]);
    assert_eq!(ids("service=a+b/c"), all[14..28]);
    assert_eq!([ids("until=1h"), ids("state=settled"), ids("service=z")].concat().len(), 0);
    let other = weir.get("/api/v1/letters?limit=1").json()["next"].take();
    for (query, cause) in [
        ("sevice=a", "unknown field `sevice`"),
        ("state=praked", "expected parked"),
        ("error=", "would select everything"),
        ("status=0", "no HTTP status"),
        ("since=yesterday", "since: "),
        ("since=1h&until=2h", "the range is empty"),
        ("limit=1001", "from 1 to 1000"),
        ("cursor=!", "cursor: "),
        (&format!("service=b&cursor={}", other.as_str().unwrap()), "the same filters"),
    ] {
        refused(weir.get(&format!("/api/v1/letters?{query}")), 400, cause);
    }

    let first = weir.cli_json("letters list --limit 30");
    let rest = format!("letters list --limit 2000 --cursor {}", first["next"].as_str().unwrap());
    assert_eq!(weir.cli_json(&rest)["letters"][0]["id"], all[30]);
    weir.expect("/api/v1/letters/summary?service=b", json!({"holds": [{"hold": "no-instance"}]}));
    let listed = ["b-parked-0", "parked (policy)", "--cursor", "has no live instance"];
    expect_output(|| weir.cli_line("letters list b --limit 3"), 0, &listed);
    expect_output(|| weir.cli_line("letters list bb"), 0, &["no letters; the nearest is \"b\""]);
    expect_output(
        || weir.cli_line("letters list b --group"),
        0,
        &["HTTP 404: no account #", "gateway"],
    );
    let groups = weir.cli_json("letters list b --group --status 404");
    assert!(includes(&groups, &json!({"groups": [{"parked": 7, "waiting": 0}]})), "{groups}");
    expect_output(|| weir.cli_line("status"), 0, &["42 letters are parked"]);

    // This text has terminal escapes and a right-to-left override. Below, the cookie is `hunter2`
    // in base64, and the record's value has another escape.
    let nasty = "a\u{1b}[2J\u{9b}\u{202e}b";
    for name in ["..", "summary", "x/../y?z=1&id=2#%2F+ Zásoby"] {
        let headers =
            json!([{"key": "Cookie", "value": "aHVudGVyMg=="}, {"key": nasty, "value": "/wA="}]);
        let record = json!({"topic": "t", "value": "bGluZQrCm3R3bw==", "headers": headers});
        let fields = json!({"service": name, "error": nasty, "payload": null, "record": record});
        accepted(weir.post("dead-letters", letter(name, fields)));
        let escaped = utf8_percent_encode(name, NON_ALPHANUMERIC);
        weir.expect(&format!("/api/v1/letter?service={escaped}&id={escaped}"), json!({"id": name}));
        for (args, shown) in [
            (&["list", name][..], name),
            (&["show", name, name], name),
            (&["show", name, name, "--payload"], "(base64) /wA="),
            (&["show", name, name, "--payload", "--json"], r"\u202e"),
        ] {
            let text = expect_output(|| weir.cli(&[&["letters"], args].concat()), 0, &[shown]);
            assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !text.contains("Cookie"));
        }
    }

    // One request reads about 5,000 rows of each of two shards, so it stops before the match. The
    // CLI follows the cursor until it finds the match.
    for count in [2_000_u64, 4_000, 6_000] {
        let many =
            (count - 2_000..count).map(|n| letter(&n.to_string(), json!({"policy": "park"})));
        accepted(weir.post("dead-letters", Value::from_iter(many)));
        weir.until("/api/v1/letters/summary", "more letters", |all| {
            all.json()["services"]["accounts"]["parked"].as_u64() >= Some(count)
        });
    }
    accepted(weir.post("dead-letters", letter("needle", json!({"status": 500}))));
    for id in ["999", "5999", "needle"] {
        weir.expect_code(&format!("/api/v1/letter?service=accounts&id={id}"), 200);
    }
    let short = weir.expect("/api/v1/letters?status=500", json!({"letters": []}));
    assert!(short["next"].is_string(), "{short}");
    expect_output(|| weir.cli_line("letters list --status 500"), 0, &["needle"]);
    let found = json!({"letters": [{"id": "needle"}], "next": null});
    weir.expect("/api/v1/letters?status=500&state=waiting", found);
}

#[test]
fn the_command_line_replays_and_discards_and_says_what_it_left_out() {
    let setup =
        Setup::new().config("[dead_letters.policy.default]\nverdict = 'park'\nmode = 'topic'");
    let (topic, own, other) = (setup.topic("work"), unique("own"), unique("other"));
    create_topic(&topic, 1, &[]);
    for group in [&own, &other] {
        commit_for_group(group, &topic, &[0]);
    }
    let weir = setup.start();
    let letters = (0..20).map(|n| {
        let record = json!({"topic": topic, "group": own, "value": "e30="});
        let status = if n < 12 { 503 } else { 500 };
        letter(&format!("r{n}"), json!({"payload": null, "record": record, "status": status}))
    });
    accepted(weir.post("dead-letters", Value::from_iter(letters)));
    let left = |parked: u32| {
        let figures = json!({"services": {"accounts": {"parked": parked, "waiting": 0}}});
        weir.expect("/api/v1/letters/summary", figures)
    };
    left(20);

    // Exit code 2 means a wrong command line, and 3 that some letters were not affected.
    for wrong in ["", " r1 --all", " --all --status 503", " --error=", " --state settled"] {
        assert_output(&weir.cli_line(&format!("letters discard accounts{wrong}")), 2, &[]);
    }
    // The dry run names the other consumer groups that would see the republished records again.
    let dry = weir.cli_line("letters replay accounts --status 503 --dry-run");
    assert!(!assert_output(&dry, 0, &["it would replay 12", &other]).contains(&own));
    assert_output(&weir.cli_line("letters replay acounts --all"), 3, &["no letter is selected"]);
    // In the answer, `over` means that the replay has ended.
    let ended =
        weir.cli_json("letters replay accounts --status 503 --rate 10 --by ana --reason mended");
    let replay = json!({"rate": 10, "filter": {"status": 503}});
    assert!(includes(&ended, &json!({"override": replay, "done": 12, "over": true})), "{ended}");
    let answer = json!({"command": "replay", "by": "ana", "overrideId": ended["override"]["id"]});
    setup.tail("decisions").expect(answer);
    left(8);
    assert_eq!(setup.tail("work").all().len(), 12);

    let some = weir.cli_line("letters discard accounts r12 r12 r0 nope");
    assert_output(
        &some,
        3,
        &["discarded 1 of 1", "unknown: nope", "settled already: r0", "only 1 of 3"],
    );
    assert_output(&weir.cli_line("letters discard accounts r13 r14"), 0, &["discarded 2 of 2"]);
    assert_output(
        &weir.cli_line("letters discard accounts --all --no-wait"),
        0,
        &["overrideId cli-"],
    );
    left(0);
    assert_eq!(setup.tail("outcomes").count(json!({"outcome": "discarded"})), 8);
    expect_output(|| weir.cli_line("letters show accounts nope"), 1, &["no letter \"nope\""]);
    wait_until("a status without parked letters", || {
        !expect_output(|| weir.cli_line("status"), 0, &[]).contains("parked")
    });
}

#[test]
fn alarms_are_taken_whole_and_shown_with_their_steps_and_receivers() {
    let (setup, broken) = (Setup::new(), Downstream::start());
    broken.respond_with(503, "");
    create_topic(&setup.topic("centre"), 1, &[]);
    let config = format!(
        r#"{SHARDS}
        [alarms]
        receiver = [{{ name = "north", url = "{}" }}, {{ name = "south", topic = "{}" }}]
        group = [{{ name = "fire", receivers = ["north", "south"] }}, {{ name = "lost", receivers = ["north"] }}]
        route = [{{ signal_code = "FA", group = "fire", ttl = "10m" }}]

        [[rule]]
        name = "late"
        service = "orders"
        when = "alarms.escalated > 0 && letters.parked == 0"
        action = "alert""#,
        broken.url,
        setup.topic("centre")
    );
    let setup = setup.config(&config);
    let weir = setup.start();
    let alarm =
        |id: &str, code: &str| json!({"messageId": id, "signalCode": code, "senderId": "p/7"});
    let send = |alarm: Value, state: &str| {
        let id = accepted(weir.post("alarms", alarm))["alarmId"].as_str().unwrap().to_owned();
        weir.expect(&format!("/api/v1/alarms/{id}"), json!({"state": state}));
        id
    };

    let mixed = json!([alarm("good", "FA"), {"messageId": "bad", "signalCode": "FA"}]);
    let cause = "event 2: missing field `senderId`; no alarm of this request was taken";
    refused(weir.post("alarms", mixed), 400, cause);
    weir.expect_metric(r#"weir_rejected_total{topic="alarms"} 1"#);

    // An alarm is `dispatched` once its receivers have it. `north` answers 503, so these fail over
    // to `south`. The alarm `brief` is past its TTL by then, so it is escalated first.
    let mut ended: Vec<_> =
        (0..6).map(|n| send(alarm(&format!("f{n}"), "FA"), "dispatched")).collect();
    let mut brief = alarm("brief", "FA");
    brief["ttlMs"] = json!(1);
    ended.push(send(brief, "dispatched"));
    ended.reverse();
    // No route matches these signal codes, so the alarms stay undelivered.
    let open: Vec<_> =
        (0..5).map(|n| send(alarm("x\u{202e}", &format!("X{n}")), "escalated")).collect();
    let resent = accepted(weir.post("alarms", json!([alarm("f0", "FA")])));
    assert_eq!(resent, json!([{"alarmId": ended[6]}]));
    let receivers = json!({"north": {"succeeded": 0}, "south": {"status": "up", "succeeded": 7}});
    let figures = json!({"waiting": 5, "escalated": 5, "resends": 1, "receivers": receivers});
    weir.expect("/api/v1/alarms/summary", figures);

    let ids = |query: &str| column_of_all_pages(&weir, "alarms", query, "alarmId");
    for limit in [1, 2, 5, 100] {
        assert_eq!(ids(&format!("limit={limit}")), [&open[..], &ended].concat(), "{limit}");
    }
    for query in ["state=dispatched", "signalCode=fa", "destinationGroup=fire", "receiver=south"] {
        assert_eq!(ids(&format!("{query}&limit=3")), ended, "{query}");
    }
    assert_eq!(ids("state=escalated&senderId=p/7&since=1h"), open);
    assert_eq!(ids("escalated=true&state=dispatched"), ended[..1]);
    assert_eq!([ids("messageId=good"), ids("priority=urgent"), ids("until=1h")].concat().len(), 0);
    refused(weir.get("/api/v1/alarms?state=late"), 400, "unknown alarm state");
    refused(weir.get("/api/v1/alarms/f0"), 404, "no alarm \"f0\"");
    refused(weir.get("/api/v1/alarms/%ff"), 400, "UTF-8");

    expect_output(
        || weir.cli_line("alarms"),
        0,
        &[&open[0], "dispatched (escalated)", "5 alarms are undelivered"],
    );
    assert_eq!(weir.cli_json("alarms list --message f3")["alarms"][0]["alarmId"], ended[3]);
    let steps = ["received", "processing", "dispatched", "north     failed", "south     delivered"];
    expect_output(|| weir.cli_line("alarms show f0"), 0, &steps);
    let shown =
        expect_output(|| weir.cli(&["alarms", "show", &open[0]]), 0, &["no route", "escalated"]);
    assert!(!shown.contains('\u{202e}'));
    expect_output(|| weir.cli_line("alarms show x\u{202e}"), 1, &["several alarms"]);
    expect_output(|| weir.cli_line("alarms show .."), 1, &["no alarm \"..\""]);
    expect_output(|| weir.cli_line("alarms receivers"), 0, &["north", "south     up"]);
    expect_output(|| weir.cli_line("status"), 0, &["5 of them escalated"]);

    let beat = json!({"service": "orders", "instance": "a", "heartbeatIntervalMs": 600_000});
    setup.send("heartbeats", beat);
    weir.expect_service("orders", json!({"rules": [{"state": "firing"}]}));
    expect_output(
        || weir.cli_line("explain orders"),
        0,
        &["alarms.escalated = 5", "letters.parked = 0"],
    );
    weir.wait_for_watermark(std::time::Duration::from_secs(1));
    assert_output(&backtest(&setup, &[], &config), 0, &["No difference", "was 1 decision"]);
    let other = config.replace("escalated > 0", "escalated > 5").replace("10m", "5m");
    let phrases = ["1 difference", "alert by rule late", "The change to [alarms] was not tried"];
    assert_output(&backtest(&setup, &[], &other), 0, &phrases);
}
