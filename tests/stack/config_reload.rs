//! Tests of changing the configuration of a running Weir. All nodes follow the *configuration in
//! force*, which is stored on the config topic and can differ from a node's own file.

use std::time::Duration;

use nix::sys::signal::Signal;
use rdkafka::producer::FutureRecord;
use serde_json::json;

use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::volume::Volume;
use weir_testkit::weir::{Setup, Weir, backtest};

/// Returns a rule that pauses `orders` as long as it is up.
fn rule(name: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nservice = 'orders'\nwhen = 'alive'\naction = 'pause'\n")
}

fn register(setup: &Setup) {
    let registration =
        json!({"service": "orders", "instance": "a", "heartbeatIntervalMs": 600_000});
    setup.send("registrations", registration);
    setup.send("heartbeats", json!({"service": "orders", "instance": "a"}));
}

#[test]
fn sighup_loads_new_rules_and_a_bad_file_keeps_the_old_ones() {
    let setup = Setup::new().config("");
    let weir = setup.start();
    register(&setup);
    weir.reload(&rule("first"));
    let in_force = json!({"paused": true, "rules": [{"name": "first", "state": "firing"}]});
    weir.expect_service("orders", in_force.clone());

    weir.reload(&rule("second").replace("alive", "alvie"));
    weir.expect_log("the old configuration stays in force");
    assert!(weir.log().contains("line 4"));
    weir.expect_metric("weir_config_reload_failed 1");
    weir.wait_for_watermark(Duration::from_millis(500));
    weir.expect_service("orders", in_force);
    expect_output(|| weir.cli_line("status"), 0, &["its changes are not in force", "line 4"]);

    weir.reload("");
    weir.expect_service("orders", json!({"paused": false, "rules": []}));
    weir.expect_metric("weir_config_reload_failed 0");
}

#[test]
fn a_takeover_by_a_node_with_another_file_changes_nothing_and_is_logged() {
    let setup = Setup::new();
    let old = setup.clone().config(&rule("old")).start();
    let mut new = setup.clone().config(&rule("new")).start();
    register(&setup);
    let in_force = json!({"paused": true, "rules": [{"name": "new", "state": "firing"}]});
    old.expect_service("orders", in_force.clone());
    old.expect_log("configuration differs from the journaled one");

    assert!(new.terminate().success());
    // This gauge is 1 on a node that runs the rules and is in touch with Kafka.
    old.expect_metric("weir_fleet_current 1");
    old.wait_for_watermark(Duration::from_secs(1));
    old.expect_service("orders", in_force);
    old.expect_metric("weir_config_differs 1");
    // Each change of the configuration in force is one `configure` decision: `old`, then `new`.
    assert_eq!(setup.tail("decisions").count(json!({"command": "configure"})), 2);
}

#[test]
fn a_node_that_restarts_with_an_older_file_brings_it_back_only_on_sighup_or_when_it_is_alone() {
    let setup = Setup::new();
    let mut stale = setup.clone().config("fleet.grace = '9s'").start();
    let mut current = setup.clone().config(&rule("new")).start();
    register(&setup);
    let paused = json!({"paused": true, "rules": [{"name": "new", "state": "firing"}]});
    current.expect_service("orders", paused.clone());
    let mut decisions = setup.tail("decisions");

    assert!(stale.terminate().success());
    stale.restart();
    // A node with an older file waits 5 s for a node that has the configuration in force, before it
    // rolls that back. This wait is longer.
    current.wait_for_watermark(Duration::from_secs(7));
    assert_eq!(decisions.count(json!({"command": "configure"})), 2);
    assert_eq!(decisions.count(json!({"command": "resume"})), 0);
    stale.expect_log("superseded configuration");
    stale.expect_metric("weir_config_differs 1");

    stale.reload("fleet.grace = '9s'");
    stale.expect_service("orders", json!({"paused": false, "rules": []}));
    stale.expect_metric("weir_config_differs 0");

    // This is a deliberate rollback: every node stops, and one starts with the earlier file.
    assert!(current.terminate().success() && stale.terminate().success());
    current.restart();
    current.expect_service("orders", json!({"rules": [{"name": "new"}]}));
    assert_eq!(decisions.count(json!({"command": "configure"})), 4);
}

/// Starts a node whose config file is in a volume like a ConfigMap's.
fn start_on_volume(setup: &Setup, config: &str) -> (Weir, Volume) {
    let volume = Volume::new("weir.toml", config);
    (setup.clone().args(&["--config", volume.file().to_str().unwrap()]).start(), volume)
}

#[test]
fn a_changed_file_needs_no_signal_and_an_empty_one_lifts_no_pause() {
    let setup = Setup::new();
    let (weir, volume) = start_on_volume(&setup, &rule("first"));
    register(&setup);
    weir.expect_service("orders", json!({"paused": true}));

    volume.update("");
    weir.expect_metric("weir_config_reload_failed 1");
    volume.update(&rule("second"));
    weir.expect_service("orders", json!({"paused": true, "rules": [{"name": "second"}]}));
    weir.expect_metric("weir_config_reload_failed 0");
    assert_eq!(weir.log().matches("the old configuration stays in force").count(), 1);
    assert_eq!(setup.tail("config").all().len(), 2);
}

