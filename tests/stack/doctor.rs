//! `weir doctor`, and the Kafka ACLs of the manual on a broker that enforces them.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use serde_json::{Value, json};
use weir::client::{Client, Failure, Queue};

use crate::access::{path, saved};
use crate::harness::{Setup, program};
use crate::support::avro::registry_url;
use crate::support::kafka::{admin, block_on, create_topic, holds};
use crate::support::process::{free_port, redis_server};
use crate::support::redis::Redis;
use crate::support::secured::Secured;
use crate::support::{PATIENCE, unique, wait_until};
use crate::trying::says;

fn doctor(prefix: &str, args: &[&str]) -> Output {
    program(&["doctor", "--prefix", prefix]).args(args).output().unwrap()
}

/// The first line of one check.
fn finding(check: &str, args: &[&str]) -> Value {
    let output = doctor(&unique("doctor"), &[args, &["--json"]].concat());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["ok"], output.status.success());
    report["checks"].as_array().unwrap().iter().find(|one| one["check"] == check).unwrap().clone()
}

#[track_caller]
fn assert_finds(check: &str, args: &[&str], status: &str, phrase: &str) {
    let found = finding(check, args);
    assert!(found["status"] == status && found.to_string().contains(phrase), "{found}");
}

#[test]
fn on_a_sound_stack_it_finds_nothing_and_changes_nothing() {
    let redis = Redis::single();
    let (setup, url) = (Setup::new(), format!("redis://127.0.0.1:{}", redis.ports[0]));
    let config =
        saved(format!("[schema_registry]\nurl = '{}'\noutputs = ['decisions']", registry_url()));
    let args = ["--redis-url", &url, "--config", path(&config)];
    let lines =
        ["ok       broker", "are missing; weir run may", "ok       redis", "ok       registry"];
    says(&doctor(&setup.prefix, &args), 0, &lines);

    let admin = admin();
    let topics = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
    assert!(!topics.topics().iter().any(|topic| topic.name().starts_with(&setup.prefix)));
    let groups = admin.inner().fetch_group_list(None, PATIENCE).unwrap();
    assert!(!groups.groups().iter().any(|group| group.name().starts_with(&setup.prefix)));
    assert_eq!(redis.run(&["DBSIZE"]), "0");
    let subjects =
        Command::new("curl").args(["-fsS", &format!("{}/subjects", registry_url())]).output();
    assert!(!says(&subjects.unwrap(), 0, &["["]).contains(&setup.prefix));

    let _weir = setup.start();
    says(&doctor(&setup.prefix, &args), 0, &["exist, with fit settings", "ok       permissions"]);
}

#[test]
fn it_names_each_fault_of_kafka_the_registry_and_the_config_with_its_cure() {
    let prefix = unique("doctor");
    create_topic(&format!("{prefix}.state"), 3, &[("cleanup.policy", "delete")]);
    let cure = format!(
        "mend: kafka-configs.sh --alter --topic {prefix}.state --add-config cleanup.policy=compact"
    );
    says(&doctor(&prefix, &[]), 1, &["failed   topics", &cure]);
    let nowhere = format!("127.0.0.1:{}", free_port());
    let (registry, redis) =
        (format!("http://u:hunter2@{nowhere}"), format!("redis://:hunter2@{nowhere}"));
    let away = ["--brokers", &nowhere, "--registry-url", &registry, "--redis-url", &redis];
    let cures =
        ["start Kafka", "skipped  topics", "start Redis", "correct --registry-url", "3 faults"];
    assert!(!says(&doctor(&prefix, &away), 1, &cures).contains("hunter2"));

    let astray = format!("{}/wrong", registry_url());
    assert_finds("registry", &["--registry-url", &astray], "failed", "check the path");
    for (toml, check, status, phrase) in [
        ("topics.replication = 3", "topics", "failed", "set topics.replication to 1 at most"),
        ("\nborkers = 1", "config", "failed", "line 2"),
        (
            "[[dead_letters.source]]\ntopic = 'no-such'\nservice = 's'",
            "permissions",
            "warning",
            "no-such",
        ),
        ("listen = '0.0.0.0:1'", "access", "failed", "beyond loopback"),
    ] {
        assert_finds(check, &["--config", path(&saved(toml))], status, phrase);
    }
    let open = ["--listen", "0.0.0.0:1", "--allow-unauthenticated"];
    assert_finds("access", &open, "warning", "is an operator");
}

