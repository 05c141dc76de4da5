//! A simulated node that runs one *shard*, the state machine of one partition. The event loop and
//! the state machine (the *driver*) are real. The *sidecar*, which does the work outside
//! transactions, is a model.

use std::cell::RefCell;

use anyhow::Result;

use super::env::Env;
use super::faults::Flaw;
use super::kafka::Kafka;
use super::log::{Action, Committed, Consumer, Offsets, SimulatedLog};
use crate::domain::dead_letters::{Arrival, TopicAccess};
use crate::domain::machine::decode;
use crate::domain::settings::Settings;
use crate::events::Millis;
use crate::runtime::batch::Batch;
use crate::runtime::drivers::alarms::AlarmDriver;
use crate::runtime::drivers::dead_letters::LetterDriver;
use crate::runtime::drivers::fleet::FleetDriver;
use crate::runtime::drivers::windows::WindowsDriver;
use crate::runtime::shard::{
    DeliveryDriver, NextStep, Shard, ShardDriver, ShardId, ShardKind, Sidecar,
};

/// The most steps that the loop takes in one [`Turn`]. A real shard of dead letters steps again
/// within milliseconds once a topic has been checked, and again once payloads have been fetched.
/// Payloads are the bodies of the letters, which stay in Kafka until an attempt needs them.
const MAX_STEPS: usize = 3;

/// What the world looks like to an owner during one step of the simulation.
pub struct Turn {
    /// The time by the owner's clock.
    pub now: Millis,
    /// How far the owner gets to read.
    pub end: Offsets,
    /// `None` while the job queue in Redis is down. The number changes whenever it may have lost
    /// jobs.
    pub queue_generation: Option<u64>,
    pub can_fetch_payloads: bool,
    /// Whether Weir may write the topic of a service's retry commands.
    pub topic_access: TopicAccess,
}

pub struct Owner {
    shard: Shard<dyn SimulatedDriver>,
    consumer: Consumer,
    /// The value of `Turn::queue_generation` that the driver was last told of.
    queue_generation: Option<u64>,
}

impl Owner {
    /// Restores a shard on a node whose clock is off by `skew`. Also returns the takeover's commit.
    /// `committed` is all that Kafka keeps of the shard from one owner to the next.
    pub fn take_over(
        committed: &Committed,
        settings: &Settings,
        skew: Millis,
        env: &Env,
    ) -> (Self, Vec<Action>) {
        let id @ ShardId { partition, partition_count, .. } = committed.id;
        let driver: Box<dyn SimulatedDriver> = match id.kind {
            ShardKind::Fleet => Box::new(FleetDriver::new(Vec::new())),
            ShardKind::Windows => Box::new(WindowsDriver::new(partition, partition_count)),
            ShardKind::Letters => Box::new(LetterDriver::new(partition, partition_count, settings)),
            ShardKind::Alarms => Box::new(AlarmDriver::new(partition, partition_count, settings)),
        };
        // `ShortRestore` is a deliberate flaw for the checks to find: the restore skips this key.
        let last_key = committed.state.latest().last().map(|(key, _)| key);
        let (mut consumer, actions) = (Consumer::default(), RefCell::default());
        let mut log = SimulatedLog {
            kafka: &env.kafka,
            committed,
            consumer: &mut consumer,
            now: env.now + skew,
            end: Offsets::default(),
            missed_key: last_key.filter(|_| env.flaw == Some(Flaw::ShortRestore)),
            actions: &actions,
        };
        let shard =
            Shard::take_over(id, driver, &mut log).expect("a shard reads what it has stored");
        (Self { shard, consumer, queue_generation: None }, actions.take())
    }

    pub fn position(&self) -> Offsets {
        self.consumer.position
    }

    /// Runs the loop for one turn, and returns what it asked Kafka and Redis to do.
    pub fn run(&mut self, turn: &Turn, committed: &Committed, kafka: &Kafka) -> Vec<Action> {
        let actions = &RefCell::default();
        let Self { shard, consumer, queue_generation } = self;
        let (now, end) = (turn.now, turn.end);
        let mut log =
            SimulatedLog { kafka, committed, consumer, now, end, missed_key: None, actions };
        let mut sidecar = SimulatedSidecar { turn, kafka, queue_generation, actions };
        let mut step = || shard.step(&mut log, &mut sidecar).expect("a shard reads its journal");
        for _ in 0..MAX_STEPS {
            if step() == NextStep::WhenDue {
                break;
            }
        }
        actions.take()
    }
}

struct SimulatedSidecar<'a> {
    turn: &'a Turn,
    kafka: &'a Kafka,
    queue_generation: &'a mut Option<u64>,
    actions: &'a RefCell<Vec<Action>>,
}

impl<D: SimulatedDriver + ?Sized> Sidecar<D> for SimulatedSidecar<'_> {
    fn before_tick(&mut self, driver: &mut D, now: Millis) -> Result<NextStep> {
        driver.answer_lookups(self.turn, self.kafka);
        let generation = self.turn.queue_generation;
        if std::mem::replace(self.queue_generation, generation) != generation
            && let Some(driver) = driver.as_delivery_driver()
        {
            driver.set_work_queue_up(generation.is_some(), now);
        }
        Ok(NextStep::WhenDue)
    }

    fn after_commit(&mut self, driver: &mut D, batch: Batch, _: Millis) -> Result<NextStep> {
        self.actions.borrow_mut().push(Action::Enqueue(batch.work));
        let jobs = batch.move_jobs.into_iter().map(|job| Action::Run(Box::new(job)));
        self.actions.borrow_mut().extend(jobs);
        Ok(driver.answer_lookups(self.turn, self.kafka))
    }
}

/// What the sidecar does differently for each kind of driver.
trait SimulatedDriver: ShardDriver {
    fn as_delivery_driver(&mut self) -> Option<&mut dyn DeliveryDriver> {
        None
    }

    /// Answers at once what the helper threads of a real node would look up.
    fn answer_lookups(&mut self, _: &Turn, _: &Kafka) -> NextStep {
        NextStep::WhenDue
    }
}

impl SimulatedDriver for FleetDriver {}

impl SimulatedDriver for WindowsDriver {}

impl SimulatedDriver for AlarmDriver {
    fn as_delivery_driver(&mut self) -> Option<&mut dyn DeliveryDriver> {
        Some(self)
    }
}

impl SimulatedDriver for LetterDriver {
    fn as_delivery_driver(&mut self) -> Option<&mut dyn DeliveryDriver> {
        Some(self)
    }

    fn answer_lookups(&mut self, turn: &Turn, kafka: &Kafka) -> NextStep {
        let letters = self.machine_mut();
        let unchecked = letters.control_topics_to_check(turn.now);
        let has_checked = !unchecked.is_empty();
        for request in unchecked {
            letters.set_topic_access(request.service, turn.topic_access.clone(), turn.now);
        }
        let wanted =
            if turn.can_fetch_payloads { letters.wanted_payloads(turn.now) } else { Vec::new() };
        for offset in &wanted {
            let value = kafka.payloads[*offset as usize].1.as_deref();
            let arrival =
                value.map(|value| decode::<Arrival>(value).expect("a payload can be read"));
            letters.cache_payload(*offset, arrival.and_then(|arrival| arrival.letter));
        }
        NextStep::soon_if(has_checked || !wanted.is_empty())
    }
}
