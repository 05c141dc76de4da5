//! Starts the retries of dead letters that are due, as fast as their targets may be called.
//!
//! A *backlog* is the waiting letters of one service, target and queue, and its *hold* is the
//! reason why they must wait. A *probe* is one attempt that tests a target whose breaker is open.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::calls;
use super::effect::Effect;
use super::hold::Hold;
use super::letter::{Key, Kind, Letter, ParkCause, State};
use super::payload_cache::PayloadCache;
use super::policy::EffectivePolicy;
use super::readiness::Readiness;
use super::retry_decision::would_repeat_unsafely;
use super::store::BacklogId;
use super::targets::Targets;
use super::transitions::{FailureContext, Transitions};
use crate::domain::delivery::{
    CallResult, Job, MAX_BATCH, MAX_QUEUE_WAIT, RetryMode, Subject, digest,
};
use crate::events::{DeadLetter, InstanceId, Invalid, Millis};

/// If a letter is this late when its hold ends, the rate ramps up and does not start at its limit.
const RAMP_THRESHOLD: Millis = 1_000;
/// The most payload that one tick sends, in KiB.
const MAX_TICK_KIB: usize = 8 * 1024;
/// A probe is chosen among this many of the longest due letters, and as many of the newest.
const PROBE_CANDIDATES: usize = 32;

pub struct Scheduler<'a, 'b> {
    pub shard: i32,
    pub letters: &'a mut Transitions<'b>,
    pub readiness: &'a Readiness,
    pub targets: &'a mut Targets,
    pub payloads: &'a mut PayloadCache,
}

impl Scheduler<'_, '_> {
    /// Starts every attempt that may start. Returns the earliest time at which another may.
    pub fn start_attempts(&mut self) -> Option<Millis> {
        let now = self.letters.now;
        let backlogs: Vec<_> = self.letters.store.schedule().backlogs().keys().cloned().collect();
        self.targets.count_running(self.letters.store);
        self.payloads.clear_ready();
        backlogs.iter().for_each(|id| self.update_hold(id));
        // The earliest letter of any backlog goes first, so that backlogs share a target fairly.
        let head = |this: &Self, index: usize| {
            let backlog = &this.letters.store.schedule().backlogs()[&backlogs[index]];
            Some(Reverse((*backlog.by_due_time().first()?, index)))
        };
        let mut heads: BinaryHeap<_> =
            (0..backlogs.len()).filter_map(|index| head(self, index)).collect();
        let (mut started, mut kib, mut next_start) = (0, 0, None);
        while let Some(Reverse(((due, key), index))) = heads.pop() {
            let id = &backlogs[index];
            let Some(at) = self.earliest_start(id, due) else { continue };
            let key = if at <= now { self.choose_probe(id).unwrap_or(key) } else { key };
            if at > now || started >= MAX_BATCH || kib >= MAX_TICK_KIB {
                next_start = Some(at.min(next_start.unwrap_or(at)));
                if at <= now {
                    self.payloads.mark_ready(key);
                }
            } else if self.payloads.contains(key) {
                started += 1;
                kib += usize::from(self.letters.store[key].kib);
                self.start_attempt(id, key);
                heads.extend(head(self, index));
            } else {
                self.payloads.request_now(key);
            }
        }
        next_start
    }

    fn update_hold(&mut self, id: &BacklogId) {
        let now = self.letters.now;
        let hold = self.readiness.hold(id, self.targets, self.letters.control_topics, now);
        let Some(backlog) = self.letters.store.backlog_mut(id) else { return };
        // The ramp restarts when a hold ends and not while it lasts, because other services may
        // have a target of the same name that is up.
        let ended = std::mem::replace(&mut backlog.hold, hold).filter(|old| Some(*old) != hold);
        let first = backlog.by_due_time().first();
        let is_late = first.is_some_and(|(due, _)| now - due >= RAMP_THRESHOLD);
        match ended.filter(|_| is_late) {
            Some(Hold::TargetDown | Hold::Breaker) => {
                self.targets.restart_ramp(id.target_name(), now)
            }
            Some(_) => backlog.limiter.restart(now),
            None => {}
        }
    }

    /// Returns when a letter that is due at `due` may start, or `None` if it waits for something
    /// other than time.
    fn earliest_start(&self, id: &BacklogId, due: Millis) -> Option<Millis> {
        let (store, target) = (&*self.letters.store, id.target_name());
        let backlog = store.schedule().backlogs().get(id)?;
        let allowed = match backlog.hold {
            None => backlog.limiter.next_start().max(self.targets.next_start(target)?),
            Some(Hold::Breaker) => self.targets.next_probe(target)?,
            Some(_) => return None,
        };
        self.targets.has_room(target, store.settings()).then_some(due.max(allowed))
    }

