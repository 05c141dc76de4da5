//! An operator who has letters counted in a dry run, and confirms the order some seconds later.
//!
//! Meanwhile other letters come, and some are replayed and park again. An order with a token takes
//! only letters that its dry run counted and that have not changed, and a discard takes all of those.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Party, Plot, Scene, refusal};
use crate::domain::delivery::{CallResult, Job, Subject};
use crate::events::{Decision, Ending, Millis, Outcome, Topic};
use crate::runtime::batch::Output;
use crate::simulation::scene::Phase;
use crate::simulation::trouble::Flaw;

/// They share a signature, and the first is the start of the third.
const ERRORS: [&str; 3] = ["no order 47", "no order 99", "no order 4711"];

/// A letter's id, and how often it has been parked.
type Version = (String, u32);

#[derive(Default)]
pub struct Selector {
    /// The error of each letter that is not discarded, and how often it has been parked.
    letters: BTreeMap<String, (&'static str, u32)>,
    sent: u32,
    /// By their `by`, which comes back in decisions and outcomes.
    orders: BTreeMap<String, Order>,
    /// What the confirmed replays have counted.
    replayable: BTreeSet<Version>,
    tidy_due: Millis,
}

struct Order {
    event: Value,
    counted: BTreeSet<Version>,
    /// Once the dry run is answered, when the order is to be sent.
    confirm_at: Option<Millis>,
}

impl Selector {
    fn send_letter(&mut self, scene: &mut Scene) {
        self.sent += 1;
        let (id, error) = (format!("l{}", self.sent), scene.dice.pick(&ERRORS));
        let letter = json!({"id": id, "service": "orders", "target": "archive", "status": 404,
            "error": error, "request": {"method": "GET", "url": "/order"}});
        scene.send(Topic::DeadLetters, letter.to_string());
        self.letters.insert(id, (error, 0));
    }

    fn send_dry_run(
        &mut self,
        command: &str,
        error: Option<&str>,
        rate: Option<u32>,
        scene: &mut Scene,
    ) {
        let by = format!("operator-{}", self.orders.len());
        let mut event = json!({"command": command, "service": "orders", "by": by, "rate": rate,
            "filter": {"state": "parked"}, "dryRun": true});
        if let Some(error) = error {
            event["filter"]["error"] = error.into();
        }
        scene.send(Topic::Overrides, event.to_string());
        self.orders.insert(by, Order { event, counted: BTreeSet::new(), confirm_at: None });
    }

    fn confirm_due_orders(&mut self, scene: &mut Scene) {
        for order in self.orders.values_mut() {
            if scene.is_kafka_up() && order.confirm_at.take_if(|due| *due <= scene.now).is_some() {
                if order.event["command"] == "replay" {
                    self.replayable.extend(order.counted.iter().cloned());
                }
                scene.send(Topic::Overrides, order.event.to_string());
            }
        }
    }

    fn read_decision(&mut self, decision: &Decision, scene: &mut Scene) {
        let Some(order) = decision.by.as_ref().and_then(|by| self.orders.get_mut(by)) else {
            return;
        };
        let selected = decision.signals["selected"].as_u64().expect("it is a count") as usize;
        let parked = self.letters.iter().filter(|(_, (error, times))| {
            *times > 0 && order.event["filter"].get("error").is_none_or(|wanted| wanted == error)
        });
        let parked: BTreeSet<Version> =
            parked.map(|(id, (_, times))| (id.clone(), *times)).collect();
        // Nothing tells when a replay has taken a letter, so these may or may not be parked.
        let surely_parked = &parked - &self.replayable;
        if decision.dry_run {
            let expected = surely_parked.len()..=parked.len();
            assert!(expected.contains(&selected), "{decision:?} has not counted {parked:?}");
            order.event["dryRun"] = false.into();
            if scene.flaw != Some(Flaw::OrderWithoutToken) {
                order.event["selection"] =
                    decision.selection.clone().expect("it has a token").into();
            }
            let due = if scene.phase == Phase::Storm { scene.later() } else { scene.now };
            (order.counted, order.confirm_at) = (parked, Some(due));
        } else if decision.command == "applied" || selected == 0 {
            let missed = &surely_parked & &order.counted;
            assert!(missed.is_empty(), "{decision:?} has left {missed:?}, which had not changed");
        } else if !parked.is_subset(&order.counted) {
            scene.count("order narrower than its filter");
        }
    }

    fn read_outcome(&mut self, outcome: &Outcome, scene: &mut Scene) {
        let (_, times) = self.letters.get_mut(&outcome.id).expect("a letter has one final outcome");
        let version = (outcome.id.clone(), *times);
        let was_counted = if outcome.outcome == Ending::Discarded {
            self.letters.remove(&outcome.id);
            scene.count("counted letter discarded");
            let by = outcome.reason.trim_start_matches("discarded by ");
            self.orders[by].counted.contains(&version)
        } else {
            assert_eq!(outcome.outcome, Ending::Parked);
            *times += 1;
            // The policy parks at once, so only a replay makes a letter park again.
            if version.1 > 0 {
                scene.count("counted letter replayed");
            }
            version.1 == 0 || self.replayable.contains(&version)
        };
        assert!(was_counted, "an order took what its dry run had not counted: {outcome:?}");
    }
}

impl Party for Selector {
    fn config(&self, _: Plot) -> String {
        "[dead_letters]\nremember = '10m'\nramp = '1s'\n\
         [dead_letters.policy.default]\nverdict = 'park'\nmode = 'http'\ntimeout = '2s'\n\
         [dead_letters.target.archive]\nurl = 'http://archive.invalid'\n"
            .into()
    }

    fn act(&mut self, scene: &mut Scene) {
        if scene.happens(0.4) {
            self.send_letter(scene);
        }
        if scene.happens(0.2) {
            let command = scene.dice.pick(&["replay", "replay", "discard"]);
            let error = Some(scene.dice.pick(&ERRORS)).filter(|_| scene.dice.chance(0.7));
            self.send_dry_run(command, error, scene.dice.pick(&[None, Some(1)]), scene);
        }
        if scene.phase == Phase::Healing && self.tidy_due <= scene.now && !self.letters.is_empty() {
            self.tidy_due = scene.now + 3_000;
            self.send_dry_run("discard", None, None, scene);
        }
        self.confirm_due_orders(scene);
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        for output in outputs {
            match output {
                Output::Decision(decision) => self.read_decision(decision, scene),
                Output::Outcome(outcome) => self.read_outcome(outcome, scene),
                _ => {}
            }
        }
    }

    fn answer(&mut self, job: &Job, _: &mut Scene) -> Option<CallResult> {
        let Subject::Letter(_, id) = &job.subject else { return None };
        let error = self.letters.get(id.as_str()).map(|(error, _)| error.to_string());
        Some(CallResult { error, ..refusal(404) })
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        self.letters.keys().next().map(|id| format!("{id} is not discarded"))
    }

    /// The revision must never start again, or an old token would take new letters.
    fn needs(&self, key: &str) -> bool {
        key == "\"revision\""
    }
}
