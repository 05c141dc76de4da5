//! Tests what a new user does first: run Weir with no config, look at its status, and have
//! `weir init` write a file.

use serde_json::json;

use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::groups::{Member, commit_for_group};
use weir_testkit::kafka::{Sender, brokers, config, create_topic};
use weir_testkit::unique;
use weir_testkit::weir::{Setup, program};

#[test]
fn without_a_config_groups_are_watched_and_init_writes_a_file_that_selects_them() {
    let topic = unique("first");
    let (live, gone) = (format!("{topic}-live"), format!("{topic}-gone"));
    let dead_letters = format!("{topic}.DLT");
    [&topic, &dead_letters].iter().for_each(|name| create_topic(name, 1, &[]));
    Sender::new().send(&topic, "work");
    commit_for_group(&gone, &topic, &[0]);
    let member = Member::join(&config(), &live, &[&topic]);
    member.commit(&topic, &[1]);
    // The broker is shared, so the default is narrowed from `*` to this test's groups.
    assert_output(&program(&["run", "--help"]).output().unwrap(), 0, &["[default: *]"]);
    let weir = Setup::new().env("WEIR_DEFAULT_GROUPS", format!("{topic}-*")).start();
    weir.expect("/api/v1/overview", json!({"watchedGroups": 2}));
    weir.until("/api/v1/overview", "the group that is behind first", |overview| {
        overview.json()["worstGroups"][0]["group"] == gone.as_str()
    });
    let kcat = format!("kcat -P -b {} -t {}", brokers(), weir.setup.topic("heartbeats"));
    let status = expect_output(|| weir.cli(&["status"]), 0, &[&gone, &live, &kcat]);
    assert!(status.find(&gone) < status.find(&live), "{status}");

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("weir.toml");
    let init = ["init", "--brokers", &brokers(), "--prefix", &weir.setup.prefix];
    let init = || program(&init).current_dir(&folder).output().unwrap();
    assert_output(&init(), 0, &["Wrote weir.toml"]);
    assert_output(&init(), 1, &["weir.toml exists"]);
    let groups = format!("rule \"stalled\" matches 2 watched groups: {gone}, {live}");
    let phrases = [&*groups, "*.DLT", "(*) matches no service", "is valid"];
    assert_output(&weir.cli(&["check", file.to_str().unwrap()]), 0, &phrases);
}
