//! The state machine of one alarm shard. It routes inputs and timers to its parts.

use super::effect::{Effect, StateKey};
use super::figures::Reporter;
use super::hashes::HashWriter;
use super::input::Input;
use super::receivers::Receivers;
use super::scheduler::Scheduler;
use super::store::AlarmStore;
use super::transitions::{Transitions, requeue_jobs};
use crate::domain::delivery::{AlarmFigures, AlarmSettings};
use crate::domain::machine::{Entry, Machine, Unreadable, decode};
use crate::events::Millis;

/// The alarms of one partition of the delivery journal.
///
/// Only `store` keeps records on the state topic. The other parts start empty with each owner of
/// the shard.
pub struct Alarms {
    store: AlarmStore,
    receivers: Receivers,
    hashes: HashWriter,
    reporter: Reporter,
    /// Every alarm that the broker took up to this time has been applied.
    watermark: Millis,
    timers: Timers,
}

/// When each kind of timed work is next due, as of the last tick.
#[derive(Default)]
struct Timers {
    /// An alarm may start an attempt, or a receiver may be probed.
    attempt: Option<Millis>,
    /// An alarm's round, which lasts one TTL, ends, or a call reaches its deadline without a
    /// report.
    deadline: Option<Millis>,
    /// The next batch of alarms is written to Redis again, after Redis was unreachable.
    rewrite: Option<Millis>,
    /// The fleet shard gets the next figures.
    figures: Option<Millis>,
}

impl Machine for Alarms {
    type Input = Input;
    type Effect = Effect;

    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        let StateKey::Alarm(key) = serde_json::from_str(key)?;
        self.store.restore(key, value.map(decode).transpose()?);
        Ok(())
    }

    fn start(&mut self, now: Millis) {
        self.store.finish_restore(now);
    }

    fn apply(&mut self, entry: Entry<Input>, now: Millis, effects: &mut Vec<Effect>) {
        match entry.event {
            Input::Alarm(alarm) => self.transitions(now, effects).accept(*alarm, entry.at),
            Input::Report { alarm_id, attempt, result } => {
                self.transitions(now, effects).apply_report(&alarm_id, attempt, result, entry.at)
            }
            Input::Watermark => self.watermark = self.watermark.max(entry.at),
            Input::Configure(settings) => {
                if *settings != *self.store.settings() {
                    self.receivers.forget_changed(self.store.settings(), &settings);
                    self.store.configure(*settings, now);
                }
            }
        }
    }

    fn tick(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        self.transitions(now, effects).run_timers();
        let Self { store, receivers, hashes, reporter, timers, .. } = self;
        timers.attempt = Scheduler { store, receivers, hashes, reporter, now }.start_attempts();
        timers.deadline = store.schedule().timers().first().map(|(at, _)| *at);

        let changed = store.flush(effects);
        timers.rewrite = hashes.flush(&changed, store, now, effects);
        if !changed.is_empty() || store.undelivered_count() > 0 {
            reporter.record_activity();
        }
        effects.extend((!changed.is_empty()).then_some(Effect::AlarmsChanged { keys: changed }));
        timers.figures = reporter.due_at().filter(|due| *due > now);
        if timers.figures.is_none() {
            reporter.mark_sent(now);
            effects.push(Effect::SendFigures(Box::new(self.figures(now))));
        }
        self.store.evict(self.watermark, effects);
    }

    fn next_timer(&self) -> Option<Millis> {
        let Timers { attempt, deadline, rewrite, figures } = self.timers;
        [attempt, deadline, rewrite, figures].into_iter().flatten().min()
    }
}

impl Alarms {
    /// Creates the machine for one of the `shards` partitions of the delivery journal.
    pub fn new(shard: i32, shards: i32, settings: &AlarmSettings) -> Self {
        Self {
            store: AlarmStore::new(settings.clone()),
            receivers: Receivers::new(shards as u32 / 2),
            hashes: HashWriter::new(shard),
            reporter: Reporter::default(),
            watermark: 0,
            timers: Timers::default(),
        }
    }

    pub fn store(&self) -> &AlarmStore {
        &self.store
    }

    pub fn figures(&self, now: Millis) -> AlarmFigures {
        self.reporter.figures(&self.store, &self.receivers, now)
    }

    /// Records whether the work queue in Redis takes jobs. Each time that it comes up, it may have
    /// lost any job or hash, so all of them are written again.
    pub fn set_work_queue_up(&mut self, is_up: bool, now: Millis) {
        self.hashes.set_work_queue_up(is_up);
        if is_up {
            for key in self.store.schedule().alarms_with_open_calls() {
                requeue_jobs(&mut self.store, &mut self.hashes, key, |_| true, now);
            }
        }
    }

    fn transitions<'a>(&'a mut self, now: Millis, effects: &'a mut Vec<Effect>) -> Transitions<'a> {
        let Self { store, receivers, hashes, reporter, .. } = self;
        Transitions { store, receivers, hashes, reporter, effects, now }
    }
}
