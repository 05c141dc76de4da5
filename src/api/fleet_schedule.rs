//! Decides which of the fleet's views to rebuild, so that a large fleet takes a bounded time each
//! second.
//!
//! About once a second, a pass rebuilds the views of the next services in a round robin. Between
//! passes, a small service that has changed is rebuilt at once.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::fleet::{Service, Services};
use crate::events::{Millis, ServiceName};

/// A pass stops after the service that brings it to this many instances. The services that change
/// between two passes have a second budget of the same size.
const INSTANCES_PER_PASS: usize = 20_000;
/// A change to a service with more instances waits for that service's pass.
const MAX_INSTANCES_FOR_IMMEDIATE_REFRESH: usize = 200;
/// The shard ticks twice a second. This is a little under a second, so that a pass falls on every
/// second tick.
const PASS_INTERVAL: Millis = 900;

#[derive(Default)]
pub struct RefreshSchedule {
    /// When the next pass is due. The first pass is due at once, and covers every service.
    next_pass_at: Option<Millis>,
    /// The service with which the next pass begins, if the last one stopped before the end.
    resume_from: Option<ServiceName>,
    /// How many more instances of changed services may be rebuilt before the next pass.
    budget: usize,
    changed: BTreeSet<ServiceName>,
    is_all_changed: bool,
}

/// The views to rebuild now.
pub struct Refresh<'a> {
    /// Whether the view of the fleet as a whole is due, besides those of `services`.
    pub includes_fleet: bool,
    pub services: Vec<&'a Service>,
}

impl RefreshSchedule {
    pub fn service_changed(&mut self, service: ServiceName) {
        self.changed.insert(service);
    }

    /// Makes the next refresh cover every service, whatever the budget.
    pub fn all_changed(&mut self) {
        self.is_all_changed = true;
    }

    /// Returns the views to rebuild now, and counts them as rebuilt.
    pub fn take_due<'a>(&mut self, services: &'a Services, now: Millis) -> Refresh<'a> {
        let size = |service: &Service| service.membership().instances().len();
        let covers_all = std::mem::take(&mut self.is_all_changed) || self.next_pass_at.is_none();
        let is_pass_due = covers_all || self.next_pass_at <= Some(now);
        let mut due = BTreeMap::new();
        if is_pass_due {
            (self.next_pass_at, self.budget) = (Some(now + PASS_INTERVAL), INSTANCES_PER_PASS);
            let first = self.resume_from.take().filter(|_| !covers_all);
            let mut instances = 0;
            for service in
                services.iter().skip_while(|service| Some(service.name()) < first.as_ref())
            {
                if instances >= INSTANCES_PER_PASS && !covers_all {
                    self.resume_from = Some(service.name().clone());
                    break;
                }
                instances += size(service);
                due.insert(service.name(), service);
            }
        }
        for service in
            std::mem::take(&mut self.changed).iter().filter_map(|name| services.get(name))
        {
            let fits = size(service) <= MAX_INSTANCES_FOR_IMMEDIATE_REFRESH.min(self.budget);
            if fits && due.insert(service.name(), service).is_none() {
                self.budget -= size(service);
            }
        }
        Refresh { includes_fleet: is_pass_due, services: due.into_values().collect() }
    }
}
