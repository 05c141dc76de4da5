//! Running each autoscaler: what it may see, when it may act, and publishing what it says.

use std::collections::BTreeMap;

use super::Fleet;
use super::effect::Effect;
use super::service::Service;
use super::wording::{DRY_RUN, who};
use crate::domain::scaling::{
    Autoscale, Counters, Observation, Scaler, ScalingDecision, ScalingHold,
};
use crate::events::{Decision, DecisionKind, DecisionSource, DependencyStatus, Millis, QueueName};

/// A hold is published once it has lasted this long. Missing data usually comes within seconds.
const NEWSWORTHY: Millis = 2_000;
const NEWSWORTHY_UNKNOWN: Millis = 30_000;

/// One autoscaler's soft state.
#[derive(Debug, Default)]
pub struct Running {
    pub scaler: Scaler,
    /// The last verdict, and since when it has been of that kind.
    pub verdict: Option<(ScalingDecision, Millis)>,
    /// The hold, or the total of a dry run, that the decision log last got.
    published: Option<Result<u32, ScalingHold>>,
    /// Whether the queue runs and [has a use](Fleet::use_for_one) for a consumer.
    pub is_called_for: bool,
    /// Since when the queue has been over its last outage, as far as this owner has seen.
    pub recovered_at: Option<Millis>,
}

impl Running {
    pub fn interrupt(&mut self) {
        self.scaler.interrupt();
    }
}

impl Fleet {
    pub(crate) fn run_autoscalers(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let settings = self.settings.clone();
        for autoscale in &settings.autoscalers {
            let Some(service) =
                self.services.get_mut(&autoscale.service).filter(|service| service.is_known())
            else {
                continue;
            };
            let mut running = service.autoscalers.remove(&autoscale.queue).unwrap_or_default();
            let service = &self.services[&autoscale.service];
            let scaled = service.record.scaled.get(&autoscale.queue);
            let (total, is_ramping) = scaled.map_or((None, false), |it| (it.total, it.ramping));
            let seen = self.observe(service, autoscale);
            let obstacle = self.obstacle(service, autoscale, now);
            let call = self.use_for_one(service, autoscale, now);
            running.is_called_for = call.is_some();
            let verdict = match (obstacle, seen, call.filter(|_| total == Some(0))) {
                (None, Ok(seen), _) => running.scaler.decide(autoscale, &seen, is_ramping, now),
                // Not knowing is no reason to stay at zero.
                (None, Err(_), Some(why)) => {
                    ScalingDecision::Scale(autoscale.min.max(1), why.into())
                }
                (obstacle, seen, _) => {
                    running.scaler.interrupt();
                    let unknown = seen
                        .map(|seen| running.scaler.observe(autoscale, &seen, now))
                        .err()
                        .unwrap_or_default();
                    let (hold, why) = obstacle.unwrap_or((ScalingHold::Unknown, unknown));
                    ScalingDecision::Hold(hold, why)
                }
            };
            self.act(&autoscale.service, |service| {
                service.follow_autoscaler(autoscale, &mut running, verdict, now, effects);
                service.autoscalers.insert(autoscale.queue.clone(), running);
            });
        }
        self.drop_autoscalers(now, effects);
    }

    /// What keeps the autoscaler from acting, whatever the figures are.
    fn obstacle(
        &self,
        service: &Service,
        autoscale: &Autoscale,
        now: Millis,
    ) -> Option<(ScalingHold, String)> {
        let signals = self.signals_of(service, now).narrowed(&autoscale.queue);
        if self.orders.freezes() || service.record.orders.freezes() {
            return Some((ScalingHold::Frozen, "automation is frozen".into()));
        }
        if signals.paused() {
            return Some((ScalingHold::Paused, "the queue is paused".into()));
        }
        if let Some(source) = service.overrules_autoscaler(&autoscale.queue) {
            return Some((ScalingHold::Overridden, format!("{} sets the total", who(&source))));
        }
        let own =
            || service.record.dependencies.iter().chain(service.reported.keys()).cloned().collect();
        autoscale.dependencies.clone().unwrap_or_else(own).iter().find_map(|name| {
            let status =
                signals.dependency(name).filter(|status| *status != DependencyStatus::Up)?;
            Some((
                ScalingHold::Dependency,
                format!("{name} is {status}, and more consumers would only load it"),
            ))
        })
    }

