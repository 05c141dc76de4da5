//! An actor of the simulation that plays an operator who pauses, scales and throttles the service
//! `orders`. It keeps a list of the overrides that should be in force.
//!
//! It checks that each override is answered once and in order. After every transaction the desired
//! state that Weir last published for the service, its *control record*, must match the list, which
//! also shows that a `clear` by id has ended no other override.

use std::collections::VecDeque;

use serde_json::json;

use super::{Actor, Env, controls, decisions};
use crate::events::{Command, Control, Decision, DecisionSource, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::MAX_SKEW;
use crate::simulation::env::Phase;
use crate::simulation::faults::Flaw;

#[derive(Default)]
pub struct Operator {
    chance: f64,
    /// How many overrides have been sent.
    sent: u32,
    unanswered: VecDeque<SentOverride>,
    in_force: Vec<SentOverride>,
    control: Option<Control>,
}

#[derive(Clone, Debug, PartialEq)]
struct SentOverride {
    id: String,
    command: Command,
    queue: Option<&'static str>,
    consumers: Option<u32>,
    rate: Option<f64>,
    expires_at: Option<Millis>,
    /// The id of the one override that a `clear` ends.
    clears_id: Option<String>,
}

impl Operator {
    /// Returns an operator who sends an override with this chance in each step.
    pub fn new(chance: f64) -> Self {
        Self { chance, ..Self::default() }
    }

    fn check_decision(&mut self, decision: &Decision, env: &mut Env) {
        let Some(id) = &decision.override_id else { return };
        let has_expired = decision.reason.contains("expired");
        match self.unanswered.pop_front_if(|sent| sent.id == *id) {
            Some(sent) => {
                if self.in_force.iter().any(|old| sent.clears_id.as_ref() == Some(&old.id)) {
                    // A test uses these counts to require that some seed meets each case.
                    env.count("cleared by id");
                }
                self.apply(sent);
            }
            None => assert!(has_expired, "answered twice, or out of turn: {decision:?}"),
        }
        if has_expired {
            let sent = self.in_force.extract_if(.., |sent| sent.id == *id).next();
            // Weir's clock may be ahead by `MAX_SKEW`, and it may misjudge an append time by
            // `doubt`.
            let latest = env.now + MAX_SKEW + env.clocks.doubt();
            let is_over = sent.and_then(|it| it.expires_at).is_some_and(|end| end <= latest);
            assert!(is_over, "ended early, or twice: {decision:?}");
            env.count("override expired");
        }
    }

    fn apply(&mut self, new: SentOverride) {
        self.in_force.retain(|old| {
            let is_within = new.queue.is_none() || new.queue == old.queue;
            let is_ended = match new.command {
                Command::Resume => old.command == Command::Pause,
                Command::Scale | Command::Throttle => old.command == new.command,
                command => {
                    command == Command::Clear
                        && new.clears_id.as_ref().is_none_or(|id| *id == old.id)
                }
            };
            !(is_within && is_ended)
        });
        if matches!(new.command, Command::Pause | Command::Scale | Command::Throttle) {
            self.in_force.push(new);
        }
    }

    fn find(&self, command: Command, queue: Option<&str>) -> Option<&SentOverride> {
        self.in_force.iter().find(|sent| (sent.command, sent.queue) == (command, queue))
    }

    fn check_desired_state(&self) {
        let control = self.control.as_ref();
        let mut published = vec![(control.is_some_and(|it| it.paused), None)];
        let mut wanted = vec![(self.find(Command::Pause, None).is_some(), None)];
        for name in ["a", "b"] {
            let queue = control.and_then(|it| it.queues.get(name));
            let is_paused =
                queue.is_some_and(|it| it.paused && it.source == DecisionSource::Override);
            published.push((is_paused, queue.and_then(|it| it.consumers)));
            let scale = self.find(Command::Scale, Some(name)).or(self.find(Command::Scale, None));
            let throttle =
                [Some(name), None].into_iter().find_map(|it| self.find(Command::Throttle, it));
            let rate = throttle.and_then(|sent| sent.rate);
            assert_eq!(queue.and_then(|it| it.rate), rate, "not the rate of {name}: {control:?}");
            let pause = self.find(Command::Pause, Some(name));
            wanted.push((pause.is_some(), scale.and_then(|sent| sent.consumers)));
        }
        assert_eq!(published, wanted, "not the desired state of {:?}: {control:?}", self.in_force);
    }
}

impl Actor for Operator {
    fn act(&mut self, env: &mut Env) {
        use Command::{Clear, Pause, Resume, Scale, Throttle};
        let is_cleaning_up = env.phase == Phase::Recovery
            && self.unanswered.is_empty()
            && self.find(Pause, None).is_some();
        if !is_cleaning_up && !env.sometimes(self.chance) {
            return;
        }
        self.sent += 1;
        let (id, rng) = (format!("o{}", self.sent), &mut env.rng);
        let command = rng.pick(&[Pause, Pause, Pause, Resume, Resume, Scale, Scale, Clear, Clear]);
        let queue = rng.pick(&[None, Some("a"), Some("b")]);
        // The run must end unpaused, because no dead letter is retried while the whole service is
        // paused.
        let (command, queue) = if is_cleaning_up { (Resume, None) } else { (command, queue) };
        let amount = (command == Scale).then(|| rng.below(12) as u32);
        // A third of the scales become throttles.
        let (command, consumers, rate) = match amount {
            Some(amount @ 8..) => (Throttle, None, Some(f64::from(amount) / 2.0)),
            _ => (command, amount, None),
        };
        let ttl = rng.pick(&[None, None, Some(2_000), Some(6_000), Some(24_000)]);
        let ttl = ttl.filter(|_| matches!(command, Pause | Scale | Throttle));
        let is_by_id = command == Clear && !self.in_force.is_empty() && rng.chance(0.7);
        let clears_id = is_by_id.then(|| self.in_force[rng.below(self.in_force.len())].id.clone());
        // A test plants the flaw that drops the id, to prove that the checks notice it.
        let sent_id = clears_id.as_ref().filter(|_| env.flaw != Some(Flaw::NoOverrideId));
        let mut sent = json!({"command": command, "service": "orders", "id": id, "queue": queue,
            "overrideId": sent_id, "consumers": consumers, "rate": rate,
            "ttl": ttl.map(|ms| format!("{ms}ms"))});
        sent.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
        env.send(Topic::Overrides, sent.to_string());
        let expires_at = ttl.map(|ttl| env.now + ttl);
        self.unanswered.push_back(SentOverride {
            id,
            command,
            queue,
            consumers,
            rate,
            expires_at,
            clears_id,
        });
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        let mut pauses = self.in_force.clone();
        decisions(outputs, "override").for_each(|decision| self.check_decision(decision, env));
        pauses.retain(|sent| sent.command == Command::Pause && self.in_force.contains(sent));
        for control in controls(outputs) {
            let last = self.control.replace(control.clone()).map_or(0, |last| last.generation);
            assert_eq!(control.generation, last + 1, "a generation is skipped or repeated");
            for pause in &pauses {
                let is_paused = pause.queue.map_or(control.paused, |queue| control.pauses(queue));
                assert!(is_paused, "{pause:?} is lost in {control:?}");
            }
        }
        self.check_desired_state();
    }

    /// Describes one thing that Weir has yet to do for this operator.
    fn outstanding(&self, env: &Env) -> Option<String> {
        let is_over =
            |sent: &&SentOverride| sent.expires_at.is_some_and(|end| end + MAX_SKEW < env.now);
        let unanswered = self.unanswered.front().map(|sent| format!("{sent:?} has no answer"));
        unanswered.or(self
            .in_force
            .iter()
            .find(is_over)
            .map(|it| format!("{it:?} is still in force")))
    }
}
