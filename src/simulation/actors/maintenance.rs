//! An actor of the simulation that plays seven services, `store-0` and so on, whose instances never
//! fail, and the team that changes their configuration.
//!
//! A schedule pauses `store-0` for the first 20 s of each minute. Its pauses and resumes must
//! alternate, each at its time. The team also adds a rule that would pause all the other services.
//! That rule must raise one alert, and pause nothing until the team has sent `confirm-rule`.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Actor, Env, Mode, controls, decisions};
use crate::config::Config;
use crate::domain::machine::encode;
use crate::events::{Millis, ServiceName, Topic};
use crate::runtime::batch::Output;
use crate::simulation::env::Phase;
use crate::simulation::{MAX_SKEW, STEP};

const SERVICES: usize = 7;
const WINDOW: Millis = 20_000;
const SCHEDULE: &str = "[[schedule]]
name = 'vacuum'
cron = '* * * * *'
for = '20s'
service = 'store-0'
action = 'pause'
";
const RULE: &str = "[[rule]]
name = 'wide'
service = 'store-*'
except = 'store-0'
when = 'alive'
action = 'pause'
";

#[derive(Default)]
pub struct Maintenance {
    next_heartbeats_at: Millis,
    /// The services that Weir has reported as up.
    seen: BTreeSet<ServiceName>,
    is_in_window: bool,
    has_added_rule: bool,
    /// The `alert` and the `resolve` of the rule that waits, as far as they have come.
    alerts: Vec<String>,
    has_confirmed: bool,
    paused_by_rule: BTreeSet<ServiceName>,
}

/// Returns whether the window is open at each end of the span that Weir's clock can show.
fn windows_around(now: Millis) -> [bool; 2] {
    [now - MAX_SKEW - STEP, now + MAX_SKEW].map(|time| time % 60_000 < WINDOW)
}

impl Actor for Maintenance {
    fn config(&self, _: Mode) -> String {
        SCHEDULE.into()
    }

    fn act(&mut self, env: &mut Env) {
        if !env.is_kafka_up() {
            return;
        }
        if self.next_heartbeats_at <= env.now {
            self.next_heartbeats_at = env.now + 2_000 - STEP / 2;
            for number in 0..SERVICES {
                let heartbeat = json!({"service": format!("store-{number}"), "instance": "one",
                    "heartbeatIntervalMs": 2_000});
                env.send(Topic::Heartbeats, heartbeat.to_string());
            }
        }
        let is_time = env.phase == Phase::Recovery || env.sometimes(0.1);
        if is_time && !self.has_added_rule && self.seen.len() == SERVICES {
            self.has_added_rule = true;
            let config = Config::parse(&format!("{SCHEDULE}{RULE}"), &[]).expect("it is valid");
            let record = String::from_utf8(encode(&config.settings)).expect("JSON is text");
            env.send(Topic::Config, record);
        } else if is_time && !self.has_confirmed && !self.alerts.is_empty() {
            self.has_confirmed = true;
            env.send(Topic::Overrides, r#"{"command":"confirm-rule","rule":"wide"}"#.into());
        }
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for decision in decisions(outputs, "schedule:vacuum") {
            let pauses = decision.command == "pause";
            assert_ne!(self.is_in_window, pauses, "a window has opened or closed twice");
            assert!(windows_around(env.now).contains(&pauses), "not at its time: {decision:?}");
            self.is_in_window = pauses;
            env.count(if pauses { "window opened" } else { "window closed" });
        }
        for control in controls(outputs).filter(|it| it.paused && it.service.as_str() != "store-0")
        {
            assert!(self.has_confirmed, "a pause without confirmation: {control:?}");
            self.paused_by_rule.insert(control.service.clone());
            env.count("rule confirmed");
        }
        for output in outputs {
            match output {
                Output::Health(health) => self.seen.extend(health.service.clone()),
                Output::Decision(it) if it.service.is_none() && it.source == "rule:wide" => {
                    self.alerts.push(it.command.to_string());
                    let expected = &["alert", "resolve"][..=usize::from(self.has_confirmed)];
                    assert_eq!(self.alerts, expected, "the wait has begun or ended twice");
                }
                _ => {}
            }
        }
    }

    fn outstanding(&self, env: &Env) -> Option<String> {
        if !windows_around(env.now).contains(&self.is_in_window) {
            return Some("the schedule is not followed".into());
        }
        (self.paused_by_rule.len() < SERVICES - 1).then(|| "the rule has not paused all".into())
    }

    /// The services stay paused, so their keys may remain in Weir's stored state when the run ends.
    fn may_keep(&self, key: &str) -> bool {
        key.contains(r#""store-"#)
    }
}
