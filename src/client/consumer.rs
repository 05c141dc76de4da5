//! The poll loop of one consumer, which runs on a thread of its own.
//!
//! The *reconciler*, which keeps the pool of consumers of each queue, tells the loop to run, pause
//! or leave its group, as Weir commands. A record that cannot be finished now is *deferred*: it is
//! kept as a *pending record*, and its partition pauses. The loop sleeps only in `thread::park`,
//! from which librdkafka, the reconciler and the handler's waker can all wake it at once.
//!
//! While the queue is throttled, polled records go through a buffer, from which the loop takes one
//! for each token. After the throttle it keeps doing so, without tokens, until the buffer is empty.
//!
//! `sync_with_pool` fetches the reconciler's instruction, and its argument says whether a handler
//! is about to run. `must_halt` is a lock-free check of whether the consumer is to pause or leave.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};

use super::assignment::{Assignment, KafkaConsumer};
use super::buffer::Buffer;
use super::consumer_handle::{ConsumerHandle, Instruction};
use super::executor::Executor;
use super::failure::Failure;
use super::letter_producer::Delivery;
use super::member::{Member, Signals};
use super::pending_record::PendingRecord;
use super::problem_log::ProblemLog;
use super::queue::MAX_BACKOFF;
use super::reconciler::Reconciler;
use super::record::{Record, RecordData};
use crate::kafka::{CreateClient, KafkaClient, has_member_id};

/// The longest time between two polls of an idle or paused consumer.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a leaving consumer retries its final commit, which fails during a rebalance.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_GROUP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a consumer waits for Kafka to confirm a dead letter, and how often it checks after
/// that. Deferring the record at once would pause its partition, which discards all that has been
/// prefetched.
const LETTER_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a consumer handles buffered records before it polls and commits again.
const MAX_BUFFERED_RUN: Duration = Duration::from_millis(50);
/// How many records a throttled consumer moves into its buffer between two runs of handlers.
const MAX_BUFFERED_POLLS: usize = 500;
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Starts a consumer thread. The caller holds the reconciler's lock until the returned member is in
/// its pool.
pub(super) fn spawn_consumer(
    reconciler: &Arc<Reconciler>,
    queue: usize,
    number: u32,
) -> io::Result<Member> {
    let signals = Arc::new(Signals::default());
    let (reconciler, thread_signals) = (reconciler.clone(), signals.clone());
    // Dropping a handle takes the reconciler's lock. The handle is therefore created on the new
    // thread, so that a failed spawn does not drop one while the caller holds that lock.
    let thread = thread::Builder::new().name("weir-consumer".into()).spawn(move || {
        run(&Arc::new(ConsumerHandle::new(reconciler, queue, number, thread_signals)));
    })?;
    Ok(Member::new(thread.thread().clone(), signals))
}

/// Consumes until the consumer is told to leave, and recreates it after a fatal error.
fn run(handle: &Arc<ConsumerHandle>) {
    let _runtime = handle.reconciler.runtime.enter();
    let _span = tracing::warn_span!("consumer", queue = %handle.queue_config().name, handle.number)
        .entered();
    let mut problems = ProblemLog::default();
    while handle.sync_with_pool(false) != Instruction::Leave {
        if let Err(error) =
            subscribe(handle).and_then(|consumer| PollLoop::new(handle, &consumer).run())
        {
            problems.failed("run a consumer", error);
            handle.set_subscribed(false);
            thread::sleep(RESTART_DELAY);
        }
    }
}

fn subscribe(handle: &Arc<ConsumerHandle>) -> KafkaResult<KafkaClient<KafkaConsumer>> {
    let config = handle
        .queue_config()
        .client_config(&handle.reconciler.instance, &handle.number.to_string());
    let mut consumer: KafkaClient<KafkaConsumer> =
        config.create_client(Assignment::new(handle.clone()))?;
    let thread = thread::current();
    consumer.set_nonempty_callback(move || thread.unpark());
    consumer
        .subscribe(&handle.queue_config().topics.iter().map(String::as_str).collect::<Vec<_>>())?;
    handle.set_subscribed(true);
    Ok(consumer)
}

