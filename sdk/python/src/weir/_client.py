"""The handle through which a service uses its client."""

import atexit
import math
import os
import signal
import threading
from collections.abc import Callable
from typing import Literal

from . import _checks as checks
from ._board import Applied
from ._courier import PATIENCE
from ._faults import Drops, Worker
from ._letters import Letter, Verdict
from ._life import Life
from ._metrics import Metric, Timer
from ._outlet import Unconfirmed, confirm
from ._plan import checked
from ._settings import Service

_FORKED = "the client was made before a fork; make one in each process"


class Client:
    """One instance of a service. Any thread may use it.

    It raises `Invalid` for a bad setting, and never because Kafka or Weir is away.
    """

    def __init__(self, service: Service) -> None:
        self._life = Life(checked(service))
        self._thread: threading.Thread | None = None
        self._process = os.getpid()
        self._left_out = Drops("gauges and dependencies")

    def start(self) -> "Client":
        """Begins to register, beat and consume, and waits for none of it."""
        if os.getpid() != self._process:
            raise RuntimeError(_FORKED)
        if self._thread is not None or self._life.stopping.is_set():
            raise RuntimeError("a client starts only once")
        self._thread = self._life.start()
        atexit.register(self.shutdown)
        return self

    def shutdown(self) -> None:
        """Lets running handlers and retries finish, commits, leaves the groups and tells Weir.

        Called from a handler, it begins the shutdown and does not wait for it.
        """
        if os.getpid() != self._process:
            return
        self._life.stopping.set()
        if self._thread is None:
            self._life.courier.close()
        elif not isinstance(threading.current_thread(), Worker):
            self._thread.join()
            atexit.unregister(self.shutdown)

    def run(self) -> None:
        """Starts, and shuts down on SIGTERM, SIGINT or `shutdown`. It needs the main thread."""
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self.start()
            self._life.stopping.wait()
        except KeyboardInterrupt:
            pass
        finally:
            signal.signal(signal.SIGTERM, before)
            self.shutdown()

    def __enter__(self) -> "Client":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def set_ready(self, ready: bool) -> None:
        """Says whether this instance takes work; true unless set. Consumers go on either way."""
        if self._life.reporter.ready != bool(ready):
            self._life.reporter.ready = bool(ready)
            self._life.board.news.set()

    def set_gauge(self, name: str, value: float) -> None:
        """Sets a number that rules can see. NaN or infinity removes it."""
        reporter = self._life.reporter
        try:
            reporter.put(reporter.gauges, name, float(value) if math.isfinite(value) else None)
        except (ValueError, TypeError, OverflowError) as error:
            self._left_out.add(f"the gauge {name!r}: {error}")

    def set_dependency(
        self, name: str, status: Literal["up", "overloaded", "down", "unknown"]
    ) -> None:
        """Says how a dependency looks from this instance."""
        try:
            word = str(status).strip().lower()
            checks.one_of("its status", word, "up", "overloaded", "down", "unknown")
            self._life.reporter.put(self._life.reporter.dependencies, name, word)
        except checks.Invalid as error:
            self._left_out.add(f"the dependency {name!r}: {error}")

    @property
    def applied(self) -> Applied:
        """What this instance is doing now."""
        return self._life.board.applied

    def wait_until(
        self, condition: Callable[[Applied], object], timeout: float | None = None
    ) -> Applied:
        """Gives the first state seen of which `condition` holds, or raises `TimeoutError`."""
        applied = self._life.board.wait_until(condition, timeout)
        if applied is None:
            raise TimeoutError(f"after {timeout} s the state is {self.applied}")
        return applied

    def send(self, letter: Letter) -> Verdict:
        """Strips the call's credentials, and waits until Kafka has the letter, or for about 10 s.

        `"return"` means that the failure is the caller's to see, and so does `Invalid`. After
        `Unconfirmed` Weir may have the letter and retry it: send it again under the same id, or
        tell the caller that it is pending, and never that it failed.
        """
        if os.getpid() != self._process:
            raise Unconfirmed(_FORKED)
        confirm(self._life.courier.letter(letter), PATIENCE)
        return letter.verdict()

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
            self._life.courier.metric(metric)
        else:
            self._life.courier.drops.add(_FORKED)

    @property
    def dropped_metrics(self) -> int:
        return self._life.courier.drops.count
