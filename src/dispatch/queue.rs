//! A shard's end of the work queue. It never waits for Redis: work that cannot be written is
//! dropped, and the shard is told to queue again what is still open.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::{RedisResult, Script};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::Keys;
use super::backlog::Backlog;
use crate::domain::delivery::{AlarmHash, Work, WorkStream};
use crate::domain::journal::to_json;
use crate::runtime::Context;
use crate::store::RedisConnection;

static ENQUEUE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("enqueue.lua")));

/// How often the marker is checked while there is no work, and Redis is tried while it is away.
const CHECK: Duration = Duration::from_millis(500);
/// A script holds up all of Redis, so each call carries this many jobs of a kind at most.
const CALL_JOBS: usize = 250;

pub struct WorkQueue {
    work: mpsc::UnboundedSender<Work>,
    /// While it is up, how often it has come up.
    state: watch::Receiver<Option<u64>>,
    _writer: JoinSet<()>,
}

impl WorkQueue {
    pub fn open(context: &Arc<Context>, shard: i32, epoch: i64) -> Self {
        let ((work, taken), (told, state)) = (mpsc::unbounded_channel(), watch::channel(None));
        // Its own connection, so that no refill of a view delays a job.
        let (link, keys) = (context.store.new_connection(), Keys::new(context));
        let mut tasks = JoinSet::new();
        tasks.spawn_on(
            Writer { context: context.clone(), link, keys, shard, epoch }.run(taken, told),
            &context.tokio,
        );
        Self { work, state, _writer: tasks }
    }

    pub fn add(&self, work: Vec<Work>) {
        work.into_iter().try_for_each(|work| self.work.send(work)).ok();
    }

    /// Returns whether the queue is up, if it has gone down or come up since the last call. Each
    /// time it comes up, the shard must queue all of its open attempts again.
    pub fn availability_change(&mut self) -> Option<bool> {
        let has_changed = self.state.has_changed().unwrap_or(false);
        has_changed.then(|| self.state.borrow_and_update().is_some())
    }
}

struct Writer {
    context: Arc<Context>,
    link: RedisConnection,
    keys: Keys,
    shard: i32,
    epoch: i64,
}

impl Writer {
    async fn run(
        mut self,
        mut taken: mpsc::UnboundedReceiver<Work>,
        state: watch::Sender<Option<u64>>,
    ) {
        for count in 0.. {
            while taken.try_recv().is_ok() {}
            let mut outcome = self.write(Vec::new(), true).await;
            if matches!(outcome, Ok(true)) {
                state.send_replace(Some(count));
            }
            let mut backlog = Backlog::default();
            while matches!(outcome, Ok(true)) {
                if backlog.is_empty()
                    && let Ok(Some(work)) = tokio::time::timeout(CHECK, taken.recv()).await
                {
                    backlog.add(work);
                }
                std::iter::from_fn(|| taken.try_recv().ok()).for_each(|work| backlog.add(work));
                outcome = self.write(backlog.take(CALL_JOBS), false).await;
            }
            // The ledger's writer says when Redis is away. This connection may learn it only afterwards.
            if let Some(error) = outcome.err().filter(|error| !error.is_io_error()) {
                self.context.store.status().failed(error);
            }
            // After a flush there is no cause to wait.
            if !state.send_if_modified(|state| state.take().is_some()) {
                tokio::time::sleep(CHECK).await;
            }
        }
    }

    /// Says whether Redis still has all that was written before.
    async fn write(&mut self, work: Vec<Work>, is_first: bool) -> RedisResult<bool> {
        let (now, marker) = (self.context.clock.now(), self.keys.marker(self.shard));
        let mut call = ENQUEUE.key(&marker);
        call.arg(self.epoch).arg(u8::from(is_first));
        let mut hashes = Vec::new();
        for work in work {
            match work {
                Work::Letter(job) => {
                    call.key(self.keys.stream(WorkStream::Letters)).key(self.keys.queued(&job));
                    call.arg(AlarmHash::field(job.attempt))
                        .arg(to_json(&job))
                        .arg((job.deadline - now).max(1));
                }
                Work::Alarm(message) => {
                    let key = self.keys.message(&message.id);
                    for attempt in &message.queued {
                        call.key(self.keys.stream(message.queue)).key(&marker);
                        call.arg(AlarmHash::field(*attempt)).arg(&key).arg(0);
                    }
                    hashes.push((key, message));
                }
            }
        }
        let write = |(key, message): (String, Box<AlarmHash>)| {
            let mut write = redis::cmd("EVAL");
            write.arg(include_str!("message.lua")).arg(1).arg(key).arg(message.expires_at - now);
            write.arg("epoch").arg(self.epoch).arg(message.fields);
            write
        };
        let hashes = hashes.into_iter().map(write).collect();
        self.link.run_all::<()>(hashes).await?;
        call.invoke_async(&mut self.link).await
    }
}