/// The state of the poll loop for one librdkafka consumer.
struct PollLoop<'a> {
    handle: &'a ConsumerHandle,
    consumer: &'a KafkaConsumer,
    assignment: &'a Assignment,
    executor: Executor,
    /// Whether the reconciler has been told that a handler may be running.
    is_busy: bool,
    /// Whether the partitions are paused.
    paused: bool,
    /// Whether records wait in the buffer.
    has_buffered: bool,
    /// When the next pending record is due. This is a copy, so that no lock is taken for each
    /// record.
    next_due: Option<Instant>,
    problems: ProblemLog,
}

impl<'a> PollLoop<'a> {
    fn new(handle: &'a ConsumerHandle, consumer: &'a KafkaConsumer) -> Self {
        Self {
            handle,
            consumer,
            assignment: consumer.context(),
            executor: Executor::with_deadline(None),
            is_busy: false,
            paused: false,
            has_buffered: false,
            next_due: None,
            problems: ProblemLog::default(),
        }
    }

    /// Polls until the consumer is told to leave, or librdkafka reports a fatal error.
    fn run(mut self) -> KafkaResult<()> {
        loop {
            if (self.paused || self.handle.must_halt())
                && self.follow_instruction() == Instruction::Leave
            {
                if self.commit_before_leaving() {
                    self.leave_group();
                }
                return Ok(());
            }
            if self.handle.take_commit_request() {
                self.commit();
            }
            if self.has_buffered || self.handle.is_throttled() {
                self.run_through_buffer()?;
                continue;
            }
            if !self.paused && self.next_due.is_some_and(|due| due <= Instant::now()) {
                self.retry_due_record();
            }
            match self.consumer.poll(Duration::ZERO) {
                Some(Ok(record)) => self.process(&Record(RecordData::Fetched(&record))),
                Some(Err(error)) => self.poll_failed(error)?,
                None => self.sleep_until_woken(MAX_POLL_INTERVAL),
            }
        }
    }

    /// Logs an error from a poll, or returns it if it is fatal.
    fn poll_failed(&mut self, error: KafkaError) -> KafkaResult<()> {
        match error {
            KafkaError::PartitionEOF(_) => {}
            KafkaError::MessageConsumptionFatal(_) => return Err(error),
            _ => self.problems.failed("consume", error),
        }
        Ok(())
    }

    /// Handles the buffered records that the throttle allows, polls more into the buffer, and
    /// sleeps if there is nothing else to do.
    fn run_through_buffer(&mut self) -> KafkaResult<()> {
        let mut wait = if self.paused { MAX_POLL_INTERVAL } else { self.handle_buffered() };
        self.end_busy_period();
        let polls = if self.handle.is_throttled() {
            MAX_BUFFERED_POLLS
        } else if self.assignment.with_buffer(|buffer, _| buffer.is_empty()) {
            // Another poll into the buffer would keep it in use for as long as there is a backlog.
            wait = Duration::ZERO;
            0
        } else {
            // After a throttle, one poll keeps the consumer in its group and lets the buffer drain.
            1
        };
        for _ in 0..polls {
            match self.consumer.poll(Duration::ZERO) {
                Some(Ok(record)) => {
                    let record = PendingRecord::new(&Record(RecordData::Fetched(&record)));
                    self.assignment.with_buffer(|buffer, _| buffer.push_back(record));
                }
                Some(Err(error)) => self.poll_failed(error)?,
                None => break,
            }
            wait = Duration::ZERO;
        }
        self.assignment.limit_buffer(self.consumer);
        self.has_buffered = self.assignment.with_buffer(|buffer, _| !buffer.is_empty());
        self.sleep_until_woken(wait);
        Ok(())
    }

