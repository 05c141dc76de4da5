//! The check of `weir doctor` that Kafka's ACLs let Weir use its own topics and groups, and the
//! ones that it watches.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::Finding;
use crate::api::fleet::ServiceView;
use crate::api::view::Table;
use crate::api::wording::pluralize;
use crate::cli::connection::Resolved;
use crate::domain::settings::Settings;
use crate::domain::shell::quoted;
use crate::events::Topic;
use crate::kafka::admin::Operation::{self, Describe, DescribeConfigs, Read, Write};
use crate::kafka::admin::{Admin, AdminResult, Rights};
use crate::store::Store;

/// The names of the groups that Weir joins, without the prefix. `prompt` is the group that ingests
/// overrides, and `bulk` the one that ingests business metrics.
const GROUP_SUFFIXES: [&str; 10] = [
    "prompt",
    "heartbeats",
    "results",
    "alarms",
    "urgent-alarms",
    "bulk",
    "shards",
    "letters",
    "deliveries",
    "adoption",
];
/// At most this many problems are shown.
const MAX_FINDINGS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Topic,
    Group,
}

/// Why Weir needs a permission. That decides how bad it is to lack it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    /// The topic or group is one of Weir's own.
    Own,
    /// The config file names the topic for dead letters or alarms.
    Delivery,
    /// Weir measures the lag of the group, or on the topic.
    Lag,
    /// Weir joins the group of a queue that it has paused or scaled to 0, to keep its offsets from
    /// expiring.
    Offsets,
}

/// The operations that Weir needs on the topic or group of one name.
type Requirement = (Purpose, Kind, String, &'static [Operation]);

fn requirements(
    prefix: &str,
    settings: &Settings,
    registered: &[ServiceView],
) -> BTreeSet<Requirement> {
    let mut all = BTreeSet::new();
    let mut add = |purpose, kind, operations: &'static [Operation], names: Vec<String>| {
        all.extend(names.into_iter().map(|name| (purpose, kind, name, operations)));
    };
    let own = |words: &[&str]| words.iter().map(|word| format!("{prefix}.{word}")).collect();
    add(Purpose::Own, Kind::Topic, &[Read, Write, DescribeConfigs], own(Topic::WORDS));
    add(Purpose::Own, Kind::Group, &[Read], own(&GROUP_SUFFIXES));

    let Settings { letters, alarms, lag, services, .. } = settings;
    // A source is a dead-letter topic that Weir adopts. Its records may be replayed to its
    // `origin_topic`.
    let sources = letters.source.iter().flat_map(|source| source.topic.names().map(str::to_owned));
    add(Purpose::Delivery, Kind::Topic, &[Read], sources.collect());
    let written = (letters.source.iter().map(|source| &source.origin_topic))
        .chain(letters.policy.values().flat_map(|policy| policy.topics()))
        .chain(alarms.receiver.iter().map(|receiver| &receiver.topic));
    add(Purpose::Delivery, Kind::Topic, &[Write], written.flatten().cloned().collect());

    let listed = services.iter().flat_map(|one| &one.queues).map(|one| (&one.group, &one.topics));
    let live = registered.iter().flat_map(|one| &one.queues).map(|one| (&one.group, &one.topics));
    for (group, topics) in listed.chain(live) {
        let group = Vec::from_iter(group.iter().map(ToString::to_string));
        add(Purpose::Lag, Kind::Group, &[Describe], group.clone());
        add(Purpose::Offsets, Kind::Group, &[Read], group);
        add(Purpose::Lag, Kind::Topic, &[Read, DescribeConfigs], topics.clone());
    }
    let named = lag.patterns().iter().filter(|pattern| !pattern.contains(['*', '?']));
    add(Purpose::Lag, Kind::Group, &[Describe], named.cloned().collect());
    all
}

/// Returns the findings, and whether the permissions allow examining Weir's topics.
pub async fn check(resolved: &Resolved, redis_url: &str) -> (Vec<Finding>, bool) {
    // Redis has registered services only if Weir has run before.
    let mut registered = Vec::new();
    if let Ok(store) = Store::new(redis_url, &resolved.prefix) {
        let all = store.all(Table::Services).await.unwrap_or_default();
        registered.extend(all.iter().filter_map(|json| serde_json::from_str(json).ok()));
    }
    let settings = resolved.file.as_ref().map(|file| file.settings.clone()).unwrap_or_default();
    let requirements = requirements(&resolved.prefix, &settings, &registered);
    let granted = tokio::task::block_in_place(|| {
        // The closure says that the requests are never cancelled.
        let admin =
            Admin::for_groups(&resolved.cluster, &format!("{}.doctor", resolved.prefix), &|| false)
                .with_long_timeout();
        let names =
            |kind| Vec::from_iter(requirements.iter().filter(|it| it.1 == kind).map(|it| &*it.2));
        let (topics, groups) = (names(Kind::Topic), names(Kind::Group));
        let answers = [admin.topic_rights(&topics), admin.group_rights(&groups)].concat();
        let topics = topics.into_iter().map(|name| (Kind::Topic, name));
        BTreeMap::from_iter(
            topics.chain(groups.into_iter().map(|name| (Kind::Group, name))).zip(answers),
        )
    });
    compare(resolved, &requirements, &granted)
}

