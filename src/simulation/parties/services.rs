//! The instances of `orders`. The first never fails; the others die, stop and start again.
//!
//! None is declared down unless it had died. The first may report a gauge, on which a rule acts only
//! as that gauge gives it cause: the others report zero, so a sum without it would let go.
//! An instance that the control record does not list runs nothing under a total of 0.

use super::{Party, Plot, Scene, check_verdicts, controls, decisions, memory};
use crate::events::{Control, Health, HealthKind, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::trouble::Flaw;
use crate::simulation::{SKEW, STEP};

const INTERVAL: Millis = 2_000;
/// The consumers that an instance runs when the control record gives it no share.
const OWN_COUNT: u32 = 2;
/// A rule may act on a beat that was the latest this long ago: progress is current for 3 s.
const CURRENT: Millis = 3_000 + SKEW;
/// The longest that a client takes to come back after a long outage. It is within the grace and
/// three beats, and beyond three beats since the last one.
const RECONNECT: Millis = 5_000;

const RULE: &str = "[[rule]]
name = 'errors'
service = 'orders'
queue = 'a'
when = 'gauges.errors.sum > 5'
for = '1s'
hold = '2s'
action = 'pause'
";

pub struct Services {
    instances: Vec<Instance>,
    has_rule: bool,
    has_errors: bool,
    /// The first instance's beats, with whether they told of errors.
    gauge: Vec<(Millis, bool)>,
    is_firing: bool,
    control: Option<Control>,
    /// How long Kafka has been away.
    outage: Millis,
}

#[derive(Default)]
struct Instance {
    name: String,
    is_running: bool,
    beat_at: Millis,
    beat_due: Millis,
    /// For each death, the last beat before it and the first after it.
    deaths: Vec<(Millis, Option<Millis>)>,
    /// What Weir last said of it.
    status: String,
}

impl Services {
    pub fn new(count: usize, has_rule: bool) -> Self {
        let instance = |index| Instance { name: format!("i{index}"), ..Instance::default() };
        Self {
            instances: (0..count).map(instance).collect(),
            has_rule,
            has_errors: false,
            gauge: Vec::new(),
            is_firing: false,
            control: None,
            outage: 0,
        }
    }

    fn running(&self) -> impl Iterator<Item = &str> {
        self.instances.iter().filter(|it| it.is_running).map(|it| it.name.as_str())
    }

    fn had_died(&self, health: &Health) -> bool {
        let instance =
            self.instances.iter().find(|it| health.instance.as_deref() == Some(&it.name));
        instance.into_iter().flat_map(|it| &it.deaths).any(|(last, next)| {
            last + 3 * INTERVAL < health.at && next.is_none_or(|next| next > health.at)
        })
    }

    fn follow_rule(&mut self, fires: bool, scene: &mut Scene) {
        assert_ne!(self.is_firing, fires, "the rule has done the same thing twice");
        let newer = self.gauge.iter().rev().take_while(|(at, _)| *at > scene.now - CURRENT).count();
        let has_cause = self.gauge.iter().rev().take(newer + 1).any(|(_, high)| *high == fires);
        assert!(has_cause, "the rule has acted without a cause");
        self.is_firing = fires;
        scene.count(if fires { "rule fired" } else { "rule let go" });
    }

    /// Checks what each running instance makes of a total that does not list it.
    fn check_unlisted(&self, scene: &mut Scene) {
        for queue in self.control.iter().flat_map(|control| control.queues.values()) {
            let Some(total) = queue.consumers else { continue };
            let unlisted = queue.unlisted.filter(|_| scene.flaw != Some(Flaw::NoUnlistedShare));
            let runs = unlisted.unwrap_or(OWN_COUNT);
            for name in self.running().filter(|name| !queue.instances.contains_key(*name)) {
                if total == 0 {
                    assert_eq!(runs, 0, "{name} consumes under a total of 0: {queue:?}");
                    scene.count("unlisted under a total of 0");
                } else {
                    assert!(runs > 0, "{name} runs nothing under {queue:?}");
                }
            }
        }
    }

    fn misplaced_shares(&self) -> Option<String> {
        let (name, queue) = self.control.as_ref()?.queues.iter().find(|(_, queue)| {
            queue.consumers.is_some_and(|total| {
                queue.instances.values().sum::<u32>() != total
                    || !queue.instances.keys().map(|id| id.as_str()).eq(self.running())
            })
        })?;
        Some(format!("the shares of {name} are {queue:?}"))
    }
}

impl Instance {
    fn start(&mut self, scene: &mut Scene) {
        (self.is_running, self.beat_due) = (true, 0);
        let registration = format!(
            r#"{{"service":"orders","instance":"{}","heartbeatIntervalMs":{INTERVAL},
                "queues":[{{"name":"a"}},{{"name":"b"}}]}}"#,
            self.name
        );
        scene.send(Topic::Registrations, registration);
    }

    fn beat(&mut self, status: &str, generation: u64, errors: u32, scene: &mut Scene) {
        let beat = format!(
            r#"{{"service":"orders","instance":"{}","status":"{status}","generation":{generation},
                "dependencies":{{"gateway":"up"}},"gauges":{{"errors":{errors}}}}}"#,
            self.name
        );
        scene.send(Topic::Heartbeats, beat);
        (self.beat_at, self.beat_due) = (scene.now, scene.now + INTERVAL - STEP / 2);
        if let Some((_, next @ None)) = self.deaths.last_mut() {
            *next = Some(scene.now);
        }
    }
}

