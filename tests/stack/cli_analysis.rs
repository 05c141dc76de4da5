//! Tests of `weir check`, `weir explain` and `weir backtest`.
//!
//! A *backtest* replays the *journal*, the topic in which Weir records its inputs, under another
//! config file and compares the decisions. The *watermark* is the broker time up to which Weir has
//! read every input.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::json::includes;
use weir_testkit::kafka::{admin, brokers, create_topic};
use weir_testkit::weir::{Setup, Weir, backtest, run_with_file};
use weir_testkit::{TIMEOUT, now_ms};

/// Returns a rule that pauses the queue `q` of `orders` while the gauge `errors` is above `limit`.
fn errors_above(limit: u32) -> String {
    format!(
        "[[rule]]\nname = 'errors'\nservice = 'orders'\nqueue = 'q'\n\
         when = 'gauges.errors.sum > {limit}'\nhold = '0s'\naction = 'pause'\n"
    )
}

/// Reports `errors` for `orders`, and waits until the rules have seen it.
fn report(weir: &Weir, errors: u32) {
    let beat = json!({"service": "orders", "instance": "a", "heartbeatIntervalMs": 600_000,
                      "queues": [{"name": "q", "consumers": 2}], "gauges": {"errors": errors}});
    weir.setup.send("heartbeats", beat);
    weir.expect_service("orders", json!({"instances": [{"gauges": {"errors": errors}}]}));
    weir.wait_for_watermark(Duration::from_secs(1));
}

fn expect_paused(weir: &Weir, paused: bool) {
    weir.expect_service("orders", json!({"queues": [{"paused": paused}]}));
}

/// Backtests the config `toml`, and returns the decisions that differ from the recorded ones.
fn differences(setup: &Setup, args: &[&str], toml: &str) -> Value {
    let text = assert_output(&backtest(setup, &[args, &["--json"]].concat(), toml), 0, &[]);
    serde_json::from_str::<Value>(&text).unwrap()["differences"].take()
}

fn end_offsets(setup: &Setup) -> Vec<(String, i32, i64)> {
    let admin = admin();
    let metadata = admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
    let own = metadata.topics().iter().filter(|topic| topic.name().starts_with(&setup.topic("")));
    let partitions =
        own.flat_map(|topic| topic.partitions().iter().map(|one| (topic.name(), one.id())));
    let end = |(topic, partition): (&str, i32)| {
        let (_, end) = admin.inner().fetch_watermarks(topic, partition, TIMEOUT).unwrap();
        (topic.to_owned(), partition, end)
    };
    let mut ends: Vec<_> = partitions.map(end).collect();
    ends.sort();
    ends
}

