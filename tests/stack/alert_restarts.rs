//! Tests that a restart of Weir makes no alert resolve or fire twice.

use std::time::Duration;

use serde_json::{Value, json};

use weir_testkit::instances::send_heartbeat;
use weir_testkit::process::free_port;
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::{Setup, Weir};

fn config(gateway: &Target) -> String {
    let rule = |(name, when)| {
        format!(
            "[[rule]]\nname = '{name}'\nservice = 'orders'\nwhen = '{when}'\nhold = '0s'\naction = 'alert'\n"
        )
    };
    let rules = [
        ("probed", r#"dependencies.db.status == "down""#),
        ("reported", r#"dependencies.cache.status == "overloaded""#),
        ("failing", "letters.failureRate > 0.5"),
    ];
    format!(
        "[fleet]\nlong_pause = '1s'\n\
         [dead_letters]\nmax_letters = 1\nramp = '1s'\n\
         [dead_letters.policy.default]\nmode = 'http'\nretries = 1\nbackoff = '10ms'\n\
         [dead_letters.target.gateway]\nurl = '{}'\n\
         [[dependency]]\nname = 'db'\ntcp = '127.0.0.1:{}'\ninterval = '200ms'\n{}",
        gateway.url,
        free_port(),
        rules.map(rule).concat()
    )
}

/// Waits until every value that the rules read has arrived, and the rules have had time to act.
fn await_every_signal(weir: &Weir) {
    send_heartbeat(&weir.setup, "orders", "a", json!({"dependencies": {"cache": "overloaded"}}));
    weir.expect_service("orders", json!({"dependencies": {"cache": "overloaded"}}));
    weir.expect("/api/v1/status", json!({"dependencies": {"db": {"status": "down"}}}));
    weir.wait_for_watermark(Duration::from_secs(3));
}

#[test]
fn a_restart_neither_repeats_nor_resolves_an_alert_or_a_transition() {
    let gateway = Target::recording(|_| Reply::Status(503));
    let setup = Setup::new().config(&config(&gateway));
    let (mut weir, mut decisions) = (setup.start(), setup.tail("decisions"));
    let letter = |id| {
        json!({"id": id, "service": "orders", "target": "gateway", "status": 503,
               "request": {"method": "GET", "url": "/pay"}})
    };
    // The second dead letter exceeds `max_letters`, which raises Weir's built-in alert, whose
    // source is `default`.
    setup.send_all("dead-letters", ["1", "2"].map(letter));
    // This pause outlasts `long_pause`, which raises the alert whose source is `override`.
    setup.send("overrides", json!({"command": "pause", "service": "billing"}));
    await_every_signal(&weir);
    let sources = ["rule:probed", "rule:reported", "rule:failing", "override", "default"];
    for source in sources {
        decisions.expect(json!({"command": "alert", "source": source}));
    }
    // The letters may have come last, and the alerts do not show that all they cause is published.
    weir.wait_for_watermark(Duration::from_secs(1));
    let mut health = setup.tail("health");
    let mut published = || {
        let is_alert = |it: &&Value| it["command"] == "alert" || it["command"] == "resolve";
        let alerts = decisions.all().iter().filter(is_alert);
        // A health event of the kind `window` is a periodic report of availability.
        let transitions = health.all().iter().filter(|it| it["kind"] != "window");
        Vec::from_iter(alerts.chain(transitions).map(Value::to_string))
    };
    let before = published();

    assert!(weir.terminate().success());
    let stopped_at = weir_testkit::now_ms();
    weir.restart();
    // `progress` is the watermark, so a later one is from the restarted node.
    weir.until("/api/v1/status", "new views", |it| {
        it.json()["progress"].as_i64() > Some(stopped_at)
    });
    await_every_signal(&weir);
    let added = Vec::from_iter(published().into_iter().filter(|record| !before.contains(record)));
    assert!(added.is_empty(), "the restart has published:\n{}", added.join("\n"));
}
