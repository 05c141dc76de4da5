"""The loop of one consumer, on a thread of its own: poll, run the handler, obey."""

import time
from collections.abc import Callable
from concurrent import futures
from operator import length_hint

from confluent_kafka import Consumer, KafkaError, KafkaException, Message

from ._assignment import Assignment, Held
from ._board import Board, Seat
from ._checks import Invalid, check_done
from ._courier import Courier
from ._failure import failure_of
from ._faults import Trouble, log
from ._kafka import queue_config
from ._letters import Letter, Record, safe_headers
from ._plan import backoff
from ._settings import Service
from ._wire import record_id

# A batch grows to this while it takes under `_BATCH_TIME`, so a slow handler gets single records.
_LARGEST_BATCH = 500
_BATCH_TIME = 0.05
# How late an idle consumer notices an order. No handler starts meanwhile.
_IDLE_POLL = 0.1
_COMMIT_INTERVAL = 1.0
# How long a leaving consumer repeats its last commit, which a rebalance can refuse.
_LAST_COMMIT = 5.0
_LAST_REBALANCE = 5.0
# How long a consumer waits for Kafka to confirm a dead letter, and then how often it looks.
# Holding the record at once would cost its partition all that has been fetched.
_LETTER_WAIT = 0.05
_RESTART_DELAY = 1.0


def consume(service: Service, board: Board, courier: Courier, seat: Seat) -> None:
    """Consumes until the seat is told to leave."""
    trouble = Trouble(f"run a consumer of {seat.pool.queue.name}")
    while not seat.leaving:
        try:
            config = queue_config(service, seat.pool.queue, seat.number)
            with Consumer(config) as kafka:
                _Session(board, courier, seat, kafka).run()
                if config.get("group.protocol") != "consumer" and "group.instance.id" not in config:
                    _leave_group(kafka)
        except Exception as error:
            trouble.report(error)
            seat.partitions = frozenset()
            board.set_subscribed(seat, False)
            time.sleep(_RESTART_DELAY)
    board.vacate(seat)


def _leave_group(kafka: Consumer) -> None:
    """Closed amid a rebalance, librdkafka does not leave a classic group, which then stands still
    for a session timeout. It puts off an unsubscription until the rebalance is over."""
    kafka.unsubscribe()
    deadline = time.monotonic() + _LAST_REBALANCE
    while kafka.memberid() and time.monotonic() < deadline:
        kafka.poll(0.01)


def _handle(
    batch: list[Message], handler: Callable[[Message], object], seat: Seat
) -> tuple[int, BaseException | None]:
    """Gives how many records succeeded, and what the next one raised, if it did.

    This is all the work for each record, so it does not even count them.
    """
    rest, failure = iter(batch), None
    try:
        for message in rest:
            if seat.halt or message.error() is not None:
                break
            if (result := handler(message)) is not None:
                check_done(result)
        else:
            return len(batch), None
    except BaseException as error:
        failure = error
    return len(batch) - length_hint(rest) - 1, failure


