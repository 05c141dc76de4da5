//! An actor of the simulation that plays the one instance of the service `audit`. The instance
//! reports at once that it obeys each command, and often lies.
//!
//! Weir may confirm a command as `applied` only when the instance really obeys, and must do so in
//! the end. The one exception is a confirmation that admits that the group's commits could not be
//! checked.

use serde_json::json;

use super::{Actor, Env, Mode, controls};
use crate::domain::journal::{Entry, Event, FLEET};
use crate::events::{Control, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::STEP;
use crate::simulation::faults::{Fault, Flaw};

const CONFIG: &str = "[[service]]
name = 'audit'
queues = [{ name = 'trail', group = 'audit', topics = ['trail'] }]
";
const DEFAULT_CONSUMERS: u32 = 1;

/// What the instance does while it claims to obey.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Lie {
    /// It reports that it has paused, and goes on committing.
    KeepsCommitting,
    /// It runs its default count of consumers in spite of a scale, and reports that count.
    KeepsItsCount,
    /// Another consumer runs in its process, and it reports that.
    RunsAnotherConsumer,
}

#[derive(Default)]
pub struct LyingInstance {
    /// How many overrides have been sent.
    sent: u32,
    /// The id of the override that Weir has yet to confirm.
    unconfirmed: Option<String>,
    /// The lie about that override, and when the instance gives it up.
    lie: Option<(Lie, Millis)>,
    control: Option<Control>,
    committed: i64,
    /// The committed offset that the lag poller last read.
    polled: i64,
    /// Until this time the lag poller reads no offsets.
    stalled_until: Millis,
    next_heartbeat_at: Millis,
    next_sample_at: Millis,
}

impl LyingInstance {
    fn is_paused(&self) -> bool {
        self.control.as_ref().is_some_and(|control| control.paused)
    }

    fn share(&self) -> Option<u32> {
        self.control.as_ref()?.share("trail", "a")
    }

    fn lies(&self, how: Lie) -> bool {
        self.lie.is_some_and(|(lie, _)| lie == how)
    }

    /// Sends a pause or a scale, or clears the override that is in force.
    fn send_override(&mut self, env: &mut Env) {
        self.sent += 1;
        let id = format!("c{}", self.sent);
        let (mut request, lies): (_, &[Lie]) = if self.is_paused() || self.share().is_some() {
            (json!({"command": "clear"}), &[])
        } else if env.rng.chance(0.6) {
            (json!({"command": "pause"}), &[Lie::KeepsCommitting, Lie::RunsAnotherConsumer])
        } else {
            (json!({"command": "scale", "consumers": 4}), &[Lie::KeepsItsCount])
        };
        (request["service"], request["id"]) = ("audit".into(), id.as_str().into());
        env.send(Topic::Overrides, request.to_string());
        if !lies.is_empty() && env.rng.chance(0.7) {
            // Most lies must last until Weir calls the command overdue.
            let lasts = if env.rng.chance(0.3) { env.rng.within(2_000..=8_000) } else { 30_000 };
            self.lie = Some((env.rng.pick(lies), env.now + lasts));
        }
        self.unconfirmed = Some(id);
    }

    fn send_heartbeat(&self, env: &mut Env) {
        let share = self.share().filter(|_| !self.lies(Lie::KeepsItsCount));
        let other = self.lies(Lie::RunsAnotherConsumer).then(|| json!({"name": "streams"}));
        let heartbeat = json!({
            "service": "audit", "instance": "a", "heartbeatIntervalMs": 2_000,
            "generation": self.control.as_ref().map(|control| control.generation),
            "queues": [{"name": "trail", "paused": self.is_paused(), "consumers": share.unwrap_or(DEFAULT_CONSUMERS)}],
            "uncontrolled": Vec::from_iter(other),
        });
        env.send(Topic::Heartbeats, heartbeat.to_string());
    }

    fn send_lag_sample(&mut self, env: &mut Env) {
        self.stalled_until = env.fault_end(Fault::PollerStalls, self.stalled_until);
        let is_stalled = env.is_ongoing(self.stalled_until);
        // `StaleSamples` is a bug that is planted to test the checks: a stalled poller passes off
        // its last offsets as new.
        if !env.is_weir_up() || (is_stalled && env.flaw != Some(Flaw::StaleSamples)) {
            return;
        }
        if !is_stalled {
            self.polled = self.committed;
        }
        // The keys are the partition and its start, committed and end offsets.
        let partitions = json!([{"p": 0, "s": 0, "c": self.polled, "e": 1_000_000}]);
        let group = json!({"group": "audit", "members": 1, "topics": [{"topic": "trail", "partitions": partitions}]});
        let sample = serde_json::from_value(json!({"at": env.now, "groups": [group]}));
        let event = Event::Lag(sample.expect("it is a sample"));
        env.send_to_shard((Topic::Journal, FLEET), Entry::observed(env.now, event));
    }
}

impl Actor for LyingInstance {
    fn config(&self, _: Mode) -> String {
        CONFIG.into()
    }

    fn act(&mut self, env: &mut Env) {
        if !env.is_kafka_up() {
            return;
        }
        self.lie.take_if(|(_, until)| !env.is_ongoing(*until));
        if self.unconfirmed.is_none() && env.sometimes(0.3) {
            self.send_override(env);
        }
        self.committed += i64::from(!self.is_paused() || self.lies(Lie::KeepsCommitting));
        // An actor has one turn in each `STEP`. Being due half a step early, it never misses one.
        if self.next_heartbeat_at <= env.now {
            self.next_heartbeat_at = env.now + 2_000 - STEP / 2;
            self.send_heartbeat(env);
        }
        if self.next_sample_at <= env.now {
            self.next_sample_at = env.now + 1_000 - STEP / 2;
            self.send_lag_sample(env);
        }
    }

    /// Panics at a false `applied`. `env.count` lets a test require that some seed has met a case.
    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for output in outputs {
            let Output::Decision(decision) = output else { continue };
            if decision.override_id.is_none() || decision.override_id != self.unconfirmed {
                continue;
            }
            if let (Some((lie, _)), "overdue") = (self.lie, decision.command.as_str()) {
                env.count(format_args!("overdue for {lie:?}"));
            }
            if decision.command == "applied" {
                let is_excused = self.lies(Lie::KeepsCommitting)
                    && decision.reason.contains("could not check the commits");
                assert!(
                    self.lie.is_none() || is_excused,
                    "a false applied, with {:?}: {decision:?}",
                    self.lie
                );
                (self.unconfirmed, self.lie) = (None, None);
                env.count("applied");
            }
        }
        let own = controls(outputs).filter(|control| control.service.as_str() == "audit");
        self.control = own.last().cloned().or(self.control.take());
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        self.unconfirmed.as_ref().map(|id| format!("{id} is obeyed, and not confirmed"))
    }

    /// Returns whether this key may stay on a state topic after all work has ended.
    fn may_keep(&self, key: &str) -> bool {
        key.contains(r#""audit""#)
    }
}
