"""Starts the client's threads, and shuts them down in order."""

import threading
import time
from functools import partial

from confluent_kafka import Consumer, Producer

from ._backlog import BacklogMeter
from ._command_reader import CommandReader
from ._consumer import consume
from ._control_follower import ControlFollower
from ._event_loop import HandlerLoop
from ._event_producer import EventProducer
from ._kafka import check_settings, queue_config
from ._problems import log
from ._reconciler import ConsumerHandle, Reconciler
from ._reporter import Reporter
from ._retrier import Retrier
from ._settings import Service
from ._threads import Worker, spawn
from ._validation import reads_retries

_TICK_INTERVAL = 0.25
# How long a shutdown waits for the final heartbeat, and then for the reader threads.
_FINAL_HEARTBEAT_TIMEOUT = 10.0
_READER_SHUTDOWN_TIMEOUT = 1.0


class Supervisor:
    def __init__(self, service: Service) -> None:
        self._service = service
        # `stopping` begins the shutdown. `_done` is set once the consumers and retries have ended,
        # or the wait for them has timed out.
        self.stopping = threading.Event()
        self._done = threading.Event()
        # The instance neither registers nor sends heartbeats until the reader of Weir's retry
        # commands knows its first offsets and sets this event. Weir may send a retry to any
        # instance that it has heard of.
        self._may_register = threading.Event()
        self.events = EventProducer(service)
        self.handler_loop = HandlerLoop(self.stopping)
        self.reconciler = Reconciler(service, self._spawn_consumer)
        self.reporter = Reporter(service, self.reconciler)
        self._retrier = Retrier(
            service, self.reconciler, self.events, self.handler_loop, self._done
        )

    def start(self) -> threading.Thread:
        """Starts all threads, and returns the one that ends when the shutdown is complete."""
        service = self._service
        for queue in service.queues:
            check_settings(Consumer, queue_config(service, queue, 0))
        check_settings(Producer, self.reporter.producer_config)
        self.reporter.producer.open()
        meters = [BacklogMeter(service, self.reconciler, pool) for pool in self.reconciler.pools]
        readers = [spawn("backlog", partial(meter.run, self.stopping)) for meter in meters]
        # With this setting the instance consumes without reading Weir's control records.
        if service.obey == "never":
            self.reconciler.run_standalone()
        else:
            readers.append(
                spawn("control", ControlFollower(service, self.reconciler, self.stopping).run)
            )
        if reads_retries(service):
            commands = CommandReader(service, self.reconciler, self._may_register, self._done)
            readers.append(spawn("retries", partial(commands.run, self._retrier.on_command)))
        else:
            self._may_register.set()
        reporter_thread = spawn(
            "heartbeats", partial(self.reporter.run, self._may_register, self._done)
        )
        return spawn("supervisor", partial(self._run, reporter_thread, readers))

    def _spawn_consumer(self, member: ConsumerHandle) -> None:
        name = f"{member.pool.queue.name}-{member.number}"
        shared = (self._service, self.reconciler, self.events, self.handler_loop)
        spawn(name, partial(consume, *shared, member))

    def _run(self, reporter_thread: Worker, readers: list[Worker]) -> None:
        self._serve()
        self._drain()
        self.handler_loop.close()
        self._done.set()
        self._may_register.set()
        self.reconciler.heartbeat_due.set()
        self.events.close()
        reporter_thread.join(_FINAL_HEARTBEAT_TIMEOUT)
        deadline = time.monotonic() + _READER_SHUTDOWN_TIMEOUT
        for reader in readers:
            reader.join(deadline - time.monotonic())

    def _serve(self) -> None:
        register_by = time.monotonic() + self._service.control_timeout
        while not self.stopping.wait(_TICK_INTERVAL):
            self.reconciler.tick()
            if time.monotonic() >= register_by:
                self._may_register.set()

    def _drain(self) -> None:
        """Stops the consumers, and waits up to the shutdown timeout for them and for retries."""
        timeout = self._service.shutdown_timeout
        deadline = time.monotonic() + timeout
        self.reconciler.stop()
        idle = self.reconciler.wait_until(lambda applied: applied.status == "stopping", timeout)
        if idle is None or not self._retrier.wait_for_fewer_than(1, deadline - time.monotonic()):
            log.warning("handlers are still busy after %g s, so records may repeat", timeout)
