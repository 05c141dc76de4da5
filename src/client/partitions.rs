//! Converts between librdkafka's partition lists and plain collections.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::{Offset, TopicPartitionList};

/// A topic and a partition number.
pub(super) type Partition = (String, i32);

pub(super) fn partition_list<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, *partition);
    }
    list
}

/// Returns the offsets in `list`, without the partitions that have a logical offset such as
/// `Invalid`.
pub(super) fn offsets(list: &TopicPartitionList) -> BTreeMap<Partition, i64> {
    let definite = list.elements().into_iter().filter_map(|entry| match entry.offset() {
        Offset::Offset(offset) => Some(((entry.topic().to_owned(), entry.partition()), offset)),
        _ => None,
    });
    definite.collect()
}

pub(super) fn partition_set(list: &TopicPartitionList) -> BTreeSet<Partition> {
    list.elements().iter().map(|entry| (entry.topic().to_owned(), entry.partition())).collect()
}
