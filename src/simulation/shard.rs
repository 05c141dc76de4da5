//! One shard through all its owners: takeovers, and the faults that come between its actions.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::SKEW;
use super::kafka::StateLog;
use super::log::{Action, Committed, Offsets, Transaction};
use super::owner::{Owner, Turn};
use super::redis::Redis;
use super::scene::{Phase, Scene};
use super::trouble::{Flaw, Trouble};
use super::twin::Twin;
use crate::domain::dead_letters::TopicAccess;
use crate::domain::journal::Event;
use crate::domain::settings::Settings;
use crate::events::{Ending, Millis};
use crate::runtime::batch::{Output, ShardMessage};
use crate::runtime::shard::{NextOffsets, OWNERSHIP_KEY, ShardId, ShardKind};

pub struct SimulatedShard {
    settings: Arc<Settings>,
    committed: Committed,
    owner: Option<Owner>,
    /// How far the owner's clock is off.
    skew: Millis,
    /// Until this time the shard has no owner, or a frozen one.
    down_until: Millis,
    /// Until this time the broker refuses records for the services' control topics.
    denied_until: Millis,
    twin: Option<Twin>,
    /// The outputs that have been committed in this step.
    published: Vec<Output>,
}

impl SimulatedShard {
    pub fn new(id: ShardId, settings: &Arc<Settings>) -> Self {
        Self {
            settings: settings.clone(),
            committed: Committed {
                id,
                state: StateLog::default(),
                offsets: NextOffsets::default(),
            },
            owner: None,
            skew: 0,
            down_until: 0,
            denied_until: 0,
            twin: None,
            published: Vec::new(),
        }
    }

    /// Returns the keys that the machine has on the state topic.
    pub fn stored_keys(&self) -> impl Iterator<Item = &str> {
        self.committed.state.latest().map(|(key, _)| key).filter(|key| *key != OWNERSHIP_KEY)
    }

    /// Gives the shard one turn, and returns the outputs that it has committed.
    pub fn step(&mut self, redis: &mut Redis, scene: &mut Scene) -> Vec<Output> {
        // In an outage an owner lasts until a commit fails or its session ends.
        if !scene.is_weir_up() || (!scene.is_kafka_up() && scene.dice.chance(0.1)) {
            self.owner = None;
        }
        self.down_until = scene.spell(Trouble::Freeze, self.down_until);
        if !scene.is_weir_up() || !scene.is_kafka_up() || scene.lasts(self.down_until) {
            return Vec::new();
        }
        scene.now += scene.dice.within(0..=5);
        if self.holds_letters() {
            self.denied_until = scene.spell(Trouble::ControlTopicDenied, self.denied_until);
        }
        let mut owner = self.owner.take().unwrap_or_else(|| self.take_over(scene));
        let turn = self.turn(&owner, redis, scene);
        let actions = owner.run(&turn, &self.committed, &scene.kafka);
        self.twin.take_if(|twin| twin.compare(&turn, &actions, &self.committed, scene).is_break());

        if self.carry_out(actions, redis, scene).is_break() {
            self.down_until = scene.later();
            scene.note(format_args!("{:?} has crashed", self.committed.id.kind));
        } else {
            self.owner = Some(owner);
            if scene.phase == Phase::Lull && self.twin.is_none() {
                self.twin = Some(Twin::restore(&self.committed, &self.settings, scene));
            }
        }
        std::mem::take(&mut self.published)
    }

    fn holds_letters(&self) -> bool {
        self.committed.id.kind == ShardKind::Letters
    }

    fn take_over(&mut self, scene: &mut Scene) -> Owner {
        self.skew = if scene.strikes(Trouble::Skew) { scene.dice.within(-SKEW..=SKEW) } else { 0 };
        scene.note(format_args!("{:?} is restored, {} ms off", self.committed.id.kind, self.skew));
        let (owner, actions) = Owner::take_over(&self.committed, &self.settings, self.skew, scene);
        for action in actions {
            let Action::Commit(transaction) = action else { panic!("a takeover only commits") };
            self.commit(transaction, scene);
        }
        owner
    }

