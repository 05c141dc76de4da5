"""Measures what waits on the partitions that this instance holds for one queue.

It asks the broker through a client of its own: a paused consumer fetches nothing and so hears of no
new record, and a running one must not stop to ask.
"""

import threading

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaException

from ._board import Board, Pool
from ._faults import Trouble, persist
from ._kafka import REQUEST_TIMEOUT, Partition, listed, offsets, queue_config
from ._settings import Service

# Commits are no fresher than this.
_SHORTEST_INTERVAL = 1.0


class Meter:
    def __init__(self, service: Service, board: Board, pool: Pool) -> None:
        self._board = board
        self._pool = pool
        self._interval = max(service.heartbeat_interval, _SHORTEST_INTERVAL)
        # It has the consumers' settings, so that a bad one fails here, at the start. It reads the
        # group's commits, and never joins.
        self._kafka = Consumer(queue_config(service, pool.queue, "backlog"))

    def run(self, done: threading.Event) -> None:
        with self._kafka:
            trouble = Trouble(f"measure the backlog of {self._pool.queue.name}")
            persist(lambda: self._update(done), trouble, done)

    def _update(self, done: threading.Event) -> None:
        if done.wait(self._interval):
            return
        # Errors and log lines queue up in a client that is never polled.
        while self._kafka.consume(100, 0):
            pass
        try:
            self._pool.backlog = self._measure(self._board.partitions(self._pool))
        except KafkaException:
            self._pool.backlog = None

    def _measure(self, partitions: set[Partition]) -> int | None:
        if not partitions:
            return 0
        commits = offsets(self._kafka.committed(listed(partitions), REQUEST_TIMEOUT))
        starts, ends = (
            offsets(self._kafka.offsets_for_times(listed(partitions, edge), REQUEST_TIMEOUT))
            for edge in (OFFSET_BEGINNING, OFFSET_END)
        )
        if not partitions <= starts.keys() & ends.keys():
            return None
        return sum(max(0, ends[one] - max(starts[one], commits.get(one, 0))) for one in partitions)
