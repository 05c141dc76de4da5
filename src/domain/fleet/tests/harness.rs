//! The harness for testing the *fleet*, the state machine for all services. It has a manual clock,
//! instances that send heartbeats, and a compacted *state topic* to restore from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
pub use serde_json::{Value, json};

use crate::config::Config;
use crate::domain::connect::ConnectJob;
use crate::domain::delivery::NotificationAlarm;
use crate::domain::fleet::Service;
use crate::domain::fleet::policy::Policy;
use crate::domain::input_watermark::InputWatermark;
use crate::domain::journal::{Entry, Event};
use crate::domain::limits::LimitReport;
use crate::domain::machine::{Position, StateChange, decode, encode};
use crate::domain::moves::MoveJob;
use crate::domain::probe::ProbeTarget;
use crate::events::{Millis, Topic, parse_event};
use crate::runtime::batch::{Batch, ObserverTargets, Output};
use crate::runtime::drivers::fleet::FleetDriver;
use crate::runtime::shard::ShardDriver;

pub const START: Millis = 1_766_620_800_000;
/// The time between two ticks, the inputs that tell the fleet that time has passed.
pub const TICK: Millis = 500;
/// The number of partitions of the heartbeats and of the registrations.
const PARTITIONS: i32 = 3;

/// A rule that pauses queue `a` of `orders` while the service's gauge `errors` is above 5.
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
pub struct TestFleet {
    pub driver: FleetDriver,
    policies: Vec<Arc<dyn Policy>>,
    pub now: Millis,
    /// The compacted state topic: the last value of each key.
    pub stored: BTreeMap<String, Vec<u8>>,
    /// Every control record, with `Null` for a tombstone.
    pub controls: Vec<Value>,
    pub decisions: Vec<Value>,
    /// The events for `weir.health`, such as a change in an instance's status.
    pub health: Vec<Value>,
    pub rejected: Vec<String>,
    pub notifications: Vec<NotificationAlarm>,
    pub views: BTreeMap<String, Value>,
    pub probe_targets: Vec<ProbeTarget>,
    /// The steps of skips and seeks that have been handed out.
    pub move_jobs: Vec<MoveJob>,
    /// The calls to Kafka Connect that have been handed out.
    pub connect_jobs: Vec<ConnectJob>,
    /// The reports that a tenant has reached a limit, from which limit alerts are raised.
    pub limit_reports: Vec<LimitReport>,
    /// What the state machines that retry dead letters were last told about the services.
    pub conditions: Value,
    /// The heartbeat that each running instance sends at each tick, by the instance's id. Its field
    /// `partition` chooses another partition than 0, and `keyless` sends it without a key.
    pub heartbeats: BTreeMap<String, Value>,
    /// The partitions that cannot be read, each with its watermark: the time up to which it has
    /// been read.
    pub stuck: BTreeMap<(Topic, i32), Option<Millis>>,
}

fn to_value(of: &impl Serialize) -> Value {
    serde_json::to_value(of).unwrap()
}

/// Returns the fields as JSON text, with the service `orders` unless they name another.
fn about_orders(mut fields: Value) -> String {
    fields.as_object_mut().unwrap().entry("service").or_insert(json!("orders"));
    fields.to_string()
}

/// Asserts that `actual` has every field of `expected`. A `null` also matches an absent field.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    fn covers(actual: &Value, expected: &Value) -> bool {
        match expected {
            Value::Object(fields) => fields.iter().all(|(key, field)| covers(&actual[key], field)),
            _ => actual == expected,
        }
    }
    assert!(covers(actual, &expected), "expected {expected}\n  within {actual}");
}

/// Asserts that a record's `reason` contains these words.
#[track_caller]
pub fn assert_reason(record: &Value, words: &str) {
    assert!(record["reason"].as_str().unwrap().contains(words), "no {words:?} in {record}");
}

impl TestFleet {
    pub fn new(config: &str) -> Self {
        Self::with_policies(config, Vec::new())
    }

    /// Returns a fleet that has run for longer than `fleet.grace`, which extends the heartbeat
    /// deadlines after a start.
    pub fn with_policies(config: &str, policies: Vec<Arc<dyn Policy>>) -> Self {
        let mut fleet = Self {
            driver: FleetDriver::new(policies.clone()),
            policies,
            now: START - 20_000,
            ..Self::default()
        };
        fleet.driver.start(fleet.now);
        fleet.run(20_000);
        fleet.configure(config);
        fleet
    }

    /// Returns a fleet with the service `orders`, whose instances `one` and `two` run the queues
    /// `a` and `b`. `config` is the text of the config file, which may be empty.
    pub fn orders(config: &str) -> Self {
        let mut fleet = Self::new(config);
        fleet.start_instance("one");
        fleet.start_instance("two");
        fleet
    }

