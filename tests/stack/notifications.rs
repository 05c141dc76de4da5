//! Tests that a rule's alerts reach receivers in their formats, and that their secrets stay secret.

use serde_json::json;
use weir_testkit::command::assert_output;
use weir_testkit::instances::send_heartbeat;
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::{Setup, run_with_file};

const HOOK: &str = "hook-0123456789abcdef";
const ROUTING_KEY: &str = "key-0123456789abcdef";

#[test]
fn alerts_that_fire_together_are_one_message_in_each_format_and_so_is_their_end() {
    let chat = Target::recording(|_| Reply::Status(200));
    let pager = Target::recording(|_| Reply::Status(202));
    let broken = Target::new(|call| {
        Reply::Text(400, format!("refused {} {}", call.uri, call.json()["routing_key"]))
    });
    let pagerduty = format!("format = 'pagerduty'\nrouting_key = '{ROUTING_KEY}'");
    let config = format!(
        "[[alarms.receiver]]\nname = 'chat'\nurl = '{}/{HOOK}'\nformat = 'slack'\n\
         [[alarms.receiver]]\nname = 'pager'\nurl = '{}'\n{pagerduty}\n\
         [[alarms.receiver]]\nname = 'broken'\nurl = '{}/{HOOK}'\n{pagerduty}\n\
         [[rule]]\nname = 'db-down'\nservice = '*'\nwhen = 'dependencies.db.status == \"down\"'\n\
         action = 'pause'\nnotify = ['chat', 'pager', 'broken']",
        chat.url, pager.url, broken.url
    );
    let setup = Setup::new().config(&config);
    let weir = setup.start();
    // The rule is off until Weir knows both services, so that it fires for both in one step.
    assert_output(&weir.cli_line("disable-rule db-down"), 0, &[]);
    for service in ["billing", "orders"] {
        send_heartbeat(&setup, service, "a", json!({"dependencies": {"db": "down"}}));
        weir.expect_service(service, json!({"dependencies": {"db": "down"}}));
    }
    setup.send("overrides", json!({"command": "enable-rule", "rule": "db-down"}));
    let text = |index: usize| {
        chat.expect(index + 1, |_| true)[index].json()["text"].as_str().unwrap().to_owned()
    };
    let start = format!(
        "Firing: db-down for 2 services\nWhen: dependencies.db.status == \"down\"\n\
         billing, orders: dependencies.db.status = down; Weir paused consumption\n\
         {}/#/rules?q=db-down",
        weir.url()
    );
    assert_eq!(text(0), start);
    setup.send("overrides", json!({"command": "disable-rule", "rule": "db-down"}));
    assert!(text(1).starts_with("Resolved: db-down for 2 services\n"), "{}", text(1));
    let events = Vec::from_iter(pager.expect(2, |_| true).iter().map(|call| call.json()));
    assert_eq!([&events[0]["event_action"], &events[1]["event_action"]], ["trigger", "resolve"]);
    assert_eq!(events[0]["dedup_key"], events[1]["dedup_key"]);

    let test = |receiver| run_with_file(&["notify", "test", receiver, "--config"], &config);
    assert_output(&test("chat"), 0, &["took the sample alert: HTTP 200", "took its end"]);
    chat.expect(1, |call| call.json()["text"].as_str().unwrap().starts_with("Resolved: weir-test"));
    assert_output(&weir.cli_line("notify test pager"), 0, &["took its end: HTTP 202"]);
    assert_output(&weir.cli_line("notify test chta"), 1, &["the nearest is \"chat\""]);
    let refusal = assert_output(&test("broken"), 1, &["HTTP 400: refused"]);
    let alarms = weir.until("/api/v1/alarms", "the refusal", |it| it.text.contains("refused"));
    let stored = json!(setup.tail("config").all()).to_string();
    for shown in [refusal, alarms.text, stored, weir.log()] {
        assert!(!shown.contains(HOOK) && !shown.contains(ROUTING_KEY), "{shown}");
    }
}
