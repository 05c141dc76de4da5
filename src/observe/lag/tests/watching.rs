//! Tests what the lag poller watches, what it leaves alone, and how it compares with Kafka's own
//! tool. Its *targets* are the groups to watch: those of registered queues, and those that match a
//! pattern. A group's figures are `partial` if some of its partitions could not be read.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::Command;

use super::fixture::{Queue, RunningPoller, by_pattern, commit, standalone_consumer};
use crate::domain::lag::LagTargets;
use crate::events::GroupStatus::Unknown;
use crate::kafka::Cluster;
use crate::kafka::admin::Admin;
use weir_testkit::kafka::{admin, brokers};
use weir_testkit::{TIMEOUT, unique, wait_for};

#[test]
fn lag_equals_that_of_kafkas_own_tool() {
    let queue = Queue::new(4);
    for (partition, count) in (0..).zip([10, 250, 0, 33]) {
        queue.produce(partition, count);
    }
    let member = queue.member();
    queue.commit(&member, &[10, 17, 0, 32]);
    let measured = RunningPoller::new(by_pattern(queue.group.to_string()))
        .until(&queue.group, |group| !group.partial);
    let ours = measured.partitions.iter().map(|partition| {
        let [committed, end] = [partition.committed, partition.end].map(Option::unwrap);
        format!(
            "{} {} {committed} {end} {}",
            partition.topic,
            partition.partition,
            partition.lag.unwrap()
        )
    });

    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/dev/stack"))
        .args(["tool", "ConsumerGroupCommand", "--describe", "--timeout", "60000"])
        .args(["--bootstrap-server", &brokers(), "--group", &queue.group])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let table = String::from_utf8(output.stdout).unwrap();
    let rows = table.lines().filter(|line| line.starts_with(queue.group.as_str()));
    let theirs = rows.map(|row| row.split_whitespace().collect::<Vec<_>>()[1..6].join(" "));
    assert_eq!(ours.collect::<BTreeSet<_>>(), theirs.collect(), "{table}");
    assert_eq!(measured.lag, Some(234));
}

#[test]
fn throwaway_groups_stay_within_the_limit_and_registered_ones_go_first() {
    let (queue, live) = (Queue::new(1), Queue::new(1));
    let member = live.member();
    live.commit(&member, &[0]);
    let family = unique("a-throwaway");
    let names: Vec<_> = (0..400).map(|index| format!("{family}-{index}")).collect();
    // Each group commits offset 0 on the topic's one partition.
    super::seed::commit_all(names.iter().map(|name| (name.as_str(), queue.topic.as_str())), 1, 0);

    let mut targets = queue.targets();
    targets.settings.groups = Some(vec![format!("{family}-*"), live.group.to_string()]);
    targets.settings.max_groups = 20;
    let mut watch = RunningPoller::new(targets);
    watch.until(&live.group, |group| group.lag.is_some());
    // A step is one sweep. `gone` lists the groups that it has stopped watching.
    for _ in 0..12 {
        let sample = watch.step();
        assert_eq!((sample.groups.len(), sample.gone.len()), (20, 0));
        assert_eq!(sample.groups[0].group, queue.group);
    }
    assert_eq!(names.iter().filter(|name| watch.lag.group(name).is_some()).count(), 18);
    super::seed::remove(&[&queue.topic], &names);
}

#[test]
fn a_missing_topic_makes_the_figures_partial_and_is_not_created() {
    let queue = Queue::new(1);
    queue.produce(0, 3);
    let member = queue.member();
    queue.commit(&member, &[3]);
    let missing = unique("missing");
    let mut targets = queue.targets();
    targets.queues.get_mut(&queue.group).unwrap().extend([missing.clone(), "no topic\0".into()]);
    let mut watch = RunningPoller::new(targets);
    let measured = watch.until_any(&queue.group, |group| group.lag.is_some());
    assert_eq!((measured.status, measured.partial, measured.lag), (Unknown, true, Some(0)));
    assert!(measured.reason.contains(&format!("{missing} could not be read")), "{measured:?}");

    let whole = watch.lag.queue(&queue.group, std::slice::from_ref(&queue.topic)).unwrap();
    assert_eq!((whole.partial, whole.reason.as_str()), (false, "caught up"));
    let metadata = admin().inner().fetch_metadata(None, TIMEOUT).unwrap();
    assert!(metadata.topics().iter().all(|topic| topic.name() != missing));
}

#[test]
fn watching_a_group_does_not_create_it() {
    let queue = Queue::new(1);
    queue.produce(0, 3);
    let measured = queue
        .watch()
        .until(&queue.group, |group| group.age_ms.is_some() && group.members.is_some());
    assert_eq!((measured.lag, measured.members), (Some(3), Some(0)));
    let cluster = Cluster { brokers: brokers(), ..Cluster::default() };
    // The closure says that the requests are never cancelled.
    let admin = Admin::for_groups(&cluster, "test", &|| false);
    let listing = wait_for("the groups", || admin.list_groups().ok());
    assert!(listing.iter().all(|(name, _)| name != queue.group.as_str()));
}

#[test]
fn commits_are_found_when_the_coordinator_is_not_where_it_was() {
    let queue = Queue::new(1);
    queue.commit(&queue.standalone_consumer(), &[7]);
    let cluster = Cluster { brokers: brokers(), ..Cluster::default() };
    // The closure says that the requests are never cancelled.
    let admin = Admin::for_groups(&cluster, "test", &|| false);
    // The client is told that the coordinator is broker 99, which does not exist.
    let commits =
        wait_for("the commits", || admin.commits(&[(&queue.group, Some(99))]).remove(0).ok());
    assert_eq!(commits[&queue.topic][&0], 7);
}

#[test]
fn weirs_own_groups_match_only_a_pattern_that_asks_for_them() {
    let (queue, prefix) = (Queue::new(1), unique("own"));
    let (own, other) = (format!("{prefix}.shards"), format!("not-{prefix}.shards"));
    for group in [&own, &other] {
        commit(&standalone_consumer(group), &queue.topic, &[0]);
    }
    let mut watch = RunningPoller::on(brokers(), &prefix, by_pattern(format!("*{prefix}*")));
    watch.until(&other, |group| group.lag.is_some());
    assert!(watch.lag.group(&own).is_none());

    watch.targets.send_replace(by_pattern(format!("{prefix}.*")));
    watch.until_all(|lag| lag.group(&own).is_some() && lag.group(&other).is_none());
}

#[test]
fn a_change_of_targets_does_not_wait_for_the_interval() {
    let queue = Queue::new(1);
    let mut targets = queue.targets();
    targets.settings.interval = "10m".parse().unwrap();
    let mut watch = RunningPoller::new(LagTargets::default());
    watch.targets.send_replace(targets.clone());
    watch.until_all(|lag| lag.group(&queue.group).is_some());
    watch.targets.send_replace(LagTargets::default());
    watch.until_all(|lag| lag.group(&queue.group).is_none());
    watch.targets.send_replace(targets);
    watch.until_all(|lag| lag.group(&queue.group).is_some());
    watch.stop();
}

#[test]
fn a_broker_that_does_not_answer_gives_unknown_figures() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut targets = by_pattern("*".to_owned());
    targets.queues.insert("orders".parse().unwrap(), ["orders.new".to_owned()].into());
    let mut watch = RunningPoller::on(silent.local_addr().unwrap().to_string(), "weir", targets);
    let measured = watch.until_any("orders", |_| true);
    assert_eq!((measured.status, measured.lag, measured.members), (Unknown, None, None));
    assert!(measured.reason.contains("could not be read"), "{measured:?}");
    watch.stop();
}
