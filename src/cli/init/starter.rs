//! Composes the config file that `weir init` writes. With that file, Weir reads and alerts, but
//! pauses, scales and replays nothing.

use std::collections::BTreeSet;

use toml::Value;
use wildmatch::WildMatch;

use crate::api::cluster::PUBLIC_PROPERTIES;
use crate::api::wording::first_names;
use crate::events::Topic;
use crate::kafka::Cluster;

/// The words by which frameworks and people mark a dead-letter topic, at either end of its name.
const MARKS: [&str; 8] = [
    "dlt",
    "dlq",
    "dead-letter",
    "dead-letters",
    "dead_letter",
    "dead_letters",
    "deadletter",
    "deadletters",
];
const SEPARATORS: [char; 3] = ['-', '.', '_'];

const POLICIES: &str = r#"
# Alert when records wait for a group whose members do not commit ("stalled"), or that has no
# members ("stopped"). A group that is first seen with day-old records and no members counts as
# abandoned, and starts no alert. The minute of "for" sits out a long batch or a restart.
[[rule]]
name = "stalled"
group = "*"
when = '''lagStatus == "stalled" ||
  (lagStatus == "stopped" && (firing || (age > duration("5m") && age < duration("24h"))))'''
for = "1m"
action = "alert"
# To get the alert in chat, uncomment the next five lines.
# notify = ["chat"]
# [[alarms.receiver]]
# name = "chat"
# url = { env = "SLACK_WEBHOOK_URL" }
# format = "slack"

# The next two apply to every service that has a Weir client. With dry_run they command nothing,
# and `weir decisions` shows what they would do. Remove that line to let one act.

# Pause a service while a dependency of its own, such as its database, is down.
[[rule]]
name = "dependency-down"
service = "*"
when = "dependencies.anyDown"
for = "10s"
hold = "30s"
action = "pause"
dry_run = true

# Give each queue enough consumers that no record waits longer than target_age,
# which is 30s unless you set it, and 5m for a Kafka Connect connector.
[[autoscale]]
service = "*"
queue = "*"
dry_run = true
"#;

/// Returns the text of the file, for a cluster with these topics.
pub fn starter(cluster: &Cluster, prefix: &str, topics: &[&str]) -> String {
    format!(
        "# Written by `weir init`. Weir reloads this file when it changes; `weir check` validates it.\n\
         {}{POLICIES}\n{}",
        connection(cluster, prefix),
        sources(topics, prefix)
    )
}

fn connection(cluster: &Cluster, prefix: &str) -> String {
    let mut text = format!(
        "brokers = {}\nprefix = {}\n# redis_url = \"redis://127.0.0.1:6379\"\n\
         # include = [\"conf.d/*.toml\"]\n",
        Value::from(cluster.brokers.as_str()),
        Value::from(prefix)
    );
    if !cluster.properties.is_empty() {
        text += "\n[kafka]\n";
    }
    for (name, value) in &cluster.properties {
        let key = Value::from(name.as_str());
        text += &if PUBLIC_PROPERTIES.contains(&name.as_str()) {
            format!("{key} = {}\n", Value::from(value.as_str()))
        } else {
            let variable = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
            format!("# Left out, as it may be secret: set WEIR_KAFKA_{variable} for weir run.\n")
        };
    }
    text
}

/// Returns the pattern for the topics that are marked as this one is, if it is a dead-letter topic.
fn pattern_of(topic: &str) -> Option<String> {
    let lower = topic.to_ascii_lowercase();
    let at_end = MARKS.iter().find_map(|mark| {
        let rest = lower.strip_suffix(mark)?.strip_suffix(SEPARATORS)?;
        Some(format!("*{}", &topic[rest.len()..]))
    });
    let at_start = MARKS.iter().find_map(|mark| {
        let rest = lower.strip_prefix(mark)?.strip_prefix(SEPARATORS)?;
        Some(format!("{}*", &topic[..topic.len() - rest.len()]))
    });
    at_end.or(at_start).or(MARKS.contains(&lower.as_str()).then(|| topic.into()))
}

/// Returns the topics whose names mark them as dead-letter topics. That leaves out internal topics,
/// and those of this or another installation of Weir.
pub fn dead_letter_topics<'a>(topics: &[&'a str], prefix: &str) -> Vec<&'a str> {
    let journal = Topic::Journal.name("");
    let others = topics.iter().filter_map(|topic| topic.strip_suffix(&journal));
    let prefixes = BTreeSet::from_iter(others.chain([prefix]));
    let is_weirs = |topic: &str| prefixes.iter().any(|prefix| Topic::is_own(topic, prefix));
    let is_found = |it: &&str| pattern_of(it).is_some() && !it.starts_with('_') && !is_weirs(it);
    topics.iter().copied().filter(is_found).collect()
}

