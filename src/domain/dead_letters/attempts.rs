//! Starting the attempts that are due, as fast as their targets may be called.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::fate::would_repeat_unsafely;
use super::letter::{Cause, Key, Kind, State};
use super::stock::Route;
use super::view::Hold;
use super::{AT_ONCE, Letters, calls};
use crate::domain::delivery::settings::retry_policy::Mode;
use crate::domain::delivery::{
    Breaker, CallResult, Job, QUEUE_WAIT, RateLimiter, Subject, Work, silent_through,
};
use crate::events::{InstanceId, Millis};
use crate::runtime::batch::Batch;

/// A hold under which a letter is this late has built a backlog, which is let go gently.
const BACKLOG: Millis = 1_000;
/// The longest wait between two probes of a target whose breaker is open.
const PROBE_WAIT: Millis = 16_000;
/// The payloads that one step may send, in KiB.
const STEP_KIB: usize = 8 * 1024;
/// No further attempt starts for a target while its running attempts carry this many KiB. That
/// bounds what large letters put into Redis, into a dispatcher and into a client at one time.
const MAX_RUNNING_KIB: usize = 16 * 1024;

#[derive(Default)]
pub struct TargetState {
    pub breaker: Breaker,
    pace: RateLimiter,
    running: u32,
    running_kib: usize,
}

impl Letters {
    pub(super) fn start_attempts(&mut self, now: Millis, effects: &mut Batch) {
        let routes: Vec<Route> = self.stock.lanes.keys().cloned().collect();
        self.targets.values_mut().for_each(|target| (target.running, target.running_kib) = (0, 0));
        self.payloads.needed.clear();
        routes.iter().for_each(|route| self.review(route, now));
        // The earliest letter of any lane goes first, so that no lane starves another of its target.
        let head = |this: &Self, index: usize| {
            Some(Reverse((*this.stock.lanes[&routes[index]].due.first()?, index)))
        };
        let mut heads: BinaryHeap<_> =
            (0..routes.len()).filter_map(|index| head(self, index)).collect();
        let (mut started, mut kib) = (0, 0);
        while let Some(Reverse(((due, key), index))) = heads.pop() {
            let Some(at) = self.earliest_start(&routes[index], due) else { continue };
            let lane = &self.stock.lanes[&routes[index]];
            let probe = (lane.hold == Some(Hold::Breaker) && at <= now)
                .then(|| self.stock.probe(lane, now));
            let key = probe.flatten().unwrap_or(key);
            if at > now || started >= AT_ONCE || kib >= STEP_KIB {
                self.wake_at(at);
                self.payloads.needed.extend((at <= now).then_some(key));
            } else if self.payloads.has(key) {
                (started, kib) = (started + 1, kib + usize::from(self.stock.letters[&key].kib));
                self.attempt(&routes[index], key, now, effects);
                heads.extend(head(self, index));
            } else {
                self.payloads.is_starved = true;
                self.payloads.needed.push(key);
            }
        }
    }

    fn review(&mut self, route: &Route, now: Millis) {
        let hold = self.hold(route, now);
        let Some(lane) = self.stock.lanes.get_mut(route) else { return };
        let target = self.targets.entry(route.target_name().to_owned()).or_default();
        target.running += lane.running;
        target.running_kib += lane.running_kib;
        // Not while it lasts: other services may have a target of that name that is up.
        let ended = std::mem::replace(&mut lane.hold, hold).filter(|held| Some(*held) != hold);
        match ended.filter(|_| lane.due.first().is_some_and(|(due, _)| now - due >= BACKLOG)) {
            Some(Hold::TargetDown | Hold::Breaker) => target.pace.restart(now),
            Some(_) => lane.pace.restart(now),
            None => {}
        }
    }

    /// `None` while it waits for something other than time.
    fn earliest_start(&self, route: &Route, due: Millis) -> Option<Millis> {
        let (lane, target) = (self.stock.lanes.get(route)?, self.targets.get(route.target_name())?);
        let (_, concurrency) = self.stock.settings.limits(route.target_name());
        let allowed = match lane.hold {
            None => lane.pace.next().max(target.pace.next()),
            Some(Hold::Breaker) => target.breaker.next_probe()?,
            Some(_) => return None,
        };
        let has_room = target.running < concurrency.div_ceil(self.peers)
            && target.running_kib < MAX_RUNNING_KIB;
        has_room.then_some(due.max(allowed))
    }

