//! Tests `skip` and `seek` against what only a real broker has: transactions, commit metadata,
//! timestamps and members. The group has no Weir client; the conformance suite covers those.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use weir_testkit::groups::{Member, commit, committed, non_member};
use weir_testkit::json::with_fields;
use weir_testkit::kafka::{config, create_topic};
use weir_testkit::weir::Setup;
use weir_testkit::{TIMEOUT, unique};

/// Writes an aborted record at offset 0, and committed ones at 2 and 4. A marker follows each.
fn write_transactions(topic: &str) {
    let producer: BaseProducer = config().set("transactional.id", topic).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    for (value, is_committed) in [(&b"aborted"[..], false), (b"\xff\0", true), (b"last", true)] {
        producer.begin_transaction().unwrap();
        let headers = OwnedHeaders::new().insert(Header { key: "h", value: None::<&str> });
        producer.send(BaseRecord::to(topic).key("").payload(value).headers(headers)).unwrap();
        producer.flush(TIMEOUT).unwrap();
        match is_committed {
            true => producer.commit_transaction(TIMEOUT).unwrap(),
            false => producer.abort_transaction(TIMEOUT).unwrap(),
        }
    }
}

#[test]
fn a_group_without_a_client_is_moved_once_it_is_empty_and_a_skipped_record_is_kept() {
    let [topic, group] = ["moved", "mover"].map(unique);
    create_topic(&topic, 1, &[]);
    write_transactions(&topic);
    let outsider = non_member(&config(), &group);
    commit(&outsider, &topic, &[0]);
    let setup = Setup::new();
    let weir = setup.start();
    let send = |fields: Value| {
        let id = unique("move");
        let request = with_fields(json!({"command": "seek", "group": group, "id": id}), fields);
        assert_eq!(weir.post("overrides", request).code, 202);
        format!("/api/v1/override?id={id}")
    };
    let finish = |fields: Value| weir.expect(&send(fields), json!({"final": true}));
    let last = |status: Value| status["decisions"].as_array().unwrap().last().unwrap().clone();

    let member = Member::join(config().set("client.id", "stayer"), &group, &[&topic]);
    let skip = json!({"command": "skip", "topic": topic, "partition": 0, "offset": 0});
    let path = send(skip.clone());
    weir.until(&path, "the member", |it| it.text.contains(r#"the member \"stayer\" on "#));
    drop(member);
    let done = last(weir.expect(&path, json!({"state": "applied"})));
    assert_eq!(committed(&outsider, &topic), Some((3, "mark".into())));
    let headers = json!([{"key": "h", "value": null}]);
    let record =
        json!({"offset": 2, "group": group, "key": "", "value": "/wA=", "headers": headers});
    setup.tail("dead-letters").expect(json!({"id": done["letter"], "record": record}));
    weir.expect("/api/v1/letters", json!({"letters": [{"state": "parked", "cause": "skipped"}]}));

    let outside = json!([{"topic": topic, "partition": 0, "offset": 7}]);
    for (fields, cause) in [
        (skip, "offset 0 is not the group's commit, which is 3"),
        (json!({"offsets": outside}), "starts at 0 and ends at 6"),
        (json!({"to": "latest", "group": unique("typo")}), "Kafka has no group"),
        (json!({"to": "latest", "group": setup.topic("shards")}), "is Weir's own"),
    ] {
        let status = finish(fields);
        assert!(status["state"] == "rejected" && status.to_string().contains(cause), "{status}");
    }

    let dry_run = last(finish(json!({"to": "2020-01-01T00:00:00Z", "dryRun": true})));
    assert_eq!(dry_run["offsets"][0]["repeated"], 3);
    finish(json!({"to": "2100-01-01T00:00:00Z"}));
    assert_eq!(committed(&outsider, &topic), Some((6, "mark".into())));
    finish(done["undo"].clone());
    assert_eq!(committed(&outsider, &topic).map(|(offset, _)| offset), Some(0));

    let own = setup.topic("decisions");
    commit(&outsider, &own, &[0]);
    let status = finish(json!({"command": "skip", "topic": own, "partition": 0, "offset": 0}));
    assert!(status.to_string().contains("does not read Weir's own topic"), "{status}");
}
