//! What one consumer can process, and how far that figure is to be trusted.

use super::meter::Work;
use super::situation::Situation;
use crate::events::Millis;

/// In units of `down_after`: how long a limit that was once seen is taken to stand.
const TRUSTED: Millis = 10;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Records a second.
    pub rate: f64,
    basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Basis {
    /// From `busyMs`.
    Reported,
    /// The consumers were at their limit then.
    Seen(Millis),
    /// They have always kept up, so they can do at least this.
    KeptUp,
}

impl Capacity {
    /// `None` if `work` adds nothing to what is `known`.
    pub fn measure(known: Option<Self>, it: &Situation, work: Work) -> Option<Self> {
        // A stuck consumer is busy and processes nothing, which makes all look slower than they are.
        // Still, a low figure is better than none.
        let is_measured = known.is_some_and(|known| known.basis != Basis::KeptUp);
        if work.throughput == 0.0 || (is_measured && it.stalled().next().is_some()) {
            return None;
        }
        let partitions = it.partition_count();
        let busiest =
            work.throughput * f64::from(partitions.div_ceil(it.running)) / f64::from(partitions);
        let (rate, basis) = match work.busy {
            // Handlers that take no time that can be measured can do a hundred times as much.
            Some(busy) => {
                (work.throughput / f64::from(it.running) / busy.clamp(0.01, 1.0), Basis::Reported)
            }
            None if it.is_saturated(work) => {
                (work.throughput / f64::from(it.running.min(partitions)), Basis::Seen(it.now))
            }
            None if it.count_behind() * 2 >= partitions => (busiest, Basis::Seen(it.now)),
            None => known.map_or((busiest, Basis::KeptUp), |it| (it.rate.max(busiest), it.basis)),
        };
        Some(Self { rate, basis })
    }

    /// Without `busyMs`, only fewer consumers can show whether they have time to spare.
    pub fn is_guess(&self, it: &Situation) -> bool {
        match self.basis {
            Basis::Reported => false,
            Basis::Seen(at) => it.now - at > TRUSTED * it.settings.down_after.millis(),
            Basis::KeptUp => true,
        }
    }
}
