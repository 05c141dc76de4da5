//! Changing the rules of a running Weir.

use std::time::Duration;

use serde_json::json;

use weir_testkit::weir::Setup;

/// A rule that pauses `orders` as long as it is up.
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
    weir.pass(Duration::from_millis(500));
    weir.expect_service("orders", in_force);

    weir.reload("");
    weir.expect_service("orders", json!({"paused": false, "rules": []}));
    weir.expect_metric("weir_config_reload_failed 0");
}

#[test]
fn a_takeover_by_a_copy_with_another_file_changes_nothing_and_it_says_so() {
    let setup = Setup::new();
    let old = setup.clone().config(&rule("old")).start();
    let mut new = setup.clone().config(&rule("new")).start();
    register(&setup);
    let in_force = json!({"paused": true, "rules": [{"name": "new", "state": "firing"}]});
    old.expect_service("orders", in_force.clone());
    old.expect_log("configuration differs from the journaled one");

    assert!(new.terminate().success());
    old.expect_metric("weir_fleet_current 1");
    old.pass(Duration::from_secs(1));
    old.expect_service("orders", in_force);
    old.expect_metric("weir_config_differs 1");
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
    // A node that finds no other one with the configuration in force waits 5 s.
    current.pass(Duration::from_secs(7));
    assert_eq!(decisions.count(json!({"command": "configure"})), 2);
    assert_eq!(decisions.count(json!({"command": "resume"})), 0);
    stale.expect_log("superseded configuration");
    stale.expect_metric("weir_config_differs 1");

    stale.reload("fleet.grace = '9s'");
    stale.expect_service("orders", json!({"paused": false, "rules": []}));
    stale.expect_metric("weir_config_differs 0");

    // A deliberate rollback: the only node is stopped, and one starts with the earlier file.
    assert!(current.terminate().success() && stale.terminate().success());
    current.restart();
    current.expect_service("orders", json!({"rules": [{"name": "new"}]}));
    assert_eq!(decisions.count(json!({"command": "configure"})), 4);
}
