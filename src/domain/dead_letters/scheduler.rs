//! Starts the retries of dead letters that are due, as fast as their *targets*, the systems that
//! they failed to reach, may be called.
//!
//! A *backlog* is the waiting letters of one service, target and queue, and its *hold* is the
//! reason why they must wait. A *probe* is one attempt that tests a target whose circuit breaker is
//! open. A letter's *key* is its offset on `weir.payloads`, from which its payload is fetched.
//!
//! The services of a target take turns, and so do the backlogs of one service and target. So each
//! gets an equal share of the attempts, however many letters the others have.

use std::collections::VecDeque;
use std::sync::Arc;

use super::calls;
use super::effect::Effect;
use super::hold::Hold;
use super::letter::{Key, Kind, Letter, ParkCause, ReplayRoute};
use super::payload_cache::PayloadCache;
use super::policy::EffectivePolicy;
use super::readiness::Readiness;
use super::retry_decision::would_repeat_unsafely;
use super::routes::Destination;
use super::sampling;
use super::store::BacklogId;
use super::targets::Targets;
use super::transitions::{FailureContext, Transitions};
use crate::domain::delivery::{
    CallResult, Job, MAX_BATCH, MAX_QUEUE_WAIT, RetryMode, Subject, digest,
};
use crate::events::{DeadLetter, InstanceId, Invalid, Millis};

/// If a letter is this late when its hold ends, the rate ramps up and does not start at its limit.
const RAMP_THRESHOLD: Millis = 1_000;
/// The most payload that one transaction sends, in KiB.
const MAX_TICK_KIB: usize = 8 * 1024;

/// The backlogs of one service and target that have a due letter, in the order of their turns.
type Turns = VecDeque<BacklogId>;

