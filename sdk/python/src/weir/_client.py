"""`Client`, through which an application connects to Weir."""

import asyncio
import atexit
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Literal

from . import _checks as checks
from ._event_loop import in_handler, running_loop
from ._event_producer import DELIVERY_TIMEOUT
from ._letters import Letter, Verdict
from ._metrics import Metric, Timer
from ._problems import DropCounter, log
from ._producer import Delivery, Unconfirmed, await_delivery, await_delivery_async
from ._reconciler import Applied
from ._settings import Service
from ._supervisor import Supervisor
from ._threads import Worker
from ._validation import validated

_FORKED = "the client was made before a fork; make one in each process"
# How often a coroutine looks at a state that the client's threads change.
_POLL_INTERVAL = 0.05


class Client:
    """The client of one instance of a service. Any thread may use it.

    It raises `Invalid` for a bad setting, and never because Kafka or Weir is unreachable. Each
    method that blocks has an awaitable form, whose name ends in `_async`.
    """

    def __init__(self, service: Service) -> None:
        # The supervisor runs the client's threads. Its `reporter` holds what heartbeats say, its
        # `reconciler` makes the consumers obey Weir, and `events` produces letters and metrics.
        self._supervisor = Supervisor(validated(service))
        self._thread: threading.Thread | None = None
        self._process = os.getpid()
        self._dropped_values = DropCounter("gauges and dependencies")

    def start(self) -> "Client":
        """Starts to register, send heartbeats and consume, all in the background.

        `async` handlers run on the caller's event loop, or on a private one if it has none.
        """
        return self._start(running_loop())

    async def start_async(self) -> "Client":
        try:
            return await asyncio.to_thread(self._start, asyncio.get_running_loop())
        except asyncio.CancelledError:
            # The thread starts the client all the same, and nobody else would shut it down.
            self._supervisor.stopping.set()
            raise

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> "Client":
        if os.getpid() != self._process:
            raise RuntimeError(_FORKED)
        if self._thread is not None or self._supervisor.stopping.is_set():
            raise RuntimeError("a client starts only once")
        self._supervisor.handler_loop.loop = loop
        self._thread = self._supervisor.start()
        atexit.register(self.shutdown)
        return self

    def shutdown(self) -> None:
        """Lets running handlers and retries finish, commits, leaves the groups and tells Weir.

        Called from a handler, it begins the shutdown and does not wait for it. Called on the
        handlers' event loop, it blocks that loop, so it cancels their coroutines, whose records are
        then not committed. Use `shutdown_async` there.
        """
        if os.getpid() != self._process:
            return
        self._supervisor.stopping.set()
        if self._thread is None:
            self._supervisor.events.close()
        # A `Worker` is one of the client's own threads, which would wait for itself.
        elif not isinstance(threading.current_thread(), Worker) and not in_handler.get():
            handler_loop = self._supervisor.handler_loop
            if self._thread.is_alive() and (loop := running_loop()) and loop is handler_loop.loop:
                log.warning(
                    "the shutdown blocks the event loop, so a handler that needs the loop cannot "
                    "finish; use `async with client` or `await client.shutdown_async()`"
                )
                handler_loop.close()
            self._thread.join()
            atexit.unregister(self.shutdown)

    async def shutdown_async(self) -> None:
        """Like `shutdown`. If it is cancelled, the shutdown goes on in the background."""
        self._supervisor.stopping.set()
        if not in_handler.get():
            await asyncio.to_thread(self.shutdown)

    def run(self) -> None:
        """Runs the client until SIGTERM, SIGINT or `shutdown`. Call it on the main thread."""
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self.start()
            self._supervisor.stopping.wait()
        except KeyboardInterrupt:
            pass
        finally:
            signal.signal(signal.SIGTERM, before)
            self.shutdown()

    async def run_async(self) -> None:
        """Like `run`. If it is cancelled, it first shuts the client down."""
        received: list[int] = []
        before = {
            number: signal.signal(number, lambda number, _: received.append(number))
            for number in (signal.SIGTERM, signal.SIGINT)
        }
        try:
            await self.start_async()
            while not received and not self._supervisor.stopping.is_set():
                await asyncio.sleep(_POLL_INTERVAL)
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            await self.shutdown_async()

    def __enter__(self) -> "Client":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    async def __aenter__(self) -> "Client":
        return await self.start_async()

    async def __aexit__(self, *_: object) -> None:
        await self.shutdown_async()

    def set_ready(self, ready: bool) -> None:
        """Sets whether this instance is ready for work. It does not stop the consumers."""
        if self._supervisor.reporter.ready != bool(ready):
            self._supervisor.reporter.ready = bool(ready)
            self._supervisor.reconciler.heartbeat_due.set()

    def set_gauge(self, name: str, value: float) -> None:
        """Sets a gauge that rules can read. NaN or infinity removes it."""
        reporter = self._supervisor.reporter
        try:
            reporter.set_value(
                reporter.gauges, name, float(value) if math.isfinite(value) else None
            )
        except (ValueError, TypeError, OverflowError) as error:
            self._dropped_values.add(f"the gauge {name!r}: {error}")

    def set_dependency(
        self, name: str, status: Literal["up", "overloaded", "down", "unknown"]
    ) -> None:
        """Sets the status of a dependency as this instance sees it."""
        try:
            word = str(status).strip().lower()
            checks.one_of("its status", word, "up", "overloaded", "down", "unknown")
            self._supervisor.reporter.set_value(self._supervisor.reporter.dependencies, name, word)
        except checks.Invalid as error:
            self._dropped_values.add(f"the dependency {name!r}: {error}")

    @property
    def applied(self) -> Applied:
        """The pauses and consumer counts that are currently in effect on this instance."""
        return self._supervisor.reconciler.applied

    def wait_until(
        self, condition: Callable[[Applied], object], timeout: float | None = None
    ) -> Applied:
        """Waits until `condition` holds and returns that state, or raises `TimeoutError`."""
        applied = self._supervisor.reconciler.wait_until(condition, timeout)
        if applied is None:
            raise TimeoutError(f"after {timeout} s the state is {self.applied}")
        return applied

    async def wait_until_async(
        self, condition: Callable[[Applied], object], timeout: float | None = None
    ) -> Applied:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not condition(applied := self.applied):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"after {timeout} s the state is {applied}")
            await asyncio.sleep(_POLL_INTERVAL)
        return applied

    def send(self, letter: Letter) -> Verdict:
        """Hands a dead letter to Weir, without its credentials. It waits about 10 s at most for
        Kafka, and returns `"retry"`, `"park"` (kept for an operator) or `"return"` (not retried).

        After `"return"` or `Invalid`, report the failure to your caller. After `Unconfirmed`, Weir
        may have the letter and retry it. Send it again under the same id or tell your caller that
        the work is pending, but never that it failed.
        """
        await_delivery(self._enqueue(letter), DELIVERY_TIMEOUT)
        return letter.verdict()

    async def send_async(self, letter: Letter) -> Verdict:
        """Like `send`. If it is cancelled, the letter may reach Weir all the same."""
        await await_delivery_async(self._enqueue(letter), DELIVERY_TIMEOUT)
        return letter.verdict()

    def _enqueue(self, letter: Letter) -> Delivery:
        if os.getpid() != self._process:
            raise Unconfirmed(_FORKED)
        return self._supervisor.events.send_letter(letter)

    def timer(
        self,
        event_type: str,
        *,
        id: object = None,
        owner_type: str | None = None,
        owner_id: object = None,
        correlation_id: object = None,
        user_id: object = None,
    ) -> Timer:
        """Starts timing a business event."""
        metric = Metric(event_type, id=id, owner_type=owner_type, owner_id=owner_id)
        metric.correlation_id, metric.user_id = correlation_id, user_id
        return Timer(metric, self.report)

    def report(self, metric: Metric) -> None:
        """Sends a business metric. It never waits or raises: one that is not valid, finds the
        buffer full or cannot be delivered in two minutes is dropped, counted and logged."""
        if os.getpid() == self._process:
            self._supervisor.events.send_metric(metric)
        else:
            self._supervisor.events.drops.add(_FORKED)

    @property
    def dropped_metrics(self) -> int:
        return self._supervisor.events.drops.count
