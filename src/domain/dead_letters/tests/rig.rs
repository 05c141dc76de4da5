//! Runs one letter shard, the state machine that schedules retries of dead letters, in virtual
//! time.
//!
//! The rig stands in for the stages around the shard:
//!
//! - the letter ingest, which copies each dead letter to the topic `weir.payloads`;
//! - the control ingest, which passes on the results of attempts, and replays and discards;
//! - the fleet shard, which reports paused services, live instances and the status of targets.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::api::letters::LetterShardView;
use crate::api::view::View;
use crate::config::Config;
use crate::domain::dead_letters::{Arrival, Pointer, TopicAccess};
use crate::domain::delivery::{
    CallResult, Conditions, Interests, Job, PolicyLabels, Report, ServiceConditions, Subject, Work,
};
use crate::domain::journal::{Entry, Event};
use crate::domain::limits::LimitReport;
use crate::domain::machine::{Position, StateChange, encode};
use crate::domain::settings::Settings;
use crate::events::{DependencyStatus, Millis, Retry, Topic, parse_event};
use crate::runtime::batch::{Batch, Output};
use crate::runtime::drivers::dead_letters::LetterDriver;
use crate::runtime::shard::{DeliveryDriver, PayloadConsumer, PayloadRecord, ShardDriver};
use weir_testkit::json::includes;

/// The time at which every test starts.
pub const START: Millis = 1_766_620_800_000;
/// The shard's partition of `weir.delivery-journal`. Even partitions hold letters.
const SHARD: i32 = 0;
const SHARDS: i32 = 2;

pub struct Rig {
    pub now: Millis,
    pub driver: LetterDriver,
    settings: Settings,
    /// The last value of each key on the state topic.
    pub state: BTreeMap<String, Vec<u8>>,
    /// The records of `weir.payloads`, indexed by offset.
    payloads: Vec<Arrival>,
    /// What the fleet shard reports about `s`, the service that sends most tests' letters, and
    /// about any other that the shard asks for.
    pub service: ServiceConditions,
    /// If this is set, the other services have no instances.
    pub live_services: Option<BTreeSet<&'static str>>,
    /// The one service that is reported as live for at least a minute.
    pub established: Option<&'static str>,
    /// The services and targets that the shard last asked the fleet shard about.
    pub interests: Interests,
    /// The labels that the fleet shard reports.
    pub labels: Option<PolicyLabels>,
    /// The shard's share of the budget of `t`, if that has one.
    pub share: Option<f64>,
    pub limits: Vec<LimitReport>,
    /// The status of `t`, the dependency that the failed calls went to.
    pub target: Option<DependencyStatus>,
    /// The version of `t` that is deployed.
    pub version: &'static str,
    /// Whether the control ingest reports that it has read its inputs.
    pub has_watermark: bool,
    /// Whether the letter ingest reports that it has read its input.
    pub has_letter_watermark: bool,
    /// What a check of the service's control topic finds, and how many there have been.
    pub topic_access: TopicAccess,
    pub topic_checks: usize,
    /// The keys of the retry commands that the shard has deleted.
    pub tombstones: Vec<String>,
    /// The retry commands that `serve` has not answered, each with the time at which it was sent.
    pub commands: Vec<(Millis, Retry)>,
    /// The attempts that the shard has queued for Weir's own workers, and not for an instance.
    pub jobs: Vec<Job>,
    pub outcomes: Vec<Value>,
    pub decisions: Vec<Value>,
    pub rejected: Vec<String>,
    /// The rows that the shard would write to Redis, by the id of their letter.
    pub rows: BTreeMap<String, Value>,
    pub view: Option<std::sync::Arc<LetterShardView>>,
}

/// Returns the letter for a call of `s` to `t` that got a 503. The fields of `more` replace those
/// of that letter.
pub fn call(id: impl ToString, more: Value) -> Value {
    let id = id.to_string();
    let mut letter = json!({"id": id, "service": "s", "target": "t", "status": 503, "idempotencyKey": id,
        "request": {"method": "POST", "url": "/pay", "body": "{}"}});
    more.as_object().unwrap().iter().for_each(|(key, value)| letter[key] = value.clone());
    letter
}

pub fn failure(status: u16) -> CallResult {
    CallResult { status: Some(status), ..CallResult::failure("no") }
}

/// Parses `config` as the text after `[dead_letters.policy.default]`. That policy has no jitter.
fn settings(config: &str) -> Settings {
    let config = format!("[dead_letters.policy.default]\njitter = 0.0\n{config}");
    Config::parse(&config, &[]).unwrap().settings
}