#[test]
fn it_names_each_fault_of_redis_with_its_cure() {
    let master = free_port().to_string();
    let cases: [(&[&str], _, _); 5] = [
        (&["--requirepass", "x"], "failed", "the right user and password"),
        (&["--replicaof", "127.0.0.1", &master], "failed", "it is a replica"),
        (&["--user", "default", "on", "nopass", "~other:*", "+@all"], "failed", "ACL SETUSER"),
        (&["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"], "warning", "noeviction"),
        (&["--maxmemory", "1"], "failed", "raise its maxmemory"),
    ];
    for (options, status, phrase) in cases {
        let port = free_port();
        let _server = redis_server(port, options);
        assert_finds(
            "redis",
            &["--redis-url", &format!("redis://127.0.0.1:{port}")],
            status,
            phrase,
        );
    }
}

/// The table in the manual, as a user, a kind of resource, its name and one operation.
fn documented_acls() -> Vec<[String; 4]> {
    let (_, section) = include_str!("../../docs/access.md").split_once("## Kafka ACLs").unwrap();
    let constant = |words: &str| {
        words.replace("DescribeConfigs", "DESCRIBE_CONFIGS").replace(' ', "_").to_uppercase()
    };
    let mut all = Vec::new();
    for row in section.lines().filter(|line| line.starts_with("| `")) {
        let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim().replace('`', "")));
        let [_, user, operations, resource, names, ..] = &cells[..] else { panic!("{row}") };
        for name in names.split(", ") {
            let acl =
                |operation| [user.clone(), constant(resource), name.into(), constant(operation)];
            all.extend(operations.split(", ").map(acl));
        }
    }
    all
}

fn flags(user: &str) -> Vec<String> {
    Secured::login(user).map(|(key, value)| format!("-X{key}={value}")).into()
}

fn kcat(brokers: &str, args: &[String], input: &str) -> Output {
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", brokers]).args(args).stdin(Stdio::piped());
    let mut kcat = kcat.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    kcat.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    kcat.wait_with_output().unwrap()
}

