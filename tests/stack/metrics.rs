//! Tests of business metrics, from the input topic to the API, Prometheus, rules and the CLI.
//!
//! Weir publishes each window after a *grace* period. Later events are published as further *parts*
//! of their window. `SHORT_WINDOWS` is a `[metrics]` section with a window and a grace of 1 s.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use serde_json::{Value, json};

use weir_testkit::json::includes;
use weir_testkit::kafka::{Sender, Tail};
use weir_testkit::metrics::{SHORT_WINDOWS, event_count};
use weir_testkit::process::free_port;
use weir_testkit::prometheus::assert_promtool_accepts;
use weir_testkit::redis::redis_server;
use weir_testkit::weir::{Response, Setup, Weir};
use weir_testkit::{now_ms, wait_until};

/// Returns the start of a window that stays open for several seconds, even on a slow machine.
fn open_window_start() -> i64 {
    (now_ms() / 1_000 + 5) * 1_000
}

fn stdout(weir: &Weir, args: &[&str]) -> String {
    let output = weir.cli(args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The values that were sent, by event type, window start and the name of a timed step. The whole
/// event's duration has the name "".
#[derive(Default)]
struct ExactWindows {
    values: BTreeMap<(String, i64, &'static str), Vec<f64>>,
    seed: u64,
    events: u64,
}

impl ExactWindows {
    /// Draws whole milliseconds over five orders of magnitude, so that sums are exact in any order.
    fn draw(&mut self) -> f64 {
        self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        10_f64.powf((self.seed >> 40) as f64 / (1 << 24) as f64 * 5.0).round()
    }

    fn send(&mut self, sender: &Sender, topic: &str, count: u64, at: i64) {
        let mut records = Vec::new();
        for _ in 0..count {
            self.events += 1;
            let (event_type, duration, step) =
                (format!("Type.{}", self.events % 7), self.draw(), self.draw());
            for (name, value) in [("", duration), ("store", step)] {
                self.values
                    .entry((event_type.clone(), at - at % 1_000, name))
                    .or_default()
                    .push(value);
            }
            let event = json!({"id": self.events, "eventType": event_type, "timestamp": at, "duration": duration, "metrics": {"store": step}});
            records.push((self.events % 12, event.to_string()));
        }
        sender.send_all(records.iter().map(|(partition, event)| {
            FutureRecord::to(topic).partition(*partition as i32).payload(event.as_bytes())
        }));
    }

    fn check(&mut self, windows: &mut Tail) {
        for ((event_type, start, step), values) in &mut self.values {
            let found = windows.matching(&json!({"eventType": event_type, "start": start}));
            let [window] = &found[..] else { panic!("{event_type} at {start} is in {found:?}") };
            assert!(
                includes(
                    window,
                    &json!({"end": start + 1_000, "part": 0, "late": false, "count": values.len()})
                ),
                "{window}"
            );
            values.sort_by(f64::total_cmp);
            let times = if step.is_empty() { &window["duration"] } else { &window["steps"][*step] };
            let exact = json!({"count": values.len(), "sum": values.iter().sum::<f64>(), "min": values[0], "max": values.last()});
            assert!(includes(times, &exact), "{times} is not {exact}");
            for percent in [50, 90, 95, 99] {
                let exact = values[(values.len() * percent).div_ceil(100) - 1];
                let given = times[format!("p{percent}")].as_f64().unwrap();
                assert!(
                    (given - exact).abs() <= exact / 100.0,
                    "p{percent} is {given}, not {exact}"
                );
            }
            if step.is_empty() {
                let slowest: Vec<_> =
                    values.iter().rev().take(5).map(|ms| json!({"duration": ms})).collect();
                assert!(includes(&window["slowest"], &json!(slowest)), "{window}");
            }
        }
    }
}

#[test]
fn windows_equal_an_exact_computation_through_kill_9_and_a_second_node() {
    let setup = Setup::new().config(SHORT_WINDOWS).short_sessions();
    let mut first = setup.start();
    let (mut windows, topic) = (setup.tail("metric-windows"), setup.topic("metrics"));
    let stop = std::sync::atomic::AtomicBool::new(false);
    let (mut exact, _second) = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let (mut exact, sender) = (ExactWindows::default(), Sender::new());
            for _ in (0..3_000).take_while(|_| !stop.load(std::sync::atomic::Ordering::Relaxed)) {
                exact.send(&sender, &topic, 35, open_window_start());
                std::thread::sleep(Duration::from_millis(40));
            }
            exact
        });
        let mut more_windows = || {
            let before = windows.seen().len();
            wait_until("more windows", || windows.seen().len() > before + 7);
        };
        more_windows();
        first.restart();
        more_windows();
        let second = setup.start();
        second.until("/metrics", "a share of the input", |page| {
            page.text.contains("weir_events_total{topic=\"metrics\"}")
        });
        more_windows();
        first.kill();
        more_windows();
        stop.store(true, std::sync::atomic::Ordering::Relaxed);
        (traffic.join().unwrap(), second)
    });
    wait_until("every event in a window", || event_count(&mut windows, json!({})) >= exact.events);
    assert_eq!(event_count(&mut windows, json!({})), exact.events);
    exact.check(&mut windows);
}

