//! The autoscalers of one service, and the state that is stored for each of their queues.
//!
//! One round of an autoscaler begins with `decide` and ends with `finish_round`. It may set the
//! queue's *total*, the number of consumers over all instances. The *slow start* is the ramp-up
//! from few consumers after an outage. *Replicas* are the instances that Weir recommends to an
//! external scaler such as KEDA.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::autoscaler::{Autoscaler, autoscaler_decision};
use super::desired::DesiredState;
use super::membership::Membership;
use super::replicas::{Recommendation, Replicas};
use super::scaling_inputs::ScalingInputs;
use crate::domain::scaling::{AutoscaledQueue, ScalingDecision, ScalingHold, ScalingState};
use crate::events::{Decision, DecisionKind, Millis, QueueName};

/// The reason for the total with which a queue resumes after an outage.
pub const SLOW_START: &str = "starting small after an outage";

#[derive(Debug, Default)]
pub struct Autoscalers {
    /// The queues that the config file selects. They are shared, so that a round can go through
    /// them while it changes the service.
    selected: Arc<[AutoscaledQueue]>,
    states: BTreeMap<QueueName, ScalingState>,
    running: BTreeMap<QueueName, Autoscaler>,
}

/// A decision of an autoscaler that goes to the decision log.
pub enum ScalingEntry {
    /// The autoscaler has set a total, which the control record must follow.
    NewTotal(Decision),
    /// A dry run, or the reason for leaving the total unchanged. It commands nothing.
    Report(Decision),
}

impl Autoscalers {
    pub fn restore(states: BTreeMap<QueueName, ScalingState>) -> Self {
        Self { states, ..Self::default() }
    }

    pub fn selected(&self) -> &Arc<[AutoscaledQueue]> {
        &self.selected
    }

    pub fn select(&mut self, queues: Vec<AutoscaledQueue>) {
        self.selected = queues.into();
    }

    pub fn states(&self) -> &BTreeMap<QueueName, ScalingState> {
        &self.states
    }

    /// Returns what an autoscaler recommends, even if it has not run since the last takeover.
    /// `has_fixed_total` means that an override or a rule sets the queue's `total`.
    pub fn recommend(
        &self,
        config: &AutoscaledQueue,
        membership: &Membership,
        desired: &DesiredState,
        (total, has_fixed_total): (Option<u32>, bool),
        now: Millis,
    ) -> Recommendation {
        let (not_run_yet, state) = (Autoscaler::new(now), self.states.get(&config.queue));
        let autoscaler = self.running.get(&config.queue).unwrap_or(&not_run_yet);
        Replicas { config, autoscaler, state, membership, desired }
            .recommend(total, has_fixed_total)
    }

    /// Restarts the autoscalers' timers, after a time in which they could not act.
    pub fn interrupt(&mut self) {
        self.running.values_mut().for_each(Autoscaler::interrupt);
    }

    pub fn remove_queue(&mut self, queue: &QueueName) {
        self.states.remove(queue);
    }

    /// Begins a round. `blocker` is what forbids scaling, whatever the measurements say.
    pub fn decide(
        &mut self,
        config: &AutoscaledQueue,
        inputs: ScalingInputs,
        blocker: Option<(ScalingHold, String)>,
        now: Millis,
    ) {
        let autoscaler =
            self.running.entry(config.queue.clone()).or_insert_with(|| Autoscaler::new(now));
        autoscaler.decide(config, self.states.get(&config.queue), inputs, blocker, now);
    }

    /// Remembers how many consumers an instance runs by default, because a total will hide that.
    /// Returns whether the stored state has changed.
    pub fn learn_count_per_instance(
        &mut self,
        config: &AutoscaledQueue,
        membership: &Membership,
        desired: &DesiredState,
    ) -> bool {
        let Some(autoscaler) = self.running.get(&config.queue) else { return false };
        let state = self.states.get(&config.queue);
        let replicas = Replicas { config, autoscaler, state, membership, desired };
        let Some(count) = replicas.new_count_per_instance() else { return false };
        self.state_mut(&config.queue).per_instance = Some(count);
        true
    }

