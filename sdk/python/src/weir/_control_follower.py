"""Follows the service's desired state on the control topic.

The topic is compacted and keyed by service, and the last record of a service says which of its
queues are paused and how they are scaled. The follower passes that record to the reconciler, which
applies it to the consumers.
"""

import threading
import time

from confluent_kafka import Consumer, Message, TopicPartition

from ._checks import Invalid
from ._control import Control, read_control
from ._control_search import ControlSearch
from ._kafka import (
    IDLE_POLL_TIMEOUT,
    MISSING_TOPIC_INTERVAL,
    REQUEST_TIMEOUT,
    describe,
    is_forbidden,
    next_record,
    reader_config,
    topic_partitions,
)
from ._problems import ProblemLog, log
from ._reconciler import Reconciler
from ._settings import Service
from ._threads import RETRY_DELAY

# This timeout is short because a transaction marker advances the position without ending the poll.
_CATCH_UP_POLL_TIMEOUT = 0.01
# A reader that an open transaction blocks reads the end offset again after this time, because the
# log may have been truncated.
_END_OFFSET_REFRESH_INTERVAL = 10.0


class ControlFollower:
    def __init__(self, service: Service, reconciler: Reconciler, done: threading.Event) -> None:
        self._key = service.name.encode()
        self._reconciler = reconciler
        self._done = done
        self._partition = TopicPartition(f"{service.prefix}.control", 0)
        self._config = reader_config(service, "control", {"auto.offset.reset": "error"})
        # Whether the consumers may start if the topic does not exist. This is false once the topic
        # has been read to its end.
        self._runs_without_weir = service.obey == "or-run"
        self._timeout = service.control_timeout
        # When a broker first gave an answer other than "the topic does not exist".
        self._found_at: float | None = None
        # The last control record that was read. It is kept if the topic is deleted.
        self._latest: Control | None = None
        # Whether this reading of the topic has met the service's key, even on a garbled record.
        self._has_seen_key = False
        self._problems = ProblemLog(f"read {self._partition.topic}")

    def run(self) -> None:
        while not self._done.is_set():
            try:
                self._read()
            except Exception as error:
                if is_forbidden(error):
                    self._found_at = self._found_at or time.monotonic()
                self._cannot_read(describe(error))
                self._done.wait(RETRY_DELAY)

    def _read(self) -> None:
        # A reader of committed records is told only where the first open transaction begins, and
        # committed records may lie beyond that.
        with Consumer(self._config | {"isolation.level": "read_uncommitted"}) as uncommitted_reader:
            while topic_partitions(uncommitted_reader, self._partition.topic) is None:
                self._topic_is_missing()
                if self._done.wait(MISSING_TOPIC_INTERVAL):
                    return
                # Polling keeps librdkafka's events from piling up.
                uncommitted_reader.consume(100, 0)
            self._found_at = self._found_at or time.monotonic()
            _, end = self._watermarks(uncommitted_reader)
        # A search reads only the log's tail, and is widened while it may have missed our record.
        search: ControlSearch | None = ControlSearch()
        self._has_seen_key = False
        while search is not None:
            with Consumer(self._config) as reader:
                if not self._catch_up(reader, end, search):
                    return
                if (search := search.widen()) is None:
                    self._follow(reader)

    def _cannot_read(self, cause: str) -> None:
        """Logs the cause and puts it into the heartbeats."""
        self._problems.failed(cause)
        self._reconciler.set_control_problem(f"cannot read {self._partition.topic}: {cause}")
        # Weir may have been installed after the consumers started, and may have paused them.
        if self._found_at is not None and time.monotonic() - self._found_at >= self._timeout:
            # This stops the consumers if they were started without a control topic.
            self._reconciler.end_standalone()

    def _topic_is_missing(self) -> None:
        self._found_at = None
        if self._runs_without_weir:
            cause = "it does not exist, so Weir is not installed and the consumers run"
            self._problems.failed(cause)
            self._reconciler.run_standalone()
        else:
            self._cannot_read("the topic does not exist; Weir creates it when it runs")

    def _watermarks(self, reader: Consumer) -> tuple[int, int]:
        """Returns the start and end offsets of the log, as this reader sees them."""
        watermarks: tuple[int, int] | None = reader.get_watermark_offsets(
            self._partition, REQUEST_TIMEOUT
        )
        if watermarks is None:
            raise TimeoutError("Kafka does not answer")
        return watermarks

    def _catch_up(self, reader: Consumer, end: int, search: ControlSearch) -> bool:
        """Reads the log from where `search` begins up to `end`. Returns whether it got there."""
        start, last_stable_offset = self._watermarks(reader)
        start = search.begin(start, last_stable_offset)
        reader.assign([TopicPartition(self._partition.topic, 0, start)])
        began, position = time.monotonic(), start
        reported_delay = is_blocked = False
        # Even an empty log is fetched once, to check that the ACLs let this client read it. Without
        # that permission, the client would start its consumers and never see a pause.
        while position < end or position == start:
            message = next_record(reader, _CATCH_UP_POLL_TIMEOUT)
            if message is None:
                position = max(position, reader.position([self._partition])[0].offset)
            elif message.error() is None:
                search.note_record(message, self._keep_if_ours(message))
                position = (message.offset() or 0) + 1
            elif last_stable_offset >= end:
                # The only error that `next_record` returns is the end of the partition.
                # Compaction can remove the last offsets, and then no position reaches the end.
                break
            else:
                is_blocked = True
            waited = time.monotonic() - began
            if not reported_delay and waited >= self._timeout:
                reported_delay = True
                self._cannot_read(
                    "an open transaction hides its last records"
                    if last_stable_offset < end
                    else "the broker is slow to deliver its records"
                )
            if self._done.is_set() or (
                reported_delay and is_blocked and waited >= _END_OFFSET_REFRESH_INTERVAL
            ):
                return False
        return True

    def _follow(self, reader: Consumer) -> None:
        """Applies the latest record, and then each that follows."""
        self._runs_without_weir = False
        # Compaction may have removed the service's tombstone since an earlier reading.
        if not self._has_seen_key:
            self._latest = None
        self._problems.recovered()
        self._reconciler.obey(self._latest)
        changed = False
        while not self._done.is_set():
            # When several records arrive together, as after an outage, only the last is applied.
            message = next_record(reader, 0 if changed else IDLE_POLL_TIMEOUT)
            if message is not None and message.error() is None:
                changed |= self._keep_if_ours(message)
            elif changed:
                changed = False
                self._reconciler.obey(self._latest)

    def _keep_if_ours(self, message: Message) -> bool:
        """Keeps this service's control record or tombstone, and returns whether it was one."""
        if message.key() != self._key:
            return False
        self._has_seen_key, value = True, message.value()
        try:
            self._latest = None if value is None else read_control(value)
        except Invalid as invalid:
            log.warning("skipped a garbled control record at %s: %s", message.offset(), invalid)
            return False
        return True