#[test]
fn a_backlog_closes_no_window_early_and_late_events_come_as_further_parts() {
    let setup = Setup::new().config(SHORT_WINDOWS);
    setup.start().terminate();
    let (mut windows, start) = (setup.tail("metric-windows"), open_window_start());
    let mut exact = ExactWindows::default();
    exact.send(setup.sender(), &setup.topic("metrics"), 3_000, start);
    wait_until("the grace to be over", || now_ms() > start + 2_500);
    setup.send(
        "metrics",
        json!({"eventType": "Type.1", "timestamp": start + 5, "duration": 7, "id": "tardy"}),
    );

    let weir = setup.start();
    let late = windows.expect(json!({"late": true}));
    assert!(
        includes(
            &late,
            &json!({"eventType": "Type.1", "start": start, "part": 1, "count": 1, "slowest": [{"id": "tardy"}]})
        ),
        "{late}"
    );
    wait_until("the windows in time", || {
        event_count(&mut windows, json!({"late": false, "part": 0})) == 3_000
    });

    // These events come from a backfill, a clock that runs ahead, and a sender with no clock.
    let last_year = start - 365 * 86_400_000;
    setup.send("metrics", json!({"eventType": "Type.1", "timestamp": start, "duration": 9}));
    setup.send("metrics", json!([{"eventType": "Old", "timestamp": last_year}, {"eventType": "Old", "timestamp": now_ms() + 3_600_000}]));
    setup.send("metrics", json!({"eventType": "Old"}));
    windows.expect(json!({"eventType": "Type.1", "start": start, "part": 2, "late": true, "count": 1, "duration": {"sum": 9}}));
    windows.expect(
        json!({"eventType": "Old", "start": last_year, "late": true, "count": 1, "duration": null}),
    );
    windows.expect(json!({"eventType": "Old", "part": 0, "late": false, "count": 1}));
    let rejected = setup.tail("rejected").expect(json!({"topic": setup.topic("metrics")}));
    assert!(rejected["error"].as_str().unwrap().contains("in the future"), "{rejected}");

    let in_time = exact.values[&("Type.1".to_owned(), start, "")].len();
    weir.expect(
        &format!("/api/v1/metrics/Type.1?from={start}&to={}", start + 1_000),
        json!({"metrics": [{"count": in_time + 2}]}),
    );
    // `complete` is false because the API no longer keeps windows that old.
    weir.expect(&format!("/api/v1/metrics?from={last_year}"), json!({"complete": false}));
}

/// A partial is the aggregate of some of a window's events, which the task that reads the topic
/// sends to a shard, the task that merges and publishes the window.
#[test]
fn no_partial_reaches_a_shard_before_the_settings_that_it_was_made_with() {
    let setup = Setup::new().config(SHORT_WINDOWS);
    let mut first = setup.start();
    setup.tail("decisions").expect(json!({"command": "configure"}));
    first.terminate();
    // This consumer plays a stuck node. It joins the group `prompt`, and so takes the task that
    // passes new settings on to the shards.
    let stuck: BaseConsumer = weir_testkit::kafka::config()
        .set("group.id", setup.topic("prompt"))
        .set("partition.assignment.strategy", "cooperative-sticky")
        .set("enable.auto.commit", "false")
        .create()
        .unwrap();
    stuck.subscribe(&[&setup.topic("overrides")]).unwrap();
    let has_task = || {
        stuck.poll(Duration::from_millis(100));
        stuck.assignment().unwrap().count() == 1
    };
    wait_until("the task", has_task);

    let setup = setup.config(&format!("{SHORT_WINDOWS}slowest = 8"));
    let (mut windows, topic) = (setup.tail("metric-windows"), setup.topic("metrics"));
    let event =
        json!({"eventType": "A", "timestamp": open_window_start(), "duration": 1}).to_string();
    let to = |partition| FutureRecord::to(&topic).partition(partition).payload(event.as_bytes());
    setup.sender().send_all((0..8).map(to));
    let weir = setup.spawn();
    // Shard 0 is the fleet shard, and shard 1 the first that merges windows.
    weir.expect_log("took over shard 1");
    let until = now_ms() + 4_000;
    wait_until("time for metrics ingest to run ahead", || has_task() && now_ms() > until);
    drop(stuck);
    let window = windows.expect(json!({"eventType": "A", "count": 8}));
    assert_eq!(window["slowest"].as_array().unwrap().len(), 8);
}

