//! Tests Weir on Kafka with TLS, SCRAM and the ACLs of docs/reference/access.md, and on Redis with
//! TLS and a password.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use serde_json::json;
use weir::client::{Client, Failure, Queue};

use weir_testkit::command::assert_output;
use weir_testkit::files::{path_of, temp_file};
use weir_testkit::groups::{commit, non_member};
use weir_testkit::json::includes;
use weir_testkit::kafka::block_on;
use weir_testkit::secured::Secured;
use weir_testkit::wait_until;
use weir_testkit::weir::{Setup, Weir, program};

/// Parses the manual's table of ACLs into users, resource types, resource names and operations.
fn documented_acls() -> Vec<[String; 4]> {
    let (_, section) =
        include_str!("../../docs/reference/access.md").split_once("## Kafka ACLs").unwrap();
    let constant =
        |words: &str| words.replace("Configs", "_CONFIGS").replace(' ', "_").to_uppercase();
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

/// Returns the `-X` flags with which Weir or kcat logs in as `user`.
fn flags(kafka: &Secured, user: &str) -> Vec<String> {
    kafka.login(user).map(|(key, value)| format!("-X{key}={value}")).into()
}

fn kcat(brokers: &str, args: &[String], input: &str) -> Output {
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", brokers]).args(args).stdin(Stdio::piped());
    let mut kcat = kcat.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    kcat.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    kcat.wait_with_output().unwrap()
}

fn setup(kafka: &Secured, user: &str, prefix: &str, redis_password: &str) -> Setup {
    let mut setup = Setup::new().brokers(kafka.brokers.clone());
    setup.prefix = prefix.into();
    let setup = setup.secured_redis(kafka.redis_url(redis_password), &kafka.ca_file);
    setup.args(&Vec::from_iter(flags(kafka, user).iter().map(String::as_str)))
}

/// Waits for a log line that contains all of `parts`. It also asserts that the log does not show
/// `hunter2`, the wrong password that these tests use.
#[track_caller]
fn expect_line(weir: &Weir, parts: &[&str]) {
    wait_until(&format!("a line with {parts:?}"), || {
        weir.log().lines().any(|line| parts.iter().all(|part| line.contains(part)))
    });
    assert!(!weir.log().contains("hunter2"));
}

/// Both halves are one test because they share a broker, which is slow to start.
#[test]
fn the_documented_rights_suffice_and_a_wrong_credential_or_a_missing_right_is_named() {
    let (kafka, acls) = (Secured::start(), documented_acls());
    std::thread::scope(|threads| {
        threads.spawn(|| the_log_names_what_is_wrong(&kafka, &acls));
        all_parties_work_under(&kafka, &acls);
    });
}

#[test]
fn by_default_weir_watches_the_groups_that_it_may_describe_and_leaves_the_others_alone() {
    let kafka = Secured::start();
    let own = documented_acls().into_iter().filter(|acl| acl[0] == "weir" && acl[2] == "weir.*");
    // Describe on the cluster, which librdkafka calls BROKER, makes Kafka list every group.
    let describe = [("BROKER", "kafka-cluster"), ("GROUP", "seen"), ("TOPIC", "work")]
        .map(|(resource, name)| ["weir", resource, name, "DESCRIBE"].map(String::from));
    kafka.allow(&Vec::from_iter(own.chain(describe)));
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &kafka.admin);
    let admin: AdminClient<DefaultClientContext> = config.create().unwrap();
    let topic = NewTopic::new("work", 1, TopicReplication::Fixed(1));
    block_on(admin.create_topics(&[topic], &AdminOptions::new())).unwrap();
    for group in ["seen", "hidden", "console-consumer-1"] {
        commit(&non_member(&config, group), "work", &[0]);
    }

    let weir = setup(&kafka, "weir", "weir", "weir-pw").env("WEIR_DEFAULT_GROUPS", "*").start();
    weir.expect("/api/v1/groups/seen", json!({"status": "ok"}));
    weir.wait_for_watermark(std::time::Duration::from_secs(7));
    assert_eq!(weir.get("/api/v1/groups").json().as_array().unwrap().len(), 1);
    let log = weir.log();
    assert!(log.matches("hidden").count() == 1 && !log.contains("uthorization"), "{log}");
    let sign_in = ["-X sasl.mechanism=SCRAM-SHA-512", "-X sasl.password=\"$KAFKA_PASSWORD\""];
    assert!(!assert_output(&weir.cli(&["status"]), 0, &sign_in).contains("weir-pw"));

    for (id, missing) in [("first", "the group"), ("second", "the topic work")] {
        weir.post(
            "overrides",
            json!({"command": "seek", "group": "seen", "to": "latest", "id": id}),
        );
        let detail = format!("Weir needs the right to Read {missing}; nothing was moved");
        weir.expect(&format!("/api/v1/override?id={id}"), json!({"detail": detail}));
        kafka.allow(&[["weir", "GROUP", "seen", "READ"].map(String::from)]);
    }
}