    /// Why a queue that is not paused needs a consumer, even where its figures are incomplete.
    fn use_for_one(
        &self,
        service: &Service,
        autoscale: &Autoscale,
        now: Millis,
    ) -> Option<&'static str> {
        let queue = service.record.queues.get(&autoscale.queue)?;
        let lag = self.observed.lag.queue(queue.group.as_ref()?, &queue.topics)?;
        if self.signals_of(service, now).narrowed(&autoscale.queue).paused() {
            None
        } else if lag.partitions == 0 {
            Some("its group has no partitions, and may get none until a consumer joins")
        } else {
            (lag.lag? > lag.held.unwrap_or(0)).then_some("records have come")
        }
    }

    /// The error says what is unknown.
    fn observe<'a>(
        &'a self,
        service: &'a Service,
        autoscale: &Autoscale,
    ) -> Result<Observation<'a>, String> {
        let queue = service
            .record
            .queues
            .get(&autoscale.queue)
            .ok_or("no instance has named this queue")?;
        let name = queue.group.as_ref().ok_or("the queue has no consumer group, and so no lag")?;
        let (lag, group) = self
            .observed
            .lag
            .queue(name, &queue.topics)
            .zip(self.observed.lag.group(name))
            .ok_or("its lag has not been read yet")?;
        if lag.partial || lag.lag.is_none() || lag.partitions == 0 {
            return Err(format!("its lag is not known: {}", lag.reason));
        }
        if !service.has_heard_all() {
            return Err("not every instance has beaten since Weir took over".into());
        }
        let counters =
            service.instances.iter().filter(|(_, instance)| instance.is_live()).filter_map(
                |(id, instance)| {
                    let report =
                        instance.reports().iter().find(|report| report.name == autoscale.queue)?;
                    Some((
                        id,
                        Counters {
                            at: instance.last_seen?,
                            consumers: report.consumers?,
                            processed: report.processed?,
                            busy_ms: report.busy_ms,
                        },
                    ))
                },
            );
        let is_its = |topic: &String| queue.topics.is_empty() || queue.topics.contains(topic);
        Ok(Observation {
            sampled_at: group.at,
            partitions: group
                .partitions
                .iter()
                .filter(|partition| is_its(&partition.topic))
                .collect(),
            counters: counters.collect(),
            running: service
                .consumers(Some(&autoscale.queue))
                .or(lag.members)
                .ok_or("the number of its consumers is not known")?,
            total: service.record.scaled.get(&autoscale.queue).and_then(|scaled| scaled.total),
            is_rebalancing: lag.rebalancing,
        })
    }

    /// Hands queues back to their instances once the autoscaler is removed, or only runs dry.
    fn drop_autoscalers(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let settings = self.settings.clone();
        let all: BTreeMap<_, _> = settings
            .autoscalers
            .iter()
            .map(|one| ((&one.service, &one.queue), one.dry_run))
            .collect();
        for service in self
            .services
            .values_mut()
            .filter(|service| !self.orders.freezes() && !service.record.orders.freezes())
        {
            let name = service.name.clone();
            service.autoscalers.retain(|queue, _| all.contains_key(&(&name, queue)));
            let dropped = service
                .record
                .scaled
                .extract_if(.., |queue, _| all.get(&(&name, queue)) != Some(&false));
            let dropped: Vec<_> = dropped.collect();
            if !dropped.is_empty() {
                let decisions = dropped
                    .iter()
                    .filter(|(_, it)| it.total.is_some() || it.ramping)
                    .map(|(queue, _)| {
                        decision(
                            queue,
                            DecisionKind::Scale,
                            "the autoscaler was removed, or only runs dry",
                        )
                    });
                service.reconcile(decisions.collect(), now, effects);
                self.changed.services.insert(name);
            }
        }
    }
}

fn decision(queue: &QueueName, command: DecisionKind, reason: &str) -> Decision {
    Decision {
        queue: Some(queue.clone()),
        command,
        source: DecisionSource::Autoscale,
        reason: reason.into(),
        ..Decision::default()
    }
}

