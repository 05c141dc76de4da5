//! Collects the stored state of all services, the *fleet*, from its compacted topic when a node
//! starts or takes over.

use std::collections::BTreeMap;

use super::connectors::ConnectorRecord;
use super::group_rules::GroupClaims;
use super::guard::Guard;
use super::health_events::PublishedStatuses;
use super::limit_alerts::LimitAlert;
use super::message::Message;
use super::moves::Move;
use super::overrides::Overrides;
use super::service::{InstanceRecord, ServiceRecord};
use super::state_key::StateKey;
use super::tracked_alert::{AlertId, TrackedAlert};
use crate::domain::congestion::StoredLimit;
use crate::domain::lag::StoredStatus;
use crate::domain::limits::{Limit, Tenant};
use crate::domain::machine::{Entry, Unreadable, decode, is_format_1};
use crate::domain::settings::Settings;
use crate::events::{DependencyName, GroupName, InstanceId, RuleName, ServiceName};

/// The last value of each key. The fleet is built from it only when the whole log has been read,
/// so the order of a service's and its instances' records does not matter.
#[derive(Default)]
pub struct Snapshot {
    pub settings: Option<Settings>,
    /// The overrides that apply to all services.
    pub overrides: Option<Overrides>,
    /// The last published statuses of the dependencies that Weir probes.
    pub dependencies: Option<PublishedStatuses>,
    /// The rules that a config change has added or edited, while they may need confirmation.
    pub guards: Option<BTreeMap<RuleName, Guard>>,
    pub budgets: Option<BTreeMap<DependencyName, StoredLimit>>,
    pub services: BTreeMap<ServiceName, ServiceRecord<'static>>,
    pub instances: BTreeMap<(ServiceName, InstanceId), InstanceRecord>,
    /// The Kafka Connect connectors, by their service.
    pub connectors: BTreeMap<ServiceName, ConnectorRecord>,
    /// Each consumer group's pauses and lag problems, such as a stalled or unassigned partition.
    pub groups: BTreeMap<GroupName, StoredStatus>,
    /// The rules that fire for each consumer group.
    pub group_claims: BTreeMap<GroupName, GroupClaims>,
    /// The skips and seeks that are under way.
    pub moves: BTreeMap<u64, Move>,
    pub limit_alerts: BTreeMap<(Limit, Tenant), LimitAlert>,
    /// The alerts whose receivers have yet to hear of their end.
    pub alerts: BTreeMap<AlertId, TrackedAlert>,
    /// The heartbeats and registrations that wait, in order, because too many new services have
    /// come at once. The key is a sequence number. An `Entry` adds the message's time and the
    /// topic, partition and offset at which it was read.
    pub waiting: BTreeMap<u64, Entry<Message>>,
}

impl Snapshot {
    /// Takes the next record of the log. `None` is a tombstone.
    pub fn add(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match serde_json::from_str(key)? {
            StateKey::Settings => self.settings = value.map(decode).transpose()?,
            StateKey::Overrides => self.overrides = value.map(decode).transpose()?,
            StateKey::Dependencies => self.dependencies = value.map(decode).transpose()?,
            StateKey::Budgets => self.budgets = value.map(decode).transpose()?,
            StateKey::Guards => self.guards = value.map(decode).transpose()?,
            StateKey::Service(name) => {
                set(&mut self.services, name.clone(), value)?;
                if let Some(record) = self.services.get_mut(&name) {
                    record.has_compressed_control = value.is_some_and(is_format_1);
                }
            }
            StateKey::Instance(service, id) => set(&mut self.instances, (service, id), value)?,
            StateKey::Connector(name) => set(&mut self.connectors, name, value)?,
            StateKey::Group(name) => set(&mut self.groups, name, value)?,
            StateKey::GroupClaims(name) => set(&mut self.group_claims, name, value)?,
            StateKey::Move(id) => set(&mut self.moves, id, value)?,
            StateKey::Alert(id) => set(&mut self.alerts, *id, value)?,
            StateKey::WaitingMessage(number) => set(&mut self.waiting, number, value)?,
            StateKey::LimitAlert(limit, tenant) => {
                set(&mut self.limit_alerts, (limit, tenant), value)?
            }
        }
        Ok(())
    }
}

fn set<K: Ord, V: serde::de::DeserializeOwned>(
    records: &mut BTreeMap<K, V>,
    key: K,
    value: Option<&[u8]>,
) -> Result<(), Unreadable> {
    match value {
        Some(value) => records.insert(key, decode(value)?),
        None => records.remove(&key),
    };
    Ok(())
}