#[test]
fn check_sums_up_a_good_file_and_gives_the_line_of_a_fault() {
    let example = include_str!("../../config/weir.toml");
    assert_output(
        &run_with_file(&["check", "--strict"], example),
        0,
        &["is valid: ", "0 warnings"],
    );
    assert_output(&run_with_file(&["check", "--config"], ""), 0, &["is valid: 0 rules"]);
    let wrong = errors_above(5).replace("gauges", "gouges");
    assert_output(&run_with_file(&["check"], &wrong), 1, &["line 5", "did you mean \"gauges\""]);
    assert_output(
        &run_with_file(&["check"], "redis_url = 'localhost'"),
        1,
        &["redis_url is not valid"],
    );
    assert_output(&run_with_file(&["check"], "prefix = 'a b'"), 1, &["cannot start a topic name"]);
    assert!(
        !assert_output(&run_with_file(&["check"], r#""\u001b[2J" = 1"#), 1, &["line 1"])
            .contains('\x1b')
    );
}

#[test]
fn check_warns_of_what_is_legal_and_probably_wrong() {
    let toml = r#"
        service = [{ name = "orders", queues = [{ name = "new" }, { name = "old", group = "g" }] }]
        autoscale = [{ service = "orders", queue = "olde" }]
        rule = [
          { name = "a", service = "orders", queue = "neww", when = "alive", action = "alert" },
          { name = "b", service = "ordres", when = "true", action = "alert" },
          { name = "c", service = "orders", queue = "new", when = "lag > 9", action = "pause" },
          { name = "d", service = "orders", queue = "old", when = "lag < 9", action = "pause" },
          { name = "e", service = "orders", queue = "old", when = "lag < 9", action = "pause" },
        ]"#;
    let warnings = [
        r#""a" names the queue "neww", which service "orders" does not list; the nearest is "new""#,
        r#""b" names the service "ordres": did you mean "orders"?"#,
        r#""b" reads no signal"#,
        r#""c" needs the lag of queue "new""#,
        r#""c" pauses on its own lag"#,
        r#""e" repeats rule "d""#,
        r#"the autoscaler of "orders" names the queue "olde""#,
        "7 warnings",
    ];
    assert_output(&run_with_file(&["check"], toml), 0, &warnings);
    assert_output(&run_with_file(&["check", "--strict"], toml), 1, &warnings);
}

/// Letters are dead letters. An adopted topic is another framework's dead-letter topic that Weir
/// reads, as a `dead_letters.source`.
#[test]
fn check_counts_and_lints_the_sections_on_letters_and_alarms() {
    let toml = r#"
        service = [{ name = "orders" }]
        rule = [{ name = "a", service = "orders", when = "letters.waiting > 9", action = "pause" }]
        dead_letters.source = [{ topic = "dlt", service = "ordres" }]
        [alarms]
        escalate_to = ["desk"]
        group = [{ name = "fire", receivers = ["north"] }]
        receiver = [
          { name = "north", url = "http://127.0.0.1:1/" },
          { name = "desk", url = "http://127.0.0.1:1/", secret = "whsec_c2VjcmV0" },
          { name = "spare", topic = "t" },
        ]"#;
    let phrases = [
        r#""a" pauses on its own letters"#,
        r#"the source "dlt" names the service "ordres""#,
        r#""north" has a url and no secret"#,
        r#""spare" is in no group"#,
        "1 dead-letter source, 3 receivers, 1 destination group; 4 warnings",
    ];
    assert_output(&run_with_file(&["check"], toml), 0, &phrases);
}

#[test]
fn explain_says_who_holds_a_queue_and_its_kcat_lines_undo_that() {
    let setup = Setup::new().config(&errors_above(5));
    let weir = setup.start();
    report(&weir, 7);
    expect_paused(&weir, true);
    let pause = json!({"command": "pause", "service": "orders", "queue": "q", "id": r"it's \n $HOME",
                       "by": "ana", "ttl": "1h", "reason": "a\u{1b}[2J\u{202e}b"});
    setup.send("overrides", pause);
    weir.expect_service("orders", json!({"queues": [{"source": "override"}]}));
    let args = ["explain", "orders", "--brokers", &brokers(), "--prefix", &setup.prefix];
    // `weir explain` prints kcat commands that send the overrides to undo what it describes.
    let run_first_kcat = |text: &str| {
        let line = text.lines().find(|line| line.contains("| kcat")).unwrap();
        assert!(Command::new("sh").args(["-c", line]).status().unwrap().success());
    };

    let phrases = [
        "orders is up: of 1 instance, 1 is alive and 1 ready.",
        "Queue q is to be paused by an override.",
        "sent by ana",
        "takes precedence over every rule",
        "Rule errors has been firing since",
        "gauges.errors.sum = 7",
        // A generation numbers a service's commands: 1 was the rule's, and 2 is the override's.
        "the last command (generation 2): a.",
    ];
    let text = expect_output(|| weir.cli(&args), 0, &phrases);
    assert!(!text.contains(['\x1b', '\u{202e}']));
    run_first_kcat(&text);
    weir.expect_service("orders", json!({"queues": [{"source": "rule:errors"}]}));
    run_first_kcat(&expect_output(
        || weir.cli(&args),
        0,
        &["Queue q is to be paused by rule errors."],
    ));
    expect_paused(&weir, false);

    // A freeze stops rules and autoscalers from changing anything, here in every service.
    setup.send("overrides", json!({"command": "freeze"}));
    weir.expect("/api/v1/status", json!({"overrides": [{}]}));
    expect_output(
        || weir.cli(&args),
        0,
        &["The whole fleet is frozen", "Queue q is forced to run."],
    );
    let answer: Value =
        serde_json::from_slice(&weir.cli(&["explain", "orders", "--json"]).stdout).unwrap();
    // `holds` says that the rule's condition is true.
    let undo = ["clear", "unfreeze", "disable-rule"].map(|it| json!({"override": {"command": it}}));
    assert!(
        includes(&answer, &json!({"undo": undo, "rules": [{"view": {"holds": true}}]})),
        "{answer}"
    );
    expect_output(|| weir.cli(&["explain", "ordres"]), 1, &["the nearest is \"orders\""]);
}

#[test]
fn a_backtest_agrees_with_the_decision_log_finds_what_a_threshold_changes_and_writes_nothing() {
    let setup = Setup::new().config(&errors_above(5));
    let mut weir = setup.start();
    for errors in [0, 7, 0, 20, 0] {
        report(&weir, errors);
        expect_paused(&weir, errors > 5);
    }
    assert!(weir.terminate().success());
    let ends = end_offsets(&setup);

    // Two notes warn that recorded lag ignores the new decisions, and that the journal is shorter
    // than the 6 h.
    let phrases =
        ["No difference", "were 4 decisions", "lag does not react", "does not reach back"];
    assert_output(&backtest(&setup, &["--since", "6h"], &errors_above(5)), 0, &phrases);

    let gone = |command, errors| {
        json!({"service": "orders", "queue": "q", "wouldBe": null,
               "was": {"command": command, "signals": {"gauges.errors.sum": errors}}})
    };
    let found = differences(&setup, &["--service", "orders"], &errors_above(10));
    assert!(includes(&found, &json!([gone("pause", 7), gone("resume", 0)])), "{found}");
    assert_output(
        &backtest(&setup, &[], &errors_above(10)),
        0,
        &["2 differences", "pause by rule errors"],
    );

    // Against no rules at all, every decision of the replay is a difference.
    let timeless = |decision: &Value| {
        let mut decision = decision.clone();
        decision["at"].take();
        decision
    };
    let replayed = differences(&setup, &[], "");
    let replayed: Vec<_> =
        replayed.as_array().unwrap().iter().map(|one| timeless(&one["was"])).collect();
    let mut log = setup.tail("decisions");
    // `changed` marks the decisions that changed what the service does.
    let recorded =
        log.all().iter().filter(|one| one["source"] == "rule:errors" && one["changed"] == true);
    assert_eq!(replayed, recorded.map(timeless).collect::<Vec<_>>());
    assert_eq!(replayed.len(), 4);

    let unrecorded = errors_above(5).replace("gauges.errors.sum", "metrics.Sale.count");
    assert_output(
        &backtest(&setup, &[], &unrecorded),
        0,
        &["Never recorded in the range: metrics.Sale.count"],
    );
    assert_output(
        &backtest(&setup, &["--service", "ordres"], ""),
        1,
        &["the nearest is \"orders\""],
    );
    assert_output(
        &backtest(&setup, &["--to", "2020-01-01T00:00:00Z"], ""),
        1,
        &["has no record from"],
    );
    assert!(!ends.is_empty());
    assert_eq!(end_offsets(&setup), ends);
}

#[test]
fn overrides_and_the_configuration_from_before_the_range_count_with_or_without_that_journal() {
    let setup = Setup::new().config(&errors_above(5));
    let weir = setup.start();
    report(&weir, 0);
    setup.send("overrides", json!({"command": "pause", "service": "orders"}));
    expect_paused(&weir, true);
    weir.wait_for_watermark(Duration::from_secs(2));
    let from = now_ms().to_string();
    report(&weir, 7);
    weir.expect_service("orders", json!({"rules": [{"state": "firing"}]}));

    // The override is older than the range. The rule's pause changes nothing only if the backtest
    // knows of it: from the journal, or from today's state if `--history` reads too little of that.
    // `--warm-up` limits only how long the rules run before the range, not how much is read.
    let expected = json!([{"was": {"command": "pause", "changed": false}, "wouldBe": null}]);
    for (flag, note) in [("--warm-up", "very beginning"), ("--history", "taken from today's state")]
    {
        let args = ["--from", &from, flag, "1s"];
        let found = differences(&setup, &args, "");
        assert!(includes(&found, &expected), "{found}");
        assert_output(&backtest(&setup, &args, &errors_above(5)), 0, &["No difference", note]);
    }
}

#[test]
fn dry_runs_and_autoscalers_are_shown_as_what_they_would_do() {
    let dry_rule = errors_above(5) + "dry_run = true\n";
    let setup = Setup::new();
    let work = setup.topic("work");
    create_topic(&work, 4, &[]);
    let listed = format!(
        "[[service]]\nname = 'orders'\nqueues = [{{ name = 'q', group = '{work}', topics = ['{work}'] }}]\n"
    );
    let autoscale = |queue: &str| {
        format!("[[autoscale]]\nservice = 'orders'\nqueue = '{queue}'\nmin = 3\nsettle = '1s'\n")
    };
    let in_force = format!("{listed}{dry_rule}{}dry_run = true\n", autoscale("q"));
    let setup = setup.config(&in_force);
    let weir = setup.start();
    report(&weir, 7);
    setup.tail("decisions").expect(json!({"source": "autoscale", "consumers": 3, "dryRun": true}));
    let shown = json!({"rules": [{"state": "firing"}], "queues": [{"autoscale": {"wanted": 3}}]});
    weir.expect_service("orders", shown);
    // A backtest goes by the journal's times, and may reach the same decision one report later.
    weir.wait_for_watermark(Duration::from_secs(1));

    expect_output(|| weir.cli(&["status"]), 0, &["autoscaler wants 3 (dry run)"]);
    expect_output(
        || weir.cli(&["status", "orders"]),
        0,
        // The autoscaler sets no `max`, so it has Weir's limit of 1000 consumers.
        &["firing (dry run)", "AUTOSCALER", "3 to 1000"],
    );
    let phrases = [
        "Rule errors (dry run) has been firing",
        "Its autoscaler wants 3 (dry run)",
        "partitions: 4",
    ];
    assert!(!expect_output(|| weir.cli(&["explain", "orders"]), 0, &phrases).contains("kcat"));

    assert_output(&backtest(&setup, &[], &in_force), 0, &["No difference"]);
    let rows = [
        "scale to 3 by the autoscaler (dry run)  scale to 3 by the autoscaler ",
        "pause by rule errors (dry run)",
    ];
    assert_output(&backtest(&setup, &[], &format!("{listed}{}", autoscale("q"))), 0, &rows);
    let groupless = listed.replace("}]", "}, { name = 'bare' }]") + &autoscale("bare");
    assert_output(
        &backtest(&setup, &[], &groupless),
        0,
        &["The autoscaler of orders, queue bare, was not tried"],
    );

    weir.reload(&format!("{listed}{}", autoscale("q")));
    weir.expect_service("orders", json!({"queues": [{"source": "autoscale"}]}));
    setup.send("overrides", json!({"command": "freeze"}));
    weir.expect_service("orders", json!({"queues": [{"autoscale": {"hold": "frozen"}}]}));
    let phrases =
        ["scaled to 3 by the autoscaler", "holds at 3 (frozen)", "To scale queue q to 4 for 30m"];
    expect_output(|| weir.cli(&["explain", "orders"]), 0, &phrases);
}
