//! kafka_exporter's group and offset series, with Weir's figures in them.
//!
//! There are two for each partition of each group, so they are written straight to the page.

use std::collections::BTreeMap;
use std::fmt::{Arguments, Display, Write};

use super::exposition::escaped;
use crate::api::view::View;
use crate::events::{GroupLag, PartitionLag};

/// kafka_exporter's offset for a partition without a commit.
const NO_COMMIT: i64 = -1;

/// The lines of one gauge, which the format wants together.
struct Gauge<'a> {
    page: &'a mut String,
    name: &'static str,
}

impl<'a> Gauge<'a> {
    fn begin(page: &'a mut String, name: &'static str, help: &str) -> Self {
        page.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " gauge\n"]);
        Self { page, name }
    }

    fn set(&mut self, labels: Arguments, value: Option<impl Display>) {
        if let Some(value) = value {
            writeln!(self.page, "{}{{{labels}}} {value}", self.name).expect("a string takes text");
        }
    }
}

pub fn write(page: &mut String, views: &[View]) {
    let groups = views.iter().filter_map(|view| match view {
        View::Group(group) => Some(&**group),
        _ => None,
    });
    let mut groups: Vec<_> = groups.collect();
    // Of two groups on one topic, the one read last has its offsets.
    groups.sort_by_key(|group| group.at);
    consumer_groups(page, &groups);
    topics(page, &groups);
}

fn consumer_groups(page: &mut String, groups: &[&GroupLag]) {
    let mut members = Gauge::begin(page, "kafka_consumergroup_members", "Consumers in the group.");
    // Only a topic with a legal name has partitions, and such a name needs no escape.
    let mut uses = Vec::new();
    for group in groups {
        let name = escaped(&group.group);
        members.set(format_args!("consumergroup=\"{name}\""), group.members);
        let topics = group.partitions.chunk_by(|one, next| one.topic == next.topic);
        uses.extend(topics.map(|partitions| (name.clone(), partitions)));
    }

    let mut write = |names: [&'static str; 2], help, figure: fn(&PartitionLag) -> Option<i64>| {
        let mut each = Gauge::begin(page, names[0], &format!("{help} in one partition."));
        for (group, partitions) in &uses {
            for one @ PartitionLag { topic, partition, .. } in *partitions {
                each.set(
                    format_args!(
                        "consumergroup=\"{group}\",partition=\"{partition}\",topic=\"{topic}\""
                    ),
                    figure(one),
                );
            }
        }
        let mut sum = Gauge::begin(page, names[1], &format!("{help}, summed over a topic."));
        for (group, partitions) in &uses {
            let figures = partitions.iter().filter_map(figure).map(|figure| figure.max(0));
            sum.set(
                format_args!("consumergroup=\"{group}\",topic=\"{}\"", partitions[0].topic),
                figures.reduce(i64::saturating_add),
            );
        }
    };
    write(
        ["kafka_consumergroup_current_offset", "kafka_consumergroup_current_offset_sum"],
        "The group's commit",
        |one| one.committed.or(one.end.and(Some(NO_COMMIT))),
    );
    write(
        ["kafka_consumergroup_lag", "kafka_consumergroup_lag_sum"],
        "Records that wait for the group",
        |one| one.lag.map(u64::cast_signed),
    );
}

fn topics(page: &mut String, groups: &[&GroupLag]) {
    let mut logs = BTreeMap::<&str, BTreeMap<i32, &PartitionLag>>::new();
    for one in groups.iter().flat_map(|group| &group.partitions) {
        let known = logs.entry(&one.topic).or_default().entry(one.partition).or_insert(one);
        if one.end.is_some() {
            *known = one;
        }
    }
    let mut count = Gauge::begin(page, "kafka_topic_partitions", "Partitions of the topic.");
    for (topic, partitions) in &logs {
        count.set(format_args!("topic=\"{topic}\""), Some(partitions.len()));
    }
    let mut write = |name, help, offset: fn(&PartitionLag) -> Option<i64>| {
        let mut gauge = Gauge::begin(page, name, help);
        for one in logs.values().flat_map(BTreeMap::values) {
            let PartitionLag { topic, partition, .. } = one;
            gauge.set(format_args!("partition=\"{partition}\",topic=\"{topic}\""), offset(one));
        }
    };
    write("kafka_topic_partition_current_offset", "The end of the log.", |one| one.end);
    write("kafka_topic_partition_oldest_offset", "The start of the log.", |one| one.start);
}
