//! Works out from the settings which receivers must take the alarms of each group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::domain::delivery::{AlarmSettings, Group, GroupMode};
use crate::events::{DestinationName, ReceiverName};

/// Receivers in the order of preference, of which one must take the alarm.
pub type FailoverList = Arc<[ReceiverName]>;

/// The failover lists of one group. An alarm is delivered once it has reached every list in
/// `primary`, or, after its escalation, every list in `escalation`.
#[derive(Debug, Default)]
pub struct DeliveryPlan {
    /// The lists of the group's own receivers.
    pub primary: Vec<FailoverList>,
    /// The lists that an escalation adds.
    pub escalation: Vec<FailoverList>,
    /// How many times its TTL an alarm gets before it is escalated.
    pub rounds: u32,
}

/// Returns one list of all receivers for the mode `failover`, and a list for each for the mode
/// `all`.
fn lists(receivers: &[ReceiverName], mode: GroupMode) -> Vec<FailoverList> {
    let size = match mode {
        GroupMode::All => 1,
        GroupMode::Failover => usize::MAX,
    };
    receivers.chunks(size).map(FailoverList::from).collect()
}

#[derive(Default)]
pub struct Plans {
    by_group: BTreeMap<DestinationName, Arc<DeliveryPlan>>,
    /// The plan for alarms without a group, which are escalated at once.
    unrouted: Arc<DeliveryPlan>,
    /// The plans for the notifications that go to one receiver, and are escalated to no other.
    by_receiver: BTreeMap<ReceiverName, Arc<DeliveryPlan>>,
    /// The plan that calls nobody.
    empty: Arc<DeliveryPlan>,
    /// The receivers that are in more than one plan.
    shared: BTreeSet<ReceiverName>,
}

impl Plans {
    pub fn new(settings: &AlarmSettings) -> Self {
        let last_resort = lists(&settings.escalate_to, GroupMode::Failover);
        let plan = |group: &Group| DeliveryPlan {
            primary: lists(&group.receivers, group.mode),
            escalation: if group.escalate_to.is_empty() {
                last_resort.clone()
            } else {
                lists(&group.escalate_to, group.mode)
            },
            rounds: group.rounds.map_or(1, u32::from),
        };
        let by_group: BTreeMap<_, _> = settings
            .group
            .iter()
            .map(|group| (group.name.clone(), Arc::new(plan(group))))
            .collect();
        let unrouted = DeliveryPlan { primary: Vec::new(), escalation: last_resort, rounds: 0 };
        let (unrouted, mut used, mut shared) =
            (Arc::new(unrouted), BTreeSet::new(), BTreeSet::new());
        for plan in by_group.values().chain([&unrouted]) {
            let all_lists = plan.primary.iter().chain(&plan.escalation);
            let own: BTreeSet<_> = all_lists.flat_map(|list| list.iter().cloned()).collect();
            shared.extend(own.into_iter().filter(|name| !used.insert(name.clone())));
        }
        let by_receiver = settings.receiver.iter().map(|one| {
            let primary = vec![FailoverList::from([one.name.clone()])];
            (
                one.name.clone(),
                Arc::new(DeliveryPlan { primary, escalation: Vec::new(), rounds: 1 }),
            )
        });
        Self {
            by_group,
            unrouted,
            by_receiver: by_receiver.collect(),
            empty: Arc::default(),
            shared,
        }
    }

    /// Returns whether the alarms of several groups can go to the receiver.
    pub fn is_shared(&self, receiver: &ReceiverName) -> bool {
        self.shared.contains(receiver)
    }

    /// Returns the plan of a notification to one receiver. It is empty while the notification
    /// `is_waiting` for an earlier one, and if the receiver is not configured.
    pub fn for_receiver(&self, name: &ReceiverName, is_waiting: bool) -> &Arc<DeliveryPlan> {
        self.by_receiver.get(name).filter(|_| !is_waiting).unwrap_or(&self.empty)
    }

    pub fn get(&self, group: Option<&DestinationName>) -> &Arc<DeliveryPlan> {
        group.and_then(|group| self.by_group.get(group)).unwrap_or(&self.unrouted)
    }
}
