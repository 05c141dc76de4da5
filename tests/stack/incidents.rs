//! Tests of the commands that end an incident: `weir peek`, `skip` and `seek`, and
//! `weir resume --direct` while Weir is down.

use std::process::Command;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::worker::{Worker, create_work, produce};
use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::groups::{commit_for_group, committed, non_member};
use weir_testkit::json::includes;
use weir_testkit::records::RawRecord;
use weir_testkit::weir::Setup;
use weir_testkit::{TIMEOUT, avro, kafka, unique};

/// Returns a producer whose transaction is open, and has one record on a partition.
fn open_transaction(id: &str, (topic, partition): (&str, i32), key: &str) -> BaseProducer {
    let mut config = kafka::config();
    config.set("transactional.id", id).set("transaction.timeout.ms", "600000");
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::to(topic).partition(partition).key(key).payload("aborted")).unwrap();
    producer.flush(TIMEOUT).unwrap();
    producer
}

#[test]
fn records_are_peeked_at_and_skipped_and_a_seek_is_undone_from_a_script() {
    let (topic, group) = (unique("shop"), unique("readers"));
    let config = format!("[lag]\nwindow = '2s'\ninterval = '500ms'\ngroups = ['{group}']");
    let weir =
        Setup::new().config(&config).args(&["--registry-url", &avro::registry_url()]).start();
    kafka::create_topic(&topic, 3, &[]);
    // Offset 0 of partition 0 is an aborted record, and offset 1 its marker.
    open_transaction(&topic, (&topic, 0), "k").abort_transaction(TIMEOUT).unwrap();
    let schema = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}"#;
    let value = avro::serialize(&topic, schema, &[json!({"id": 7})]).pop();
    RawRecord { value, ..RawRecord::default() }.send(&topic, 0);
    let headers = vec![("trace".into(), Some(b"\xff".to_vec()))];
    RawRecord { key: Some("k\x1b[2J".into()), headers, ..RawRecord::text("{\"id\":") }
        .send(&topic, 1);
    commit_for_group(&group, &topic, &[0, 0, 0]);
    weir.expect(&format!("/api/v1/groups/{group}"), json!({"status": "stopped"}));

    let shown = [
        r#"{"id":7}"#,
        "between the commit and offset 2",
        r"k\u{1b}[2J",
        r"trace: \xff",
        "not valid JSON",
    ];
    let text = expect_output(|| weir.cli_line(&format!("peek {group}")), 0, &shown);
    assert!(!text.contains('\x1b') && !text.contains("partition 2"), "{text}");
    let peek = weir.cli_json(&format!("peek {group} --partition 1"));
    let kcat = peek["partitions"][0]["kcat"].as_str().unwrap();
    let printed = Command::new("sh").args(["-c", kcat]).output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&printed).contains(r#""payload":"{\"id\":""#));
    expect_output(|| weir.cli_line(&format!("peek {group}x")), 1, &["no commit of a group"]);
    let suggested = format!("weir skip {group} --topic {topic} --partition 1 --offset 0");
    expect_output(|| weir.cli_line(&format!("explain --group {group}")), 0, &[&suggested]);

    let reader = non_member(&kafka::config(), &group);
    let commit = || committed(&reader, &topic).unwrap().0;
    let skip = format!("skip {group} --topic {topic} --partition 0");
    assert_output(&weir.cli_line(&format!("{skip} --dry-run")), 0, &["would move"]);
    assert_eq!(commit(), 0);
    assert_output(&weir.cli_line(&skip), 0, &["applied", "weir letters show"]);
    assert_eq!(commit(), 3);
    assert_output(&weir.cli_line(&skip), 1, &["nothing was skipped: it has no lag"]);
    assert_output(&weir.cli_line(&format!("{skip} --offset 2")), 1, &["not the group's commit"]);

    let text = assert_output(&weir.cli_line(&format!("seek {group} --ago 3d")), 0, &["applied"]);
    assert_output(&weir.cli_line(&format!("seek {group} --ago 1ms")), 1, &["would pass over"]);
    assert_eq!(commit(), 0);
    let undo = text.lines().find_map(|line| line.strip_prefix("To undo  weir ")).unwrap();
    assert_output(&weir.cli_line(undo), 0, &["applied"]);
    assert_eq!(commit(), 3);
}

#[test]
fn a_pause_is_lifted_while_weir_is_down_and_stays_lifted_on_its_return() {
    let rule = "[[rule]]\nname = 'always'\nservice = 'orders'\nwhen = 'alive'\naction = 'pause'\n";
    let setup = Setup::new().config(rule).short_sessions();
    create_work(&setup);
    let (mut weir, worker) = (setup.start(), Worker::start(&setup, "a", None));
    weir.expect_service("orders", json!({"paused": true}));
    assert_output(&weir.cli_line("pause orders --wait"), 0, &["applied"]);
    produce(&setup, 0..8);
    let (brokers, prefix) = (kafka::brokers(), &setup.prefix);
    let resume = format!("resume orders --direct --by ann --brokers {brokers} --prefix {prefix}");
    assert_output(&weir.cli_line(&resume), 1, &["Weir is running"]);

    weir.kill();
    // This stands for a transaction that the dead node has left open.
    let _open = open_transaction(&setup.topic("shards.0"), (&setup.topic("control"), 0), "orders");
    assert!(worker.processed().is_empty());
    assert_output(&weir.cli_line(&resume), 0, &["Resumed"]);
    worker.expect_processed(0..8);

    let mut controls = setup.tail("control");
    let before = controls.all().len();
    weir.restart();
    let decision = setup.tail("decisions").expect(json!({"command": "resume", "by": "ann"}));
    assert!(decision["reason"].as_str().unwrap().contains("while Weir was down"), "{decision}");
    weir.expect_service("orders", json!({"paused": false, "control": "applied"}));
    let running = json!({"paused": false, "queues": {"work": {"paused": false}}});
    let later = &controls.all()[before..];
    assert!(!later.is_empty() && later.iter().all(|one| includes(one, &running)), "{later:?}");
}
