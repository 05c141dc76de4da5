//! Simulates one *shard*, the state machine of one partition, through all its *owners*, the nodes
//! that run it in turn. It injects crashes and other faults between an owner's writes.
//!
//! A `Fault` is something that Weir must survive. A `Flaw` is a bug that is planted to show that
//! the simulation's checks notice it. *Payloads* are the dead letters and alarms on their topic.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::MAX_SKEW;
use super::env::{Env, Phase};
use super::faults::{Fault, Flaw};
use super::kafka::StateLog;
use super::log::{Action, Committed, Offsets, Transaction};
use super::owner::{Owner, Turn};
use super::redis::Redis;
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
    /// Until this time the shard has no owner, or one that stands still and later goes on.
    down_until: Millis,
    /// Until this time the broker refuses records for the topics of retry commands.
    denied_until: Millis,
    /// A second, restored owner whose decisions are compared with those of `owner`.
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

    /// Returns the machine's keys on the state topic, without the one that names the shard's owner.
    pub fn stored_keys(&self) -> impl Iterator<Item = &str> {
        self.committed.state.latest().map(|(key, _)| key).filter(|key| *key != OWNERSHIP_KEY)
    }

    /// Gives the shard one turn, and returns the outputs that it has committed.
    pub fn step(&mut self, redis: &mut Redis, env: &mut Env) -> Vec<Output> {
        // In an outage an owner lasts until a commit fails or its session ends.
        if !env.is_weir_up() || (!env.is_kafka_up() && env.rng.chance(0.1)) {
            self.owner = None;
        }
        self.down_until = env.fault_end(Fault::Freeze, self.down_until);
        if !env.is_weir_up() || !env.is_kafka_up() || env.is_ongoing(self.down_until) {
            return Vec::new();
        }
        env.now += env.rng.within(0..=5);
        if self.holds_letters() {
            self.denied_until = env.fault_end(Fault::ControlTopicDenied, self.denied_until);
        }
        let mut owner = self.owner.take().unwrap_or_else(|| self.take_over(env));
        let turn = self.turn(&owner, redis, env);
        let actions = owner.run(&turn, &self.committed, &env.kafka);
        self.twin.take_if(|twin| twin.compare(&turn, &actions, &self.committed, env).is_break());

        if self.carry_out(actions, redis, env).is_break() {
            self.down_until = env.random_later_time();
            env.log(format_args!("{:?} has crashed", self.committed.id.kind));
        } else {
            self.owner = Some(owner);
            if env.phase == Phase::Idle && self.twin.is_none() {
                self.twin = Some(Twin::restore(&self.committed, &self.settings, env));
            }
        }
        std::mem::take(&mut self.published)
    }

    fn holds_letters(&self) -> bool {
        self.committed.id.kind == ShardKind::Letters
    }

    fn take_over(&mut self, env: &mut Env) -> Owner {
        self.skew =
            if env.injects(Fault::ClockSkew) { env.rng.within(-MAX_SKEW..=MAX_SKEW) } else { 0 };
        env.log(format_args!("{:?} is restored, {} ms off", self.committed.id.kind, self.skew));
        let (owner, actions) = Owner::take_over(&self.committed, &self.settings, self.skew, env);
        for action in actions {
            let Action::Commit(transaction) = action else { panic!("a takeover only commits") };
            self.commit(transaction, env);
        }
        owner
    }

    fn turn(&self, owner: &Owner, redis: &Redis, env: &mut Env) -> Turn {
        let (id, position) = (self.committed.id, owner.position());
        let mut end = Offsets {
            journal: env.kafka.journals[&(id.journal(), id.partition)].len(),
            payloads: if id.is_delivery() { env.kafka.payloads.len() } else { 0 },
        };
        if env.injects(Fault::Backlog) {
            end.journal -= env.rng.below(end.journal - position.journal + 1);
            end.payloads -= env.rng.below(end.payloads - position.payloads + 1);
        }
        // With this flaw, one tenant's overflow keeps the shard from reading anybody's payloads.
        if env.flaw == Some(Flaw::OneBacklog)
            && self.stored_keys().any(|key| key.starts_with(r#"{"overflow":"#))
        {
            end.payloads = position.payloads;
        }
        let can_fetch_payloads = self.holds_letters() && !env.injects(Fault::SlowPayloads);
        let topic_access = if env.is_ongoing(self.denied_until) {
            TopicAccess::Unwritable(Default::default())
        } else {
            TopicAccess::Writable { max_bytes: usize::MAX }
        };
        let (now, queue_generation) = (env.now + self.skew, redis.generation());
        Turn { now, end, queue_generation, can_fetch_payloads, topic_access }
    }

    /// Carries out the owner's actions in their order. Breaks if the owner crashes on the way.
    fn carry_out(
        &mut self,
        mut actions: Vec<Action>,
        redis: &mut Redis,
        env: &mut Env,
    ) -> ControlFlow<()> {
        if env.flaw == Some(Flaw::WorkBeforeCommit) {
            for action in &mut actions {
                if let Action::Enqueue(work) = action {
                    redis.add(std::mem::take(work), self.skew, env);
                }
            }
        }
        // A crash after a commit is tried only at an action that is not a commit, and that comes
        // first or directly follows one.
        let mut may_crash = true;
        for action in actions {
            let is_commit = matches!(action, Action::Commit(_));
            if std::mem::replace(&mut may_crash, is_commit)
                && !is_commit
                && env.injects(Fault::CrashAfterCommit)
            {
                return ControlFlow::Break(());
            }
            match action {
                Action::Commit(transaction) => self.try_commit(transaction, env)?,
                Action::Send(message) => send(message, env),
                Action::Enqueue(work) => redis.add(work, self.skew, env),
                Action::Run(job) => env.move_jobs.push(*job),
            }
        }
        ControlFlow::Continue(())
    }

    /// Breaks if the broker refuses the transaction, or the owner crashes before it is committed.
    fn try_commit(&mut self, mut transaction: Transaction, env: &mut Env) -> ControlFlow<()> {
        let is_command =
            |output: &Output| matches!(output, Output::Retry(_) | Output::RetryTombstone { .. });
        if env.is_ongoing(self.denied_until) && transaction.outputs.iter().any(is_command) {
            return ControlFlow::Break(());
        }
        if env.injects(Fault::CrashBeforeCommit) {
            if env.flaw == Some(Flaw::OutputsWithoutState) {
                self.committed.offsets = transaction.offsets;
                self.published.append(&mut transaction.outputs);
            }
            return ControlFlow::Break(());
        }
        self.commit(transaction, env);
        ControlFlow::Continue(())
    }

    fn commit(&mut self, Transaction { outputs, mut state, offsets }: Transaction, env: &mut Env) {
        if env.flaw == Some(Flaw::NoTombstones) {
            state.retain(|change| change.value.is_some());
        }
        self.committed.state.append(state);
        self.committed.offsets = offsets;
        for output in &outputs {
            if let Output::PayloadTombstone { key, .. } = output {
                env.kafka.delete_payload(key);
            }
            if let Output::Outcome(outcome) = output
                && outcome.outcome == Ending::Parked
                && env.flaw == Some(Flaw::PayloadDeletedOnParking)
            {
                let keys = env.kafka.payload_keys(&outcome.id);
                keys.iter().for_each(|key| env.kafka.delete_payload(key));
            }
        }
        self.published.extend(outputs);
    }
}

fn send(ShardMessage { journal, shard, mut entry }: ShardMessage, env: &mut Env) {
    // This flaw passes every instance off as one that reads its service's topic of retry commands.
    if env.flaw == Some(Flaw::CapabilityAssumed)
        && let Event::Conditions(conditions) = &mut entry.event
    {
        for service in conditions.services.values_mut() {
            service.retry_readers.clone_from(&service.instances);
        }
    }
    env.send_to_shard((journal, shard), entry);
}