    /// Ends a batch of inputs as a node does, and records its outputs, its state changes and what
    /// the API would show.
    fn commit(&mut self, mut effects: Batch) {
        self.driver.tick(self.now, &mut effects);
        for output in effects.outputs {
            match output {
                Output::Control { control, .. } => self.controls.push(to_value(&control)),
                Output::Decision(decision) => self.decisions.push(to_value(&decision)),
                Output::Health(health) => self.health.push(to_value(&health)),
                Output::Rejected { error, .. } => self.rejected.push(error.to_string()),
                Output::Notification(own) => self.notifications.push(*own),
                Output::Lag(_) => {}
                other => panic!("the fleet gave {other:?}"),
            }
        }
        self.move_jobs.extend(effects.move_jobs);
        self.connect_jobs.extend(effects.connect_jobs);
        for message in effects.messages {
            match message.entry.event {
                Event::Limit(report) => self.limit_reports.push(*report),
                Event::Conditions(conditions) => self.conditions = to_value(&conditions),
                _ => {}
            }
        }
        for StateChange { key, value: record } in effects.state_changes {
            match record {
                Some(record) => self.stored.insert(key, record),
                None => self.stored.remove(&key),
            };
        }
        self.views
            .extend(effects.views.into_iter().map(|change| (change.name, to_value(&change.view))));
        if let Some(ObserverTargets { probes, .. }) = effects.targets {
            self.probe_targets = probes.targets;
        }
    }

    /// Applies events in one transaction, after a round trip through their stored format.
    pub fn apply(&mut self, at: Millis, events: impl IntoIterator<Item = Event>) {
        self.apply_from(at, events.into_iter().map(|event| (0, event)));
    }

