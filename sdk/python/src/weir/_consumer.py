"""The poll loop of one consumer, which runs on a thread of its own.

`member` is the state through which the reconciler, which applies pauses and scaling, tells the loop
to pause or to leave its group, as Weir demands. Its `halt` ends a batch before the next record, and
its `pool` is shared by the queue's consumers.

A record that cannot be finished now is deferred: it becomes *pending*, and its partition stays
paused until it is done.

While the queue is throttled, polled records go through a buffer, from which the loop takes one for
each token. After the throttle it keeps doing so, without tokens, until the buffer is empty.
"""

import time
from concurrent import futures
from contextlib import nullcontext

from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from ._assignment import Assignment, PendingRecords
from ._batch import BatchHandler
from ._checks import Invalid
from ._event_loop import HandlerLoop, Interrupted
from ._event_producer import EventProducer
from ._failure import failure_of
from ._kafka import queue_config
from ._letters import Letter, Record, safe_headers
from ._problems import ProblemLog, log
from ._reconciler import ConsumerHandle, Reconciler
from ._settings import Service
from ._validation import backoff
from ._wire import record_id

# A batch grows up to this size while it takes less than `_TARGET_BATCH_TIME`. A slow handler
# therefore gets single records.
_MAX_BATCH_SIZE = 500
_TARGET_BATCH_TIME = 0.05
# How late an idle consumer may notice a pause. No handler starts meanwhile.
_IDLE_POLL_TIMEOUT = 0.1
_COMMIT_INTERVAL = 1.0
# How long a leaving consumer retries its final commit, which fails during a rebalance.
_FINAL_COMMIT_TIMEOUT = 5.0
_LEAVE_GROUP_TIMEOUT = 5.0
# How long a consumer waits for Kafka to confirm a dead letter, and how often it checks after that.
# Deferring the record at once would pause its partition, which discards all that was prefetched.
_LETTER_POLL_INTERVAL = 0.05
_RESTART_DELAY = 1.0


def consume(
    service: Service,
    reconciler: Reconciler,
    events: EventProducer,
    loop: HandlerLoop,
    member: ConsumerHandle,
) -> None:
    """Consumes until the consumer is told to leave, and recreates it after a fatal error."""
    problems = ProblemLog(f"run a consumer of {member.pool.queue.name}")
    handler = BatchHandler(member.pool.queue.handler, member, loop)
    while not member.leaving:
        try:
            config = queue_config(service, member.pool.queue, member.number)
            reconciler.set_creating(member, True)
            with Consumer(config) as kafka:
                reconciler.set_creating(member, False)
                if member.leaving:
                    break
                _PollLoop(reconciler, events, member, handler, kafka).run()
                if config.get("group.protocol") != "consumer" and "group.instance.id" not in config:
                    _leave_group(kafka)
        except Exception as error:
            problems.failed(error)
            reconciler.set_partitions(member, frozenset())
            reconciler.set_subscribed(member, False)
            time.sleep(_RESTART_DELAY)
    reconciler.remove_member(member)


def _leave_group(kafka: Consumer) -> None:
    """Leaves a classic consumer group before the consumer is closed.

    If it is closed during a rebalance, librdkafka does not leave the group, which then stalls for a
    session timeout. Unsubscribing works, because librdkafka defers it until the rebalance ends.
    """
    kafka.unsubscribe()
    deadline = time.monotonic() + _LEAVE_GROUP_TIMEOUT
    while kafka.memberid() and time.monotonic() < deadline:
        kafka.poll(0.01)


