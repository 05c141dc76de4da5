//! Runs the retries of dead letters that Weir asks of this instance, each on a thread of its own,
//! and reports their results.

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

use super::clock::now;
use super::command_reader::CommandReader;
use super::executor::Executor;
use super::failure::{Failure, HandlerError};
use super::problem_log::ProblemLog;
use super::reconciler::Reconciler;
use super::record::Record;
use crate::events::{
    AttemptResult, InstanceId, InstanceStatus, LetterId, Millis, Retry, ServiceName, Topic,
};

/// How many attempts are remembered, so that a duplicate command runs only once.
const MAX_SEEN_ATTEMPTS: usize = 10_000;
/// How long an attempt waits for a starting client to learn whether it is paused.
const START_TIMEOUT: Duration = Duration::from_secs(3);
const RESEND_DELAY: Duration = Duration::from_secs(1);

/// An [`Executor`] runs a future on the calling thread, up to its deadline if it has one.
type Handler = dyn Fn(&Retry, &Executor) -> Result<(), Failure> + Send + Sync;

pub(super) struct RetryHandler(Box<Handler>);

impl RetryHandler {
    pub fn new(
        handler: impl AsyncFn(&Retry) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Self {
        Self(Box::new(move |retry, executor| executor.run_handler(&handler, retry)))
    }
}

impl fmt::Debug for RetryHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RetryHandler")
    }
}

/// A [`Retry`] whose letter is not parsed yet, so that an unreadable letter still gets a result.
#[derive(Deserialize)]
struct RawRetry {
    command: String,
    service: ServiceName,
    instance: InstanceId,
    id: LetterId,
    attempt: u32,
    deadline: Millis,
    letter: Box<RawValue>,
}

pub(super) struct Retrier {
    /// It keeps the instance's queues, and knows which of them are paused.
    reconciler: Arc<Reconciler>,
    /// The application's `on_retry` handler, for the letters that no queue's handler retries.
    handler: Option<RetryHandler>,
    concurrency: u32,
    /// The number of attempts that are running or whose result is not yet sent.
    running: watch::Sender<u32>,
    /// This token is cancelled after the instance has sent its final heartbeat.
    pub done: CancellationToken,
}

/// Counts one attempt against the concurrency limit until it is dropped.
struct Permit(Arc<Retrier>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.running.send_modify(|count| *count -= 1);
    }
}

/// The attempts that were started, each with the time until which a repeat counts as a duplicate.
#[derive(Default)]
struct SeenAttempts(BTreeMap<(LetterId, u32), Millis>);

impl SeenAttempts {
    /// How long an attempt is remembered after its deadline. A later command with the same id and
    /// attempt number is taken to be for a new letter.
    const LINGER: Millis = 60_000;

    /// Remembers the attempt, and returns whether it is new. A full map first forgets the half of
    /// its entries that expire soonest.
    fn is_new(&mut self, command: &RawRetry, now: Millis) -> bool {
        if self.0.len() >= MAX_SEEN_ATTEMPTS {
            let mut times: Vec<_> = self.0.values().copied().collect();
            let median = *times.select_nth_unstable(MAX_SEEN_ATTEMPTS / 2).1;
            self.0.retain(|_, until| *until > median);
        }
        let until = command.deadline.max(now).saturating_add(Self::LINGER);
        self.0.insert((command.id.clone(), command.attempt), until).is_none_or(|old| old < now)
    }
}

impl Retrier {
    pub fn new(
        reconciler: Arc<Reconciler>,
        handler: Option<RetryHandler>,
        concurrency: u32,
    ) -> Arc<Self> {
        let (running, done) = (watch::Sender::new(0), CancellationToken::new());
        Arc::new(Self { reconciler, handler, concurrency, running, done })
    }

    /// Reads commands until [`done`](Self::done) is cancelled. It stops reading while the maximum
    /// number of attempts is running.
    pub fn run(self: &Arc<Self>, commands: CommandReader) {
        let (mut seen, executor) = (SeenAttempts::default(), Executor::with_deadline(None));
        // This is how the keys of this service's retry commands start.
        let key_prefix = Retry::key(&self.reconciler.letter_producer.service, "");
        commands.run(&self.done, |record| {
            if record.key().is_none_or(|key| key.starts_with(key_prefix.as_bytes()))
                && let Some(command) = self.read(record)
                && seen.is_new(&command, now())
            {
                executor.block_on(
                    self.done.run_until_cancelled(self.wait_for_fewer_than(self.concurrency)),
                );
                self.spawn(command);
            }
        });
    }

    /// Waits until fewer than `count` attempts are under way.
    pub async fn wait_for_fewer_than(&self, count: u32) {
        let _ = self.running.subscribe().wait_for(|running| *running < count).await;
    }

    /// Parses a record, and returns it if it is a retry command for this instance.
    fn read(&self, record: &BorrowedMessage<'_>) -> Option<RawRetry> {
        let command: RawRetry = serde_json::from_slice(record.payload()?)
            .inspect_err(|error| {
                let (topic, offset) = (record.topic(), record.offset());
                tracing::warn!(topic, offset, "skipped a record that is no retry command: {error}");
            })
            .ok()?;
        let is_ours = command.service == self.reconciler.letter_producer.service
            && command.instance == self.reconciler.instance;
        (is_ours && command.command == Retry::COMMAND).then_some(command)
    }

