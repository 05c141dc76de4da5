//! Finds how many calls a second a dependency can bear, and follows that as it changes.
//!
//! There is no limit until calls fail or slow down. From then on the controller keeps an estimate
//! of the *capacity*, and moves the limit around it:
//!
//! - While calls are quick and the limit is used, it rises by steps that grow.
//! - If calls queue or are refused while *goodput*, the rate of served calls, holds up, the
//!   dependency is *saturated*. The limit eases for a moment, and returns to the goodput.
//! - If goodput has fallen too, the dependency has *collapsed*. The limit drops to a trickle until
//!   its queue has drained. The estimate halves, unless the controller's own step was the cause.
//!
//! Trouble that lasts at a trickle is not caused by load, so the former limit comes back.

use serde::{Deserialize, Serialize};

use super::meter::{Meter, Sample};
use crate::events::Millis;

const MIN_LIMIT: f64 = 1.0;
/// Without a limit, it takes this slowdown or this share of failures to set one, in a sample of
/// `MIN_FIRST_CALLS`. What only one service sees must also last for two heartbeats.
const FIRST_SLOWDOWN: f64 = 2.0;
const FIRST_FAILURE_SHARE: f64 = 0.15;
const MIN_FIRST_CALLS: f64 = 10.0;
const CONFIRMATION_TIME: Millis = 6_000;
/// Up to this slowdown, steps may grow.
const CALM: f64 = 1.25;
/// From this slowdown, calls are queueing. That is saturation if goodput stays below the limit.
const SLOW: f64 = 1.4;
/// From this slowdown, it is saturation in any case.
const VERY_SLOW: f64 = 2.0;
/// With at most this many calls under way, a slowdown is the dependency's own, or the callers'.
const MAX_UNQUEUED_CALLS: f64 = 2.0;
const FAILURE_SHARE: f64 = 0.03;
/// Failures that take this long count as timeouts, also where no usual latency is known.
const MIN_TIMEOUT_MS: f64 = 200.0;
/// Goodput below this share of the estimate is a collapse.
const COLLAPSE_SHARE: f64 = 0.75;
/// The share of the estimate at which the limit settles.
const MARGIN: f64 = 0.97;
const MIN_STEP: f64 = 0.025;
const MAX_STEP: f64 = 0.25;
/// The step while the capacity has never been reached.
const FIRST_STEP: f64 = 0.4;
/// How long the limit rests after saturation, and after a collapse that a step has caused.
const SHORT_REST: Millis = 3_500;
const LONG_REST: Millis = 12_000;
/// Trouble within this time of a step may be the step's effect.
const STEP_EFFECT_TIME: Millis = 5_000;
/// Failures that last this long at a trickle are not caused by load.
const FUTILE_AFTER: Millis = 6_000;
/// Each report of overload that comes this long after a change cuts the limit by `REPORT_CUT`.
const REPORT_DELAY: Millis = 2_500;
const REPORT_CUT: f64 = 0.7;
/// A limit that has not been needed for this long is lifted.
const LIFT_AFTER: Millis = 60_000;

/// What is known of a dependency beside its callers' counters.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub is_down: bool,
    /// When a probe or the services last said that it is overloaded, if they still do.
    pub overloaded_at: Option<Millis>,
}

/// The part of a controller that outlasts a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredLimit {
    pub limit: f64,
    capacity: f64,
    /// The last sign of overload, as a clause.
    pub cause: String,
}

/// What the last change of the limit was.
#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Resting,
    Raised,
    Eased,
    Draining,
}

#[derive(Default)]
pub struct Controller {
    limit: Option<f64>,
    cause: String,
    phase: Phase,
    changed_at: Millis,
    capacity: f64,
    /// The highest rate that the dependency has borne. The limit returns to it in one leap.
    peak: f64,
    /// The rate at which the last trouble began. Steps stay small up to it.
    ceiling: f64,
    /// The next step, as a share of the limit.
    step: f64,
    rest_until: Millis,
    raised_at: Option<Millis>,
    /// Whether the dependency has been saturated without collapsing. A small step cannot make
    /// such a one collapse.
    is_graceful: bool,
    /// The cuts since the last good sample, and the limit and the capacity before the first.
    cuts: u32,
    before_cuts: (Option<f64>, f64),
    /// The share of failures at the last cut.
    failure_share: f64,
    /// An earlier slowdown during the drain, with its time.
    drain_slowdown: Option<(Millis, f64)>,
    /// Since when there is trouble without a limit, or a limit without a need.
    waiting_since: Option<Millis>,
}

