//! Limits each service's memory and number of instances. The *fleet*, or all services together, has
//! a budget of both, and [`Pool`] keeps one service from taking it all. Many services together can,
//! so there is a reserve beyond it for each *family*, or set of similar names, that holds little.
//! Beyond that again is room for the services that the config file or an override names.
//!
//! A service without room first loses its own dead instances. After that its new instances are
//! rejected, and so are the messages that would make a known instance unusually large.

use std::collections::BTreeMap;

use bytesize::ByteSize;

use super::eviction::MAX_EVICTIONS;
use super::names::NameAdmission;
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::families::{has_reserve_for, has_room_beyond_reserve};
use crate::domain::fleet::footprint::Growth;
use crate::domain::fleet::message::Message;
use crate::domain::fleet::services::Services;
use crate::domain::limits::{Limit, LimitReport, Pool, Tenant};
use crate::domain::machine::Entry;
use crate::events::{Invalid, Millis, ServiceName};

const MAX_INSTANCES: u64 = 200_000;
pub const MAX_INSTANCES_PER_SERVICE: usize = 10_000;
/// A known instance's message of up to this size is always taken, so that a full fleet marks no
/// instance down. It is enough for about five queues and ten gauges.
const ORDINARY_MESSAGE_BYTES: u64 = 4_500;
/// A service that holds more than the budget divided by this evicts no other service, because it is
/// itself the reason for the lack of room.
const LARGE_SERVICE_DIVISOR: u64 = 8;
/// The most services that one call of `take_reports` returns.
const MAX_REPORTED: usize = 20;

#[derive(Default)]
pub struct InstanceLimits {
    /// The services that had a message rejected since the last `take_reports`, and what they
    /// lacked.
    refused: BTreeMap<ServiceName, Shortage>,
}

#[derive(Clone, Copy, PartialEq)]
enum Shortage {
    OwnInstances,
    FleetInstances,
    Memory,
}

impl InstanceLimits {
    /// Makes room for a heartbeat or a registration of a service that the fleet has. Returns by how
    /// many bytes the message makes the service grow.
    pub fn make_room(
        &mut self,
        Entry { at, event: message, .. }: &Entry<Message>,
        names: &mut NameAdmission,
        services: &mut Services,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) -> Result<i64, Invalid> {
        let name = message.service();
        let Some(row) = services.row(name) else { return Ok(0) };
        row.service.metadata().check_queue_limit(message.queues())?;
        let known = row.service.membership().instances().get(message.instance());
        let growth = Growth::of(message, &row.service, known);
        // `added` is the bytes of a new instance and new queues, and `message` those of the
        // message itself. `net` is both, less what the message replaces.
        let is_ordinary = growth.added == 0 && growth.message <= ORDINARY_MESSAGE_BYTES;
        // An instance that this node has not heard yet was given its room before the takeover.
        if known
            .is_some_and(|known| is_ordinary || growth.net() <= 0 || known.last_seen().is_none())
        {
            return Ok(growth.net());
        }
        let is_new = known.is_none();
        let is_large = row.bytes > services.memory().capacity / LARGE_SERVICE_DIVISOR;
        // Until a service is steady, which means that its heartbeats keep coming, it evicts no
        // service that was heard later than itself.
        let heard_at = (!row.activity.is_steady()).then_some(*at);
        let mut evictions = 0..MAX_EVICTIONS;
        while let Some(shortage) = shortage(name, is_new, growth.net(), services) {
            let mut has_evicted = false;
            if evictions.next().is_some() {
                services.update(name, |own| has_evicted = own.evict_dead_instance(*at, effects));
                if !has_evicted && !is_large && shortage != Shortage::OwnInstances {
                    has_evicted = names.eviction.evict_for(name, heard_at, services, now, effects);
                }
            }
            if !has_evicted {
                if self.refused.len() < MAX_REPORTED {
                    self.refused.insert(name.clone(), shortage);
                }
                return Err(shortage.error());
            }
        }
        Ok(growth.net())
    }

    /// Returns a report for each service that had a message rejected since the last call.
    pub fn take_reports(&mut self, services: &Services) -> Vec<LimitReport> {
        let reports = std::mem::take(&mut self.refused).into_iter().filter_map(|(name, shortage)| {
            let row = services.row(&name)?;
            let (instances, size) = (row.instance_count(), ByteSize::b(row.bytes));
            let (limit, cure) = match shortage {
                Shortage::OwnInstances => ("the most that a service may have", "split the service"),
                Shortage::FleetInstances => ("its share of the fleet's", "run fewer instances"),
                Shortage::Memory => (
                    "its share of the fleet's memory",
                    "report fewer queues and gauges, or raise memory.limit; if other services have \
                     filled it, list this one as a [[service]] in the config file",
                ),
            };
            Some(LimitReport {
                limit: Limit::Instances,
                problem: format!(
                    "{name} has {instances} instances that take {size}, which is {limit}, so its \
                     new instances are rejected"
                ),
                cure: format!("give each instance a fixed id; otherwise {cure}"),
                tenant: Tenant::Service(name.to_string()),
            })
        });
        reports.collect()
    }
}

/// Returns what keeps a service from growing by `bytes`, and by one instance if that `is_new`.
fn shortage(name: &str, is_new: bool, bytes: i64, services: &Services) -> Option<Shortage> {
    let (row, family) = (services.row(name)?, services.charged_to(name));
    let grown = |held: u64| held.saturating_add_signed(bytes);
    let instances = Pool { capacity: MAX_INSTANCES, used: services.instance_count() as u64 };
    let is_named = services.is_configured(name) || !row.service.overrides().is_empty();
    let has_own_room = |pool, held| is_named && has_room_beyond_reserve(pool, held);
    if is_new && row.instance_count() >= MAX_INSTANCES_PER_SERVICE {
        Some(Shortage::OwnInstances)
    } else if is_new
        && !instances.has_room_for(row.instance_count() as u64)
        && !has_reserve_for(instances, family.instances as u64)
        && !has_own_room(instances, row.instance_count() as u64)
    {
        Some(Shortage::FleetInstances)
    } else {
        let has_memory = services.has_memory_for(grown(row.bytes), grown(family.bytes))
            || has_own_room(services.memory(), grown(row.bytes));
        (!has_memory).then_some(Shortage::Memory)
    }
}

impl Shortage {
    fn error(self) -> Invalid {
        Invalid::new(match self {
            Self::OwnInstances => format!(
                "{} instances of one service: the limit is {MAX_INSTANCES_PER_SERVICE}",
                MAX_INSTANCES_PER_SERVICE + 1
            ),
            Self::FleetInstances => {
                format!("the service has its share of the instances: the limit is {MAX_INSTANCES}")
            }
            Self::Memory => {
                "the service has its share of the fleet's memory: the limit is memory.limit".into()
            }
        })
    }
}