impl Service {
    fn follow_autoscaler(
        &mut self,
        autoscale: &Autoscale,
        running: &mut Running,
        verdict: ScalingDecision,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let (queue, kind) = (&autoscale.queue, hold_of(&verdict));
        let since = running
            .verdict
            .take()
            .filter(|(last, _)| hold_of(last) == kind)
            .map_or(now, |(_, since)| since);
        let paused_since = (kind == Some(ScalingHold::Paused)).then_some(since);
        if !autoscale.dry_run {
            self.note_own_counts(autoscale, running);
            self.mind_outage(autoscale, &verdict, paused_since, now, effects);
            self.keep_replicas(autoscale, running, now);
        }
        let explained = |command: DecisionKind, why: &str| Decision {
            signals: serde_json::from_value(serde_json::json!(running.scaler.stats))
                .unwrap_or_default(),
            dry_run: autoscale.dry_run,
            ..decision(queue, command, why)
        };
        let commands_nothing = |decision: Decision| Decision {
            service: Some(self.name.clone()),
            generation: Some(self.generation()),
            at: now,
            ..decision
        };
        match &verdict {
            ScalingDecision::Scale(total, why) if autoscale.dry_run => {
                if running.published.replace(Ok(*total)) != Some(Ok(*total)) {
                    let would = explained(DecisionKind::Scale, &format!("{why}; {DRY_RUN}"));
                    effects.push(Effect::PublishDecision(commands_nothing(Decision {
                        consumers: Some(*total),
                        previous_consumers: self.consumers(Some(queue)),
                        ..would
                    })));
                }
            }
            ScalingDecision::Scale(total, why) => {
                let scaled = self.record.scaled.entry(queue.clone()).or_default();
                (scaled.total, scaled.reason, running.published) =
                    (Some(*total), why.clone(), None);
                self.reconcile(vec![explained(DecisionKind::Scale, why)], now, effects);
            }
            ScalingDecision::Hold(ScalingHold::Settling, _) | ScalingDecision::Steady(_) => {
                running
                    .published
                    .take_if(|last| last.is_err() && now - since >= autoscale.down_after.millis());
            }
            ScalingDecision::Hold(hold, why) => {
                let wait =
                    if *hold == ScalingHold::Unknown { NEWSWORTHY_UNKNOWN } else { NEWSWORTHY };
                if now - since >= wait && running.published.replace(Err(*hold)) != Some(Err(*hold))
                {
                    effects.push(Effect::PublishDecision(commands_nothing(explained(
                        DecisionKind::Hold,
                        why,
                    ))));
                }
            }
        }
        running.verdict = Some((verdict, since));
    }

    /// A pause by a rule, or any that outlasts the target age, leaves a backlog that must not hit the
    /// downstream at full strength. The desired state applies `resume_with` in the very record that
    /// resumes; here it then becomes the total.
    fn mind_outage(
        &mut self,
        autoscale: &Autoscale,
        verdict: &ScalingDecision,
        paused_since: Option<Millis>,
        now: Millis,
        effects: &mut Vec<Effect>,
    ) {
        let control = self.record.control.as_ref();
        let source = control.and_then(|control| {
            control
                .source
                .as_ref()
                .or(control.queues.get(&autoscale.queue).map(|queue| &queue.source))
        });
        let is_by_rule = source
            .and_then(DecisionSource::rule)
            .is_some_and(|name| self.record.claims.contains_key(name));
        let is_outage = paused_since
            .is_some_and(|since| is_by_rule || now - since >= autoscale.target_age.millis());
        let before = self.record.scaled.get(&autoscale.queue).cloned().unwrap_or_default();
        let mut after = before.clone();
        match verdict {
            _ if is_outage && before.total != Some(0) => {
                (after.resume_with, after.ramping) = (Some(autoscale.min.max(1)), true)
            }
            ScalingDecision::Hold(ScalingHold::Paused | ScalingHold::Frozen, _) => {}
            _ if before.resume_with.is_some() => {
                (after.total, after.reason) = (after.resume_with.take(), RESUMING.into())
            }
            ScalingDecision::Hold(ScalingHold::Dependency, _) => after.ramping = true,
            ScalingDecision::Steady(_) | ScalingDecision::Hold(ScalingHold::Limit, _) => {
                after.ramping = false
            }
            _ => {}
        }
        if after != before {
            self.record.scaled.insert(autoscale.queue.clone(), after);
            self.reconcile(Vec::new(), now, effects);
        }
    }
}

pub const RESUMING: &str = "starting small after an outage";

pub fn hold_of(verdict: &ScalingDecision) -> Option<ScalingHold> {
    match verdict {
        ScalingDecision::Hold(hold, _) => Some(*hold),
        _ => None,
    }
}
