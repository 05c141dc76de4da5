//! The environment that all parts of a simulated run share: the broker's clock, Kafka, the random
//! numbers and the injection of faults.

use std::collections::BTreeMap;
use std::fmt::{Arguments, Debug};

use super::STEP;
use super::broker_clocks::BrokerClocks;
use super::faults::{Fault, Flaw};
use super::kafka::{Address, Kafka};
use super::rng::Rng;
use crate::domain::journal::Entry;
use crate::domain::machine::Position;
use crate::domain::moves::MoveJob;
use crate::events::{Millis, Topic};

const START: Millis = 1_766_620_800_000;
/// The chance that a record is the first of a new leader, in a run whose brokers' clocks differ.
const LEADER_CHANGE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Services register and send heartbeats, as they do in every phase.
    Start,
    /// There is traffic.
    Traffic,
    /// There is traffic, and there are faults.
    Faults,
    /// There is no traffic and no fault.
    Idle,
    /// There is no traffic and no fault, every retry and delivery succeeds, and the operators clean
    /// up.
    Recovery,
}

/// How often each fault and each outcome has occurred, by name.
pub type Counts = BTreeMap<String, u32>;

pub struct Env {
    pub now: Millis,
    pub phase: Phase,
    pub rng: Rng,
    pub kafka: Kafka,
    pub clocks: BrokerClocks,
    /// The guarantee that this run breaks on purpose, to show that a check notices.
    pub flaw: Option<Flaw>,
    pub counts: Counts,
    /// Whether the actors that flood Weir, or block one of its inputs, still do so.
    pub is_noise_ongoing: bool,
    /// An input partition that ends in an open transaction, so that Weir can never tell that it has
    /// read all of it.
    pub stuck_partition: Option<Address>,
    /// The steps of skips and seeks that Weir has handed out, for an actor to run.
    pub move_jobs: Vec<MoveJob>,
    /// The lines of the trace. None are kept unless this is `Some`.
    pub trace: Option<Vec<String>>,
    /// The faults of this run, with their probabilities. It has a random half of all faults, so
    /// that the frequent ones do not hide the others in every run.
    faults: Vec<(Fault, f64)>,
    step_at: Millis,
    kafka_down_until: Millis,
    weir_down_until: Millis,
    /// The entries that are to be written to an internal topic a second time, each with when and
    /// where.
    duplicates: Vec<(Millis, Address, Entry)>,
}

impl Env {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        Self {
            now: START,
            phase: Phase::Start,
            faults: Fault::ALL.into_iter().filter(|_| rng.chance(0.5)).collect(),
            rng,
            kafka: Kafka::default(),
            clocks: BrokerClocks::default(),
            flaw: None,
            counts: Counts::new(),
            is_noise_ongoing: false,
            stuck_partition: None,
            move_jobs: Vec::new(),
            trace: None,
            step_at: START,
            kafka_down_until: 0,
            weir_down_until: 0,
            duplicates: Vec::new(),
        }
    }

    /// Advances the clock by one `STEP`, in which each simulated part gets one turn.
    pub fn step(&mut self) {
        self.step_at += STEP;
        self.now = self.step_at + self.rng.within(0..=50);
        self.kafka_down_until = self.fault_end(Fault::KafkaDown, self.kafka_down_until);
        self.weir_down_until = self.fault_end(Fault::WeirDown, self.weir_down_until);
        if self.is_kafka_up() {
            let now = self.now;
            for (_, to, entry) in self.duplicates.extract_if(.., |(due, ..)| *due <= now) {
                self.kafka.journal(to, &[entry]);
            }
        }
    }

    pub fn skip_time(&mut self, time: Millis) {
        self.step_at += time;
    }

    pub fn is_kafka_up(&self) -> bool {
        !self.is_ongoing(self.kafka_down_until)
    }

    pub fn is_weir_up(&self) -> bool {
        !self.is_ongoing(self.weir_down_until)
    }

    /// Returns true with the given chance, but only while there is traffic and Kafka is up.
    pub fn sometimes(&mut self, chance: f64) -> bool {
        matches!(self.phase, Phase::Traffic | Phase::Faults)
            && self.is_kafka_up()
            && self.rng.chance(chance)
    }

    /// Returns whether `fault` occurs here and now.
    pub fn injects(&mut self, fault: Fault) -> bool {
        let enabled = self.faults.iter().find(|(known, _)| *known == fault);
        let occurs = self.phase == Phase::Faults && enabled.is_some_and(|it| self.rng.chance(it.1));
        if occurs {
            self.count(fault);
        }
        occurs
    }

    /// Returns when a lasting fault ends. That is `until`, unless that time has passed and the
    /// fault occurs again.
    pub fn fault_end(&mut self, fault: Fault, until: Millis) -> Millis {
        if !self.is_ongoing(until) && self.injects(fault) {
            self.random_later_time()
        } else {
            until
        }
    }

    /// Returns a random later time. It is mostly near the 3 s after which Weir counts as behind on
    /// an input, and sometimes beyond every other timer.
    pub fn random_later_time(&mut self) -> Millis {
        let longest = self.rng.pick(&[1_000, 4_000, 4_000, 8_000, 20_000]);
        self.now + self.rng.within(1..=longest)
    }

    /// Returns whether a fault that ends at `until` still lasts. All end with the phase of faults.
    pub fn is_ongoing(&self, until: Millis) -> bool {
        self.phase == Phase::Faults && self.now < until
    }

    /// Produces an input to a random partition that is not stuck. Afterwards `now` is the true
    /// time of its append.
    pub fn send(&mut self, topic: Topic, text: String) -> Position {
        assert!(self.is_kafka_up(), "the model wrote to Kafka in an outage");
        self.now += self.rng.within(0..=1);
        let is_open = |partition: &i32| self.stuck_partition != Some((topic, *partition));
        let open = Vec::from_iter((0..Kafka::partitions(topic)).filter(is_open));
        let partition = self.rng.pick(&open);
        self.log(format_args!("{topic} {partition}: {text:.300}"));
        let position = self.kafka.append((topic, partition), self.now, text);
        // This is the largest error of any broker's clock, in milliseconds.
        let worst = self.clocks.worst;
        if worst != 0 && self.phase == Phase::Faults && self.rng.chance(LEADER_CHANGE) {
            let skew = self.rng.pick(&[0, worst / 6, worst, worst]);
            self.clocks.change_leader(position, skew);
            self.count(format_args!("leader {skew} ms off"));
        }
        position
    }

    /// Writes an entry to a partition of one of Weir's internal topics, outside any transaction, so
    /// it may be lost or repeated.
    pub fn send_to_shard(&mut self, to: Address, entry: Entry) {
        if !self.kafka.has_journal(to) {
            return;
        }
        if self.injects(Fault::LateDuplicate) {
            let due = self.random_later_time();
            self.duplicates.push((due, to, entry.clone()));
        }
        if !self.injects(Fault::LostObservation) {
            self.kafka.journal(to, &[entry]);
        }
    }

    /// Counts an event by its name, so that a test can require that some seed has met it.
    pub fn count(&mut self, what: impl Debug) {
        self.log(format_args!("{what:?}"));
        *self.counts.entry(format!("{what:?}").replace('"', "")).or_default() += 1;
    }

    pub fn log(&mut self, line: Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>8} {line}", self.now - START));
        }
    }
}
