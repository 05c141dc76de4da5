//! What all parts of a run share: the broker's clock, Kafka, and the luck of the seed.

use std::collections::BTreeMap;
use std::fmt::{Arguments, Debug};

use super::STEP;
use super::dice::Dice;
use super::kafka::{Address, Kafka};
use super::trouble::{Flaw, Trouble};
use crate::domain::journal::Entry;
use crate::domain::machine::Position;
use crate::events::{Millis, Topic};

const START: Millis = 1_766_620_800_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Services register and beat, as they do in every phase.
    Start,
    /// There is traffic.
    Calm,
    /// There is traffic, and there are faults.
    Storm,
    /// There is neither.
    Lull,
    /// There is neither, targets take every call, and the operator tidies up.
    Healing,
}

/// How often each thing has happened.
pub type Seen = BTreeMap<String, u32>;

pub struct Scene {
    pub now: Millis,
    pub phase: Phase,
    pub dice: Dice,
    pub kafka: Kafka,
    pub flaw: Option<Flaw>,
    pub seen: Seen,
    /// Kept only if it is `Some`.
    pub trace: Option<Vec<String>>,
    /// Half of all, so that the frequent ones do not hide the others in every run.
    troubles: Vec<(Trouble, f64)>,
    step_at: Millis,
    outage: Millis,
    blackout: Millis,
    duplicates: Vec<(Millis, Address, Entry)>,
}

impl Scene {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        Self {
            now: START,
            phase: Phase::Start,
            troubles: Trouble::ODDS.into_iter().filter(|_| dice.chance(0.5)).collect(),
            dice,
            kafka: Kafka::default(),
            flaw: None,
            seen: Seen::new(),
            trace: None,
            step_at: START,
            outage: 0,
            blackout: 0,
            duplicates: Vec::new(),
        }
    }

    pub fn step(&mut self) {
        self.step_at += STEP;
        self.now = self.step_at + self.dice.within(0..=50);
        self.outage = self.spell(Trouble::Outage, self.outage);
        self.blackout = self.spell(Trouble::Blackout, self.blackout);
        if self.is_kafka_up() {
            let now = self.now;
            for (_, to, entry) in self.duplicates.extract_if(.., |(due, ..)| *due <= now) {
                self.kafka.journal(to, &[entry]);
            }
        }
    }

    pub fn leap(&mut self, time: Millis) {
        self.step_at += time;
    }

    pub fn is_kafka_up(&self) -> bool {
        !self.lasts(self.outage)
    }

    pub fn is_weir_up(&self) -> bool {
        !self.lasts(self.blackout)
    }

    /// Whether a party does something that it does only while there is traffic.
    pub fn happens(&mut self, chance: f64) -> bool {
        matches!(self.phase, Phase::Calm | Phase::Storm)
            && self.is_kafka_up()
            && self.dice.chance(chance)
    }

    pub fn strikes(&mut self, trouble: Trouble) -> bool {
        let odds = self.troubles.iter().find(|(known, _)| *known == trouble);
        let strikes = self.phase == Phase::Storm && odds.is_some_and(|it| self.dice.chance(it.1));
        if strikes {
            self.count(trouble);
        }
        strikes
    }

    /// The end of a trouble that lasts: the one it had, or a new one if it strikes again.
    pub fn spell(&mut self, trouble: Trouble, until: Millis) -> Millis {
        if !self.lasts(until) && self.strikes(trouble) { self.later() } else { until }
    }

    /// Mostly around the 3 s in which progress turns stale, and at times past every other timer.
    pub fn later(&mut self) -> Millis {
        let longest = self.dice.pick(&[1_000, 4_000, 4_000, 8_000, 20_000]);
        self.now + self.dice.within(1..=longest)
    }

    /// No trouble outlasts the storm.
    pub fn lasts(&self, until: Millis) -> bool {
        self.phase == Phase::Storm && self.now < until
    }

    /// Produces an input to any partition. Its append time is `now` afterwards.
    pub fn send(&mut self, topic: Topic, text: String) -> Position {
        assert!(self.is_kafka_up(), "the model wrote to Kafka in an outage");
        self.now += self.dice.within(0..=1);
        let partition = self.dice.below(Kafka::partitions(topic) as usize) as i32;
        self.note(format_args!("{topic} {partition}: {text:.300}"));
        self.kafka.append((topic, partition), self.now, text)
    }

    /// Journals an observation outside any transaction.
    pub fn tell(&mut self, to: Address, entry: Entry) {
        if !self.kafka.has_journal(to) {
            return;
        }
        if self.strikes(Trouble::LateDuplicate) {
            let due = self.later();
            self.duplicates.push((due, to, entry.clone()));
        }
        if !self.strikes(Trouble::LostObservation) {
            self.kafka.journal(to, &[entry]);
        }
    }

    pub fn count(&mut self, what: impl Debug) {
        self.note(format_args!("{what:?}"));
        *self.seen.entry(format!("{what:?}").replace('"', "")).or_default() += 1;
    }

    pub fn note(&mut self, line: Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>8} {line}", self.now - START));
        }
    }
}
