//! The dead letters of `orders`, with their targets and their retry handler.
//!
//! Each letter has one final outcome, however often it is sent. None succeeds that its target has
//! not taken, one without an idempotency key is taken at most once, and Weir's own trouble parks none
//! that it calls itself and may call again. A payload is deleted only once it is delivered, returned
//! to a caller, or discarded by an order. A command goes only to a client that reads the service's
//! own control topic.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{Party, Plot, Scene, controls, memory, refusal};
use crate::domain::delivery::{Call, CallResult, Job, Subject};
use crate::events::{Ending, Millis, Outcome, Request, Retry, Topic};
use crate::runtime::batch::Output;
use crate::simulation::scene::Phase;
use crate::simulation::trouble::{Flaw, Trouble};
use crate::simulation::{SKEW, STEP};

const RETRIES: u32 = 3;
/// What the fleet has said of a service stands for 5 s, by two clocks.
const BRIEFING: Millis = 5_000 + 2 * SKEW + STEP;
/// A duplicate is sent at most this long after its letter has ended. That is within the 8 s for which
/// a storm's Weir remembers an id, by any owner's clock. The duplicate may be read much later.
const LATEST_DUPLICATE: Millis = 8_000 - SKEW - STEP;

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
    /// Whether the instance has announced that it reads the service's control topic.
    is_upgraded: bool,
}

#[derive(Debug, Default)]
struct Letter {
    text: String,
    /// Whether Weir makes the call, and not an instance.
    is_http: bool,
    /// Whether it holds a Kafka record, which has no caller, in place of a call.
    is_record: bool,
    has_key: bool,
    /// The status with which its target refuses it. With 500, 502 or 504 the work is done anyway.
    status: u16,
    /// Its target refuses so many calls before it takes one.
    refusals: u32,
    refused: u32,
    taken: u32,
    /// Whether its target has answered that it took the call.
    is_delivered: bool,
    ending: Option<Ending>,
    ended_at: Millis,
}

impl Callers {
    fn send_new(&mut self, scene: &mut Scene) {
        let (id, is_storm) = (format!("l{}", self.letters.len()), scene.phase == Phase::Storm);
        let dice = &mut scene.dice;
        let is_http = dice.chance(0.6);
        let is_record = !is_http && dice.chance(0.4);
        let has_key = is_record || dice.chance(0.6);
        // Nobody reports on the mailer, so it has a breaker. That is soft state which no time warms.
        let target = if is_storm && dice.chance(0.5) { "mailer" } else { "gateway" };
        // Each of these first failures is Weir's to retry, at either origin.
        let mut text = json!({"id": id, "service": "orders", "target": target, "status": 429,
            "origin": dice.pick(&["internal", "external"]),
            "idempotencyKey": has_key.then_some(&id), "policy": is_http.then_some("http"),
            "orderKey": dice.pick(&[None, None, Some("k")]), "returned": dice.chance(0.05),
            "retryAfterMs": dice.pick(&[0, 0, 0, 0, if is_storm { 3_000 } else { 25_000 }])});
        if is_record {
            text["record"] = json!({"value": "e30="});
        } else {
            text["request"] = json!({"method": "POST", "url": "/pay", "body": "{}"});
        }
        let (text, refusals) = (text.to_string(), dice.pick(&[0, 0, 0, 1, 2, u32::MAX]));
        let status = dice.pick(&[402, 500, 502, 503, 504]);
        scene.send(Topic::DeadLetters, text.clone());
        let letter =
            Letter { text, is_http, is_record, has_key, status, refusals, ..Letter::default() };
        self.letters.insert(id, letter);
    }

    fn call(&mut self, id: &str, request: Option<&Request>, scene: &mut Scene) -> CallResult {
        let letter = self.letters.get_mut(id).expect("only a letter that was sent is retried");
        if let Some(request) = request {
            assert_eq!(request.header("Idempotency-Key"), letter.has_key.then_some(id));
        }
        let status = match letter.refused < letter.refusals && scene.phase != Phase::Healing {
            _ if scene.lasts(self.down_until) => 503,
            true => letter.status,
            false => 200,
        };
        letter.refused += u32::from(status != 200);
        letter.taken += u32::from(![402, 503].contains(&status));
        assert!(letter.has_key || letter.taken <= 1, "{id} has no key, and was taken twice");
        if status == 200 {
            letter.is_delivered = true;
            return CallResult { status: Some(200), ..CallResult::success() };
        }
        if !letter.has_key && letter.taken > 0 {
            scene.count("call in doubt");
        }
        CallResult { unsent: scene.flaw == Some(Flaw::FailureAsUnsent), ..refusal(status) }
    }

