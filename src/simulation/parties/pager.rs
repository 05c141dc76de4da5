//! Whoever is paged for `mail`, whose two instances never fail.
//!
//! A rule's alerts and resolutions alternate, and each has a cause in what the first instance has
//! reported. The second reports zero, so a sum without the first would resolve. A long pause alerts
//! once. Each transition of a dependency starts where the last one ended.

use serde_json::json;

use super::{Party, Plot, Scene};
use crate::events::{Decision, Health, HealthKind, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::{SKEW, STEP};

/// A rule may act on a beat that was the latest this long ago: progress is current for 3 s.
const CURRENT: Millis = 3_000 + SKEW;

const CONFIG: &str = "[fleet]
apply_within = '9s'
long_pause = '5s'
[[rule]]
name = 'bounces'
service = 'mail'
when = 'gauges.bounces.sum > 5'
hold = '0s'
action = 'alert'
";

#[derive(Default)]
pub struct Pager {
    is_troubled: bool,
    /// The first instance's beats, with whether they told of trouble.
    reports: Vec<(Millis, bool)>,
    beats_due: [Millis; 2],
    is_firing: bool,
    has_long_pause_alert: bool,
    /// What Weir last said of the dependency.
    relay: Option<String>,
}

impl Pager {
    fn beat(&mut self, index: usize, scene: &mut Scene) {
        let bounces = if index == 0 && self.is_troubled { 9 } else { 0 };
        let relay = if self.is_troubled { "overloaded" } else { "up" };
        let beat = json!({"service": "mail", "instance": format!("m{index}"), "heartbeatIntervalMs": 2_000,
            "gauges": {"bounces": bounces}, "dependencies": {"relay": relay}});
        scene.send(Topic::Heartbeats, beat.to_string());
        self.beats_due[index] = scene.now + scene.dice.within(STEP..=2_000 - STEP / 2);
        self.reports.extend((index == 0).then_some((scene.now, self.is_troubled)));
    }

    fn page(&mut self, decision: &Decision, scene: &mut Scene) {
        let fires = decision.command == "alert";
        if decision.source != "rule:bounces" {
            let is_repeat = std::mem::replace(&mut self.has_long_pause_alert, true);
            assert!(!is_repeat, "an alert has fired twice: {decision:?}");
            return;
        }
        assert_ne!(self.is_firing, fires, "an alert has fired twice, or resolved twice");
        let reports = self.reports.iter().rev();
        let newer = reports.clone().take_while(|(at, _)| *at > scene.now - CURRENT).count();
        let has_cause = reports.take(newer + 1).any(|(_, is_troubled)| *is_troubled == fires);
        assert!(has_cause, "an alert has changed without a cause: {decision:?}");
        self.is_firing = fires;
        scene.count(if fires { "alert fired" } else { "alert resolved" });
    }

    fn follow(&mut self, health: &Health) {
        let previous = self.relay.replace(health.status.to_string());
        let previous = previous.as_deref().unwrap_or("unknown");
        assert_eq!(health.previous, previous, "a transition is lost or repeated: {health:?}");
        assert_ne!(health.status, "unknown", "the instances have never stopped reporting");
    }
}

impl Party for Pager {
    fn config(&self, _: Plot) -> String {
        CONFIG.into()
    }

    fn act(&mut self, scene: &mut Scene) {
        if !scene.is_kafka_up() {
            return;
        }
        if self.reports.is_empty() {
            scene.send(Topic::Overrides, r#"{"command":"pause","service":"mail"}"#.into());
        }
        self.is_troubled ^= scene.happens(0.06);
        for index in 0..self.beats_due.len() {
            if self.beats_due[index] <= scene.now {
                self.beat(index, scene);
            }
        }
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        for output in outputs {
            match output {
                Output::Decision(decision)
                    if decision.service.as_deref() == Some("mail")
                        && ["alert", "resolve"].contains(&decision.command.as_str()) =>
                {
                    self.page(decision, scene);
                }
                Output::Health(health) if health.kind == HealthKind::Dependency => {
                    self.follow(health);
                }
                _ => {}
            }
        }
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        let relay = if self.is_troubled { "overloaded" } else { "up" };
        let is_told = self.is_firing == self.is_troubled && self.relay.as_deref() == Some(relay);
        (!is_told || !self.has_long_pause_alert).then(|| "a page is missing".into())
    }

    fn needs(&self, key: &str) -> bool {
        key.contains(r#""mail""#)
    }
}
