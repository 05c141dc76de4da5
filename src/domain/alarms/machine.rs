//! The state machine of one *shard* of alarms, which is a partition of `weir.delivery-journal`. It
//! routes inputs and timers to its parts.
//!
//! The runtime applies some inputs, calls `tick`, and commits the effects in one Kafka transaction.
//! A *flow* is the alarms of one group and priority, and its *overflow* is those that wait in Kafka
//! for room.

use super::bundle::{ALARM_INPUTS, Bundle};
use super::effect::{Effect, StateKey};
use super::figures::Reporter;
use super::flow::Flow;
use super::hashes::HashWriter;
use super::input::Input;
use super::intake::Intake;
use super::pace::Pace;
use super::receivers::Receivers;
use super::scheduler::Scheduler;
use super::store::AlarmStore;
use super::transitions::{Transitions, next_deadline, requeue_jobs};
use crate::domain::delivery::{AlarmSettings, Overflow};
use crate::domain::limits::{Budget, MemorySettings};
use crate::domain::machine::{Entry, Machine, Unreadable, decode};
use crate::events::Millis;

/// The alarms of one partition of the delivery journal.
///
/// Only `store` and the overflow in `intake` have records on the state topic. The other parts start
/// empty whenever a node takes the shard over.
pub struct Alarms {
    store: AlarmStore,
    /// The health and the free capacity of each receiver.
    receivers: Receivers,
    /// Writes each alarm to a Redis hash, with a *job* for each call that a worker is to make.
    hashes: HashWriter,
    /// Measures delivery. Its *figures* are signals for the rules.
    reporter: Reporter,
    /// Decides when a flow's next alarms are taken from Kafka into `store`.
    intake: Intake,
    /// Limits the rate of each flow's timed work.
    timer_pace: Pace,
    timers: Timers,
}

/// When each kind of timed work is next due, as of the last tick.
#[derive(Default)]
struct Timers {
    /// An alarm may start an attempt, or a receiver that is down may be tested.
    attempt: Option<Millis>,
    /// An alarm's round, which lasts one TTL, ends, or a call reaches its deadline without a
    /// report.
    deadline: Option<Millis>,
    /// The next batch of alarms is written to Redis again, after Redis was unreachable.
    rewrite: Option<Millis>,
    /// The next figures are sent to the part of Weir that runs the rules.
    figures: Option<Millis>,
    /// A flow whose intake is paced may take in more of its overflow.
    intake: Option<Millis>,
}

impl Machine for Alarms {
    type Input = Input;
    type Effect = Effect;

    fn restore(&mut self, key: &str, value: Option<&[u8]>) -> Result<(), Unreadable> {
        match serde_json::from_str(key)? {
            StateKey::Alarm(key) => self.store.restore(key, value.map(decode).transpose()?),
            StateKey::Incident(id, receiver) => {
                self.store.order_mut().set_started(&id, &receiver, value.is_some());
            }
        }
        Ok(())
    }

    fn start(&mut self, now: Millis) {
        self.store.finish_restore(now);
    }

    fn apply(&mut self, entry: Entry<Input>, now: Millis, effects: &mut Vec<Effect>) {
        match entry.event {
            Input::Alarm(alarm) => {
                self.transitions(now, effects).accept(*alarm, None, entry.at, None)
            }
            Input::Report { alarm_id, attempt, result } => {
                self.transitions(now, effects).apply_report(&alarm_id, attempt, result, entry.at)
            }
            // Only journals of storage format 1 have this input, and `Input::Alarm`.
            Input::Watermark => {
                for input in ALARM_INPUTS {
                    self.intake.raise_watermark(input, entry.at);
                }
            }
            // The alarms that the topic `input` took up to `entry.at` lie before the offset
            // `payloads_end` of `weir.payloads`.
            Input::PayloadsWatermark { input, payloads_end } => {
                self.intake.announce(input, entry.at, payloads_end)
            }
            Input::Configure(settings, memory) => {
                self.receivers.forget_changed(self.store.settings(), &settings);
                self.store.configure(*settings, shard_budget(memory, &self.receivers), now);
            }
        }
    }

