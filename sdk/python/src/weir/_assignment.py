"""Tracks the partitions of one consumer: which are paused, and how far each may be committed.

Before the next poll, each polled record is processed, dead-lettered, or kept here as a pending
record. Under a throttle, records also wait here in a buffer. A partition may therefore be committed
up to its first record here if it has one, and otherwise up to librdkafka's position. Using the
position costs nothing per record, and also moves the commit past transaction markers.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from ._buffer import Buffer
from ._kafka import Partition, offsets, partition_list, partition_of
from ._problems import log
from ._producer import Delivery
from ._reconciler import ConsumerHandle, Reconciler

# The failure of an asynchronous commit is not reported, so each commit is repeated after this time.
_RECOMMIT_INTERVAL = 5.0


@dataclass
class PendingRecords:
    """Polled records of one partition that are not finished. The partition stays paused until they
    are. The other fields describe the first record.
    """

    records: list[Message] = field(default_factory=list)
    failures: int = 0
    due: float = 0.0
    # The record's dead letter, while Kafka has neither confirmed nor refused it.
    letter: Delivery | None = None


class Assignment:
    """The partitions of one consumer. Only the consumer's thread uses this, because librdkafka runs
    its callbacks within that thread's polls.
    """

    def __init__(self, kafka: Consumer, reconciler: Reconciler, member: ConsumerHandle) -> None:
        self._kafka = kafka
        self._reconciler = reconciler
        # The consumer's queue and assigned partitions, shared with the code that controls it.
        self._member = member
        # Whether librdkafka was last told to pause each partition. It remembers a pause from an
        # earlier assignment, so a partition that is missing here is paused or resumed explicitly.
        self._applied_pauses: dict[Partition, bool] = {}
        self._last_commit: tuple[float, dict[Partition, int]] = (0.0, {})
        self.pending: dict[Partition, PendingRecords] = {}
        # The records that wait for a throttle. They come after their partition's pending records.
        self.buffer = Buffer()
        self.paused = False
        # Whether some partition may have to be paused or resumed.
        self.changed = False
        # Closing polls records and discards them, so the positions no longer say what is processed.
        self.closing = False

    def subscribe(self) -> None:
        topics = list(self._member.pool.queue.topics)
        self._kafka.subscribe(topics, self._assigned, self._revoked, self._lost)

    def set_paused(self, paused: bool) -> None:
        self.paused, self.changed = paused, True
        # The cause of a failure has probably been fixed during the pause, so the backoff ends.
        for pending in self.pending.values():
            pending.due = 0.0

    def apply_pauses(self) -> None:
        """Tells librdkafka of each partition whose pause has changed."""
        wanted = {
            partition: self.paused or partition in self.pending or partition in self.buffer.full
            for partition in self._member.partitions
        }
        changed = [
            partition
            for partition in wanted
            if self._applied_pauses.get(partition) != wanted[partition]
        ]
        if to_pause := partition_list(partition for partition in changed if wanted[partition]):
            self._kafka.pause(to_pause)
        if to_resume := partition_list(partition for partition in changed if not wanted[partition]):
            self._kafka.resume(to_resume)
        self._applied_pauses, self.changed = wanted, False

    def defer(self, records: Iterable[Message]) -> None:
        """Keeps records for later, behind any that are already pending on their partition."""
        for record in records:
            self.pending.setdefault(partition_of(record), PendingRecords()).records.append(record)
            self.changed = True

    def put_back(self, pending: PendingRecords) -> None:
        """Makes these the pending records of their partition, with their failures and backoff."""
        self.pending[partition_of(pending.records[0])] = pending
        self.changed = True

    def take_due(self, now: float) -> PendingRecords | None:
        """Removes pending records whose time has come. The caller must finish them or defer them
        again before the next poll or commit.
        """
        for partition, pending in self.pending.items():
            if pending.due <= now:
                self.changed = True
                return self.pending.pop(partition)
        return None

    def take_runnable(self, records: list[Message]) -> list[Message]:
        """Returns the records that may be handled now. It defers those of a partition with pending
        records, and drops those of a partition that was revoked.
        """
        assigned = [record for record in records if partition_of(record) in self._member.partitions]
        self.defer(record for record in assigned if partition_of(record) in self.pending)
        return [record for record in assigned if partition_of(record) not in self.pending]

    def add_to_buffer(self, records: list[Message]) -> None:
        """Buffers the records, and drops those of a partition that was revoked."""
        assigned = self._member.partitions
        self.buffer.extend(record for record in records if partition_of(record) in assigned)
        self.changed |= self.buffer.update_full(len(assigned))

    def commit(self, *, wait: bool) -> None:
        """Commits the processed offsets. An asynchronous commit is skipped if the same offsets were
        committed recently.
        """
        # `offsets` leaves out a partition that has no position yet.
        done = offsets(self._kafka.position(partition_list(self._member.partitions)))
        unfinished = self.buffer.first_records() + [one.records[0] for one in self.pending.values()]
        for record in unfinished:
            partition, offset = partition_of(record), record.offset() or 0
            done[partition] = min(offset, done.get(partition, offset))
        now, (committed_at, last) = time.monotonic(), self._last_commit
        if (
            not done
            or self.closing
            or (not wait and done == last and now < committed_at + _RECOMMIT_INTERVAL)
        ):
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
        added = {(entry.topic, entry.partition) for entry in entries}
        self._reconciler.set_partitions(self._member, self._member.partitions | added)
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
        self._reconciler.set_partitions(self._member, self._member.partitions - gone)
        for partition in gone:
            self.pending.pop(partition, None)
            self.buffer.drop(partition)
            self._applied_pauses.pop(partition, None)
        self.changed = True
