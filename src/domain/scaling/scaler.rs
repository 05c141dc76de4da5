//! The decision for one queue: whether the figures can be acted on, and which way they point.

use super::ascent::Ascent;
use super::capacity::Capacity;
use super::demand::trimmed;
use super::descent::Descent;
use super::meter::Meter;
use super::need::Need;
use super::situation::Situation;
use super::{Autoscale, Observation, ScalingDecision, ScalingHold, ScalingStats};
use crate::events::Millis;

/// In units of `settle`: how long instances get to reach a total before it is judged without them.
const OBEY_WITHIN: Millis = 6;

#[derive(Debug, Default)]
pub struct Scaler {
    meter: Meter,
    capacity: Option<Capacity>,
    /// The count of running consumers and the total, and since when both have been so.
    steady: Option<((u32, Option<u32>), Millis)>,
    /// The last count, other than none, that ran for a whole `settle`.
    stable_count: Option<u32>,
    ascent: Ascent,
    descent: Descent,
    pub stats: ScalingStats,
}

/// Where the figures point.
enum Course {
    Decided(ScalingDecision),
    /// So many would do, and why. The hold is what to say for as long as the total stays.
    Enough(u32, String, Option<(ScalingHold, String)>),
}

fn settling(why: impl Into<String>) -> ScalingDecision {
    ScalingDecision::Hold(ScalingHold::Settling, why.into())
}

impl Scaler {
    /// For a time in which the queue tells nothing of its consumers: a pause, an outage, a gap.
    pub fn interrupt(&mut self) {
        self.steady = None;
        self.ascent.drop_trial();
        self.descent.interrupt();
    }

    pub fn stable_count(&self) -> Option<u32> {
        self.stable_count
    }

    /// Keeps the input rate known while it does not decide.
    pub fn observe(&mut self, settings: &Autoscale, seen: &Observation, now: Millis) {
        self.meter.take(seen, settings, now);
        self.stats = ScalingStats {
            input_rate: self.meter.input_rate(settings.settle.millis()).map(rounded),
            capacity: self.capacity.map(|capacity| rounded(capacity.rate)),
            lag: seen.partitions.iter().map(|partition| partition.lag).sum(),
            age_ms: seen.partitions.iter().filter_map(|partition| partition.age_ms).max(),
            partitions: Some(seen.partitions.len() as u32),
            needed: None,
        };
    }

    pub fn decide(
        &mut self,
        settings: &Autoscale,
        seen: &Observation,
        is_ramping: bool,
        now: Millis,
    ) -> ScalingDecision {
        self.observe(settings, seen, now);
        let count = (seen.running, seen.total);
        let steady_since = self
            .steady
            .filter(|(known, _)| *known == count && !seen.is_rebalancing)
            .map_or(now, |(_, since)| since);
        self.steady = Some((count, steady_since));
        let running = Some(seen.running).filter(|running| *running > 0);
        if running.is_some() && now - steady_since >= settings.settle.millis() {
            self.stable_count = running;
            self.meter.mark_stalled(settings, steady_since, now);
        }
        let Some(input_rate) = self.meter.input_rate(settings.settle.millis()) else {
            self.descent.interrupt();
            return ScalingDecision::Hold(
                ScalingHold::Unknown,
                "the input rate has not been measured yet".into(),
            );
        };
        let it = Situation {
            settings,
            now,
            total: seen.total.or(running).or(self.stable_count).unwrap_or(0),
            is_commanded: seen.total.is_some(),
            running: seen.running,
            partitions: &self.meter.partitions,
            input_rate,
            steady_since,
            is_ramping,
        };
        let course = plain_course(&it).unwrap_or_else(|| {
            if let Some(work) = self.meter.work(settings, steady_since, it.running, now) {
                self.capacity = Capacity::measure(self.capacity, &it, work).or(self.capacity);
                self.stats.capacity = self.capacity.map(|capacity| rounded(capacity.rate));
                if let Some(step_back) = self.ascent.judge(&it, work) {
                    return Course::Decided(step_back);
                }
            }
            measured_course(&it, self.capacity, &self.ascent, &mut self.stats)
        });
        let verdict = match course {
            Course::Decided(verdict) => {
                self.descent.interrupt();
                verdict
            }
            Course::Enough(needed, why, hold) => match self.descent.go_down(&it, needed, &why) {
                steady @ ScalingDecision::Steady(_) => {
                    hold.map_or(steady, |(hold, why)| ScalingDecision::Hold(hold, why))
                }
                step_down => {
                    self.ascent.drop_ceiling();
                    self.descent.interrupt();
                    step_down
                }
            },
        };
        if let ScalingDecision::Scale(next, _) = verdict {
            self.ascent.note_step(&it, next, self.capacity.map(|capacity| capacity.rate));
        }
        verdict
    }
}

