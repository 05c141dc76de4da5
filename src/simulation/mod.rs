//! Runs Weir under faults, in virtual time. A seed decides all that happens, so it repeats a
//! failure.
//!
//! *Ingest* copies inputs into *journals*, which are internal topics. A *shard* is a state machine
//! on one partition of a journal. The shards with their event loop, the choice of a shard for each
//! input, the aggregation of metrics and the stored bytes are the real ones. Kafka, Redis, ingest
//! and the delivery of calls are models. The [`actors`] send the inputs, and judge Weir only by
//! what it publishes and whom it calls. A check that fails panics.

mod actors;
mod broker_clocks;
mod env;
mod faults;
mod ingest;
mod kafka;
mod log;
mod metrics_ingest;
mod owner;
mod redis;
mod rng;
mod scenario;
mod shard;
mod tests;
mod twin;

use std::sync::Arc;

use self::actors::{Actor, is_about_noisy_tenant};
use self::broker_clocks::MAX_DIFFERENCE;
use self::env::{Env, Phase};
use self::ingest::IngestTask;
use self::redis::Redis;
use self::scenario::Scenario;
use self::shard::SimulatedShard;
use crate::domain::machine::encode;
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::runtime::batch::Output;

/// Every actor, ingest task and shard gets one turn in this time. A real node lists its inputs'
/// offsets at the same interval.
const STEP: Millis = 500;
/// The most that the clock of the node that runs a shard can differ from the broker's, once the
/// node has corrected it.
const MAX_SKEW: Millis = 1_000;
/// The number of partitions of each of the two journals. That gives one shard each for the fleet,
/// business metrics, dead letters and alarms.
const SHARDS: i32 = 2;
/// The longest that Weir may take to finish all its work once the faults have ended.
const MAX_RECOVERY_TIME: Millis = 90_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// Faults are injected for a while, and Weir must then finish all its work.
    Faults,
    /// As `Faults`, while one tenant floods Weir. Weir must finish the work of the others, the
    /// *bystanders*, before the flood ends.
    NoisyTenant,
    /// As `Faults`, while the inputs' partitions move between brokers whose clocks differ by 30 s.
    BrokerClocks,
    /// There are no faults. Each shard gets a *twin*, restored from its stored state, which must
    /// come to decide as the original does.
    Twins,
}

struct World<'a> {
    env: &'a mut Env,
    actors: Vec<Box<dyn Actor>>,
    ingest_tasks: Vec<IngestTask>,
    shards: Vec<SimulatedShard>,
    redis: Redis,
}

fn simulate(mode: Mode, scenario: Scenario, settings: &Arc<Settings>, env: &mut Env) {
    env.kafka = scenario.kafka();
    env.send(Topic::Config, String::from_utf8(encode(settings)).expect("JSON is text"));
    let mut world = World {
        env,
        actors: scenario.actors(mode),
        ingest_tasks: IngestTask::all(scenario, settings),
        shards: scenario.shards().map(|id| SimulatedShard::new(id, settings)).collect(),
        redis: Redis::default(),
    };
    world.run_phase(Phase::Start, 1_500);
    match mode {
        Mode::Faults | Mode::NoisyTenant | Mode::BrokerClocks => {
            if mode == Mode::BrokerClocks {
                // `worst` is how far the most wrong broker's clock is ahead of Weir's.
                world.env.clocks.worst = world.env.rng.pick(&[-MAX_DIFFERENCE, MAX_DIFFERENCE]);
            }
            world.env.is_noise_ongoing = mode == Mode::NoisyTenant;
            world.run_phase(Phase::Faults, 40_000);
            if world.env.is_noise_ongoing {
                world.recover("a bystander is harmed");
                world.env.is_noise_ongoing = false;
            }
            world.recover("Weir does not recover");
            world.env.skip_time(3_600_000);
            world.run_phase(Phase::Recovery, 2_000);
            assert_eq!(world.outstanding(), None, "an hour after all was done");
            world.check_that_nothing_is_left();
        }
        Mode::Twins => {
            world.run_phase(Phase::Traffic, 15_000);
            world.run_phase(Phase::Idle, 15_000);
            world.run_phase(Phase::Traffic, 15_000);
        }
    }
}

impl World<'_> {
    fn run_phase(&mut self, phase: Phase, time: Millis) {
        self.env.phase = phase;
        (0..time / STEP).for_each(|_| self.step());
    }

    fn step(&mut self) {
        let Self { env, actors, ingest_tasks, shards, redis } = self;
        env.step();
        actors.iter_mut().for_each(|actor| actor.act(env));
        for task in ingest_tasks {
            publish(task.step(env), actors, env);
        }
        // A job is a queued call that delivers a letter or an alarm. An actor plays its target.
        redis.step(env, |job, env| {
            let answer = actors.iter_mut().find_map(|actor| actor.answer(job, env));
            answer.unwrap_or_else(|| panic!("nobody has asked for {job:?}"))
        });
        for shard in shards {
            publish(shard.step(redis, env), actors, env);
        }
    }

    fn outstanding(&self) -> Option<String> {
        self.actors.iter().find_map(|actor| actor.outstanding(self.env))
    }

    /// Runs until no actor has work outstanding, or else panics with `complaint`.
    fn recover(&mut self, complaint: &str) {
        for _ in 0..MAX_RECOVERY_TIME / STEP {
            self.run_phase(Phase::Recovery, STEP);
            if self.outstanding().is_none() {
                return;
            }
        }
        panic!("{complaint}: {}", self.outstanding().unwrap_or_default());
    }

    fn check_that_nothing_is_left(&self) {
        for key in self.shards.iter().flat_map(SimulatedShard::stored_keys) {
            // The alert about a limit resolves only once Weir has run on for a while.
            let is_needed = key == "\"settings\""
                || key.starts_with(r#"{"limitAlert":"#)
                || self.actors.iter().any(|it| it.may_keep(key));
            assert!(is_needed, "{key} is still stored");
        }
        // This compacted topic stores the contents of letters and alarms.
        let payloads = self.env.kafka.payloads.iter().filter(|(_, value)| value.is_some());
        assert_eq!(payloads.count(), 0, "payloads are still stored");
    }
}

/// Gives committed outputs to the actors to check.
fn publish(mut outputs: Vec<Output>, actors: &mut [Box<dyn Actor>], env: &mut Env) {
    if !outputs.is_empty() {
        outputs.iter().for_each(|output| env.log(format_args!("{output:?}")));
        let noisy = Vec::from_iter(outputs.extract_if(.., |it| is_about_noisy_tenant(it)));
        for actor in actors {
            let own = if actor.is_noisy() { &noisy } else { &outputs };
            actor.check(own, env);
        }
    }
}
