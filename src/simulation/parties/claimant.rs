//! The one instance of `audit`, which reports every command at once and often lies.
//!
//! Weir may say `applied` only when the instance really obeys, and must say it in the end. The one
//! exception is a confirmation that admits that the group's commits could not be checked.

use serde_json::json;

use super::{Party, Plot, Scene, controls};
use crate::domain::journal::{Entry, Event, FLEET};
use crate::events::{Control, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::STEP;
use crate::simulation::trouble::{Flaw, Trouble};

const CONFIG: &str = "[[service]]
name = 'audit'
queues = [{ name = 'trail', group = 'audit', topics = ['trail'] }]
";
const OWN_COUNT: u32 = 1;

/// What the instance does while it claims to obey.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Lie {
    /// It reports that it is at rest, and goes on committing.
    KeepsCommitting,
    /// It runs its own count, and reports that.
    KeepsItsCount,
    /// Another consumer runs in its process, and it reports that.
    RunsAnotherConsumer,
}

#[derive(Default)]
pub struct Claimant {
    sent: u32,
    /// The id of the order that Weir has yet to confirm.
    awaited: Option<String>,
    /// The lie about that order, and when the instance gives it up.
    lie: Option<(Lie, Millis)>,
    control: Option<Control>,
    committed: i64,
    /// The offset that the poller last read.
    polled: i64,
    stalled_until: Millis,
    beat_due: Millis,
    sample_due: Millis,
}

impl Claimant {
    fn is_paused(&self) -> bool {
        self.control.as_ref().is_some_and(|control| control.paused)
    }

    fn share(&self) -> Option<u32> {
        self.control.as_ref()?.share("trail", "a")
    }

    fn lies(&self, how: Lie) -> bool {
        self.lie.is_some_and(|(lie, _)| lie == how)
    }

    /// Orders a pause or a scale, or undoes the one that stands.
    fn order(&mut self, scene: &mut Scene) {
        self.sent += 1;
        let id = format!("c{}", self.sent);
        let (mut order, lies): (_, &[Lie]) = if self.is_paused() || self.share().is_some() {
            (json!({"command": "clear"}), &[])
        } else if scene.dice.chance(0.6) {
            (json!({"command": "pause"}), &[Lie::KeepsCommitting, Lie::RunsAnotherConsumer])
        } else {
            (json!({"command": "scale", "consumers": 4}), &[Lie::KeepsItsCount])
        };
        (order["service"], order["id"]) = ("audit".into(), id.as_str().into());
        scene.send(Topic::Overrides, order.to_string());
        if !lies.is_empty() && scene.dice.chance(0.7) {
            self.lie = Some((scene.dice.pick(lies), scene.now + scene.dice.within(2_000..=20_000)));
        }
        self.awaited = Some(id);
    }

    fn beat(&self, scene: &mut Scene) {
        let share = self.share().filter(|_| !self.lies(Lie::KeepsItsCount));
        let other = self.lies(Lie::RunsAnotherConsumer).then(|| json!({"name": "streams"}));
        let beat = json!({
            "service": "audit", "instance": "a", "heartbeatIntervalMs": 2_000,
            "generation": self.control.as_ref().map(|control| control.generation),
            "queues": [{"name": "trail", "paused": self.is_paused(), "consumers": share.unwrap_or(OWN_COUNT)}],
            "uncontrolled": Vec::from_iter(other),
        });
        scene.send(Topic::Heartbeats, beat.to_string());
    }

    fn sample(&mut self, scene: &mut Scene) {
        self.stalled_until = scene.spell(Trouble::PollerStalls, self.stalled_until);
        let is_stalled = scene.lasts(self.stalled_until);
        if !scene.is_weir_up() || (is_stalled && scene.flaw != Some(Flaw::StaleSamples)) {
            return;
        }
        if !is_stalled {
            self.polled = self.committed;
        }
        let partitions = json!([{"p": 0, "s": 0, "c": self.polled, "e": 1_000_000}]);
        let group = json!({"group": "audit", "members": 1, "topics": [{"topic": "trail", "partitions": partitions}]});
        let sample = serde_json::from_value(json!({"at": scene.now, "groups": [group]}));
        let event = Event::Lag(sample.expect("it is a sample"));
        scene.tell((Topic::Journal, FLEET), Entry::observed(scene.now, event));
    }
}

impl Party for Claimant {
    fn config(&self, _: Plot) -> String {
        CONFIG.into()
    }

    fn act(&mut self, scene: &mut Scene) {
        if !scene.is_kafka_up() {
            return;
        }
        self.lie.take_if(|(_, until)| !scene.lasts(*until));
        if self.awaited.is_none() && scene.happens(0.3) {
            self.order(scene);
        }
        self.committed += i64::from(!self.is_paused() || self.lies(Lie::KeepsCommitting));
        if self.beat_due <= scene.now {
            self.beat_due = scene.now + 2_000 - STEP / 2;
            self.beat(scene);
        }
        if self.sample_due <= scene.now {
            self.sample_due = scene.now + 1_000 - STEP / 2;
            self.sample(scene);
        }
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        for output in outputs {
            let Output::Decision(decision) = output else { continue };
            if decision.override_id.is_none() || decision.override_id != self.awaited {
                continue;
            }
            if let (Some((lie, _)), "overdue") = (self.lie, decision.command.as_str()) {
                scene.count(format_args!("overdue for {lie:?}"));
            }
            if decision.command == "applied" {
                let is_excused = self.lies(Lie::KeepsCommitting)
                    && decision.reason.contains("could not check the commits");
                assert!(
                    self.lie.is_none() || is_excused,
                    "a false applied, with {:?}: {decision:?}",
                    self.lie
                );
                (self.awaited, self.lie) = (None, None);
                scene.count("applied");
            }
        }
        let own = controls(outputs).filter(|control| control.service.as_str() == "audit");
        self.control = own.last().cloned().or(self.control.take());
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        self.awaited.as_ref().map(|id| format!("{id} is obeyed, and not confirmed"))
    }

    fn needs(&self, key: &str) -> bool {
        key.contains(r#""audit""#)
    }
}
