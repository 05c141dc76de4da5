"""A Kafka producer with a thread that creates it and runs its delivery callbacks.

confluent-kafka's constructor waits for the first token of `oauth_cb`, and its destructor for a call
of `oauth_cb` that is under way. So neither may run on a thread of the application.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent import futures
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer

from ._kafka import IDLE_POLL_TIMEOUT, Config, describe, log_login_failure
from ._problems import ProblemLog
from ._threads import run_until_done, spawn

# A delivery completes when Kafka has the record, or fails with `Unconfirmed`.
Delivery = futures.Future[None]
# A report gets the error, or `None` for a delivered record, and librdkafka's message if it has one.
Report = Callable[[object, object], None]

_SHUT_DOWN = "the client has shut down"


class Unconfirmed(Exception):
    """Kafka has not confirmed the record. It may have arrived, and to send it again is safe."""


class _Record(NamedTuple):
    topic: str
    key: str | None
    value: bytes
    report: Report
    queued_at: float


class _Waiting:
    """The records that wait for a producer, within the limits of that producer's own buffer."""

    def __init__(self, config: Config) -> None:
        timeout_ms = config.get("delivery.timeout.ms") or config["message.timeout.ms"]
        # To librdkafka, a timeout or a count of 0 means no limit.
        self._timeout = float(timeout_ms) / 1_000 or float("inf")
        self._max_count = int(config.get("queue.buffering.max.messages", 100_000)) or float("inf")
        self._free_bytes = int(config.get("queue.buffering.max.kbytes", 16_384)) * 1_024
        self._records: deque[_Record] = deque()

    def __len__(self) -> int:
        return len(self._records)

    def add(self, record: _Record) -> None:
        if len(self._records) >= self._max_count or len(record.value) > self._free_bytes:
            raise BufferError("the buffer is full, and there is no connection to Kafka yet")
        self._records.append(record)
        self._free_bytes -= len(record.value)

    def take(self) -> _Record:
        record = self._records.popleft()
        self._free_bytes += len(record.value)
        return record

    def take_expired(self) -> list[_Record]:
        oldest = time.monotonic() - self._timeout
        expired = []
        while self._records and self._records[0].queued_at < oldest:
            expired.append(self.take())
        return expired


class RecreatingProducer:
    """A producer that is created in the background on first use, and again after a fatal error."""

    def __init__(self, name: str, config: Config) -> None:
        self._name = name
        self._config = config | {"error_cb": self._on_error}
        self._user_error_cb = config.get("error_cb")
        self._login_problems = ProblemLog(f"connect to Kafka for {name}")
        # No report is called under this lock. A report may log, while another thread is inside a
        # log handler that sends a metric, and each would wait for the other's lock.
        self._lock = threading.RLock()
        self._created = threading.Condition(self._lock)
        self._producer: Producer | None = None
        self._waiting: _Waiting | None = None
        self._why_waiting = "signing in to Kafka takes too long"
        self._broken = False
        self._is_closing = False
        self._closed = threading.Event()

    def open(self) -> _Waiting:
        """Starts to create the producer, unless that has been done."""
        with self._lock:
            if self._waiting is None:
                waiting = _Waiting(self._config)
                spawn(self._name, self._run)
                self._waiting = waiting
            return self._waiting

    def produce(self, topic: str, key: str | None, value: bytes, report: Report) -> None:
        """Queues a record without waiting. It raises if the buffer is full."""
        if self._producer is None:
            self._fail_expired()
        with self._lock:
            if self._is_closing:
                raise RuntimeError(_SHUT_DOWN)
            if self._producer is not None:
                self._producer.produce(topic, value, key, on_delivery=report)
                return
            self.open().add(_Record(topic, key, value, report, time.monotonic()))

    def _fail_expired(self) -> None:
        with self._lock:
            expired = self._waiting.take_expired() if self._waiting else []
        for record in expired:
            record.report(self._why_waiting, None)

    def send(self, topic: str, key: str, value: bytes) -> Delivery:
        """Queues a record without waiting or raising. The delivery may fail with `Unconfirmed`."""
        delivery = Delivery()
        # A running future cannot be cancelled, so it takes the report even if nobody waits for it.
        delivery.set_running_or_notify_cancel()

        def report(error: object, _: object = None) -> None:
            if error is None:
                delivery.set_result(None)
            else:
                cause = f"Kafka has not confirmed the record for {topic}: {error}"
                delivery.set_exception(Unconfirmed(cause))

        try:
            self.produce(topic, key, value, report)
        except (KafkaException, BufferError, RuntimeError, ValueError) as error:
            report(error)
        return delivery

    def close(self, timeout: float) -> None:
        """Closes the producer. Afterwards every record is delivered or reported as failed."""
        deadline = time.monotonic() + timeout
        with self._lock:
            self._is_closing = True
            self._created.wait_for(lambda: not self._waiting, timeout)
            unsent = []
            while self._waiting:
                unsent.append(self._waiting.take())
        for record in unsent:
            record.report(_SHUT_DOWN, None)
        self._flush(max(0.0, deadline - time.monotonic()))
        self._closed.set()

    def _flush(self, timeout: float) -> None:
        if (producer := self._producer) is not None and producer.flush(timeout):
            _purge(producer)

    def _run(self) -> None:
        # This calls `_serve` again and again until the producer is closed, and logs its errors.
        run_until_done(self._serve, ProblemLog(f"run the producer of {self._name}"), self._closed)
        self._producer = None

    def _serve(self) -> None:
        producer = self._producer if self._producer is not None else self._create()
        producer.poll(IDLE_POLL_TIMEOUT)
        if self._broken:
            with self._lock:
                self._broken, self._producer = False, None
            _purge(producer)

    def _create(self) -> Producer:
        """Creates the producer, and hands it the records that have waited for it."""
        waiting = self.open()
        try:
            producer = Producer(self._config)
        except Exception as error:
            self._why_waiting = describe(error)
            raise
        finally:
            self._fail_expired()
        refused: list[tuple[Report, Exception]] = []
        with self._lock:
            while waiting:
                topic, key, value, report, _ = waiting.take()
                try:
                    producer.produce(topic, value, key, on_delivery=report)
                except (KafkaException, BufferError) as error:
                    refused.append((report, error))
            self._producer = producer
            self._created.notify_all()
        for report, cause in refused:
            report(cause, None)
        return producer

    def _on_error(self, error: KafkaError) -> None:
        self._broken |= error.fatal()
        log_login_failure(self._login_problems, error)
        if self._user_error_cb is not None:
            self._user_error_cb(error)


def _purge(producer: Producer) -> None:
    """Drops the unsent records, and serves the callbacks that report them as failed."""
    producer.purge()
    producer.flush(1)


def _unanswered(timeout: float) -> Unconfirmed:
    return Unconfirmed(f"Kafka has not answered in {timeout:g} s")


def await_delivery(delivery: Delivery, timeout: float) -> None:
    try:
        delivery.result(timeout)
    except futures.TimeoutError:
        raise _unanswered(timeout) from None


async def await_delivery_async(delivery: Delivery, timeout: float) -> None:
    try:
        await asyncio.wait_for(asyncio.wrap_future(delivery), timeout)
    except asyncio.TimeoutError:
        raise _unanswered(timeout) from None
