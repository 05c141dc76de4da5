"""What the instance tells Weir: its registration and its heartbeats."""

import threading
import time
from typing import TypeVar

from . import _checks as checks
from ._board import Board
from ._checks import Json
from ._faults import Trouble, log, persist
from ._kafka import producer_config
from ._outlet import Delivery, Outlet, Unconfirmed, confirm
from ._plan import capabilities, registration
from ._settings import Service

_REGISTER_EVERY = 60.0
_RETRY_DELAY = 1.0
# This bounds how stale the one beat in flight can be when Kafka returns.
_TIMEOUT_MS = 3_000
_PATIENCE = 5.0

T = TypeVar("T")


class Reporter:
    def __init__(self, service: Service, board: Board) -> None:
        self._service = service
        self._board = board
        self._registration = registration(service)
        config = producer_config(service, {})
        own = {"message.timeout.ms": _TIMEOUT_MS, "delivery.report.only.error": False}
        self.outlet = Outlet("heartbeats", config | own | {"linger.ms": 0})
        self._registering: Delivery | None = None
        self._next_registration = 0.0
        self._announced: list[str] = []
        self._cannot_register = Trouble(f"register on {service.prefix}.registrations")
        self._cannot_beat = Trouble(f"beat on {service.prefix}.heartbeats")
        self._lock = threading.RLock()
        self.ready = True
        self.gauges: dict[str, float] = {}
        self.dependencies: dict[str, str] = {}

    def put(self, facts: dict[str, T], name: str, value: T | None) -> None:
        """Sets or removes a gauge or a dependency."""
        name = checks.name("its name", name)
        with self._lock:
            if value is None:
                facts.pop(name, None)
            elif name in facts or len(facts) < checks.NAMES:
                facts[name] = value
            else:
                raise checks.Invalid(f"the limit is {checks.NAMES} names")

    def run(self, announce: threading.Event, done: threading.Event) -> None:
        """Beats from `announce` until `done`, and then takes its leave."""
        announce.wait()
        persist(lambda: self._beat(done), self._cannot_beat, done)
        try:
            last = self._heartbeat() | {"status": "stopping", "ready": False}
            confirm(self._send("heartbeats", last), _PATIENCE)
        except Unconfirmed as error:
            log.warning("cannot say that this instance stops, so it will count as down: %s", error)
        self.outlet.close(0)

    def _beat(self, done: threading.Event) -> None:
        """A beat is made only once the last one is delivered or given up, so that none pile up."""
        began, wait, news = time.monotonic(), self._service.heartbeat_interval, self._board.news
        news.clear()
        self._register(began)
        try:
            confirm(self._send("heartbeats", self._heartbeat()), _PATIENCE)
            self._cannot_beat.over()
        except Unconfirmed as error:
            self._cannot_beat.report(error)
            wait = min(wait, _RETRY_DELAY)
        while not done.is_set() and (left := began + wait - time.monotonic()) > 0:
            if news.wait(min(left, _RETRY_DELAY)):
                return
            self._register(time.monotonic())

    def _register(self, now: float) -> None:
        """Repeats the registration, so that a Weir that lost it learns of the queues again."""
        if self._registering is not None and self._registering.done():
            error, self._registering = self._registering.exception(), None
            if error is None:
                self._cannot_register.over()
                self._next_registration = now + _REGISTER_EVERY
            else:
                self._cannot_register.report(error)
        offered = capabilities(self._service, self._board.retries_forbidden)
        if offered != self._announced:
            self._next_registration = now
        if self._registering is None and now >= self._next_registration:
            self._announced, event = offered, self._registration | {"capabilities": offered}
            self._registering = self._send("registrations", event)

    def _heartbeat(self) -> Json:
        applied, queues = self._board.report()
        at_work = applied.status == "up" and self._board.phase != "stopping"
        uncontrolled = [
            {"name": name, "kind": "consumer", "group": group}
            for name, group in self._service.uncontrolled.items()
        ]
        with self._lock:
            return {
                "service": self._service.name,
                "instance": self._service.instance,
                "status": applied.status,
                "ready": at_work and self.ready,
                "generation": applied.generation,
                "heartbeatIntervalMs": self._registration["heartbeatIntervalMs"],
                "queues": queues,
                "dependencies": dict(self.dependencies),
                "gauges": dict(self.gauges),
                "problem": applied.problem,
                "uncontrolled": uncontrolled or None,
            }

    def _send(self, topic: str, event: Json) -> Delivery:
        service = self._service
        key = f"{service.name}/{service.instance}"
        return self.outlet.send(f"{service.prefix}.{topic}", key, checks.encode(event))
