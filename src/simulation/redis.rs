//! The work queue and its dispatchers, after `dispatch`.

use std::collections::BTreeMap;

use super::SHARDS;
use super::scene::Scene;
use super::trouble::Trouble;
use crate::domain::delivery::{AlarmHash, CallResult, Job, Report, Subject, Work, alarm_shard};
use crate::domain::journal::{Entry, Event};
use crate::events::{Millis, Topic};

/// An entry whose dispatcher has died is taken over after this long.
const ORPHANED: Millis = 4_000;

#[derive(Default)]
pub struct Redis {
    away_until: Millis,
    is_away: bool,
    /// How often it has come back, or has been flushed.
    life: u64,
    data: Data,
    /// Of the calls that have been made, each with when it ends and its shard.
    reports: Vec<(Millis, i32, Report)>,
}

/// What a flush takes.
#[derive(Default)]
struct Data {
    stream: Vec<Queued>,
    /// By letter and attempt, until when that job is not queued again.
    guards: BTreeMap<String, Millis>,
    hashes: BTreeMap<String, AlarmHash>,
}

struct Queued {
    item: Item,
    /// When another dispatcher takes it, if one had it before.
    reclaimed_at: Option<Millis>,
}

enum Item {
    Letter(Box<Job>),
    Alarm(String, u32),
}

impl Redis {
    /// Returns `None` while Redis is down. The number changes whenever it may have lost jobs.
    pub fn generation(&self) -> Option<u64> {
        (!self.is_away).then_some(self.life)
    }

    /// Expiries are sent as durations, so they lose the `skew` of their owner.
    pub fn add(&mut self, work: Vec<Work>, skew: Millis, scene: &Scene) {
        let Data { stream, guards, hashes } = &mut self.data;
        let mut queue = |item| stream.push(Queued { item, reclaimed_at: None });
        for work in work.into_iter().filter(|_| !self.is_away) {
            match work {
                Work::Letter(job) => {
                    let guard = guards.entry(guard(&job)).or_default();
                    if *guard <= scene.now {
                        *guard = job.deadline - skew;
                        queue(Item::Letter(job));
                    }
                }
                Work::Alarm(mut message) => {
                    message
                        .queued
                        .iter()
                        .for_each(|it| queue(Item::Alarm(message.id.clone(), *it)));
                    message.expires_at -= skew;
                    hashes.insert(message.id.clone(), *message);
                }
            }
        }
    }

    pub fn step(
        &mut self,
        scene: &mut Scene,
        mut call: impl FnMut(&Job, &mut Scene) -> CallResult,
    ) {
        self.away_until = scene.spell(Trouble::RedisAway, self.away_until);
        self.is_away = scene.lasts(self.away_until);
        self.life += u64::from(self.is_away);
        if scene.strikes(Trouble::RedisFlushed) {
            (self.data, self.life) = (Data::default(), self.life + 1);
        }
        if !scene.is_weir_up() {
            return;
        }
        let now = scene.now;
        let is_due = |it: &mut Queued| !self.is_away && it.reclaimed_at.is_none_or(|at| at <= now);
        for queued in Vec::from_iter(self.data.stream.extract_if(.., is_due)) {
            self.dispatch(queued, scene, &mut call);
        }
        if scene.is_kafka_up() {
            for (_, shard, report) in self.reports.extract_if(.., |(due, ..)| *due <= now) {
                scene.note(format_args!("{report:?}"));
                let entry = Entry::observed(now, Event::Report(report));
                scene.kafka.journal((Topic::DeliveryJournal, shard), &[entry]);
            }
        }
    }

    fn dispatch(
        &mut self,
        Queued { item, reclaimed_at }: Queued,
        scene: &mut Scene,
        call: impl FnOnce(&Job, &mut Scene) -> CallResult,
    ) {
        let job = match &item {
            Item::Letter(job) => Job::clone(job),
            Item::Alarm(id, attempt) => match self.data.alarm_job(id, *attempt, scene.now) {
                Some(job) => job,
                None => {
                    let subject = Subject::Alarm(id.as_str().into());
                    let report = Report { subject, attempt: *attempt, answer: CallResult::lost() };
                    return self.reports.push((scene.now, alarm_shard(id, SHARDS), report));
                }
            },
        };
        if reclaimed_at.is_some() && job.is_unrepeatable {
            return;
        }
        let report = |answer| Report { subject: job.subject.clone(), attempt: job.attempt, answer };
        if scene.now + job.timeout > job.deadline {
            self.data.guards.remove(&guard(&job));
            return self.reports.push((scene.now, job.shard, report(CallResult::lost())));
        }
        let answer = call(&job, scene);
        let took = if scene.strikes(Trouble::SlowCall) { job.timeout } else { 0 };
        let has_died = scene.strikes(Trouble::DispatcherDies);
        if !has_died {
            self.reports.push((scene.now + took, job.shard, report(answer)));
        }
        if has_died || scene.strikes(Trouble::DispatcherDiesLater) {
            self.data.stream.push(Queued { item, reclaimed_at: Some(scene.now + took + ORPHANED) });
        }
    }
}

impl Data {
    fn alarm_job(&self, id: &str, attempt: u32, now: Millis) -> Option<Job> {
        let hash = self.hashes.get(id).filter(|hash| now < hash.expires_at)?;
        let (_, job) = hash.fields.iter().find(|(name, _)| *name == AlarmHash::field(attempt))?;
        Some(serde_json::from_slice(job).expect("a dispatcher reads a job"))
    }
}

fn guard(job: &Job) -> String {
    format!("{:?} {}", job.subject, job.attempt)
}
