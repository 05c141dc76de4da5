//! An autoscaled queue under a steady load, with its one instance and the lag poller.
//!
//! It starts with twice the consumers that it needs. It must come down, and never below its need,
//! whatever Weir fails to see.

use super::{Party, Plot, Scene, check_verdicts, controls};
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::lag::{GroupSample, LagSample, PartitionSample, TopicSample};
use crate::events::{Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::STEP;
use crate::simulation::trouble::{Flaw, Trouble};

const PARTITIONS: u32 = 4;
/// Each partition gets a record in this time, and a handler takes `HANDLING` for it. So two
/// consumers are busy for 60% of their time, and one cannot keep up.
const EVERY: Millis = 50;
const HANDLING: Millis = 15;
const NEEDED: u32 = 2;

const CONFIG: &str = "[[autoscale]]
service = 'billing'
queue = 'bills'
min = 0
target_age = '8s'
settle = '2s'
down_after = '6s'
";
const REGISTRATION: &str = r#"{"service":"billing","instance":"b","heartbeatIntervalMs":2000,
    "queues":[{"name":"bills","group":"billing","topics":["bills"]}]}"#;

#[derive(Default)]
pub struct Load {
    since: Option<Millis>,
    /// The total that it was told, and the generation that told it.
    total: Option<u32>,
    generation: u64,
    beat_due: Millis,
    sample_due: Millis,
    /// The offset that the poller last read.
    polled: i64,
    stalled_until: Millis,
    unreadable_until: Millis,
}

impl Load {
    fn consumers(&self) -> u32 {
        self.total.unwrap_or(PARTITIONS)
    }

    fn beat(&self, offset: i64, scene: &mut Scene) {
        let processed = offset * i64::from(PARTITIONS);
        let beat = format!(
            r#"{{"service":"billing","instance":"b","generation":{},"queues":[{{"name":"bills",
                "consumers":{},"processed":{processed},"busyMs":{}}}]}}"#,
            self.generation,
            self.consumers(),
            processed * HANDLING
        );
        scene.send(Topic::Heartbeats, beat);
    }

    fn sample(&mut self, offset: i64, scene: &mut Scene) {
        self.stalled_until = scene.spell(Trouble::PollerStalls, self.stalled_until);
        self.unreadable_until = scene.spell(Trouble::LagUnreadable, self.unreadable_until);
        let is_stalled = scene.lasts(self.stalled_until);
        if !scene.is_weir_up() || (is_stalled && scene.flaw != Some(Flaw::StaleSamples)) {
            return;
        }
        if !is_stalled {
            self.polled = offset;
        }
        let is_read = |partition| partition == 0 || !scene.lasts(self.unreadable_until);
        let partitions = (0..PARTITIONS as i32).map(|partition| PartitionSample {
            partition,
            committed: Some(self.polled),
            end: is_read(partition).then_some(self.polled),
            ..PartitionSample::default()
        });
        let (topic, partitions) = ("bills".into(), partitions.collect());
        let group = GroupSample {
            members: Some(self.consumers()),
            topics: vec![TopicSample { topic, partitions, ..TopicSample::default() }],
            ..GroupSample::new("billing".parse().expect("it is a name"))
        };
        let sample = LagSample { at: scene.now, groups: vec![group], gone: Vec::new() };
        scene.tell((Topic::Journal, FLEET), Entry::observed(scene.now, Event::Lag(sample)));
    }
}

impl Party for Load {
    fn config(&self, _: Plot) -> String {
        CONFIG.into()
    }

    fn act(&mut self, scene: &mut Scene) {
        if !scene.is_kafka_up() {
            return;
        }
        if self.since.is_none() {
            scene.send(Topic::Registrations, REGISTRATION.into());
        }
        // Producers keep their records through an outage, and the consumers catch up at once.
        let offset = (scene.now - *self.since.get_or_insert(scene.now)) / EVERY;
        if self.beat_due <= scene.now {
            self.beat_due = scene.now + 2_000 - STEP / 2;
            self.beat(offset, scene);
        }
        if self.sample_due <= scene.now {
            self.sample_due = scene.now + 1_000 - STEP / 2;
            self.sample(offset, scene);
        }
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        check_verdicts(outputs, |_| false);
        for control in controls(outputs) {
            let before = self.consumers();
            (self.total, self.generation) = (control.queues["bills"].consumers, control.generation);
            assert!(self.consumers() >= NEEDED, "a false scale-down: {control:?}");
            assert!(self.total.is_some() && self.consumers() <= before, "no cause: {control:?}");
            scene.count("scaled down");
        }
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        (self.consumers() > NEEDED).then(|| format!("{} consumers still run", self.consumers()))
    }

    fn needs(&self, key: &str) -> bool {
        [r#"{"service":"billing"}"#, r#"{"instance":["billing","b"]}"#].contains(&key)
    }
}