    /// Applies events, each with the partition that it was read from.
    fn apply_from(&mut self, at: Millis, events: impl IntoIterator<Item = (i32, Event)>) {
        let mut effects = Batch::default();
        for (partition, event) in events {
            let is_heartbeat = matches!(event, Event::Heartbeat(_) | Event::KeylessHeartbeat(_));
            let topic = if is_heartbeat { Topic::Heartbeats } else { Topic::Overrides };
            let from = Some(Position(topic, partition, 0));
            self.driver.apply(
                decode(&encode(&Entry { at, from, event })).unwrap(),
                self.now,
                &mut effects,
            );
        }
        self.commit(effects);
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

    pub fn heartbeat_at(&mut self, at: Millis, fields: Value) {
        self.apply_from(at, self.read_heartbeat(&fields));
    }

    /// Returns a heartbeat's partition and event, unless that partition is stuck.
    fn read_heartbeat(&self, fields: &Value) -> Option<(i32, Event)> {
        let partition = fields["partition"].as_i64().unwrap_or(0) as i32;
        let event =
            if fields["keyless"] == true { Event::KeylessHeartbeat } else { Event::Heartbeat };
        let event = event(parse_event(&about_orders(fields.clone())).unwrap());
        (!self.stuck.contains_key(&(Topic::Heartbeats, partition))).then_some((partition, event))
    }

    /// Stops a partition from being read, from now on.
    pub fn stick(&mut self, topic: Topic, partition: i32) {
        self.stuck.insert((topic, partition), Some(self.now));
    }

    fn watermark(&self, topic: Topic) -> Event {
        let count = if topic == Topic::Overrides { 1 } else { PARTITIONS };
        let mut input = InputWatermark::uniform(topic, count, self.now);
        for read in &mut input.partitions {
            if let Some(time) = self.stuck.get(&(topic, read.partition)) {
                (read.time, read.is_stuck) = (*time, true);
            }
        }
        Event::InputWatermark(Box::new(input))
    }

    pub fn heartbeat(&mut self, fields: Value) {
        self.heartbeat_at(self.now, fields);
    }

    /// Sends an override without filling in a service. `at` is its append time on the broker.
    /// Returns the decision that answers it, or `Null`.
    pub fn send_raw_at(&mut self, at: Millis, request: &str) -> Value {
        let seen = self.decisions.len();
        self.apply(at, [Event::Override(Box::new(parse_event(request).unwrap()))]);
        // A `superseded` decision is about an earlier command that this override has undone.
        self.decisions[seen..]
            .iter()
            .find(|decision| decision["command"] != "superseded")
            .cloned()
            .unwrap_or_default()
    }

    pub fn send_raw(&mut self, request: Value) -> Value {
        self.send_raw_at(self.now, &request.to_string())
    }

    /// Sends an override, which is for `orders` unless it names another service.
    pub fn send_override(&mut self, fields: Value) -> Value {
        self.send_raw_at(self.now, &about_orders(fields))
    }

    /// Starts an instance that keeps sending heartbeats.
    pub fn start_instance(&mut self, id: &str) {
        let beat = json!({"instance": id, "queues": [{"name": "a"}, {"name": "b"}]});
        self.heartbeats.insert(id.into(), beat.clone());
        self.heartbeat(beat);
    }

    /// Changes a field in one instance's heartbeats, and sends the first of them.
    pub fn set_field(&mut self, id: &str, field: &str, to: Value) {
        self.heartbeats.get_mut(id).unwrap()[field] = to;
        self.heartbeat(self.heartbeats[id].clone());
    }

    /// Sets the gauge `errors` of the instance `one`. `()` or `None` leaves the gauge without data.
    pub fn set_errors(&mut self, count: impl Serialize) {
        self.set_field("one", "gauges", json!({"errors": count}));
    }

    pub fn probe(&mut self, subject: Value, status: &str) {
        let result = json!({"subject": subject, "at": self.now, "status": status});
        self.apply(self.now, [Event::Probe(serde_json::from_value(result).unwrap())]);
    }

    /// Reports the same probe result once in each tick.
    pub fn probe_repeatedly(&mut self, subject: &Value, status: &str, times: usize) {
        for _ in 0..times {
            self.run(TICK);
            self.probe(subject.clone(), status);
        }
    }

    /// Lets time pass with one lag sample a second. The group has a backlog, and `committed` gives
    /// its offset for the time since `START`.
    pub fn poll_lag(&mut self, group: &str, seconds: usize, committed: impl Fn(Millis) -> i64) {
        for _ in 0..seconds {
            self.run(1_000);
            // The keys are the partition, and its start, committed and end offsets.
            let partitions =
                json!([{"p": 0, "s": 0, "c": committed(self.now - START), "e": 1 << 30}]);
            let topics = json!([{"topic": "t", "partitions": partitions}]);
            let sample = json!({"at": self.now, "groups": [{"group": group, "members": 1, "topics": topics}]});
            self.apply(self.now, [Event::Lag(serde_json::from_value(sample).unwrap())]);
        }
    }

    /// Lets time pass, with heartbeats, watermarks and ticks.
    pub fn run(&mut self, ms: Millis) {
        for _ in 0..ms / TICK {
            self.now += TICK;
            let beats = self.heartbeats.values().filter_map(|beat| self.read_heartbeat(beat));
            let inputs = [Topic::Overrides, Topic::Registrations, Topic::Heartbeats];
            let rest = inputs.map(|topic| self.watermark(topic)).into_iter().chain([Event::Tick]);
            let events: Vec<_> = beats.chain(rest.map(|event| (0, event))).collect();
            self.apply_from(self.now, events);
        }
    }

    /// Lets time pass while no input reaches the fleet.
    pub fn advance_without_input(&mut self, ms: Millis) {
        self.now += ms;
        self.commit(Batch::default());
    }

    pub fn restored(&self) -> FleetDriver {
        let mut driver = FleetDriver::new(self.policies.clone());
        self.stored.iter().for_each(|(key, record)| driver.restore(key, Some(record)).unwrap());
        driver.start(self.now);
        driver
    }

    /// Lets `ms` pass, and then restores the fleet from its stored state, as another node would.
    pub fn take_over(&mut self, ms: Millis) {
        self.now += ms;
        self.driver = self.restored();
        // A node that has just taken over knows no time up to which a stuck partition has been
        // read.
        self.stuck.values_mut().for_each(|time| *time = None);
        self.commit(Batch::default());
    }

    /// Returns the last control record, or `Null` if there is none.
    pub fn control(&self) -> &Value {
        self.controls.last().unwrap_or(&Value::Null)
    }

    /// Returns the last decision.
    pub fn decision(&self) -> &Value {
        self.decisions.last().unwrap()
    }

    pub fn decisions_of(&self, command: &str) -> Vec<&Value> {
        self.decisions.iter().filter(|decision| decision["command"] == command).collect()
    }

    /// Returns which of the queues `a` and `b` are paused, as in `"ab"`.
    pub fn paused_queues(&self) -> String {
        let control = self.control();
        let stops =
            |queue: &&str| control["paused"] == true || control["queues"][queue]["paused"] == true;
        ["a", "b"].into_iter().filter(stops).collect()
    }

    /// Returns the statuses that were published in health events of one kind.
    pub fn statuses(&self, kind: &str) -> Vec<&str> {
        let of_kind = self.health.iter().filter(|health| health["kind"] == kind);
        of_kind.map(|health| health["status"].as_str().unwrap()).collect()
    }

    /// Returns the state of the service `orders`.
    pub fn service(&self) -> &Service {
        self.driver.fleet().services().get("orders").unwrap()
    }

    /// Returns the API's view of the service `orders`.
    pub fn view(&self) -> &Value {
        &self.views["orders"]
    }
}