class _Session:
    """The life of one librdkafka consumer."""

    def __init__(self, board: Board, courier: Courier, seat: Seat, kafka: Consumer) -> None:
        self._board = board
        self._courier = courier
        self._seat = seat
        self._queue = seat.pool.queue
        self._kafka = kafka
        self._assignment = Assignment(kafka, seat)
        self._size = 1
        self._next_commit = 0.0
        self._trouble = Trouble(f"consume for {self._queue.name}")

    def run(self) -> None:
        """Ends when told to leave, or with an error after which librdkafka cannot go on."""
        try:
            self._assignment.subscribe()
            self._board.set_subscribed(self._seat, True)
            while not self._seat.leaving:
                self._turn()
            self._commit_for_good()
        finally:
            self._assignment.closing = True

    def _turn(self) -> None:
        assignment, now = self._assignment, time.monotonic()
        if assignment.paused != self._seat.pool.paused:
            assignment.set_paused(not assignment.paused)
            self._next_commit = now
        if now >= self._next_commit:
            self._next_commit = now + _COMMIT_INTERVAL
            try:
                assignment.commit(wait=False)
            except KafkaException as error:
                self._trouble.report(error)
        patience = _IDLE_POLL
        if assignment.held and not assignment.paused:
            if (held := assignment.take_due(now)) is not None:
                self._retry(held)
            waits = [held.due - time.monotonic() for held in assignment.held.values()]
            patience = max(0.0, min([patience, *waits]))
        self._work(self._fetch(patience))

    def _fetch(self, patience: float) -> list[Message]:
        assignment = self._assignment
        if assignment.changed:
            assignment.enforce()
        # With a timeout, `consume` would keep the first record waiting for a full batch.
        batch = self._kafka.consume(self._size, 0)
        if not batch and not assignment.changed:
            first = self._kafka.poll(patience)
            batch = [] if first is None else [first]
        if assignment.changed or assignment.held:
            return assignment.free(self._records(batch))
        return batch

    def _records(self, batch: list[Message]) -> list[Message]:
        """Takes out the errors, which librdkafka delivers among the records."""
        records = []
        for message in batch:
            if (error := message.error()) is None:
                records.append(message)
            elif error.fatal() or error.code() == KafkaError._FATAL:
                raise KafkaException(error)
            elif error.code() != KafkaError._PARTITION_EOF:
                self._trouble.report(error)
        return records

    def _work(self, batch: list[Message], failures: int = 0) -> None:
        """Handles or holds every record. The first has failed `failures` times before."""
        while batch:
            done, error = 0, None
            if self._board.begin(self._seat):
                done, error = _handle(batch, self._queue.handler, self._seat)
                self._resize(done, self._board.end(self._seat, done))
            if done == len(batch):
                self._trouble.over()
                return
            batch, failures = self._records(batch[done:]), 0 if done else failures
            if error is not None:
                self._failed(Held(batch[:1], failures + 1), error)
                batch, failures = self._assignment.free(batch[1:]), 0
            elif self._seat.halt and batch:
                self._assignment.put_back(Held(batch[:1], failures))
                self._assignment.hold(batch[1:])
                return

    def _resize(self, done: int, took: float) -> None:
        if took > _BATCH_TIME:
            self._size = max(1, int(done * _BATCH_TIME / took))
        elif done >= self._size:
            self._size = min(2 * self._size, _LARGEST_BATCH)

    def _retry(self, held: Held) -> None:
        if held.letter is None:
            self._work(held.records, held.failures)
        elif self._handed_over(held, 0):
            self._work(held.records[1:])

    def _failed(self, held: Held, error: BaseException) -> None:
        queue, message, failure = self._queue, held.records[0], failure_of(error)
        if headers := safe_headers(message):
            message.set_headers(list(headers))
        place = f"{message.topic()}[{message.partition()}]@{message.offset()}"
        log.warning(
            "the handler of %s failed on %s, try %d: %s",
            *(queue.name, place, held.failures, failure),
            exc_info=error if held.failures == 1 else None,
        )
        if queue.dead_letter_after is None or held.failures < queue.dead_letter_after:
            self._hold(held, backoff(queue, held.failures))
            return
        id, record = record_id(message, queue.group or ""), Record.of(message, queue.group)
        try:
            letter = Letter(id, failure, record=record, queue=queue.name, target=queue.target)
            held.letter = self._courier.letter(letter)
        except Invalid as invalid:
            self._keep(held, invalid)
        else:
            self._handed_over(held, _LETTER_WAIT)

    def _handed_over(self, held: Held, patience: float) -> bool:
        """Lets the first record go only if Kafka has its letter."""
        assert held.letter is not None
        try:
            refusal = held.letter.exception(patience)
        except futures.TimeoutError:
            self._hold(held, _LETTER_WAIT)
            return False
        if refusal is not None:
            self._keep(held, refusal)
        return refusal is None

    def _keep(self, held: Held, refusal: BaseException) -> None:
        log.warning("cannot hand a record of %s over, so it stays: %s", self._queue.name, refusal)
        held.letter = None
        self._hold(held, backoff(self._queue, held.failures))

    def _hold(self, held: Held, wait: float) -> None:
        held.due = time.monotonic() + wait
        self._assignment.put_back(held)

    def _commit_for_good(self) -> None:
        assignment, deadline = self._assignment, time.monotonic() + _LAST_COMMIT
        assignment.set_paused(True)
        while True:
            try:
                assignment.commit(wait=True)
                return
            except KafkaException as error:
                if time.monotonic() > deadline:
                    log.warning("cannot commit before leaving, so records may repeat: %s", error)
                    return
            assignment.hold(self._records(self._fetch(_IDLE_POLL)))
