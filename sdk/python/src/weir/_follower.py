"""Follows the service's desired state on the control topic."""

import threading

from confluent_kafka import Consumer, Message, TopicPartition

from ._board import Board
from ._checks import Invalid
from ._control import Control, read_control
from ._faults import Trouble, log, persist
from ._kafka import IDLE_POLL, REQUEST_TIMEOUT, next_record, reader_config
from ._settings import Service

# A transaction marker moves the position without ending the wait.
_CATCH_UP_POLL = 0.01


class Follower:
    def __init__(self, service: Service, board: Board, done: threading.Event) -> None:
        self._key = service.name.encode()
        self._board = board
        self._done = done
        self._partition = TopicPartition(f"{service.prefix}.control", 0)
        own = {"auto.offset.reset": "error", "enable.partition.eof": True}
        self._config = reader_config(service, "control", own)
        # The last state that was read. It outlives a lost topic.
        self._latest: Control | None = None
        self._trouble = Trouble(f"read {self._partition.topic}")

    def run(self) -> None:
        persist(self._read, self._trouble, self._done)

    def _read(self) -> None:
        # A reader of committed records is told only where the first open transaction begins, and
        # committed records may lie beyond that.
        with Consumer(self._config | {"isolation.level": "read_uncommitted"}) as scout:
            _, end = self._watermarks(scout)
        with Consumer(self._config) as reader:
            self._catch_up(reader, end)
            self._follow(reader)

    def _watermarks(self, reader: Consumer) -> tuple[int, int]:
        edges: tuple[int, int] | None = reader.get_watermark_offsets(
            self._partition, REQUEST_TIMEOUT
        )
        if edges is None:
            raise TimeoutError("Kafka does not answer")
        return edges

    def _catch_up(self, reader: Consumer, end: int) -> None:
        """Reads all that is in the log now, and only then tells the board."""
        position, stable = self._watermarks(reader)
        reader.assign([TopicPartition(self._partition.topic, 0, position)])
        while position < end:
            if self._done.is_set():
                return
            message = next_record(reader, _CATCH_UP_POLL)
            if message is None:
                position = max(position, reader.position([self._partition])[0].offset)
            elif message.error() is None:
                self._take(message)
                position = (message.offset() or 0) + 1
            elif stable >= end:
                # Compaction can remove the last offsets, and then no position reaches the end.
                break
            else:
                self._board.suggest(self._latest)
        self._trouble.over()
        self._board.obey(self._latest)

    def _follow(self, reader: Consumer) -> None:
        changed = False
        while not self._done.is_set():
            # Of the records that come together, as after an outage, only the last is obeyed.
            message = next_record(reader, 0 if changed else IDLE_POLL)
            if message is not None and message.error() is None:
                changed |= self._take(message)
            elif changed:
                changed = False
                self._board.obey(self._latest)

    def _take(self, message: Message) -> bool:
        """Whether the record gave this service a state."""
        if message.key() != self._key:
            return False
        value = message.value()
        try:
            self._latest = None if value is None else read_control(value)
        except Invalid as invalid:
            log.warning("skipped a garbled control record at %s: %s", message.offset(), invalid)
            return False
        return True
