//! The loop of one consumer, on a thread of its own: poll, run the handler, obey.
//!
//! It sleeps only in `thread::park`, from which librdkafka, the board and the handler's waker all
//! wake it at once.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};

use super::assignment::{Assignment, Kafka};
use super::courier::Delivery;
use super::held::Held;
use super::record::Source;
use super::seat::{Order, Seat};
use super::waiter::Waiter;
use super::{Failure, Record, Trouble};

/// The longest time between two polls of an idle or paused consumer.
const LONGEST_NAP: Duration = Duration::from_millis(500);
/// How long a leaving consumer repeats its last commit, which a rebalance can refuse.
const LAST_COMMIT: Duration = Duration::from_secs(5);
/// How long a consumer waits for Kafka to confirm a dead letter, and then how often it looks.
/// Holding the record at once would cost its partition all that has been fetched.
const LETTER_WAIT: Duration = Duration::from_millis(50);
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Consumes until the seat is told to leave.
pub(super) fn run(seat: &Arc<Seat>) {
    let _runtime = seat.board.runtime.enter();
    let _span = tracing::warn_span!("consumer", queue = %seat.plan().name, seat.number).entered();
    let mut trouble = Trouble::default();
    while seat.check_in(false) != Order::Leave {
        if let Err(error) = subscribe(seat).and_then(|kafka| Session::new(seat, &kafka).run()) {
            trouble.report("run a consumer", error);
            seat.set_subscribed(false);
            thread::sleep(RESTART_DELAY);
        }
    }
}

fn subscribe(seat: &Arc<Seat>) -> KafkaResult<Kafka> {
    let config = seat.plan().config(&seat.board.instance, &seat.number.to_string());
    let mut kafka: Kafka = config.create_with_context(Assignment::new(seat.clone()))?;
    let thread = thread::current();
    kafka.set_nonempty_callback(move || thread.unpark());
    kafka.subscribe(&seat.plan().topics.iter().map(String::as_str).collect::<Vec<_>>())?;
    seat.set_subscribed(true);
    Ok(kafka)
}

/// The life of one librdkafka consumer.
struct Session<'a> {
    seat: &'a Seat,
    kafka: &'a Kafka,
    assignment: &'a Assignment,
    waiter: Waiter,
    /// Whether the board knows that a handler may be running.
    in_burst: bool,
    /// Whether the partitions are paused.
    paused: bool,
    /// When a held record is to be tried; a copy, so that no lock is taken for each record.
    next_due: Option<Instant>,
    trouble: Trouble,
}

impl<'a> Session<'a> {
    fn new(seat: &'a Seat, kafka: &'a Kafka) -> Self {
        Self {
            seat,
            kafka,
            assignment: kafka.context(),
            waiter: Waiter::until(None),
            in_burst: false,
            paused: false,
            next_due: None,
            trouble: Trouble::default(),
        }
    }