/// What takes no measuring: the limits, an empty queue, and consumers that are still changing.
fn plain_course(it: &Situation) -> Option<Course> {
    let (waited, limits) = (it.now - it.steady_since, it.least()..=it.most());
    let is_early = waited < it.settle();
    let is_awaited = it.running != it.total && waited < OBEY_WITHIN * it.settle();
    Some(Course::Decided(match it.total {
        // The instances' own count may be passing through, as in a restart or a rolling deploy.
        total if is_early && !it.is_commanded && (total == 0 || !limits.contains(&total)) => {
            settling("the consumers have just changed")
        }
        total if !limits.contains(&total) => {
            let (least, most, partitions) = (it.least(), it.most(), it.partition_count());
            ScalingDecision::Scale(
                total.clamp(least, most),
                format!(
                    "it is to have from {least} to {most} consumers, for {partitions} partitions"
                ),
            )
        }
        0 if it.is_idle() => ScalingDecision::Steady("nothing waits".into()),
        0 => ScalingDecision::Scale(1, "records have come".into()),
        _ if it.is_idle() => return Some(Course::Enough(0, "nothing has come".into(), None)),
        total if it.running == 0 && !it.is_commanded && !is_awaited => ScalingDecision::Scale(
            total,
            format!("records wait, and none of the {total} consumers is left"),
        ),
        total if it.running == 0 || is_awaited => {
            settling(format!("{} of {total} consumers are running", it.running))
        }
        _ if is_early => settling("the consumers have just changed"),
        _ => return None,
    }))
}

fn measured_course(
    it: &Situation,
    capacity: Option<Capacity>,
    ascent: &Ascent,
    stats: &mut ScalingStats,
) -> Course {
    let stalled = it.stalled().count();
    if stalled == it.partitions.len() {
        let why = "no partition moves, so more consumers would not either";
        return Course::Decided(ScalingDecision::Hold(ScalingHold::Stalled, why.into()));
    }
    let stall = it.stalled().next().map(|first| {
        let why =
            format!("{first} is stalled ({stalled} in all), which no further consumer would mend");
        (ScalingHold::Stalled, why)
    });
    let Some(capacity) = capacity else {
        let unmeasured = "what a consumer can process has not been measured yet";
        let (hold, why) = stall.unwrap_or((ScalingHold::Unknown, unmeasured.into()));
        return Course::Decided(ScalingDecision::Hold(hold, why));
    };
    let need = Need::of(it, capacity.rate);
    stats.needed = Some(need.consumers);
    let why = format!(
        "{:.0} records a second come in, {} wait, and a consumer can process {:.0} a second",
        it.input_rate,
        stats.lag.unwrap_or(0),
        capacity.rate
    );
    if need.is_short && !need.is_moving {
        return Course::Decided(settling("it waits for the next commit"));
    }
    if need.is_short {
        return Course::Decided(match (ascent.go_up(it, need.consumers, why), need.hot) {
            (ScalingDecision::Hold(ScalingHold::Limit, _), Some(hot)) => {
                ScalingDecision::Hold(ScalingHold::Hot, hot)
            }
            (ScalingDecision::Scale(next, why), Some(hot)) => {
                ScalingDecision::Scale(next, format!("{why}; {hot}"))
            }
            (verdict, _) => verdict,
        });
    }
    let needed = if capacity.is_guess(it) && it.count_behind() == 0 {
        need.consumers.min(trimmed(it.total - 1, it.partition_count()).max(1))
    } else {
        need.consumers
    };
    Course::Enough(needed, why, stall.or(need.hot.map(|why| (ScalingHold::Hot, why))))
}

fn rounded(rate: f64) -> f64 {
    (rate * 10.0).round() / 10.0
}