    fn spawn(self: &Arc<Self>, command: RawRetry) {
        self.running.send_modify(|count| *count += 1);
        let permit = Permit(self.clone());
        let spawned = thread::Builder::new().name("weir-retry".into()).spawn(move || {
            let retrier = &permit.0;
            let _runtime = retrier.reconciler.runtime.enter();
            let (id, attempt) = (command.id.clone(), command.attempt);
            let _span = tracing::warn_span!("retry", %id, attempt).entered();
            retrier.report(id, attempt, retrier.attempt(command).err());
        });
        if let Err(error) = spawned {
            tracing::warn!("cannot start a retry, so Weir will count it as failed: {error}");
        }
    }

    /// Runs the handler of the letter's queue, or else the retry handler. An attempt that cannot
    /// start fails with `Failure::unsent`, so that Weir knows that it had no effect.
    fn attempt(&self, command: RawRetry) -> Result<(), Failure> {
        let RawRetry { command, service, instance, id, attempt, deadline, letter } = command;
        let refusal = |class: &str, why: &str| {
            Failure::unsent(format_args!("{} {why}", self.reconciler.instance)).exception(class)
        };
        let letter = serde_json::from_str(letter.get()).map_err(|error| {
            refusal("UnreadableLetter", &format!("cannot read the letter: {error}"))
        })?;
        let retry = Retry { command, service, instance, id, attempt, deadline, letter };
        self.wait_for_start();
        let too_late = || {
            refusal(
                "NotStarted",
                "came to it after its deadline: it is busy, or its clock is ahead",
            )
        };
        let ms_left = u64::try_from(deadline.saturating_sub(now())).map_err(|_| too_late())?;
        let executor =
            Executor::with_deadline(Instant::now().checked_add(Duration::from_millis(ms_left)));
        let queue = self
            .reconciler
            .queue_configs
            .iter()
            .position(|queue_config| queue_config.handles_retry_of(&retry.letter));
        let _turn = match queue.map(|queue| &self.reconciler.queue_configs[queue]) {
            Some(config) if config.is_serial() => {
                Some(config.take_turn(&executor).ok_or_else(too_late)?)
            }
            _ => None,
        };
        // A retry counts as work of the queue that the letter came from, even if the retry handler
        // runs it. So a pause of that queue refuses a new retry, and waits for a running one.
        let owner = queue
            .or_else(|| self.reconciler.queue_configs.iter().position(|it| it.owns(&retry.letter)));
        let _guard = self
            .reconciler
            .begin_retry(owner, retry.letter.queue.as_deref())
            .map_err(|why| refusal("NotStarted", why))?;
        match (queue.zip(retry.letter.record.as_ref()), &self.handler) {
            (Some((queue, record)), _) => {
                self.reconciler.queue_configs[queue].handle(&Record::from(record), &executor)
            }
            (None, Some(handler)) => (handler.0)(&retry, &executor),
            (None, None) => Err(refusal(
                "NoRetryHandler",
                "has no handler for this letter: give its client one with on_retry",
            )),
        }
    }

    /// Waits briefly until the client has read whether its queues are paused. Weir may send a retry
    /// as soon as it hears of the instance, which can be just before the instance has read that
    /// state.
    fn wait_for_start(&self) {
        let mut applied = self.reconciler.applied.subscribe();
        let started = applied.wait_for(|applied| applied.status != InstanceStatus::Starting);
        Executor::with_deadline(Some(Instant::now() + START_TIMEOUT)).block_on(started);
    }

    /// Sends the result until Kafka has it, because a lost success would make Weir repeat the work.
    /// The attempt keeps its permit meanwhile, which limits the number of unsent results.
    fn report(&self, id: LetterId, attempt: u32, failure: Option<Failure>) {
        if let Some(failure) = &failure {
            tracing::warn!("the attempt failed: {}", failure.describe());
        }
        let (letter_producer, failure) = (&self.reconciler.letter_producer, failure.as_ref());
        let result = AttemptResult {
            id,
            service: letter_producer.service.clone(),
            attempt,
            ok: failure.is_none(),
            status: failure.and_then(|failure| failure.status),
            sent: failure.and_then(|failure| failure.sent),
            error: failure.map(|failure| failure.error.clone()),
            exception: failure.and_then(Failure::attempt_exception),
            retry_after_ms: failure.and_then(|failure| failure.retry_after_ms),
        };
        let (executor, mut problems) = (Executor::with_deadline(None), ProblemLog::default());
        while let Some(Err(error)) =
            executor.block_on(letter_producer.send(Topic::Results, &result.id, &result))
        {
            if self.done.is_cancelled() {
                return tracing::warn!("cannot report, so Weir will count it as failed: {error}");
            }
            problems.failed("report the attempt", error);
            thread::sleep(RESEND_DELAY);
        }
    }
}
