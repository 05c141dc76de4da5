//! Tests `weir letters edit`, `export` and `import`. A *parked* letter waits for an operator.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use weir_testkit::avro::{registry_url, serialize};
use weir_testkit::command::assert_output;
use weir_testkit::weir::{Setup, program};

#[test]
fn letters_are_edited_exported_and_imported_without_a_loss_or_a_duplicate() {
    let setup = Setup::new().config(&format!(
        "[dead_letters.policy.default]\nverdict = 'park'\n[schema_registry]\nurl = '{}'\n",
        registry_url()
    ));
    let weir = setup.start();
    let folder = tempfile::tempdir().unwrap();
    let with_file = |line: &str, content: &str| {
        let path = folder.path().join("input");
        std::fs::write(&path, content).unwrap();
        weir.cli_line(&format!("letters {line} {}", path.display()))
    };
    let binary = json!({"topic": "t", "key": "", "value": "AP8K", "headers": [{"key": "h", "value": "gA=="}]});
    // The large letters do not fit into one page of an export.
    let large =
        json!({"value": BASE64_STANDARD.encode(vec![0xff; 400_000]), "key": null, "headers": []});
    let records = [("bin", &binary), ("big-1", &large), ("big-2", &large), ("big-3", &large)];
    for (id, record) in records {
        let letter = json!({"id": id, "service": "shop", "record": record});
        assert_eq!(weir.post("dead-letters", letter).code, 202);
    }
    let payload = json!({"amount": -1, "password": "sesame"});
    weir.post("dead-letters", json!({"id": "pay", "service": "shop", "payload": payload}));
    weir.expect("/api/v1/letter?service=shop&id=pay", json!({"state": "parked"}));

    let export = weir.cli_line("letters export shop");
    assert_output(&export, 3, &["\"pay\" of shop is masked in payload", "exported 5 letters"]);
    let file = String::from_utf8(export.stdout).unwrap();
    assert!(!file.contains("sesame"));
    for (line, (id, record)) in file.lines().zip(records) {
        let letter: Value = serde_json::from_str(line).unwrap();
        assert!(letter["id"] == id && letter["record"] == *record, "{id}");
    }

    let mut editor = program(&["letters", "edit", "shop", "pay", "--by", "kim", "--json"]);
    editor.env("WEIR_URL", weir.url()).env("VISUAL", "sed -i s/-1/12/");
    let receipt: Value =
        serde_json::from_str(&assert_output(&editor.output().unwrap(), 0, &[])).unwrap();
    let id = receipt["id"].as_str().unwrap();
    let same = "{\"amount\":12,\"password\":\"***\"}\r\n";
    assert_output(&with_file("edit shop pay --file", same), 0, &[id]);
    assert_output(&with_file("edit shop pay --file", "{}"), 1, &["another edit", id]);
    assert_output(&weir.cli_line("letters show shop pay"), 0, &["Replaced by", id, "kim"]);
    assert_output(&weir.cli_line("letters show shop pay --payload"), 0, &["-1"]);
    let edit = json!({"state": "waiting", "edit": {"of": "pay", "by": "kim"}});
    weir.expect(&format!("/api/v1/letter?service=shop&id={id}"), edit);
    let real = json!({"id": id, "payload": {"amount": 12, "password": "sesame"}});
    setup.tail("dead-letters").expect(real);

    let fixed = file.lines().next().unwrap().replace("AP8K", "AP8L");
    assert_output(&with_file("import", &fixed), 3, &["line 1: ", "other content"]);
    assert_output(&weir.cli_line("letters discard shop bin"), 0, &[]);
    weir.expect("/api/v1/letter?service=shop&id=bin", json!({"outcome": "discarded"}));
    let saved = format!("\u{feff}{fixed}\r\n\r\n{{\r\n{}", file.split_once('\n').unwrap().1);
    let phrases = ["line 3: ", "line 7: the export masked", "Imported 1 letter,", "already had 3"];
    assert_output(&with_file("import", &saved), 3, &phrases);
    assert_output(&with_file("import", &fixed), 0, &["Imported 0 letters", "already had 1"]);
    weir.expect("/api/v1/letter?service=shop&id=bin", json!({"cause": "imported"}));
    assert_output(&weir.cli_line("letters export shop bin"), 0, &[&fixed]);

    let schema = r#"{"type":"record","name":"Order","fields":[{"name":"n","type":"int"}]}"#;
    let topic = setup.topic("orders");
    let values = serialize(&topic, schema, &[json!({"n": -1}), json!({"n": 7})]);
    let [old, new] = [0, 1].map(|index| BASE64_STANDARD.encode(&values[index]));
    let record = json!({"topic": topic, "value": old});
    weir.post("dead-letters", json!({"id": "avro", "service": "shop", "record": record}));
    weir.expect("/api/v1/letter/payload?service=shop&id=avro", json!({"text": "{\"n\":-1}"}));
    assert_output(&with_file("edit shop avro --file", "{\"n\":\"7\"}"), 1, &["does not fit"]);
    assert_output(&with_file("edit shop avro --file", "{\"n\":7}\n"), 0, &["is replaced"]);
    setup
        .tail("dead-letters")
        .expect(json!({"replaces": {"id": "avro"}, "record": {"value": new}}));
}
