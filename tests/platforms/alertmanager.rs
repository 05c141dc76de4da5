//! Tests Weir's notifications against a real Alertmanager.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use weir_testkit::command::assert_output;
use weir_testkit::files::temp_file;
use weir_testkit::groups::commit_for_group;
use weir_testkit::json::includes;
use weir_testkit::kafka::{block_on, create_topic};
use weir_testkit::process::{Process, free_port};
use weir_testkit::target::{Reply, Target};
use weir_testkit::weir::{HTTP, Setup, run_with_file};
use weir_testkit::{unique, wait_for, wait_until};

/// Returns the alerts that fire in Alertmanager, or `None` while it does not answer.
fn firing(url: &str) -> Option<Vec<Value>> {
    let text =
        block_on(async { HTTP.get(format!("{url}/api/v2/alerts")).send().await?.text().await });
    serde_json::from_str(&text.ok()?).ok()
}

#[test]
fn it_gets_the_stall_of_an_unregistered_group_keeps_it_across_a_restart_and_resolves_it() {
    // Alertmanager passes its alerts on to `pager`. With this `resolve_timeout`, it would resolve
    // one that relied on repeats alone while Weir restarts.
    let pager = Target::recording(|_| Reply::Status(200));
    let file = temp_file(format!(
        "global: {{resolve_timeout: 1s}}\n\
         route: {{receiver: pager, group_by: [alertname], group_wait: 0s, group_interval: 200ms}}\n\
         receivers: [{{name: pager, webhook_configs: [{{url: '{}'}}]}}]",
        pager.url
    ));
    let (address, storage) = (format!("127.0.0.1:{}", free_port()), tempfile::tempdir().unwrap());
    let mut command = Command::new("prometheus-alertmanager");
    command.args(["--cluster.listen-address=", "--web.listen-address", &address]);
    command.arg("--config.file").arg(file.path()).arg("--storage.path").arg(storage.path());
    let (_alertmanager, url) = (Process::spawn(&mut command), format!("http://{address}"));
    wait_for("Alertmanager", || firing(&url));

    let (group, topic) = (unique("unregistered"), unique("stalled"));
    let config = format!(
        "[lag]\ninterval = '200ms'\nwindow = '2s'\n\
         [[alarms.receiver]]\nname = 'am'\nurl = '{url}'\nformat = 'alertmanager'\n\
         [[rule]]\nname = 'stall'\ngroup = '{group}*'\n\
         when = 'lagStatus in [\"stalled\", \"stopped\"]'\naction = 'alert'\nnotify = ['am']"
    );
    let setup = Setup::new().config(&config);
    create_topic(&topic, 1, &[]);
    setup.sender().send(&topic, "waits");
    commit_for_group(&group, &topic, &[0]);
    let mut weir = setup.start();
    let only_alert = || firing(&url).unwrap().pop();
    let first = wait_for("the stall", only_alert);
    let link = format!("{}/#/groups/{group}", weir.url());
    let expected = json!({"labels": {"alertname": "stall", "group": group}, "generatorURL": link});
    assert!(includes(&first, &expected), "{first}");

    assert!(weir.terminate().success());
    let before = only_alert().unwrap();
    weir.restart();
    let is_later = |alert: &Value| alert["endsAt"].as_str() > before["endsAt"].as_str();
    let repeated = wait_for("a repeat", || only_alert().filter(is_later));
    // The rule's `hold` is 10 s, so by now a restart that had released it would have ended it.
    weir.wait_for_watermark(Duration::from_secs(15));
    let same = json!({"fingerprint": first["fingerprint"], "startsAt": first["startsAt"]});
    assert!(includes(&repeated, &same) && includes(&only_alert().unwrap(), &same), "{repeated}");
    let statuses =
        || Vec::from_iter(pager.calls().iter().map(|call| call.json()["status"].clone()));
    assert_eq!(statuses(), ["firing"]);

    commit_for_group(&group, &topic, &[1]);
    wait_until("the end", || statuses() == ["firing", "resolved"]);
    assert_eq!(only_alert(), None);
    let tested = run_with_file(&["notify", "test", "am", "--config"], &config);
    assert_output(&tested, 0, &["took its end: HTTP 200"]);
}