    fn obey(&mut self, retry: &Retry, scene: &mut Scene) {
        let Retry { service, id, attempt, letter, .. } = retry;
        let is_paused = self.paused_since.is_some_and(|since| scene.now - since > BRIEFING);
        assert!(!is_paused, "{id} is retried while its service is paused");
        assert!(!self.letters[id.as_str()].is_over(), "{id} is retried after its outcome");
        assert!(
            self.is_upgraded,
            "{id} is sent to a client that does not read its service's topic"
        );
        self.commands.insert(Retry::key(service, id));
        let answer = self.call(id, letter.request.as_ref(), scene);
        let result = json!({"id": id, "service": service, "attempt": attempt, "ok": answer.ok,
            "status": answer.status, "sent": !answer.unsent});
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
            Ending::Succeeded => letter.is_delivered,
            Ending::Parked => !(letter.is_http && letter.has_key) || letter.refused >= RETRIES,
            Ending::Discarded => letter.ending == Some(Ending::Parked),
            // Only a caller can be told, and only of its own error.
            Ending::Returned => {
                let is_own_error = outcome.status == Some(402) && letter.refused > 0;
                !letter.is_record && (is_own_error || letter.text.contains(r#""returned":true"#))
            }
            _ => false,
        };
        assert!(has_cause, "{letter:?} gives no cause for {outcome:?}");
        (letter.ending, letter.ended_at) = (Some(outcome.outcome), scene.now);
        if letter.is_record && outcome.outcome == Ending::Parked {
            scene.count("record parked");
        }
        scene.count(format_args!("letter {}", outcome.outcome));
    }
}

impl Letter {
    fn is_over(&self) -> bool {
        self.ending.is_some_and(Ending::is_final)
    }
}

impl Party for Callers {
    fn config(&self, plot: Plot) -> String {
        let remember = memory(plot);
        format!(
            "[dead_letters]\nremember = '{remember}'\nramp = '2s'\n\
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
        let is_quiet = matches!(scene.phase, Phase::Lull | Phase::Healing);
        if !self.is_upgraded && (is_quiet || scene.happens(0.2)) {
            self.is_upgraded = true;
            let registration =
                json!({"service": "orders", "instance": "i0", "capabilities": ["retry-topic"]});
            scene.send(Topic::Registrations, registration.to_string());
        }
        let is_known = |it: &&Letter| !it.is_over() || now - it.ended_at <= LATEST_DUPLICATE;
        // The repeat of a call that was retried and then returned is rightly rejected.
        let may_be_returned = |it: &Letter| !it.is_record && it.status == 402 && it.refusals > 0;
        let known: Vec<_> =
            self.letters.values().filter(is_known).filter(|it| !may_be_returned(it)).collect();
        if !known.is_empty() && scene.happens(0.15) {
            let text = known[scene.dice.below(known.len())].text.clone();
            scene.send(Topic::DeadLetters, text);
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
                Output::RetryTombstone { key, .. } => drop(self.commands.remove(key)),
                Output::Outcome(outcome) => self.end(outcome, scene),
                _ => {}
            }
        }
        // A letter that is over has had its outcome checked, and every other must still be whole.
        let touched = outputs.iter().filter_map(|output| match output {
            Output::PayloadTombstone { key, .. } => key.split('\t').nth(1),
            Output::Outcome(outcome) => Some(outcome.id.as_str()),
            _ => None,
        });
        for id in touched.filter(|id| self.letters.get(*id).is_some_and(|it| !it.is_over())) {
            assert!(!scene.kafka.payload_keys(id).is_empty(), "{id} has lost its payload");
        }
    }

    fn answer(&mut self, job: &Job, scene: &mut Scene) -> Option<CallResult> {
        let (Subject::Letter(_, id), Call::Http { request, .. }) = (&job.subject, &job.call) else {
            return None;
        };
        Some(self.call(id, Some(request), scene))
    }

    fn outstanding(&self, _: &Scene) -> Option<String> {
        let open = self.letters.values().find(|letter| !letter.is_over());
        open.map(|letter| format!("{letter:?} has no final outcome"))
            .or(self.commands.first().map(|key| format!("{key} has no tombstone")))
    }
}
