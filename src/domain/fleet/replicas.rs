//! What is shown of an autoscaler: the total that it wants, and the instances that this takes.

use super::autoscale::Running;
use super::service::Service;
use crate::domain::scaling::Autoscale;
use crate::events::{DecisionSource, Millis, QueueName};

impl Service {
    /// What the instances should run while no total is set. Fewer may be running, because some have
    /// failed or are being replaced, and that must not pass for a wish to have fewer.
    pub fn own_count(&self, autoscale: &Autoscale, running: Option<&Running>) -> Option<u32> {
        let reported = self.consumers(Some(&autoscale.queue));
        let settled = running.and_then(|running| running.scaler.stable_count());
        let partitions = running.and_then(|running| running.scaler.stats.partitions);
        let least = autoscale.min.min(partitions.unwrap_or(u32::MAX));
        let is_called_for = running.is_some_and(|running| running.is_called_for);
        let count = reported.max(settled).or((self.tally.live == 0).then_some(0))?;
        Some(count.max(least).max(is_called_for.into()))
    }

    pub fn commanded_total(&self, queue: &QueueName) -> Option<u32> {
        self.record.control.as_ref()?.queues.get(queue)?.consumers
    }

    /// The count of each instance that runs consumers of its own choosing. While a total is set,
    /// and until an instance has applied its removal, a heartbeat shows only a share of that total.
    pub fn own_counts(&self, queue: &QueueName) -> impl Iterator<Item = u32> {
        let has_total = self.commanded_total(queue).is_some();
        let beats = self.live().filter_map(|instance| instance.beat.as_ref());
        let current = beats.filter(move |beat| {
            !has_total && beat.generation.is_none_or(|applied| applied >= self.generation())
        });
        let reports = current.flat_map(|beat| &beat.queues).filter(move |it| it.name == *queue);
        reports.filter_map(|report| report.consumers).filter(|count| *count > 0)
    }

    /// Stores how many consumers an instance runs, for the time when a total hides that. A lower
    /// count is believed only once it has settled, since an instance may be partway through its start.
    pub(crate) fn note_own_counts(&mut self, autoscale: &Autoscale, running: &Running) {
        let queue = &autoscale.queue;
        let Some(most) = self.own_counts(queue).max() else { return };
        let known = self.record.scaled.get(queue).and_then(|it| it.per_instance).unwrap_or(1);
        if most > known
            || (most < known && running.scaler.stable_count() == self.consumers(Some(queue)))
        {
            self.record.scaled.entry(queue.clone()).or_default().per_instance = Some(most);
            self.changed.record = true;
        }
    }

    /// The instances that it takes to run `total` consumers.
    pub fn replicas_for(&self, autoscale: &Autoscale, total: u32) -> u32 {
        let queue = &autoscale.queue;
        let configured = autoscale.consumers_per_instance.map(u32::from);
        let reported = self.record.scaled.get(queue).and_then(|scaled| scaled.per_instance);
        let at_work = self.own_counts(queue).count() as u32;
        if at_work == 0 {
            return total.div_ceil(configured.or(reported).unwrap_or(1));
        }
        // With no total set, each new instance adds its own count to what runs. Dividing by any
        // other figure would ask for a different number of instances at each poll.
        total.div_ceil(reported.unwrap_or(1)).max(at_work)
    }

    /// A slow start lowers the total to spare the downstream, and the instances will be needed again
    /// in a minute. So they stay through the outage and the climb, and for `down_after` beyond.
    pub(crate) fn keep_replicas(
        &mut self,
        autoscale: &Autoscale,
        running: &mut Running,
        now: Millis,
    ) {
        let Some(scaled) = self.record.scaled.get(&autoscale.queue) else { return };
        let kept = if scaled.ramping {
            running.recovered_at = None;
            let total = || scaled.total.or_else(|| self.own_count(autoscale, Some(running)));
            scaled.kept_replicas.or_else(|| Some(self.replicas_for(autoscale, total()?)))
        } else {
            let since = *running.recovered_at.get_or_insert(now);
            scaled.kept_replicas.filter(|_| now - since < autoscale.down_after.millis())
        };
        if kept != scaled.kept_replicas {
            self.record.scaled.entry(autoscale.queue.clone()).or_default().kept_replicas = kept;
            self.changed.record = true;
        }
    }

    /// The instances that must stay, unless an operator or a rule has asked for a total. A rule that
    /// lets one consumer through to try the downstream is part of the slow start.
    pub fn least_replicas(&self, queue: &QueueName) -> u32 {
        let is_trying = |source: &DecisionSource| {
            self.record
                .claims
                .iter()
                .any(|(name, claim)| claim.trying && source.rule() == Some(name))
        };
        let is_overruled =
            self.overrules_autoscaler(queue).is_some_and(|source| !is_trying(&source));
        let kept = self.record.scaled.get(queue).and_then(|scaled| scaled.kept_replicas);
        kept.filter(|_| !is_overruled).unwrap_or(0)
    }
}
