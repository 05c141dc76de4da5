//! Makes the attempts that Weir asks of this instance, each on a thread of its own, and reports
//! how they went.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::board::Board;
use super::commands::Commands;
use super::record::Source;
use super::waiter::Waiter;
use super::{Failure, HandlerError, Record, Trouble, now};
use crate::events::{
    AttemptResult, InstanceId, InstanceStatus, LetterId, Millis, Retry, ServiceName, Topic,
};

/// How many attempts are known, so that a command that comes twice is run once.
const REMEMBERED: usize = 10_000;
/// How long an attempt waits for a starting client to learn whether it is paused.
const START_TIMEOUT: Duration = Duration::from_secs(3);
const REPORT_DELAY: Duration = Duration::from_secs(1);

type Run = dyn Fn(&Retry, &Waiter) -> Result<(), Failure> + Send + Sync;

pub(super) struct RetryHandler(Box<Run>);

impl RetryHandler {
    pub fn new(
        handler: impl AsyncFn(&Retry) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        Self(Box::new(move |retry, waiter| waiter.handle(&handler, retry)))
    }
}

impl fmt::Debug for RetryHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RetryHandler")
    }
}

/// A [`Retry`] whose letter is not read yet, so that one that cannot be read is still answered.
#[derive(Deserialize)]
struct Command {
    command: String,
    service: ServiceName,
    instance: InstanceId,
    id: LetterId,
    attempt: u32,
    deadline: Millis,
    letter: Box<RawValue>,
}

pub(super) struct Retrier {
    board: Arc<Board>,
    handler: Option<RetryHandler>,
    concurrency: u32,
    /// Attempts that have yet to end or to be reported.
    running: watch::Sender<u32>,
    /// Cancelled once the instance has taken its leave.
    pub done: CancellationToken,
}

/// The place of one attempt among those that may run at once.
struct Slot(Arc<Retrier>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.running.send_modify(|count| *count -= 1);
    }
}

/// Each attempt with the time until which it is known.
#[derive(Default)]
struct Seen(BTreeMap<(LetterId, u32), Millis>);

impl Seen {
    /// After this time past its deadline, the same id and number are another letter's.
    const LINGER: Millis = 60_000;

    fn is_new(&mut self, command: &Command, now: Millis) -> bool {
        if self.0.len() >= REMEMBERED {
            let mut times: Vec<_> = self.0.values().copied().collect();
            let median = *times.select_nth_unstable(REMEMBERED / 2).1;
            self.0.retain(|_, until| *until > median);
        }
        let until = command.deadline.max(now).saturating_add(Self::LINGER);
        self.0.insert((command.id.clone(), command.attempt), until).is_none_or(|old| old < now)
    }
}

impl Retrier {
    pub fn new(board: Arc<Board>, handler: Option<RetryHandler>, concurrency: u32) -> Arc<Self> {
        let (running, done) = (watch::Sender::new(0), CancellationToken::new());
        Arc::new(Self { board, handler, concurrency, running, done })
    }

    /// Reads commands until it is [`done`](Self::done). It waits while every slot is taken.
    pub fn run(self: &Arc<Self>, commands: Commands) {
        let (mut seen, waiter) = (Seen::default(), Waiter::until(None));
        let key_start = Retry::key(&self.board.courier.service, "");
        commands.run(&self.done, |record| {
            if record.key().is_none_or(|key| key.starts_with(key_start.as_bytes()))
                && let Some(command) = self.read(record)
                && seen.is_new(&command, now())
            {
                waiter.wait(self.done.run_until_cancelled(self.fewer_than(self.concurrency)));
                self.spawn(command);
            }
        });
    }

    /// Waits until fewer than `count` attempts are under way.
    pub async fn fewer_than(&self, count: u32) {
        let _ = self.running.subscribe().wait_for(|running| *running < count).await;
    }

    fn read(&self, record: &BorrowedMessage<'_>) -> Option<Command> {
        let command: Command = serde_json::from_slice(record.payload()?)
            .inspect_err(|error| {
                let (topic, offset) = (record.topic(), record.offset());
                tracing::warn!(topic, offset, "skipped a record that is no retry command: {error}");
            })
            .ok()?;
        let is_ours = command.service == self.board.courier.service
            && command.instance == self.board.instance;
        (is_ours && command.command == Retry::COMMAND).then_some(command)
    }

