//! Requests that list consumer groups, their members and their committed offsets.
//!
//! A `GroupAddress` is a group's id, and its coordinator if that is known. `pipeline` and
//! `per_group` take one closure that sends a request, and one that reads its result event.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::rd_kafka_admin_op_t::*;
use rdkafka::bindings::rd_kafka_consumer_group_state_t::*;
use rdkafka::bindings::*;

use super::client::Admin;
use super::client::{Call, GroupAddress};
use super::native::AdminResult;
use super::native::{array, c_name, check, check_code, elements, text};

/// Committed offsets, by topic and partition.
pub type Commits = BTreeMap<String, BTreeMap<i32, i64>>;

/// How a group's members share its partitions.
#[derive(Clone, Debug, PartialEq)]
pub enum Protocol {
    /// The classic protocol. `assignor` is empty while the group has no members.
    Classic { assignor: String },
    /// The consumer protocol of KIP-848.
    Consumer,
}

impl Default for Protocol {
    fn default() -> Self {
        Self::Classic { assignor: String::new() }
    }
}

/// A group's members and their partitions. The default describes a group that does not exist.
#[derive(Debug, Default)]
pub struct Membership {
    /// Whether there is a classic or KIP-848 group of this id. One of another type may exist.
    pub exists: bool,
    pub protocol: Protocol,
    pub members: u32,
    pub rebalancing: bool,
    /// Whether the group exists only through commits, and no consumer has ever joined it.
    pub standalone: bool,
    pub assigned: BTreeMap<String, BTreeSet<i32>>,
    /// The id of the broker that coordinates the group.
    pub coordinator: Option<i32>,
}

fn has_no_members(state: rd_kafka_consumer_group_state_t) -> bool {
    matches!(state, RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY | RD_KAFKA_CONSUMER_GROUP_STATE_DEAD)
}

impl Call {
    pub(super) fn describe_group(self, group: &str) -> AdminResult<()> {
        let group = c_name(group)?;
        let names = &mut group.as_ptr();
        // SAFETY: the pointers of a call are live, and the one name is copied.
        unsafe { rd_kafka_DescribeConsumerGroups(self.client, names, 1, self.options, self.queue) };
        Ok(())
    }

    pub(super) fn list_commits(self, group: &str) -> AdminResult<()> {
        let Self { client, options, queue } = self;
        let group = c_name(group)?;
        // SAFETY: the pointers of a call are live. The request is copied, and is ours to destroy.
        // No list of partitions means all.
        unsafe {
            let mut request = rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), ptr::null());
            rd_kafka_ListConsumerGroupOffsets(client, &mut request, 1, options, queue);
            rd_kafka_ListConsumerGroupOffsets_destroy(request);
        }
        Ok(())
    }

    pub(super) fn alter_commits(self, group: &str, list: &TopicPartitionList) -> AdminResult<()> {
        let Self { client, options, queue } = self;
        let group = c_name(group)?;
        // SAFETY: the pointers of a call are live. The request is copied, and is ours to destroy.
        unsafe {
            let mut request = rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            rd_kafka_AlterConsumerGroupOffsets(client, &mut request, 1, options, queue);
            rd_kafka_AlterConsumerGroupOffsets_destroy(request);
        }
        Ok(())
    }
}

