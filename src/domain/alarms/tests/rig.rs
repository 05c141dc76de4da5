//! Runs one *shard*, the state machine that delivers alarms, in virtual time. The rig makes the
//! shard's calls, to receivers that a test controls.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use weir_testkit::json::includes;

use crate::api::row::Row;
use crate::config::Config;
use crate::domain::alarms::{ALARM_INPUTS, BundleRecord, Bundler};
use crate::domain::delivery::{
    AlarmHash, Call, CallResult, Job, MAX_QUEUE_WAIT, NotificationAlarm, Report, Work,
};
use crate::domain::journal::{Entry, Event};
use crate::domain::limits::LimitReport;
use crate::domain::machine::{Position, StateChange};
use crate::domain::settings::Settings;
use crate::events::{Millis, Topic, parse_event};
use crate::runtime::batch::{Batch, Output};
use crate::runtime::drivers::alarms::AlarmDriver;
use crate::runtime::shard::{DeliveryDriver, PayloadConsumer, PayloadRecord, ShardDriver};

/// The time at which every test starts.
pub const START: Millis = 1_766_620_800_000;
/// A route that sends every alarm to the group `fire`.
pub const ROUTE: &str = "\n[[alarms.route]]\ngroup = 'fire'";

/// One shard in virtual time, with the receivers `a`, `b` and `c`.
pub struct Rig {
    pub now: Millis,
    pub driver: AlarmDriver,
    settings: Settings,
    bundler: Bundler,
    /// The *bundles*, or records of alarms, that the shard has not taken in, by their offsets on
    /// `weir.payloads`.
    waiting: BTreeMap<i64, BundleRecord>,
    payloads_end: i64,
    /// How many records the shard has written to the state topic.
    pub writes: usize,
    pub limit_reports: Vec<LimitReport>,
    /// The last value of each key on the state topic.
    pub state: BTreeMap<String, Vec<u8>>,
    /// The rows that the shard would write to Redis for the API, by name.
    pub rows: BTreeMap<String, Value>,
    /// The fields of each alarm's Redis hash, which has its state and its calls, by the alarm's id.
    pub hashes: BTreeMap<String, BTreeMap<String, String>>,
    /// When each of those hashes expires.
    pub hash_expiries: BTreeMap<String, Millis>,
    /// The queued calls that `serve` has not answered yet.
    pub jobs: Vec<Job>,
    pub outcomes: Vec<Value>,
}

/// Returns settings with the receivers `a`, `b` and `c`, and the group `fire`. `config` is the TOML
/// that follows that group's name.
pub fn settings(config: &str) -> Settings {
    let receivers = ["a", "b", "c"].map(|name| {
        format!("[[alarms.receiver]]\nname = '{name}'\ntopic = '{name}'\nconcurrency = 20\n")
    });
    Config::parse(&format!("{}[[alarms.group]]\nname = 'fire'\n{config}", receivers.concat()), &[])
        .unwrap()
        .settings
}

pub fn alarm(id: impl ToString) -> Value {
    json!({"messageId": id.to_string(), "signalCode": "FA", "senderId": "panel-7", "criteriaIndex": 3, "ttlMs": 10_000})
}

pub fn with(mut alarm: Value, key: &str, value: impl Into<Value>) -> Value {
    alarm[key] = value.into();
    alarm
}

/// Returns the receivers' behaviour for `Rig::serve`. Those in `up` take each alarm, those in
/// `hanging` time out, and the others answer 503. Each character is a name: `"ab"` is `a` and `b`.
pub fn receivers(up: &'static str, hanging: &'static str) -> impl Fn(&str) -> Option<bool> {
    move |receiver| (!hanging.contains(receiver)).then(|| up.contains(receiver))
}

impl Rig {
    /// Starts a shard. `config` is the TOML that follows the name of the group `fire`.
    pub fn new(config: &str) -> Self {
        let (state, rows, hashes, jobs, outcomes) = Default::default();
        let settings = settings(config);
        // The rig runs shard 1 of 2.
        let mut rig = Self {
            now: START,
            driver: AlarmDriver::new(1, 2, &settings),
            settings,
            bundler: Bundler::new(2),
            waiting: BTreeMap::new(),
            payloads_end: 0,
            writes: 0,
            limit_reports: Vec::new(),
            state,
            rows,
            hashes,
            hash_expiries: BTreeMap::new(),
            jobs,
            outcomes,
        };
        rig.crash();
        rig
    }

    /// Replaces the shard with one that is restored from the state topic.
    pub fn crash(&mut self) {
        // The overflow has the offset from which each tenant's bundles wait for room. The runtime
        // stores and restores it, not the driver, so the rig carries it over.
        let overflow = std::mem::take(self.driver.overflow());
        self.driver = AlarmDriver::new(1, 2, &self.settings);
        *self.driver.overflow() = overflow;
        self.state.iter().for_each(|(key, value)| self.driver.restore(key, Some(value)).unwrap());
        self.driver.start(self.now);
        self.driver.set_work_queue_up(true, self.now);
    }

