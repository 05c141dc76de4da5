//! The budgets of all dependencies with a `max_rate`. It hands each queue its *share* of them, and
//! stores the limits that `auto` has found.

use std::collections::BTreeMap;

use super::budget::Budget;
use crate::domain::congestion::{Caller, StoredLimit};
use crate::domain::fleet::effect::Effect;
use crate::domain::fleet::service::{BudgetShare, Service};
use crate::domain::fleet::services::Services;
use crate::domain::fleet::signals::Context;
use crate::domain::fleet::state_key::StateKey;
use crate::domain::rates::per_second;
use crate::events::{DependencyName, Millis, Override, QueueName, ServiceName};

/// After a takeover, the stored shares stay for this long. In that time the shards of dead letters
/// report, which may still be retrying at their former shares.
const WARM_UP: Millis = 2_000;

#[derive(Default)]
pub struct Budgets {
    by_dependency: BTreeMap<DependencyName, Budget>,
    stored: BTreeMap<DependencyName, StoredLimit>,
    warm_at: Millis,
}

impl Budgets {
    pub fn restore(
        stored: BTreeMap<DependencyName, StoredLimit>,
        services: &Services,
        now: Millis,
    ) -> Self {
        let budgets = stored.iter().map(|(name, it)| (name.clone(), Budget::restore(it.clone())));
        let has_shares = services.iter().any(|service| !service.budget_shares().is_empty());
        let warm_at = if has_shares { now + WARM_UP } else { now };
        Self { by_dependency: budgets.collect(), stored, warm_at }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&DependencyName, &Budget)> {
        self.by_dependency.iter()
    }

    /// Returns whether any of these dependencies has a rate to keep to.
    pub fn limits_any(&self, names: &[DependencyName]) -> bool {
        names.iter().any(|name| self.by_dependency.get(name).and_then(Budget::rate).is_some())
    }

    /// Returns a note for each budget that a throttle override exceeds by itself. The override wins,
    /// so its sender should hear that it does.
    pub fn exceeded_by(&self, request: &Override, services: &Services) -> Vec<String> {
        let service = request.service.as_ref().and_then(|name| services.get(name));
        let Some((rate, service)) = request.rate.zip(service) else { return Vec::new() };
        // Without a queue, each queue of the service gets the rate.
        let queues = if request.queue.is_some() { 1 } else { service.metadata().queues().len() };
        let total = rate * queues as f64;
        let note = |(name, budget): (&DependencyName, &Budget)| {
            let limit = budget.rate().filter(|limit| total > *limit && uses(service, name))?;
            let (total, limit) = (per_second(total), per_second(limit));
            Some(format!(
                "it allows {total}, and so overrules the max_rate of {name}, which is {limit}"
            ))
        };
        self.iter().filter_map(note).collect()
    }

    /// Returns the attempts per second that a shard of dead letters may make to a dependency, which
    /// is 0 until it has a share. Returns `None` if there is no limit.
    pub fn retry_rate(&self, name: &DependencyName, shard: i32) -> Option<f64> {
        let Some(budget) = self.by_dependency.get(name) else { return Some(0.0) };
        let share = budget.callers().get(&Caller::Retries(shard)).and_then(|load| load.share);
        budget.rate().map(|_| share.unwrap_or(0.0))
    }

    /// Updates each budget, and throttles each queue to the lowest of its shares.
    pub fn run(&mut self, context: Context, services: &mut Services, effects: &mut Vec<Effect>) {
        if context.now < self.warm_at {
            return;
        }
        let mut before = std::mem::take(&mut self.by_dependency);
        let mut shares = BTreeMap::<ServiceName, BTreeMap<QueueName, BudgetShare>>::new();
        for dependency in &context.settings.dependencies {
            let (name, Some(max_rate)) = (&dependency.name, dependency.max_rate) else { continue };
            let users = Vec::from_iter(services.iter().filter(|service| uses(service, name)));
            let mut budget = before.remove(name).unwrap_or_default();
            budget.update(context, (name, max_rate), &users);
            for (caller, load) in budget.callers() {
                let (Caller::Queue(service, queue), Some(rate)) = (caller, load.share) else {
                    continue;
                };
                let own = shares.entry(service.clone()).or_default();
                if own.get(queue).is_none_or(|other| rate < other.rate) {
                    own.insert(queue.clone(), BudgetShare { dependency: name.clone(), rate });
                }
            }
            self.by_dependency.insert(name.clone(), budget);
        }
        services.update_all(|service| {
            let own = shares.remove(service.name()).unwrap_or_default();
            if !(own.is_empty() && service.budget_shares().is_empty() || context.is_frozen(service))
            {
                service.set_budget_shares(own, context.now, effects);
            }
        });
        let found = self.iter().filter_map(|(name, budget)| Some((name.clone(), budget.found()?)));
        let found = BTreeMap::from_iter(found);
        if found != self.stored {
            effects.push(StateKey::Budgets.store(Some(&found).filter(|found| !found.is_empty())));
            self.stored = found;
        }
    }
}

/// Returns whether a service lists or reports the dependency. What it reported when it was last
/// heard counts too, so that it keeps its share through a takeover or a restart of its own.
fn uses(service: &Service, name: &DependencyName) -> bool {
    service.metadata().dependencies().contains(name) || service.dependencies().is_reported(name)
}