impl Admin<'_> {
    /// Returns each group, and whether it has members. The groups of a broker that is down are
    /// missing.
    pub fn list_groups(&self) -> AdminResult<Vec<(String, bool)>> {
        let mut answers = self.pipeline(
            RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS,
            &[()],
            |(), call| {
                // SAFETY: the pointers of a call are live.
                unsafe { rd_kafka_ListConsumerGroups(call.client, call.options, call.queue) };
                Ok(())
            },
            // SAFETY: the event is this call's result, and owns all that is read here.
            |event| unsafe {
                let result = rd_kafka_event_ListConsumerGroups_result(event);
                let errors =
                    array(|count| rd_kafka_ListConsumerGroups_result_errors(result, count));
                let valid = array(|count| rd_kafka_ListConsumerGroups_result_valid(result, count));
                if let ([error, ..], []) = (errors, valid) {
                    check(*error)?;
                }
                let groups = valid.iter().map(|group| {
                    let name = text(rd_kafka_ConsumerGroupListing_group_id(*group));
                    (name.into(), !has_no_members(rd_kafka_ConsumerGroupListing_state(*group)))
                });
                Ok(groups.collect())
            },
        );
        answers.remove(0)
    }

    /// Returns the share groups and the Streams groups, which librdkafka leaves out of its list.
    ///
    /// librdkafka's older call, `rd_kafka_list_groups`, lists every group, and gives the state
    /// `Dead` to each that is not classic. KIP-848 groups are among those, so the groups that
    /// `list_groups` returns are taken out. It shows neither the type nor the members of the rest.
    pub fn list_share_and_streams_groups(&self) -> AdminResult<BTreeSet<String>> {
        let all = self.blocking_call(|client, timeout| client.group_states(timeout))?;
        let mut others: BTreeSet<_> =
            all.into_iter().filter(|(_, state)| state == "Dead").map(|(name, _)| name).collect();
        if !others.is_empty() {
            self.list_groups()?.iter().for_each(|(name, _)| _ = others.remove(name));
        }
        Ok(others)
    }

    /// Describes classic and KIP-848 groups alike. Members with the client id `ignored` are Weir's
    /// own, and are left out.
    pub fn memberships(
        &self,
        groups: &[GroupAddress],
        ignored: &str,
    ) -> Vec<AdminResult<Membership>> {
        self.per_group(
            RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS,
            groups,
            |group, call| call.describe_group(group),
            // SAFETY: the event is this call's result, and owns the description.
            |event| unsafe {
                let result = rd_kafka_event_DescribeConsumerGroups_result(event);
                let groups =
                    array(|count| rd_kafka_DescribeConsumerGroups_result_groups(result, count));
                membership(*groups.first().ok_or("the broker described no group")?, ignored)
            },
        )
    }

    /// Returns each group's committed offsets. It needs a client from [`Admin::for_groups`].
    pub fn commits(&self, groups: &[GroupAddress]) -> Vec<AdminResult<Commits>> {
        self.per_group(
            RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS,
            groups,
            |group, call| call.list_commits(group),
            // SAFETY: the event is this call's result, and owns all that is read here.
            |event| unsafe {
                let result = rd_kafka_event_ListConsumerGroupOffsets_result(event);
                let groups =
                    array(|count| rd_kafka_ListConsumerGroupOffsets_result_groups(result, count));
                let group = *groups.first().ok_or("the broker gave no offsets")?;
                check(rd_kafka_group_result_error(group))?;
                let mut commits = Commits::new();
                for commit in elements(rd_kafka_group_result_partitions(group)) {
                    check_code(commit.err)?;
                    if commit.offset >= 0 {
                        let topic = commits.entry(text(commit.topic).into()).or_default();
                        topic.insert(commit.partition, commit.offset);
                    }
                }
                Ok(commits)
            },
        )
    }
}

/// # Safety
/// `group` is live.
unsafe fn membership(
    group: *const rd_kafka_ConsumerGroupDescription_t,
    ignored: &str,
) -> AdminResult<Membership> {
    // SAFETY: the description owns all that is read here, and members are indexed within their count.
    unsafe {
        let error = rd_kafka_ConsumerGroupDescription_error(group);
        if rd_kafka_error_code(error) == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND {
            return Ok(Membership::default());
        }
        check(error)?;
        let state = rd_kafka_ConsumerGroupDescription_state(group);
        let all = rd_kafka_ConsumerGroupDescription_member_count(group);
        let mut members = 0;
        let mut assigned = BTreeMap::<String, BTreeSet<i32>>::new();
        for index in 0..all {
            let member = rd_kafka_ConsumerGroupDescription_member(group, index);
            if text(rd_kafka_MemberDescription_client_id(member)) == ignored {
                continue;
            }
            members += 1;
            let assignment = rd_kafka_MemberDescription_assignment(member);
            for partition in elements(rd_kafka_MemberAssignment_partitions(assignment)) {
                assigned
                    .entry(text(partition.topic).into())
                    .or_default()
                    .insert(partition.partition);
            }
        }
        let coordinator = rd_kafka_ConsumerGroupDescription_coordinator(group);
        let is_classic = rd_kafka_ConsumerGroupDescription_type(group)
            != rd_kafka_consumer_group_type_t::RD_KAFKA_CONSUMER_GROUP_TYPE_CONSUMER;
        let assignor = text(rd_kafka_ConsumerGroupDescription_partition_assignor(group)).into();
        Ok(Membership {
            exists: state != RD_KAFKA_CONSUMER_GROUP_STATE_DEAD,
            protocol: if is_classic { Protocol::Classic { assignor } } else { Protocol::Consumer },
            coordinator: (!coordinator.is_null())
                .then(|| rd_kafka_Node_id(coordinator))
                .filter(|id| *id >= 0),
            members,
            // librdkafka reports the transitional states of KIP-848 as unknown, so any state but
            // stable counts.
            rebalancing: members > 0 && state != RD_KAFKA_CONSUMER_GROUP_STATE_STABLE,
            standalone: state == RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY
                && rd_kafka_ConsumerGroupDescription_is_simple_consumer_group(group) != 0,
            assigned,
        })
    }
}

#[cfg(test)]
impl Admin<'_> {
    /// Commits `offset` on the first `partitions` of a topic, for each pair of group and topic.
    pub fn set_commits(
        &self,
        groups: &[(&str, &str)],
        partitions: i32,
        offset: i64,
    ) -> Vec<AdminResult<()>> {
        let topics: BTreeMap<_, _> = groups.iter().copied().collect();
        self.per_group(
            RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS,
            &groups.iter().map(|(group, _)| (*group, None)).collect::<Vec<_>>(),
            |group, call| {
                let topic = topics[group];
                let mut list = TopicPartitionList::new();
                list.add_partition_range(topic, 0, partitions - 1);
                list.set_all_offsets(rdkafka::Offset::Offset(offset)).map_err(|e| e.to_string())?;
                call.alter_commits(group, &list)
            },
            |_| Ok(()),
        )
    }
}
