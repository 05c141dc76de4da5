//! Ends the running attempts of dead letters: by a report of the result, by a timeout, or because
//! the work queue in Redis lost their jobs.
//!
//! An attempt is made by an instance of the service, or by a *dispatcher*: one of Weir's own
//! workers, which takes it from that queue as a job. The *watermark* is the broker time up to which
//! their reports have been read. A *backlog* is the waiting letters of one service, target and
//! queue, which a circuit *breaker* holds back while that target keeps failing.

use super::letter::{Key, State};
use super::readiness::Readiness;
use super::targets::Targets;
use super::transitions::{FailureContext, Transitions};
use crate::domain::delivery::CallResult;
use crate::domain::watermark::Watermark;
use crate::events::{Invalid, Millis};

/// While Weir was behind or cut off, instances and dispatchers may have been unable to report too.
/// No attempt times out until this long after such a gap in the watermark.
const REPORT_GRACE: Millis = 5_000;

pub struct ResultHandler<'a, 'b> {
    pub letters: &'a mut Transitions<'b>,
    pub readiness: &'a Readiness,
    pub targets: &'a mut Targets,
}

impl ResultHandler<'_, '_> {
    /// Applies a reported result. Fails if the letter or the attempt does not exist.
    pub fn apply_report(
        &mut self,
        service: &str,
        id: &str,
        attempt: u32,
        result: &CallResult,
    ) -> Result<(), Invalid> {
        let key = self.letters.store.find(service, id).ok_or_else(|| {
            Invalid::new(format!("{service} has no letter {id:?}, or it was settled long ago"))
        })?;
        let letter = &self.letters.store[key];
        if attempt > letter.attempts {
            return Err(Invalid::new(format!(
                "attempt {attempt} was never asked for: the letter has had {}",
                letter.attempts
            )));
        }
        let last = letter.history.last();
        let is_open = last.is_some_and(|last| last.attempt == attempt && last.result.is_none());
        if is_open && !(result.lost || result.refused || result.is_declined()) {
            self.targets.budgets.record_result(letter.kind.target.as_ref(), result);
        }
        match letter.state {
            State::Settled(..) => {}
            // `lost` means that no call was made, because the job came too late or was gone.
            State::Running(_) if result.lost && is_open => self.letters.requeue(key),
            _ if result.lost => {}
            // A success counts however late it comes, because the work must not be done again.
            _ if result.ok => {
                if !self.targets.breakers.is_empty() {
                    let backlog = self.letters.store.backlog_of(key, letter);
                    self.targets.record_answer(&backlog, self.letters.now);
                }
                self.letters.succeed(key, attempt, result);
            }
            State::Waiting(_) | State::Running(_) if is_open => {
                // An attempt was not run if Weir refused the call, or the instance declined it.
                self.fail(key, result, !result.refused && !result.is_declined());
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends the attempts whose deadline lies before the watermark, so that no report can be on its
    /// way. A dispatcher reports even a timeout, so a job without a report was lost.
    ///
    /// Dispatchers do not report through the topic of results, so their attempts go by `tick`, a
    /// second watermark that does not wait for that topic.
    pub fn expire_attempts(&mut self, watermark: &Watermark, tick: &Watermark) {
        let (store, now) = (&*self.letters.store, self.letters.now);
        let [for_instances, for_dispatchers] = [watermark, tick].map(|watermark| {
            let reliable_from = watermark.continuous_since() + REPORT_GRACE;
            watermark.time().filter(|time| watermark.is_current(now) && *time >= reliable_from)
        });
        let Some(time) = for_instances.max(for_dispatchers) else { return };
        let expired = store.schedule().running().range(..(time, 0)).filter(|(deadline, key)| {
            Some(*deadline) < for_instances || store[*key].last_instance().is_none()
        });
        for key in expired.map(|(_, key)| *key).collect::<Vec<_>>() {
            if self.requeue_if_safe(key) {
                continue;
            }
            let error = match self.letters.store[key].last_instance() {
                Some(instance) => format!("{instance} gave no answer in time"),
                None => "nobody knows how the call went".into(),
            };
            self.fail(key, &CallResult::failure(error), false);
        }
    }

    /// Repeats the running jobs that are safe to repeat, because the work queue may have lost them.
    pub fn requeue_jobs(&mut self) {
        let running = self.letters.store.schedule().running().iter();
        for key in running.map(|(_, key)| *key).collect::<Vec<_>>() {
            self.requeue_if_safe(key);
        }
    }

    /// Repeats an attempt under its number if a dispatcher makes it, and not an instance, and if
    /// its call may be made twice. Returns whether the attempt is repeated.
    fn requeue_if_safe(&mut self, key: Key) -> bool {
        let letter = &self.letters.store[key];
        let is_dispatched = letter.history.last().is_some_and(|last| last.instance.is_none());
        let is_safe = is_dispatched && self.letters.store.policy(&letter.kind).is_repeatable;
        if is_safe {
            self.letters.requeue(key);
        }
        is_safe
    }

    /// Fails a letter's open attempt. Only an attempt that `was_run` tells the breaker anything.
    fn fail(&mut self, key: Key, result: &CallResult, was_run: bool) {
        let (store, now) = (&*self.letters.store, self.letters.now);
        let backlog = store.backlog_of(key, &store[key]);
        if was_run && self.readiness.needs_breaker(&backlog, now) {
            // An error such as 404 shows that the target is up.
            match result.is_outage() {
                true => self.targets.breakers.record_failure(&backlog, key, now),
                false => self.targets.record_answer(&backlog, now),
            }
        }
        let breakers = &self.targets.breakers;
        let hold = self.readiness.hold(&backlog, breakers, self.letters.control_topics, now);
        // An excused failure, as while the target is down, does not count against the retries.
        // An instance may meet an outage before a heartbeat has told Weir of it.
        let is_explained = result.reports_outage() || hold.is_some_and(|it| it.excuses_failure());
        let is_excused = result.is_outage() && is_explained;
        self.letters.fail(key, result, FailureContext { was_run, is_excused });
    }
}
