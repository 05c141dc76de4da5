//! An actor of the simulation that sends the dead letters of the service `orders`, and plays their
//! *targets*, the systems that the failed calls were for, and the service's retry handler. To
//! *park* a letter is to stop retrying it and keep it for an operator.
//!
//! It checks that:
//! - each letter has one final outcome, however often it is sent;
//! - no letter succeeds unless its target has taken the call;
//! - a call without an idempotency key is taken at most once;
//! - a fault of Weir's own never parks a letter that Weir calls itself and may safely call again;
//! - a payload is deleted only once it is delivered, returned to a caller, or discarded by an
//!   operator;
//! - an edited letter is never retried again, and keeps its payload when its edit replaces it;
//! - a retry command goes only to a client that reads the service's own control topic.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Actor, Env, Mode, controls, refusal, retention};
use crate::domain::delivery::{Call, CallResult, Job, Subject};
use crate::events::{Ending, Millis, Outcome, Request, Retry, Topic};
use crate::runtime::batch::Output;
use crate::simulation::env::Phase;
use crate::simulation::faults::{Fault, Flaw};
use crate::simulation::{MAX_SKEW, STEP};

const RETRIES: u32 = 3;
/// The part of Weir that retries letters may learn of a pause up to 5 s late, from the part that
/// decides it. Each of their clocks may be off by `MAX_SKEW`, and time passes in units of `STEP`.
const MAX_CONDITIONS_AGE: Millis = 5_000 + 2 * MAX_SKEW + STEP;
/// A duplicate is sent at most this long after its letter has ended. That is within the 8 s for
/// which the simulation's config has Weir remember an id, by any node's clock. The duplicate may be
/// read much later.
const LATEST_DUPLICATE: Millis = 8_000 - MAX_SKEW - STEP;

#[derive(Default)]
pub struct LetterSender {
    letters: BTreeMap<String, Letter>,
    /// The retry handler's results, each with the time at which it is to be sent.
    results: Vec<(Millis, String)>,
    /// The keys of the retry commands that have no tombstone.
    commands: BTreeSet<String>,
    paused_since: Option<Millis>,
    /// Until this time the targets answer 503.
    down_until: Millis,
    next_cleanup_at: Millis,
    /// Whether the instance has announced that it reads the service's control topic.
    is_upgraded: bool,
}

#[derive(Debug, Default)]
struct Letter {
    text: String,
    /// Whether Weir makes the call, and not an instance.
    is_http: bool,
    /// Whether the letter holds a Kafka record, which has no caller, in place of a call.
    is_record: bool,
    /// Whether the letter has an idempotency key.
    has_key: bool,
    /// The status with which its target refuses it. With 500, 502 or 504 the work is done anyway.
    status: u16,
    /// Its target refuses so many calls before it takes one.
    refusals: u32,
    refused: u32,
    /// How often its target has done the work, whatever it answered.
    taken: u32,
    /// Whether its target has answered that it took the call.
    is_delivered: bool,
    /// Whether an edit of it has been sent.
    is_edited: bool,
    ending: Option<Ending>,
    ended_at: Millis,
}

impl LetterSender {
    fn send_new(&mut self, env: &mut Env) {
        let (id, has_faults) = (format!("l{}", self.letters.len()), env.phase == Phase::Faults);
        let rng = &mut env.rng;
        let is_http = rng.chance(0.6);
        let is_record = !is_http && rng.chance(0.4);
        let has_key = is_record || rng.chance(0.6);
        // No instance reports the status of `mailer`, so Weir guards it with a circuit breaker. The
        // breaker's state is not stored, and the runs without faults compare a restored node with
        // the original, so only runs with faults use `mailer`.
        let target = if has_faults && rng.chance(0.5) { "mailer" } else { "gateway" };
        // Weir retries a 429 from an internal target and from a third party alike. `returned` means
        // that the service has already told its caller of the failure. Letters with the same
        // `orderKey` are retried in order.
        let mut text = json!({"id": id, "service": "orders", "target": target, "status": 429,
            "origin": rng.pick(&["internal", "external"]),
            "idempotencyKey": has_key.then_some(&id), "policy": is_http.then_some("http"),
            "orderKey": rng.pick(&[None, None, Some("k")]), "returned": rng.chance(0.05),
            "retryAfterMs": rng.pick(&[0, 0, 0, 0, if has_faults { 3_000 } else { 25_000 }])});
        if is_record {
            text["record"] = json!({"value": "e30="});
        } else {
            text["request"] = json!({"method": "POST", "url": "/pay", "body": "{}"});
        }
        let (text, refusals) = (text.to_string(), rng.pick(&[0, 0, 0, 1, 2, u32::MAX]));
        let status = rng.pick(&[402, 500, 502, 503, 504]);
        env.send(Topic::DeadLetters, text.clone());
        let letter =
            Letter { text, is_http, is_record, has_key, status, refusals, ..Letter::default() };
        self.letters.insert(id, letter);
    }

