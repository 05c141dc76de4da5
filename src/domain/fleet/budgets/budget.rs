//! The budget of one dependency: its rate, and how that is split into the *shares* of its
//! *callers*, which are the queues that use it and the retries of dead letters that go to it.

use std::collections::BTreeMap;

use super::callers::{CallerLoad, queue_load, record_queue, record_retries};
use crate::domain::congestion::{Caller, Controller, Evidence, Meter, ProbeLatency, StoredLimit};
use crate::domain::fleet::service::Service;
use crate::domain::fleet::signals::Context;
use crate::domain::probe::MaxRate;
use crate::domain::rates::fair_split;
use crate::events::{DependencyName, DependencyStatus, Millis};

/// The callers that obey keep this share of the budget, however much the others take.
const MIN_LEFT: f64 = 0.02;
/// New shares cost a control record for each service. So demand moves them at most once in this
/// time, or in the time for each caller if that is longer.
const MIN_SPLIT_INTERVAL: Millis = 1_000;
const SPLIT_INTERVAL_PER_CALLER: Millis = 10;
/// Demand moves the shares only if a caller that is short would gain this factor.
const MIN_GAIN: f64 = 1.1;

#[derive(Default)]
pub struct Budget {
    /// The configured rate, or `None` for `auto`.
    fixed: Option<f64>,
    controller: Controller,
    meter: Meter,
    probe_latency: ProbeLatency,
    callers: BTreeMap<Caller, CallerLoad>,
    split_at: Millis,
}

impl Budget {
    pub(super) fn restore(stored: StoredLimit) -> Self {
        Self { controller: Controller::restore(stored), ..Self::default() }
    }

    /// Returns the calls per second for all callers, or `None` while `auto` sees no overload.
    pub fn rate(&self) -> Option<f64> {
        self.fixed.or(self.controller.limit())
    }

    pub fn is_auto(&self) -> bool {
        self.fixed.is_none()
    }

    /// Returns the limit that `auto` has found, if it has.
    pub fn found(&self) -> Option<StoredLimit> {
        self.controller.stored()
    }

    pub fn callers(&self) -> &BTreeMap<Caller, CallerLoad> {
        &self.callers
    }

    /// Measures the callers, moves an automatic rate and splits it. `users` are the services that
    /// list or report the dependency.
    pub(super) fn update(
        &mut self,
        context: Context,
        (name, max_rate): (&DependencyName, MaxRate),
        users: &[&Service],
    ) {
        let (now, is_limited) = (context.now, self.controller.limit().is_some());
        let mut queues = Vec::new();
        for &service in users {
            for queue in service.metadata().queues().keys() {
                let caller = record_queue(&mut self.meter, service, queue, is_limited, now);
                queues.push((caller, (service, queue)));
            }
        }
        let retries = record_retries(&mut self.meter, context, name, is_limited);

        self.fixed = max_rate.fixed();
        let is_known = users.iter().all(|service| service.membership().unknown().is_none());
        if self.is_auto() && is_known && !context.overrides.is_frozen() {
            let evidence = self.evidence(context, name, users);
            self.controller.advance(&mut self.meter, evidence, now);
        } else {
            // The sample is taken only for the callers' rates.
            self.meter.sample(MIN_SPLIT_INTERVAL * 2);
        }
        if !self.is_auto() {
            self.controller = Controller::default();
        }

        let mut callers = BTreeMap::new();
        for (caller, queue) in queues {
            let load = queue_load(context, name, queue, self.meter.rate(&caller));
            callers.insert(caller, load);
        }
        for (caller, due) in retries {
            // The limits of `[dead_letters]` may keep retries far below what is due.
            let used = self.meter.rate(&caller);
            let demand = due.min(used.unwrap_or(0.0) * 2.0 + 10.0);
            callers.insert(caller, CallerLoad { demand, used, ..CallerLoad::default() });
        }
        self.meter.retain(|caller| callers.contains_key(caller));
        self.assign_shares(callers, now);
    }