    /// Handles buffered records for a short while, and returns how long the consumer may then sleep.
    fn handle_buffered(&mut self) -> Duration {
        // A repeat waits for its partition's turn, so that it cannot take every token.
        while let Some(mut pending) = self.assignment.take_due() {
            let partition = pending.partition();
            match pending.letter.take() {
                Some(letter) => self.await_letter(pending, letter, Duration::ZERO),
                None => self.assignment.with_buffer(|buffer, _| buffer.push_front(pending)),
            }
            self.assignment.release(self.consumer, &partition);
        }
        self.next_due = self.assignment.next_due();
        let deadline = Instant::now() + MAX_BUFFERED_RUN;
        while self.assignment.with_buffer(|buffer, deferred| buffer.next_turn(deferred).is_some()) {
            if Instant::now() >= deadline {
                return Duration::ZERO;
            } else if let Err(wait) = self.handle.take_token() {
                return wait;
            } else if !self.may_start_handler() {
                return Duration::ZERO;
            } else if let Some(pending) = self.assignment.with_buffer(Buffer::pop)
                && let Err(failure) = self.run_handler(&pending.record())
            {
                self.handle_failure(pending, failure);
            }
        }
        MAX_POLL_INTERVAL
    }

    /// Fetches the reconciler's instruction, and pauses or resumes the partitions to match it.
    fn follow_instruction(&mut self) -> Instruction {
        self.is_busy = false;
        let instruction = self.handle.sync_with_pool(false);
        if self.paused != (instruction != Instruction::Run) {
            self.paused = !self.paused;
            self.assignment.set_paused(self.consumer, self.paused);
            self.next_due = self.assignment.next_due();
            self.commit();
        }
        instruction
    }

    /// Returns whether a handler may run, and if so marks the consumer as busy.
    fn may_start_handler(&mut self) -> bool {
        if !self.is_busy || self.handle.must_halt() {
            self.is_busy = self.handle.sync_with_pool(true) == Instruction::Run;
            self.problems.recovered("consume");
        }
        self.is_busy
    }

    fn process(&mut self, record: &Record<'_>) {
        if !self.may_start_handler() {
            self.defer(PendingRecord::new(record), Duration::ZERO);
        } else if let Err(failure) = self.run_handler(record) {
            self.handle_failure(PendingRecord::new(record), failure);
        }
    }

    fn retry_due_record(&mut self) {
        if self.may_start_handler()
            && let Some(mut pending) = self.assignment.take_due()
        {
            let partition = pending.partition();
            if let Some(letter) = pending.letter.take() {
                self.await_letter(pending, letter, Duration::ZERO);
            } else if let Err(failure) = self.run_handler(&pending.record()) {
                self.handle_failure(pending, failure);
            }
            // This resumes the partition, unless the record was deferred again or the queue is
            // paused.
            self.assignment.release(self.consumer, &partition);
        }
        self.next_due = self.assignment.next_due();
    }

    fn run_handler(&self, record: &Record<'_>) -> Result<(), Failure> {
        let queue_config = self.handle.queue_config();
        // Weir's retries take turns with the first consumer. Any other exists only because Weir has
        // scaled the queue, whose handler then runs in parallel anyway.
        let takes_turns = self.handle.number == 0 && queue_config.is_serial();
        let _turn = takes_turns.then(|| queue_config.take_turn(&self.executor));
        queue_config.handle(record, &self.executor)?;
        self.handle.count_processed();
        Ok(())
    }

    /// Dead-letters a failed record if it has used all its tries, and otherwise defers it.
    #[cold]
    fn handle_failure(&mut self, mut pending: PendingRecord, failure: Failure) {
        self.handle.count_failed();
        pending.failures = pending.failures.saturating_add(1);
        pending.tries = pending.tries.saturating_add(u32::from(!failure.is_outage));
        let (queue_config, failures, record) =
            (self.handle.queue_config(), pending.failures, pending.record());
        let cause = failure.describe();
        if !failure.is_outage && queue_config.tries.is_some_and(|tries| pending.tries >= tries) {
            tracing::warn!(?record, failures, "the handler failed; Weir is to retry: {cause}");
            let letter = pending.send_dead_letter(
                queue_config,
                &self.handle.reconciler.letter_producer,
                failure,
            );
            self.await_letter(pending, letter, LETTER_POLL_INTERVAL);
        } else {
            let asked = Duration::from_millis(failure.retry_after_ms.unwrap_or(0)).min(MAX_BACKOFF);
            let wait = queue_config.backoff(failures).max(asked);
            tracing::warn!(?record, failures, "the handler failed; again in {wait:?}: {cause}");
            pending.not_before = Some(Instant::now() + asked);
            self.defer(pending, wait);
        }
    }

