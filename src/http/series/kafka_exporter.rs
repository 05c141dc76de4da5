//! Exports Weir's lag figures under the names and labels of the Prometheus exporter
//! `kafka_exporter`, so that its dashboards work with Weir.

use std::collections::BTreeMap;

use super::catalog::*;
use super::exposition::Labels;
use crate::api::view::View;
use crate::events::{GroupLag, PartitionLag};

/// The offset that kafka_exporter reports for a partition without a commit.
const NO_COMMIT: i64 = -1;

/// Adds the series of the consumer groups among `views` to a scrape. `all` is that scrape with no
/// label set yet. A value of `None` gives no series.
pub fn add(all: &Labels, views: &[View]) {
    let groups = views.iter().filter_map(|view| match view {
        View::Group(group) => Some(&**group),
        _ => None,
    });
    let mut groups: Vec<_> = groups.collect();
    // When two groups read one topic, the one measured last supplies the topic's offsets.
    groups.sort_by_key(|group| group.at);
    for group in &groups {
        consumer_group(&all.and("consumergroup", &group.group), group);
    }
    topics(all, &groups);
}

/// Returns the committed offset, or `NO_COMMIT` if the partition was read and has none.
fn committed(partition: &PartitionLag) -> Option<f64> {
    partition.committed.or(partition.end.and(Some(NO_COMMIT))).map(|offset| offset as f64)
}

fn lag(partition: &PartitionLag) -> Option<f64> {
    partition.lag.map(|lag| lag as f64)
}

fn consumer_group(labels: &Labels, group: &GroupLag) {
    let members = group.members.map(|members| members as f64);
    labels.set(&KAFKA_CONSUMERGROUP_MEMBERS, members);
    for partitions in group.partitions.chunk_by(|one, next| one.topic == next.topic) {
        let topic = &partitions[0].topic;
        for partition in partitions {
            let labels = labels.and("partition", partition.partition).and("topic", topic);
            labels.set(&KAFKA_CONSUMERGROUP_CURRENT_OFFSET, committed(partition));
            labels.set(&KAFKA_CONSUMERGROUP_LAG, lag(partition));
        }
        // `NO_COMMIT` is negative, and counts as 0 in a sum.
        let sum = |figure: fn(&PartitionLag) -> Option<f64>| {
            partitions.iter().filter_map(figure).map(|value| value.max(0.0)).reduce(|a, b| a + b)
        };
        let labels = labels.and("topic", topic);
        labels.set(&KAFKA_CONSUMERGROUP_CURRENT_OFFSET_SUM, sum(committed));
        labels.set(&KAFKA_CONSUMERGROUP_LAG_SUM, sum(lag));
    }
}

fn topics(all: &Labels, groups: &[&GroupLag]) {
    let mut topics = BTreeMap::<&str, BTreeMap<i32, &PartitionLag>>::new();
    // The groups of a topic may have been read at different times, and the latest reading counts.
    let mut groups = groups.to_vec();
    groups.sort_by_key(|group| group.at);
    for one in groups.into_iter().flat_map(|group| &group.partitions) {
        let latest = topics.entry(&one.topic).or_default().entry(one.partition).or_insert(one);
        if one.end.is_some() {
            *latest = one;
        }
    }
    for (topic, partitions) in topics {
        let count = partitions.len() as f64;
        all.and("topic", topic).set(&KAFKA_TOPIC_PARTITIONS, count);
        for (number, partition) in partitions {
            let labels = all.and("partition", number).and("topic", topic);
            let [start, end] = [partition.start, partition.end].map(|at| at.map(|at| at as f64));
            labels.set(&KAFKA_TOPIC_PARTITION_CURRENT_OFFSET, end);
            labels.set(&KAFKA_TOPIC_PARTITION_OLDEST_OFFSET, start);
        }
    }
}