impl Sample {
    fn is_failing(&self) -> bool {
        self.failure_share > FAILURE_SHARE
    }

    fn is_slow(&self) -> bool {
        self.slowdown > SLOW
    }

    /// Returns the mean number of calls that were in flight, by Little's law.
    fn calls_under_way(&self) -> f64 {
        self.rate * self.latency_ms / 1_000.0
    }

    fn is_mostly_failing(&self) -> bool {
        self.failure_share > 0.7
    }

    fn is_timing_out(&self) -> bool {
        self.is_mostly_failing() && (self.is_slow() || self.latency_ms > MIN_TIMEOUT_MS)
    }

    fn symptom(&self) -> String {
        match self.is_failing() {
            true => format!("{:.0}% of calls failed", self.failure_share * 100.0),
            false => format!("calls took {:.1} times as long as usual", self.slowdown),
        }
    }
}

impl Controller {
    pub fn restore(StoredLimit { limit, capacity, cause }: StoredLimit) -> Self {
        Self {
            limit: Some(limit),
            cause,
            phase: Phase::Eased,
            capacity,
            peak: capacity,
            ceiling: capacity,
            step: MIN_STEP,
            before_cuts: (Some(capacity * MARGIN), capacity),
            ..Self::default()
        }
    }

    pub fn stored(&self) -> Option<StoredLimit> {
        Some(StoredLimit { limit: self.limit?, capacity: self.capacity, cause: self.cause.clone() })
    }

    pub fn limit(&self) -> Option<f64> {
        self.limit
    }

    /// Takes a sample from `meter`, and moves the limit. Without a sample, the limit stays.
    pub fn advance(&mut self, meter: &mut Meter, evidence: Evidence, now: Millis) {
        // A sample should have a few calls, which takes longer at a low rate.
        let rate = self.limit.map(|limit| if self.is_in_doubt() { limit } else { self.capacity });
        let span = rate.map_or(0.0, |rate| 5_000.0 / rate.max(MIN_LIMIT));
        let Some(mut sample) = meter.sample((span as Millis).max(900)) else { return };
        // So few calls cannot be slow from waiting for each other, so a cut would not help. Only at
        // a trickle may they be waiting behind the work that is left from before.
        if sample.calls_under_way() <= MAX_UNQUEUED_CALLS && self.phase != Phase::Draining {
            sample.slowdown = sample.slowdown.min(1.0);
        }
        // A dependency that has collapsed is slow to fail, and one that is down fails at once.
        let fails_at_once = sample.failure_share > 0.9 && !sample.is_timing_out();
        if evidence.is_down && (fails_at_once || sample.count == 0.0) {
            self.waiting_since = None;
            if fails_at_once && self.cuts > 0 {
                self.undo_cuts(now);
            }
            return;
        }
        let Some(limit) = self.limit else { return self.watch(&sample, evidence, now) };
        let is_lagging = sample.goodput() < limit * MARGIN || sample.slowdown > VERY_SLOW;
        let is_overloaded = sample.is_failing() || (sample.is_slow() && is_lagging);
        // A sample that began before the last change can only show that a step went too far.
        if sample.since < self.changed_at && !(is_overloaded && self.phase == Phase::Raised) {
            return;
        }
        let is_needed =
            is_overloaded || evidence.overloaded_at.is_some() || sample.rate >= limit * 0.8;
        self.waiting_since = self.waiting_since.or(Some(now)).filter(|_| !is_needed);
        if self.waiting_since.is_some_and(|since| now - since >= LIFT_AFTER) {
            *self = Self::default();
        } else if self.phase == Phase::Draining {
            self.await_drain(limit, &sample, meter, now);
        } else if is_overloaded {
            self.back_off(limit, &sample, meter, now);
        } else if let Some(at) = evidence.overloaded_at {
            if at >= self.changed_at + REPORT_DELAY {
                self.heed_report(limit.min(sample.rate), now);
            }
        } else if self.phase == Phase::Eased {
            (self.is_graceful, self.cuts) = (true, 0);
            self.set(limit.max(self.capacity * MARGIN), Phase::Resting, now);
        } else {
            self.cuts = 0;
            if is_needed {
                self.raise(limit, &sample, now);
            }
        }
    }

