//! Tests a rule that watches consumer groups which no service has registered.

use std::time::Duration;

use rdkafka::admin::AdminOptions;
use serde_json::json;

use weir_testkit::command::{assert_output, expect_output};
use weir_testkit::groups::commit_for_group;
use weir_testkit::kafka::{admin, block_on, create_topic};
use weir_testkit::unique;
use weir_testkit::weir::{Setup, backtest};

#[test]
fn a_groups_alert_is_shown_outlasts_a_restart_and_resolves_with_its_cause_or_its_group() {
    let topic = unique("watched");
    let [kept, deleted] = ["kept", "deleted"].map(|name| format!("{topic}-{name}"));
    // `lag.groups` leaves the groups out, so only the rule makes Weir poll them.
    let config = format!(
        "[lag]\ngroups = []\ninterval = '200ms'\n[[rule]]\nname = 'behind'\ngroup = '{topic}-*'\n\
         when = 'lag > 1 || age > duration(\"1h\")'\nhold = '0s'\naction = 'alert'\n"
    );
    let setup = Setup::new().config(&config);
    create_topic(&topic, 1, &[]);
    (0..3).for_each(|_| setup.sender().send(&topic, "work"));
    for group in [&kept, &deleted] {
        commit_for_group(group, &topic, &[0]);
    }
    let (mut weir, mut decisions) = (setup.start(), setup.tail("decisions"));
    for group in [&kept, &deleted] {
        decisions.expect(json!({"command": "alert", "group": group, "signals": {"lag": 3}}));
    }

    weir.expect("/api/v1/rules", json!({"rules": [{"matches": {"states": {"firing": 2}}}]}));
    weir.expect_metric(r#"weir_rule_firing_groups{rule="behind"} 2"#);
    let named = format!("group {kept}");
    for (line, words) in [
        ("rules behind".to_owned(), ["2 groups: 2 firing", &named]),
        (format!("decisions --group {kept}"), ["rule:behind", &named]),
        (format!("explain --group {kept}"), ["Rule behind has been firing", "lag = 3"]),
    ] {
        expect_output(|| weir.cli_line(&line), 0, &words);
    }
    let stricter = config.replace("lag > 1 ", "lag > 5 ");
    assert_output(&backtest(&setup, &["--since", "1h"], &stricter), 0, &[&named, "alert by rule"]);

    assert!(weir.terminate().success());
    block_on(admin().delete_groups(&[deleted.as_str()], &AdminOptions::new())).unwrap();
    weir.restart();
    let gone = decisions.expect(json!({"command": "resolve", "group": deleted}));
    assert_eq!(gone["reason"], "the group is deleted, or no longer watched");
    weir.wait_for_watermark(Duration::from_secs(1));
    assert_eq!(decisions.count(json!({"group": kept})), 1);
    commit_for_group(&kept, &topic, &[3]);
    decisions.expect(json!({"command": "resolve", "group": kept, "signals": {"lag": 0}}));
}
