//! An actor of the simulation that plays the fire panels, which raise and resend alarms, and the
//! receivers to which Weir delivers them.
//!
//! It checks that each alarm is reported as dispatched once, only when its receivers have it, and
//! always under one id. An alarm may be escalated to a further receiver at most once, and not
//! before its deadline.

use std::collections::{BTreeMap, BTreeSet};

use super::{Actor, Env, Mode, refusal, retention};
use crate::domain::alarms::ALARM_INPUTS;
use crate::domain::delivery::{Call, CallResult, Job};
use crate::events::{Ending, Millis, Outcome};
use crate::runtime::batch::Output;
use crate::simulation::MAX_SKEW;
use crate::simulation::faults::Fault;

/// The time from an alarm's arrival to its deadline.
const TTL: Millis = 4_000;
/// A panel resends an alarm for this long, which is within the time for which Weir remembers its
/// id.
const RESEND_PERIOD: Millis = 6_000;
/// Weir's room for alarms is so small that alarms often wait in Kafka. None may be abandoned for
/// that.
const MAX_ALARMS: usize = 4;
/// Alarms are escalated to `guard`.
const RECEIVERS: [&str; 3] = ["a", "b", "guard"];

#[derive(Default)]
pub struct AlarmPanels {
    alarms: BTreeMap<String, Alarm>,
    /// For each of `RECEIVERS`, the time until which it answers 503.
    down_until: [Millis; 3],
}

#[derive(Debug, Default)]
struct Alarm {
    /// `fire` fails over from a to b, `flood` goes to both, and `other` has no route, so it is
    /// escalated at once.
    group: &'static str,
    sent_at: Millis,
    /// The id under which the receivers get the alarm.
    alarm_id: Option<String>,
    taken_by: BTreeSet<String>,
    is_escalated: bool,
    has_ended: bool,
}

fn send(id: &str, group: &str, env: &mut Env) {
    let alarm = format!(
        r#"{{"messageId":"{id}","signalCode":"FA","senderId":"p","destinationGroup":"{group}"}}"#
    );
    let topic = env.rng.pick(&ALARM_INPUTS);
    env.send(topic, alarm);
}

impl Alarm {
    fn check_outcome(&mut self, outcome: &Outcome, now: Millis) {
        assert!(!self.has_ended, "a second outcome: {outcome:?}");
        let has = |receiver| self.taken_by.contains(receiver);
        // Weir's clock may be ahead of the broker's by up to `MAX_SKEW`.
        let has_cause = match (outcome.outcome, self.group) {
            (Ending::Escalated, group) => {
                !self.is_escalated && (group == "other" || self.sent_at + TTL <= now + MAX_SKEW)
            }
            (Ending::Dispatched, _) if self.is_escalated && has("guard") => true,
            (Ending::Dispatched, "fire") => has("a") || has("b"),
            (Ending::Dispatched, "flood") => has("a") && has("b"),
            _ => false,
        };
        assert!(has_cause, "{self:?} gives no cause for {outcome:?}");
        self.is_escalated |= outcome.outcome == Ending::Escalated;
        self.has_ended = outcome.is_final;
    }
}

impl Actor for AlarmPanels {
    fn config(&self, mode: Mode) -> String {
        // `remember` is how long Weir keeps the id of an alarm, to recognize it if it is resent.
        let receivers = RECEIVERS.map(|name| {
            format!("[[alarms.receiver]]\nname = '{name}'\ntopic = '{name}'\ntimeout = '2s'\n")
        });
        format!(
            "[alarms]\nttl = '{TTL}ms'\nremember = '{}'\nescalate_to = ['guard']\n\
             max_alarms = {MAX_ALARMS}\n{}\
             [[alarms.group]]\nname = 'fire'\nreceivers = ['a', 'b']\n\
             [[alarms.group]]\nname = 'flood'\nreceivers = ['a', 'b']\nmode = 'all'\n",
            retention(mode),
            receivers.concat()
        )
    }

    fn act(&mut self, env: &mut Env) {
        self.down_until = self.down_until.map(|until| env.fault_end(Fault::TargetDown, until));
        for (id, alarm) in &self.alarms {
            if env.now - alarm.sent_at < RESEND_PERIOD && env.sometimes(0.08) {
                send(id, alarm.group, env);
            }
        }
        if env.sometimes(0.2) {
            let id = format!("m{}", self.alarms.len());
            let group = env.rng.pick(&["fire", "fire", "flood", "flood", "other"]);
            send(&id, group, env);
            self.alarms.insert(id, Alarm { group, sent_at: env.now, ..Alarm::default() });
        }
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for output in outputs {
            if let Output::Outcome(outcome) = output
                && outcome.sender_id.as_deref() != Some("weir")
            {
                let alarm = self.alarms.get_mut(&outcome.id).expect("only what was sent ends");
                // `doubt` is by how much Weir may rightly be wrong about when the alarm arrived.
                alarm.check_outcome(outcome, env.now + env.clocks.doubt());
                env.count(format_args!("alarm {}", outcome.outcome));
            }
        }
    }

    fn answer(&mut self, job: &Job, env: &mut Env) -> Option<CallResult> {
        let Call::Alarm { receiver, notice, .. } = &job.call else { return None };
        let alarm = self.alarms.get_mut(notice.message_id.as_str())?;
        assert_eq!(*alarm.alarm_id.get_or_insert_with(|| notice.alarm_id.clone()), notice.alarm_id);
        let index = RECEIVERS.iter().position(|name| *name == receiver.as_str())?;
        Some(if env.is_ongoing(self.down_until[index]) {
            refusal(503)
        } else if env.sometimes(0.2) {
            refusal(400)
        } else {
            alarm.taken_by.insert(receiver.to_string());
            CallResult::success()
        })
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        let (id, alarm) = self.alarms.iter().find(|(_, alarm)| !alarm.has_ended)?;
        Some(format!("{id} has no final outcome: {alarm:?}"))
    }

    /// An alarm's record stays on the state topic while the API lists it among the recent ones, and
    /// a run sends too few alarms to push one off that list.
    fn may_keep(&self, key: &str) -> bool {
        key.starts_with(r#"{"alarm":"#)
    }
}
