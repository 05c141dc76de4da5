//! Tests that a service's past is read back from Kafka: its timeline, and the history of its lag.
//!
//! A *chunk* is a field in Redis with five minutes of samples of lag. A *rollup* is a record on the
//! topic `history` with the peaks of a minute or an hour. Both hold text with
//! `LAG,AGE,CONSUMERS;` for each step of time, and leave an unknown figure empty. In a rollup, a
//! fourth figure is the fewest consumers.

use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};

use weir_testkit::command::assert_output;
use weir_testkit::kafka::create_topic;
use weir_testkit::now_ms;
use weir_testkit::redis::Redis;
use weir_testkit::weir::Setup;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

fn lines(timeline: &Value) -> Vec<String> {
    let line = |entry: &Value| {
        ["kind", "label", "target"].map(|field| entry[field].as_str().unwrap()).join(" ")
    };
    timeline["entries"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn the_past_comes_from_kafka_also_for_a_service_that_is_gone() {
    let redis = Redis::single();
    let setup = Setup::new().redis_port(redis.ports[0]);

    // Two days ago there was a service `gone`, whose queue `work` had the group `g`.
    let then = now_ms() / HOUR * HOUR - 48 * HOUR;
    let write = |topic: &str, partition, key: Option<&str>, minute: i64, value: Value| {
        let (topic, value) = (setup.topic(topic), value.to_string());
        let record = FutureRecord::to(&topic).partition(partition).payload(value.as_bytes());
        let record = FutureRecord { key: key.map(str::as_bytes), ..record };
        setup.sender().send_all([record.timestamp(then + minute * MINUTE)]);
    };
    for (topic, partitions, days) in [("history", 2, 7), ("health", 1, 7), ("decisions", 1, 90)] {
        let retention = (days * 24 * HOUR).to_string();
        create_topic(&setup.topic(topic), partitions, &[("retention.ms", &retention)]);
    }
    // The first hour has a rollup, and the second has only one of its minutes. Partition 0 has
    // the minutes, and 1 the hours. A rollup's key is its start and its *bucket*, a hash of the
    // service's name modulo 16, which is 14 for `gone`.
    for (partition, from, step, end, text) in [(0, 70, 1, 71, "700,9,2,0;"), (1, 0, 10, 60, ";40;")]
    {
        let from = then + from * MINUTE;
        let data = json!({"from": from, "stepMs": step * MINUTE, "series": {"gone\twork": text},
            "groups": {"gone": ["g"]}});
        write(
            "history",
            partition,
            Some(&format!("{from} 14")),
            end,
            json!({"v": 2, "data": data}),
        );
    }
    for (minute, service) in [(10, "gone"), (69, "gone"), (70, "other")] {
        let event = json!({"kind": "service", "service": service, "status": "down",
            "previous": "up", "reason": "why", "at": then + minute * MINUTE});
        write("health", 0, Some(service), minute, event);
    }
    for (minute, group) in [(68, "other"), (70, "g")] {
        let alert = json!({"group": group, "command": "alert", "source": "rule:behind",
            "at": then + minute * MINUTE});
        write("decisions", 0, None, minute, alert);
    }
    // The node before this one left a chunk that it never wrote to Kafka.
    let chunk = now_ms() / (5 * MINUTE) - 2;
    let key = format!("{}:history", setup.prefix);
    redis.run(&["HSET", &key, &format!("{chunk}\tplain"), "\"3,,1;81,,1;\""]);

    let weir = setup.start();
    let at = then + 70 * MINUTE;
    let timeline = weir.cli_json(&format!("timeline gone --at {at}"));
    assert_eq!(lines(&timeline), ["health down the service", "alert alert group g"]);
    assert_eq!(
        (&timeline["entries"][1]["lag"], &timeline["complete"]),
        (&json!(700), &json!(true))
    );
    let first = weir.cli_json(&format!("timeline gone --at {at} --limit 1"));
    let cursor = first["next"].as_str().unwrap();
    let second = weir.cli_json(&format!("timeline gone --at {at} --cursor {cursor}"));
    assert_eq!([lines(&first), lines(&second)].concat(), lines(&timeline));
    let old = weir.cli_line("timeline gone --since 8d");
    assert_output(
        &old,
        0,
        &["rule behind", "0 to 2", "Health changes and deploys are kept only from"],
    );

    let path = format!("/api/v1/history?service=gone&queue=work&since={then}&until=1h");
    let history = weir.expect(&path, json!({"stepMs": 10 * MINUTE, "complete": true}));
    let lag = &history["lag"].as_array().unwrap()[..9];
    assert_eq!(json!(lag), json!([null, 40, null, null, null, null, null, 700, null]));

    let rollup = json!({"from": chunk * 5 * MINUTE, "series": {"plain": "81,,1;"}});
    setup.tail("history").expect(json!({"data": rollup}));

    for instance in ["a", "b"] {
        setup
            .send("registrations", json!({"service": "new", "instance": instance, "version": "7"}));
    }
    setup.tail("health").expect(json!({"kind": "instance", "instance": "b"}));
    setup.send("overrides", json!({"command": "pause", "service": "new"}));
    let has_pause =
        |timeline: &Value| lines(timeline).contains(&"override pause the service".into());
    let timeline =
        weir.until("/api/v1/timeline/new", "the pause", |it| has_pause(&it.json())).json();
    let deploys = lines(&timeline).into_iter().filter(|line| line.starts_with("deploy"));
    assert_eq!(deploys.count(), 1, "{timeline}");
}
