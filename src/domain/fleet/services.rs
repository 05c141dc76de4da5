//! The table of all services, which together are the *fleet*. It counts the memory and the
//! instances of each, and tracks which to store. `admission` decides what may come in.
//!
//! A *family* is the names that look alike, such as `job-1` and `job-2`. Beyond each limit lies a
//! *reserve* for the families that hold little.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::effect::Effect;
use super::families::{
    Families, Family, FamilyId, MAX_SERVICES, MAX_SERVICES_WITH_RESERVE, has_reserve_for,
    is_open_to_new_names,
};
use super::footprint::{SERVICE_BYTES, match_bytes, service_bytes};
use super::matcher::Matcher;
use super::service::{InstanceRecord, Service, ServiceRecord};
use super::standing::{Activity, Expendable};
use crate::domain::limits::{Budget, Pool};
use crate::domain::settings::Settings;
use crate::events::{InstanceId, Invalid, Millis, ServiceName, Span, limits};

/// A family is a *crowd* from this many names on, or with more than an eighth of the fleet's memory.
const CROWD_NAMES: usize = 1_000;
/// One `recount` stops once it has covered this many bytes, which bounds its time.
const BYTES_PER_RECOUNT: u64 = 8 << 20;

#[derive(Default)]
pub struct Services {
    by_name: BTreeMap<ServiceName, Row>,
    totals: Totals,
    /// The fleet's budget of memory, in bytes.
    budget: u64,
    /// What the consumer groups whose lag is polled take of that budget.
    lag_bytes: u64,
    /// The services that the config file lists, or names in a rule or an autoscaler.
    configured: BTreeSet<ServiceName>,
    matcher: Matcher,
    /// The service after which the next `recount` begins.
    recounted: Option<ServiceName>,
    /// The services that the next `flush` has to look at.
    touched: BTreeSet<ServiceName>,
    targets_changed: bool,
}

/// A service, with what the table knows about it.
pub struct Row {
    pub service: Service,
    /// What has been heard from its instances. It is *steady* once their heartbeats keep coming.
    pub activity: Activity,
    /// The estimated memory. Each message adjusts it, and `recount` corrects it.
    pub bytes: u64,
    pub family: FamilyId,
}

/// The sums over all rows.
#[derive(Default)]
struct Totals {
    /// The services that an instance has named.
    heard: usize,
    instances: usize,
    bytes: u64,
    families: Families,
}

/// What a [`flush`](Services::flush) has found.
pub struct Flushed {
    /// The services with a stored change. One that only had routine heartbeats is not among them.
    pub changed: BTreeSet<ServiceName>,
    /// Whether the consumer groups to watch or the URLs to probe may have changed.
    pub targets_changed: bool,
}

impl Row {
    pub fn instance_count(&self) -> usize {
        self.service.membership().instances().len()
    }
}

impl Totals {
    fn add(&mut self, row: &Row) {
        self.heard += usize::from(row.activity.is_heard());
        self.instances += row.instance_count();
        self.bytes += row.bytes;
        let family = &mut self.families[row.family];
        family.instances += row.instance_count();
        family.bytes += row.bytes;
    }

    fn subtract(&mut self, row: &Row) {
        self.heard -= usize::from(row.activity.is_heard());
        self.instances -= row.instance_count();
        self.bytes -= row.bytes;
        let family = &mut self.families[row.family];
        family.instances -= row.instance_count();
        family.bytes -= row.bytes;
    }
}

