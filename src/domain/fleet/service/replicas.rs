//! Works out how many instances an autoscaled queue needs, for an external scaler such as KEDA.
//!
//! *Replicas* are instances of the service, as in Kubernetes. The *total* is the number of the
//! queue's consumers over all of them. The *slow start* is the ramp-up of the total after an
//! outage.

use super::autoscaler::Autoscaler;
use super::desired::DesiredState;
use super::instance::Instance;
use super::membership::Membership;
use crate::domain::scaling::{
    AutoscaledQueue, ScalingDecision, ScalingHold, ScalingState, ScalingStats,
};

/// What an autoscaler recommends, and why. A count is `None` while it is unknown.
pub struct Recommendation {
    /// The total in force, or the one that a dry run would set.
    pub consumers: Option<u32>,
    /// The instances that it takes to run those consumers.
    pub replicas: Option<u32>,
    /// Why the autoscaler leaves the total unchanged, although it may not be enough.
    pub hold: Option<ScalingHold>,
    pub reason: String,
    pub stats: ScalingStats,
}

/// One autoscaled queue, with all that its number of replicas depends on.
#[derive(Clone, Copy)]
pub struct Replicas<'a> {
    pub config: &'a AutoscaledQueue,
    pub autoscaler: &'a Autoscaler,
    pub state: Option<&'a ScalingState>,
    pub membership: &'a Membership,
    pub desired: &'a DesiredState,
}

impl Replicas<'_> {
    /// Returns the recommendation. The replicas that a slow start keeps are a lower bound, unless
    /// an override or a rule has fixed the total.
    pub fn recommend(self, total: Option<u32>, has_fixed_total: bool) -> Recommendation {
        // The hold is `Unknown` while a measurement that the autoscaler needs is missing.
        let is_unknown = self.autoscaler.hold() == Some(ScalingHold::Unknown);
        let consumers = match self.autoscaler.decision() {
            ScalingDecision::Scale(total, _) => Some(*total),
            _ if is_unknown => {
                let is_abandoned =
                    self.autoscaler.needs_consumer() && self.membership.counts().live == 0;
                total.or_else(|| self.default_total().filter(|_| is_abandoned))
            }
            _ => total.or_else(|| self.default_total()),
        };
        // Zero replicas are not recommended while measurements are missing. With no instance and no
        // measurements, nothing would ever show that zero is wrong.
        let is_safe = |total: &u32| *total > 0 || !is_unknown;
        // `kept_replicas` is the number of instances that were needed before the outage.
        let kept = self.state.and_then(|state| state.kept_replicas).filter(|_| !has_fixed_total);
        let replicas = consumers
            .filter(|total| !self.config.dry_run && is_safe(total))
            .map(|total| self.needed_for(total).max(kept.unwrap_or(0)));
        let (hold, stats) = (self.autoscaler.hold(), self.autoscaler.stats());
        Recommendation { consumers, replicas, hold, reason: self.autoscaler.reason().into(), stats }
    }

    /// Returns how many consumers should run while no total is set. Fewer may be running because
    /// instances have failed or are being replaced, and that is no reason to ask for fewer.
    pub fn default_total(self) -> Option<u32> {
        let reported = self.membership.consumers(Some(&self.config.queue));
        let has_no_instance = self.membership.counts().live == 0;
        // The stable count is the last non-zero number of consumers that ran for a while.
        let count = reported.max(self.autoscaler.stable_count()).or(has_no_instance.then_some(0))?;
        let min = self.config.min.min(self.autoscaler.stats().partitions.unwrap_or(u32::MAX));
        // A queue needs a consumer while it is not paused and has work.
        Some(count.max(min).max(self.autoscaler.needs_consumer().into()))
    }

    /// Returns the instances that it takes to run `total` consumers.
    pub fn needed_for(self, total: u32) -> u32 {
        let configured = self.config.consumers_per_instance.map(u32::from);
        let reported = self.state.and_then(|state| state.per_instance);
        let working = self.default_counts().count() as u32;
        if working == 0 {
            return total.div_ceil(configured.or(reported).unwrap_or(1));
        }
        // With no total set, each new instance adds its own count to what runs. Dividing by any
        // other number would ask for a different number of instances at each poll.
        total.div_ceil(reported.unwrap_or(1)).max(working)
    }

    /// Returns the consumers that one instance runs by default, if that differs from the stored
    /// number. A lower count must be stable first, since an instance may still be starting.
    pub fn new_count_per_instance(self) -> Option<u32> {
        let highest = self.default_counts().max()?;
        let stored = self.state.and_then(|state| state.per_instance).unwrap_or(1);
        let is_stable = || {
            self.autoscaler.stable_count() == self.membership.consumers(Some(&self.config.queue))
        };
        (highest > stored || (highest < stored && is_stable())).then_some(highest)
    }

    /// Returns the count of each instance that chooses its own number of consumers. While a total
    /// is set, and until an instance has applied its removal, a heartbeat shows only the instance's
    /// part of that total.
    fn default_counts(self) -> impl Iterator<Item = u32> {
        // The control records after `command_generation` have only adjusted throttles.
        let (queue, generation) = (&self.config.queue, self.desired.command_generation());
        let has_total = self.desired.total(queue).is_some();
        (self.membership.live().filter_map(Instance::heartbeat))
            .filter(move |heartbeat| {
                !has_total && heartbeat.generation.is_none_or(|applied| applied >= generation)
            })
            .flat_map(|heartbeat| &heartbeat.queues)
            .filter(move |report| report.name == *queue)
            .filter_map(|report| report.consumers)
            .filter(|count| *count > 0)
    }
}