    fn turn(&self, owner: &Owner, redis: &Redis, scene: &mut Scene) -> Turn {
        let (id, position) = (self.committed.id, owner.position());
        let mut end = Offsets {
            journal: scene.kafka.journals[&(id.journal(), id.partition)].len(),
            payloads: if self.holds_letters() { scene.kafka.payloads.len() } else { 0 },
        };
        if scene.strikes(Trouble::Backlog) {
            end.journal -= scene.dice.below(end.journal - position.journal + 1);
            end.payloads -= scene.dice.below(end.payloads - position.payloads + 1);
        }
        let can_fetch_payloads = self.holds_letters() && !scene.strikes(Trouble::SlowPayloads);
        let topic_access = if scene.lasts(self.denied_until) {
            TopicAccess::Unwritable(Default::default())
        } else {
            TopicAccess::Writable { max_bytes: usize::MAX }
        };
        let (now, queue_generation) = (scene.now + self.skew, redis.generation());
        Turn { now, end, queue_generation, can_fetch_payloads, topic_access }
    }

    /// Carries out the owner's actions in their order. Breaks if the owner crashes on the way.
    fn carry_out(
        &mut self,
        mut actions: Vec<Action>,
        redis: &mut Redis,
        scene: &mut Scene,
    ) -> ControlFlow<()> {
        if scene.flaw == Some(Flaw::WorkBeforeCommit) {
            for action in &mut actions {
                if let Action::Enqueue(work) = action {
                    redis.add(std::mem::take(work), self.skew, scene);
                }
            }
        }
        let mut may_crash = true;
        for action in actions {
            let is_commit = matches!(action, Action::Commit(_));
            if std::mem::replace(&mut may_crash, is_commit)
                && !is_commit
                && scene.strikes(Trouble::CrashAfterCommit)
            {
                return ControlFlow::Break(());
            }
            match action {
                Action::Commit(transaction) => self.try_commit(transaction, scene)?,
                Action::Send(message) => send(message, scene),
                Action::Enqueue(work) => redis.add(work, self.skew, scene),
            }
        }
        ControlFlow::Continue(())
    }

    /// Breaks if the broker refuses the transaction, or the owner crashes before it is committed.
    fn try_commit(&mut self, mut transaction: Transaction, scene: &mut Scene) -> ControlFlow<()> {
        let is_command =
            |output: &Output| matches!(output, Output::Retry(_) | Output::RetryTombstone { .. });
        if scene.lasts(self.denied_until) && transaction.outputs.iter().any(is_command) {
            return ControlFlow::Break(());
        }
        if scene.strikes(Trouble::CrashBeforeCommit) {
            if scene.flaw == Some(Flaw::OutputsWithoutState) {
                self.committed.offsets = transaction.offsets;
                self.published.append(&mut transaction.outputs);
            }
            return ControlFlow::Break(());
        }
        self.commit(transaction, scene);
        ControlFlow::Continue(())
    }

    fn commit(
        &mut self,
        Transaction { outputs, mut state, offsets }: Transaction,
        scene: &mut Scene,
    ) {
        if scene.flaw == Some(Flaw::NoTombstones) {
            state.retain(|change| change.value.is_some());
        }
        self.committed.state.append(state);
        self.committed.offsets = offsets;
        for output in &outputs {
            if let Output::PayloadTombstone { key, .. } = output {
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
        self.published.extend(outputs);
    }
}

fn send(ShardMessage { journal, shard, mut entry }: ShardMessage, scene: &mut Scene) {
    if scene.flaw == Some(Flaw::CapabilityAssumed)
        && let Event::Conditions(conditions) = &mut entry.event
    {
        for service in conditions.services.values_mut() {
            service.retry_readers.clone_from(&service.instances);
        }
    }
    scene.tell((journal, shard), entry);
}