    fn tick(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        let Self { store, receivers, hashes, reporter, intake, timer_pace, timers } = self;
        let mut transitions = Transitions { store, receivers, hashes, reporter, effects, now };
        transitions.run_timers(timer_pace);
        transitions.release_notifications();
        timers.attempt = Scheduler { store, receivers, hashes, reporter, now }.start_attempts();

        let changed = store.flush(effects);
        timers.rewrite = hashes.flush(&changed, store, now, effects);
        if !changed.is_empty() || store.undelivered_count() > 0 {
            reporter.record_activity();
        }
        effects.extend((!changed.is_empty()).then_some(Effect::AlarmsChanged { keys: changed }));
        timers.figures = reporter.due_at().filter(|due| *due > now);
        if timers.figures.is_none() {
            reporter.mark_sent(now);
            let figures = reporter.figures(store, &intake.overflow, receivers, now);
            effects.push(Effect::SendFigures(Box::new(figures)));
        }
        effects.extend(intake.end_step(store.room(), now).into_iter().map(Effect::ReportLimit));
        store.evict(|flow| intake.watermark(flow), effects);
        timers.intake = intake.next_timer(store.room());
        timers.deadline = next_deadline(store, timer_pace);
    }

    fn next_timer(&self) -> Option<Millis> {
        let Timers { attempt, deadline, rewrite, figures, intake } = self.timers;
        [attempt, deadline, rewrite, figures, intake].into_iter().flatten().min()
    }
}

impl Alarms {
    /// Creates the machine for one of the `shards` partitions of the delivery journal.
    pub fn new(shard: i32, shards: i32, settings: &AlarmSettings, memory: MemorySettings) -> Self {
        // Half of the partitions hold alarms, and the others hold dead letters.
        let receivers = Receivers::new(shards as u32 / 2);
        Self {
            store: AlarmStore::new(settings.clone(), shard_budget(memory, &receivers)),
            receivers,
            hashes: HashWriter::new(shard),
            reporter: Reporter::default(),
            intake: Intake::default(),
            timer_pace: Pace::default(),
            timers: Timers::default(),
        }
    }

    pub fn store(&self) -> &AlarmStore {
        &self.store
    }

    #[cfg(test)]
    pub fn figures(&self, now: Millis) -> crate::domain::delivery::AlarmFigures {
        self.reporter.figures(&self.store, &self.intake.overflow, &self.receivers, now)
    }

    pub fn overflow_mut(&mut self) -> &mut Overflow {
        &mut self.intake.overflow
    }

    /// Returns whether the flow's next *bundle*, one record of alarms on `weir.payloads`, may be
    /// taken in now.
    pub fn admits(&self, flow: &Flow) -> bool {
        self.intake.admits(flow, self.store.room())
    }

    /// Takes in a bundle of alarms.
    pub fn arrive(&mut self, flow: &Flow, bundle: Bundle, now: Millis, effects: &mut Vec<Effect>) {
        self.intake.record_taken(flow, bundle.alarms.len());
        let mut transitions = self.transitions(now, effects);
        for (at, alarm) in bundle.alarms {
            transitions.accept(alarm, bundle.notification.clone(), at, Some(flow));
        }
    }

    /// Returns whether the shard needs [`advance_to`](Self::advance_to) to learn up to what time it
    /// has taken in all alarms.
    pub fn needs_position(&self) -> bool {
        self.intake.needs_position()
    }

    /// Notes that every bundle before the offset `next` has arrived, or is in the overflow.
    pub fn advance_to(&mut self, next: i64) {
        self.intake.advance_to(next);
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

/// Returns the bytes that one of the alarm shards may use.
fn shard_budget(memory: MemorySettings, receivers: &Receivers) -> u64 {
    memory.bytes(Budget::Alarms) / u64::from(receivers.alarm_shards())
}
