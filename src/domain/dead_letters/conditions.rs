//! What the fleet tells a letter shard, and what letters wait for because of it.

use std::collections::BTreeSet;

use super::Letters;
use super::stock::Route;
use super::view::Hold;
use crate::domain::delivery::{Conditions, ServiceConditions};
use crate::events::{DependencyStatus, Millis};
use crate::runtime::batch::Batch;

/// They come every second. Older ones say nothing of now.
const FRESH: Millis = 5_000;
/// A rollback to one of so many earlier versions is no new version.
const VERSIONS: usize = 32;

impl Letters {
    pub(super) fn learn(
        &mut self,
        conditions: Conditions,
        at: Millis,
        now: Millis,
        effects: &mut Batch,
    ) {
        // Those from before this owner may have results behind them that it has not read yet.
        if at < self.started_at {
            return;
        }
        let watched = self.stock.kinds.iter().filter(|(_, tally)| tally.plan.replay_on_new_version);
        let watched: BTreeSet<_> = watched.filter_map(|(kind, _)| kind.target.clone()).collect();
        self.versions_changed |=
            self.versions.extract_if(.., |target, _| !watched.contains(target)).count() > 0;
        for (target, running) in
            conditions.versions.iter().filter(|(target, _)| watched.contains(*target))
        {
            let is_first_look = !self.versions.contains_key(target);
            let seen = self.versions.entry(target.clone()).or_default();
            let new: Vec<_> =
                running.iter().filter(|version| !seen.contains(version)).cloned().collect();
            seen.extend(new.iter().cloned());
            seen.drain(..seen.len().saturating_sub(VERSIONS));
            self.versions_changed |= is_first_look || !new.is_empty();
            if let Some(version) = new.last().filter(|_| !is_first_look) {
                self.replay_for_version(target, version, now, effects);
            }
        }
        self.conditions = Some((at, conditions));
    }

    pub(super) fn conditions_of(&self, service: &str, now: Millis) -> Option<&ServiceConditions> {
        self.conditions.as_ref().filter(|(at, _)| now - at <= FRESH)?.1.services.get(service)
    }

    /// Whether a dependency says how the target is, so that no breaker need guess.
    pub(super) fn is_watched(&self, route: &Route, now: Millis) -> bool {
        let known = self.conditions_of(&route.service, now).zip(route.target.as_ref());
        known.is_some_and(|(service, target)| {
            service.targets.get(target).is_some_and(Option::is_some)
        })
    }

    pub(super) fn hold(&self, route: &Route, now: Millis) -> Option<Hold> {
        let Some(service) = self.conditions_of(&route.service, now) else {
            return Some(Hold::Unknown);
        };
        let status = match route.target.as_ref().map(|target| service.targets.get(target)) {
            Some(None) => return Some(Hold::Unknown),
            status => status.flatten().copied().flatten(),
        };
        let is_broken =
            self.targets.get(route.target_name()).is_some_and(|target| target.breaker.is_open());
        let is_paused = service.paused
            || route.queue.as_ref().is_some_and(|queue| service.paused_queues.contains(queue));
        let uses_topic = route.uses_service_topic();
        let topic_hold = self.control_topics.hold(&route.service).filter(|_| uses_topic);
        [
            (is_paused, Hold::Paused),
            (status == Some(DependencyStatus::Down), Hold::TargetDown),
            (route.needs_instance && service.instances.is_empty(), Hold::NoInstance),
            (uses_topic && service.retry_readers.is_empty(), Hold::OldClient),
            (topic_hold.is_some(), topic_hold.unwrap_or(Hold::Unknown)),
            (route.is_dispatched && !self.is_queue_up, Hold::NoRedis),
            (route.target.is_some() && status.is_none() && is_broken, Hold::Breaker),
        ]
        .into_iter()
        .find_map(|(applies, hold)| applies.then_some(hold))
    }
}