/// The backlogs of one service and target, as they are collected for a round of attempts.
struct Contender {
    /// One of the backlogs, which names the service and the target.
    first: BacklogId,
    /// The sequence number of the latest attempt of any of the backlogs, also of one that has no
    /// due letter.
    last_start: u64,
    /// The backlogs with a due letter, each paired with the number of its own last start.
    due: Vec<(u64, BacklogId)>,
}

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
        self.targets.count_running(self.letters.store);
        self.payloads.clear_ready();
        self.update_holds();
        let (mut round, mut next_start) = self.line_up();
        let (mut started, mut kib) = (0, 0);
        while let Some(mut turns) = round.pop_front() {
            while let Some(id) = turns.pop_front() {
                let Some((at, key)) = self.next_attempt(&id) else { continue };
                if at > now || started >= MAX_BATCH || kib >= MAX_TICK_KIB {
                    next_start = Some(at.min(next_start.unwrap_or(at)));
                    if at <= now {
                        // Only the size of the batch stops it, so its payload is fetched first.
                        self.payloads.mark_ready(key);
                    }
                } else if let Some(queue) = self.find_consumer(key) {
                    // The letter joins another backlog, whose hold the next run works out.
                    self.letters.route(key, &queue);
                    (started, next_start) = (started + 1, Some(now));
                    turns.push_back(id);
                    round.push_back(turns);
                    break;
                } else if self.payloads.contains(key) {
                    started += 1;
                    kib += usize::from(self.letters.store[key].kib);
                    self.start_attempt(&id, key);
                    turns.push_back(id);
                    round.push_back(turns);
                    break;
                } else {
                    self.payloads.request_now(key);
                    if let Some(backlog) = self.letters.store.backlog_mut(&id) {
                        backlog.chosen = Some(key);
                    }
                }
            }
        }
        next_start
    }

    fn update_holds(&mut self) {
        let (topics, now) = (&*self.letters.control_topics, self.letters.now);
        for (id, backlog) in self.letters.store.backlogs_mut() {
            let hold = self.readiness.hold(id, &self.targets.breakers, topics, now);
            let ended = std::mem::replace(&mut backlog.hold, hold).filter(|old| Some(*old) != hold);
            let is_late = |(due, _): &(Millis, Key)| now - due >= RAMP_THRESHOLD;
            if ended.is_some() && backlog.by_due_time().first().is_some_and(is_late) {
                backlog.limiter.restart(now);
                if ended == Some(Hold::TargetDown) {
                    self.targets.restart_ramp_if_idle(id, now);
                }
            }
        }
    }

    /// Returns the backlogs that have a due letter and may start or probe, with those first whose
    /// last attempt is longest ago. Also returns when the first of the other backlogs comes due.
    fn line_up(&self) -> (VecDeque<Turns>, Option<Millis>) {
        let (mut contenders, mut next_due) = (Vec::<Contender>::new(), None);
        for (id, backlog) in self.letters.store.schedule().backlogs() {
            if !matches!(backlog.hold, None | Some(Hold::Breaker)) {
                continue;
            }
            // Backlogs sort by service and target first, so those of one contender are adjacent.
            let is_same =
                |it: &mut Contender| it.first.service == id.service && it.first.target == id.target;
            let mut contender = contenders.pop_if(is_same).unwrap_or_else(|| Contender {
                first: id.clone(),
                last_start: 0,
                due: Vec::new(),
            });
            contender.last_start = contender.last_start.max(backlog.last_start);
            match backlog.by_due_time().first() {
                Some(&(due, _)) if due > self.letters.now => {
                    next_due = Some(due.min(next_due.unwrap_or(due)));
                }
                Some(_) => contender.due.push((backlog.last_start, id.clone())),
                None => {}
            }
            contenders.push(contender);
        }
        contenders.retain(|contender| !contender.due.is_empty());
        contenders.sort_by_key(|contender| contender.last_start);
        let round = contenders.into_iter().map(|Contender { mut due, .. }| {
            due.sort_by_key(|(last_start, _)| *last_start);
            due.into_iter().map(|(_, id)| id).collect::<Turns>()
        });
        (round.collect(), next_due)
    }

    /// Returns the backlog's next letter and when it may start, or `None` if the backlog waits for
    /// something other than time.
    fn next_attempt(&self, id: &BacklogId) -> Option<(Millis, Key)> {
        let (store, breakers, now) =
            (&*self.letters.store, &self.targets.breakers, self.letters.now);
        let backlog = store.schedule().backlogs().get(id)?;
        let &(due, mut key) = backlog.by_due_time().first()?;
        let allowed = match backlog.hold {
            Some(Hold::Breaker) => breakers.next_probe(id)?,
            _ => backlog.limiter.next_start(),
        };
        let at = due.max(allowed).max(self.targets.next_start(id));
        // While attempts keep failing, the longest due letters may be bad ones that hide good ones.
        if at <= now && breakers.is_suspect(id) {
            key = sampling::choose(store, backlog, now).unwrap_or(key);
        }
        self.targets.has_room(id, store[key].kib, store.settings()).then_some((at, key))
    }

    /// Returns the queue to which a policy's retry of an adopted record goes, in place of its topic.
    fn find_consumer(&self, key: Key) -> Option<Destination> {
        let (store, now) = (&*self.letters.store, self.letters.now);
        let kind = &store[key].kind;
        if kind.is_handed_over() || kind.route.is_some() {
            return None;
        }
        let consumers = &self.readiness.service(&kind.service, now)?.consumers;
        Destination::choose(kind, &store.policy(kind), consumers, false)
            .filter(|it| matches!(it, Destination::Queue(_)))
    }

    fn start_attempt(&mut self, id: &BacklogId, key: Key) {
        let (stored, now) = (&self.letters.store[key], self.letters.now);
        let policy = self.letters.store.policy(&stored.kind);
        let payload = self.payloads.parse(key);
        if payload.as_ref().is_ok_and(|payload| would_repeat_unsafely(stored, payload, &policy)) {
            return self.letters.park(key, ParkCause::Unrepeatable);
        }
        let Some(mut letter) = self.letters.store.take(key) else { return };
        // Version 1 of the storage format lacks `has_record`. If the letter names no topic either,
        // only its payload shows that it holds a Kafka record.
        if payload.as_ref().is_ok_and(|it| it.record.is_some()) && letter.kind.has_caller() {
            letter.kind = Arc::new(Kind { has_record: true, ..Kind::clone(&letter.kind) });
        }
        let instance = self.choose_instance(id, key, &letter);
        // In mode `Control` an instance makes the attempt, so it waits for no worker of Weir's.
        let queue_wait = if policy.mode == RetryMode::Control { 0 } else { MAX_QUEUE_WAIT };
        let deadline = now + policy.timeout.millis() + queue_wait;
        letter.begin_attempt(instance, deadline, now);
        self.count_against_limits(id, key, &letter, &policy);
        let sent = payload.and_then(|payload| self.send(&mut letter, payload, &policy, deadline));
        self.letters.store.put(key, letter);
        if let Err(cause) = sent {
            self.letters.fail(key, &CallResult::refusal(cause), FailureContext::default());
        }
    }

    /// Spreads first attempts over the instances, and gives each further attempt to the instance
    /// that follows the last one in the order of ids.
    fn choose_instance(&self, id: &BacklogId, key: Key, letter: &Letter) -> Option<InstanceId> {
        if !id.needs_instance {
            return None;
        }
        // The `retry_readers` are the instances that read the service's own topic of retry
        // commands.
        let service = self.readiness.service(&id.service, self.letters.now)?;
        let instances: &[InstanceId] = if id.needs_consumer {
            // A pooled backlog has letters of several queues, and runs while any has an instance.
            let own = service.replayers(letter.kind.queue.as_ref());
            if own.is_empty() { service.replayers(None) } else { own }
        } else if id.uses_service_topic() {
            &service.retry_readers
        } else {
            &service.instances
        };
        let index = match letter.last_instance() {
            Some(last) => instances.partition_point(|instance| instance <= last),
            None => digest(&[&key.to_be_bytes()])[0] as usize,
        };
        instances.get(index.checked_rem(instances.len())?).cloned()
    }

    fn count_against_limits(
        &mut self,
        id: &BacklogId,
        key: Key,
        letter: &Letter,
        policy: &EffectivePolicy,
    ) {
        let (settings, now) = (self.letters.store.settings().clone(), self.letters.now);
        let Some(backlog) = self.letters.store.backlog_mut(id) else { return };
        backlog.limiter.record_start(self.targets.rate(id, &settings), settings.ramp, now);
        backlog.last_start = self.targets.record_start(id, letter.kib, &settings, now);
        backlog.starts += 1;
        backlog.chosen = None;
        if backlog.hold == Some(Hold::Breaker) {
            backlog.last_probe = Some((letter.round_at, key));
            self.targets.breakers.start_probe(id, policy.timeout.millis(), now);
        }
    }

    /// Sends the attempt that the letter has just begun, as a command to an instance or as a job
    /// for a *dispatcher*, one of Weir's own workers.
    fn send(
        &mut self,
        letter: &mut Letter,
        mut payload: DeadLetter,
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
                if letter.kind.route == Some(ReplayRoute::Consumer) {
                    payload.queue.clone_from(&letter.kind.queue);
                }
                let retry = calls::retry_command(payload, instance, attempt, deadline, settings);
                // A policy may name a topic of the user's for the command. A dispatcher writes to
                // that.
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