    /// Sends an edit of a parked call without a key. No replay takes those, so none is in the way.
    fn send_edit(&mut self, env: &mut Env) {
        let id = format!("l{}", self.letters.len());
        let is_editable =
            |it: &Letter| !it.has_key && !it.is_edited && it.ending == Some(Ending::Parked);
        let Some((of, original)) = self.letters.iter_mut().find(|(_, it)| is_editable(it)) else {
            return;
        };
        original.is_edited = true;
        let mut text: Value = serde_json::from_str(&original.text).expect("a letter is JSON");
        (text["id"], text["idempotencyKey"]) = (json!(id), json!(id));
        text["replaces"] = json!({"id": of});
        let (text, is_http) = (text.to_string(), original.is_http);
        env.send(Topic::DeadLetters, text.clone());
        self.letters.insert(id, Letter { text, is_http, has_key: true, ..Letter::default() });
    }

    fn call(&mut self, id: &str, request: Option<&Request>, env: &mut Env) -> CallResult {
        let letter = self.letters.get_mut(id).expect("only a letter that was sent is retried");
        assert!(!letter.is_edited, "{id} is retried after its edit");
        if let Some(request) = request {
            assert_eq!(request.header("Idempotency-Key"), letter.has_key.then_some(id));
        }
        // In `Recovery`, the last phase of a run, every call succeeds.
        let status = match letter.refused < letter.refusals && env.phase != Phase::Recovery {
            _ if env.is_ongoing(self.down_until) => 503,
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
        // `env.count` records that a case has occurred, so that a test can require it of some seed.
        if !letter.has_key && letter.taken > 0 {
            env.count("call in doubt");
        }
        // A flaw is a bug that a test plants, to prove that the checks catch it. This one reports
        // the call as one that never reached its target.
        CallResult { unsent: env.flaw == Some(Flaw::FailureAsUnsent), ..refusal(status) }
    }

    fn handle_retry(&mut self, retry: &Retry, env: &mut Env) {
        let Retry { service, id, attempt, letter, .. } = retry;
        let is_paused = self.paused_since.is_some_and(|since| env.now - since > MAX_CONDITIONS_AGE);
        assert!(!is_paused, "{id} is retried while its service is paused");
        assert!(!self.letters[id.as_str()].has_ended(), "{id} is retried after its outcome");
        assert!(
            self.is_upgraded,
            "{id} is sent to a client that does not read its service's topic"
        );
        self.commands.insert(Retry::key(service, id));
        let answer = self.call(id, letter.request.as_ref(), env);
        let result = json!({"id": id, "service": service, "attempt": attempt, "ok": answer.ok,
            "status": answer.status, "sent": !answer.unsent});
        if !env.injects(Fault::LostResult) {
            self.results.push((env.now, result.to_string()));
        }
        if env.injects(Fault::RepeatedResult) {
            // A result that is sent after Weir has forgotten its letter is rightly rejected.
            let due = env.random_later_time().min(env.now + LATEST_DUPLICATE);
            self.results.push((due, result.to_string()));
        }
    }

    fn check_outcome(&mut self, outcome: &Outcome, env: &mut Env) {
        let letter = self.letters.get_mut(&outcome.id).expect("only a letter that was sent ends");
        assert!(!letter.has_ended(), "a second outcome: {outcome:?}");
        let has_cause = match outcome.outcome {
            Ending::Succeeded => letter.is_delivered,
            Ending::Parked => !(letter.is_http && letter.has_key) || letter.refused >= RETRIES,
            Ending::Discarded => letter.ending == Some(Ending::Parked),
            // A letter is returned only if it holds a call, and either the error is the caller's
            // own (402) or the service has already reported it.
            Ending::Returned => {
                let is_own_error = outcome.status == Some(402) && letter.refused > 0;
                !letter.is_record && (is_own_error || letter.text.contains(r#""returned":true"#))
            }
            _ => false,
        };
        assert!(has_cause, "{letter:?} gives no cause for {outcome:?}");
        (letter.ending, letter.ended_at) = (Some(outcome.outcome), env.now);
        if letter.is_edited {
            assert!(
                outcome.reason.starts_with("edited"),
                "{letter:?} is not replaced: {outcome:?}"
            );
            assert!(!env.kafka.payload_keys(&outcome.id).is_empty(), "{letter:?} has no payload");
            env.count("letter edited");
        }
        if letter.is_record && outcome.outcome == Ending::Parked {
            env.count("record parked");
        }
        env.count(format_args!("letter {}", outcome.outcome));
    }
}

impl Letter {
    fn has_ended(&self) -> bool {
        self.ending.is_some_and(Ending::is_final)
    }
}

impl Actor for LetterSender {
    fn config(&self, mode: Mode) -> String {
        // `remember` is how long Weir knows an ended letter's id. `ramp` is how long the rate of
        // retries takes to rise after an outage.
        let remember = retention(mode);
        let limit = if mode == Mode::NoisyTenant { "max_letters = 80" } else { "" };
        format!(
            "[dead_letters]\nremember = '{remember}'\nramp = '2s'\n{limit}\n\
             [dead_letters.policy.default]\nretries = {RETRIES}\nbackoff = '500ms'\n\
             max_backoff = '2s'\ntimeout = '2s'\nordered = true\n\
             [dead_letters.policy.http]\nmode = 'http'\n\
             [dead_letters.target.gateway]\nurl = 'http://gateway.invalid'\n\
             [dead_letters.target.mailer]\nurl = 'http://mailer.invalid'\n"
        )
    }

    fn act(&mut self, env: &mut Env) {
        self.down_until = env.fault_end(Fault::TargetDown, self.down_until);
        let (now, is_up) = (env.now, env.is_kafka_up());
        for (_, result) in self.results.extract_if(.., |(due, _)| is_up && *due <= now) {
            env.send(Topic::Results, result);
        }
        if env.sometimes(0.15) {
            self.send_new(env);
        }
        let is_quiet = matches!(env.phase, Phase::Idle | Phase::Recovery);
        if !self.is_upgraded && (is_quiet || env.sometimes(0.2)) {
            self.is_upgraded = true;
            let registration =
                json!({"service": "orders", "instance": "i0", "capabilities": ["retry-topic"]});
            env.send(Topic::Registrations, registration.to_string());
        }
        let is_known = |it: &&Letter| !it.has_ended() || now - it.ended_at <= LATEST_DUPLICATE;
        // The repeat of a call that was retried and then returned is rightly rejected.
        let may_be_returned = |it: &Letter| !it.is_record && it.status == 402 && it.refusals > 0;
        let known: Vec<_> =
            self.letters.values().filter(is_known).filter(|it| !may_be_returned(it)).collect();
        if !known.is_empty() && env.sometimes(0.15) {
            let text = known[env.rng.below(known.len())].text.clone();
            env.send(Topic::DeadLetters, text);
        }
        // A replay would rightly make a call without a key again.
        let is_replayable = |it: &Letter| it.has_key && it.ending == Some(Ending::Parked);
        let parked = self.letters.iter().find(|(_, letter)| is_replayable(letter));
        if let Some((id, _)) = parked.filter(|_| env.sometimes(0.1)) {
            let replay = json!({"command": "replay", "service": "orders", "letters": [id]});
            env.send(Topic::Overrides, replay.to_string());
        }
        if env.sometimes(0.03) {
            self.send_edit(env);
        }
        // A discard could overtake an edit, which would then be rightly rejected.
        let awaits_edit = self.letters.values().any(|it| it.is_edited && !it.has_ended());
        if env.phase == Phase::Recovery && self.next_cleanup_at <= now && !awaits_edit {
            self.next_cleanup_at = now + 3_000;
            let discard = r#"{"command":"discard","service":"orders","filter":{"state":"parked"}}"#;
            env.send(Topic::Overrides, discard.into());
        }
    }

    fn check(&mut self, outputs: &[Output], env: &mut Env) {
        for control in controls(outputs) {
            self.paused_since = self.paused_since.or(Some(env.now)).filter(|_| control.paused);
        }
        for output in outputs {
            match output {
                Output::Retry(retry) => self.handle_retry(retry, env),
                Output::RetryTombstone { key, .. } => drop(self.commands.remove(key)),
                Output::Outcome(outcome) => self.check_outcome(outcome, env),
                _ => {}
            }
        }
        // The outcome of a letter that has ended was checked above. Every other must still have its
        // payload.
        let touched = outputs.iter().filter_map(|output| match output {
            // The second field of a payload's key is the letter's id.
            Output::PayloadTombstone { key, .. } => key.split('\t').nth(1),
            Output::Outcome(outcome) => Some(outcome.id.as_str()),
            _ => None,
        });
        for id in touched.filter(|id| self.letters.get(*id).is_some_and(|it| !it.has_ended())) {
            assert!(!env.kafka.payload_keys(id).is_empty(), "{id} has lost its payload");
        }
    }

    fn answer(&mut self, job: &Job, env: &mut Env) -> Option<CallResult> {
        let (Subject::Letter(_, id), Call::Http { request, .. }) = (&job.subject, &job.call) else {
            return None;
        };
        Some(self.call(id, Some(request), env))
    }

    fn outstanding(&self, _: &Env) -> Option<String> {
        let open = self.letters.values().find(|letter| !letter.has_ended());
        open.map(|letter| format!("{letter:?} has no final outcome"))
            .or(self.commands.first().map(|key| format!("{key} has no tombstone")))
    }
}