    pub fn send(&mut self, alarms: impl IntoIterator<Item = Value>) {
        let (from, mut bundles) = (Position(Topic::Alarms, 0, 0), Vec::new());
        for alarm in alarms {
            let alarm = parse_event(&alarm.to_string()).unwrap();
            bundles.extend(self.bundler.add(alarm, from, self.now, &self.settings.alarms));
        }
        bundles.extend(self.bundler.drain());
        self.append(bundles);
    }

    /// Sends an alarm of Weir's own.
    pub fn notify(&mut self, own: NotificationAlarm) {
        self.append(vec![BundleRecord::of_notification(own, &self.settings.alarms, 2)]);
    }

    fn append(&mut self, bundles: Vec<BundleRecord>) {
        for bundle in bundles {
            // A bundle's weight is its number of alarms.
            let (offset, count) = (self.payloads_end, self.driver.weight(&bundle.key));
            let tenant = PayloadRecord { offset, key: &bundle.key, value: &[] }.tenant();
            self.driver.overflow().push(tenant, offset, count, self.now);
            self.waiting.insert(offset, bundle);
            self.payloads_end += 1;
        }
        self.apply(Vec::new());
    }

    /// Gives the shard the bundles for which it has room, as the runtime does.
    fn take_in(&mut self, effects: &mut Batch) {
        let mut passed = BTreeSet::new();
        self.waiting.retain(|&offset, BundleRecord { key, value, .. }| {
            let record = PayloadRecord { offset, key, value };
            if passed.contains(record.tenant()) || !self.driver.has_room(record.tenant()) {
                passed.insert(record.tenant().to_owned());
                return true;
            }
            let count = self.driver.weight(key);
            self.driver.overflow().advance(record.tenant(), offset + 1, count);
            self.driver.arrive(record, self.now, effects).unwrap();
            false
        });
        self.driver.advance_to(self.payloads_end);
    }

    pub fn apply(&mut self, events: Vec<Event>) {
        let mut effects = Batch::default();
        for event in events {
            if let Event::Configure(settings) = &event {
                self.settings = Settings::clone(settings);
            }
            self.driver.apply(Entry::observed(self.now, event), self.now, &mut effects);
        }
        self.take_in(&mut effects);
        self.driver.tick(self.now, &mut effects);
        self.writes += effects.state_changes.len();
        for message in effects.messages {
            if let Event::Limit(report) = message.entry.event {
                self.limit_reports.push(*report);
            }
        }
        self.outcomes.extend(effects.outputs.iter().filter_map(|output| {
            if let Output::Outcome(one) = output { Some(json!(one)) } else { None }
        }));
        for StateChange { key, value } in effects.state_changes {
            self.state.remove(&key);
            self.state.extend(value.map(|value| (key, value)));
        }
        for Row { name, content } in effects.rows {
            self.rows.remove(&name);
            self.rows
                .extend(content.map(|(_, json)| (name, serde_json::from_slice(&json).unwrap())));
        }
        for work in effects.work {
            let Work::Alarm(hash_write) = work else { panic!() };
            let hash: BTreeMap<_, _> = hash_write
                .fields
                .into_iter()
                .map(|(name, value)| (name.into_owned(), String::from_utf8(value).unwrap()))
                .collect();
            self.jobs.extend(hash_write.queued.iter().map(|attempt| {
                serde_json::from_str::<Job>(&hash[&AlarmHash::field(*attempt)]).unwrap()
            }));
            self.hash_expiries.insert(hash_write.id.clone(), hash_write.expires_at);
            self.hashes.insert(hash_write.id, hash);
        }
    }

    /// Lets time pass in steps of 50 ms. Returns the receivers of the calls that ended, in order,
    /// as in `"aab"`. `takes` says whether a receiver accepts a call, or `None` if it hangs.
    pub fn serve(&mut self, time: Millis, takes: impl Fn(&str) -> Option<bool>) -> String {
        let mut called = String::new();
        for _ in 0..time / 50 {
            self.now += 50;
            let mut reports = Vec::new();
            // A job's deadline is its timeout plus `MAX_QUEUE_WAIT`, the time that it may be
            // queued.
            self.jobs.retain(|job| {
                let Call::Alarm { receiver, .. } = &job.call else { panic!() };
                let result = match takes(receiver) {
                    Some(true) => CallResult::success(),
                    Some(false) => CallResult { status: Some(503), ..CallResult::failure("busy") },
                    None if self.now >= job.deadline - MAX_QUEUE_WAIT => {
                        CallResult::failure("no answer")
                    }
                    None => return true,
                };
                called += receiver;
                reports.push(Event::Report(Report {
                    subject: job.subject.clone(),
                    attempt: job.attempt,
                    result,
                }));
                false
            });
            // These tell the shard that every alarm sent so far lies before this offset.
            let payloads_end = self.payloads_end;
            reports.extend(ALARM_INPUTS.map(|input| Event::AlarmWatermark { input, payloads_end }));
            self.apply(reports);
        }
        called
    }

    /// Checks the outcomes since the last call against a pattern.
    #[track_caller]
    pub fn expect_outcomes(&mut self, pattern: Value) {
        let outcomes = Value::Array(std::mem::take(&mut self.outcomes));
        assert!(includes(&outcomes, &pattern), "{outcomes:#}");
    }
}