    fn set(&mut self, limit: f64, phase: Phase, now: Millis) {
        (self.limit, self.phase, self.changed_at) = (Some(limit.max(MIN_LIMIT)), phase, now);
    }

    /// Returns whether so many cuts have not helped that load may not be the cause.
    fn is_in_doubt(&self) -> bool {
        self.cuts >= 3
    }

    fn count_cut(&mut self, sample: &Sample) {
        if self.cuts == 0 {
            self.before_cuts = (self.limit, self.capacity);
        }
        self.cuts += 1;
        (self.cause, self.failure_share) = (sample.symptom(), sample.failure_share);
    }

    fn undo_cuts(&mut self, now: Millis) {
        match self.before_cuts {
            (Some(limit), capacity) => {
                (self.capacity, self.cuts) = (capacity, 0);
                self.set(limit, Phase::Resting, now);
            }
            (None, _) => *self = Self::default(),
        }
    }

    /// Looks for the first sign of overload.
    fn watch(&mut self, sample: &Sample, evidence: Evidence, now: Millis) {
        let is_troubled = sample.count >= MIN_FIRST_CALLS
            && (sample.failure_share > FIRST_FAILURE_SHARE || sample.slowdown > FIRST_SLOWDOWN);
        self.waiting_since = self.waiting_since.or(Some(now)).filter(|_| is_troubled);
        let has_lasted = self.waiting_since.is_some_and(|since| now - since >= CONFIRMATION_TIME);
        if is_troubled && (sample.is_confirmed || has_lasted || evidence.overloaded_at.is_some()) {
            self.count_cut(sample);
            (self.capacity, self.step) = (self.capacity.max(sample.goodput()), FIRST_STEP);
            self.waiting_since = None;
            if sample.is_timing_out() {
                // A dependency that was idle before, or not watched, has shown no goodput at all.
                self.capacity = self.capacity.max(sample.rate / 4.0);
            }
            if sample.is_slow() || sample.is_mostly_failing() {
                self.drain(sample, now);
            } else {
                self.set(sample.goodput(), Phase::Eased, now);
            }
        } else if evidence.overloaded_at.is_some() && sample.rate > 0.0 {
            self.peak = sample.rate;
            self.heed_report(sample.rate, now);
        } else if !sample.is_failing() && !sample.is_slow() {
            self.capacity = sample.goodput();
        }
    }

    /// Cuts the limit on a report alone. Reports may be wrong for good, so they leave a tenth.
    fn heed_report(&mut self, rate: f64, now: Millis) {
        self.cause = "it was reported as overloaded".into();
        self.capacity = (rate * REPORT_CUT).max(self.peak / 10.0);
        (self.ceiling, self.step) = (self.capacity, MIN_STEP);
        self.set(self.capacity.min(self.limit.unwrap_or(f64::MAX)), Phase::Resting, now);
    }

    fn back_off(&mut self, limit: f64, sample: &Sample, meter: &mut Meter, now: Millis) {
        // Refusals for overload would have become rarer with each cut.
        let fails_as_before =
            sample.is_failing() && sample.failure_share > self.failure_share * 0.7;
        if self.is_in_doubt() && fails_as_before && !sample.is_slow() && !sample.is_timing_out() {
            meter.accept_as_usual();
            return self.undo_cuts(now);
        }
        self.count_cut(sample);
        let goodput = sample.goodput();
        let follows_step = self.raised_at.is_some_and(|at| now - at < STEP_EFFECT_TIME);
        let has_fallen = goodput < COLLAPSE_SHARE * self.capacity.min(limit) || sample.is_failing();
        self.step = MIN_STEP;
        if has_fallen && (sample.is_slow() || sample.is_mostly_failing()) {
            self.estimate_after_collapse(limit, goodput, follows_step, now);
            self.drain(sample, now);
        } else if self.cuts > 3 && (sample.is_slow() || self.cuts > 5) {
            // Easing has not helped, and a trickle will show whether load is the cause at all.
            self.drain(sample, now);
        } else if self.phase == Phase::Eased && !sample.is_failing() && goodput > limit * 1.04 {
            // The queue is already shrinking, so the next sample decides.
            self.changed_at = now - 500;
        } else {
            if goodput < self.capacity * 0.8 {
                self.capacity = goodput.min(limit);
            } else if self.phase != Phase::Eased || goodput < limit * 0.93 {
                self.capacity = goodput.min(limit).max(self.capacity * 0.98);
            }
            (self.ceiling, self.rest_until) = (self.capacity, now + SHORT_REST);
            self.raised_at = follows_step.then_some(now);
            // The cut is deep enough to work the queue off within about a second.
            let queued_ms = sample.latency_ms * (1.0 - 1.0 / sample.slowdown.max(1.0));
            let cut = (1.0 - MARGIN + queued_ms / 800.0).min(0.5);
            self.set(goodput.min(self.capacity) * (1.0 - cut), Phase::Eased, now);
        }
    }

