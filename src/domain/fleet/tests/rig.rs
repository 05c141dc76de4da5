//! A fleet with a clock that jumps, instances that beat, and a state topic to restore from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
pub use serde_json::{Value, json};

use crate::config::Config;
use crate::domain::fleet::Service;
use crate::domain::fleet::policy::Policy;
use crate::domain::journal::{Entry, Event, Position, decode, encode};
use crate::domain::probe::ProbeTarget;
use crate::events::{Millis, Topic, parse_event};
use crate::runtime::batch::{Batch, Output, ShardLogic};
use crate::runtime::drivers::fleet::FleetDriver;

pub const START: Millis = 1_766_620_800_000;
/// The time between two reports of progress.
pub const TICK: Millis = 500;

/// Pauses queue `a` of `orders` while its gauge `errors` is high.
pub const ERRORS: &str = r#"
[[rule]]
name = "errors"
service = "orders"
queue = "a"
when = "gauges.errors.sum > 5"
for = "2s"
hold = "4s"
action = "pause"
"#;

#[derive(Default)]
pub struct Rig {
    pub fleet: FleetDriver,
    policies: Vec<Arc<dyn Policy>>,
    pub now: Millis,
    pub stored: BTreeMap<String, Vec<u8>>,
    /// Every control record, with `Null` for a tombstone.
    pub controls: Vec<Value>,
    pub decisions: Vec<Value>,
    pub health: Vec<Value>,
    pub rejected: Vec<String>,
    pub views: BTreeMap<String, Value>,
    pub probed: Vec<ProbeTarget>,
    /// What each running instance sends with each tick.
    pub beats: BTreeMap<String, Value>,
}

fn value(of: &impl Serialize) -> Value {
    serde_json::to_value(of).unwrap()
}

/// `fields` are about `orders`, unless they name a service.
fn about_orders(mut fields: Value) -> String {
    fields.as_object_mut().unwrap().entry("service").or_insert(json!("orders"));
    fields.to_string()
}

/// Asserts that `actual` has all that `expected` has; `null` stands for an absent field.
#[track_caller]
pub fn has(actual: &Value, expected: Value) {
    fn covers(actual: &Value, expected: &Value) -> bool {
        match expected {
            Value::Object(fields) => fields.iter().all(|(key, field)| covers(&actual[key], field)),
            _ => actual == expected,
        }
    }
    assert!(covers(actual, &expected), "expected {expected}\n  within {actual}");
}

#[track_caller]
pub fn says(record: &Value, words: &str) {
    assert!(record["reason"].as_str().unwrap().contains(words), "no {words:?} in {record}");
}

impl Rig {
    pub fn new(config: &str) -> Self {
        Self::with_policies(config, Vec::new())
    }

    /// Past the grace that follows a start.
    pub fn with_policies(config: &str, policies: Vec<Arc<dyn Policy>>) -> Self {
        let mut rig = Self {
            fleet: FleetDriver::new(policies.clone()),
            policies,
            now: START - 20_000,
            ..Self::default()
        };
        rig.fleet.start(rig.now);
        rig.run(20_000);
        rig.configure(config);
        rig
    }

    /// With the instances `one` and `two` of `orders`, which run the queues `a` and `b`.
    pub fn orders(config: &str) -> Self {
        let mut rig = Self::new(config);
        rig.launch("one");
        rig.launch("two");
        rig
    }

    fn absorb(&mut self, mut effects: Batch) {
        self.fleet.settle(self.now, &mut effects);
        for output in effects.outputs {
            match output {
                Output::Control(_, control) => self.controls.push(value(&control)),
                Output::Decision(decision) => self.decisions.push(value(&decision)),
                Output::Health(health) => self.health.push(value(&health)),
                Output::Rejected { error, .. } => self.rejected.push(error.to_string()),
                Output::Lag(_) | Output::Alarm(_) => {}
                other => panic!("the fleet gave {other:?}"),
            }
        }
        for (key, record) in effects.stored {
            match record {
                Some(record) => self.stored.insert(key, record),
                None => self.stored.remove(&key),
            };
        }
        self.views.extend(effects.views.into_iter().map(|one| (one.name, value(&one.view))));
        if let Some((_, probes)) = effects.watch {
            self.probed = probes.targets;
        }
    }

    /// One transaction, by way of the journal's format.
    pub fn apply(&mut self, at: Millis, events: impl IntoIterator<Item = Event>) {
        let from = Some(Position(Topic::Overrides, 0, 0));
        let mut effects = Batch::default();
        for event in events {
            self.fleet.apply(
                decode(&encode(&Entry { at, from, event })).unwrap(),
                self.now,
                &mut effects,
            );
        }
        self.absorb(effects);
    }

    pub fn configure(&mut self, config: &str) {
        let settings = Config::parse(config, &[]).unwrap().settings;
        self.apply(self.now, [Event::Configure(Box::new(settings))]);
    }

    pub fn register_at(&mut self, at: Millis, fields: Value) {
        self.apply(
            at,
            [Event::Registration(Box::new(parse_event(&about_orders(fields)).unwrap()))],
        );
    }

