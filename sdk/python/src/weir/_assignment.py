"""The partitions of one consumer: which are paused, and how far each may be committed.

A record that was polled is processed or dead-lettered before the next poll, or held here. So a
partition is done up to its first held record if it has one, and otherwise up to librdkafka's
position, which costs nothing per record and also passes transaction markers.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from ._board import Seat
from ._faults import log
from ._kafka import Partition, listed, offsets, partition_of
from ._outlet import Delivery

# Nobody hears when a commit that is not waited for fails, so each is repeated.
_REPEAT_COMMIT = 5.0


@dataclass
class Held:
    """Records of one partition, which waits for them. The other fields are about the first."""

    records: list[Message] = field(default_factory=list)
    failures: int = 0
    due: float = 0.0
    # Its letter, while Kafka has neither confirmed nor refused that.
    letter: Delivery | None = None


class Assignment:
    """Only the consumer's thread uses it; librdkafka's callbacks run within that thread's polls."""

    def __init__(self, kafka: Consumer, seat: Seat) -> None:
        self._kafka = kafka
        self._seat = seat
        # What librdkafka was last told. It remembers a pause from an earlier assignment, so a
        # partition that is missing here is told either way.
        self._told: dict[Partition, bool] = {}
        self._last_commit: tuple[float, dict[Partition, int]] = (0.0, {})
        self.held: dict[Partition, Held] = {}
        self.paused = False
        # Whether librdkafka may have to be told something.
        self.changed = False
        # Closing polls and discards, so that positions no longer say what is processed.
        self.closing = False

    def subscribe(self) -> None:
        topics = list(self._seat.pool.queue.topics)
        self._kafka.subscribe(topics, self._assigned, self._revoked, self._lost)

    def set_paused(self, paused: bool) -> None:
        self.paused, self.changed = paused, True
        # Whatever made a record fail has probably been mended during the pause.
        for held in self.held.values():
            held.due = 0.0

    def enforce(self) -> None:
        wanted = {one: self.paused or one in self.held for one in self._seat.partitions}
        news = [one for one in wanted if self._told.get(one) != wanted[one]]
        if stop := listed(one for one in news if wanted[one]):
            self._kafka.pause(stop)
        if go := listed(one for one in news if not wanted[one]):
            self._kafka.resume(go)
        self._told, self.changed = wanted, False

    def hold(self, records: Iterable[Message]) -> None:
        for record in records:
            self.held.setdefault(partition_of(record), Held()).records.append(record)
            self.changed = True

    def put_back(self, held: Held) -> None:
        self.held[partition_of(held.records[0])] = held
        self.changed = True

    def take_due(self, now: float) -> Held | None:
        """The caller holds its records again or is done with them, before it polls or commits."""
        for partition, held in self.held.items():
            if held.due <= now:
                self.changed = True
                return self.held.pop(partition)
        return None

    def free(self, records: list[Message]) -> list[Message]:
        """Those that may be handled now. The others queue up behind their held partitions, or are
        left to the consumer that has their partition now."""
        mine = [record for record in records if partition_of(record) in self._seat.partitions]
        self.hold(record for record in mine if partition_of(record) in self.held)
        return [record for record in mine if partition_of(record) not in self.held]

    def commit(self, *, wait: bool) -> None:
        """Commits what is processed. Without waiting, it skips a commit that it has just made."""
        done = offsets(self._kafka.position(listed(self._seat.partitions)))
        done.update({one: held.records[0].offset() or 0 for one, held in self.held.items()})
        now, (then, last) = time.monotonic(), self._last_commit
        if not done or self.closing or (not wait and done == last and now < then + _REPEAT_COMMIT):
            return
        entries = [TopicPartition(*partition, offset) for partition, offset in done.items()]
        if wait:
            for entry in self._kafka.commit(offsets=entries, asynchronous=False):
                if entry.error is not None:
                    raise KafkaException(entry.error)
        else:
            self._kafka.commit(offsets=entries, asynchronous=True)
        self._last_commit = (now, done)

    def _assigned(self, _: Consumer, entries: list[TopicPartition]) -> None:
        self._seat.partitions |= {(entry.topic, entry.partition) for entry in entries}
        self.changed = True

    def _revoked(self, kafka: Consumer, entries: list[TopicPartition]) -> None:
        try:
            if not self.closing:
                self.commit(wait=True)
        except KafkaException as error:
            log.warning("cannot commit before a rebalance, so records may repeat: %s", error)
        self._lost(kafka, entries)

    def _lost(self, _: Consumer, entries: list[TopicPartition]) -> None:
        gone = {(entry.topic, entry.partition) for entry in entries}
        self._seat.partitions -= gone
        for partition in gone:
            self.held.pop(partition, None)
            self._told.pop(partition, None)
        self.changed = True
