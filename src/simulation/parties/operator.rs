//! Somebody who pauses and scales `orders`, and keeps a list of what should stand.
//!
//! Each override is answered once and in its order. After every transaction the last control record
//! says just what the list does, so a `clear` by id has ended that override and no other.

use std::collections::VecDeque;

use serde_json::json;

use super::{Party, Scene, controls, decisions};
use crate::events::{Command, Control, Decision, DecisionSource, Millis, Topic};
use crate::runtime::batch::Output;
use crate::simulation::SKEW;
use crate::simulation::scene::Phase;
use crate::simulation::trouble::Flaw;

#[derive(Default)]
pub struct Operator {
    chance: f64,
    sent: u32,
    unanswered: VecDeque<Order>,
    standing: Vec<Order>,
    control: Option<Control>,
}

#[derive(Clone, Debug, PartialEq)]
struct Order {
    id: String,
    command: Command,
    queue: Option<&'static str>,
    consumers: Option<u32>,
    ends: Option<Millis>,
    /// The id of the one override that a `clear` ends.
    only: Option<String>,
}

impl Operator {
    /// With this chance in each step.
    pub fn acting(chance: f64) -> Self {
        Self { chance, ..Self::default() }
    }

    fn follow(&mut self, decision: &Decision, scene: &mut Scene) {
        let Some(id) = &decision.override_id else { return };
        let has_expired = decision.reason.contains("expired");
        match self.unanswered.pop_front_if(|order| order.id == *id) {
            Some(order) => {
                if self.standing.iter().any(|old| order.only.as_ref() == Some(&old.id)) {
                    scene.count("cleared by id");
                }
                self.place(order);
            }
            None => assert!(has_expired, "answered twice, or out of turn: {decision:?}"),
        }
        if has_expired {
            let order = self.standing.extract_if(.., |order| order.id == *id).next();
            let is_over = order.and_then(|it| it.ends).is_some_and(|end| end <= scene.now + SKEW);
            assert!(is_over, "ended early, or twice: {decision:?}");
            scene.count("override expired");
        }
    }

    fn place(&mut self, new: Order) {
        self.standing.retain(|old| {
            let is_within = new.queue.is_none() || new.queue == old.queue;
            let is_ended = match new.command {
                Command::Resume => old.command == Command::Pause,
                Command::Scale => old.command == Command::Scale,
                command => {
                    command == Command::Clear && new.only.as_ref().is_none_or(|id| *id == old.id)
                }
            };
            !(is_within && is_ended)
        });
        if matches!(new.command, Command::Pause | Command::Scale) {
            self.standing.push(new);
        }
    }

    fn on(&self, command: Command, queue: Option<&str>) -> Option<&Order> {
        self.standing.iter().find(|order| (order.command, order.queue) == (command, queue))
    }

    fn check_desired_state(&self) {
        let control = self.control.as_ref();
        let mut told = vec![(control.is_some_and(|it| it.paused), None)];
        let mut wanted = vec![(self.on(Command::Pause, None).is_some(), None)];
        for name in ["a", "b"] {
            let queue = control.and_then(|it| it.queues.get(name));
            let is_paused =
                queue.is_some_and(|it| it.paused && it.source == DecisionSource::Override);
            told.push((is_paused, queue.and_then(|it| it.consumers)));
            let scale = self.on(Command::Scale, Some(name)).or(self.on(Command::Scale, None));
            let pause = self.on(Command::Pause, Some(name));
            wanted.push((pause.is_some(), scale.and_then(|order| order.consumers)));
        }
        assert_eq!(told, wanted, "not the desired state of {:?}: {control:?}", self.standing);
    }
}

impl Party for Operator {
    fn act(&mut self, scene: &mut Scene) {
        use Command::{Clear, Pause, Resume, Scale};
        let is_tidying = scene.phase == Phase::Healing
            && self.unanswered.is_empty()
            && self.on(Pause, None).is_some();
        if !is_tidying && !scene.happens(self.chance) {
            return;
        }
        self.sent += 1;
        let (id, dice) = (format!("o{}", self.sent), &mut scene.dice);
        let command = dice.pick(&[Pause, Pause, Pause, Resume, Resume, Scale, Scale, Clear, Clear]);
        let queue = dice.pick(&[None, Some("a"), Some("b")]);
        // No letter is retried while the whole service is paused.
        let (command, queue) = if is_tidying { (Resume, None) } else { (command, queue) };
        let consumers = (command == Scale).then(|| dice.below(8) as u32);
        let ttl = dice.pick(&[None, None, Some(2_000), Some(6_000), Some(24_000)]);
        let ttl = ttl.filter(|_| matches!(command, Pause | Scale));
        let is_by_id = command == Clear && !self.standing.is_empty() && dice.chance(0.7);
        let only = is_by_id.then(|| self.standing[dice.below(self.standing.len())].id.clone());
        let sent_only = only.as_ref().filter(|_| scene.flaw != Some(Flaw::NoOverrideId));
        let mut order = json!({"command": command, "service": "orders", "id": id, "queue": queue,
            "overrideId": sent_only, "consumers": consumers, "ttl": ttl.map(|ms| format!("{ms}ms"))});
        order.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
        scene.send(Topic::Overrides, order.to_string());
        let ends = ttl.map(|ttl| scene.now + ttl);
        self.unanswered.push_back(Order { id, command, queue, consumers, ends, only });
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        let mut pauses = self.standing.clone();
        decisions(outputs, "override").for_each(|decision| self.follow(decision, scene));
        pauses.retain(|order| order.command == Command::Pause && self.standing.contains(order));
        for control in controls(outputs) {
            let last = self.control.replace(control.clone()).map_or(0, |last| last.generation);
            assert_eq!(control.generation, last + 1, "a generation is skipped or repeated");
            for pause in &pauses {
                let holds = pause.queue.map_or(control.paused, |queue| control.pauses(queue));
                assert!(holds, "{pause:?} is lost in {control:?}");
            }
        }
        self.check_desired_state();
    }

    fn outstanding(&self, scene: &Scene) -> Option<String> {
        let is_over = |order: &&Order| order.ends.is_some_and(|end| end + SKEW < scene.now);
        let unanswered = self.unanswered.front().map(|order| format!("{order:?} has no answer"));
        unanswered.or(self.standing.iter().find(is_over).map(|it| format!("{it:?} still stands")))
    }
}