impl Party for Services {
    fn config(&self, plot: Plot) -> String {
        let rule = if self.has_rule { RULE } else { "" };
        format!("[fleet]\ngrace = '3s'\nsettle = '2s'\nexpire_after = '{}'\n{rule}", memory(plot))
    }

    fn act(&mut self, scene: &mut Scene) {
        if !scene.is_kafka_up() {
            self.outage += STEP;
            return;
        }
        let was_long = std::mem::take(&mut self.outage) > CURRENT;
        let generation = self.control.as_ref().map_or(0, |control| control.generation);
        self.has_errors ^= self.has_rule && scene.happens(0.06);
        for (index, instance) in self.instances.iter_mut().enumerate() {
            if was_long {
                instance.beat_due = scene.now + scene.dice.within(0..=RECONNECT);
            }
            if !instance.is_running && (instance.beat_at == 0 || scene.happens(0.05)) {
                instance.start(scene);
            } else if instance.is_running && index > 0 && scene.happens(0.03) {
                instance.is_running = false;
                if scene.dice.chance(0.3) {
                    instance.beat("stopping", generation, 0, scene);
                } else {
                    instance.deaths.push((instance.beat_at, None));
                }
            }
            if instance.is_running && instance.beat_due <= scene.now {
                let is_high = index == 0 && self.has_errors;
                instance.beat("up", generation, if is_high { 9 } else { 0 }, scene);
                self.gauge.extend((index == 0).then_some((scene.now, is_high)));
            }
        }
        self.check_unlisted(scene);
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        check_verdicts(outputs, |health| self.had_died(health));
        for output in outputs {
            let Output::Health(health @ Health { kind: HealthKind::Instance, .. }) = output else {
                continue;
            };
            let is_it = |it: &&mut Instance| health.instance.as_deref() == Some(&it.name);
            let instance = self.instances.iter_mut().find(is_it).expect("it has sent something");
            let previous = match instance.status.as_str() {
                "" | "left" | "expired" => "unknown",
                status => status,
            };
            assert_eq!(health.previous, previous, "a transition is lost or repeated: {health:?}");
            instance.status = health.status.to_string();
            scene.count(format_args!("instance {}", health.status));
        }
        // When the shares of a paused queue move, that decision has the source of the pause.
        for decision in decisions(outputs, "rule:errors").filter(|it| it.command != "scale") {
            self.follow_rule(decision.command == "pause", scene);
        }
        self.control = controls(outputs).last().cloned().or(self.control.take());
        let queue = self.control.as_ref().and_then(|control| control.queues.get("a"));
        let is_paused = queue.is_some_and(|queue| queue.paused);
        let is_by_rule = queue.is_some_and(|queue| queue.source == "rule:errors");
        assert!(if self.is_firing { is_paused } else { !is_by_rule }, "the rule and {queue:?}");
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        let is_wrong = |it: &&Instance| match it.status.as_str() {
            "up" => !it.is_running,
            "left" | "expired" => it.is_running,
            _ => true,
        };
        let wrong = self.instances.iter().find(is_wrong);
        let is_told = self.gauge.last().is_some_and(|(_, high)| *high == self.has_errors);
        let is_late = !is_told || self.is_firing != self.has_errors;
        wrong
            .map(|it| format!("{} is said to be {}", it.name, it.status))
            .or(is_late.then(|| "the rule does not follow its gauge".into()))
            .or(self.misplaced_shares())
    }

    fn needs(&self, key: &str) -> bool {
        key == r#"{"service":"orders"}"#
            || self.running().any(|name| key == format!(r#"{{"instance":["orders","{name}"]}}"#))
    }
}
