//! An actor of the simulation that replays skipped Kafka records of the service `orders`, and plays
//! that service's one instance, which is sometimes down.
//!
//! Each replay is first sent as a dry run, and then confirmed with that dry run's token. The actor
//! checks that a record of the instance's own queue reaches that queue and never its topic, and
//! that a record of another group, or one that the operator sends there, reaches only its topic.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Actor, Env, Mode, retention};
use crate::domain::delivery::{Call, CallResult, Job, Subject};
use crate::domain::journal::{Entry, Event};
use crate::events::{Decision, Ending, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::faults::Fault;

#[derive(Default)]
pub struct ReplayedRecords {
    /// Whether each record that has no final outcome must go to its topic, and its replay.
    records: BTreeMap<String, (bool, Value)>,
    sent: u32,
    /// The overrides and the results that wait to be sent.
    outbox: Vec<(Topic, Value)>,
    next_heartbeat_at: Millis,
    down_until: Millis,
    next_lookup_at: Millis,
}

impl ReplayedRecords {
    fn skip_record(&mut self, env: &mut Env) {
        self.sent += 1;
        let id = format!("r{}", self.sent);
        let (group, to_topic) = (env.rng.pick(&["own", "own", "other"]), env.rng.chance(0.2));
        let letter = json!({"id": id, "service": "orders", "exception": "weir.Skipped",
            "returned": true, "record": {"topic": "in", "group": group, "value": "e30="}});
        env.send(Topic::DeadLetters, letter.to_string());
        let replay = json!({"command": "replay", "service": "orders", "letters": [id], "by": id,
            "toTopic": to_topic});
        self.records.insert(id, (to_topic || group == "other", replay));
    }

    /// Sends a record's replay: as a dry run, or else with the token of one.
    fn replay(&mut self, id: &str, token: Option<&str>) {
        let mut replay = self.records[id].1.clone();
        match token {
            Some(token) => replay["selection"] = token.into(),
            None => replay["dryRun"] = true.into(),
        }
        self.outbox.push((Topic::Overrides, replay));
    }

    fn confirm(&mut self, dry_run: &Decision, env: &mut Env) {
        let id = dry_run.by.as_deref().expect("each replay is named after its record");
        // A late success may have ended the record since it was parked.
        let Some(&(to_topic, _)) = self.records.get(id) else { return };
        let said_topic = dry_run.signals["toTopic"] == 1;
        assert_eq!(said_topic, to_topic, "a wrong way: {dry_run:?}");
        if !to_topic && env.is_ongoing(self.down_until) {
            env.count("replay while down");
        }
        self.replay(id, dry_run.selection.as_deref());
    }
}

impl Actor for ReplayedRecords {
    fn config(&self, mode: Mode) -> String {
        format!(
            "[dead_letters]\nremember = '{}'\nramp = '2s'\n\
             [dead_letters.policy.default]\nbackoff = '500ms'\nmax_backoff = '2s'\ntimeout = '2s'\n",
            retention(mode)
        )
    }

    fn act(&mut self, env: &mut Env) {
        self.down_until = env.fault_end(Fault::TargetDown, self.down_until);
        if !env.is_kafka_up() {
            return;
        }
        if self.next_heartbeat_at <= env.now && !env.is_ongoing(self.down_until) {
            self.next_heartbeat_at = env.now + 1_000;
            let registration = json!({"service": "orders", "instance": "i0",
                "heartbeatIntervalMs": 1_000, "capabilities": ["retry-topic", "replay"],
                "queues": [{"name": "work", "group": "own", "topics": ["in"]}]});
            env.send(Topic::Registrations, registration.to_string());
            env.send(Topic::Heartbeats, r#"{"service":"orders","instance":"i0"}"#.into());
        }
        // A dry run that names a topic waits for a look-up of that topic's consumer groups. The
        // first partition of this journal is the shard that holds the letters.
        if self.next_lookup_at <= env.now {
            self.next_lookup_at = env.now + 500;
            let readers = Entry::observed(env.now, Event::TopicReaders(Box::default()));
            env.send_to_shard((Topic::DeliveryJournal, 0), readers);
        }
        for (topic, event) in std::mem::take(&mut self.outbox) {
            env.send(topic, event.to_string());
        }
        if env.sometimes(0.1) {
            self.skip_record(env);
        }
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for output in outputs {
            match output {
                Output::Decision(decision) if decision.dry_run => self.confirm(decision, env),
                Output::Retry(retry) => {
                    assert!(!self.records[retry.id.as_str()].0, "{} missed its topic", retry.id);
                    assert_eq!(retry.letter.queue.as_deref(), Some("work"));
                    let result = json!({"id": retry.id, "service": "orders",
                        "attempt": retry.attempt, "ok": true});
                    if !env.is_ongoing(self.down_until) {
                        self.outbox.push((Topic::Results, result));
                    }
                }
                Output::Outcome(outcome) if outcome.outcome == Ending::Parked => {
                    self.replay(&outcome.id, None);
                }
                Output::Outcome(outcome) => {
                    let (to_topic, _) = self.records.remove(&outcome.id).expect("it ends once");
                    // Weir would reject a further result once it has forgotten the letter.
                    self.outbox.retain(|(_, event)| event["id"] != outcome.id.as_str());
                    let ending = if to_topic { Ending::Republished } else { Ending::Succeeded };
                    assert_eq!(outcome.outcome, ending);
                    env.count(format_args!(
                        "record to {}",
                        if to_topic { "topic" } else { "consumer" }
                    ));
                }
                _ => {}
            }
        }
    }

    fn answer(&mut self, job: &Job, _: &mut Env) -> Option<CallResult> {
        let (Subject::Letter(_, id), Call::Publish(_)) = (&job.subject, &job.call) else {
            return None;
        };
        let to_topic = self.records.get(id.as_str()).is_none_or(|(to_topic, _)| *to_topic);
        assert!(to_topic, "{id} went to its topic, where other groups see it again");
        Some(CallResult::success())
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        self.records.keys().next().map(|id| format!("{id} has no final outcome"))
    }

    fn may_keep(&self, key: &str) -> bool {
        // The revision is the counter that each dry run raises.
        [r#""revision""#, r#"{"service":"orders"}"#, r#"{"instance":["orders","i0"]}"#]
            .contains(&key)
    }
}