#[test]
fn the_documented_acls_suffice_for_weir_a_service_and_an_operator_and_it_names_those_that_lack() {
    let (kafka, redis, acls) = (Secured::start(), Redis::single(), documented_acls());
    let login = flags("weir");
    let login = Vec::from_iter(login.iter().map(String::as_str));
    let redis_url = format!("redis://127.0.0.1:{}", redis.ports[0]);
    let examine = |more: &[&str]| {
        doctor("weir", &[&["--brokers", &kafka.brokers, "--redis-url", &redis_url], more].concat())
    };
    says(&examine(&[]), 1, &["security.protocol"]);
    let wrong = examine(&[&login[..], &["-Xsasl.password=hunter2"]].concat());
    assert!(!says(&wrong, 1, &["correct sasl.mechanism"]).contains("hunter2"));
    let topics = "User:weir --operation Read --operation Write --operation DescribeConfigs --topic weir. --resource-pattern-type prefixed";
    says(&examine(&login), 1, &[topics, "--operation Read --group weir. ", "skipped  topics"]);
    let is_later =
        |acl: &&[String; 4]| acl[3] == "CREATE" || acl[0] == "weir" && acl[2] == "orders";
    kafka.allow(acls.iter().filter(|acl| !is_later(acl)));
    says(&examine(&login), 1, &["--operation Create --topic weir. "]);
    kafka.allow(acls.iter().filter(|acl| acl[3] == "CREATE"));
    says(&examine(&login), 0, &["weir run may create them"]);

    let admin: AdminClient<DefaultClientContext> =
        ClientConfig::new().set("bootstrap.servers", &kafka.admin).create().unwrap();
    let new =
        ["orders.new", "orders.new-dlt"].map(|it| NewTopic::new(it, 1, TopicReplication::Fixed(1)));
    block_on(admin.create_topics(&new, &AdminOptions::new())).unwrap();
    let config = "[[dead_letters.source]]\ntopic = 'orders.new-dlt'\nservice = 'orders'\n\
                  origin_topic = 'orders.new'\n[metrics]\nwindow = '1s'\ngrace = '1s'";
    let mut setup = Setup::new().brokers(kafka.brokers.clone()).redis_port(redis.ports[0]);
    setup.prefix = "weir".into();
    let weir = setup.config(config).args(&login).start();

    let tokio = tokio::runtime::Runtime::new().unwrap();
    let service = Client::builder("orders").brokers(&kafka.brokers).prefix("weir");
    let service = Secured::login("service")
        .into_iter()
        .fold(service, |all, (key, value)| all.property(key, value));
    let (told, outcomes) = std::sync::mpsc::channel();
    let service = service
        .queue(Queue::new("new", ["orders.new"], async |_| Ok(())).group("orders"))
        .on_retry(async |_| Ok(()))
        .on_outcome(async move |outcome| {
            told.send(json!(outcome)).ok();
            Ok(())
        });
    let service = tokio.block_on(service.start()).unwrap();
    weir.expect_service("orders", json!({"status": "up"}));
    says(&examine(&login), 0, &["warning  permissions  Weir lacks Describe on the group orders"]);
    kafka.allow(acls.iter().filter(is_later));
    assert!(!says(&examine(&login), 0, &["all that Weir needs"]).contains("mend:"));

    let words = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
    let as_user =
        |user, line, input| kcat(&kafka.brokers, &[flags(user), words(line)].concat(), input);
    says(&kcat(&kafka.admin, &words("-P -t orders.new-dlt"), "adopted\n"), 0, &[]);
    weir.expect("/api/v1/letters", json!({"letters": [{"state": "parked"}]}));
    says(&weir.cli(&["letters", "replay", "orders", "--all"]), 0, &[]);
    weir.expect("/api/v1/groups/orders", json!({"partitions": [{"committed": 1, "lag": 0}]}));
    tokio.block_on(service.failed_payload("p", &1, Failure::status(503, "busy")).send()).unwrap();
    let succeeded = json!({"id": "p", "outcome": "succeeded"});
    wait_until("the outcome", || outcomes.try_recv().is_ok_and(|one| holds(&one, &succeeded)));
    service.timer("Order.Ackn").finish();
    weir.expect("/api/v1/metrics", json!({"metrics": [{"count": 1}]}));

    let pause = r#"{"command":"pause","service":"orders","id":"by-kcat"}"#;
    says(&as_user("service", "-P -t weir.overrides", pause), 1, &["authorization failed"]);
    says(&as_user("operator", "-P -t weir.overrides", pause), 0, &[]);
    weir.expect("/api/v1/override?id=by-kcat", json!({"state": "applied"}));
    says(&as_user("operator", "-C -e -t weir.decisions", ""), 0, &["by-kcat"]);
    says(&as_user("operator", "-C -e -t weir.rejected", ""), 0, &[]);
    let file = saved(config);
    for line in [vec!["metrics", "trace", "--user", "u"], vec!["backtest", "--config", path(&file)]]
    {
        let mut command = program(&line);
        command.args(["--brokers", &kafka.brokers, "--prefix", "weir"]).args(flags("operator"));
        says(&command.output().unwrap(), 0, &[]);
    }
    assert!(!weir.log().to_lowercase().contains("authorization"), "{}", weir.log());
    tokio.block_on(service.shutdown());
}