    /// Ends when told to leave, or with an error after which librdkafka cannot go on.
    fn run(mut self) -> KafkaResult<()> {
        loop {
            if (self.paused || self.seat.must_halt()) && self.obey() == Order::Leave {
                self.commit_for_good();
                return Ok(());
            }
            if self.seat.take_commit_request() {
                self.commit();
            }
            if !self.paused && self.next_due.is_some_and(|due| due <= Instant::now()) {
                self.retry();
            }
            match self.kafka.poll(Duration::ZERO) {
                Some(Ok(record)) => self.process(&Record(Source::Fetched(&record))),
                Some(Err(KafkaError::PartitionEOF(_))) => {}
                Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) => return Err(fatal),
                Some(Err(error)) => self.trouble.report("consume", error),
                None => self.nap(),
            }
        }
    }

    fn obey(&mut self) -> Order {
        self.in_burst = false;
        let order = self.seat.check_in(false);
        if self.paused != (order != Order::Run) {
            self.paused = !self.paused;
            self.assignment.set_paused(self.kafka, self.paused);
            self.next_due = self.assignment.next_due();
            self.commit();
        }
        order
    }

    fn may_start(&mut self) -> bool {
        if !self.in_burst || self.seat.must_halt() {
            self.in_burst = self.seat.check_in(true) == Order::Run;
            self.trouble.over("consume");
        }
        self.in_burst
    }

    fn process(&mut self, record: &Record<'_>) {
        if !self.may_start() {
            self.hold(Held::new(record), Duration::ZERO);
        } else if let Err(failure) = self.handle(record) {
            self.failed(Held::new(record), failure);
        }
    }

    fn retry(&mut self) {
        if self.may_start()
            && let Some(mut held) = self.assignment.take_due()
        {
            let partition = held.partition();
            if let Some(letter) = held.letter.take() {
                self.await_letter(held, letter, Duration::ZERO);
            } else if let Err(failure) = self.handle(&held.record()) {
                self.failed(held, failure);
            }
            self.assignment.release(self.kafka, &partition);
        }
        self.next_due = self.assignment.next_due();
    }

    fn handle(&self, record: &Record<'_>) -> Result<(), Failure> {
        self.seat.plan().handle(record, &self.waiter)?;
        self.seat.count_processed();
        Ok(())
    }

    #[cold]
    fn failed(&mut self, mut held: Held, failure: Failure) {
        held.failures = held.failures.saturating_add(1);
        let (plan, failures, record) = (self.seat.plan(), held.failures, held.record());
        if plan.tries.is_some_and(|tries| failures >= tries) {
            tracing::warn!(?record, failures, "the handler failed; Weir is to retry: {failure}");
            let letter = held.hand_over(plan, &self.seat.board.courier, failure);
            self.await_letter(held, letter, LETTER_WAIT);
        } else {
            let wait = plan.backoff(failures);
            tracing::warn!(?record, failures, "the handler failed; again in {wait:?}: {failure}");
            self.hold(held, wait);
        }
    }

    /// Lets the record go only if Kafka has its letter. After a refusal it is the handler's again.
    fn await_letter(&mut self, mut held: Held, mut letter: Delivery, patience: Duration) {
        match Waiter::until(Some(Instant::now() + patience)).wait(&mut letter) {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                tracing::warn!(record = ?held.record(), "cannot hand it over, so it stays: {error}");
                let wait = self.seat.plan().backoff(held.failures);
                self.hold(held, wait);
            }
            None => {
                held.letter = Some(letter);
                self.hold(held, LETTER_WAIT);
            }
        }
    }

    fn hold(&mut self, mut held: Held, wait: Duration) {
        held.due = Instant::now() + wait;
        self.assignment.hold(self.kafka, held);
        self.next_due = self.assignment.next_due();
    }

    fn nap(&mut self) {
        if std::mem::take(&mut self.in_burst) {
            self.seat.check_in(false);
        }
        // A handler that waited may have used up the wake-up that came with an order.
        if self.paused == self.seat.must_halt() {
            let due = self.next_due.filter(|_| !self.paused);
            let wait = due.map_or(LONGEST_NAP, |due| due.saturating_duration_since(Instant::now()));
            thread::park_timeout(wait.min(LONGEST_NAP));
        }
    }

    fn commit(&mut self) {
        if let Err(error) = self.assignment.commit(self.kafka, CommitMode::Async) {
            self.trouble.report("commit", error);
        }
    }

    fn commit_for_good(&mut self) {
        let deadline = Instant::now() + LAST_COMMIT;
        while let Err(error) = self.assignment.commit(self.kafka, CommitMode::Sync) {
            if Instant::now() > deadline {
                tracing::warn!("cannot commit before leaving, so records may repeat: {error}");
                return;
            }
            if let Some(Ok(record)) = self.kafka.poll(Duration::from_millis(100)) {
                self.hold(Held::new(&Record(Source::Fetched(&record))), Duration::ZERO);
            }
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.assignment.begin_closing();
        self.seat.check_in(false);
    }
}
