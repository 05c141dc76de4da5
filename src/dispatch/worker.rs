//! One stream's dispatcher: from entries to calls, and from their answers to the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis::{AsyncCommands, RedisResult};
use tokio::sync::mpsc;

use super::Keys;
use super::caller::Caller;
use super::stream::{BEAT, Stream, Taken};
use crate::domain::delivery::{
    AlarmHash, CallResult, Job, Report, Subject, WorkStream, alarm_shard,
};
use crate::domain::journal::{Entry, Event};
use crate::runtime::Context;

/// Calls that one copy has under way for one stream, beside those that each receiver may have.
const AT_ONCE: usize = 4_096;
/// Entries in one read, and reports in one journal record.
const BATCH: usize = 256;
/// How long calls under way may take to end when the copy stops.
const DRAIN: Duration = Duration::from_secs(5);
const TIDY_EVERY: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(250);

/// An entry that is done, and what its shard is to hear.
type Done = (String, Option<(i32, Report)>);

#[derive(Clone, Default)]
struct Held(Arc<Mutex<BTreeSet<String>>>);

impl Held {
    fn ids(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Worker {
    context: Arc<Context>,
    caller: Arc<Caller>,
    queue: WorkStream,
    shards: i32,
    keys: Keys,
    stream: Stream,
    held: Held,
    done: mpsc::UnboundedSender<Done>,
}

pub async fn run(context: Arc<Context>, caller: Arc<Caller>, queue: WorkStream, shards: i32) {
    let keys = Keys::new(&context);
    let consumer = format!(
        "{}-{}-{}",
        gethostname::gethostname().to_string_lossy(),
        std::process::id(),
        context.started_at
    );
    let stream = Stream { link: context.store.new_connection(), key: keys.stream(queue), consumer };
    let (held, (done, ended)) = (Held::default(), mpsc::unbounded_channel());
    let apart = Stream { link: context.store.new_connection(), ..stream.clone() };
    let reporter = tokio::spawn(report(context.clone(), apart, held.clone(), ended));
    let mut worker =
        Worker { context: context.clone(), caller, queue, shards, keys, stream, held, done };
    while let Some(Err(error)) = context.stop.run_until_cancelled(worker.work()).await {
        // A flush takes the group with it. The shards' writers say when Redis is away.
        tracing::debug!(%error, "the dispatcher of {queue} starts again");
        if !matches!(error.code(), Some("NOGROUP" | "UNBLOCKED")) {
            tokio::time::sleep(RETRY).await;
        }
    }
    drop(worker);
    tokio::time::timeout(DRAIN, reporter).await.ok();
}

impl Worker {
    /// Returns only with an error.
    async fn work(&mut self) -> RedisResult<()> {
        while self.context.settings().is_none() {
            tokio::time::sleep(RETRY).await;
        }
        self.stream.join().await?;
        let (mut beaten_at, mut tidied_at) = (Instant::now() - BEAT, Instant::now());
        loop {
            let room = self.limit().saturating_sub(self.held.ids().len());
            let entries = if beaten_at.elapsed() >= BEAT {
                beaten_at = Instant::now();
                let held = self.held.ids().iter().cloned().collect();
                self.stream.beat(held, room.min(AT_ONCE)).await?
            } else if room == 0 {
                tokio::time::sleep(RETRY / 10).await;
                continue;
            } else {
                self.stream.read(room.min(BATCH)).await?
            };
            self.start(entries).await?;
            if tidied_at.elapsed() >= TIDY_EVERY {
                tidied_at = Instant::now();
                self.stream.remove_the_gone().await?;
            }
        }
    }

    /// However many receivers hang, they leave room for the others.
    fn limit(&self) -> usize {
        let settings = self.context.settings().filter(|_| self.queue != WorkStream::Letters);
        let receivers = settings.iter().flat_map(|settings| &settings.alarms.receiver);
        AT_ONCE + receivers.map(|receiver| receiver.concurrency.get() as usize).sum::<usize>()
    }

    async fn start(&mut self, mut entries: Vec<Taken>) -> RedisResult<()> {
        entries.retain(|entry| !self.held.ids().contains(&entry.id));
        let jobs: Vec<Option<String>> = if self.queue == WorkStream::Letters {
            entries.iter_mut().map(|entry| Some(std::mem::take(&mut entry.value))).collect()
        } else {
            self.stream
                .link
                .run_all(
                    entries
                        .iter()
                        .map(|entry| redis::Cmd::hget(&entry.value, &entry.field))
                        .collect(),
                )
                .await?
        };
        for (entry, job) in entries.into_iter().zip(jobs) {
            let lost = match job.and_then(|job| serde_json::from_str::<Job>(&job).ok()) {
                // Its shard learns from the silence that nobody knows how it went.
                Some(job) if entry.is_reclaimed && job.is_unrepeatable => None,
                Some(job) if self.context.clock.now() + job.timeout > job.deadline => {
                    self.stream.link.del::<_, ()>(self.keys.queued(&job)).await?;
                    Some((
                        job.shard,
                        Report {
                            subject: job.subject,
                            attempt: job.attempt,
                            answer: CallResult::lost(),
                        },
                    ))
                }
                Some(job) => {
                    self.call(entry.id, job);
                    continue;
                }
                None => self.lost_alarm(&entry),
            };
            self.held.ids().insert(entry.id.clone());
            self.done.send((entry.id, lost)).ok();
        }
        Ok(())
    }

    fn call(&self, id: String, job: Job) {
        self.held.ids().insert(id.clone());
        let (caller, done) = (self.caller.clone(), self.done.clone());
        tokio::spawn(async move {
            let Job { shard, subject, attempt, timeout, call, .. } = job;
            let answer = caller.call(call, timeout).await;
            done.send((id, answer.map(|answer| (shard, Report { subject, attempt, answer })))).ok();
        });
    }

    /// For an entry whose hash, or whose job in it, is gone.
    fn lost_alarm(&self, entry: &Taken) -> Option<(i32, Report)> {
        let (id, attempt) =
            (entry.value.strip_prefix(&self.keys.message(""))?, AlarmHash::attempt(&entry.field)?);
        Some((
            alarm_shard(id, self.shards),
            Report { subject: Subject::Alarm(id.into()), attempt, answer: CallResult::lost() },
        ))
    }
}

/// Journals reports, and then acknowledges their entries.
async fn report(
    context: Arc<Context>,
    stream: Stream,
    held: Held,
    mut ended: mpsc::UnboundedReceiver<Done>,
) {
    let mut batch = Vec::new();
    while ended.recv_many(&mut batch, BATCH).await > 0 {
        let (ids, reports): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let mut by_shard: BTreeMap<i32, Vec<Entry>> = BTreeMap::new();
        for (shard, report) in reports.into_iter().flatten() {
            by_shard
                .entry(shard)
                .or_default()
                .push(Entry::observed(context.clock.now(), Event::Report(report)));
        }
        for (shard, entries) in by_shard {
            while context
                .kafka
                .journal(crate::events::Topic::DeliveryJournal, shard, &entries)
                .await
                .is_err()
            {
                tokio::time::sleep(RETRY).await;
            }
        }
        // Reports must not wait for a Redis that hangs. Should this fail, the entries are reclaimed.
        let (mut stream, held) = (stream.clone(), held.clone());
        let finish = tokio::spawn(async move {
            stream.finish(&ids).await.ok();
            let mut held = held.ids();
            for id in &ids {
                held.remove(id);
            }
        });
        if context.stop.is_cancelled() {
            finish.await.ok();
        }
    }
}
