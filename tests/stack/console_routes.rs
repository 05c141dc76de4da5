//! Tests of the routes that the web console reads: the overview, the lists of decisions and
//! rejected records, the status of an override, and the history of lag.
//!
//! `populate` adds six services: `shipping` is down, a rule pauses `mailer`, `payments` has a
//! parked letter, an override pauses a queue of `audit`, and two are healthy. Of the `RULES`,
//! `smtp-errors` fires, `crowded` is quiet, and `typo` is *idle*, which means that its service is
//! unknown.
//!
//! An override's *answer* is the decision that Weir publishes on reading it. A decision is
//! `changed` if it altered what a service or the automation does. `SHORT_GRACE` is a `[fleet]`
//! section with short waits.

use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use crate::worker::{SHORT_GRACE, Worker, create_work, produce};
use weir_testkit::avro::{first_in_avro, registry_url};
use weir_testkit::groups::commit_for_group;
use weir_testkit::instances::send_heartbeat;
use weir_testkit::json::includes;
use weir_testkit::kafka::{Sender, block_on};
use weir_testkit::metrics::SHORT_WINDOWS;
use weir_testkit::now_ms;
use weir_testkit::redis::Redis;
use weir_testkit::relay::Relay;
use weir_testkit::sample_fleet::{RULES, populate};
use weir_testkit::weir::{Setup, Weir};

/// Waits until a path under `/api/v1` returns a JSON object, and returns that object.
#[track_caller]
fn get(weir: &Weir, path: &str) -> Value {
    weir.expect(&format!("/api/v1/{path}"), json!({}))
}

/// Returns one text field of each row.
#[track_caller]
fn column(rows: &Value, field: &str) -> Vec<String> {
    let text = |row: &Value| row[field].as_str().unwrap_or_default().to_owned();
    rows.as_array().unwrap_or_else(|| panic!("{rows}")).iter().map(text).collect()
}

/// Returns one field of each row of a page, and the length of the whole list.
#[track_caller]
fn page_and_total(weir: &Weir, path: &str, rows: &str, field: &str) -> (String, usize) {
    block_on(async {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let answer = http.get(format!("{}/api/v1/{path}", weir.url())).send().await.unwrap();
        let total = answer.headers()["x-total-count"].to_str().unwrap().parse().unwrap();
        let body: Value = answer.json().await.unwrap();
        (column(body.pointer(rows).unwrap(), field).join(" "), total)
    })
}

