//! Tests `[[connect]]` against a real Kafka Connect worker, whose sinks write JSON records to files.

use std::net::TcpListener;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use weir_testkit::command::assert_output;
use weir_testkit::frameworks::run_connect_worker;
use weir_testkit::json::{includes, with_fields};
use weir_testkit::kafka::{block_on, brokers, create_topic};
use weir_testkit::process::{Process, free_port};
use weir_testkit::records::RawRecord;
use weir_testkit::weir::{HTTP, Setup, Weir};
use weir_testkit::{unique, wait_until};

const PASSWORD: &str = "swordfish-of-the-sink";

struct Worker {
    process: Process,
    url: String,
    folder: TempDir,
}

impl Worker {
    fn start() -> Self {
        let (name, folder) = (unique("connect"), TempDir::new().unwrap());
        let url = format!("http://127.0.0.1:{}", free_port());
        let mut properties = format!(
            "bootstrap.servers={}\ngroup.id={name}\nlisteners={url}\nplugin.discovery=service_load\n\
             key.converter=org.apache.kafka.connect.storage.StringConverter\n\
             value.converter=org.apache.kafka.connect.json.JsonConverter\n\
             value.converter.schemas.enable=false\n\
             offset.storage.partitions=1\nstatus.storage.partitions=1\n",
            brokers()
        );
        for store in ["config", "offset", "status"] {
            properties += &format!(
                "{store}.storage.topic={name}-{store}\n{store}.storage.replication.factor=1\n"
            );
        }
        let file = folder.path().join("worker.properties");
        std::fs::write(&file, properties).unwrap();
        let worker = Self { process: run_connect_worker(&file, &folder), url, folder };
        wait_until("the worker", || worker.call(Method::GET, "", None).is_some());
        worker
    }