fn the_log_names_what_is_wrong(kafka: &Secured, acls: &[[String; 4]]) {
    let novice = setup(kafka, "novice", "novice", "hunter2");
    // `probe` makes librdkafka use the system's CA certificates, which lack the test's own.
    for (property, cause) in [
        ("-Xsasl.password=hunter2", "Authentication failed"),
        ("-Xssl.ca.location=probe", "certificate verify failed"),
    ] {
        expect_line(&novice.clone().args(&[property]).spawn(), &["cannot use Kafka", cause]);
    }
    let grant = |resource: &str| {
        let own = acls.iter().filter(|acl| acl[1] == resource && acl[2] == "weir.*");
        let own = own.map(|acl| ["novice", resource, "novice.*", &acl[3]].map(String::from));
        kafka.allow(&Vec::from_iter(own));
    };
    let weir = novice.spawn();
    expect_line(&weir, &["cannot create topic novice.", "authorization failed"]);
    grant("TOPIC");
    expect_line(&weir, &["cannot join the group novice.", "authorization failed"]);
    grant("GROUP");
    expect_line(&weir, &["cannot take the transactional id novice.", "uthorization failed"]);
    grant("TRANSACTIONAL_ID");
    // This gauge is 1 while Weir is in touch with Kafka.
    weir.expect_metric("weir_fleet_current 1");
    expect_line(&weir, &["cannot use Redis", "WRONGPASS"]);
}