    /// Prepares, begins and ends the slow start. Returns whether the stored state has changed.
    ///
    /// An outage is a pause by a rule, or any pause that outlasts `target_age`. Its backlog must
    /// not hit the downstream at full strength. So `resume_with` is set during the outage, and goes
    /// out in the very record that resumes the queue. After that it becomes the total.
    pub fn update_slow_start(
        &mut self,
        config: &AutoscaledQueue,
        is_paused_by_rule: bool,
        now: Millis,
    ) -> bool {
        let Some(autoscaler) = self.running.get(&config.queue) else { return false };
        let is_outage = (autoscaler.paused_since())
            .is_some_and(|since| is_paused_by_rule || now - since >= config.target_age().millis());
        let before = self.states.get(&config.queue).cloned().unwrap_or_default();
        // `ramping` lasts until the total suffices, or is at its `Limit`: `max` or the partitions.
        let mut after = before.clone();
        match autoscaler.decision() {
            _ if is_outage && before.total != Some(0) => {
                (after.resume_with, after.ramping) = (Some(config.min.max(1)), true);
            }
            ScalingDecision::Hold(ScalingHold::Paused | ScalingHold::Frozen, _) => {}
            _ if before.resume_with.is_some() => {
                (after.total, after.reason) = (after.resume_with.take(), SLOW_START.into());
            }
            ScalingDecision::Hold(ScalingHold::Dependency, _) => after.ramping = true,
            ScalingDecision::Steady(_) | ScalingDecision::Hold(ScalingHold::Limit, _) => {
                after.ramping = false
            }
            _ => {}
        }
        let has_changed = after != before;
        if has_changed {
            self.states.insert(config.queue.clone(), after);
        }
        has_changed
    }

    /// Keeps the replicas from before an outage until `down_after` past the end of the slow start.
    /// The slow start lowers the total, but the instances will be needed again within minutes.
    /// Returns whether the stored state has changed.
    pub fn keep_replicas(
        &mut self,
        config: &AutoscaledQueue,
        membership: &Membership,
        desired: &DesiredState,
        now: Millis,
    ) -> bool {
        let queue = &config.queue;
        let Some((state, autoscaler)) = self.states.get(queue).zip(self.running.get_mut(queue))
        else {
            return false;
        };
        let kept = match autoscaler.track_recovery(state.ramping, now) {
            Some(recovered_for) => {
                state.kept_replicas.filter(|_| recovered_for < config.down_after.millis())
            }
            None => state.kept_replicas.or_else(|| {
                let replicas =
                    Replicas { config, autoscaler, state: Some(state), membership, desired };
                Some(replicas.needed_for(state.total.or_else(|| replicas.default_total())?))
            }),
        };
        let has_changed = kept != state.kept_replicas;
        if has_changed {
            self.state_mut(queue).kept_replicas = kept;
        }
        has_changed
    }

    /// Stores the total that the autoscaler has decided on, if any, and returns what to publish.
    pub fn finish_round(
        &mut self,
        config: &AutoscaledQueue,
        membership: &Membership,
        now: Millis,
    ) -> Option<ScalingEntry> {
        let autoscaler = self.running.get_mut(&config.queue)?;
        let entry =
            autoscaler.take_log_entry(config, || membership.consumers(Some(&config.queue)), now)?;
        match autoscaler.decision() {
            ScalingDecision::Scale(total, reason) if !config.dry_run => {
                let state = self.states.entry(config.queue.clone()).or_default();
                (state.total, state.reason) = (Some(*total), reason.clone());
                Some(ScalingEntry::NewTotal(entry))
            }
            _ => Some(ScalingEntry::Report(entry)),
        }
    }

    /// Drops the autoscalers that are no longer selected, and the stored state of those that are
    /// now dry runs. Returns the decisions to publish, or `None` if no stored state was dropped.
    pub fn retain_selected(&mut self) -> Option<Vec<Decision>> {
        let selected = &self.selected;
        let config_of = |queue: &QueueName| selected.iter().find(|config| config.queue == *queue);
        self.running.retain(|queue, _| config_of(queue).is_some());
        let dropped = self
            .states
            .extract_if(.., |queue, _| config_of(queue).is_none_or(|config| config.dry_run));
        let dropped: Vec<_> = dropped.collect();
        let reason = "the autoscaler was removed, no longer selects the queue, or only runs dry";
        let decisions = (dropped.iter())
            .filter(|(_, state)| state.total.is_some() || state.ramping)
            .map(|(queue, _)| autoscaler_decision(queue, DecisionKind::Scale, reason));
        (!dropped.is_empty()).then(|| decisions.collect())
    }

    fn state_mut(&mut self, queue: &QueueName) -> &mut ScalingState {
        self.states.entry(queue.clone()).or_default()
    }
}
