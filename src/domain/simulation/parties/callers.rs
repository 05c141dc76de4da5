//! The dead letters of `orders`, with their targets and their retry handler.
//!
//! Each letter has one final outcome, however often it is sent. None succeeds that its target has
//! not taken, one without an idempotency key is taken at most once, and Weir's own trouble parks none
//! that it calls itself and may call again.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{Party, Plot, Scene, controls, refusal};
use crate::domain::delivery::{Answer, Call, Job, Subject};
use crate::domain::machine::Output;
use crate::domain::simulation::scene::Phase;
use crate::domain::simulation::trouble::Trouble;
use crate::domain::simulation::{SKEW, STEP};
use crate::events::{Ending, Millis, Outcome, Request, Retry, Topic};

const RETRIES: u32 = 3;
/// What the fleet has said of a service stands for 5 s, by two clocks.
const BRIEFING: Millis = 5_000 + 2 * SKEW + STEP;

#[derive(Default)]
pub struct Callers {
    letters: BTreeMap<String, Letter>,
    /// Those of the retry handler, each with when it is sent.
    results: Vec<(Millis, String)>,
    /// The keys of the retry commands that have no tombstone.
    commands: BTreeSet<String>,
    paused_since: Option<Millis>,
    down_until: Millis,
    tidy_due: Millis,
}

#[derive(Debug, Default)]
struct Letter {
    text: String,
    /// Whether Weir makes the call, and not an instance.
    is_http: bool,
    has_key: bool,
    /// Its target refuses so many calls before it takes one.
    refusals: u32,
    refused: u32,
    taken: u32,
    ending: Option<Ending>,
}

impl Callers {
    fn send_new(&mut self, scene: &mut Scene) {
        let (id, is_storm) = (format!("l{}", self.letters.len()), scene.phase == Phase::Storm);
        let dice = &mut scene.dice;
        let is_http = dice.chance(0.6);
        let has_key = !is_http || dice.chance(0.6);
        // Nobody reports on the mailer, so it has a breaker. That is soft state which no time warms.
        let target = if is_storm && dice.chance(0.5) { "mailer" } else { "gateway" };
        let text = json!({"id": id, "service": "orders", "target": target, "status": 503,
            "idempotencyKey": has_key.then_some(&id), "policy": is_http.then_some("http"),
            "orderKey": dice.pick(&[None, None, Some("k")]), "returned": dice.chance(0.05),
            "retryAfterMs": dice.pick(&[0, 0, 0, 0, if is_storm { 3_000 } else { 25_000 }]),
            "request": {"method": "POST", "url": "/pay", "body": "{}"}});
        let (text, refusals) = (text.to_string(), dice.pick(&[0, 0, 0, 1, 2, u32::MAX]));
        scene.send(Topic::DeadLetters, text.clone());
        self.letters.insert(id, Letter { text, is_http, has_key, refusals, ..Letter::default() });
    }

    /// Gives the status of the target's answer.
    fn call(&mut self, id: &str, request: &Request, scene: &Scene) -> u16 {
        let letter = self.letters.get_mut(id).expect("only a letter that was sent is retried");
        assert_eq!(request.header("Idempotency-Key"), letter.has_key.then_some(id));
        let is_down = scene.lasts(self.down_until);
        if is_down || (letter.refused < letter.refusals && scene.phase != Phase::Healing) {
            letter.refused += 1;
            return if is_down { 503 } else { 500 };
        }
        letter.taken += 1;
        assert!(letter.has_key || letter.taken == 1, "{id} has no key, and was taken twice");
        200
    }

    fn obey(&mut self, retry: &Retry, scene: &mut Scene) {
        let Retry { service, id, attempt, letter, .. } = retry;
        let is_paused = self.paused_since.is_some_and(|since| scene.now - since > BRIEFING);
        assert!(!is_paused, "{id} is retried while its service is paused");
        assert!(!self.letters[id.as_str()].is_over(), "{id} is retried after its outcome");
        self.commands.insert(Retry::key(service, id));
        let status = self.call(id, letter.request.as_ref().expect("it was sent with one"), scene);
        let result = json!({"id": id, "service": service, "attempt": attempt, "ok": status == 200,
            "status": status});
        if !scene.strikes(Trouble::LostResult) {
            self.results.push((scene.now, result.to_string()));
        }
        if scene.strikes(Trouble::RepeatedResult) {
            self.results.push((scene.later(), result.to_string()));
        }
    }

