//! An actor of the simulation that plays a consumer group, the Kafka that holds its commits, and an
//! operator who skips, seeks and clears. A *move* is a skip or a seek.
//!
//! The steps of a move run late, twice or not at all, and a commit may fail halfway. Even so, the
//! consumer must find only its own commits or those of a whole move, and must be let back in.

use std::cell::RefCell;

use serde_json::json;

use super::{Actor, Env, controls};
use crate::domain::journal::{Entry, Event, FLEET};
use crate::domain::moves::MoveJob;
use crate::events::{Decision, DecisionKind, Millis, Topic};
use crate::observe::moves::model::Model;
use crate::observe::moves::run;
use crate::runtime::batch::Output;
use crate::simulation::env::Phase;

pub struct MovedGroup {
    kafka: RefCell<Model>,
    /// The commits as the consumer, or the last move that was applied, has left them.
    expected: Vec<i64>,
    is_told_to_stop: bool,
    next_heartbeat_at: Millis,
    /// The number of moves that have been sent, which is also the id of the last.
    sent: u32,
    /// The move that has yet to end: its command, and whether it must be refused.
    open: Option<(&'static str, bool)>,
    /// The jobs of nodes that were frozen, each with the time at which it runs.
    delayed: Vec<(Millis, MoveJob)>,
}

impl Default for MovedGroup {
    fn default() -> Self {
        let expected = vec![1_000, 2_000, 3_000];
        Self {
            kafka: Model::new(0..1 << 40, &expected),
            expected,
            is_told_to_stop: false,
            next_heartbeat_at: 0,
            sent: 0,
            open: None,
            delayed: Vec::new(),
        }
    }
}

impl MovedGroup {
    /// Obeys after a while, and otherwise consumes. Partition 0 is stuck on a record.
    fn consume(&mut self, env: &mut Env) {
        let kafka = self.kafka.get_mut();
        if env.rng.chance(0.5) {
            kafka.members = usize::from(!self.is_told_to_stop);
        }
        if kafka.members > 0 {
            assert_eq!(
                kafka.offsets(),
                self.expected,
                "the consumer meets commits of no whole move"
            );
            let partition = env.rng.within(1..=2);
            self.expected[partition as usize] += 1;
            kafka.commit(partition as i32, self.expected[partition as usize]);
        }
    }

    fn order(&mut self, env: &mut Env) {
        let mut request = match self.open {
            Some(_) if env.sometimes(0.02) => {
                let clear = json!({"command": "clear", "group": "g", "overrideId": self.sent});
                env.send(Topic::Overrides, clear.to_string());
                return;
            }
            None if env.sometimes(0.2) => {
                let is_wrong = env.rng.chance(0.2);
                self.open = Some(("skip", is_wrong));
                let offset = self.expected[0] - i64::from(is_wrong);
                json!({"command": "skip", "topic": "t", "partition": 0, "offset": offset})
            }
            None if env.sometimes(0.2) => {
                self.open = Some(("seek", false));
                let offsets = [0, 1, 2].map(|partition| {
                    json!({"topic": "t", "partition": partition, "offset": env.rng.within(1..=1 << 30)})
                });
                json!({"command": "seek", "offsets": offsets})
            }
            _ => return,
        };
        self.sent += 1;
        (request["group"], request["id"]) = (json!("g"), json!(self.sent));
        env.send(Topic::Overrides, request.to_string());
    }

    fn run_jobs(&mut self, env: &mut Env) {
        for job in std::mem::take(&mut env.move_jobs) {
            let at = if env.sometimes(0.2) { env.random_later_time() } else { env.now };
            self.delayed.push((at, job));
        }
        let now = env.now;
        for (_, job) in self.delayed.extract_if(.., |(at, _)| *at <= now) {
            let fails_after = env.sometimes(0.2).then_some(1);
            let kafka = self.kafka.get_mut();
            (kafka.now, kafka.fails_after) = (now, fails_after);
            let answer = Event::MoveAnswer(Box::new(run(&job, &self.kafka)));
            env.send_to_shard((Topic::Journal, FLEET), Entry::observed(now, answer));
            if self.kafka.get_mut().fails_after != fails_after {
                env.count("partial commit");
            }
            if job.valid_until <= now {
                env.count("stale job");
            }
        }
    }

    fn check_end(&mut self, end: &Decision, env: &mut Env) {
        let (command, is_wrong) = self.open.take().expect("a move has ended twice");
        assert_eq!(end.override_id, Some(self.sent.to_string()));
        if end.command != DecisionKind::Superseded {
            assert_eq!(end.command == DecisionKind::Refused, is_wrong, "{end:?}");
        }
        for change in &end.offsets {
            let commit = &mut self.expected[change.partition as usize];
            assert_eq!(Some(std::mem::replace(commit, change.to)), change.from, "a wrong undo");
        }
        let kafka = self.kafka.get_mut();
        assert_eq!(kafka.offsets(), self.expected, "the commits are not those of {end:?}");
        if command == "skip" && end.command == DecisionKind::Applied {
            let letter =
                kafka.letters.iter().find(|letter| Some(&letter.id) == end.letter.as_ref());
            let offset = letter.and_then(|letter| letter.record.as_ref()?.offset);
            assert_eq!(offset, Some(self.expected[0] - 1), "the skipped record is lost");
        }
        env.count(format_args!("{command} {}", end.command));
    }
}

impl Actor for MovedGroup {
    fn act(&mut self, env: &mut Env) {
        if !env.is_kafka_up() {
            return;
        }
        if env.phase == Phase::Start {
            let queues = json!([{"name": "q", "group": "g"}]);
            let registration = json!({"service": "moved", "instance": "one", "queues": queues});
            env.send(Topic::Registrations, registration.to_string());
        }
        if self.next_heartbeat_at <= env.now {
            self.next_heartbeat_at = env.now + 1_500;
            let beat = json!({"service": "moved", "instance": "one", "heartbeatIntervalMs": 2_000});
            env.send(Topic::Heartbeats, beat.to_string());
        }
        self.consume(env);
        self.order(env);
        self.run_jobs(env);
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        use DecisionKind::{Applied, Refused, Superseded};
        for output in outputs {
            if let Output::Decision(end) = output
                && matches!(end.command, Applied | Refused | Superseded)
            {
                self.check_end(end, env);
            }
        }
        if let Some(control) = controls(outputs).last() {
            self.is_told_to_stop = control.queues["q"].consumers == Some(0);
        }
        assert!(self.open.is_some() || !self.is_told_to_stop, "the service is left stopped");
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        self.open.map(|(command, _)| format!("{command} {} has not ended", self.sent))
    }

    fn may_keep(&self, key: &str) -> bool {
        key.contains(r#""moved""#)
    }
}
