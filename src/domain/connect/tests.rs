//! Tests of reading Kafka Connect's listings and the `[[connect]]` entries, and of finding the
//! connector behind a dead letter. `fleet/tests/connectors.rs` tests pausing and scaling.

use serde_json::{Value, json};

use super::dead_letters::DeadLetterTopics;
use super::listing::parse_listing;
use super::sink::Sink;
use crate::config::Config;
use crate::domain::dead_letters::{Owners, SourceRecord, adopt_from_sink};
use crate::domain::delivery::{Secret, Source};
use crate::events::Header;

/// Returns one connector of a listing. Each of `tasks` is a state, with any trace after a space.
pub fn connector(config: Value, state: &str, tasks: &[&str]) -> Value {
    let status = |(id, task): (usize, &&str)| {
        let (state, trace) = task.split_once(' ').unzip();
        json!({"id": id, "state": state.unwrap_or(task), "trace": trace})
    };
    let ids = Vec::from_iter((0..tasks.len()).map(|task| json!({"task": task})));
    let tasks = Vec::from_iter(tasks.iter().enumerate().map(status));
    json!({
        "info": {"config": config, "tasks": ids, "type": "sink"},
        "status": {"connector": {"state": state, "worker_id": "w:8083"}, "tasks": tasks},
    })
}

pub fn sinks(listing: Value) -> Vec<Sink> {
    parse_listing(listing.to_string().as_bytes()).unwrap()
}

fn sink(name: &str, config: Value) -> Sink {
    sinks(json!({name: connector(config, "RUNNING", &[])})).remove(0)
}

#[test]
fn a_sinks_group_and_topics_follow_its_config_and_sources_are_left_out() {
    for (config, group, topics) in [
        (json!({"topics": " a, b ,"}), Some("connect-to s3"), vec!["a", "b"]),
        (json!({"topics.regex": "a.*", "consumer.override.group.id": "g"}), Some("g"), vec![]),
        (json!({"topics": "${env:T}", "consumer.override.group.id": "${env:G}"}), None, vec![]),
    ] {
        let sink = sink("to s3", config);
        assert_eq!(sink.group.as_deref(), group);
        assert_eq!(sink.topics, topics);
    }
    let mut source = connector(json!({"topics": "a", "key": null}), "RUNNING", &["RUNNING"]);
    source["info"]["type"] = json!("source");
    assert!(sinks(json!({"source": source})).is_empty());
    assert!(!parse_listing(br#"{"a": "hunter22"}"#).unwrap_err().contains("hunter22"));
}

#[test]
fn a_failed_task_shows_the_first_line_of_its_trace_without_the_configs_secrets() {
    let config =
        json!({"connection.password": "hunter22", "url": "jdbc:x://db?password=swordfish"});
    let failed = "FAILED java.sql.SQLException: hunter22 and swordfish are wrong\n\tat Db.open";
    let mut listed = connector(config, "RUNNING", &["RUNNING", "UNASSIGNED", failed]);
    listed["info"]["tasks"].as_array_mut().unwrap().push(json!({"task": 3}));
    let sink = sinks(json!({"db": listed})).remove(0);
    let expected = "task 2 is FAILED: java.sql.SQLException: *** and *** are wrong; \
                    task 1 is UNASSIGNED; task 3 is UNASSIGNED";
    assert_eq!(sink.trouble.as_deref(), Some(expected));
    assert_eq!(json!(sink.tasks), json!({"running": 1, "paused": 0, "failed": 1, "pending": 2}));
    assert!(!json!(sink).to_string().contains("jdbc"));
}

#[test]
fn a_url_is_read_as_people_write_it_and_its_credentials_stay_on_the_node() {
    let read = |entries: &str| Config::parse(&format!("connect = [{entries}]"), &[]);
    for url in ["http://w:8083", " HTTP://W:8083/ ", "w:8083", "http://w:8083/connectors/"] {
        let config = read(&format!("{{ url = '{url}' }}")).unwrap();
        assert_eq!(config.settings.connect[0].url, "http://w:8083", "{url}");
    }
    let config = read("{ url = 'https://me:hunter%2F22@w/api/' }").unwrap();
    assert_eq!(config.connect[0].password, Some(Secret::Text("hunter/22".into())));
    assert_eq!(config.connect[0].url, "https://w/api");
    assert!(!format!("{config:?} {}", json!(config.settings)).contains("hunter"));
    for (entries, cause) in [
        ("{ url = 'http://me:12/hunter@w' }", "percent-encoded"),
        ("{ url = 'w:1', password = 'hunter22' }", "needs a username"),
        ("{ url = 'w:1', key = 'k.pem' }", "need each other"),
        ("{ url = 'w:1', ca = '/no/such.pem' }", "/no/such.pem"),
        ("{ url = 'w:1' }, { url = 'http://me:hunter22@w:1/' }", "http://w:1"),
    ] {
        let error = format!("{:#}", read(entries).unwrap_err());
        assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
    }
}

#[test]
fn a_dead_letter_belongs_to_the_connector_that_its_headers_or_its_topic_prove() {
    let writer = |name: &str, topic: &str, has_headers: bool| {
        let config = json!({
            "topics": "in",
            "consumer.override.group.id": format!("group-{name}"),
            "errors.deadletterqueue.topic.name": topic,
            "errors.deadletterqueue.context.headers.enable": has_headers.to_string(),
        });
        sink(name, config)
    };
    let all = [
        writer("a", "shared", true),
        writer("b", "shared", false),
        writer("c", "unclear", false),
        writer("d", "unclear", false),
    ];
    let topics = DeadLetterTopics::new(&all);
    let key = "__connect.errors.connector.name".to_owned();
    let of_a = [Header { key, value: Some(b"a".to_vec()) }];
    assert_eq!(topics.writer("shared", &of_a), Some(&all[0]));
    assert_eq!(topics.writer("shared", &[]), Some(&all[1]));
    assert_eq!([topics.writer("unclear", &[]), topics.writer("unclear", &of_a)], [None, None]);

    let (source, owners) = (Source::default(), Owners::default());
    let letter = adopt_from_sink("shared", &source, &owners, SourceRecord::default(), &all[1]);
    let record = letter.record.unwrap();
    assert_eq!(letter.service.as_str(), "b");
    assert_eq!([record.topic.unwrap(), record.group.unwrap()], ["in", "group-b"]);
}