fn all_parties_work_under(kafka: &Secured, acls: &[[String; 4]]) {
    let flags = |user| flags(kafka, user);
    let login = flags("weir");
    let login = Vec::from_iter(login.iter().map(String::as_str));
    let run_doctor = |more: &[&str]| {
        let mut doctor = program(&["doctor", "--prefix", "weir", "--brokers", &kafka.brokers]);
        doctor.args(["--redis-url", &kafka.redis_url("weir-pw")]).args(more);
        doctor.env("SSL_CERT_FILE", &kafka.ca_file).output().unwrap()
    };
    assert_output(&run_doctor(&[]), 1, &["security.protocol"]);
    let wrong = run_doctor(&[&login[..], &["-Xsasl.password=hunter2"]].concat());
    assert!(!assert_output(&wrong, 1, &["correct sasl.mechanism"]).contains("hunter2"));
    let topics = "User:weir --operation Read --operation Write --operation DescribeConfigs --topic weir. --resource-pattern-type prefixed";
    assert_output(
        &run_doctor(&login),
        1,
        &[topics, "--operation Read --group weir. ", "skipped  topics"],
    );
    // These rights are granted later, to see first that `weir doctor` misses them.
    let is_later =
        |acl: &&[String; 4]| acl[3] == "CREATE" || acl[0] == "weir" && acl[2] == "orders";
    kafka.allow(acls.iter().filter(|acl| !is_later(acl)));
    assert_output(&run_doctor(&login), 1, &["--operation Create --topic weir. "]);
    kafka.allow(acls.iter().filter(|acl| acl[3] == "CREATE"));
    assert_output(&run_doctor(&login), 0, &["weir run may create them"]);

    // `kafka.admin` is a plaintext listener that grants every right.
    let admin: AdminClient<DefaultClientContext> =
        ClientConfig::new().set("bootstrap.servers", &kafka.admin).create().unwrap();
    let new =
        ["orders.new", "orders.new-dlt"].map(|it| NewTopic::new(it, 1, TopicReplication::Fixed(1)));
    block_on(admin.create_topics(&new, &AdminOptions::new())).unwrap();
    let config = "[[dead_letters.source]]\ntopic = 'orders.new-dlt'\nservice = 'orders'\n\
                  origin_topic = 'orders.new'\n[metrics]\nwindow = '1s'\ngrace = '1s'";
    let weir = setup(kafka, "weir", "weir", "weir-pw").config(config).start();

    let tokio = tokio::runtime::Runtime::new().unwrap();
    let service = Client::builder("orders").brokers(&kafka.brokers).prefix("weir");
    let service = kafka
        .login("service")
        .into_iter()
        .fold(service, |all, (key, value)| all.property(key, value));
    let (outcome_sender, outcomes) = std::sync::mpsc::channel();
    let service = service
        .queue(Queue::new("new", ["orders.new"], async |_| Ok(())).group("orders"))
        .on_retry(async |_| Ok(()))
        .on_outcome(async move |outcome| {
            outcome_sender.send(json!(outcome)).ok();
            Ok(())
        });
    let service = tokio.block_on(service.start()).unwrap();
    weir.expect_service("orders", json!({"status": "up"}));
    assert_output(
        &run_doctor(&login),
        0,
        &["warning  permissions  Weir lacks Describe on the group orders"],
    );
    kafka.allow(acls.iter().filter(is_later));
    assert!(!assert_output(&run_doctor(&login), 0, &["all that Weir needs"]).contains("fix:"));

    let words = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
    // Debian 12's kcat is too old for SCRAM, as docs/reference/access.md says.
    let as_user = |user, line, input| {
        let args = [flags(user), words("-Xsasl.mechanism=PLAIN"), words(line)].concat();
        kcat(&kafka.brokers, &args, input)
    };
    assert_output(&kcat(&kafka.admin, &words("-P -t orders.new-dlt"), "adopted\n"), 0, &[]);
    weir.expect("/api/v1/letters", json!({"letters": [{"state": "parked"}]}));
    assert_output(&weir.cli(&["letters", "replay", "orders", "--all", "--to-topic"]), 0, &[]);
    weir.expect("/api/v1/groups/orders", json!({"partitions": [{"committed": 1, "lag": 0}]}));
    tokio.block_on(service.failed_payload("p", &1, Failure::status(503, "busy")).send()).unwrap();
    let succeeded = json!({"id": "p", "outcome": "succeeded"});
    wait_until("the outcome", || outcomes.try_recv().is_ok_and(|one| includes(&one, &succeeded)));
    service.timer("Order.Ackn").finish();
    weir.expect("/api/v1/metrics", json!({"metrics": [{"count": 1}]}));

    let seek = json!({"command": "seek", "group": "orders", "to": "earliest", "id": "back"});
    weir.post("overrides", seek);
    weir.expect("/api/v1/override?id=back", json!({"state": "applied"}));

    let pause = r#"{"command":"pause","service":"orders","id":"by-kcat"}"#;
    assert_output(&as_user("service", "-P -t weir.overrides", pause), 1, &["authorization failed"]);
    assert_output(&as_user("operator", "-P -t weir.overrides", pause), 0, &[]);
    weir.expect("/api/v1/override?id=by-kcat", json!({"state": "applied"}));
    assert_output(&as_user("operator", "-C -e -t weir.decisions", ""), 0, &["by-kcat"]);
    assert_output(&as_user("operator", "-C -e -t weir.rejected", ""), 0, &[]);
    let file = temp_file(config);
    for line in
        [vec!["metrics", "trace", "--user", "u"], vec!["backtest", "--config", path_of(&file)]]
    {
        let mut command = program(&line);
        command.args(["--brokers", &kafka.brokers, "--prefix", "weir"]).args(flags("operator"));
        assert_output(&command.output().unwrap(), 0, &[]);
    }
    // Weir may have tried to measure lag while the right on `orders`, the only watched group, was
    // withheld.
    let log = weir.log();
    let after_grant = log.split_once("lag is measured again").map_or("", |(_, after)| after);
    let others = log.lines().filter(|line| !line.contains("cannot measure lag"));
    let mut lines = others.chain(after_grant.lines());
    assert!(!lines.any(|line| line.to_lowercase().contains("authorization")), "{log}");
    tokio.block_on(service.shutdown());
}
