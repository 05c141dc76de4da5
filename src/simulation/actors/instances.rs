//! An actor of the simulation that plays the instances of the service `orders`. The first never
//! fails; the others die, stop and start again.
//!
//! It checks that no instance is declared down unless it had died. The first may report a gauge,
//! and a rule must act only when that gauge gives it cause. The others report zero, so a sum that
//! missed the first would release the rule.
//!
//! Weir's *control record* gives a queue a *total* of consumers, and each instance its *share* of
//! that. An instance that the record does not list must run nothing under a total of 0.

use super::{Actor, Env, Mode, check_down_events, controls, decisions, retention};
use crate::events::{Control, Health, HealthKind, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::faults::Flaw;
use crate::simulation::{MAX_SKEW, STEP};

const HEARTBEAT_INTERVAL: Millis = 2_000;
/// The consumers that an instance runs when the control record gives it no share.
const DEFAULT_CONSUMERS: u32 = 2;
/// A rule may act on a heartbeat that was the latest this long ago, since Weir still decides while
/// it is up to 3 s behind on an input, and its clock may be `MAX_SKEW` off the broker's.
const MAX_SIGNAL_AGE: Millis = 3_000 + MAX_SKEW;
/// The longest that a client takes to come back after a long outage. Without `fleet.grace`, Weir
/// would by then declare it down for three missed heartbeats.
const MAX_RECONNECT_TIME: Millis = 5_000;

const RULE: &str = "[[rule]]
name = 'errors'
service = '*'
queue = ['a', 'absent']
when = 'gauges.errors.sum > 5'
for = '1s'
hold = '2s'
action = 'pause'
";

pub struct Instances {
    instances: Vec<Instance>,
    has_rule: bool,
    has_errors: bool,
    /// The times of the first instance's heartbeats, and whether each reported errors.
    gauge: Vec<(Millis, bool)>,
    is_firing: bool,
    control: Option<Control>,
    /// How long Kafka has been down.
    outage: Millis,
}

#[derive(Default)]
struct Instance {
    name: String,
    is_running: bool,
    last_heartbeat_at: Millis,
    next_heartbeat_at: Millis,
    /// For each death, the last heartbeat before it and the first after it.
    deaths: Vec<(Millis, Option<Millis>)>,
    /// The status that Weir last published for the instance.
    status: String,
}

impl Instances {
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
            last + 3 * HEARTBEAT_INTERVAL < health.at && next.is_none_or(|next| next > health.at)
        })
    }

    fn check_rule(&mut self, fires: bool, env: &mut Env) {
        assert_ne!(self.is_firing, fires, "the rule has done the same thing twice");
        // `doubt` is how far Weir may rightly be wrong about when a record was appended.
        let oldest = env.now - MAX_SIGNAL_AGE - env.clocks.doubt();
        let newer = self.gauge.iter().rev().take_while(|(at, _)| *at > oldest).count();
        let has_cause = self.gauge.iter().rev().take(newer + 1).any(|(_, high)| *high == fires);
        assert!(has_cause, "the rule has acted without a cause");
        self.is_firing = fires;
        env.count(if fires { "rule fired" } else { "rule released" });
    }

    /// Checks what each running instance makes of a total that does not list it.
    fn check_unlisted(&self, env: &mut Env) {
        for queue in self.control.iter().flat_map(|control| control.queues.values()) {
            let Some(total) = queue.consumers else { continue };
            // `unlisted` is the share of an instance that the record does not list. The flaw drops
            // it on purpose, to prove that this check can fail.
            let unlisted = queue.unlisted.filter(|_| env.flaw != Some(Flaw::NoUnlistedShare));
            let runs = unlisted.unwrap_or(DEFAULT_CONSUMERS);
            for name in self.running().filter(|name| !queue.instances.contains_key(*name)) {
                if total == 0 {
                    assert_eq!(runs, 0, "{name} consumes under a total of 0: {queue:?}");
                    env.count("unlisted under a total of 0");
                } else {
                    assert!(runs > 0, "{name} runs nothing under {queue:?}");
                }
            }
        }
    }

    /// Describes a queue whose shares do not add up to its total, or are not those of the running
    /// instances.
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
    fn start(&mut self, env: &mut Env) {
        (self.is_running, self.next_heartbeat_at) = (true, 0);
        let registration = format!(
            r#"{{"service":"orders","instance":"{}","heartbeatIntervalMs":{HEARTBEAT_INTERVAL},
                "capabilities":["throttle"],"queues":[{{"name":"a"}},{{"name":"b"}}]}}"#,
            self.name
        );
        env.send(Topic::Registrations, registration);
    }

    fn send_heartbeat(&mut self, status: &str, generation: u64, errors: u32, env: &mut Env) {
        let heartbeat = format!(
            r#"{{"service":"orders","instance":"{}","status":"{status}","generation":{generation},
                "dependencies":{{"gateway":"up"}},"gauges":{{"errors":{errors}}}}}"#,
            self.name
        );
        env.send(Topic::Heartbeats, heartbeat);
        (self.last_heartbeat_at, self.next_heartbeat_at) =
            (env.now, env.now + HEARTBEAT_INTERVAL - STEP / 2);
        if let Some((_, next @ None)) = self.deaths.last_mut() {
            *next = Some(env.now);
        }
    }
}