    fn estimate_after_collapse(
        &mut self,
        limit: f64,
        goodput: f64,
        follows_step: bool,
        now: Millis,
    ) {
        let was_large_step = limit > self.capacity * 1.15;
        let was_gradual = self.phase == Phase::Eased && goodput > self.capacity * 0.6;
        if follows_step && (was_large_step || was_gradual || !self.is_graceful) {
            self.capacity = goodput.max(self.capacity * if was_large_step { MARGIN } else { 0.92 });
            (self.peak, self.ceiling) = (self.capacity, self.capacity * 1.05);
            self.rest_until = now + LONG_REST;
        } else {
            self.capacity = goodput.clamp(self.capacity * 0.5, self.capacity * 0.55);
            (self.ceiling, self.rest_until) = (0.0, now);
        }
    }

    fn drain(&mut self, sample: &Sample, now: Millis) {
        (self.drain_slowdown, self.raised_at) = (None, None);
        let trickle = (sample.goodput() * 0.3).clamp(self.capacity / 30.0, self.capacity / 12.0);
        self.set(trickle, Phase::Draining, now);
    }

    /// Ends the trickle once the dependency's queue is empty, or once it is clear that it has none.
    fn await_drain(&mut self, limit: f64, sample: &Sample, meter: &mut Meter, now: Millis) {
        let (elapsed, goodput) = (now - self.changed_at, sample.goodput());
        if sample.is_failing() {
            // While nearly all calls time out, the queue may still be full of abandoned work.
            if elapsed >= FUTILE_AFTER && !sample.is_timing_out() {
                meter.accept_as_usual();
                self.undo_cuts(now);
            }
            return;
        }
        // The calls that had queued are slow, and have all ended once their latency has passed.
        let has_emptied = goodput > limit * 2.0 && elapsed as f64 > sample.latency_ms;
        if sample.count > 0.0 && (!sample.is_slow() || (has_emptied && !self.is_in_doubt())) {
            return self.set(self.capacity * MARGIN, Phase::Resting, now);
        }
        let (at, earlier) = *self.drain_slowdown.get_or_insert((now, sample.slowdown));
        if sample.count > 0.0 && sample.since > at - 600 && at < now {
            let is_flat = (0.75..1.33).contains(&(sample.slowdown / earlier));
            if is_flat && goodput < limit * 1.4 && elapsed as f64 > 2.0 * sample.latency_ms {
                // The dependency has become slower at any load, and may have lost capacity with it.
                meter.accept_as_usual();
                match self.is_in_doubt() {
                    true => self.undo_cuts(now),
                    false => self.set(self.capacity * MARGIN, Phase::Resting, now),
                }
            }
            self.drain_slowdown = Some((now, sample.slowdown));
        }
    }

    fn raise(&mut self, limit: f64, sample: &Sample, now: Millis) {
        if self.phase == Phase::Raised {
            self.capacity = limit.min(sample.goodput() * 1.02);
        }
        self.peak = self.peak.max(self.capacity);
        if sample.is_slow() {
            self.step = MIN_STEP;
        }
        if now < self.rest_until || (sample.is_slow() && now - self.changed_at < SHORT_REST) {
            return;
        }
        let has_room = limit > self.ceiling && sample.slowdown < CALM;
        if !has_room && self.step > MAX_STEP / 2.0 {
            self.step /= 2.0;
        }
        let mut next = limit * (1.0 + self.step);
        if has_room {
            self.step = (self.step * 2.0).min(self.step.max(MAX_STEP));
        }
        // Well above the last trouble, the dependency has probably got its former capacity back.
        let has_recovered = has_room && self.ceiling > 0.0 && limit > self.ceiling * 1.1;
        if limit < self.peak * 0.85 && (has_recovered || next > self.peak * 0.92) {
            (next, self.step, self.ceiling) = (self.peak * 0.93, MIN_STEP, self.peak);
        }
        self.raised_at = Some(now);
        self.set(next, Phase::Raised, now);
    }
}
