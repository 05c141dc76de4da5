//! The keys under which the state of all services is stored on a compacted topic, from which a node
//! restores it when it starts or takes over.

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::tracked_alert::AlertId;
use crate::domain::limits::{Limit, Tenant};
use crate::domain::machine::StateChange;
use crate::events::{GroupName, InstanceId, ServiceName};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateKey {
    Settings,
    /// The overrides that apply to all services.
    #[serde(rename = "orders")]
    Overrides,
    /// The last published statuses of the dependencies that Weir probes.
    Dependencies,
    /// The rules that a config change has added or edited, while they may need confirmation.
    Guards,
    /// The limits that Weir has found for dependencies with `max_rate = "auto"`.
    Budgets,
    Service(ServiceName),
    Instance(ServiceName, InstanceId),
    /// The Kafka Connect connector behind a service, with what Weir has changed of it.
    Connector(ServiceName),
    /// The lag problems of a consumer group, which must survive a takeover by another node.
    Group(GroupName),
    /// A skip or a seek that is under way, by its id.
    Move(u64),
    /// The rules that fire for a consumer group.
    GroupClaims(GroupName),
    /// The alert that a service or another user of a shared limit has reached it, while it is
    /// raised.
    LimitAlert(Limit, Tenant),
    /// An alert that a receiver has heard of, or is about to, until its end is sent.
    Alert(Box<AlertId>),
    /// A heartbeat or a registration whose service is new, and waits because too many new services
    /// have come at once. The numbers give their order.
    WaitingMessage(u64),
}

impl StateKey {
    /// Returns the effect that writes this key, or with `None` deletes it.
    pub fn store<T: Serialize>(&self, value: Option<&T>) -> Effect {
        Effect::Store(StateChange::new(self, value))
    }

    pub fn delete(&self) -> Effect {
        self.store::<()>(None)
    }
}
