//! Panels that raise alarms and resend them, and the receivers.
//!
//! Each alarm is dispatched once, and only when its receivers have it, always under one id. It is
//! escalated at most once, and not before its time.

use std::collections::{BTreeMap, BTreeSet};

use super::{Party, Plot, Scene, memory, refusal};
use crate::domain::delivery::{Call, CallResult, Job};
use crate::events::{Ending, Millis, Outcome, Topic};
use crate::runtime::batch::Output;
use crate::simulation::SKEW;
use crate::simulation::trouble::Trouble;

const TTL: Millis = 4_000;
/// A panel resends for this long, which is within what Weir remembers.
const RESENDING: Millis = 6_000;
const RECEIVERS: [&str; 3] = ["a", "b", "guard"];

#[derive(Default)]
pub struct Panels {
    alarms: BTreeMap<String, Alarm>,
    down_until: [Millis; 3],
}

#[derive(Debug, Default)]
struct Alarm {
    /// `fire` fails over from a to b, `flood` goes to both, and `other` has no route.
    group: &'static str,
    sent_at: Millis,
    /// As the receivers get it.
    alarm_id: Option<String>,
    taken_by: BTreeSet<String>,
    is_escalated: bool,
    is_over: bool,
}

fn send(id: &str, group: &str, scene: &mut Scene) {
    let alarm = format!(
        r#"{{"messageId":"{id}","signalCode":"FA","senderId":"p","destinationGroup":"{group}"}}"#
    );
    scene.send(Topic::Alarms, alarm);
}

impl Alarm {
    fn end(&mut self, outcome: &Outcome, now: Millis) {
        assert!(!self.is_over, "a second outcome: {outcome:?}");
        let has = |receiver| self.taken_by.contains(receiver);
        let has_cause = match (outcome.outcome, self.group) {
            (Ending::Escalated, group) => {
                !self.is_escalated && (group == "other" || self.sent_at + TTL <= now + SKEW)
            }
            (Ending::Dispatched, _) if self.is_escalated && has("guard") => true,
            (Ending::Dispatched, "fire") => has("a") || has("b"),
            (Ending::Dispatched, "flood") => has("a") && has("b"),
            _ => false,
        };
        assert!(has_cause, "{self:?} gives no cause for {outcome:?}");
        self.is_escalated |= outcome.outcome == Ending::Escalated;
        self.is_over = outcome.is_final;
    }
}

impl Party for Panels {
    fn config(&self, plot: Plot) -> String {
        let receivers = RECEIVERS.map(|name| {
            format!("[[alarms.receiver]]\nname = '{name}'\ntopic = '{name}'\ntimeout = '2s'\n")
        });
        format!(
            "[alarms]\nttl = '{TTL}ms'\nremember = '{}'\nescalate_to = ['guard']\n{}\
             [[alarms.group]]\nname = 'fire'\nreceivers = ['a', 'b']\n\
             [[alarms.group]]\nname = 'flood'\nreceivers = ['a', 'b']\nmode = 'all'\n",
            memory(plot),
            receivers.concat()
        )
    }

    fn act(&mut self, scene: &mut Scene) {
        self.down_until = self.down_until.map(|until| scene.spell(Trouble::TargetDown, until));
        for (id, alarm) in &self.alarms {
            if scene.now - alarm.sent_at < RESENDING && scene.happens(0.08) {
                send(id, alarm.group, scene);
            }
        }
        if scene.happens(0.2) {
            let id = format!("m{}", self.alarms.len());
            let group = scene.dice.pick(&["fire", "fire", "flood", "flood", "other"]);
            send(&id, group, scene);
            self.alarms.insert(id, Alarm { group, sent_at: scene.now, ..Alarm::default() });
        }
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        for output in outputs {
            if let Output::Outcome(outcome) = output {
                let alarm = self.alarms.get_mut(&outcome.id).expect("only what was sent ends");
                alarm.end(outcome, scene.now);
                scene.count(format_args!("alarm {}", outcome.outcome));
            }
        }
    }

    fn answer(&mut self, job: &Job, scene: &mut Scene) -> Option<CallResult> {
        let Call::Alarm { receiver, notice } = &job.call else { return None };
        let alarm = self.alarms.get_mut(notice.message_id.as_str())?;
        assert_eq!(*alarm.alarm_id.get_or_insert_with(|| notice.alarm_id.clone()), notice.alarm_id);
        let index = RECEIVERS.iter().position(|name| *name == receiver.as_str())?;
        Some(if scene.lasts(self.down_until[index]) {
            refusal(503)
        } else if scene.happens(0.2) {
            refusal(400)
        } else {
            alarm.taken_by.insert(receiver.to_string());
            CallResult::success()
        })
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        let (id, alarm) = self.alarms.iter().find(|(_, alarm)| !alarm.is_over)?;
        Some(format!("{id} has no final outcome: {alarm:?}"))
    }

    /// The list of recent alarms is stored, and a run sends too few to push one out of it.
    fn needs(&self, key: &str) -> bool {
        key.starts_with(r#"{"alarm":"#)
    }
}
