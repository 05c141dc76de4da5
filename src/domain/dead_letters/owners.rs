//! Finds the service that a failed Kafka record belongs to, for the records of a dead-letter topic
//! whose `[[dead_letters.source]]` names no service.

use std::collections::{BTreeMap, BTreeSet};

use crate::events::{GroupName, KafkaRecord, ServiceName};

/// The services that have each consumer group, and those that consume each topic.
#[derive(Default)]
pub struct Owners {
    by_group: BTreeMap<String, BTreeSet<ServiceName>>,
    by_topic: BTreeMap<String, BTreeSet<ServiceName>>,
}

impl Owners {
    pub fn add(&mut self, service: &ServiceName, groups: &[GroupName], topics: &[String]) {
        for group in groups {
            self.by_group.entry(group.to_string()).or_default().insert(service.clone());
        }
        for topic in topics {
            self.by_topic.entry(topic.clone()).or_default().insert(service.clone());
        }
    }

    /// Returns whether the group in which the record failed is a known service's, or for a record
    /// without a group, whether its topic leads to a service.
    pub fn is_certain(&self, record: &KafkaRecord) -> bool {
        record.group.as_ref().is_none_or(|group| self.by_group.contains_key(group))
            && self.find(record).is_some()
    }

    /// Returns the service of the group in which the record failed, or else the only service that
    /// consumes its topic. Of several that share the group, one that consumes the topic is chosen.
    pub fn find(&self, record: &KafkaRecord) -> Option<&ServiceName> {
        let readers = record.topic.as_ref().and_then(|topic| self.by_topic.get(topic));
        match record.group.as_ref().and_then(|group| self.by_group.get(group)) {
            Some(members) => (members.iter())
                .find(|service| readers.is_some_and(|all| all.contains(*service)))
                .or(members.first()),
            None => readers.filter(|all| all.len() == 1)?.first(),
        }
    }
}