    /// Returns the letter with which to probe the target, if the breaker holds this backlog. It is
    /// a letter with few attempts, because one that has failed often may be at fault itself.
    fn choose_probe(&self, id: &BacklogId) -> Option<Key> {
        let (store, now) = (&*self.letters.store, self.letters.now);
        let backlog = store.schedule().backlogs().get(id)?;
        if backlog.hold != Some(Hold::Breaker) {
            return None;
        }
        let longest_due = backlog.by_due_time().iter().take(PROBE_CANDIDATES);
        let newest = backlog.by_age().iter().rev().take(PROBE_CANDIDATES);
        let may_start = |key: &Key| {
            matches!(store[*key].state, State::Waiting(due)
                if due <= now && backlog.by_due_time().contains(&(due, *key)))
        };
        let candidates = longest_due.chain(newest).map(|(_, key)| *key).filter(may_start);
        candidates.min_by_key(|key| (store[*key].attempts, *key))
    }

    fn start_attempt(&mut self, id: &BacklogId, key: Key) {
        let (stored, now) = (&self.letters.store[key], self.letters.now);
        let policy = self.letters.store.policy(&stored.kind);
        let payload = self.payloads.parse(key);
        if payload.as_ref().is_ok_and(|payload| would_repeat_unsafely(stored, payload, &policy)) {
            return self.letters.park(key, ParkCause::Unrepeatable);
        }
        let Some(mut letter) = self.letters.store.take(key) else { return };
        // In storage format 1, only the payload tells that a record without a topic is a record.
        if payload.as_ref().is_ok_and(|it| it.record.is_some()) && letter.kind.has_caller() {
            letter.kind = Arc::new(Kind { has_record: true, ..Kind::clone(&letter.kind) });
        }
        let instance = self.choose_instance(id, key, letter.last_instance());
        let queue_wait = if policy.mode == RetryMode::Control { 0 } else { MAX_QUEUE_WAIT };
        let deadline = now + policy.timeout.millis() + queue_wait;
        letter.begin_attempt(instance, deadline, now);
        self.count_against_limits(id, letter.kib, &policy);
        let sent = payload.and_then(|payload| self.send(&mut letter, payload, &policy, deadline));
        self.letters.store.put(key, letter);
        if let Err(cause) = sent {
            self.letters.fail(key, &CallResult::refusal(cause), FailureContext::default());
        }
    }

    /// Spreads first attempts over the instances, and gives each further attempt to the instance
    /// that follows `last` in the order of ids.
    fn choose_instance(
        &self,
        id: &BacklogId,
        key: Key,
        last: Option<&InstanceId>,
    ) -> Option<InstanceId> {
        if !id.needs_instance {
            return None;
        }
        let service = self.readiness.service(&id.service, self.letters.now)?;
        let instances =
            if id.uses_service_topic() { &service.retry_readers } else { &service.instances };
        let index = match last {
            Some(last) => instances.partition_point(|instance| instance <= last),
            None => digest(&[&key.to_be_bytes()])[0] as usize,
        };
        instances.get(index.checked_rem(instances.len())?).cloned()
    }

    fn count_against_limits(&mut self, id: &BacklogId, kib: u16, policy: &EffectivePolicy) {
        let (settings, now) = (self.letters.store.settings().clone(), self.letters.now);
        let Some(backlog) = self.letters.store.backlog_mut(id) else { return };
        let target = id.target_name();
        backlog.limiter.record_start(self.targets.rate(target, &settings), settings.ramp, now);
        self.targets.record_start(target, kib, &settings, now);
        if backlog.hold == Some(Hold::Breaker) {
            self.targets.record_probe(target, policy.timeout.millis(), now);
        }
    }

    /// Sends the attempt that the letter has just begun, as a retry command or as a job.
    fn send(
        &mut self,
        letter: &mut Letter,
        payload: DeadLetter,
        policy: &EffectivePolicy,
        deadline: Millis,
    ) -> Result<(), Invalid> {
        let (settings, attempt) = (self.letters.store.settings(), letter.attempts);
        let subject = Subject::Letter(payload.service.clone(), payload.id.clone());
        let (call, timeout, is_unrepeatable) = match letter.last_instance().cloned() {
            None => {
                let call = calls::dispatcher_call(payload, policy, attempt, settings)?;
                (call, policy.timeout.millis(), !policy.is_repeatable)
            }
            Some(instance) => {
                let retry = calls::retry_command(payload, instance, attempt, deadline, settings);
                let Some(topic) = &policy.control_topic else {
                    self.letters.control_topics.publish_command(retry, self.letters.effects)?;
                    letter.has_command = true;
                    return Ok(());
                };
                // The policy's timeout is for the instance. The dispatcher only writes the command,
                // and may do so until the deadline.
                (calls::command_call(&retry, topic), 0, true)
            }
        };
        let job =
            Job { shard: self.shard, subject, attempt, timeout, deadline, is_unrepeatable, call };
        self.letters.effects.push(Effect::Dispatch(Box::new(job)));
        Ok(())
    }
}