impl Services {
    /// Restores every record, whatever the limits are.
    pub fn restore(
        records: BTreeMap<ServiceName, ServiceRecord>,
        instances: BTreeMap<(ServiceName, InstanceId), InstanceRecord>,
        now: Millis,
    ) -> Self {
        let mut restored = Self::default();
        let mut stored: BTreeMap<_, _> =
            records.into_iter().map(|(name, record)| (name, (record, BTreeMap::new()))).collect();
        for ((service, id), record) in instances {
            stored.entry(service).or_default().1.insert(id, record);
        }
        for (name, (record, instances)) in stored {
            let service = Service::restore(name.clone(), record, instances, now);
            restored.touched.extend(service.has_outdated_control().then(|| name.clone()));
            let (activity, bytes) = (Activity::restored(&service), service_bytes(&service, now));
            let row =
                Row { service, activity, bytes, family: restored.totals.families.join(&name) };
            restored.totals.add(&row);
            restored.by_name.insert(name, row);
        }
        restored
    }

    /// Takes from the configuration the budget of memory, the services that have to stay, and the
    /// rules and autoscalers of each service.
    pub fn configure(&mut self, settings: &Settings) {
        self.budget = settings.memory.bytes(Budget::Fleet);
        let listed = settings.services.iter().map(|listed| listed.name.clone());
        let of_rules = settings.rules.iter().filter_map(|rule| rule.selector());
        let selectors = of_rules.chain(settings.autoscalers.iter().map(|entry| entry.selector()));
        self.configured = listed.chain(selectors.flat_map(|selector| selector.names())).collect();
        self.matcher = Matcher::new(settings);
        for row in self.by_name.values_mut() {
            rematch(row, &self.matcher, &mut self.totals);
        }
    }

