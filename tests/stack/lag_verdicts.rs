//! Tests that Weir gives a consumer group a status, such as `ok` or `stalled`, only with evidence:
//! through restarts, under pauses, and for unusual groups.

use std::process::Command;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rdkafka::admin::AdminOptions;
use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use weir_testkit::groups::{Member, commit, non_member};
use weir_testkit::kafka::{admin, block_on, brokers, config, create_topic};
use weir_testkit::process::Process;
use weir_testkit::prometheus::assert_promtool_accepts;
use weir_testkit::weir::{Setup, Weir};
use weir_testkit::{now_ms, wait_until};

/// The span over which Weir judges a group: `lag.window` in `watching`.
const WINDOW: Duration = Duration::from_secs(2);

/// Returns a setup that watches every group whose id starts with `watched-` and the prefix.
fn watching() -> Setup {
    let setup = Setup::new().short_sessions();
    let lag = "[lag]\ninterval = '100ms'\nwindow = '2s'\nburrow_cluster = 'main'";
    let config = format!("{lag}\ngroups = ['watched-{}*']", setup.prefix);
    setup.config(&config)
}

/// Returns a group id that `watching` matches.
fn group(setup: &Setup, name: &str) -> String {
    format!("watched-{}-{name}", setup.prefix)
}

/// Returns the API path of a group.
fn path(group: &str) -> String {
    format!("/api/v1/groups/{}", utf8_percent_encode(group, NON_ALPHANUMERIC))
}

fn produce(setup: &Setup, topic: &str, count: usize) {
    let record = |_| FutureRecord::to(topic).key(&b"key"[..]).payload(&b"work"[..]);
    setup.sender().send_all((0..count).map(record));
}

/// Creates a topic of one partition with 1,000 records.
fn topic(setup: &Setup, name: &str, settings: &[(&str, &str)]) -> String {
    let topic = setup.topic(name);
    create_topic(&topic, 1, settings);
    produce(setup, &topic, 1_000);
    topic
}

/// Registers a service with one queue. Its one instance stays live without any heartbeat.
fn register(setup: &Setup, service: &str, group: &str, topic: &str) {
    let queues = json!([{"name": "work", "group": group, "topics": [topic]}]);
    let registration = json!({"service": service, "instance": "a", "queues": queues,
                              "heartbeatIntervalMs": 600_000});
    setup.send("registrations", registration);
}

/// Returns the statuses that were published for the group from `since` on, without repeats.
fn statuses(setup: &Setup, group: &str, since: i64) -> Vec<String> {
    let all = setup.tail("lag").all().to_vec();
    let own = all.iter().filter(|one| one["group"] == group && one["at"].as_i64() >= Some(since));
    let mut statuses: Vec<_> = own.map(|one| one["status"].as_str().unwrap().to_owned()).collect();
    statuses.dedup();
    statuses
}

/// Waits until Weir has measured the group's lag after the time `since`, and returns its figures.
#[track_caller]
fn measured(weir: &Weir, group: &str, since: i64) -> Value {
    let is_new = |figures: Value| figures["at"].as_i64() > Some(since) && figures["lag"].is_u64();
    weir.until(&path(group), "new figures", |answer| is_new(answer.json())).json()
}

