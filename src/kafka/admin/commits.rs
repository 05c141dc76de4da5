//! Requests that read and change one consumer group's commits, for a skip or a seek.
//!
//! `per_group` takes one closure that sends a request, and one that reads its result event. The
//! `None` beside the group says that its coordinator is not known.

use std::collections::BTreeMap;
use std::ptr;
use std::time::Duration;

use rdkafka::bindings::rd_kafka_admin_op_t::*;
use rdkafka::bindings::*;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Admin, Wait};
use super::native::{AdminResult, Owned, array, check, check_code, elements, text};

/// How long a commit may wait for its connection and its answer, whatever the client's timeout is.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A committed offset, with the text that its consumer has committed beside it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commit {
    pub offset: i64,
    pub metadata: String,
}

impl Admin<'_> {
    /// Returns a group's commits by topic and partition. With `stable`, it fails while a transaction
    /// that holds a commit of the group is open.
    pub fn whole_commits(
        &self,
        group: &str,
        stable: bool,
    ) -> AdminResult<BTreeMap<(String, i32), Commit>> {
        let mut answers = self.per_group(
            RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS,
            &[(group, None)],
            |group, call| {
                // SAFETY: the options are live, and an error is ours to destroy.
                let error = unsafe {
                    let set = rd_kafka_AdminOptions_set_require_stable_offsets;
                    Owned::new(set(call.options, stable.into()), rd_kafka_error_destroy)
                };
                match error {
                    Some(_) => Err("librdkafka cannot ask for stable offsets".into()),
                    None => call.list_commits(group),
                }
            },
            // SAFETY: the event is this call's result, and owns all that is read here. Metadata is
            // null, or has `metadata_size` bytes.
            |event| unsafe {
                let result = rd_kafka_event_ListConsumerGroupOffsets_result(event);
                let groups =
                    array(|count| rd_kafka_ListConsumerGroupOffsets_result_groups(result, count));
                let all = checked_partitions(groups)?.iter().filter(|one| one.offset >= 0);
                let commits = all.map(|one| {
                    let metadata = array(|count| {
                        *count = one.metadata_size;
                        one.metadata.cast::<u8>()
                    });
                    let metadata = String::from_utf8_lossy(metadata).into_owned();
                    let at = (text(one.topic).into_owned(), one.partition);
                    (at, Commit { offset: one.offset, metadata })
                });
                Ok(commits.collect())
            },
        );
        answers.remove(0)
    }

    /// Commits offsets for a group, which the broker allows only while the group has no members.
    /// `is_wanted` is asked just before the request is sent.
    pub fn alter_commits(
        &self,
        group: &str,
        commits: &BTreeMap<(String, i32), Commit>,
        is_wanted: impl Fn() -> bool,
    ) -> AdminResult<()> {
        let mut list = TopicPartitionList::with_capacity(commits.len());
        for ((topic, partition), Commit { offset, metadata }) in commits {
            let mut element = list.add_partition(topic, *partition);
            element.set_offset(Offset::Offset(*offset)).map_err(|error| error.to_string())?;
            if !metadata.is_empty() {
                element.set_metadata(metadata);
            }
        }
        // A request for which librdkafka seeks the coordinator cannot be given a timeout, and could
        // go out long after `is_wanted`. So a read finds the coordinator and connects to it first.
        let found = self.memberships(&[(group, None)], "").remove(0)?;
        let coordinator = found.coordinator.ok_or("the group has no coordinator")?;
        let mut answers = self.send_and_wait(
            RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS,
            &[group],
            Wait { request_timeout: Some(COMMIT_TIMEOUT), straggler_wait: None },
            |group, call| {
                // SAFETY: the options are live, and an empty error buffer is not written to.
                check_code(unsafe {
                    rd_kafka_AdminOptions_set_broker(call.options, coordinator, ptr::null_mut(), 0)
                })?;
                match is_wanted() {
                    true => call.alter_commits(group, &list),
                    false => Err("the earlier requests took too long".into()),
                }
            },
            // SAFETY: the event is this call's result, and owns all that is read here.
            |event| unsafe {
                let result = rd_kafka_event_AlterConsumerGroupOffsets_result(event);
                let groups =
                    array(|count| rd_kafka_AlterConsumerGroupOffsets_result_groups(result, count));
                checked_partitions(groups).map(drop)
            },
        );
        answers.remove(0)
    }

    /// Describes each member of a group for people, by its client id and its host.
    pub fn member_names(&self, group: &str) -> AdminResult<Vec<String>> {
        let mut answers = self.per_group(
            RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS,
            &[(group, None)],
            |group, call| call.describe_group(group),
            // SAFETY: the event is this call's result, and owns all that is read here. Members are
            // indexed within their count.
            |event| unsafe {
                let result = rd_kafka_event_DescribeConsumerGroups_result(event);
                let groups =
                    array(|count| rd_kafka_DescribeConsumerGroups_result_groups(result, count));
                let group = *groups.first().ok_or("the broker described no group")?;
                check(rd_kafka_ConsumerGroupDescription_error(group))?;
                let members =
                    (0..rd_kafka_ConsumerGroupDescription_member_count(group)).map(|at| {
                        let member = rd_kafka_ConsumerGroupDescription_member(group, at);
                        let client = text(rd_kafka_MemberDescription_client_id(member));
                        let host = text(rd_kafka_MemberDescription_host(member));
                        let name = format!("{client:?} on {}", host.trim_start_matches('/'));
                        match &*text(rd_kafka_MemberDescription_group_instance_id(member)) {
                            "" => name,
                            id => format!(
                                "{name} (static as {id:?}, so it stays for its session timeout)"
                            ),
                        }
                    });
                Ok(members.collect())
            },
        );
        answers.remove(0)
    }
}

/// Returns the partitions of the one group in a result, unless the group or any of them has failed.
///
/// # Safety
/// The results are live for as long as the slice is borrowed.
unsafe fn checked_partitions(
    groups: &[*const rd_kafka_group_result_t],
) -> AdminResult<&[rd_kafka_topic_partition_t]> {
    let group = *groups.first().ok_or("the broker's answer has no group")?;
    // SAFETY: by the caller's promise.
    let partitions = unsafe {
        check(rd_kafka_group_result_error(group))?;
        elements(rd_kafka_group_result_partitions(group))
    };
    partitions.iter().try_for_each(|one| check_code(one.err))?;
    Ok(partitions)
}
