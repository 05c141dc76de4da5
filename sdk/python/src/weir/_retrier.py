"""Runs the retries of dead letters that Weir asks of this instance, each on a thread of its own,
and reports their results.

The reconciler starts, pauses and stops the consumers. It has a *pool* of them for each queue.
"""

import threading
import time
from contextlib import ExitStack

from confluent_kafka import Message

from ._checks import Invalid, typed
from ._event_loop import HandlerLoop
from ._event_producer import DELIVERY_TIMEOUT, EventProducer
from ._failure import Failure, failure_of
from ._kafka import IDLE_POLL_TIMEOUT
from ._problems import ProblemLog, log
from ._producer import Unconfirmed, await_delivery
from ._reconciler import Reconciler
from ._retry import RawRetry, Retry, SeenAttempts, read_command
from ._settings import Service
from ._threads import spawn
from ._validation import handles_retry_of, owns
from ._wire import read_letter

# How long an attempt waits for a starting client to learn whether it is paused.
_START_TIMEOUT = 3.0
_RESEND_DELAY = 1.0
_TOO_LATE = "came to it after its deadline: it is busy, or its clock is ahead"


class Retrier:
    def __init__(
        self,
        service: Service,
        reconciler: Reconciler,
        events: EventProducer,
        loop: HandlerLoop,
        done: threading.Event,
    ) -> None:
        self._service = service
        self._reconciler = reconciler
        self._events = events
        self._loop = loop
        self._done = done
        # Weir keys each retry command as `SERVICE/retry/ID`.
        self._key_prefix = f"{service.name}/retry/".encode()
        self._seen = SeenAttempts()
        # The number of attempts that are running or whose result is not yet sent.
        self._running = 0
        self._ended = threading.Condition()

    def on_command(self, message: Message) -> None:
        """Starts the attempt that a record asks for. It blocks at the concurrency limit."""
        service, key, value = self._service, message.key(), message.value()
        if value is None or not (key is None or key.startswith(self._key_prefix)):
            return
        try:
            command = read_command(value, service.name, service.instance)
        except Invalid as invalid:
            log.warning("skipped a garbled retry command at %s: %s", message.offset(), invalid)
            return
        if command is None or not self._seen.is_new(command, time.time()):
            return
        while not self.wait_for_fewer_than(service.retry_concurrency, IDLE_POLL_TIMEOUT):
            if self._done.is_set():
                return
        self._add_running(1)
        try:
            spawn("retry", lambda: self._run(command))
        except RuntimeError as error:
            self._add_running(-1)
            log.warning("cannot start a retry, so Weir will count it as failed: %s", error)

    def wait_for_fewer_than(self, count: int, timeout: float) -> bool:
        """Waits until fewer than `count` attempts are under way."""
        with self._ended:
            return self._ended.wait_for(lambda: self._running < count, timeout)

    def _add_running(self, change: int) -> None:
        with self._ended:
            self._running += change
            self._ended.notify_all()

    def _run(self, command: RawRetry) -> None:
        try:
            self._report(command, self._try_attempt(command))
        finally:
            self._add_running(-1)

    def _try_attempt(self, command: RawRetry) -> Failure | None:
        """Makes the attempt, and returns its failure, or `None` if it succeeded."""
        try:
            self._attempt(command)
        except BaseException as error:
            failure = failure_of(error)
            trace = None if failure is error else error
            log.warning(
                "attempt %d at %s failed: %s", command.attempt, command.id, failure, exc_info=trace
            )
            return failure
        return None

    def _attempt(self, command: RawRetry) -> None:
        try:
            letter = read_letter(typed("letter", command.letter, dict))
        except Invalid as invalid:
            raise self._refusal("UnreadableLetter", f"cannot read the letter: {invalid}") from None
        # Weir may send a retry as soon as it hears of the instance, which can be just before the
        # instance has learned whether it is paused.
        self._reconciler.wait_until(lambda applied: applied.status != "starting", _START_TIMEOUT)
        if command.deadline < time.time():
            raise self._refusal("NotStarted", _TOO_LATE)
        pool = next(
            (pool for pool in self._reconciler.pools if handles_retry_of(pool.queue, letter)), None
        )
        # A retry counts as work of the queue that the letter came from, even if `on_retry` runs it.
        owner = pool or next(
            (one for one in self._reconciler.pools if owns(one.queue, letter)), None
        )
        with ExitStack() as stack:
            # The handler of a queue with one consumer need not be thread-safe.
            if pool is not None and pool.queue.consumers <= 1:
                if not pool.turn.take(command.deadline):
                    raise self._refusal("NotStarted", _TOO_LATE)
                stack.callback(pool.turn.end)
            # `running_retry` refuses the attempt during a pause. `finish` waits for the coroutine
            # of an `async` handler.
            stack.enter_context(self._reconciler.running_retry(owner, letter.queue))
            if pool is not None and letter.record is not None:
                self._loop.finish(pool.queue.handler(letter.record.message()))
            elif self._service.on_retry is not None:
                retry = Retry(command.id, command.attempt, command.deadline, letter)
                self._loop.finish(self._service.on_retry(retry))
            else:
                why = "has no handler for this letter: give its Service one as on_retry"
                raise self._refusal("NoRetryHandler", why)

    def _refusal(self, kind: str, why: str) -> Failure:
        """Returns the failure of an attempt that did not start, and so had no effect."""
        return Failure(f"{self._service.instance} {why}", sent=False, exception=kind)

    def _report(self, command: RawRetry, failure: Failure | None) -> None:
        """Sends the result until Kafka has it, because a lost success would make Weir repeat the
        work. The attempt counts as running meanwhile, which limits the number of unsent results.
        """
        problems = ProblemLog(f"report on {command.id}")
        while True:
            try:
                await_delivery(self._events.send_result(command, failure), DELIVERY_TIMEOUT)
                return
            except Unconfirmed as error:
                problems.failed(error)
                if self._done.wait(_RESEND_DELAY):
                    log.warning(
                        "cannot report on %s, so it counts as failed: %s", command.id, error
                    )
                    return
