"""Sends the instance's registrations, which describe it and list its queues, and its heartbeats,
which report its current state.
"""

import threading
import time
from typing import TypeVar

from . import _checks as checks
from ._checks import Json
from ._kafka import producer_config
from ._problems import ProblemLog, log
from ._producer import Delivery, RecreatingProducer, Unconfirmed, await_delivery
from ._reconciler import Reconciler
from ._settings import Service
from ._threads import run_until_done
from ._validation import capabilities, registration

_REGISTRATION_INTERVAL = 60.0
_RETRY_DELAY = 1.0
# Weir sets a throttle from the heartbeats' figures, so a throttled instance sends them this often.
_THROTTLED_INTERVAL = 1.0
# This timeout limits how old the heartbeat in flight can be when Kafka returns from an outage.
_TIMEOUT_MS = 3_000
_DELIVERY_TIMEOUT = 5.0

T = TypeVar("T")


class Reporter:
    def __init__(self, service: Service, reconciler: Reconciler) -> None:
        self._service = service
        # The reconciler applies the control record to the consumers, and reports what has taken
        # effect. It sets `heartbeat_due` to have a heartbeat sent at once.
        self._reconciler = reconciler
        self._registration = registration(service)
        config = producer_config(service, {})
        own = {"message.timeout.ms": _TIMEOUT_MS, "delivery.report.only.error": False}
        self.producer_config = config | own | {"linger.ms": 0}
        self.producer = RecreatingProducer("heartbeats", self.producer_config)
        self._registering: Delivery | None = None
        self._next_registration = 0.0
        self._registered_capabilities: list[str] = []
        self._registration_problems = ProblemLog(f"register on {service.prefix}.registrations")
        self._heartbeat_problems = ProblemLog(f"beat on {service.prefix}.heartbeats")
        self._lock = threading.RLock()
        self.ready = True
        self.gauges: dict[str, float] = {}
        self.dependencies: dict[str, str] = {}

    def set_value(self, values: dict[str, T], name: str, value: T | None) -> None:
        """Sets or removes a gauge or a dependency."""
        name = checks.name("its name", name)
        with self._lock:
            if value is None:
                values.pop(name, None)
            elif name in values or len(values) < checks.NAMES:
                values[name] = value
            else:
                raise checks.Invalid(f"the limit is {checks.NAMES} names")

    def run(self, may_register: threading.Event, done: threading.Event) -> None:
        """Sends heartbeats once `may_register` is set, and a final one once `done` is set.

        Weir may ask any instance that it has heard of to retry a dead letter, so `may_register`
        waits for the reader of those retry commands.
        """
        may_register.wait()
        run_until_done(lambda: self._send_heartbeat(done), self._heartbeat_problems, done)
        try:
            last = self._heartbeat() | {"status": "stopping", "ready": False}
            await_delivery(self._send("heartbeats", last), _DELIVERY_TIMEOUT)
        except Unconfirmed as error:
            log.warning("cannot say that this instance stops, so it will count as down: %s", error)
        self.producer.close(0)

    def _send_heartbeat(self, done: threading.Event) -> None:
        """Sends one heartbeat and waits until the next is due. Only one is ever in flight."""
        began, wait, heartbeat_due = (
            time.monotonic(),
            self._service.heartbeat_interval,
            self._reconciler.heartbeat_due,
        )
        heartbeat_due.clear()
        if any(pool.bucket is not None for pool in self._reconciler.pools):
            wait = min(wait, _THROTTLED_INTERVAL)
        self._register(began)
        try:
            await_delivery(self._send("heartbeats", self._heartbeat()), _DELIVERY_TIMEOUT)
            self._heartbeat_problems.recovered()
        except Unconfirmed as error:
            self._heartbeat_problems.failed(error)
            wait = min(wait, _RETRY_DELAY)
        while not done.is_set() and (left := began + wait - time.monotonic()) > 0:
            if heartbeat_due.wait(min(left, _RETRY_DELAY)):
                return
            self._register(time.monotonic())

    def _register(self, now: float) -> None:
        """Repeats the registration, so that a Weir that lost it learns of the queues again."""
        if self._registering is not None and self._registering.done():
            error, self._registering = self._registering.exception(), None
            if error is None:
                self._registration_problems.recovered()
                self._next_registration = now + _REGISTRATION_INTERVAL
            else:
                self._registration_problems.failed(error)
        # Capabilities are the protocol features that this instance supports. The list is shorter
        # while the broker forbids the instance to read its retry commands.
        offered = capabilities(self._service, self._reconciler.retries_forbidden)
        if offered != self._registered_capabilities:
            self._next_registration = now
        if self._registering is None and now >= self._next_registration:
            self._registered_capabilities, event = (
                offered,
                self._registration | {"capabilities": offered},
            )
            self._registering = self._send("registrations", event)

    def _heartbeat(self) -> Json:
        applied, queues = self._reconciler.report()
        is_running = applied.status == "up" and self._reconciler.phase != "stopping"
        uncontrolled = [
            {"name": name, "kind": "consumer", "group": group}
            for name, group in self._service.uncontrolled.items()
        ]
        with self._lock:
            return {
                "service": self._service.name,
                "instance": self._service.instance,
                "status": applied.status,
                "ready": is_running and self.ready,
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
        return self.producer.send(f"{service.prefix}.{topic}", key, checks.encode(event))