    fn attempt(&mut self, route: &Route, key: Key, now: Millis, effects: &mut Batch) {
        let Some(mut letter) = self.stock.take(key) else { return };
        let (plan, settings) = (self.stock.plan(&letter.kind), self.stock.settings.clone());
        let whole = self.payloads.letter(key);
        if let Ok(whole) = &whole {
            if would_repeat_unsafely(&letter, whole, &plan) {
                let cause = Cause::Unrepeatable;
                self.end(
                    &mut letter,
                    State::Parked(now, cause),
                    cause.reason().into(),
                    None,
                    effects,
                );
                return self.stock.put(key, letter);
            }
            // In format 1, only the payload tells that a record without a topic is a record.
            if whole.record.is_some() && letter.kind.has_caller() {
                letter.kind = Arc::new(Kind { has_record: true, ..Kind::clone(&letter.kind) });
            }
        }
        let timeout = plan.timeout.millis();
        let last = letter.history.last().and_then(|attempt| attempt.instance.as_ref());
        let instance = route.needs_instance.then(|| self.choose(route, key, last, now)).flatten();
        letter.begin(instance.clone(), now);
        let deadline = now + timeout + if plan.mode == Mode::Control { 0 } else { QUEUE_WAIT };
        letter.state = State::Running(deadline);
        let rate = f64::from(settings.limits(route.target_name()).0) / f64::from(self.peers);
        if let Some((lane, target)) =
            self.stock.lanes.get_mut(route).zip(self.targets.get_mut(route.target_name()))
        {
            [&mut lane.pace, &mut target.pace]
                .into_iter()
                .for_each(|pace| pace.take(rate, settings.ramp, now));
            target.running += 1;
            target.running_kib += usize::from(letter.kib);
            if lane.hold == Some(Hold::Breaker) {
                target.breaker.start_probe(timeout, PROBE_WAIT, now);
            }
        }
        let attempt = letter.attempts;
        let prepared = whole.and_then(|whole| {
            let subject = Subject::Letter(whole.service.clone(), whole.id.clone());
            let job = |call| Job {
                shard: self.shard,
                subject,
                attempt,
                timeout,
                deadline,
                is_unrepeatable: !plan.is_repeatable,
                call,
            };
            match instance {
                Some(instance) => {
                    let retry = calls::command(whole, instance, attempt, deadline, &settings);
                    match &plan.control_topic {
                        // All of its time is the instance's, so a dispatcher takes it at any moment.
                        Some(topic) => Ok(Some(Job {
                            timeout: 0,
                            is_unrepeatable: true,
                            ..job(calls::private(&retry, topic))
                        })),
                        None => {
                            self.control_topics.command(retry, effects)?;
                            letter.has_command = true;
                            Ok(None)
                        }
                    }
                }
                None => Ok(Some(job(calls::dispatched(whole, &plan, attempt, &settings)?))),
            }
        });
        self.stock.put(key, letter);
        match prepared {
            Ok(job) => effects.work.extend(job.map(|job| Work::Letter(Box::new(job)))),
            Err(cause) => self.end_attempt(key, CallResult::refusal(cause), false, now, effects),
        }
    }

    /// Letters spread over the instances, and each goes on to the one after its last.
    fn choose(
        &self,
        route: &Route,
        key: Key,
        last: Option<&InstanceId>,
        now: Millis,
    ) -> Option<InstanceId> {
        let service = self.conditions_of(&route.service, now)?;
        let instances =
            if route.uses_service_topic() { &service.retry_readers } else { &service.instances };
        let index = match last {
            Some(last) => instances.partition_point(|one| one <= last),
            None => crate::domain::delivery::digest(&[&key.to_be_bytes()])[0] as usize,
        };
        instances.get(index.checked_rem(instances.len())?).cloned()
    }

    /// A dispatcher reports even a timeout, so its silence means that the job was lost.
    pub(super) fn judge_silence(&mut self, now: Millis, effects: &mut Batch) {
        let Some(through) = silent_through(&self.progress, now) else { return };
        let silent: Vec<_> =
            self.stock.running.range(..(through, 0)).map(|(_, key)| *key).collect();
        for key in silent {
            if !self.repeat(key, now) {
                let instance =
                    self.stock.letters[&key].history.last().and_then(|last| last.instance.as_ref());
                let error = instance.map_or("nobody knows how the call went".into(), |id| {
                    format!("{id} gave no answer in time")
                });
                self.end_attempt(key, CallResult::failure(error), false, now, effects);
            }
        }
    }

    pub(super) fn queue_again(&mut self, now: Millis) {
        for key in self.stock.running.iter().map(|(_, key)| *key).collect::<Vec<_>>() {
            self.repeat(key, now);
        }
    }

    /// Has a dispatcher's attempt made again, at no cost, if that is safe.
    fn repeat(&mut self, key: Key, now: Millis) -> bool {
        let letter = &self.stock.letters[&key];
        let is_dispatched = letter.history.last().is_some_and(|last| last.instance.is_none());
        let is_safe = is_dispatched && self.stock.plan(&letter.kind).is_repeatable;
        if is_safe {
            self.make_due(key, now);
        }
        is_safe
    }

    pub(super) fn make_due(&mut self, key: Key, now: Millis) {
        if let Some(mut letter) = self.stock.take(key) {
            letter.state = State::Waiting(now);
            self.stock.put(key, letter);
        }
    }
}
