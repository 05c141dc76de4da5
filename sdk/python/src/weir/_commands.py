"""Reads the topic on which Weir asks for retries, from where it ended when this client started."""

import threading
import time
from collections.abc import Callable

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    Message,
    TopicPartition,
)

from ._faults import Trouble, persist
from ._kafka import IDLE_POLL, REQUEST_TIMEOUT, listed, next_record, offsets, reader_config
from ._settings import Service

_RETRY_PARTITION = 1
# How soon a partition that was added to the service's own topic is read.
_LOOK_AGAIN = 10.0


class Commands:
    def __init__(self, service: Service, announce: threading.Event, done: threading.Event) -> None:
        self._shared = service.control_topic is None
        self._topic = service.control_topic or f"{service.prefix}.control"
        # While every slot is taken, commands wait in this buffer and then in Kafka.
        own = {"auto.offset.reset": "earliest", "queued.max.messages.kbytes": 16_384}
        self._config = reader_config(service, "retries", own)
        # Once it is set the instance makes itself known, and commands for it may come.
        self._announce = announce
        self._done = done
        self._next: dict[int, int] = {}
        # Unless the ends are found in time, a record's time must tell whether it is new.
        self._since_ms = int(time.time() * 1_000)
        self._trouble = Trouble(f"read retries on {self._topic}")

    def run(self, take: Callable[[Message], None]) -> None:
        persist(lambda: self._follow(take), self._trouble, self._done)

    def _follow(self, take: Callable[[Message], None]) -> None:
        assigned: set[int] = set()
        next_look = 0.0
        with Consumer(self._config) as reader:
            while not self._done.is_set():
                if not assigned or (not self._shared and time.monotonic() >= next_look):
                    self._assign(reader, assigned)
                    next_look = time.monotonic() + _LOOK_AGAIN
                message = next_record(reader, IDLE_POLL)
                if message is not None and message.error() is None:
                    self._next[message.partition() or 0] = (message.offset() or 0) + 1
                    if message.timestamp()[1] >= self._since_ms:
                        take(message)

    def _assign(self, reader: Consumer, assigned: set[int]) -> None:
        """Adds the partitions that `reader` does not have yet."""
        numbers = self._partitions(reader)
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
        self._trouble.over()

    def _partitions(self, reader: Consumer) -> set[int]:
        topic = reader.list_topics(self._topic, REQUEST_TIMEOUT).topics[self._topic]
        numbers: set[int] = set(topic.partitions)
        if self._shared:
            numbers &= {_RETRY_PARTITION}
        if numbers:
            return numbers
        # A topic that is missing or forbidden must not keep the instance from beating.
        self._announce.set()
        if topic.error is not None and topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            self._next.clear()
        raise LookupError(topic.error or "it has no partition for retries")
