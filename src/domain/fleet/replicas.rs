//! What is shown of an autoscaler: the total that it wants, and the instances that this takes.

use super::autoscale::{Running, hold_of};
use super::service::Service;
use crate::domain::scaling::{Autoscale, Hold, Verdict};
use crate::domain::view::AutoscaleView;

impl Service {
    /// What the instances should run while no total is set. Fewer may be running, because some have
    /// failed or are being replaced, and that must not pass for a wish to have fewer.
    fn own_count(&self, autoscale: &Autoscale, running: Option<&Running>) -> Option<u32> {
        let reported = self.consumers(Some(&autoscale.queue));
        let settled = running.and_then(|running| running.scaler.settled());
        let partitions = running.and_then(|running| running.scaler.figures.partitions);
        let least = autoscale.min.min(partitions.unwrap_or(u32::MAX));
        let is_called_for = running.is_some_and(|running| running.is_called_for);
        let count = reported.max(settled).or((self.tally.live == 0).then_some(0))?;
        Some(count.max(least).max(is_called_for.into()))
    }

    pub fn autoscale_view(&self, autoscale: &Autoscale) -> AutoscaleView {
        let running = self.autoscalers.get(&autoscale.queue);
        let verdict =
            running.and_then(|running| running.verdict.as_ref()).map(|(verdict, _)| verdict);
        let control = self
            .record
            .control
            .as_ref()
            .and_then(|control| control.queues.get(&autoscale.queue)?.consumers);
        let is_called_for = running.is_some_and(|running| running.is_called_for);
        let own = || self.own_count(autoscale, running);
        let (wanted, reason) = match verdict {
            Some(Verdict::Scale(total, why)) => (Some(*total), why.clone()),
            Some(Verdict::Hold(Hold::Unknown, why)) => {
                let is_missed = is_called_for && self.tally.live == 0;
                (control.or_else(|| own().filter(|_| is_missed)), why.clone())
            }
            Some(Verdict::Hold(_, why) | Verdict::Steady(why)) => {
                (control.or_else(own), why.clone())
            }
            None => (control, "it has not looked yet".into()),
        };
        let hold = verdict.map_or(Some(Hold::Unknown), hold_of);
        // With no instance and no figures, nothing would ever show that zero is wrong.
        let is_sure = |total: &u32| *total > 0 || hold != Some(Hold::Unknown);
        let per_instance = autoscale.consumers_per_instance.map_or(1, u32::from);
        AutoscaleView {
            min: autoscale.min,
            max: autoscale.max,
            target_age_ms: autoscale.target_age.millis(),
            dry_run: autoscale.dry_run,
            wanted,
            replicas: wanted
                .filter(|total| !autoscale.dry_run && is_sure(total))
                .map(|total| total.div_ceil(per_instance)),
            hold,
            reason,
            figures: running.map(|running| running.scaler.figures).unwrap_or_default(),
        }
    }
}
