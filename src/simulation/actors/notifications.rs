//! Two actors of the simulation for notifications, which tell a receiver that alerts have started,
//! still fire, or have ended. One checks what Weir sends, and the other how it is delivered.

use std::collections::{BTreeMap, BTreeSet};

use super::{Actor, Env, Mode, refusal};
use crate::domain::alarms::BundleRecord;
use crate::domain::delivery::{
    AlarmSettings, Audience, Call, CallResult, Job, NotificationAlarm, NotificationKind,
};
use crate::events::Millis;
use crate::runtime::batch::Output;
use crate::simulation::SHARDS;
use crate::simulation::faults::Fault;

const RECEIVER: &str =
    "[[alarms.receiver]]\nname = 'am'\ntopic = 'am'\nformat = 'alertmanager'\ntimeout = '2s'\n";
const RULES: [&str; 2] = ["notified-1", "notified-2"];

/// Has two rules with one condition, over the service that `AlertChecker` plays. Their alerts must
/// share every notification, a start and an end must alternate, and the last must be the truth.
#[derive(Default)]
pub struct NotificationChecker {
    is_firing: bool,
    /// The id of the alerts whose start was sent, until their end is.
    incident: Option<String>,
}

impl Actor for NotificationChecker {
    fn config(&self, _: Mode) -> String {
        let keys = "service = 'mail'\nwhen = 'gauges.bounces.sum > 5'\nhold = '0s'\n\
                    action = 'alert'\nnotify = ['am']";
        RULES.map(|name| format!("[[rule]]\nname = '{name}'\n{keys}\n")).concat() + RECEIVER
    }

    fn act(&mut self, _: &mut Env) {}

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for output in outputs {
            let sent = match output {
                Output::Notification(own) => &own.notification,
                Output::Decision(decision) if decision.source == "rule:notified-1" => {
                    self.is_firing = decision.command == "alert";
                    continue;
                }
                _ => continue,
            };
            assert!(sent.alerts.iter().map(|it| &*it.name).eq(RULES), "not grouped: {sent:?}");
            let own = Some(sent.incident().to_owned());
            let (before, after, event) = match sent.kind {
                NotificationKind::Start => (None, own, "start notified"),
                NotificationKind::Repeat => (own.clone(), own, "repeat notified"),
                NotificationKind::End { .. } => (own, None, "end notified"),
            };
            assert_eq!(self.incident, before, "a notification is out of turn: {sent:?}");
            self.incident = after;
            env.count(event);
        }
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        (self.is_firing != self.incident.is_some()).then(|| "a notification is missing".into())
    }
}

/// Hands notifications to the alarm shard, as the fleet would, and plays their receiver. That must
/// first take each start and end in the order in which they were made.
#[derive(Default)]
pub struct NotificationReceiver {
    /// The starts and ends, by their message id, each with its position among them.
    made: BTreeMap<String, usize>,
    taken: BTreeSet<usize>,
    down_until: Millis,
}

impl Actor for NotificationReceiver {
    fn config(&self, _: Mode) -> String {
        RECEIVER.into()
    }

    fn act(&mut self, env: &mut Env) {
        self.down_until = env.fault_end(Fault::TargetDown, self.down_until);
        let (position, is_open) = (self.made.len(), self.made.len() % 2 == 1);
        let kind = match is_open {
            _ if !env.is_kafka_up() => return,
            true if env.sometimes(0.1) => NotificationKind::Repeat,
            true => NotificationKind::End { remaining: 0 },
            false if env.sometimes(0.05) => NotificationKind::Start,
            false => return,
        };
        let audience = Audience::Receiver("am".parse().unwrap());
        let own = NotificationAlarm::example(kind, audience, &(position / 2).to_string(), env.now);
        if kind != NotificationKind::Repeat {
            self.made.insert(own.alarm.message_id.to_string(), position);
        }
        let bundle = BundleRecord::of_notification(own, &AlarmSettings::default(), SHARDS);
        env.kafka.payloads.push((bundle.key, Some(bundle.value)));
    }

    fn check(&mut self, _: &[Output], _: &mut Env) {}

    fn answer(&mut self, job: &Job, env: &mut Env) -> Option<CallResult> {
        let Call::Alarm { notice, notification: Some(_), .. } = &job.call else { return None };
        if env.is_ongoing(self.down_until) {
            return Some(refusal(503));
        }
        if let Some(position) = self.made.get(notice.message_id.as_str()) {
            assert!(*position <= self.taken.len(), "{notice:?} has overtaken an earlier one");
            self.taken.insert(*position);
            env.count("notification taken");
        }
        Some(CallResult::success())
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        (self.taken.len() < self.made.len()).then(|| "a notification is not delivered".into())
    }
}