    /// Calls a path under `/connectors`, and returns the body if that succeeds.
    fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Option<Value> {
        let mut request = HTTP.request(method, format!("{}/connectors{path}", self.url));
        if let Some(body) = body {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let text = block_on(async { request.send().await?.error_for_status()?.text().await });
        Some(serde_json::from_str(&text.ok()?).unwrap_or_default())
    }

    /// Repeats a call for as long as a rebalance makes it fail.
    fn change(&self, method: Method, path: &str, body: Option<&Value>) {
        wait_until(path, || self.call(method.clone(), path, body).is_some());
    }

    /// Creates a sink for a new topic of the same name. `more` has further keys of its config.
    fn create(&self, name: &str, more: Value) {
        create_topic(name, 4, &[]);
        let config = json!({
            "connector.class": "FileStreamSink",
            "topics": name,
            "file": self.folder.path().join(name),
            "connection.password": PASSWORD,
        });
        self.change(Method::PUT, &format!("/{name}/config"), Some(&with_fields(config, more)));
    }

    fn edit(&self, name: &str, keys: Value) {
        self.change(Method::PATCH, &format!("/{name}/config"), Some(&keys));
    }

    fn get(&self, name: &str, part: &str) -> Value {
        self.call(Method::GET, &format!("/{name}/{part}"), None).unwrap_or_default()
    }

    fn has_tasks(&self, name: &str, state: &str, count: usize) -> bool {
        includes(&self.get(name, "status"), &json!({"tasks": vec![json!({"state": state}); count]}))
    }

    fn written(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    fn config(&self) -> String {
        format!("[[connect]]\nurl = '{}/'\n", self.url)
    }
}

/// Sends an override, and waits until it is applied.
fn apply(weir: &Weir, service: &str, fields: Value) {
    let id = unique("override");
    let request = with_fields(json!({"service": service, "id": id}), fields);
    assert_eq!(weir.post("overrides", request).code, 202);
    weir.expect(&format!("/api/v1/override?id={id}"), json!({"state": "applied"}));
}

#[test]
fn a_sink_is_paused_by_a_rule_and_scaled_and_gets_its_own_settings_back() {
    let (mut worker, name) = (Worker::start(), unique("sink"));
    worker.create(&name, json!({"tasks.max": "2"}));
    // The second worker accepts connections and never answers.
    let [database, silent] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let address = database.local_addr().unwrap();
    let setup = Setup::new().short_sessions().config(&format!(
        "[[connect]]\nurl = '{}'\n{}\
         [[dependency]]\nname = 'db'\ntcp = '{address}'\ninterval = '2s'\n\
         [[rule]]\nname = 'db-down'\nservice = '{name}'\naction = 'pause'\nhold = '1s'\n\
         when = 'dependencies.db.status == \"down\"'",
        silent.local_addr().unwrap(),
        worker.config(),
    ));
    let mut weir = setup.start();
    setup.sender().send(&name, r#""before""#);
    wait_until("the first record", || worker.written(&name) == "before\n");
    let queue = json!({"name": "sink", "group": format!("connect-{name}"), "consumers": 2});
    weir.expect_service(&name, json!({"status": "up", "queues": [queue]}));

    drop(database);
    setup.tail("decisions").expect(json!({"command": "applied", "source": "rule:db-down"}));
    assert!(worker.has_tasks(&name, "PAUSED", 2));
    setup.sender().send(&name, r#""during""#);
    weir.restart();
    weir.expect_service(&name, json!({"paused": true, "lag": 1}));
    assert_eq!(worker.written(&name), "before\n");
    let _database = TcpListener::bind(address).unwrap();
    wait_until("the resume", || worker.written(&name) == "before\nduring\n");

    apply(&weir, &name, json!({"command": "scale", "consumers": 4}));
    assert!(worker.has_tasks(&name, "RUNNING", 4));
    worker.edit(&name, json!({"edited": "yes"}));
    weir.restart();
    apply(&weir, &name, json!({"command": "clear"}));
    assert!(includes(&worker.get(&name, "config"), &json!({"tasks.max": "2", "edited": "yes"})));
    wait_until("two tasks", || worker.has_tasks(&name, "RUNNING", 2));

    worker.change(Method::PUT, &format!("/{name}/pause"), None);
    weir.expect_service(&name, json!({"status": "degraded"}));
    apply(&weir, &name, json!({"command": "pause"}));
    assert_output(&weir.cli(&["resume", &name]), 0, &[]);
    weir.expect_service(&name, json!({"paused": false, "status": "degraded"}));
    assert!(worker.has_tasks(&name, "PAUSED", 2));

    worker.process.kill();
    let unknown = weir.expect_service(&name, json!({"status": "unknown"}));
    assert!(unknown["whyUnknown"].as_str().unwrap().contains(&worker.url), "{unknown}");
    assert!(!weir.log().contains(PASSWORD));
}

#[test]
fn dead_letters_are_adopted_and_replayed_and_a_record_that_fails_a_task_is_skipped() {
    let worker = Worker::start();
    let [with_headers, bare, strict, dead] = ["headers", "bare", "strict", "dlq"].map(unique);
    let tolerant = json!({
        "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": dead,
        "errors.deadletterqueue.topic.replication.factor": "1",
    });
    let more = json!({
        "errors.deadletterqueue.context.headers.enable": "true",
        "consumer.override.group.id": unique("own-group"),
    });
    create_topic(&dead, 1, &[]);
    worker.create(&with_headers, with_fields(tolerant.clone(), more));
    worker.create(&bare, tolerant);
    worker.create(&strict, json!({}));
    // A skip needs a commit, which the task makes for this record when it fails on the next.
    RawRecord::text(r#""first""#).send(&strict, 0);
    wait_until("the first record", || worker.written(&strict) == "first\n");
    let setup = Setup::new().config(&worker.config());
    let weir = setup.start();
    for name in [&with_headers, &bare, &strict] {
        RawRecord::text("no JSON").send(name, 0);
    }

    let mut outcomes = setup.tail("outcomes");
    for name in [&with_headers, &bare] {
        let parked = outcomes.expect(json!({"service": name, "outcome": "parked"}));
        assert_eq!(parked["error"].is_string(), *name == with_headers, "{parked}");
        let mended = json!({"value.converter": "org.apache.kafka.connect.storage.StringConverter"});
        worker.edit(name, mended.clone());
        wait_until("the mended task", || {
            includes(&worker.get(name, "tasks")[0]["config"], &mended)
        });
        // A stop and a start prove that the task with the old converter has ended.
        apply(&weir, name, json!({"command": "scale", "consumers": 0}));
        apply(&weir, name, json!({"command": "clear"}));
        let replay = json!({"command": "replay", "service": name, "filter": {"state": "parked"}});
        setup.send("overrides", replay);
        wait_until("the replayed record", || worker.written(name) == "no JSON\n");
    }

    let failed = weir.expect_service(&strict, json!({"status": "down"}));
    let problem = failed["instances"][0]["problem"].as_str().unwrap();
    assert!(problem.starts_with("task 0 is FAILED: org.apache.kafka.connect.errors."), "{problem}");
    assert!(!problem.contains("\tat ") && !failed.to_string().contains(PASSWORD));
    RawRecord::text(r#""next""#).send(&strict, 0);
    let group = format!("connect-{strict}");
    let skip =
        json!({"command": "skip", "group": group, "topic": strict, "partition": 0, "offset": 1});
    setup.send("overrides", skip);
    wait_until("the next record", || worker.written(&strict) == "first\nnext\n");

    worker.change(Method::DELETE, &format!("/{strict}"), None);
    weir.expect_service(&strict, json!({"status": "idle"}));
}
