//! The writing end of the work queue: the Redis streams that hold *jobs*, which are the calls for
//! dead letters and alarms. Each *shard*, the state machine for one partition of the letters or
//! alarms, has a writer of its own.
//!
//! The shard never waits for Redis. Work that cannot be written is dropped, and when Redis is back
//! the shard is told to queue all of its open attempts again.
//!
//! The shard's marker is a Redis key that holds its owner's epoch, a number that grows each time
//! that a node takes the shard over. If the marker is gone, Redis may have lost jobs too.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::{Cmd, RedisResult, Script};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::backlog::Backlog;
use super::keys::Keys;
use crate::domain::delivery::{AlarmHash, Work, WorkStream};
use crate::events::Millis;
use crate::kafka::Clock;
use crate::store::{HealthReporter, RedisConnection, Store, next_check};

static ENQUEUE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("enqueue.lua")));

/// How often the marker is checked while there is no work, and Redis is tried while it is down.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A script blocks all of Redis, so one write has at most this many jobs of each kind.
const MAX_WRITE_JOBS: usize = 250;
/// A write takes no further job of a kind once those that it has are this large.
const MAX_WRITE_BYTES: usize = 512 * 1024;

/// The handle through which a shard queues work. Dropping it stops the task that writes to Redis.
pub struct WorkQueue {
    work: mpsc::UnboundedSender<Work>,
    is_up: watch::Receiver<bool>,
    _writer: JoinSet<()>,
}

impl WorkQueue {
    pub fn open(
        store: Arc<Store>,
        clock: Arc<Clock>,
        shard: i32,
        epoch: i64,
        tokio: &Handle,
    ) -> Self {
        let (work, incoming) = mpsc::unbounded_channel();
        let (availability, is_up) = watch::channel(false);
        // The writer has a connection of its own, so that rewriting the API's tables delays no job.
        let (connection, keys) = (store.new_connection(), Keys::new(store.prefix()));
        let writer =
            Writer { health: store.health_reporter(), clock, connection, keys, shard, epoch };
        let mut tasks = JoinSet::new();
        tasks.spawn_on(writer.run(incoming, availability), tokio);
        Self { work, is_up, _writer: tasks }
    }

    pub fn add(&self, work: Vec<Work>) {
        work.into_iter().try_for_each(|work| self.work.send(work)).ok();
    }

    /// Returns whether the queue is up, if it has gone down or come up since the last call. Each
    /// time it comes up, the shard must queue all of its open attempts again.
    pub fn availability_change(&mut self) -> Option<bool> {
        let has_changed = self.is_up.has_changed().unwrap_or(false);
        has_changed.then(|| *self.is_up.borrow_and_update())
    }
}

struct Writer {
    health: HealthReporter,
    clock: Arc<Clock>,
    connection: RedisConnection,
    keys: Keys,
    shard: i32,
    epoch: i64,
}

impl Writer {
    async fn run(
        mut self,
        mut incoming: mpsc::UnboundedReceiver<Work>,
        is_up: watch::Sender<bool>,
    ) {
        loop {
            // The shard will queue this work again once the queue is up.
            while incoming.try_recv().is_ok() {}
            match self.write_until_lost(&mut incoming, &is_up).await {
                Ok(()) => self.health.worked(),
                Err(error) => self.health.failed(&error),
            }
            // The first attempt to come back is made at once, since Redis may only have been flushed.
            let was_up = is_up.send_if_modified(std::mem::take);
            if !was_up {
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
        }
    }

    /// Sets the shard's marker, and writes work for as long as Redis still has that marker.
    async fn write_until_lost(
        &mut self,
        incoming: &mut mpsc::UnboundedReceiver<Work>,
        is_up: &watch::Sender<bool>,
    ) -> RedisResult<()> {
        let mut backlog = Backlog::default();
        if !self.write(&mut backlog, true).await? {
            return Ok(());
        }
        is_up.send_replace(true);
        loop {
            if backlog.is_empty()
                && let Ok(Some(work)) =
                    tokio::time::timeout_at(next_check(CHECK_INTERVAL), incoming.recv()).await
            {
                backlog.add(work);
            }
            std::iter::from_fn(|| incoming.try_recv().ok()).for_each(|work| backlog.add(work));
            if !self.write(&mut backlog, false).await? {
                return Ok(());
            }
            self.health.worked();
        }
    }

    /// Writes the next part of the backlog: the hashes that have new jobs, the streams' entries,
    /// and last the other hashes, for which no call should wait.
    /// Returns false if the marker is gone or belongs to a later owner.
    ///
    /// A letter's entry holds its job. An alarm's entry only names a Redis hash, which holds the
    /// alarm's state and the jobs of its open attempts.
    async fn write(&mut self, backlog: &mut Backlog, sets_marker: bool) -> RedisResult<bool> {
        let (now, marker) = (self.clock.now(), self.keys.marker(self.shard));
        let mut enqueue = ENQUEUE.key(&marker);
        enqueue.arg(self.epoch).arg(u8::from(sets_marker));
        let (mut with_jobs, mut others) = (Vec::new(), Vec::new());
        for (job, json) in backlog.take_letters(MAX_WRITE_JOBS, MAX_WRITE_BYTES) {
            let guard_ms = (job.deadline - now).max(1);
            // The guard is a key that keeps the job from being queued twice before its deadline.
            enqueue.key(self.keys.stream(WorkStream::Letters)).key(self.keys.guard(&job));
            enqueue.arg(AlarmHash::field(job.attempt)).arg(json).arg(guard_ms);
        }
        for hash in backlog.take_alarms(MAX_WRITE_JOBS, MAX_WRITE_BYTES) {
            let key = self.keys.alarm_hash(&hash.id);
            for attempt in &hash.queued {
                // An alarm's job has no guard, so the marker only fills that key's place.
                enqueue.key(self.keys.stream(hash.queue)).key(&marker);
                enqueue.arg(AlarmHash::field(*attempt)).arg(&key).arg(0);
            }
            let writes = if hash.queued.is_empty() { &mut others } else { &mut with_jobs };
            writes.push(hash_write(&key, &hash, self.epoch, now));
        }
        self.connection.run_all::<()>(with_jobs).await?;
        let has_marker: bool = enqueue.invoke_async(&mut self.connection).await?;
        self.connection.run_all::<()>(others).await?;
        Ok(has_marker)
    }
}

/// Returns the command that replaces an alarm's hash. Its buffers are sized at once, because a flood
/// makes ten thousand of these a second.
fn hash_write(key: &str, hash: &AlarmHash, epoch: i64, now: Millis) -> Cmd {
    const SCRIPT: &str = include_str!("alarm_hash.lua");
    /// The arguments before the fields, and the most that they add to the script and the key.
    const HEAD: (usize, usize) = (7, 64);
    let bytes: usize = hash.fields.iter().map(|(name, value)| name.len() + value.len()).sum();
    let arguments = HEAD.0 + 2 * hash.fields.len();
    let mut write = Cmd::with_capacity(arguments, HEAD.1 + SCRIPT.len() + key.len() + bytes);
    write.arg("EVAL").arg(SCRIPT).arg(1).arg(key);
    write.arg(hash.expires_at - now).arg("epoch").arg(epoch);
    for (name, value) in &hash.fields {
        write.arg(name.as_bytes()).arg(value);
    }
    write
}
