//! An actor of the simulation that plays the service `mail`, whose two instances never fail, and
//! checks the alerts about it.
//!
//! A rule's alerts and resolutions must alternate, and each must have a cause in what the first
//! instance has reported. The second reports zero, so a sum that missed the first would resolve the
//! alert. A long pause must alert once. Each change of a dependency's status must start from the
//! status that was last published.

use serde_json::json;

use super::{Actor, Env, Mode};
use crate::events::{Decision, Health, HealthKind, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::{MAX_SKEW, STEP};

/// A rule may act on a heartbeat that was the latest this long ago, since Weir still decides while
/// it is up to 3 s behind on an input. `MAX_SKEW` is how far its clock may be from the broker's.
const MAX_SIGNAL_AGE: Millis = 3_000 + MAX_SKEW;

const CONFIG: &str = "[fleet]
apply_within = '9s'
long_pause = '5s'
[[rule]]
name = 'bounces'
service = '*'
when = 'gauges.bounces.sum > 5'
hold = '0s'
action = 'alert'
";

#[derive(Default)]
pub struct AlertChecker {
    /// Whether the first instance's `bounces` gauge is above the rule's threshold.
    is_bouncing: bool,
    /// The times of the first instance's heartbeats, and whether each reported bounces.
    reports: Vec<(Millis, bool)>,
    next_heartbeats_at: [Millis; 2],
    is_firing: bool,
    has_long_pause_alert: bool,
    /// The status that Weir last published for the dependency `relay`.
    relay: Option<String>,
}

impl AlertChecker {
    fn send_heartbeat(&mut self, index: usize, env: &mut Env) {
        let bounces = if index == 0 && self.is_bouncing { 9 } else { 0 };
        let relay = if self.is_bouncing { "overloaded" } else { "up" };
        let heartbeat = json!({"service": "mail", "instance": format!("m{index}"), "heartbeatIntervalMs": 2_000,
            "gauges": {"bounces": bounces}, "dependencies": {"relay": relay}});
        env.send(Topic::Heartbeats, heartbeat.to_string());
        // An actor gets one turn in each `STEP`.
        self.next_heartbeats_at[index] = env.now + env.rng.within(STEP..=2_000 - STEP / 2);
        self.reports.extend((index == 0).then_some((env.now, self.is_bouncing)));
    }

    fn check_alert(&mut self, decision: &Decision, env: &mut Env) {
        let fires = decision.command == "alert";
        // The only other alert is about the pause, once that has lasted for `long_pause`.
        if decision.source != "rule:bounces" {
            let is_repeat = std::mem::replace(&mut self.has_long_pause_alert, true);
            assert!(!is_repeat, "an alert has fired twice: {decision:?}");
            return;
        }
        assert_ne!(self.is_firing, fires, "an alert has fired twice, or resolved twice");
        let reports = self.reports.iter().rev();
        let newer = reports.clone().take_while(|(at, _)| *at > env.now - MAX_SIGNAL_AGE).count();
        let has_cause = reports.take(newer + 1).any(|(_, is_bouncing)| *is_bouncing == fires);
        assert!(has_cause, "an alert has changed without a cause: {decision:?}");
        self.is_firing = fires;
        // A test can require that some seed has met each counted case.
        env.count(if fires { "alert fired" } else { "alert resolved" });
    }

    fn check_transition(&mut self, health: &Health) {
        let previous = self.relay.replace(health.status.to_string());
        let previous = previous.as_deref().unwrap_or("unknown");
        assert_eq!(health.previous, previous, "a transition is lost or repeated: {health:?}");
        assert_ne!(health.status, "unknown", "the instances have never stopped reporting");
    }
}

impl Actor for AlertChecker {
    fn config(&self, _: Mode) -> String {
        CONFIG.into()
    }

    fn act(&mut self, env: &mut Env) {
        if !env.is_kafka_up() {
            return;
        }
        if self.reports.is_empty() {
            env.send(Topic::Overrides, r#"{"command":"pause","service":"mail"}"#.into());
        }
        self.is_bouncing ^= env.sometimes(0.06);
        for index in 0..self.next_heartbeats_at.len() {
            if self.next_heartbeats_at[index] <= env.now {
                self.send_heartbeat(index, env);
            }
        }
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for output in outputs {
            match output {
                Output::Decision(decision)
                    if decision.service.as_deref() == Some("mail")
                        && decision.source.rule().is_none_or(|rule| rule.as_str() == "bounces")
                        && ["alert", "resolve"].contains(&decision.command.as_str()) =>
                {
                    self.check_alert(decision, env);
                }
                Output::Health(health) if health.kind == HealthKind::Dependency => {
                    self.check_transition(health);
                }
                _ => {}
            }
        }
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        let relay = if self.is_bouncing { "overloaded" } else { "up" };
        let is_published =
            self.is_firing == self.is_bouncing && self.relay.as_deref() == Some(relay);
        (!is_published || !self.has_long_pause_alert).then(|| "an alert is missing".into())
    }

    /// The service stays paused, so its keys may remain in Weir's stored state when the run ends.
    fn may_keep(&self, key: &str) -> bool {
        key.contains(r#""mail""#)
    }
}