    pub fn register(&mut self, fields: Value) {
        self.register_at(self.now, fields);
    }

    pub fn beat_at(&mut self, at: Millis, fields: Value) {
        self.apply(at, [Event::Heartbeat(parse_event(&about_orders(fields)).unwrap())]);
    }

    pub fn beat(&mut self, fields: Value) {
        self.beat_at(self.now, fields);
    }

    /// Gives its answer, or `Null`.
    pub fn send_at(&mut self, at: Millis, order: &str) -> Value {
        let seen = self.decisions.len();
        self.apply(at, [Event::Override(Box::new(parse_event(order).unwrap()))]);
        self.decisions[seen..]
            .iter()
            .find(|one| one["command"] != "superseded")
            .cloned()
            .unwrap_or_default()
    }

    pub fn send(&mut self, order: Value) -> Value {
        self.send_at(self.now, &order.to_string())
    }

    pub fn order(&mut self, fields: Value) -> Value {
        self.send_at(self.now, &about_orders(fields))
    }

    /// Starts an instance that keeps beating.
    pub fn launch(&mut self, id: &str) {
        let beat = json!({"instance": id, "queues": [{"name": "a"}, {"name": "b"}]});
        self.beats.insert(id.into(), beat.clone());
        self.beat(beat);
    }

    /// Changes a field in the beats of one instance from now on.
    pub fn set(&mut self, id: &str, field: &str, to: Value) {
        self.beats.get_mut(id).unwrap()[field] = to;
        self.beat(self.beats[id].clone());
    }

    pub fn errors(&mut self, count: impl Serialize) {
        self.set("one", "gauges", json!({"errors": count}));
    }

    pub fn probe(&mut self, subject: Value, status: &str) {
        let result = json!({"subject": subject, "at": self.now, "status": status});
        self.apply(self.now, [Event::Probe(serde_json::from_value(result).unwrap())]);
    }

    /// Probes once a tick.
    pub fn probes(&mut self, subject: &Value, status: &str, times: usize) {
        for _ in 0..times {
            self.run(TICK);
            self.probe(subject.clone(), status);
        }
    }

    /// Time passes, and each second the poller finds `group` at the offset that `committed` gives
    /// for the time, with records waiting.
    pub fn poll(&mut self, group: &str, seconds: usize, committed: impl Fn(Millis) -> i64) {
        for _ in 0..seconds {
            self.run(1_000);
            let partitions =
                json!([{"p": 0, "s": 0, "c": committed(self.now - START), "e": 1 << 30}]);
            let topics = json!([{"topic": "t", "partitions": partitions}]);
            let sample = json!({"at": self.now, "groups": [{"group": group, "members": 1, "topics": topics}]});
            self.apply(self.now, [Event::Lag(serde_json::from_value(sample).unwrap())]);
        }
    }

    /// Time passes, with beats and progress.
    pub fn run(&mut self, ms: Millis) {
        for _ in 0..ms / TICK {
            self.now += TICK;
            let beat = |beat: &Value| parse_event(&about_orders(beat.clone())).unwrap();
            let beats: Vec<_> = self.beats.values().map(beat).map(Event::Heartbeat).collect();
            self.apply(self.now, beats.into_iter().chain([Event::Watermark]));
        }
    }

    /// Time passes, and nothing reaches the shard.
    pub fn cut_off(&mut self, ms: Millis) {
        self.now += ms;
        self.absorb(Batch::default());
    }

    pub fn restored(&self) -> FleetDriver {
        let mut fleet = FleetDriver::new(self.policies.clone());
        self.stored.iter().for_each(|(key, record)| fleet.restore(key, record).unwrap());
        fleet.start(self.now);
        fleet
    }

    /// Another owner takes over after `ms`.
    pub fn crash(&mut self, ms: Millis) {
        self.now += ms;
        self.fleet = self.restored();
        self.absorb(Batch::default());
    }

    pub fn control(&self) -> &Value {
        self.controls.last().unwrap_or(&Value::Null)
    }

    pub fn decision(&self) -> &Value {
        self.decisions.last().unwrap()
    }

    pub fn decided(&self, command: &str) -> Vec<&Value> {
        self.decisions.iter().filter(|decision| decision["command"] == command).collect()
    }

    /// Which of `a` and `b` are to stop.
    pub fn stopped(&self) -> String {
        let control = self.control();
        let stops =
            |queue: &&str| control["paused"] == true || control["queues"][queue]["paused"] == true;
        ["a", "b"].into_iter().filter(stops).collect()
    }

    /// The statuses published for one kind of thing.
    pub fn statuses(&self, kind: &str) -> Vec<&str> {
        let of_kind = self.health.iter().filter(|health| health["kind"] == kind);
        of_kind.map(|health| health["status"].as_str().unwrap()).collect()
    }

    /// Returns the state of the service `orders`.
    pub fn service(&self) -> &Service {
        self.fleet.fleet().services().get("orders").unwrap()
    }

    pub fn view(&self) -> &Value {
        &self.views["orders"]
    }
}