#[test]
fn the_overview_has_the_worst_first_and_says_why() {
    let weir = Setup::new().config(RULES).start();
    populate(&weir);
    let overview = weir.expect(
        "/api/v1/overview",
        json!({
            "stale": false, "total": 6, "frozen": false, "idleRules": ["typo"],
            "counts": {"services": 6, "instances": 6, "liveInstances": 5, "paused": 2, "statuses": {"down": 1, "up": 5}},
            "services": [
                {"name": "shipping", "severity": "critical"},
                {"name": "mailer", "severity": "warning", "paused": true},
                {"name": "payments", "why": ["1 letter parked"], "parkedLetters": 1},
                {"name": "audit", "why": ["queue trail is paused by an override: migration"], "pausedQueues": 1},
                {"name": "<b>Zásoby/x", "severity": "ok", "why": []},
                {"name": "billing", "consumers": 2, "readyInstances": 1},
            ],
            "dependencies": [{"name": "smtp", "status": "down", "probed": false, "services": 1}],
            "pauses": [
                {"service": "mailer", "queue": null, "source": "rule:smtp-errors"},
                {"service": "audit", "queue": "trail", "source": "override", "reason": "migration"},
            ],
            "overrides": [{"override": {"service": "audit"}}],
            "letters": {"parked": 1, "waiting": 0, "services": 1},
        }),
    );
    let why = |row: usize, line: usize| overview["services"][row]["why"][line].as_str().unwrap();
    assert!(why(0, 0).starts_with("no instance is live (a: "), "{overview}");
    assert!(why(1, 0).starts_with("paused by rule smtp-errors: "), "{overview}");
    assert_eq!(why(1, 1), "dependency smtp is down");

    for (query, names, total) in [
        ("attention=true", "shipping mailer payments", 3),
        ("attention=true&offset=1&limit=1", "mailer", 3),
        ("paused=true", "mailer audit", 2),
        ("status=DOWN", "shipping", 1),
        ("q=+invoices+MAIN+", "billing", 1),
        ("q=Z%C3%81S", "<b>Zásoby/x", 1),
        ("offset=99", "", 6),
    ] {
        let page = get(&weir, &format!("overview?{query}"));
        assert_eq!(column(&page["services"], "name").join(" "), names, "{query}");
        assert!(includes(&page, &json!({"total": total, "counts": {"services": 6}})), "{page}");
    }
    let services = |query| page_and_total(&weir, &format!("services?{query}"), "", "name");
    assert_eq!(services("status=up&offset=1&limit=2"), ("audit billing".into(), 5));
    assert_eq!(services("q=nothing"), (String::new(), 0));
    assert_eq!(services("").1, 6);

    weir.setup.send("overrides", json!({"command": "disable-rule", "rule": "typo"}));
    let rules = json!([
        {"name": "smtp-errors", "state": "firing", "action": "pause", "signals": {"gauges.errors.sum": 9}},
        {"name": "typo", "state": "disabled", "service": "biling", "idle": true},
        {"name": "crowded", "state": "quiet", "queue": "main", "consumers": 4, "holds": false, "idle": false},
    ]);
    weir.expect("/api/v1/rules", json!({"total": 3, "rules": rules}));
    for query in ["service=billing", "state=quiet", "q=live+9", "offset=2"] {
        assert_eq!(column(&get(&weir, &format!("rules?{query}"))["rules"], "name"), ["crowded"]);
    }
    let standing = json!([{"override": {"rule": "typo"}}, {"override": {"service": "audit"}}]);
    weir.expect("/api/v1/overrides", json!({"total": 2, "overrides": standing}));
    for query in ["service=audit", "command=pause", "offset=1"] {
        weir.expect(&format!("/api/v1/overrides?{query}"), json!({"overrides": [standing[1]]}));
    }

    weir.setup.send("overrides", json!({"command": "forget", "service": "shipping"}));
    weir.expect("/api/v1/overview", json!({"total": 5, "counts": {"critical": 0}}));
}

#[test]
fn cut_off_from_kafka_the_overview_says_that_it_is_stale_and_the_logs_do_not_pass_for_empty() {
    let relay = Relay::new();
    relay.open();
    let weir = Setup::new().brokers(relay.brokers()).start();
    weir.expect("/api/v1/decisions", json!({"complete": true}));
    relay.cut();
    let overview = weir.expect("/api/v1/overview", json!({"stale": true}));
    assert!(overview["staleReason"].as_str().unwrap().contains("Weir"));
    for path in ["decisions", "rejected", "override?id=x"] {
        assert!(weir.expect_code(&format!("/api/v1/{path}"), 503).text.contains("Kafka"));
    }
    relay.open();
    weir.setup.send("decisions", json!({"command": "freeze", "overrideId": "x", "at": now_ms()}));
    weir.expect("/api/v1/override?id=x", json!({"state": "done"}));
}

