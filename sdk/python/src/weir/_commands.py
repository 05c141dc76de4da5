"""Reads the topic on which Weir asks for retries, from where it ended when this client started."""

import threading
import time
from collections.abc import Callable

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, Message, TopicPartition

from ._board import Board
from ._faults import RETRY_DELAY, Trouble
from ._kafka import (
    IDLE_POLL,
    MISSING_TOPIC_INTERVAL,
    REQUEST_TIMEOUT,
    describe,
    is_forbidden,
    listed,
    next_record,
    offsets,
    reader_config,
    topic_partitions,
)
from ._settings import Service
from ._topics import service_control_topic

# How soon a partition that was added to a custom topic is read.
_LOOK_AGAIN = 10.0


class Commands:
    def __init__(
        self, service: Service, board: Board, announce: threading.Event, done: threading.Event
    ) -> None:
        self._board = board
        # Unless a policy names the topic, Weir creates it for the service's first retry.
        self._is_custom = service.control_topic is not None
        self._topic = service.control_topic or service_control_topic(service.prefix, service.name)
        # While every slot is taken, commands wait in this buffer and then in Kafka.
        own = {"auto.offset.reset": "earliest", "queued.max.messages.kbytes": 16_384}
        self._config = reader_config(service, "retries", own)
        # Once it is set the instance makes itself known, and commands for it may come.
        self._announce = announce
        self._done = done
        self._next: dict[int, int] = {}
        # Unless the ends are found in time, a record's time must tell whether it is new.
        self._since_ms = int(time.time() * 1_000)
        self._has_problem = False
        self._trouble = Trouble(f"read retries on {self._topic}")

    def run(self, take: Callable[[Message], None]) -> None:
        while not self._done.is_set():
            try:
                self._follow(take)
            except Exception as error:
                if is_forbidden(error):
                    self._board.retries_forbidden = True
                    # A forbidden topic must not keep the instance from beating.
                    self._announce.set()
                self._cannot_read(describe(error))
                self._done.wait(RETRY_DELAY)

    def _follow(self, take: Callable[[Message], None]) -> None:
        """Returns at shutdown, or when a new reader is needed."""
        assigned: set[int] = set()
        next_look, was_missing = 0.0, False
        with Consumer(self._config) as reader:
            while not self._done.is_set():
                if time.monotonic() >= next_look and (self._is_custom or not assigned):
                    numbers = topic_partitions(reader, self._topic)
                    if numbers is None:
                        self._topic_is_missing()
                        next_look, was_missing = time.monotonic() + MISSING_TOPIC_INTERVAL, True
                    elif was_missing:
                        # This reader may remember the topic as missing, or an old one's offsets.
                        return
                    else:
                        self._assign(reader, numbers, assigned)
                        next_look = time.monotonic() + _LOOK_AGAIN
                if (message := next_record(reader, IDLE_POLL)) is None:
                    continue
                self._can_read()
                if message.error() is None:
                    self._next[message.partition() or 0] = (message.offset() or 0) + 1
                    if message.timestamp()[1] >= self._since_ms:
                        take(message)

    def _assign(self, reader: Consumer, numbers: set[int], assigned: set[int]) -> None:
        """Adds the partitions that `reader` does not have yet."""
        if not self._announce.is_set():
            asked = listed(((self._topic, number) for number in numbers), OFFSET_END)
            ends = offsets(reader.offsets_for_times(asked, REQUEST_TIMEOUT))
            if len(ends) < len(numbers):
                raise LookupError("a partition has no leader")
            # Asking took time, in which the client may have lost patience.
            if not self._announce.is_set():
                self._next, self._since_ms = {number: end for (_, number), end in ends.items()}, -1
                self._announce.set()
        if new := numbers - assigned:
            starts = {number: self._next.get(number, OFFSET_BEGINNING) for number in new}
            reader.incremental_assign([TopicPartition(self._topic, *one) for one in starts.items()])
            assigned |= new

    def _topic_is_missing(self) -> None:
        """Every record of a topic that appears later is new, whatever its timestamp."""
        self._next, self._since_ms = {}, -1
        if self._is_custom:
            self._cannot_read("the topic does not exist")
        else:
            self._can_read()
        self._announce.set()

    def _cannot_read(self, cause: str) -> None:
        self._trouble.report(cause)
        self._board.set_retry_problem(f"cannot read retries on {self._topic}: {cause}")
        self._has_problem = True

    def _can_read(self) -> None:
        if self._has_problem:
            self._has_problem = self._board.retries_forbidden = False
            self._trouble.over()
            self._board.set_retry_problem(None)
