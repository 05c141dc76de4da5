"""The parts of a client, and the thread that sees them from start to shutdown."""

import threading
import time
from functools import partial

from confluent_kafka import KafkaException

from ._backlog import Meter
from ._board import Board, Seat
from ._checks import Invalid
from ._commands import Commands
from ._consumer import consume
from ._courier import Courier
from ._faults import Worker, log, spawn
from ._follower import Follower
from ._plan import reads_retries
from ._reporter import Reporter
from ._retrier import Retrier
from ._settings import Service

_TICK = 0.25
# How long a shutdown waits for the last beat, and then for the threads that only read.
_LAST_BEAT = 10.0
_READERS_GRACE = 1.0


class Life:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.stopping = threading.Event()
        self._done = threading.Event()
        # Weir may send a retry to any instance that it has heard of. So none registers or beats
        # until this is set, when the reader of retries knows where to begin.
        self._announce = threading.Event()
        self.courier = Courier(service)
        self.board = Board(service, self._fill)
        self.reporter = Reporter(service, self.board)
        self._retrier = Retrier(service, self.board, self.courier, self._done)

    def start(self) -> threading.Thread:
        """Gives the thread that ends with the shutdown."""
        service = self._service
        try:
            meters = [Meter(service, self.board, pool) for pool in self.board.pools]
            self.reporter.outlet.open()
        except KafkaException as error:
            raise Invalid(f"kafka: {error.args[0].str()}") from None
        readers = [spawn("backlog", partial(meter.run, self.stopping)) for meter in meters]
        if service.obey == "never":
            self.board.stop_waiting()
        else:
            readers.append(spawn("control", Follower(service, self.board, self.stopping).run))
        if reads_retries(service):
            commands = Commands(service, self.board, self._announce, self._done)
            readers.append(spawn("retries", partial(commands.run, self._retrier.take)))
        else:
            self._announce.set()
        beats = spawn("beats", partial(self.reporter.run, self._announce, self._done))
        return spawn("life", partial(self._run, beats, readers))

    def _fill(self, seat: Seat) -> None:
        name = f"{seat.pool.queue.name}-{seat.number}"
        spawn(name, partial(consume, self._service, self.board, self.courier, seat))

    def _run(self, beats: Worker, readers: list[Worker]) -> None:
        self._serve()
        self._drain()
        self._done.set()
        self._announce.set()
        self.board.news.set()
        self.courier.close()
        beats.join(_LAST_BEAT)
        deadline = time.monotonic() + _READERS_GRACE
        for reader in readers:
            reader.join(deadline - time.monotonic())

    def _serve(self) -> None:
        announce_by = time.monotonic() + self._service.control_timeout
        while not self.stopping.wait(_TICK):
            self.board.tick()
            if time.monotonic() >= announce_by:
                self._announce.set()

    def _drain(self) -> None:
        patience = self._service.shutdown_timeout
        deadline = time.monotonic() + patience
        self.board.stop()
        left = self.board.wait_until(lambda applied: applied.status == "stopping", patience)
        if left is None or not self._retrier.fewer_than(1, deadline - time.monotonic()):
            log.warning("handlers are still busy after %g s, so records may repeat", patience)
