//! The autoscaler of one queue: its latest decision, and which of its decisions get published.
//!
//! A *hold* is a decision to leave the total of consumers unchanged, although it may not be enough.
//! The *slow start* is the ramp-up from few consumers after an outage. Nothing here is stored.

use super::scaling_inputs::ScalingInputs;
use crate::domain::fleet::reasons::DRY_RUN;
use crate::domain::scaling::{
    AutoscaledQueue, Scaler, ScalingDecision, ScalingHold, ScalingState, ScalingStats,
};
use crate::events::{Decision, DecisionKind, DecisionSource, Millis, QueueName};

/// A hold is published once it has lasted this long.
const PUBLISH_HOLD_AFTER: Millis = 2_000;
/// A hold for lack of data waits longer, because the data usually comes within seconds.
const PUBLISH_UNKNOWN_AFTER: Millis = 30_000;

#[derive(Debug)]
pub struct Autoscaler {
    /// Measures the queue, and works out the total that it needs.
    scaler: Scaler,
    decision: ScalingDecision,
    /// Since when the decisions have had the same hold, or have had none.
    since: Millis,
    published: Option<Published>,
    needs_consumer: bool,
    /// When this node first saw the queue out of its slow start.
    recovered_at: Option<Millis>,
}

/// The last hold or dry run that this autoscaler published on `weir.decisions`. It is remembered so
/// that the same one is not published twice in a row.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Published {
    DryRun { total: u32 },
    Hold(ScalingHold),
}

impl Autoscaler {
    pub fn new(now: Millis) -> Self {
        Self {
            scaler: Scaler::default(),
            decision: ScalingDecision::Hold(ScalingHold::Unknown, "it has not looked yet".into()),
            since: now,
            published: None,
            needs_consumer: false,
            recovered_at: None,
        }
    }

    pub fn decision(&self) -> &ScalingDecision {
        &self.decision
    }

    pub fn reason(&self) -> &str {
        match &self.decision {
            ScalingDecision::Scale(_, reason)
            | ScalingDecision::Hold(_, reason)
            | ScalingDecision::Steady(reason) => reason,
        }
    }

    pub fn hold(&self) -> Option<ScalingHold> {
        match self.decision {
            ScalingDecision::Hold(hold, _) => Some(hold),
            _ => None,
        }
    }

    pub fn stats(&self) -> ScalingStats {
        self.scaler.stats
    }

    /// Returns the number of running consumers, once it has stopped changing.
    pub fn stable_count(&self) -> Option<u32> {
        self.scaler.stable_count()
    }

    /// Returns whether the queue runs and has work for at least one consumer.
    pub fn needs_consumer(&self) -> bool {
        self.needs_consumer
    }

    /// Returns since when the autoscaler has seen the queue paused.
    pub fn paused_since(&self) -> Option<Millis> {
        (self.hold() == Some(ScalingHold::Paused)).then_some(self.since)
    }

    /// Returns for how long the queue has been out of its slow start, or `None` during one.
    pub fn track_recovery(&mut self, is_ramping: bool, now: Millis) -> Option<Millis> {
        self.recovered_at = if is_ramping { None } else { self.recovered_at.or(Some(now)) };
        self.recovered_at.map(|at| now - at)
    }

    /// Restarts the scaler's timers, after a time in which it could not act.
    pub fn interrupt(&mut self) {
        self.scaler.interrupt();
    }

    /// Makes the next decision. `blocker` is what forbids scaling, whatever the measurements say.
    pub fn decide(
        &mut self,
        config: &AutoscaledQueue,
        state: Option<&ScalingState>,
        inputs: ScalingInputs,
        blocker: Option<(ScalingHold, String)>,
        now: Millis,
    ) {
        let (total, is_ramping) = state.map_or((None, false), |state| (state.total, state.ramping));
        let reason_for_consumer = inputs.reason_for_a_consumer();
        self.needs_consumer = reason_for_consumer.is_some();
        let reason_to_wake = reason_for_consumer.filter(|_| total == Some(0));
        let previous_hold = self.hold();
        self.decision = match (blocker, inputs.observe(total), reason_to_wake) {
            (None, Ok(observation), _) => self.scaler.decide(config, &observation, is_ramping, now),
            // Missing measurements must not keep a queue with work at zero consumers.
            (None, Err(_), Some(reason)) => {
                ScalingDecision::Scale(config.min.max(1), reason.into())
            }
            (blocker, observation, _) => {
                self.scaler.interrupt();
                let observed =
                    observation.map(|observation| self.scaler.observe(config, &observation, now));
                let missing = observed.err().unwrap_or_default();
                let (hold, reason) = blocker.unwrap_or((ScalingHold::Unknown, missing));
                ScalingDecision::Hold(hold, reason)
            }
        };
        if self.hold() != previous_hold {
            self.since = now;
        }
    }

    /// Returns the entry for the decision log, if the latest decision is worth one. `consumers`
    /// gives the number of running consumers, which a dry run reports.
    pub fn take_log_entry(
        &mut self,
        config: &AutoscaledQueue,
        consumers: impl FnOnce() -> Option<u32>,
        now: Millis,
    ) -> Option<Decision> {
        let stats = self.stats();
        let entry = |kind: DecisionKind, reason: &str| Decision {
            signals: serde_json::from_value(serde_json::json!(stats)).unwrap_or_default(),
            dry_run: config.dry_run,
            ..autoscaler_decision(&config.queue, kind, reason)
        };
        let lasted = now - self.since;
        match &self.decision {
            ScalingDecision::Scale(total, reason) if config.dry_run => {
                let next = Published::DryRun { total: *total };
                (self.published.replace(next) != Some(next)).then(|| Decision {
                    consumers: Some(*total),
                    previous_consumers: consumers(),
                    ..entry(DecisionKind::Scale, &format!("{reason}; {DRY_RUN}"))
                })
            }
            ScalingDecision::Scale(_, reason) => {
                self.published = None;
                Some(entry(DecisionKind::Scale, reason))
            }
            // `Settling` waits for the last change to take effect and to be measured.
            ScalingDecision::Hold(ScalingHold::Settling, _) | ScalingDecision::Steady(_) => {
                // `down_after` is the configured wait before scaling down. Once the queue has been
                // steady or settling for that long, a hold that returns is published again.
                self.published.take_if(|last| {
                    matches!(last, Published::Hold(_)) && lasted >= config.down_after.millis()
                });
                None
            }
            ScalingDecision::Hold(hold, reason) => {
                let delay = if *hold == ScalingHold::Unknown {
                    PUBLISH_UNKNOWN_AFTER
                } else {
                    PUBLISH_HOLD_AFTER
                };
                let next = Published::Hold(*hold);
                (lasted >= delay && self.published.replace(next) != Some(next))
                    .then(|| entry(DecisionKind::Hold, reason))
            }
        }
    }
}

pub fn autoscaler_decision(queue: &QueueName, command: DecisionKind, reason: &str) -> Decision {
    Decision {
        queue: Some(queue.clone()),
        command,
        source: DecisionSource::Autoscale,
        reason: reason.into(),
        ..Decision::default()
    }
}
