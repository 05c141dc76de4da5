//! The requests of a skip or a seek, as made to the real Kafka.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode::{MessageSizeTooLarge, TopicAuthorizationFailed};

use super::broker::{Broker, GroupState, Partition};
use crate::domain::machine::to_json;
use crate::domain::moves::Obstacle::{self, Permanent, Temporary};
use crate::events::{DeadLetter, KafkaRecord, Millis, Topic};
use crate::kafka::admin::{Commit, Edge, Operation, Rights, is_forbidden, is_missing};
use crate::kafka::{Admin, Clock, KafkaHandle, Reader, headers};

const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// No member has this client id. Weir's own member, which renews the offsets of a stopped queue,
/// counts like any other: the broker takes no commit from outside until it has left.
const NO_CLIENT: &str = "\0";

pub struct KafkaBroker<'a> {
    pub kafka: &'a KafkaHandle,
    /// A client from [`Admin::for_groups`].
    pub groups: &'a Admin<'static>,
    /// The groups in which Weir's nodes share their work.
    pub own_groups: &'a [String],
    pub clock: &'a Clock,
    pub tokio: &'a tokio::runtime::Handle,
}

/// Turns the failure of a request into an obstacle. `doing` completes "Weir cannot".
fn failed<E: Display>(doing: &str) -> impl Fn(E) -> Obstacle {
    move |error| {
        let cause = format!("{error:#}");
        let kind = if is_forbidden(&cause) || is_missing(&cause) { Permanent } else { Temporary };
        kind(format!("Weir cannot {doing}: {cause}"))
    }
}

/// Fails if the broker says that Weir may not read a group or a topic. Committing takes that right
/// on both, and finding it missing halfway would leave the group half moved.
fn require_read(rights: Rights, resource: &str) -> Result<(), Obstacle> {
    match rights {
        Some(granted) if !granted.contains(&Operation::Read) => {
            Err(Permanent(format!("Weir needs the right to Read {resource}")))
        }
        _ => Ok(()),
    }
}

impl Broker for KafkaBroker<'_> {
    fn group(&self, group: &str) -> Result<GroupState, Obstacle> {
        if self.own_groups.iter().any(|own| own == group) {
            return Err(Permanent(format!("the group {group:?} is Weir's own")));
        }
        let failed = failed::<String>("describe the group");
        require_read(self.groups.group_rights(&[group]).remove(0).map_err(&failed)?, "the group")?;
        // `None` says that the group's coordinator is not known.
        let found = self.groups.memberships(&[(group, None)], NO_CLIENT).remove(0);
        let found = found.map_err(&failed)?;
        let members = match found.members {
            0 => Vec::new(),
            _ => self.groups.member_names(group).map_err(&failed)?,
        };
        let assigned_topics = found.assigned.into_keys().collect();
        Ok(GroupState { exists: found.exists, members, assigned_topics })
    }

    fn commits(&self, group: &str, stable: bool) -> Result<BTreeMap<Partition, Commit>, Obstacle> {
        self.groups.whole_commits(group, stable).map_err(failed("read the group's commits"))
    }

    fn partition_count(&self, topic: &str) -> Result<i32, Obstacle> {
        let rights = self.kafka.admin.topic_rights(&[topic]).remove(0);
        require_read(rights.map_err(failed("describe a topic"))?, &format!("the topic {topic}"))?;
        let count =
            self.kafka.admin.partitions_if_any(topic).map_err(failed("describe a topic"))?;
        count.ok_or_else(|| Permanent(format!("Kafka has no topic {topic}")))
    }

    fn logs(&self, partitions: &[Partition]) -> Result<Vec<Range<i64>>, Obstacle> {
        self.kafka.admin.offset_ranges(partitions).map_err(failed("list the offsets"))
    }

    fn offsets_at(&self, partitions: &[Partition], time: Millis) -> Result<Vec<i64>, Obstacle> {
        self.kafka.admin.offsets_at(partitions, Some(time)).map_err(failed("look the time up"))
    }

    fn first_record(&self, at: &Partition, offset: i64) -> Result<Option<KafkaRecord>, Obstacle> {
        let (topic, partition) = (at.0.as_str(), at.1);
        // Weir's topics hold the payloads of every service, and a letter would show the record.
        if Topic::is_own(topic, &self.kafka.prefix) {
            return Err(Permanent(format!(
                "a skip does not read Weir's own topic {topic}; seek to the next offset"
            )));
        }
        let end = self.kafka.admin.offsets(Edge::Stable, &[(topic, partition)]).remove(0);
        let range = offset..end.map_err(failed("list the offsets"))?;
        let (id, started) = (format!("{}.moves", self.kafka.prefix), Instant::now());
        let mut found = None;
        let reader = Reader::new(&self.kafka.cluster, &id, Reader::RANDOM_ACCESS);
        let read = reader.and_then(|reader| {
            let is_wanted = || started.elapsed() < READ_TIMEOUT;
            reader.read_records(topic, partition, range, is_wanted, |record| {
                found = Some(KafkaRecord {
                    topic: Some(topic.to_owned()),
                    partition: Some(partition),
                    offset: Some(record.offset()),
                    key: record.key().map(Vec::from),
                    value: record.payload().map(Vec::from),
                    headers: headers(record),
                    ..KafkaRecord::default()
                });
                Ok(ControlFlow::Break(()))
            })
        });
        read.map(|()| found).map_err(failed("read the record"))
    }

    fn keep(&self, letter: &DeadLetter) -> Result<(), Obstacle> {
        let (key, value) = (Some(letter.service.as_str()), to_json(letter));
        let sent = self.tokio.block_on(self.kafka.produce(Topic::DeadLetters, key, &value));
        sent.map(drop).map_err(|error| {
            let topic = self.kafka.topic(Topic::DeadLetters);
            let cause = format!("Weir cannot write the record's letter to {topic}: {error}");
            match error.rdkafka_error_code() {
                Some(MessageSizeTooLarge | TopicAuthorizationFailed) => Permanent(cause),
                _ => Temporary(cause),
            }
        })
    }

    fn alter(
        &self,
        group: &str,
        commits: &BTreeMap<Partition, Commit>,
        until: Millis,
    ) -> Result<(), Obstacle> {
        let altered = self.groups.alter_commits(group, commits, || self.clock.now() < until);
        altered.map_err(failed("commit the offsets"))
    }
}
