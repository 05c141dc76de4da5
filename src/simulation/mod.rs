//! Weir under faults, in virtual time. A seed decides all that happens, so it repeats a failure.
//!
//! The machines, the routing, the folding and the stored bytes are the real ones. Kafka, Redis and
//! the runtime's loops are models. The [`parties`] send the inputs, and judge Weir only by what it
//! publishes and whom it calls. A check that fails panics.

mod cast;
mod dice;
mod ingest;
mod kafka;
mod log;
mod owner;
mod parties;
mod redis;
mod scene;
mod shard;
mod tests;
mod trouble;
mod twin;

use std::sync::Arc;

use self::cast::Cast;
use self::ingest::Lane;
use self::parties::Party;
use self::redis::Redis;
use self::scene::{Phase, Scene};
use self::shard::SimulatedShard;
use crate::domain::machine::encode;
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic};
use crate::runtime::batch::Output;

/// Every part gets one turn in this time, which is also that between two ticks of a real copy.
const STEP: Millis = 500;
/// The most that an owner's clock is off, after the ticks have corrected it.
const SKEW: Millis = 1_000;
/// Of each journal: the fleet and the windows, and the letters and the alarms.
const SHARDS: i32 = 2;
/// The longest that Weir may take to finish all its work once the faults have ended.
const HEALING: Millis = 90_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Plot {
    /// Faults, and then healing.
    Storm,
    /// No faults. Each shard gets a restored twin, which must come to decide as it does.
    Twins,
}

struct World<'a> {
    scene: &'a mut Scene,
    parties: Vec<Box<dyn Party>>,
    lanes: Vec<Lane>,
    shards: Vec<SimulatedShard>,
    redis: Redis,
}

fn play(plot: Plot, cast: Cast, settings: &Arc<Settings>, scene: &mut Scene) {
    scene.kafka = cast.kafka();
    scene.send(Topic::Config, String::from_utf8(encode(settings)).expect("JSON is text"));
    let mut world = World {
        scene,
        parties: cast.parties(),
        lanes: Lane::all(cast, settings),
        shards: cast.shards().map(|id| SimulatedShard::new(id, settings)).collect(),
        redis: Redis::default(),
    };
    world.pass(Phase::Start, 1_500);
    match plot {
        Plot::Storm => {
            world.pass(Phase::Storm, 40_000);
            world.heal();
            world.scene.leap(3_600_000);
            world.pass(Phase::Healing, 2_000);
            assert_eq!(world.outstanding(), None, "an hour after all was done");
            world.check_that_nothing_is_left();
        }
        Plot::Twins => {
            world.pass(Phase::Calm, 15_000);
            world.pass(Phase::Lull, 15_000);
            world.pass(Phase::Calm, 15_000);
        }
    }
}

impl World<'_> {
    fn pass(&mut self, phase: Phase, time: Millis) {
        self.scene.phase = phase;
        (0..time / STEP).for_each(|_| self.step());
    }

    fn step(&mut self) {
        let Self { scene, parties, lanes, shards, redis } = self;
        scene.step();
        parties.iter_mut().for_each(|party| party.act(scene));
        for lane in lanes {
            publish(&lane.step(scene), parties, scene);
        }
        redis.step(scene, |job, scene| {
            let answer = parties.iter_mut().find_map(|party| party.answer(job, scene));
            answer.unwrap_or_else(|| panic!("nobody has asked for {job:?}"))
        });
        for shard in shards {
            publish(&shard.step(redis, scene), parties, scene);
        }
    }

    fn outstanding(&self) -> Option<String> {
        self.parties.iter().find_map(|party| party.outstanding(self.scene))
    }

    fn heal(&mut self) {
        for _ in 0..HEALING / STEP {
            self.pass(Phase::Healing, STEP);
            if self.outstanding().is_none() {
                return;
            }
        }
        panic!("it does not heal: {}", self.outstanding().unwrap_or_default());
    }

    fn check_that_nothing_is_left(&self) {
        for key in self.shards.iter().flat_map(SimulatedShard::stored_keys) {
            let is_needed = key == "\"settings\"" || self.parties.iter().any(|it| it.needs(key));
            assert!(is_needed, "{key} is still stored");
        }
        let payloads = self.scene.kafka.payloads.iter().filter(|(_, value)| value.is_some());
        assert_eq!(payloads.count(), 0, "payloads are still stored");
    }
}

/// Shows the outputs of one transaction to all.
fn publish(outputs: &[Output], parties: &mut [Box<dyn Party>], scene: &mut Scene) {
    if !outputs.is_empty() {
        outputs.iter().for_each(|output| scene.note(format_args!("{output:?}")));
        parties.iter_mut().for_each(|party| party.read(outputs, scene));
    }
}
