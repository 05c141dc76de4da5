//! The lanes, after `runtime::ingest`: from the inputs to the journals, and reports of progress.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::SHARDS;
use super::cast::Cast;
use super::kafka::{Address, KeyedRecord};
use super::scene::Scene;
use super::trouble::{Flaw, Trouble};
use crate::domain::dead_letters::Arrival;
use crate::domain::journal::{Entry, Event};
use crate::domain::machine::{Position, encode};
use crate::domain::routing::{route, watermark_recipients};
use crate::domain::settings::Settings;
use crate::domain::windows::{Fold, shard_of};
use crate::events::{Invalid, Metric, Millis, Topic, parse_event};
use crate::runtime::batch::Output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    Prompt,
    Letters,
    Bulk(i32),
}

pub struct Lane {
    slot: Slot,
    settings: Arc<Settings>,
    sources: Vec<Source>,
    away_until: Millis,
    reported: Option<Millis>,
    /// Numbers the letters.
    taken: u32,
}

#[derive(Clone, Copy)]
struct Source {
    address: Address,
    next: usize,
    through: Option<Millis>,
    stalled_until: Millis,
}

/// One transaction.
struct Batch {
    entries: BTreeMap<Address, Vec<Entry>>,
    payloads: Vec<KeyedRecord>,
    fold: Fold,
    rejected: Vec<Output>,
}

impl Lane {
    /// The prompt lane is first, so that the shards have their settings before any partial.
    pub fn all(cast: Cast, settings: &Arc<Settings>) -> Vec<Self> {
        let mut slots: BTreeMap<Slot, Vec<Source>> = BTreeMap::new();
        for address in cast.kafka().inputs.into_keys() {
            let slot = match address {
                (Topic::Metrics, partition) => Slot::Bulk(partition % SHARDS),
                (Topic::DeadLetters, _) => Slot::Letters,
                _ => Slot::Prompt,
            };
            let source = Source { address, next: 0, through: None, stalled_until: 0 };
            slots.entry(slot).or_default().push(source);
        }
        let lane = |(slot, sources)| Self {
            slot,
            settings: settings.clone(),
            sources,
            away_until: 0,
            reported: None,
            taken: 0,
        };
        slots.into_iter().map(lane).collect()
    }

    /// Gives the rejections that it has committed.
    pub fn step(&mut self, scene: &mut Scene) -> Vec<Output> {
        if !scene.is_kafka_up() || !scene.is_weir_up() || scene.lasts(self.away_until) {
            return Vec::new();
        }
        scene.now += scene.dice.within(0..=5);
        let first = scene.dice.below(self.sources.len());
        self.sources.rotate_left(first);
        let (tick, committed) = (scene.now - 1, self.sources.clone());
        let batch = self.read(tick, scene);
        let has_read = self.sources.iter().zip(&committed).any(|(new, old)| new.next != old.next);
        if has_read && scene.strikes(Trouble::CrashBeforeCommit) {
            self.sources = committed;
            self.crash(scene);
            let is_flawed = scene.flaw == Some(Flaw::EntriesWithoutOffsets);
            return if is_flawed { batch.commit(scene) } else { Vec::new() };
        }
        let rejected = batch.commit(scene);
        if scene.strikes(Trouble::CrashAfterCommit) {
            self.crash(scene);
        } else {
            self.report(tick, scene);
        }
        rejected
    }

    fn crash(&mut self, scene: &mut Scene) {
        (self.away_until, self.reported) = (scene.later(), None);
        self.sources.iter_mut().for_each(|source| source.through = None);
        scene.note(format_args!("the lane {:?} is gone", self.slot));
    }

    fn read(&mut self, tick: Millis, scene: &mut Scene) -> Batch {
        let mut batch = Batch {
            entries: BTreeMap::new(),
            payloads: Vec::new(),
            fold: Fold::new(self.settings.clone()),
            rejected: Vec::new(),
        };
        let most = if scene.strikes(Trouble::Backlog) { 1 } else { usize::MAX };
        for source in &mut self.sources {
            source.stalled_until = scene.spell(Trouble::Stall, source.stalled_until);
            let most = if scene.lasts(source.stalled_until) { 0 } else { most };
            let log = &scene.kafka.inputs[&source.address];
            for (at, text) in log[source.next..].iter().take(most) {
                let from = Position(source.address.0, source.address.1, source.next as i64);
                self.taken += 1;
                if let Err(error) = batch.take(from, (*at, self.taken), text, &self.settings) {
                    batch.rejected.push(Output::Rejected {
                        from,
                        at: *at,
                        error,
                        value: text.clone(),
                    });
                }
                (source.next, source.through) = (source.next + 1, source.through.max(Some(at - 1)));
            }
            if source.next == log.len() {
                source.through = Some(tick);
            }
        }
        batch
    }

    fn report(&mut self, tick: Millis, scene: &mut Scene) {
        let through = match scene.flaw {
            Some(Flaw::ProgressWithoutProof) => Some(tick),
            _ => self.sources.iter().map(|source| source.through).min().flatten(),
        };
        let Some(at) = through.filter(|_| through > self.reported) else { return };
        self.reported = through;
        match self.slot {
            Slot::Prompt => watermark_recipients(SHARDS)
                .for_each(|to| scene.tell(to, Entry::observed(at, Event::Watermark))),
            Slot::Bulk(slot) => (1..SHARDS).for_each(|shard| {
                scene.tell(
                    (Topic::Journal, shard),
                    Entry::observed(at, Event::MetricsWatermark(slot)),
                )
            }),
            Slot::Letters => {
                let event =
                    Event::LetterWatermark { payloads_end: scene.kafka.payloads.len() as i64 };
                scene.tell((Topic::DeliveryJournal, 0), Entry::observed(at, event));
            }
        }
    }
}

impl Batch {
    fn take(
        &mut self,
        from: Position,
        (at, number): (Millis, u32),
        text: &str,
        settings: &Settings,
    ) -> Result<(), Invalid> {
        match from {
            Position(Topic::Metrics, partition, offset) => {
                self.fold.add(&Metric::parse(text)?, at, partition, offset)
            }
            Position(Topic::DeadLetters, ..) => {
                let (letter, stamp) = (parse_event(text)?, (at, number));
                let too_large = || panic!("the model sends only small letters");
                let arrival = Arrival::new(letter, Some(from), stamp, &settings.letters, too_large);
                self.payloads.push((arrival.head.payload_key(), Some(encode(&arrival))));
                Ok(())
            }
            Position(input, ..) => route(input, text, (SHARDS, SHARDS), |journal, shard, event| {
                let entry = Entry { at, from: Some(from), event };
                self.entries.entry((journal, shard)).or_default().push(entry);
            }),
        }
    }

    fn commit(mut self, scene: &mut Scene) -> Vec<Output> {
        for partial in self.fold.into_partials() {
            let shard = shard_of(&partial.window.series.event_type, SHARDS);
            let entry = Entry::observed(scene.now, Event::Partial(Box::new(partial)));
            self.entries.entry((Topic::Journal, shard)).or_default().push(entry);
        }
        self.entries.iter().for_each(|(to, entries)| scene.kafka.journal(*to, entries));
        scene.kafka.payloads.extend(self.payloads);
        self.rejected
    }
}