    fn spawn(self: &Arc<Self>, command: Command) {
        self.running.send_modify(|count| *count += 1);
        let slot = Slot(self.clone());
        let spawned = thread::Builder::new().name("weir-retry".into()).spawn(move || {
            let retrier = &slot.0;
            let _runtime = retrier.board.runtime.enter();
            let (id, attempt) = (command.id.clone(), command.attempt);
            let _span = tracing::warn_span!("retry", %id, attempt).entered();
            retrier.report(id, attempt, retrier.attempt(command).err());
        });
        if let Err(error) = spawned {
            tracing::warn!("cannot start a retry, so Weir will count it as failed: {error}");
        }
    }

    fn attempt(&self, command: Command) -> Result<(), Failure> {
        let Command { command, service, instance, id, attempt, deadline, letter } = command;
        let refusal = |class: &str, why: &str| {
            Failure::unsent(format_args!("{} {why}", self.board.instance)).exception(class)
        };
        let letter = serde_json::from_str(letter.get()).map_err(|error| {
            refusal("UnreadableLetter", &format!("cannot read the letter: {error}"))
        })?;
        let retry = Retry { command, service, instance, id, attempt, deadline, letter };
        self.wait_for_start();
        let left = u64::try_from(deadline.saturating_sub(now())).map_err(|_| {
            refusal(
                "NotStarted",
                "came to it after its deadline: it is busy, or its clock is ahead",
            )
        })?;
        let waiter = Waiter::until(Instant::now().checked_add(Duration::from_millis(left)));
        let queue = self.board.plans.iter().position(|plan| plan.retries(&retry.letter));
        let owner = queue.or_else(|| self.board.plans.iter().position(|it| it.owns(&retry.letter)));
        let _admission = self
            .board
            .admit(owner, retry.letter.queue.as_deref())
            .map_err(|why| refusal("NotStarted", why))?;
        match (queue.zip(retry.letter.record.as_ref()), &self.handler) {
            (Some((queue, record)), _) => {
                self.board.plans[queue].handle(&Record(Source::Copied(record, None)), &waiter)
            }
            (None, Some(handler)) => (handler.0)(&retry, &waiter),
            (None, None) => Err(refusal(
                "NoRetryHandler",
                "has no handler for this letter: give its client one with on_retry",
            )),
        }
    }

    /// Weir may send a retry as soon as it hears of the instance, a moment before that has read
    /// its control state.
    fn wait_for_start(&self) {
        let mut applied = self.board.applied.subscribe();
        let started = applied.wait_for(|applied| applied.status != InstanceStatus::Starting);
        Waiter::until(Some(Instant::now() + START_TIMEOUT)).wait(started);
    }

    /// Sends the result until Kafka has it, because a lost success has the work done twice. The
    /// attempt keeps its slot meanwhile, which bounds the results that wait.
    fn report(&self, id: LetterId, attempt: u32, failure: Option<Failure>) {
        if let Some(failure) = &failure {
            tracing::warn!("the attempt failed: {failure}");
        }
        let (courier, failure) = (&self.board.courier, failure.as_ref());
        let result = AttemptResult {
            id,
            service: courier.service.clone(),
            attempt,
            ok: failure.is_none(),
            status: failure.and_then(|failure| failure.status),
            sent: failure.and_then(|failure| failure.sent),
            error: failure.map(|failure| failure.error.clone()),
            exception: failure.and_then(|failure| failure.exception.clone()),
            retry_after_ms: failure.and_then(|failure| failure.retry_after_ms),
        };
        let (waiter, mut trouble) = (Waiter::until(None), Trouble::default());
        while let Some(Err(error)) = waiter.wait(courier.send(Topic::Results, &result.id, &result))
        {
            if self.done.is_cancelled() {
                return tracing::warn!("cannot report, so Weir will count it as failed: {error}");
            }
            trouble.report("report the attempt", error);
            thread::sleep(REPORT_DELAY);
        }
    }
}