    /// Finds anew the rules and autoscalers of the services whose labels or queues may have changed.
    pub fn rematch_changed(&mut self) {
        for name in &self.touched {
            let row = self.by_name.get_mut(name);
            if let Some(row) = row.filter(|row| row.service.may_match_differently()) {
                rematch(row, &self.matcher, &mut self.totals);
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&Service> {
        self.row(name).map(|row| &row.service)
    }

    /// Returns the service, unless only an override has named it.
    pub fn get_known(&self, name: &str) -> Option<&Service> {
        self.get(name).filter(|service| service.is_known())
    }

    pub fn row(&self, name: &str) -> Option<&Row> {
        self.by_name.get(name)
    }

    /// Returns the services in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Service> {
        self.rows().map(|row| &row.service)
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.by_name.values()
    }

    pub fn instance_count(&self) -> usize {
        self.totals.instances
    }

    /// Returns how many services an instance has named.
    pub fn heard_count(&self) -> usize {
        self.totals.heard
    }

    /// Returns the fleet's budget of memory, and how much of it is used.
    pub fn memory(&self) -> Pool {
        Pool { capacity: self.budget, used: self.totals.bytes + self.lag_bytes }
    }

    pub fn families(&self) -> &Families {
        &self.totals.families
    }

    /// Returns what counts against a name when it asks for a reserve. That is all of its family, but
    /// a service of the config file answers only for itself.
    pub fn charged_to(&self, name: &str) -> Family {
        let family = match self.row(name) {
            Some(row) if self.is_configured(name) => {
                return Family { names: 1, instances: row.instance_count(), bytes: row.bytes };
            }
            Some(row) => Some(row.family),
            None => self.families().find(name),
        };
        family.map(|id| self.families()[id]).unwrap_or_default()
    }

    /// Returns whether a family holds so much of the fleet that it may be a flood.
    pub fn is_crowd(&self, id: FamilyId) -> bool {
        let family = self.families()[id];
        family.names >= CROWD_NAMES || family.bytes > self.budget / 8
    }

    pub fn is_in_crowd(&self, name: &str) -> bool {
        self.families().find(name).is_some_and(|id| self.is_crowd(id))
    }

    /// Returns whether an instance may name a new service that takes `bytes`.
    pub fn has_room_for_name(&self, name: &str, bytes: u64) -> bool {
        let family = self.charged_to(name);
        family.has_place(self.totals.heard)
            && is_open_to_new_names(self.memory())
            && self.has_memory_for(bytes, family.bytes + bytes)
    }

    /// Returns whether a service may grow to `bytes`, and its family with it to `family_bytes`.
    ///
    /// Many equal services can fill all of the budget. So that they lock no new service out, a small
    /// one of any family may use the first half of the reserve, which is an eighth of the budget.
    pub fn has_memory_for(&self, bytes: u64, family_bytes: u64) -> bool {
        // This is enough for a service with a few ordinary instances.
        const SMALL_BYTES: u64 = 32_000;
        let memory = self.memory();
        memory.has_room_for(bytes)
            || (bytes <= SMALL_BYTES && memory.used < memory.capacity / 8 * 9)
            || has_reserve_for(memory, family_bytes)
    }

    pub fn is_configured(&self, name: &str) -> bool {
        self.configured.contains(name)
    }

    /// Returns why a service may be evicted, or `None` if it has to stay.
    pub fn expendable(&self, row: &Row) -> Option<Expendable> {
        row.activity.expendable(&row.service).filter(|_| !self.is_configured(row.service.name()))
    }

    /// Returns whether a service is dead or was heard only once, and no override, rule or config
    /// entry needs it. Such services come last wherever services compete, as for the polling of
    /// lag.
    pub fn is_minor(&self, row: &Row) -> bool {
        // An `Unconfirmed` service was live before a takeover, and has not been heard since.
        self.expendable(row).is_some_and(|why| why != Expendable::Unconfirmed)
    }

    /// Returns a service that an override or the config file names, and creates it if it is new.
    /// These names have room of their own, which no instance can take.
    pub fn admit(&mut self, name: &ServiceName) -> Result<&mut Service, Invalid> {
        if !self.by_name.contains_key(name) && !self.is_configured(name) {
            let unknown = self.by_name.len() - self.totals.heard.min(MAX_SERVICES_WITH_RESERVE);
            if !self.charged_to(name).has_place(unknown) {
                let what = "services that overrides have named (clear or forget some)";
                limits::at_most(what, unknown + 1, MAX_SERVICES)?;
            }
        }
        self.touched.insert(name.clone());
        Ok(&mut self.create(name).service)
    }

    /// Returns a service's row, which is created if it is new. No limit is checked.
    fn create(&mut self, name: &ServiceName) -> &mut Row {
        self.by_name.entry(name.clone()).or_insert_with(|| {
            let (service, family) = (Service::new(name.clone()), self.totals.families.join(name));
            let row = Row { service, activity: Activity::default(), bytes: SERVICE_BYTES, family };
            self.totals.add(&row);
            row
        })
    }

    /// Creates a service that an instance has named, which `admission` has found room for.
    /// `first_heartbeat` is the time of an earlier heartbeat, if one is remembered.
    pub fn insert(&mut self, name: &ServiceName, first_heartbeat: Option<Millis>) {
        self.create(name).activity.first_heartbeat = first_heartbeat;
    }

    /// Runs `apply`, which gives a service a heartbeat or a registration. `growth` is what that
    /// adds in bytes.
    pub fn record_message(
        &mut self,
        name: &ServiceName,
        is_heartbeat: bool,
        at: Millis,
        growth: i64,
        apply: impl FnOnce(&mut Service),
    ) {
        let Some(row) = self.by_name.get_mut(name) else { return };
        self.totals.subtract(row);
        let was_steady = row.activity.is_steady();
        row.activity.record(is_heartbeat, at);
        row.bytes = row.bytes.saturating_add_signed(growth);
        apply(&mut row.service);
        self.totals.add(row);
        // Once a service's heartbeats keep coming, its consumer groups get priority when lag is
        // polled.
        self.targets_changed |= row.activity.is_steady() != was_steady
            && row.service.metadata().queues().values().any(|queue| queue.group.is_some());
        self.touched.insert(name.clone());
    }

    /// Returns an existing service for changing. The next `flush` looks at it in any case.
    pub fn touch(&mut self, name: &ServiceName) -> Option<&mut Service> {
        let row = self.by_name.get_mut(name)?;
        self.touched.insert(name.clone());
        Some(&mut row.service)
    }

    /// Runs `update` on a service if it exists. The next `flush` looks at it if it has changed.
    pub fn update(&mut self, name: &ServiceName, update: impl FnOnce(&mut Service)) {
        if let Some(row) = self.by_name.get_mut(name) {
            track(row, update, &mut self.totals, &mut self.touched);
        }
    }

    /// Runs `update` on every service, in the order of their names.
    pub fn update_all(&mut self, mut update: impl FnMut(&mut Service)) {
        for row in self.by_name.values_mut() {
            track(row, &mut update, &mut self.totals, &mut self.touched);
        }
    }

    /// Counts the memory of the next services in a round robin from scratch. `lag_bytes` is what
    /// the watched groups take of the same budget.
    pub fn recount(&mut self, lag_bytes: u64, now: Millis) {
        self.lag_bytes = lag_bytes;
        let start = self.recounted.take().map_or(Bound::Unbounded, Bound::Excluded);
        let mut counted = 0;
        for (name, row) in self.by_name.range_mut::<ServiceName, _>((start, Bound::Unbounded)) {
            self.totals.subtract(row);
            row.bytes = service_bytes(&row.service, now);
            self.totals.add(row);
            counted += row.bytes;
            if counted >= BYTES_PER_RECOUNT {
                self.recounted = Some(name.clone());
                break;
            }
        }
    }

    pub fn remove(&mut self, name: &ServiceName, effects: &mut Vec<Effect>) {
        let Some(row) = self.by_name.remove(name) else { return };
        self.totals.subtract(&row);
        self.totals.families.leave(name, row.family);
        self.targets_changed = true;
        row.service.delete(effects);
    }

    /// Removes each service that only overrides have named, once none of them is left and its last
    /// control record is older than `after`.
    pub fn remove_unknown(&mut self, after: Span, now: Millis, effects: &mut Vec<Effect>) {
        let is_unused = |service: &&Service| {
            !service.is_known()
                && service.membership().instances().is_empty()
                && service.overrides().is_empty()
                && service
                    .desired()
                    .control()
                    .is_none_or(|control| control.issued_at <= now - after.millis())
        };
        let unused: Vec<_> =
            self.iter().filter(is_unused).map(|service| service.name().clone()).collect();
        unused.iter().for_each(|name| self.remove(name, effects));
    }

    /// Ends a batch of inputs by flushing each service that the batch has touched.
    pub fn flush(&mut self, now: Millis, effects: &mut Vec<Effect>) -> Flushed {
        self.rematch_changed();
        let mut changed = std::mem::take(&mut self.touched);
        let mut targets_changed = std::mem::take(&mut self.targets_changed);
        changed.retain(|name| {
            let Some(row) = self.by_name.get_mut(name) else { return false };
            let changes = row.service.flush(now, effects);
            targets_changed |= changes.targets;
            changes.any()
        });
        Flushed { changed, targets_changed }
    }
}

/// Gives a service the rules and autoscalers that select it, and counts their memory.
fn rematch(row: &mut Row, matcher: &Matcher, totals: &mut Totals) {
    totals.subtract(row);
    let before = match_bytes(&row.service);
    matcher.apply(&mut row.service);
    row.bytes = (row.bytes + match_bytes(&row.service)).saturating_sub(before);
    totals.add(row);
}

/// Runs `update` on a service, keeps `totals` right, and adds the service to `touched` if it has
/// changes to store. An instance that goes is taken to be of its service's average size.
fn track(
    row: &mut Row,
    update: impl FnOnce(&mut Service),
    totals: &mut Totals,
    touched: &mut BTreeSet<ServiceName>,
) {
    totals.subtract(row);
    let before = row.instance_count();
    update(&mut row.service);
    if let removed @ 1.. = before.saturating_sub(row.instance_count()) {
        row.bytes -= row.bytes.saturating_sub(SERVICE_BYTES) / before as u64 * removed as u64;
    }
    totals.add(row);
    if row.service.has_changes() {
        touched.insert(row.service.name().clone());
    }
}