#[test]
fn the_logs_come_from_kafka_so_any_node_has_them_after_a_restart_and_without_redis() {
    let mut redis = Redis::single();
    let setup = Setup::new().short_sessions().redis_port(redis.ports[0]).config(RULES);
    let mut weir = setup.start();
    populate(&weir);
    let scale = |n: u32| json!({"command": "scale", "service": "billing", "queue": "main", "consumers": n, "id": format!("s-{n}"), "by": "Night Shift"});
    setup.send("overrides", (1..=7).map(scale).collect());
    setup.send("dead-letters", json!({"id": "bad", "service": "payments"}));
    let replay =
        json!({"command": "replay", "service": "payments", "all": true, "dryRun": true, "id": "r"});
    setup.send("overrides", replay);
    setup.send("metrics", json!({"eventType": "Order.Ackn", "duration": -1}));
    setup.send("alarms", json!({"text": "Fire in Hall B"}));
    weir.expect(
        "/api/v1/decisions?overrideId=s-7&command=scale",
        json!({"decisions": [{"consumers": 7}]}),
    );
    weir.expect("/api/v1/rejected", json!({"rejected": [{}, {}, {}], "complete": true}));
    let replay = weir.expect("/api/v1/override?id=r", json!({"answer": {}}));
    let replayed = replay["answer"]["at"].as_i64().unwrap();

    let check = |weir: &Weir| {
        let ids = |query: &str| {
            let (mut ids, mut cursor) = (Vec::new(), String::new());
            loop {
                let page = get(weir, &format!("decisions?limit=3&{query}{cursor}"));
                ids.extend(column(&page["decisions"], "overrideId"));
                let Some(next) = page["next"].as_str() else { return ids.join(" ") };
                cursor = format!("&cursor={next}");
            }
        };
        for query in ["command=scale", "service=billing&queue=main&changed=true", "q=night+SHIFT"] {
            assert_eq!(ids(query), "s-7 s-6 s-5 s-4 s-3 s-2 s-1", "{query}");
        }
        assert_eq!(ids("command=Replay,+discard&source=override&since=1h"), "r");
        assert_eq!(ids(&format!("overrideId=r&since={replayed}")), "r");
        assert_eq!(ids(&format!("overrideId=r&until={replayed}")), "");
        for source in ["rule", "rule:smtp-errors"] {
            let fired = json!({"service": "mailer", "signals": {"gauges.errors.sum": 9}});
            weir.expect(
                &format!("/api/v1/decisions?source={source}&command=pause"),
                json!({"decisions": [fired]}),
            );
        }
        let whole = format!("topic={}", setup.topic("metrics"));
        for (query, topic) in
            [("topic=dead-letters", "dead-letters"), (&whole, "metrics"), ("q=hall+b", "alarms")]
        {
            let found = get(weir, &format!("rejected?{query}"));
            assert_eq!(column(&found["rejected"], "topic"), [setup.topic(topic)]);
        }
        assert_eq!(get(weir, "rejected?until=1h")["rejected"], json!([]));
    };
    check(&weir);
    let other = setup.start();
    check(&other);
    weir.kill();
    redis.servers[0].kill();
    weir.restart();
    check(&weir);
}

#[test]
fn decisions_and_rejections_that_are_written_as_avro_are_read_back() {
    let outputs = "outputs = ['decisions', 'rejected']";
    let setup = Setup::new()
        .config(&format!("[schema_registry]\nurl = '{}'\n{outputs}\n{RULES}", registry_url()));
    let weir = setup.start();
    // Weir writes JSON until the registry has the schema. Each call repeats its override until the
    // topic has a record in Avro.
    first_in_avro(&setup, "decisions", json!({"command": "unfreeze"}));
    first_in_avro(&setup, "rejected", json!({"command": "none"}));
    populate(&weir);
    setup.send("overrides", json!({"command": "puase", "id": "typo"}));
    let fired = json!({"service": "mailer", "changed": true, "signals": {"gauges.errors.sum": 9}});
    weir.expect(
        "/api/v1/decisions?source=rule&command=pause",
        json!({"decisions": [fired], "complete": true}),
    );
    weir.expect("/api/v1/override?id=typo", json!({"state": "rejected"}));
}

#[test]
fn only_the_tail_of_a_long_log_is_read_and_the_answer_says_so() {
    let weir = Setup::new().start();
    let (topic, at) = (weir.setup.topic("rejected"), now_ms() - 60_000);
    let record = |n: i64| json!({"topic": "t", "partition": 0, "offset": n, "error": format!("e-{n}."), "value": "", "at": at + n});
    // The API reads the last 10,000 offsets, which here start at 51.
    weir.setup.send_all("rejected", (0..10_050).map(record));
    Sender::new().send_all([FutureRecord::to(&topic).payload(&b"not Weir's"[..])]);
    weir.expect(
        "/api/v1/rejected?limit=1",
        json!({"rejected": [{"offset": 10_049}], "complete": false}),
    );
    weir.expect("/api/v1/rejected?q=e-51.", json!({"rejected": [{"position": "0:51"}]}));
    weir.expect("/api/v1/rejected?q=e-50.", json!({"rejected": [], "complete": false}));
    weir.expect(&format!("/api/v1/rejected?since={}", at + 100), json!({"complete": true}));
}