impl Rig {
    /// Starts a shard. `config` is the TOML that follows `[dead_letters.policy.default]`.
    pub fn new(config: &str) -> Self {
        let settings = settings(config);
        // `retry_readers` are the instances that read retry commands from the service's own topic.
        let service = ServiceConditions {
            instances: ["a", "b"].map(|id| id.parse().unwrap()).into(),
            retry_readers: ["a", "b"].map(|id| id.parse().unwrap()).into(),
            ..Default::default()
        };
        let (state, payloads, commands, jobs, outcomes, decisions, rejected, rows) =
            Default::default();
        let driver = LetterDriver::new(SHARD, SHARDS, &settings);
        let mut rig = Self {
            now: START,
            driver,
            settings,
            state,
            payloads,
            service,
            live_services: None,
            established: None,
            interests: Interests::new(),
            labels: None,
            share: None,
            limits: Vec::new(),
            target: None,
            version: "1",
            has_watermark: true,
            has_letter_watermark: true,
            topic_access: TopicAccess::Writable { max_bytes: 8 << 20 },
            topic_checks: 0,
            tombstones: Vec::new(),
            commands,
            jobs,
            outcomes,
            decisions,
            rejected,
            rows,
            view: None,
        };
        rig.crash();
        rig
    }

    pub fn restart_with(&mut self, config: &str) {
        self.settings = settings(config);
        self.crash();
    }

    /// Restarts the shard with a `memory.limit` that may be below the least that a file can set.
    pub fn limit_memory(&mut self, mib: u64) {
        self.settings.memory.limit = bytesize::ByteSize::mib(mib);
        self.crash();
    }

    /// Reports the letter ingest's input as read, with `unread` letters still ahead of the shard.
    pub fn send_letter_watermark(&mut self, unread: i64) {
        self.apply(Event::LetterWatermark { payloads_end: self.payloads.len() as i64 + unread });
    }

    /// Replaces the shard with one that is restored from the state topic.
    pub fn crash(&mut self) {
        self.driver = LetterDriver::new(SHARD, SHARDS, &self.settings);
        self.state.iter().for_each(|(key, value)| self.driver.restore(key, Some(value)).unwrap());
        self.driver.start(self.now);
        // The work queue, in Redis, is where `jobs` would go.
        self.driver.set_work_queue_up(true, self.now);
    }

    /// Appends letters to `weir.payloads`, and lets the shard read them whether or not it has room.
    /// One whose id starts with `adopted` counts as read from another framework's dead-letter topic.
    pub fn send(&mut self, letters: impl IntoIterator<Item = Value>) {
        self.send_delayed(letters, 0);
    }

    /// Like [`send`](Self::send), for letters that the broker took `delay` ago.
    pub fn send_delayed(&mut self, letters: impl IntoIterator<Item = Value>, delay: Millis) {
        let mut effects = Batch::default();
        for letter in letters {
            let key = self.payloads.len() as i64;
            // An adopted letter has no position on Weir's own input topic.
            let is_adopted = letter["id"].as_str().is_some_and(|id| id.starts_with("adopted"));
            let from = (!is_adopted).then_some(Position(Topic::DeadLetters, 0, key));
            // Of a letter that is too large to copy, Weir keeps only this position.
            let pointer = || Pointer {
                topic: "in".into(),
                partition: 0,
                offset: key,
                removed_at: Some(START + 1),
            };
            let arrival = Arrival::new(
                parse_event(&letter.to_string()).unwrap(),
                from,
                (self.now - delay, key as u32),
                &self.settings.letters,
                pointer,
            );
            let (name, value) = (arrival.head.payload_key(), encode(&arrival));
            self.payloads.push(arrival);
            let record = PayloadRecord { offset: key, key: &name, value: &value };
            self.driver.arrive(record, self.now, &mut effects).unwrap();
        }
        self.commit(effects);
    }

    pub fn apply(&mut self, event: Event) {
        let mut effects = Batch::default();
        self.driver.apply(
            Entry { at: self.now, from: Some(Position(Topic::Results, 0, 0)), event },
            self.now,
            &mut effects,
        );
        self.commit(effects);
    }

    /// Sends a replay or a discard for the service `s`.
    pub fn send_override(&mut self, mut request: Value) {
        request["service"] = "s".into();
        self.apply(Event::Override(Box::new(parse_event(&request.to_string()).unwrap())));
    }

    pub fn report(&mut self, id: &str, attempt: u32, result: CallResult) {
        let subject = Subject::Letter("s".parse().unwrap(), id.parse().unwrap());
        self.apply(Event::Report(Report { subject, attempt, result }));
    }

    /// Lets time pass in steps of 100 ms, each with reports that the inputs have been read, and
    /// with a new answer from the fleet shard.
    pub fn advance(&mut self, time: Millis) {
        for _ in 0..time / 100 {
            self.now += 100;
            if self.has_watermark {
                self.apply(Event::Watermark);
            }
            if self.has_letter_watermark {
                self.send_letter_watermark(0);
            }
            self.apply(Event::Conditions(Box::new(self.conditions())));
        }
    }

