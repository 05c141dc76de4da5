//! One shard through its owners, after `runtime::shard`: takeovers, transactions, and what follows.

use std::sync::Arc;

use super::SKEW;
use super::kafka::StateLog;
use super::owner::{Offsets, Owner, Role, Stored, Turn};
use super::redis::Redis;
use super::scene::{Phase, Scene};
use super::trouble::{Flaw, Trouble};
use super::twin::Twin;
use crate::domain::dead_letters::TopicAccess;
use crate::domain::journal::Event;
use crate::domain::settings::Settings;
use crate::events::{Ending, Millis, Topic};
use crate::runtime::batch::{Batch, Output};

/// Entries that changed only soft state need no transaction, so a new owner reads them again.
const LAZY_COMMIT: Millis = 5_000;

pub struct Shard {
    settings: Arc<Settings>,
    stored: Stored,
    committed_at: Millis,
    owner: Option<Owner>,
    skew: Millis,
    /// Until then it has no owner, or a frozen one.
    away_until: Millis,
    /// Until then the broker refuses records for the services' control topics.
    denied_until: Millis,
    twin: Option<Twin>,
}

impl Shard {
    pub fn new(role: Role, settings: &Arc<Settings>) -> Self {
        Self {
            settings: settings.clone(),
            stored: Stored { role, state: StateLog::default(), offsets: Offsets::default() },
            committed_at: 0,
            owner: None,
            skew: 0,
            away_until: 0,
            denied_until: 0,
            twin: None,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.stored.state.latest().map(|(key, _)| key)
    }

    /// Gives the outputs that it has committed.
    pub fn step(&mut self, redis: &mut Redis, scene: &mut Scene) -> Vec<Output> {
        // In an outage an owner lasts until a commit fails or its session ends.
        if !scene.is_weir_up() || (!scene.is_kafka_up() && scene.dice.chance(0.1)) {
            self.owner = None;
        }
        self.away_until = scene.spell(Trouble::Freeze, self.away_until);
        if !scene.is_weir_up() || !scene.is_kafka_up() || scene.lasts(self.away_until) {
            return Vec::new();
        }
        scene.now += scene.dice.within(0..=5);
        if self.stored.role == Role::Letters {
            self.denied_until = scene.spell(Trouble::ControlTopicDenied, self.denied_until);
        }
        let mut owner = self.owner.take().unwrap_or_else(|| self.take_over(scene));
        let turn = self.turn(&owner, redis, scene);
        let mut effects = owner.take(&turn, &scene.kafka);
        self.twin.take_if(|twin| !twin.follows(&turn, &effects, scene));

        if scene.flaw == Some(Flaw::WorkBeforeCommit) {
            redis.add(std::mem::take(&mut effects.work), self.skew, scene);
        }
        if scene.flaw == Some(Flaw::CapabilityAssumed) {
            for (_, entry) in &mut effects.briefed {
                if let Event::Conditions(conditions) = &mut entry.event {
                    let services = conditions.services.values_mut();
                    services.for_each(|it| it.retry_readers.clone_from(&it.instances));
                }
            }
        }
        let is_command = |it: &Output| matches!(it, Output::Retry(_) | Output::RetryDone(..));
        if scene.lasts(self.denied_until) && effects.outputs.iter().any(is_command) {
            self.crash(scene);
            return Vec::new();
        }
        let is_due =
            owner.next != self.stored.offsets && scene.now - self.committed_at >= LAZY_COMMIT;
        if is_due || !effects.outputs.is_empty() || !effects.stored.is_empty() {
            if scene.strikes(Trouble::CrashBeforeCommit) {
                self.crash(scene);
                if scene.flaw != Some(Flaw::OutputsWithoutState) {
                    return Vec::new();
                }
                self.stored.offsets = owner.next;
                return effects.outputs;
            }
            self.commit(owner.next, &mut effects, scene);
        }
        if scene.strikes(Trouble::CrashAfterCommit) {
            self.crash(scene);
            return effects.outputs;
        }
        for (journal, entries) in
            [(Topic::Journal, effects.told), (Topic::DeliveryJournal, effects.briefed)]
        {
            entries.into_iter().for_each(|(shard, entry)| scene.tell((journal, shard), entry));
        }
        redis.add(effects.work, self.skew, scene);
        self.owner = Some(owner);
        if scene.phase == Phase::Lull && self.twin.is_none() {
            self.twin = Some(Twin::restore(&self.stored, &self.settings, scene));
        }
        effects.outputs
    }

    fn take_over(&mut self, scene: &mut Scene) -> Owner {
        self.skew = if scene.strikes(Trouble::Skew) { scene.dice.within(-SKEW..=SKEW) } else { 0 };
        scene.note(format_args!("{:?} is restored, {} ms off", self.stored.role, self.skew));
        Owner::restore(&self.stored, &self.settings, self.skew, scene)
    }

    fn turn(&self, owner: &Owner, redis: &Redis, scene: &mut Scene) -> Turn {
        let mut end = Offsets {
            journal: scene.kafka.journals[&self.stored.role.address()].len(),
            payloads: if self.stored.role == Role::Letters {
                scene.kafka.payloads.len()
            } else {
                0
            },
        };
        if scene.strikes(Trouble::Backlog) {
            end.journal -= scene.dice.below(end.journal - owner.next.journal + 1);
            end.payloads -= scene.dice.below(end.payloads - owner.next.payloads + 1);
        }
        let can_fetch = self.stored.role == Role::Letters && !scene.strikes(Trouble::SlowPayloads);
        let topic_access = if scene.lasts(self.denied_until) {
            TopicAccess::Unwritable(Default::default())
        } else {
            TopicAccess::Writable { max_bytes: usize::MAX }
        };
        Turn { now: scene.now + self.skew, end, queue: redis.state(), can_fetch, topic_access }
    }

    fn commit(&mut self, next: Offsets, effects: &mut Batch, scene: &mut Scene) {
        let keeps_all = scene.flaw == Some(Flaw::NoTombstones);
        let records = effects.stored.drain(..).filter(|(_, value)| value.is_some() || !keeps_all);
        self.stored.state.append(records);
        (self.stored.offsets, self.committed_at) = (next, scene.now);
        for output in &effects.outputs {
            if let Output::PayloadDone(_, key) = output {
                scene.kafka.delete_payload(key);
            }
            if let Output::Outcome(outcome) = output
                && outcome.outcome == Ending::Parked
                && scene.flaw == Some(Flaw::PayloadDeletedOnParking)
            {
                let keys = scene.kafka.payload_keys(&outcome.id);
                keys.iter().for_each(|key| scene.kafka.delete_payload(key));
            }
        }
    }

    fn crash(&mut self, scene: &mut Scene) {
        self.away_until = scene.later();
        scene.note(format_args!("{:?} is gone", self.stored.role));
    }
}
