//! The views of *budgets*. A budget is a dependency's `max_rate`, which is split into *shares* for
//! the queues that use the dependency and for the retries of dead letters that go to it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::congestion::Caller;
use crate::domain::fleet::{Budget, CallerLoad, Fleet};
use crate::domain::rates::per_second;
use crate::events::{DependencyName, QueueName, ServiceName};

/// A view lists at most this many shares.
const MAX_SHARES: usize = 200;

/// The budget of a dependency with a `max_rate`. All rates are in calls per second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetView {
    pub dependency: DependencyName,
    /// Whether Weir finds the rate itself.
    pub auto: bool,
    /// The rate for all callers together, or null while `auto` sees no overload.
    pub rate: Option<f64>,
    /// Why the rate is what it is.
    pub reason: String,
    /// The rate of the calls that are made, if any caller reports it.
    pub used: Option<f64>,
    /// Up to 200 shares. Those with a `note` come first, and then the largest.
    pub shares: Vec<BudgetShareView>,
}

/// The part of a budget for one queue, or for retries if `service` and `queue` are null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetShareView {
    pub service: Option<ServiceName>,
    pub queue: Option<QueueName>,
    /// Its share, or null while the budget has no rate.
    pub rate: Option<f64>,
    /// The rate that it could use, if that is known.
    pub demand: Option<f64>,
    pub used: Option<f64>,
    /// Why it may not keep to its share. What it takes beyond that, the others get less.
    pub note: Option<String>,
}

impl BudgetView {
    pub fn sentence(&self) -> String {
        let rate =
            self.rate.map_or("no limit".into(), |it| format!("a budget of {}", per_second(it)));
        format!("{} has {rate}: {}.", self.dependency, self.reason)
    }
}

impl BudgetShareView {
    pub fn caller(&self) -> String {
        let names = self.service.as_ref().zip(self.queue.as_ref());
        names.map_or("retries".into(), |(service, queue)| format!("{service}/{queue}"))
    }
}

pub fn budget_views(fleet: &Fleet) -> Vec<BudgetView> {
    fleet.budgets().iter().map(|(name, budget)| budget_view(name, budget)).collect()
}

fn budget_view(name: &DependencyName, budget: &Budget) -> BudgetView {
    let (mut shares, mut retries) = (Vec::new(), Vec::new());
    for (caller, load) in budget.callers() {
        match caller {
            Caller::Queue(service, queue) => {
                shares.push(share_view(Some((service, queue)), &[load]))
            }
            Caller::Retries(_) => retries.push(load),
        }
    }
    shares.extend((!retries.is_empty()).then(|| share_view(None, &retries)));
    let size = |share: &BudgetShareView| share.rate.or(share.used).unwrap_or(0.0).round();
    shares
        .sort_by(|a, b| b.note.is_some().cmp(&a.note.is_some()).then(size(b).total_cmp(&size(a))));
    shares.truncate(MAX_SHARES);
    let reason = match budget.found() {
        _ if budget.callers().is_empty() => "no queue's service lists or reports it".into(),
        Some(found) => {
            format!("Weir follows what it can bear, and last cut the rate when {}", found.cause)
        }
        None if budget.is_auto() => "there is no sign of overload".into(),
        None => "that is its max_rate".into(),
    };
    BudgetView {
        dependency: name.clone(),
        auto: budget.is_auto(),
        rate: budget.rate().map(rounded),
        reason,
        used: sum(budget.callers().values().map(|load| load.used)),
        shares,
    }
}

fn share_view(queue: Option<(&ServiceName, &QueueName)>, loads: &[&CallerLoad]) -> BudgetShareView {
    let total = |figure: fn(&CallerLoad) -> Option<f64>| sum(loads.iter().map(|load| figure(load)));
    BudgetShareView {
        service: queue.map(|(service, _)| service.clone()),
        queue: queue.map(|(_, queue)| queue.clone()),
        rate: total(|load| load.share),
        demand: total(|load| Some(load.demand)).filter(|demand| demand.is_finite()),
        used: total(|load| load.used),
        note: loads.iter().find_map(|load| Some(load.exempt.as_ref()?.0.clone())),
    }
}

fn sum(rates: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    rates.flatten().reduce(|a, b| a + b).map(rounded)
}

fn rounded(rate: f64) -> f64 {
    (rate * 1_000.0).round() / 1_000.0
}