fn sources(topics: &[&str], prefix: &str) -> String {
    const ABOUT: &str = "# Weir copies the records of these topics and parks them: see `weir letters list`. It replays\n\
                         # none until you say so.\n";
    let found = dead_letter_topics(topics, prefix);
    if found.is_empty() {
        return "# No topic's name says that it holds dead letters. To list and replay such records:\n\
                # [[dead_letters.source]]\n# topic = \"*-dlt\"\n"
            .into();
    }
    let mut entries = BTreeSet::new();
    for pattern in BTreeSet::from_iter(found.iter().filter_map(|topic| pattern_of(topic))) {
        // A pattern takes later topics too, but must not take another installation's. No pattern
        // selects an internal topic, or one of Weir's own.
        let wildcard = WildMatch::new(&pattern);
        let (wanted, unwanted): (Vec<&str>, Vec<&str>) = (topics.iter().copied())
            .filter(|it| wildcard.matches(it) && !it.starts_with('_') && !Topic::is_own(it, prefix))
            .partition(|topic| found.contains(topic));
        if unwanted.is_empty() {
            entries.insert(pattern);
        } else {
            entries.extend(wanted.into_iter().map(String::from));
        }
    }
    format!(
        "# Dead-letter topics: {}.\n{ABOUT}[[dead_letters.source]]\ntopic = {}\n",
        first_names(&found, 5, found.len()).escape_default(),
        Value::from(Vec::from_iter(entries))
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::domain::rules::{self, Field, RuleAction};

    #[test]
    fn the_file_adopts_the_dead_letter_topics_and_no_others() {
        let wanted = ["DLQ", "a-dlt", "b-dlt", "c.DLT", "dlq-sink", "shop.dead-letters"];
        let others = [
            "_x-dlt",
            "a",
            "a-retry-0",
            "handlt",
            "old.control.x",
            "old.dead-letters",
            "old.journal",
        ];
        let text = starter(&Cluster::default(), "weir", &[&wanted[..], &others].concat());
        let letters = Config::parse(&text, &[]).unwrap().settings.letters;
        assert_eq!(
            letters.source[0].topic.to_string(),
            "*-dlt, *.DLT, DLQ, dlq-*, shop.dead-letters"
        );
        assert!(wanted.iter().all(|topic| letters.source_of(topic).is_some()));
        assert!(others.iter().all(|topic| letters.source_of(topic).is_none()));
        assert!(letters.policy.is_empty());
    }

    #[test]
    fn the_file_has_no_secret_and_commands_nothing() {
        let mut cluster = Cluster { brokers: "k:9092\"\n[access]".into(), ..Cluster::default() };
        cluster.set("security.protocol", "sasl_ssl");
        cluster.set("sasl.password", "hunter2");
        let text = starter(&cluster, "prod", &["orders"]);
        assert!(!text.contains("hunter2") && text.contains("WEIR_KAFKA_SASL_PASSWORD"), "{text}");
        let Config { process, settings, .. } = Config::parse(&text, &[]).unwrap();
        assert_eq!((process.brokers, process.prefix), (Some(cluster.brokers), Some("prod".into())));
        assert_eq!(process.kafka["security.protocol"], "sasl_ssl");
        let rules = settings.rules.iter().map(|rule| (rule.action, rule.dry_run));
        assert_eq!(Vec::from_iter(rules), [(RuleAction::Alert, false), (RuleAction::Pause, true)]);
        assert!(settings.autoscalers[0].dry_run && settings.letters.source.is_empty());
    }

    #[test]
    fn an_abandoned_group_starts_no_alert_but_an_alert_lasts_while_its_group_is_stopped() {
        let text = starter(&Cluster::default(), "weir", &[]);
        let settings = Config::parse(&text, &[]).unwrap().settings;
        for (status, hours, is_firing, expected) in [
            ("stopped", 1.0, false, true),
            ("stopped", 25.0, false, false),
            ("stopped", 25.0, true, true),
            ("ok", 25.0, true, false),
        ] {
            let holds = settings.rules[0].when.holds(|signal, _| match signal.field {
                Field::LagStatus => Some(rules::Value::Status(status)),
                Field::AgeMs => Some(rules::Value::Number(hours * 3_600_000.0)),
                Field::Firing => Some(rules::Value::Bool(is_firing)),
                _ => None,
            });
            assert_eq!(holds, Some(expected), "{status} for {hours} h, firing: {is_firing}");
        }
    }

    #[test]
    fn the_commented_samples_are_valid() {
        let text = starter(&Cluster::default(), "weir", &[]);
        let uncomment = |line: &str| match line.strip_prefix("# ") {
            Some(rest) if rest.starts_with("[[") || rest.contains(" = ") => rest.to_owned(),
            _ => line.to_owned(),
        };
        let text = Vec::from_iter(text.lines().map(uncomment)).join("\n");
        let text = text.replace("{ env = \"SLACK_WEBHOOK_URL\" }", "'https://chat.example/hook'");
        let settings = Config::parse(&text, &[]).unwrap().settings;
        assert_eq!((settings.rules[0].notify.len(), settings.letters.source.len()), (1, 1));
    }
}