    fn end(&mut self, outcome: &Outcome, scene: &mut Scene) {
        let letter = self.letters.get_mut(&outcome.id).expect("only a letter that was sent ends");
        assert!(!letter.is_over(), "a second outcome: {outcome:?}");
        let has_cause = match outcome.outcome {
            Ending::Succeeded => letter.taken > 0,
            Ending::Parked => !(letter.is_http && letter.has_key) || letter.refused >= RETRIES,
            Ending::Discarded => letter.ending == Some(Ending::Parked),
            ending => ending == Ending::Returned && letter.text.contains(r#""returned":true"#),
        };
        assert!(has_cause, "{letter:?} gives no cause for {outcome:?}");
        letter.ending = Some(outcome.outcome);
        scene.count(format_args!("letter {}", outcome.outcome));
    }
}

impl Letter {
    fn is_over(&self) -> bool {
        self.ending.is_some_and(Ending::is_final)
    }
}

impl Party for Callers {
    fn config(&self, _: Plot) -> String {
        format!(
            "[dead_letters]\nremember = '10m'\nramp = '2s'\n\
             [dead_letters.policy.default]\nretries = {RETRIES}\nbackoff = '500ms'\n\
             max_backoff = '2s'\ntimeout = '2s'\nordered = true\n\
             [dead_letters.policy.http]\nmode = 'http'\n\
             [dead_letters.target.gateway]\nurl = 'http://gateway.invalid'\n\
             [dead_letters.target.mailer]\nurl = 'http://mailer.invalid'\n"
        )
    }

    fn act(&mut self, scene: &mut Scene) {
        self.down_until = scene.spell(Trouble::TargetDown, self.down_until);
        let (now, is_up) = (scene.now, scene.is_kafka_up());
        for (_, result) in self.results.extract_if(.., |(due, _)| is_up && *due <= now) {
            scene.send(Topic::Results, result);
        }
        if scene.happens(0.15) {
            self.send_new(scene);
        }
        if !self.letters.is_empty() && scene.happens(0.05) {
            let id = format!("l{}", scene.dice.below(self.letters.len()));
            scene.send(Topic::DeadLetters, self.letters[&id].text.clone());
        }
        // A replay would rightly make a call without a key again.
        let is_fit = |it: &Letter| it.has_key && it.ending == Some(Ending::Parked);
        let parked = self.letters.iter().find(|(_, letter)| is_fit(letter));
        if let Some((id, _)) = parked.filter(|_| scene.happens(0.1)) {
            let replay = json!({"command": "replay", "service": "orders", "letters": [id]});
            scene.send(Topic::Overrides, replay.to_string());
        }
        if scene.phase == Phase::Healing && self.tidy_due <= now {
            self.tidy_due = now + 3_000;
            let discard = r#"{"command":"discard","service":"orders","filter":{"state":"parked"}}"#;
            scene.send(Topic::Overrides, discard.into());
        }
    }

    fn read(&mut self, outputs: &[Output], scene: &mut Scene) {
        for control in controls(outputs) {
            self.paused_since = self.paused_since.or(Some(scene.now)).filter(|_| control.paused);
        }
        for output in outputs {
            match output {
                Output::Retry(retry) => self.obey(retry, scene),
                Output::RetryDone(key) => drop(self.commands.remove(key)),
                Output::Outcome(outcome) => self.end(outcome, scene),
                _ => {}
            }
        }
    }

    fn answer(&mut self, job: &Job, scene: &mut Scene) -> Option<Answer> {
        let (Subject::Letter(_, id), Call::Http { request, .. }) = (&job.subject, &job.call) else {
            return None;
        };
        Some(match self.call(id, request, scene) {
            200 => Answer { status: Some(200), ..Answer::success() },
            status => refusal(status),
        })
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        let open = self.letters.values().find(|letter| !letter.is_over());
        open.map(|letter| format!("{letter:?} has no final outcome"))
            .or(self.commands.first().map(|key| format!("{key} has no tombstone")))
    }
}