class _PollLoop:
    """The state of the poll loop for one librdkafka consumer."""

    def __init__(
        self,
        reconciler: Reconciler,
        events: EventProducer,
        member: ConsumerHandle,
        handler: BatchHandler,
        kafka: Consumer,
    ) -> None:
        self._reconciler = reconciler
        self._events = events
        self._member = member
        self._handler = handler
        self._queue = member.pool.queue
        # Weir's retries take turns with the only consumer that a queue is declared with.
        self._takes_turns = member.number == 0 and self._queue.consumers <= 1
        self._kafka = kafka
        self._assignment = Assignment(kafka, reconciler, member)
        self._batch_size = 1
        self._next_commit = 0.0
        self._problems = ProblemLog(f"consume for {self._queue.name}")

    def run(self) -> None:
        """Polls until the consumer is told to leave, or librdkafka reports a fatal error."""
        try:
            self._assignment.subscribe()
            self._reconciler.set_subscribed(self._member, True)
            while not self._member.leaving:
                self._poll_once()
            self._commit_before_leaving()
        finally:
            self._assignment.closing = True

    def _poll_once(self) -> None:
        assignment, now = self._assignment, time.monotonic()
        if assignment.paused != self._member.pool.paused:
            assignment.set_paused(not assignment.paused)
            self._next_commit = now
        if now >= self._next_commit:
            self._next_commit = now + _COMMIT_INTERVAL
            try:
                assignment.commit(wait=False)
            except KafkaException as error:
                self._problems.failed(error)
        if assignment.buffer or self._member.pool.bucket is not None:
            self._run_through_buffer()
            return
        timeout = _IDLE_POLL_TIMEOUT
        if assignment.pending and not assignment.paused:
            if (pending := assignment.take_due(now)) is not None:
                self._retry(pending)
            waits = [pending.due - time.monotonic() for pending in assignment.pending.values()]
            timeout = max(0.0, min([timeout, *waits]))
        self._process(self._fetch(timeout))

    def _run_through_buffer(self) -> None:
        """Handles the buffered records that the throttle allows, and polls more into the buffer."""
        assignment = self._assignment
        timeout = _IDLE_POLL_TIMEOUT if assignment.paused else self._handle_buffered()
        if self._member.pool.bucket is not None:
            polled = self._poll(_MAX_BATCH_SIZE, timeout)
        elif assignment.buffer:
            # After a throttle, this keeps the consumer in its group and lets the buffer drain.
            polled = self._poll(1, timeout)
        else:
            # Another record in the buffer would keep it in use for as long as there is a backlog.
            polled = []
        assignment.add_to_buffer(self._records(polled))

    def _handle_buffered(self) -> float:
        """Handles buffered records for a short while, and returns how long a poll may then wait."""
        assignment, buffer, now = self._assignment, self._assignment.buffer, time.monotonic()
        # A repeat waits for its partition's turn, so that it cannot take every token.
        while (pending := assignment.take_due(now)) is not None:
            if pending.letter is None:
                buffer.put_back(pending.records, pending.failures)
            elif self._await_letter(pending, 0) and pending.records[1:]:
                buffer.put_back(pending.records[1:], 0)
        while (partition := buffer.next_turn(assignment.pending)) is not None:
            is_halted = self._member.leaving or self._member.pool.paused
            if is_halted or time.monotonic() >= now + _TARGET_BATCH_TIME:
                return 0.0
            if wait := self._reconciler.take_token(self._member):
                return wait
            record, failures = buffer.pop(partition)
            self._process([record], failures, has_token=True)
        return _IDLE_POLL_TIMEOUT

    def _fetch(self, timeout: float) -> list[Message]:
        """Polls, and returns the records that may be handled at once."""
        assignment, batch = self._assignment, self._poll(self._batch_size, timeout)
        if assignment.changed or assignment.pending:
            return assignment.take_runnable(self._records(batch))
        return batch

    def _poll(self, count: int, timeout: float) -> list[Message]:
        assignment = self._assignment
        # `changed` means that some partition may have to be paused or resumed.
        if assignment.changed:
            assignment.apply_pauses()
        # With a timeout, `consume` would keep the first record waiting for a full batch.
        batch = self._kafka.consume(count, 0)
        if not batch and not assignment.changed:
            first = self._kafka.poll(timeout)
            batch = [] if first is None else [first]
        return batch

    def _records(self, batch: list[Message]) -> list[Message]:
        """Returns the batch without the errors that librdkafka delivers among the records."""
        records = []
        for message in batch:
            if (error := message.error()) is None:
                records.append(message)
            elif error.fatal() or error.code() == KafkaError._FATAL:
                raise KafkaException(error)
            elif error.code() != KafkaError._PARTITION_EOF:
                self._problems.failed(error)
        return records

    def _process(self, batch: list[Message], failures: int = 0, has_token: bool = False) -> None:
        """Handles or defers every record. The first has failed `failures` times before."""
        while batch:
            done, error = 0, None
            with self._member.pool.turn if self._takes_turns else nullcontext():
                if self._reconciler.begin_batch(self._member, has_token):
                    done, error = self._handler.run(batch)
                    took = self._reconciler.end_batch(self._member, done, error is not None)
                    self._resize_batch(done, took)
            if done == len(batch):
                self._problems.recovered()
                return
            batch, failures = self._records(batch[done:]), 0 if done else failures
            if error is not None:
                self._failed(PendingRecords(batch[:1], failures + 1), error)
                batch, failures = self._assignment.take_runnable(batch[1:]), 0
            elif self._member.halt and batch:
                self._assignment.put_back(PendingRecords(batch[:1], failures))
                self._assignment.defer(batch[1:])
                return

    def _resize_batch(self, done: int, took: float) -> None:
        """Adapts the batch size, after `done` records took `took` seconds."""
        if took > _TARGET_BATCH_TIME:
            self._batch_size = max(1, int(done * _TARGET_BATCH_TIME / took))
        elif done >= self._batch_size:
            self._batch_size = min(2 * self._batch_size, _MAX_BATCH_SIZE)

    def _retry(self, pending: PendingRecords) -> None:
        if pending.letter is None:
            self._process(pending.records, pending.failures)
        elif self._await_letter(pending, 0):
            self._process(pending.records[1:])

    def _failed(self, pending: PendingRecords, error: BaseException) -> None:
        """Dead-letters a failed record if it has used all its tries, and otherwise defers it."""
        queue, message, failure = self._queue, pending.records[0], failure_of(error)
        # This replaces header names that are not UTF-8, which would crash the process when read.
        if headers := safe_headers(message):
            message.set_headers(list(headers))
        position = f"{message.topic()}[{message.partition()}]@{message.offset()}"
        log.warning(
            "the handler of %s failed on %s, try %d: %s",
            *(queue.name, position, pending.failures, failure),
            exc_info=error if pending.failures == 1 else None,
        )
        has_tries = queue.dead_letter_after is None or pending.failures < queue.dead_letter_after
        if has_tries or isinstance(error, Interrupted):
            self._defer(pending, backoff(queue, pending.failures))
            return
        id, record = record_id(message, queue.group or ""), Record.of(message, queue.group)
        try:
            letter = Letter(id, failure, record=record, queue=queue.name, target=queue.target)
            pending.letter = self._events.send_letter(letter)
        except Invalid as invalid:
            self._keep_after_refusal(pending, invalid)
        else:
            self._await_letter(pending, _LETTER_POLL_INTERVAL)

    def _await_letter(self, pending: PendingRecords, timeout: float) -> bool:
        """Returns whether Kafka has the first record's letter. If not, the record is deferred."""
        assert pending.letter is not None
        try:
            refusal = pending.letter.exception(timeout)
        except futures.TimeoutError:
            self._defer(pending, _LETTER_POLL_INTERVAL)
            return False
        if refusal is not None:
            self._keep_after_refusal(pending, refusal)
        return refusal is None

    def _keep_after_refusal(self, pending: PendingRecords, refusal: BaseException) -> None:
        """Defers a record whose dead letter was refused, so that its handler gets it again."""
        log.warning("cannot hand a record of %s over, so it stays: %s", self._queue.name, refusal)
        pending.letter = None
        self._defer(pending, backoff(self._queue, pending.failures))

    def _defer(self, pending: PendingRecords, wait: float) -> None:
        pending.due = time.monotonic() + wait
        self._assignment.put_back(pending)

    def _commit_before_leaving(self) -> None:
        assignment, deadline = self._assignment, time.monotonic() + _FINAL_COMMIT_TIMEOUT
        assignment.set_paused(True)
        while True:
            try:
                assignment.commit(wait=True)
                return
            except KafkaException as error:
                if time.monotonic() > deadline:
                    log.warning("cannot commit before leaving, so records may repeat: %s", error)
                    return
            assignment.defer(self._records(self._fetch(_IDLE_POLL_TIMEOUT)))