    /// Waits for Kafka to confirm a record's dead letter. If Kafka refuses the letter, the record
    /// goes back to the handler after a backoff.
    fn await_letter(
        &mut self,
        mut pending: PendingRecord,
        mut letter: Delivery,
        timeout: Duration,
    ) {
        match Executor::with_deadline(Some(Instant::now() + timeout)).block_on(&mut letter) {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                tracing::warn!(record = ?pending.record(), "cannot hand it over, so it stays: {error}");
                let wait = self.handle.queue_config().backoff(pending.failures);
                self.defer(pending, wait);
            }
            None => {
                pending.letter = Some(letter);
                self.defer(pending, LETTER_POLL_INTERVAL);
            }
        }
    }

    fn defer(&mut self, mut pending: PendingRecord, wait: Duration) {
        pending.set_due_after(wait);
        self.assignment.defer(self.consumer, pending);
        self.next_due = self.assignment.next_due();
    }

    fn end_busy_period(&mut self) {
        if std::mem::take(&mut self.is_busy) {
            self.handle.sync_with_pool(false);
        }
    }

    fn sleep_until_woken(&mut self, longest: Duration) {
        self.end_busy_period();
        // A handler that parked this thread may have consumed the wake-up for a pause or a resume.
        // The loop sleeps only if it has already acted on `must_halt`.
        if self.paused == self.handle.must_halt() {
            let due = self.next_due.filter(|_| !self.paused);
            let wait = due.map_or(longest, |due| due.saturating_duration_since(Instant::now()));
            thread::park_timeout(wait.min(longest));
        }
    }

    fn commit(&mut self) {
        if let Err(error) = self.assignment.commit(self.consumer, CommitMode::Async) {
            self.problems.failed("commit", error);
        }
    }

    /// Returns whether the commit succeeded.
    fn commit_before_leaving(&mut self) -> bool {
        let deadline = Instant::now() + FINAL_COMMIT_TIMEOUT;
        while let Err(error) = self.assignment.commit(self.consumer, CommitMode::Sync) {
            if Instant::now() > deadline {
                tracing::warn!("cannot commit before leaving, so records may repeat: {error}");
                return false;
            }
            // Polling lets the rebalance finish. A record that it returns is deferred, so that the
            // commit does not pass it.
            if let Some(Ok(record)) = self.consumer.poll(Duration::from_millis(100)) {
                self.defer(
                    PendingRecord::new(&Record(RecordData::Fetched(&record))),
                    Duration::ZERO,
                );
            }
        }
        true
    }

    /// Leaves a classic group before the consumer is closed. If it is closed during a rebalance,
    /// librdkafka does not leave the group, which then stalls for a session timeout. Unsubscribing
    /// works, because librdkafka defers it until the rebalance ends.
    fn leave_group(&self) {
        if self.handle.queue_config().is_dynamic_classic_member() {
            self.assignment.begin_closing();
            self.consumer.unsubscribe();
            let deadline = Instant::now() + LEAVE_GROUP_TIMEOUT;
            while has_member_id(self.consumer.client()) && Instant::now() < deadline {
                self.consumer.poll(Duration::from_millis(10));
            }
        }
    }
}

impl Drop for PollLoop<'_> {
    fn drop(&mut self) {
        // Closing polls records and discards them, so nothing may be committed from here on.
        self.assignment.begin_closing();
        self.handle.sync_with_pool(false);
    }
}