#[test]
fn an_override_is_followed_to_its_answer_its_rejection_or_its_confirmation() {
    let setup = Setup::new().config(SHORT_GRACE);
    create_work(&setup);
    let weir = setup.start();
    // This is an instance of `orders` that obeys its control records.
    let _worker = Worker::start(&setup, "real", None);
    weir.expect_service("orders", json!({"status": "up"}));
    let outcome = |id: &str, mut command: Value| {
        command["id"] = id.into();
        setup.send("overrides", command);
        get(&weir, &format!("override?id={id}&wait=25s"))
    };
    let check =
        |followed: Value, pattern: Value| assert!(includes(&followed, &pattern), "{followed}");
    check(
        get(&weir, "override?id=p&wait=200ms"),
        json!({"state": "unanswered", "final": false, "answer": null}),
    );
    check(
        outcome("p", json!({"command": "pause", "service": "orders"})),
        json!({"state": "applied", "final": true, "answer": {"changed": true},
               "decisions": [{"command": "pause"}, {"command": "applied"}]}),
    );
    let rejected = outcome("bad", json!({"command": "pause", "qeue": "work"}));
    assert!(rejected["detail"].as_str().unwrap().contains("qeue"), "{rejected}");
    check(rejected, json!({"state": "rejected", "final": true, "rejection": {"offset": 1}}));
    check(
        outcome("f", json!({"command": "freeze"})),
        json!({"state": "done", "answer": {"changed": true}}),
    );
    check(
        outcome("ghost", json!({"command": "pause", "service": "ghost"})),
        json!({"state": "no-instances", "final": true}),
    );
    // The state comes from Kafka, and the counts of instances from Redis, which may have them later.
    weir.expect("/api/v1/override?id=ghost", json!({"instances": {"live": 0}}));
    setup.send(
        "dead-letters",
        json!({"id": "l", "service": "orders", "policy": "unheard-of", "payload": 1}),
    );
    weir.expect("/api/v1/letter?service=orders&id=l", json!({"state": "parked"}));
    check(
        outcome("d", json!({"command": "discard", "service": "orders", "all": true})),
        json!({"state": "applied", "detail": "discarded 1 of 1 selected", "instances": null}),
    );

    weir.reload(&format!("{SHORT_GRACE}apply_within = '1s'"));
    send_heartbeat(&setup, "orders", "deaf", json!({}));
    weir.expect_service("orders", json!({"instances": [{"alive": true}, {"alive": true}]}));
    setup.send("overrides", json!({"command": "resume", "service": "orders", "id": "r"}));
    let late = json!({"state": "overdue", "final": false, "instances": {"live": 2, "applied": 1, "waiting": ["deaf"]}});
    let generation = weir.expect("/api/v1/override?id=r", late)["answer"]["generation"].take();
    send_heartbeat(&setup, "orders", "deaf", json!({"generation": generation}));
    check(get(&weir, "override?id=r&wait=25s"), json!({"state": "applied"}));
    weir.expect("/api/v1/override?id=r", json!({"instances": {"applied": 2, "waiting": []}}));
}