#[test]
fn a_stall_stands_through_a_restart_and_a_group_not_seen_to_commit_is_not_ok() {
    let setup = watching();
    let topic = topic(&setup, "work", &[]);
    let [stuck, unseen, deleted] = ["stuck", "unseen", "deleted"].map(|name| group(&setup, name));
    let member = Member::join(&config(), &stuck, &[&topic]);
    member.commit(&topic, &[1]);
    commit(&non_member(&config(), &deleted), &topic, &[1]);
    let mut weir = setup.start();
    register(&setup, "orders", &stuck, &topic);
    weir.expect_service("orders", json!({"queues": [{"status": "stalled"}]}));
    weir.expect(&path(&deleted), json!({"status": "stopped"}));
    let stalled_at =
        weir.expect(&path(&stuck), json!({"status": "stalled"}))["at"].as_i64().unwrap();

    weir.kill();
    block_on(admin().delete_groups(&[&deleted], &AdminOptions::new())).unwrap();
    let newcomer = Member::join(&config(), &unseen, &[&topic]);
    newcomer.commit(&topic, &[1]);
    let restarted_at = now_ms();
    weir.restart();
    // Until there are new figures, neither the Burrow-compatible route nor `/metrics` may show the
    // group as healthy, since that would resolve an alert on it.
    wait_until("new figures", || {
        let burrow = weir.get(&format!("/v3/kafka/main/consumer/{stuck}/status"));
        assert!(burrow.code == 503 || burrow.json()["status"]["status"] == "ERR", "{burrow:?}");
        let (page, series) = (weir.get("/metrics").text, format!("status{{group=\"{stuck}\""));
        let line = page.lines().find(|line| line.contains(&series));
        assert!(line.is_none_or(|line| line.contains("\"stalled\"")), "{line:?}");
        line.is_some() && weir.get(&path(&stuck)).json()["at"].as_i64() > Some(restarted_at)
    });
    weir.expect(&path(&unseen), json!({"status": "stalled"}));
    assert_eq!(statuses(&setup, &stuck, stalled_at), ["stalled"]);
    assert_eq!(statuses(&setup, &unseen, 0), ["unknown", "stalled"]);
    // The queue's stall was published once, and not again after the restart.
    assert_eq!(setup.tail("health").count(json!({"kind": "queue"})), 1);
    weir.expect_code(&path(&deleted), 404);

    member.commit(&topic, &[1_000]);
    setup.tail("health").expect(json!({"kind": "queue", "previous": "stalled", "status": "ok"}));
}

#[test]
fn a_group_that_consumes_under_a_pause_is_not_paused_and_its_stall_shows() {
    let setup = watching();
    let (topic, weir) = (topic(&setup, "work", &[]), setup.start());
    // One service has no client, and the other's instance says that it has stopped.
    for (service, reports_paused) in [("deaf", false), ("boastful", true)] {
        let group = group(&setup, service);
        let member = Member::join(&config(), &group, &[&topic]);
        member.commit(&topic, &[1]);
        register(&setup, service, &group, &topic);
        weir.expect_service(service, json!({"queues": [{"name": "work"}]}));
        setup.send("overrides", json!({"command": "pause", "service": service}));
        let generation = &weir.expect_service(service, json!({"paused": true}))["generation"];
        if reports_paused {
            let beat = json!({"service": service, "instance": "a", "generation": generation,
                              "queues": [{"name": "work", "paused": true}]});
            setup.send("heartbeats", beat);
            weir.expect(&path(&group), json!({"status": "paused"}));
            weir.expect_service(service, json!({"queues": [{"status": "paused"}]}));
        }
        let mut last = Value::Null;
        for offset in 2..8 {
            member.commit(&topic, &[offset]);
            last = weir.expect(&path(&group), json!({"partitions": [{"committed": offset}]}));
        }
        assert_ne!(last["status"], "paused", "{last}");
        assert!(last["reason"].as_str().unwrap().contains("paused, but"), "{last}");
        weir.expect(&path(&group), json!({"status": "stalled"}));
        weir.expect_service(service, json!({"queues": [{"paused": true, "status": "stalled"}]}));

        drop(member);
        weir.expect_service(service, json!({"queues": [{"status": "paused"}]}));
    }
}

#[test]
fn a_share_group_says_that_it_is_not_measured_and_raises_no_alarm() {
    let setup = watching();
    let (topic, group) = (topic(&setup, "work", &[]), group(&setup, "share"));
    let mut tool = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/dev/stack"));
    tool.args(["tool", "ConsoleShareConsumer", "--bootstrap-server", &brokers()]);
    let consumer = Process::spawn(tool.args(["--topic", &topic, "--group", &group]));
    wait_until("the share consumer to get a record", || {
        produce(&setup, &topic, 1);
        consumer.log().lines().any(|line| line == "work")
    });
    let weir = setup.start();
    register(&setup, "orders", &group, &topic);
    weir.expect_service("orders", json!({"queues": [{"name": "work"}]}));
    weir.until(&path(&group), "the group's type", |it| it.text.contains("not measured"));
    // This lets a whole `WINDOW` pass for Weir, in which it could wrongly give a status.
    weir.wait_for_watermark(WINDOW);
    let figures = weir.expect_code(&path(&group), 200).json();
    assert!(figures["reason"].as_str().unwrap().starts_with("not measured"), "{figures}");
    assert_eq!(
        (statuses(&setup, &group, 0), &figures["lag"]),
        (vec!["unknown".into()], &Value::Null)
    );

    // A pattern finds it too.
    let by_pattern =
        Setup::new().config(&format!("[lag]\ninterval = '100ms'\ngroups = ['{group}']"));
    by_pattern
        .start()
        .expect(&path(&group), json!({"status": "unknown", "reason": figures["reason"]}));
}