    /// Returns the fleet shard's answer for `s` and `t`, and for all that the shard has asked about.
    fn conditions(&self) -> Conditions {
        let mut interests = self.interests.clone();
        interests.entry("s".parse().unwrap()).or_default().insert("t".parse().unwrap());
        let services = interests.into_iter().map(|(name, targets)| {
            let is_live = self.live_services.as_ref().is_none_or(|it| it.contains(name.as_str()));
            let service = ServiceConditions {
                targets: targets.into_iter().map(|target| (target, self.target)).collect(),
                is_established: self.established == Some(name.as_str()),
                ..if is_live { self.service.clone() } else { ServiceConditions::default() }
            };
            (name, service)
        });
        let versions = [("t".parse().unwrap(), [self.version.to_owned()].into())].into();
        // `known` would list every service of the fleet.
        Conditions {
            services: services.collect(),
            versions,
            known: None,
            labels: self.labels.clone(),
            budgets: self
                .share
                .map(|rate| ("t".parse().unwrap(), Some(rate)))
                .into_iter()
                .collect(),
        }
    }

    /// Lets time pass, and answers each command at once. Returns when each command was sent, in
    /// milliseconds since `START`.
    pub fn serve(&mut self, time: Millis, answer: impl Fn(&Retry) -> CallResult) -> Vec<Millis> {
        let mut times = Vec::new();
        for _ in 0..time / 100 {
            self.advance(100);
            while !self.commands.is_empty() {
                let (at, retry) = self.commands.remove(0);
                times.push(at - START);
                let (attempt, result) = (retry.attempt, answer(&retry));
                let subject = Subject::Letter(retry.service, retry.id);
                self.apply(Event::Report(Report { subject, attempt, result }));
            }
        }
        times
    }

    /// Does what [`serve`](Self::serve) does with one commit for all answers that are ready, which
    /// is faster for many letters. Returns the number of commands.
    pub fn serve_in_batches(
        &mut self,
        time: Millis,
        answer: impl Fn(&Retry) -> CallResult,
    ) -> usize {
        let mut count = 0;
        for _ in 0..time / 100 {
            self.advance(100);
            while !self.commands.is_empty() {
                let mut effects = Batch::default();
                for (_, retry) in std::mem::take(&mut self.commands) {
                    count += 1;
                    let (attempt, result) = (retry.attempt, answer(&retry));
                    let subject = Subject::Letter(retry.service, retry.id);
                    let event = Event::Report(Report { subject, attempt, result });
                    self.driver.apply(Entry::observed(self.now, event), self.now, &mut effects);
                }
                self.commit(effects);
            }
        }
        count
    }

    /// Runs the shard's timers, does the runtime's I/O for it, and records the effects.
    fn commit(&mut self, mut effects: Batch) {
        self.driver.machine_mut().advance_watermark(self.payloads.len() as i64);
        for request in self.driver.machine_mut().control_topics_to_check(self.now) {
            self.topic_checks += 1;
            self.driver.machine_mut().set_topic_access(
                request.service,
                self.topic_access.clone(),
                self.now,
            );
        }
        self.driver.tick(self.now, &mut effects);
        for key in self.driver.machine_mut().wanted_payloads(self.now) {
            self.driver
                .machine_mut()
                .cache_payload(key, self.payloads[key as usize].letter.clone());
        }
        for output in effects.outputs {
            match output {
                Output::Retry(retry) => self.commands.push((self.now, *retry)),
                Output::RetryTombstone { key, .. } => self.tombstones.push(key),
                Output::Outcome(outcome) => self.outcomes.push(json!(outcome)),
                Output::Decision(decision) => self.decisions.push(json!(decision)),
                Output::Rejected { error, .. } => self.rejected.push(error.to_string()),
                Output::PayloadTombstone { key, .. } => {
                    // A payload's key ends in its nonce, which the rig sets to its offset.
                    let offset: usize = key.rsplit('.').next().unwrap().parse().unwrap();
                    assert_eq!(self.payloads[offset].head.payload_key(), key);
                    self.payloads[offset].letter = None;
                }
                _ => {}
            }
        }
        for message in effects.messages {
            match message.entry.event {
                // A reading is the shard's periodic report to the fleet shard.
                Event::LetterReading(reading) => self.interests = reading.interests,
                Event::Limit(report) => self.limits.push(*report),
                _ => {}
            }
        }
        for StateChange { key, value } in effects.state_changes {
            match value {
                Some(value) => self.state.insert(key, value),
                None => self.state.remove(&key),
            };
        }
        for row in effects.rows {
            let id = row.name.rsplit('\t').next().unwrap().to_owned();
            match row.content {
                Some((_, json)) => self.rows.insert(id, serde_json::from_slice(&json).unwrap()),
                None => self.rows.remove(&id),
            };
        }
        self.jobs.extend(
            effects
                .work
                .into_iter()
                .filter_map(|work| if let Work::Letter(job) = work { Some(*job) } else { None }),
        );
        if let Some(View::LetterShard(view)) = effects.views.pop().and_then(|change| change.view) {
            self.view = Some(view);
        }
    }

    /// Returns how many records of `weir.payloads` have no tombstone.
    pub fn payload_count(&self) -> usize {
        self.payloads.iter().filter(|arrival| arrival.letter.is_some()).count()
    }

    /// Checks the outcomes since the last call against a pattern.
    #[track_caller]
    pub fn expect_outcomes(&mut self, pattern: Value) {
        let outcomes = Value::Array(std::mem::take(&mut self.outcomes));
        assert!(includes(&outcomes, &pattern), "{outcomes:#}");
    }
}