#[test]
fn a_node_that_sees_a_change_late_undoes_nothing_but_a_rollback_on_all_nodes_counts() {
    let setup = Setup::new();
    let (early, early_volume) = start_on_volume(&setup, &rule("first"));
    let (late, late_volume) = start_on_volume(&setup, &rule("first"));
    register(&setup);
    for name in ["second", "third"] {
        early_volume.update(&rule(name));
        early.signal(Signal::SIGHUP);
        late.expect_service("orders", json!({"rules": [{"name": name}]}));
    }

    late_volume.update(&rule("second"));
    late.expect_log("superseded configuration");
    late.wait_for_watermark(Duration::from_secs(1));
    assert_eq!(setup.tail("config").all().len(), 3);

    early_volume.update(&rule("second"));
    late.expect_service("orders", json!({"paused": true, "rules": [{"name": "second"}]}));
    early.expect_metric("weir_config_differs 0");
    late.expect_metric("weir_config_differs 0");
}

/// Writes a configuration with one rule, as a later version of Weir might.
fn put_rule_in_force(setup: &Setup, rule: serde_json::Value) {
    let record = json!({"v": 2, "data": {"rules": [rule]}}).to_string();
    let topic = setup.topic("config");
    let record = FutureRecord::to(&topic).key(&b"settings"[..]).payload(record.as_bytes());
    setup.sender().send_all([record]);
}

#[test]
fn a_key_from_a_later_version_is_ignored_and_stays_in_the_stored_settings() {
    let setup = Setup::new();
    let mut weir = setup.start();
    register(&setup);
    let later = json!({"name": "later", "service": "orders", "when": "alive", "action": "pause",
                       "from_later": 7});
    put_rule_in_force(&setup, later);
    let in_force = json!({"paused": true, "rules": [{"name": "later", "state": "firing"}]});
    weir.expect_service("orders", in_force);
    setup.tail("state").expect(json!({"data": {"rules": [{"from_later": 7}]}}));

    assert!(weir.terminate().success());
    weir.restart();
    weir.expect_service("orders", json!({"paused": true, "rules": [{"name": "later"}]}));
    assert_eq!(setup.tail("rejected").count(json!({})), 0);
}

#[test]
fn a_node_that_cannot_read_the_configuration_in_force_stops_and_never_uses_the_defaults() {
    let setup = Setup::new();
    let mut running = setup.clone().config(&rule("first")).start();
    register(&setup);
    running.expect_service("orders", json!({"paused": true}));

    // This version of Weir knows no action `hover`.
    let later = json!({"name": "later", "service": "orders", "when": "alive", "action": "hover"});
    put_rule_in_force(&setup, later);
    let expect_refusal = |weir: &mut Weir| {
        assert_eq!(weir.exit().code(), Some(1));
        weir.expect_log("cannot read the configuration in force");
        weir.expect_log("hover");
    };
    expect_refusal(&mut running);
    expect_refusal(&mut setup.spawn());
    assert_eq!(setup.tail("decisions").count(json!({"command": "resume"})), 0);
    // The record still waits for a node that can read it.
    assert_eq!(setup.tail("rejected").count(json!({})), 0);

    let replacing = setup.clone().config(&rule("second")).start();
    replacing.expect_service("orders", json!({"paused": true, "rules": [{"name": "second"}]}));
}

#[test]
fn a_schedule_acts_at_once_and_a_new_rule_for_all_waits_for_confirmation() {
    // These windows overlap, so one is always open.
    let schedule = "[[schedule]]\nname = 'patching'\ncron = '* * * * *'\nzone = 'Asia/Kathmandu'
        for = '1h'\nservice = 's0'\naction = 'pause'\n";
    let setup = Setup::new().config(schedule);
    let weir = setup.start();
    for service in (0..8).map(|number| format!("s{number}")) {
        let beat = json!({"service": service, "instance": "a", "heartbeatIntervalMs": 600_000,
                          "queues": [{"name": "q"}]});
        setup.send("heartbeats", beat);
    }
    (0..8).for_each(|it| drop(weir.expect_service(&format!("s{it}"), json!({"status": "up"}))));
    let scheduled = json!({"queues": [{"paused": true, "source": "schedule:patching"}],
                           "schedules": [{"state": "open"}]});
    weir.expect_service("s0", scheduled);
    let explained = ["paused by schedule patching", "this window closes at", "disable-rule"];
    expect_output(|| weir.cli_line("explain s0"), 0, &explained);

    let with_rule = format!("{schedule}{}", rule("all").replace("orders", "*"));
    weir.reload(&with_rule);
    weir.expect_service("s1", json!({"paused": false, "rules": [{"state": "unconfirmed"}]}));
    weir.expect("/api/v1/status", json!({"unconfirmedRules": [{"rule": "all"}]}));
    let status = ["would pause 8 of 8", "weir confirm-rule all", "* * * * * in Asia/Kathmandu"];
    expect_output(|| weir.cli_line("status"), 0, &status);
    assert_output(&weir.cli_line("confirm-rule al"), 3, &[]);
    assert_output(&weir.cli_line("confirm-rule all"), 0, &["confirm-rule"]);
    weir.expect_service("s1", json!({"paused": true, "rules": [{"state": "firing"}]}));

    let elsewhere = schedule.replace("s0", "s1");
    assert_output(&backtest(&setup, &["--service", "s1"], &elsewhere), 0, &["schedule patching"]);
}