#[test]
fn a_topic_that_a_live_group_has_dropped_is_left_out() {
    let setup = watching();
    let [old, new] = ["old", "new"].map(|name| topic(&setup, name, &[]));
    let group = group(&setup, "moved");
    commit(&non_member(&config(), &group), &old, &[5]);
    let member = Member::join(&config(), &group, &[&new]);
    member.commit(&new, &[1_000]);
    let weir = setup.start();
    measured(&weir, &group, 0);
    let figures = measured(&weir, &group, now_ms() + WINDOW.as_millis() as i64);
    assert_eq!((&figures["status"], &figures["lag"]), (&json!("ok"), &json!(0)), "{figures}");
    assert!(figures["reason"].as_str().unwrap().contains(&format!("no member reads {old}")));
}

#[test]
fn a_consumer_that_starts_at_the_end_of_a_quiet_topic_stalls_only_on_new_records() {
    let setup = watching();
    let (topic, group) = (topic(&setup, "work", &[]), group(&setup, "latest"));
    let _member = Member::join(&config(), &group, &[&topic]);
    let weir = setup.start();
    measured(&weir, &group, 0);
    weir.wait_for_watermark(WINDOW * 3 / 2);
    assert_eq!(statuses(&setup, &group, 0), ["unknown"]);
    weir.expect(&path(&group), json!({"lag": 1_000, "upperBound": true, "ageMs": null}));
    produce(&setup, &topic, 1);
    weir.expect(&path(&group), json!({"status": "stalled"}));
}

#[test]
fn lag_on_a_compacted_topic_is_called_an_upper_bound() {
    let setup = watching();
    let topic = topic(&setup, "work", &[("cleanup.policy", "compact")]);
    let group = group(&setup, "compacted");
    commit(&non_member(&config(), &group), &topic, &[1]);
    let weir = setup.start();
    register(&setup, "orders", &group, &topic);
    let reason = measured(&weir, &group, 0)["reason"].to_string();
    assert!(reason.contains("upper bound"), "{reason}");
    let figures = json!({"lag": 999, "upperBound": true, "partitions": [{"upperBound": true}]});
    weir.expect(&path(&group), figures.clone());
    setup.tail("lag").expect(figures);
    weir.expect_metric(&format!("weir_group_lag_upper_bound{{group=\"{group}\"}} 1"));
    let table = String::from_utf8(weir.cli(&["groups", &group]).stdout).unwrap();
    assert_eq!(table.matches("<=999").count(), 2, "{table}");
    weir.expect_service("orders", json!({"upperBound": true, "queues": [{"upperBound": true}]}));
    weir.expect("/api/v1/overview", json!({"counts": {"lag": 999, "upperBound": true}}));
    let table = String::from_utf8(weir.cli(&["status"]).stdout).unwrap();
    assert!(table.contains("<=999"), "{table}");
}

#[test]
fn each_group_id_that_kafka_takes_is_a_group_of_its_own() {
    let setup = watching();
    let (topic, plain) = (topic(&setup, "work", &[]), group(&setup, "id"));
    let ids = ["", " ", "\t", &"x".repeat(300)].map(|suffix| format!("{plain}{suffix}"));
    for (id, lag) in ids.iter().zip(1..) {
        commit(&non_member(&config(), id), &topic, &[1_000 - lag]);
    }
    let weir = setup.start();
    register(&setup, "spaced", &ids[1], &topic);
    let queue = &weir.expect_service("spaced", json!({"queues": [{"name": "work"}]}))["queues"][0];
    assert_eq!(queue["group"], ids[1]);
    register(&setup, "long", &ids[3], &topic);
    for (id, lag) in ids.iter().zip(1..) {
        weir.expect(&path(id), json!({"group": id, "lag": lag}));
        let printed = weir.cli(&["groups", id, "--json"]).stdout;
        assert_eq!(serde_json::from_slice::<Value>(&printed).unwrap()["lag"], lag);
    }
    weir.expect_service("spaced", json!({"lag": 2}));
    weir.expect_service("long", json!({"lag": 4}));
    let table = String::from_utf8(weir.cli(&["groups"]).stdout).unwrap();
    assert!(table.contains(&format!("\"{plain} \"")), "{table}");
    assert_promtool_accepts(&weir.get("/metrics").text);
}