    fn evidence(
        &mut self,
        context: Context,
        name: &DependencyName,
        users: &[&Service],
    ) -> Evidence {
        let probe = context.observations.dependencies.get(name);
        let probed = probe.map(|probe| probe.status(context.now));
        let latest = probe.and_then(|probe| probe.latest(context.now));
        // The debounced status outlasts an overload, so the last result has to agree with it.
        let by_probe = latest.filter(|result| {
            let is_slow = (result.latency_ms.filter(|_| result.status != DependencyStatus::Down))
                .is_some_and(|ms| self.probe_latency.observe(result.at, ms));
            let overloaded = DependencyStatus::Overloaded;
            is_slow || (result.status == overloaded && probed == Some(overloaded))
        });
        let reports = users.iter().filter_map(|service| service.dependencies().status(name));
        let reports = Vec::from_iter(reports.filter(|it| *it != DependencyStatus::Unknown));
        let most_say =
            |status| reports.iter().filter(|it| **it == status).count() * 2 > reports.len();
        let instances = users.iter().flat_map(|service| service.membership().live());
        let by_services = most_say(DependencyStatus::Overloaded)
            .then(|| instances.filter_map(|instance| instance.last_seen()).max());
        Evidence {
            is_down: probed == Some(DependencyStatus::Down) || most_say(DependencyStatus::Down),
            overloaded_at: by_probe.map(|result| result.at).max(by_services.flatten()),
        }
    }

    /// Replaces the callers. They keep their shares unless new ones are needed, or worth the cost.
    fn assign_shares(&mut self, callers: BTreeMap<Caller, CallerLoad>, now: Millis) {
        let before = std::mem::replace(&mut self.callers, callers);
        let Some(rate) = self.rate() else { return };
        for (caller, load) in &mut self.callers {
            if let Some(before) = before.get(caller) {
                load.discount_slack(before, now);
            }
        }
        let new = split(rate, &Vec::from_iter(self.callers.values()));
        let old: Option<Vec<f64>> =
            self.callers.keys().map(|caller| before.get(caller)?.share).collect();
        let interval = MIN_SPLIT_INTERVAL.max(new.len() as Millis * SPLIT_INTERVAL_PER_CALLER);
        let kept = old.filter(|old| {
            let total = old.iter().sum::<f64>() / new.iter().sum::<f64>();
            let mut all = self.callers.values().zip(old.iter().zip(&new));
            let is_any_short =
                all.any(|(load, (old, new))| load.demand > *old && *new > old * MIN_GAIN);
            (0.99..=1.0 + 1e-9).contains(&total)
                && !(is_any_short && now - self.split_at >= interval)
        });
        if kept.is_none() {
            self.split_at = now;
        }
        for (load, share) in self.callers.values_mut().zip(kept.unwrap_or(new)) {
            load.share = Some(share);
        }
    }
}

/// Splits `rate` by demand. What an exempt caller takes beyond its share, the others get less.
fn split(rate: f64, callers: &[&CallerLoad]) -> Vec<f64> {
    if callers.is_empty() {
        return Vec::new();
    }
    let mut shares = fair_split(rate, &Vec::from_iter(callers.iter().map(|load| load.demand)));
    let (mut left, mut obeying) = (rate, Vec::new());
    for (load, share) in callers.iter().zip(&mut shares) {
        match load.exempt {
            Some((_, taken)) => left -= share.max(taken),
            None => obeying.push((load.demand, share)),
        }
    }
    if (1..callers.len()).contains(&obeying.len()) {
        let demands = Vec::from_iter(obeying.iter().map(|(demand, _)| *demand));
        let rest = fair_split(left.max(rate * MIN_LEFT), &demands);
        obeying.into_iter().zip(rest).for_each(|((_, share), new)| *share = new);
    }
    shares
}