#[test]
fn recent_windows_are_merged_exported_and_shown_and_outlive_a_flush_and_a_restart() {
    let port = free_port();
    let _redis = redis_server(port, &[]);
    let config = format!(
        "{SHORT_WINDOWS}by_owner_type = ['Order.*']\n[[metrics.objective]]\nevent_type = 'Order.Ackn'\nthreshold = '90ms'\ntarget = 0.95"
    );
    let setup = Setup::new().config(&config).redis_port(port).short_sessions();
    let mut weir = setup.start();
    let start = open_window_start();
    let events = (1..=100).map(|ms| {
        json!({"id": format!("m-{ms}"), "event_type": "Order.Ackn", "timestamp": start + ms % 2 * 1_000, "duration": ms.to_string(),
               "metrics": {"validation": 4}, "ownerType": if ms <= 60 { "Order" } else { "Cart" }, "correlation_id": ms % 10, "userId": 17})
    });
    assert_eq!(weir.post("metrics", Value::from_iter(events)).code, 202);
    assert_eq!(
        weir.post(
            "metrics",
            json!({"eventType": "a/b \"Zásoby\"", "timestamp": start, "ownerType": "Order"})
        )
        .code,
        202
    );
    let refused = weir.post("metrics", json!({"eventType": "x", "timestamp": 250}));
    assert!(refused.code == 400 && refused.text.contains("is before 1973"), "{refused:?}");

    let whole = json!({"complete": true, "windows": [{"start": start, "count": 50}, {"start": start + 1_000, "count": 50}], "metrics": [{
        "start": start, "end": start + 2_000, "count": 100, "duration": {"sum": 5_050, "min": 1, "max": 100, "mean": 50.5},
        "steps": {"validation": {"count": 100, "p99": 4}}, "objective": {"good": 90, "total": 100, "ratio": 0.9, "burnRate": 2},
    }]});
    weir.expect("/api/v1/metrics/Order.Ackn", whole.clone());
    weir.expect(
        "/api/v1/metrics/Order.Ackn?ownerType=Cart&since=1m",
        json!({"metrics": [{"ownerType": "Cart", "count": 40}]}),
    );
    weir.expect(
        "/api/v1/metrics/a%2Fb%20%22Z%C3%A1soby%22",
        json!({"metrics": [{"ownerType": null, "count": 1}]}),
    );
    weir.expect(
        &format!("/api/v1/metrics?from={}", start + 1_000),
        json!({"metrics": [{"count": 20}, {"count": 30}]}),
    );
    for (path, code) in
        [("/nothing", 404), ("?since=5", 400), ("?from=yesterday", 400), ("?sinse=5m", 400)]
    {
        weir.expect_code(&format!("/api/v1/metrics{path}"), code);
    }

    weir.expect_metric(
        r#"weir_business_events_total{event_type="Order.Ackn",owner_type="Order"} 60"#,
    );
    let page = weir.expect_metric(
        r#"weir_business_burn_rate{event_type="Order.Ackn",owner_type="Cart",window="5m"} 5"#,
    );
    assert!(page.contains(r#"weir_business_duration_seconds{event_type="Order.Ackn",owner_type="Cart",percentile="100"} 0.1"#), "{page}");
    assert_promtool_accepts(&page);

    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let table = words(stdout(&weir, &["metrics"]));
    assert!(
        table.contains("Order.Ackn (Cart) 40 80.5 ms")
            && table.contains("75.00% within 90.0 ms, burn 5.0"),
        "{table}"
    );
    let detail = words(stdout(&weir, &["metrics", "Order.Ackn"]));
    assert!(detail.contains("validation 100 4.00 ms") && detail.contains("m-100"), "{detail}");

    let brokers = weir_testkit::kafka::brokers();
    let to = (start + 1_000).to_string();
    let trace = |whose: &[&str]| {
        stdout(
            &weir,
            &[&["metrics", "trace", "--brokers", &brokers, "--prefix", &setup.prefix], whose]
                .concat(),
        )
    };
    let ids = |lines: String| {
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["id"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        ids(trace(&["--correlation-id", "3", "--json"])),
        (0..10).map(|tens| json!(format!("m-{}", tens * 10 + 3))).collect::<Vec<_>>()
    );
    assert_eq!(ids(trace(&["--user", "17", "--to", &to, "--json"])).len(), 50);
    assert_eq!(ids(trace(&["--user", "17", "--limit", "2", "--json"])), ["m-2", "m-4"]);
    assert!(
        words(trace(&["--correlation-id", "3"]))
            .contains("Order.Ackn 93.0 ms m-93 - 3 17 validation 4.00 ms")
    );
    assert_eq!(trace(&["--owner", "nobody"]), "No such event in that range.\n");

    let mut redis =
        redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap().get_connection().unwrap();
    // Redis keeps the closed windows under one key for each shard that has any.
    let keys: Vec<String> = redis::cmd("KEYS").arg("*:windows:*").query(&mut redis).unwrap();
    let expiries: Vec<i64> =
        keys.iter().map(|key| redis::cmd("TTL").arg(key).query(&mut redis).unwrap()).collect();
    assert!(
        expiries.len() == 2 && expiries.iter().all(|seconds| *seconds > 0),
        "{keys:?} expire in {expiries:?}"
    );
    redis::cmd("FLUSHALL").exec(&mut redis).unwrap();
    weir.expect("/api/v1/metrics/Order.Ackn", whole.clone());
    weir.kill();
    redis::cmd("FLUSHALL").exec(&mut redis).unwrap();
    weir.restart();
    weir.expect("/api/v1/metrics/Order.Ackn", whole);
}

#[test]
fn a_rule_acts_on_what_the_clients_timer_reports() {
    let rule = "[[rule]]\nname = 'slow'\nservice = 'orders'\naction = 'pause'\n\
                when = 'metrics[\"Order.Ackn\"].p99 > 20 && metrics[\"Order.Ackn\"][\"1m\"].steps.store.max == 5000'";
    let setup = Setup::new().config(&format!("{SHORT_WINDOWS}{rule}"));
    let _weir = setup.start();
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let builder = weir::client::Client::builder("orders")
        .brokers(weir_testkit::kafka::brokers())
        .prefix(&setup.prefix);
    let client = tokio.block_on(builder.start()).unwrap();

    let mut timer = client
        .timer("Order.Ackn")
        .id("m-1")
        .owner("Order", "7f3c")
        .correlation_id("c-9")
        .user_id(17);
    std::thread::sleep(Duration::from_millis(30));
    timer.step("validation");
    timer.add_step("store", Duration::from_secs(2));
    timer.add_step("store", Duration::from_secs(3));
    timer.finish();
    client.timer("").finish();
    assert_eq!(client.dropped_metrics(), 1);

    let slowest = json!([{"id": "m-1", "ownerId": "7f3c", "correlationId": "c-9", "userId": "17"}]);
    let window = setup
        .tail("metric-windows")
        .expect(json!({"eventType": "Order.Ackn", "count": 1, "slowest": slowest}));
    let (validation, duration) =
        (window["steps"]["validation"]["sum"].as_f64(), window["duration"]["sum"].as_f64());
    assert!(Some(30.0) <= validation && validation <= duration, "{window}");
    let decision = setup
        .tail("decisions")
        .expect(json!({"service": "orders", "command": "pause", "source": "rule:slow"}));
    assert_eq!(decision["signals"]["metrics[\"Order.Ackn\"].p99"].as_f64(), duration);

    client.timer("Last.Words").finish();
    tokio.block_on(client.shutdown());
    setup.tail("metric-windows").expect(json!({"eventType": "Last.Words", "count": 1}));
}

#[test]
fn ids_sent_as_event_types_are_published_without_being_kept_and_lock_nobody_out() {
    let setup = Setup::new().config(&format!("{SHORT_WINDOWS}max_event_types = 300"));
    let weir = setup.start();
    let (mut windows, at) = (setup.tail("metric-windows"), open_window_start());
    let ids: Vec<_> = (0..3_000)
        .map(|id| json!({"eventType": format!("order-{id}"), "timestamp": at, "duration": 5}))
        .collect();
    setup.send("metrics", Value::from(ids));
    windows.expect(json!({"count": 1, "late": true}));

    setup.send("metrics", Value::from(vec![json!({"eventType": "Real", "duration": 5}); 10]));
    windows.expect(json!({"eventType": "Real", "count": 10}));
    wait_until("each event in a window", || event_count(&mut windows, json!({})) == 3_010);
    // This matches 150 to 159. Types with under ten events may fill half of `max_event_types`.
    let kept = "weir_event_types{shard=\"1\"} 15";
    weir.until(
        "/metrics",
        "only the real type, and about 150 kept",
        |Response { text, .. }| {
            text.contains("event_type=\"Real\"") && !text.contains("order-") && text.contains(kept)
        },
    );

    // The window of these events lies ahead, so it stays open. It may have 100 different steps.
    let ahead = open_window_start() + 50_000;
    let with_steps = |first: i32| {
        let steps = Value::from_iter((first..first + 50).map(|step| (format!("s{step}"), 1)));
        json!({"eventType": "Real", "timestamp": ahead, "metrics": steps})
    };
    setup.send("metrics", json!([{"eventType": "Rare"}, with_steps(0), with_steps(50)]));
    windows.expect(json!({"eventType": "Rare", "count": 1}));
    setup.send("metrics", with_steps(100));
    let refusal = setup.tail("rejected").expect(json!({"count": 1, "offsets": [{}]}));
    assert_eq!(refusal["offsets"][0]["first"], refusal["offset"]);
    assert!(refusal["error"].as_str().unwrap().contains("different steps"), "{refusal}");
}

#[test]
fn old_events_count_once_through_kill_9_and_a_change_of_the_window_size() {
    let setup = Setup::new().config(SHORT_WINDOWS).short_sessions();
    let mut weir = setup.start();
    let (mut windows, topic, now) =
        (setup.tail("metric-windows"), setup.topic("metrics"), now_ms());
    let old = |minutes: i64| json!({"eventType": "Old", "timestamp": now - (5 + minutes) * 60_000});
    let mixed = |record: i64| {
        let live = json!({"eventType": "Live"});
        Value::from_iter((0..200).map(|n| old(record * 200 + n)).chain([live])).to_string()
    };
    let invalid = json!({"eventType": "Old", "timestamp": now - 86_400_000, "duration": -1});
    let records: Vec<_> = (0..20).map(mixed).chain([invalid.to_string()]).collect();
    let to = |record| FutureRecord::to(&topic).partition(0).payload(record);
    setup.sender().send_all(records.iter().map(String::as_bytes).map(to));
    // Weir first skips old events, and notes their offsets in its checkpoint on `bookmarks` for a
    // second pass. The kill comes once that covers offset 20, the last record.
    setup.tail("bookmarks").expect(json!({"data": {"ranges": [{"last": 20}]}}));
    weir.kill();

    let setup = setup.config("[metrics]\nwindow = '2s'\ngrace = '1s'\n");
    let _weir = setup.start();
    let mut rejected = setup.tail("rejected");
    rejected.expect(json!({"topic": topic, "offset": 20}));
    let mut counts =
        || ["Old", "Live"].map(|name| event_count(&mut windows, json!({"eventType": name})));
    wait_until("every event", || counts().iter().sum::<u64>() >= 4_020);
    assert_eq!((counts(), rejected.all().len()), ([4_000, 20], 1));
}

#[test]
fn an_open_transaction_on_one_partition_stops_no_rule_on_another_type() {
    let rules = "[[rule]]\nname = 'busy'\nservice = 'orders'\naction = 'alert'\nwhen = 'metrics[\"Free\"].count > 0'";
    let setup = Setup::new().config(&format!("{SHORT_WINDOWS}{rules}"));
    let _weir = setup.start();
    setup.send("registrations", json!({"service": "orders", "instance": "a"}));
    let (topic, timeout) = (setup.topic("metrics"), Duration::from_secs(30));
    let producer: FutureProducer =
        weir_testkit::kafka::config().set("transactional.id", &topic).create().unwrap();
    producer.init_transactions(timeout).unwrap();
    producer.begin_transaction().unwrap();
    let (held, [event, free]) =
        (Sender(producer), ["Held", "Free"].map(|name| json!({"eventType": name}).to_string()));
    held.send_all([FutureRecord::to(&topic).partition(0).payload(event.as_bytes())]);
    setup.sender().send_all([FutureRecord::to(&topic).partition(3).payload(free.as_bytes())]);

    setup.tail("decisions").expect(json!({"command": "alert", "source": "rule:busy"}));
    held.0.commit_transaction(timeout).unwrap();
    setup.tail("metric-windows").expect(json!({"eventType": "Held", "part": 0, "count": 1}));
}