impl Actor for Instances {
    fn config(&self, mode: Mode) -> String {
        let rule = if self.has_rule { RULE } else { "" };
        format!(
            "[fleet]\ngrace = '3s'\nsettle = '2s'\nexpire_after = '{}'\n{rule}",
            retention(mode)
        )
    }

    fn act(&mut self, env: &mut Env) {
        if !env.is_kafka_up() {
            self.outage += STEP;
            return;
        }
        let was_long = std::mem::take(&mut self.outage) > MAX_SIGNAL_AGE;
        let generation = self.control.as_ref().map_or(0, |control| control.generation);
        self.has_errors ^= self.has_rule && env.sometimes(0.06);
        for (index, instance) in self.instances.iter_mut().enumerate() {
            if was_long {
                instance.next_heartbeat_at = env.now + env.rng.within(0..=MAX_RECONNECT_TIME);
            }
            if !instance.is_running && (instance.last_heartbeat_at == 0 || env.sometimes(0.05)) {
                instance.start(env);
            } else if instance.is_running && index > 0 && env.sometimes(0.03) {
                instance.is_running = false;
                if env.rng.chance(0.3) {
                    instance.send_heartbeat("stopping", generation, 0, env);
                } else {
                    instance.deaths.push((instance.last_heartbeat_at, None));
                }
            }
            if instance.is_running && instance.next_heartbeat_at <= env.now {
                let is_high = index == 0 && self.has_errors;
                instance.send_heartbeat("up", generation, if is_high { 9 } else { 0 }, env);
                self.gauge.extend((index == 0).then_some((env.now, is_high)));
            }
        }
        self.check_unlisted(env);
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        // After a change of leader that Weir has not seen, it may misdate an instance's last
        // heartbeat, which can then lose against an older message from another partition.
        let is_doubtful = |health: &Health| {
            env.clocks.has_unseen_change && health.instance.as_deref() != Some("i0")
        };
        check_down_events(outputs, |health| self.had_died(health) || is_doubtful(health));
        for output in outputs {
            let Output::Health(health @ Health { kind: HealthKind::Instance, .. }) = output else {
                continue;
            };
            let is_subject = |it: &&mut Instance| health.instance.as_deref() == Some(&it.name);
            let instance =
                self.instances.iter_mut().find(is_subject).expect("it has sent something");
            let previous = match instance.status.as_str() {
                "" | "left" | "expired" => "unknown",
                status => status,
            };
            assert_eq!(health.previous, previous, "a transition is lost or repeated: {health:?}");
            instance.status = health.status.to_string();
            env.count(format_args!("instance {}", health.status));
        }
        // When the shares of a paused queue move, that decision has the source of the pause.
        for decision in decisions(outputs, "rule:errors")
            .filter(|it| it.command != "scale" && it.command != "throttle")
        {
            self.check_rule(decision.command == "pause", env);
        }
        self.control = controls(outputs).last().cloned().or(self.control.take());
        let queue = self.control.as_ref().and_then(|control| control.queues.get("a"));
        let is_paused = queue.is_some_and(|queue| queue.paused);
        let is_by_rule = queue.is_some_and(|queue| queue.source == "rule:errors");
        assert!(if self.is_firing { is_paused } else { !is_by_rule }, "the rule and {queue:?}");
    }

    /// Describes one thing that Weir has yet to do, if there is any.
    fn outstanding(&self, _: &Env) -> Option<String> {
        let is_wrong = |it: &&Instance| match it.status.as_str() {
            "up" => !it.is_running,
            "left" | "expired" => it.is_running,
            _ => true,
        };
        let wrong = self.instances.iter().find(is_wrong);
        let is_reported = self.gauge.last().is_some_and(|(_, high)| *high == self.has_errors);
        let is_late = !is_reported || self.is_firing != self.has_errors;
        wrong
            .map(|it| format!("{} is said to be {}", it.name, it.status))
            .or(is_late.then(|| "the rule does not follow its gauge".into()))
            .or(self.misplaced_shares())
    }

    /// Returns whether this key may stay in Weir's stored state after all work has ended.
    fn may_keep(&self, key: &str) -> bool {
        key == r#"{"service":"orders"}"#
            || self.running().any(|name| key == format!(r#"{{"instance":["orders","{name}"]}}"#))
    }
}
