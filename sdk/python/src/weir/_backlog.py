"""Measures a queue's backlog: the unprocessed records on this instance's partitions.

The meter has a Kafka client of its own, because a paused consumer fetches nothing and so learns of
no new records, and a running one must not block on a request.

It leaves the figure in the queue's `Pool` of consumers, from which the heartbeats report it. It
also counts the partitions of the queue's topics, for a throttle.
"""

import threading
import time
from contextlib import suppress

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaException

from ._kafka import REQUEST_TIMEOUT, Partition, offsets, partition_list, queue_config
from ._problems import ProblemLog
from ._reconciler import Pool, Reconciler
from ._settings import Service
from ._threads import run_until_done

# Consumers commit once a second, so measuring more often would show nothing new.
_MIN_INTERVAL = 1.0


class BacklogMeter:
    def __init__(self, service: Service, reconciler: Reconciler, pool: Pool) -> None:
        self._reconciler = reconciler
        self._pool = pool
        self._interval = max(service.heartbeat_interval, _MIN_INTERVAL)
        # This client reads the group's commits and never joins the group.
        self._config = queue_config(service, pool.queue, "backlog")

    def run(self, done: threading.Event) -> None:
        problems = ProblemLog(f"measure the backlog of {self._pool.queue.name}")
        run_until_done(lambda: self._keep_measuring(done), problems, done)

    def _keep_measuring(self, done: threading.Event) -> None:
        with Consumer(self._config) as kafka:
            due = time.monotonic() + self._interval
            while not done.wait(min(due - time.monotonic(), _MIN_INTERVAL)):
                self._count_partitions(kafka)
                if time.monotonic() < due:
                    continue
                # Errors and log lines queue up in a client that is never polled.
                while kafka.consume(100, 0):
                    pass
                try:
                    partitions = self._reconciler.partitions(self._pool)
                    self._pool.backlog = self._measure(kafka, partitions)
                except KafkaException:
                    self._pool.backlog = None
                due = time.monotonic() + self._interval

    def _count_partitions(self, kafka: Consumer) -> None:
        """Counts the partitions of the queue's topics once, so that a throttle can start at once,
        and again throughout a throttle, whose shares shrink when a partition is added.
        """
        pool = self._pool
        if pool.bucket is not None or (pool.partition_count is None and pool.members):
            with suppress(KafkaException):
                count = sum(
                    len(kafka.list_topics(topic, REQUEST_TIMEOUT).topics[topic].partitions)
                    for topic in pool.queue.topics
                )
                self._reconciler.set_partition_count(pool, count)

    def _measure(self, kafka: Consumer, partitions: set[Partition]) -> int | None:
        """Sums the records from each commit to the log end, or returns `None` if an offset is
        unknown. A partition without a commit counts from its log start.
        """
        if not partitions:
            return 0
        commits = offsets(kafka.committed(partition_list(partitions), REQUEST_TIMEOUT))
        starts, ends = (
            offsets(kafka.offsets_for_times(partition_list(partitions, edge), REQUEST_TIMEOUT))
            for edge in (OFFSET_BEGINNING, OFFSET_END)
        )
        if not partitions <= starts.keys() & ends.keys():
            return None
        return sum(max(0, ends[one] - max(starts[one], commits.get(one, 0))) for one in partitions)