/// Compares what Weir needs with what the broker grants, and returns what [`check`] does.
fn compare(
    resolved: &Resolved,
    requirements: &BTreeSet<Requirement>,
    granted: &BTreeMap<(Kind, &str), AdminResult<Rights>>,
) -> (Vec<Finding>, bool) {
    let mut missing: BTreeMap<(Purpose, Kind, &str), BTreeSet<Operation>> = BTreeMap::new();
    let (mut findings, mut checked, mut unchecked) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    let own_prefix = format!("{}.", resolved.prefix);
    for (purpose, kind, name, operations) in requirements {
        // `None` means that the broker names no rights, as for a topic that does not exist.
        match &granted[&(*kind, name.as_str())] {
            Ok(Some(rights)) => {
                checked.insert((*kind, name));
                let name = if *purpose == Purpose::Own { &own_prefix } else { name };
                for operation in operations.iter().filter(|one| !rights.contains(one)) {
                    missing.entry((*purpose, *kind, name)).or_default().insert(*operation);
                }
            }
            Ok(None) if *purpose == Purpose::Delivery => findings.push(Finding::problem(
                false,
                format!("the config file names the topic {name}, which does not exist"),
                "create it, or correct the name",
            )),
            Ok(None) => *unchecked.entry("they do not exist yet").or_insert(0) += 1,
            Err(cause) => *unchecked.entry(cause.as_str()).or_insert(0) += 1,
        }
    }
    let sees_topics = !missing.contains_key(&(Purpose::Own, Kind::Topic, &own_prefix));
    findings.splice(
        ..0,
        missing.into_iter().map(|(what, operations)| missing_rights(resolved, what, operations)),
    );
    let more = findings.split_off(findings.len().min(MAX_FINDINGS)).len();
    if more > 0 {
        findings.push(Finding::skipped(format!("{more} more are not shown")));
    }
    if findings.is_empty() && !checked.is_empty() {
        let checked = checked.len();
        findings.push(Finding::ok(format!("all that Weir needs, on {checked} topics and groups")));
    }
    findings.extend(unchecked.into_iter().map(|(why, count)| {
        Finding::skipped(format!(
            "{}: {why}",
            pluralize(count, "topic or group", "topics or groups")
        ))
    }));
    let untried = format!("transactional ids {own_prefix}*: trying one would fence a running node");
    findings.push(Finding::skipped(untried));
    (findings, sees_topics)
}

fn missing_rights(
    resolved: &Resolved,
    (purpose, kind, name): (Purpose, Kind, &str),
    operations: BTreeSet<Operation>,
) -> Finding {
    let operations = Vec::from_iter(operations.iter().map(|one| format!("{one:?}")));
    let kind = if kind == Kind::Topic { "topic" } else { "group" };
    let what = match purpose {
        Purpose::Own => format!("its own {kind}s, {name}*"),
        Purpose::Delivery => format!("the {kind} {name}, which the config file names"),
        Purpose::Lag => format!("the {kind} {name}, so its lag is unknown or rough"),
        Purpose::Offsets => format!("the group {name}, so its offsets can expire in a long pause"),
    };
    let found = format!("Weir lacks {} on {what}", operations.join(", "));
    let fix = grant(resolved, &operations, kind, name, purpose == Purpose::Own);
    // A missing right for these two purposes fails the check. The others only give a warning.
    Finding::problem(matches!(purpose, Purpose::Own | Purpose::Delivery), found, fix)
}

/// Returns the command that lets Weir create its own topics.
pub fn grant_creation(resolved: &Resolved) -> String {
    grant(resolved, &["Create".into()], "topic", &format!("{}.", resolved.prefix), true)
}

/// Returns the `kafka-acls.sh` command that grants the operations to Weir's user.
fn grant(
    resolved: &Resolved,
    operations: &[String],
    kind: &str,
    name: &str,
    is_prefix: bool,
) -> String {
    let user = resolved.cluster.properties.get("sasl.username").map_or("NAME", String::as_str);
    format!(
        "kafka-acls.sh --bootstrap-server {} --add --allow-principal {} --operation {} --{kind} {}{}",
        quoted(&resolved.cluster.brokers),
        quoted(&format!("User:{user}")),
        operations.join(" --operation "),
        quoted(name),
        if is_prefix { " --resource-pattern-type prefixed" } else { "" }
    )
}