#[test]
fn history_outlasts_a_flush_and_a_restart() {
    let redis = Redis::single();
    let setup = Setup::new().short_sessions().redis_port(redis.ports[0]).config(SHORT_GRACE);
    create_work(&setup);
    let mut weir = setup.start();
    let (group, topics) = (setup.topic("orders"), [setup.topic("work")]);
    let queues = json!([{"name": "work", "group": group, "topics": topics}, {"name": "spare", "group": setup.topic("idle"), "topics": topics}]);
    setup.send("registrations", json!({"service": "orders", "instance": "a", "queues": queues}));
    send_heartbeat(&setup, "orders", "a", json!({"queues": [{"name": "work", "consumers": 3}]}));
    commit_for_group(&group, &topics[0], &[0; 4]);
    weir.expect(&format!("/api/v1/groups/{group}"), json!({"lag": 0}));
    produce(&setup, 0..8);

    // `step` returns the first 5 s step of the history that has this lag.
    let step = |weir: &Weir, subject: &str, lag: u64| {
        let index = |history: &Value| history["lag"].as_array()?.iter().position(|one| *one == lag);
        let path = format!("/api/v1/history?{subject}");
        let history = weir.until(&path, "the lag", |it| index(&it.json()).is_some()).json();
        // The default range is the last hour.
        assert!((720..=721).contains(&history["at"].as_array().unwrap().len()));
        ["at", "ageMs", "consumers"].map(|name| history[name][index(&history).unwrap()].as_i64())
    };
    let (of_queue, of_group) = ("service=orders&queue=work", format!("group={group}"));
    let first = step(&weir, of_queue, 8);
    assert!(first[1].is_some() && first[2] == Some(3), "{first:?}");
    assert_eq!(step(&weir, &of_group, 8)[2], Some(0));
    produce(&setup, 8..12);
    assert!(step(&weir, of_queue, 12)[0] > first[0]);

    redis.run(&["FLUSHALL"]);
    assert_eq!(step(&weir, of_queue, 8), first);
    weir.restart();
    produce(&setup, 12..16);
    step(&weir, of_queue, 16);
    assert_eq!(step(&weir, of_queue, 8), first);
    let range = format!("since={}&until={}", first[0].unwrap(), first[0].unwrap() + 1);
    weir.expect(
        &format!("/api/v1/history?{of_queue}&{range}"),
        json!({"lag": [8], "stepMs": 5_000}),
    );
    weir.expect(&format!("/api/v1/history?group=nobody&{range}"), json!({"lag": [null]}));

    let stopped = weir.expect("/api/v1/overview", json!({"services": [{"severity": "critical"}]}));
    assert!(
        stopped["services"][0]["why"].to_string().contains("the group has no members"),
        "{stopped}"
    );
    commit_for_group(&setup.topic("idle"), &topics[0], &[4; 4]);
    weir.expect("/api/v1/groups", json!([{"lag": 0}, {"status": "stopped"}]));
    let groups = |query: &str| page_and_total(&weir, &format!("groups?{query}"), "", "group");
    for (query, total) in
        [("sort=worst&limit=1", 2), ("offset=1", 2), ("status=stopped", 1), ("q=ORDERS", 1)]
    {
        assert_eq!(groups(query), (group.clone(), total), "{query}");
    }
}

#[test]
fn event_types_are_searched_and_paged_and_their_windows_merge_into_steps() {
    // Each window is 1 s long.
    let weir = Setup::new().config(SHORT_WINDOWS).start();
    let start = (now_ms() / 10_000 - 3) * 10_000;
    let event = |name: &str, second: i64| json!({"eventType": name, "timestamp": start + second * 1_000, "duration": second + 1});
    let others = ["Order.Paid", "Refund"].map(|name| event(name, 0));
    weir.setup.send_all("metrics", (0..20).map(|second| event("Order.Ackn", second)).chain(others));
    weir.expect("/api/v1/metrics", json!({"metrics": [{"count": 20}, {}, {}]}));
    let types =
        |query: &str| page_and_total(&weir, &format!("metrics?{query}"), "/metrics", "eventType");
    assert_eq!(types("q=order&offset=1"), ("Order.Paid".into(), 2));
    assert_eq!(types("limit=1"), ("Order.Ackn".into(), 3));
    assert_eq!(types(&format!("from={}", start + 5_000)), ("Order.Ackn".into(), 1));
    let steps = [0, 10].map(|first| {
        json!({"start": start + first * 1_000, "count": 10, "duration": {"min": first + 1, "max": first + 10}})
    });
    weir.expect("/api/v1/metrics/Order.Ackn?step=10s", json!({"windows": steps}));
}
