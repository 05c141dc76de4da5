//! One machine in the memory of one copy, driven as `runtime::control` and `runtime::deliveries` do.

use super::SHARDS;
use super::kafka::{Address, Kafka, StateLog};
use super::scene::Scene;
use super::trouble::Flaw;
use crate::domain::dead_letters::{Arrival, TopicAccess};
use crate::domain::journal::{Entry, Event, FLEET, decode};
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::runtime::batch::{Batch, Deliveries, ShardLogic};
use crate::runtime::drivers::alarms::AlarmDriver;
use crate::runtime::drivers::dead_letters::LetterDriver;
use crate::runtime::drivers::fleet::FleetDriver;
use crate::runtime::drivers::windows::WindowsDriver;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Fleet,
    Windows,
    Letters,
    Alarms,
}

impl Role {
    pub fn address(self) -> Address {
        match self {
            Self::Fleet => (Topic::Journal, FLEET),
            Self::Windows => (Topic::Journal, 1),
            Self::Letters => (Topic::DeliveryJournal, 0),
            Self::Alarms => (Topic::DeliveryJournal, 1),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Offsets {
    pub journal: usize,
    pub payloads: usize,
}

/// All that Kafka has of a shard.
pub struct Stored {
    pub role: Role,
    pub state: StateLog,
    pub offsets: Offsets,
}

/// What an owner meets in one pass of its loop.
pub struct Turn {
    /// By its own clock.
    pub now: Millis,
    /// How far it gets to read.
    pub end: Offsets,
    /// While the work queue is up, how often it has come up.
    pub queue: Option<u64>,
    pub can_fetch: bool,
    /// What a check of a service's control topic finds.
    pub topic_access: TopicAccess,
}

enum Logic {
    Control(Box<dyn ShardLogic>),
    Letters(Box<LetterDriver>),
    Alarms(Box<AlarmDriver>),
}

impl Logic {
    fn machine(&mut self) -> &mut dyn ShardLogic {
        match self {
            Self::Control(machine) => &mut **machine,
            Self::Letters(letters) => &mut **letters,
            Self::Alarms(alarms) => &mut **alarms,
        }
    }

    fn deliveries(&mut self) -> Option<&mut dyn Deliveries> {
        match self {
            Self::Control(_) => None,
            Self::Letters(letters) => Some(&mut **letters),
            Self::Alarms(alarms) => Some(&mut **alarms),
        }
    }
}

pub struct Owner {
    journal: Address,
    logic: Logic,
    pub next: Offsets,
    queue: Option<u64>,
}

impl Owner {
    pub fn restore(stored: &Stored, settings: &Settings, skew: Millis, scene: &Scene) -> Self {
        let journal @ (_, shard) = stored.role.address();
        let mut logic = match stored.role {
            Role::Fleet => Logic::Control(Box::new(FleetDriver::new(Vec::new()))),
            Role::Windows => Logic::Control(Box::new(WindowsDriver::new(shard, SHARDS))),
            Role::Letters => {
                Logic::Letters(LetterDriver::new(shard, SHARDS, &settings.letters).into())
            }
            Role::Alarms => Logic::Alarms(AlarmDriver::new(shard, SHARDS, &settings.alarms).into()),
        };
        let missed = stored.state.latest().last().map(|(key, _)| key);
        let missed = missed.filter(|_| scene.flaw == Some(Flaw::ShortRestore));
        let loaded = match logic.deliveries() {
            Some(machine) => stored.state.records().try_for_each(|(key, value)| match value {
                Some(value) if missed != Some(key) => machine.restore(key, value),
                _ => machine.forget(key),
            }),
            None => (stored.state.latest().filter(|(key, _)| missed != Some(key)))
                .try_for_each(|(key, value)| logic.machine().restore(key, value)),
        };
        loaded.expect("a shard reads what it has stored");
        logic.machine().start(scene.now + skew);
        Self { journal, logic, next: stored.offsets, queue: None }
    }

    pub fn take(&mut self, turn: &Turn, kafka: &Kafka) -> Batch {
        let (mut effects, now) = (Batch::default(), turn.now);
        for record in &kafka.journals[&self.journal][self.next.journal..turn.end.journal] {
            for entry in decode::<Vec<Entry>>(record).expect("a shard reads its journal") {
                self.logic.machine().apply(entry, now, &mut effects);
            }
        }
        if let Logic::Letters(letters) = &mut self.logic {
            for offset in self.next.payloads..turn.end.payloads {
                let arrival =
                    arrival(kafka, offset).expect("a payload is deleted before it is read");
                letters.arrive(offset as i64, arrival, now, &mut effects);
            }
            letters.machine_mut().advance_watermark(turn.end.payloads as i64);
            if letters.machine().wants_readers() {
                let readers = Event::TopicReaders(Box::default());
                letters.apply(Entry::observed(now, readers), now, &mut effects);
            }
        }
        self.next = turn.end;
        self.fetch(turn, kafka);
        if std::mem::replace(&mut self.queue, turn.queue) != turn.queue
            && let Some(machine) = self.logic.deliveries()
        {
            machine.follow_queue(turn.queue.is_some(), now);
        }
        self.logic.machine().settle(now, &mut effects);
        // The real loop is back within milliseconds of a topic's check, and again of the payloads.
        for _ in 0..2 {
            if self.fetch(turn, kafka) {
                self.logic.machine().settle(now, &mut effects);
            }
        }
        effects
    }

    /// Checks control topics and fetches payloads. Says whether there was any such work.
    fn fetch(&mut self, turn: &Turn, kafka: &Kafka) -> bool {
        let Logic::Letters(driver) = &mut self.logic else { return false };
        let letters = driver.machine_mut();
        let unchecked = letters.control_topics_to_check(turn.now);
        let has_checked = !unchecked.is_empty();
        for service in unchecked {
            letters.set_topic_access(service, turn.topic_access.clone(), turn.now);
        }
        let wanted = if turn.can_fetch { letters.wanted_payloads(turn.now) } else { Vec::new() };
        for key in &wanted {
            letters.cache_payload(*key, arrival(kafka, *key as usize).and_then(|it| it.letter));
        }
        has_checked || !wanted.is_empty()
    }
}

fn arrival(kafka: &Kafka, offset: usize) -> Option<Arrival> {
    kafka.payloads[offset].1.as_ref().map(|value| decode(value).expect("a payload can be read"))
}
