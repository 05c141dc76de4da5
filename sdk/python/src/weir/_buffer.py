"""Holds the records that a throttled consumer has polled and not yet handled, by partition.

librdkafka delivers a whole fetch of one partition before the next, which at a low rate would starve
the others, and it discards what it has prefetched when a partition is paused. So a throttled
consumer moves its records here, takes the partitions in turn, and pauses only one that is *full*.
"""

from collections import deque
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from confluent_kafka import Message

from ._kafka import Partition, partition_of
from ._letters import safe_headers

# A partition is full once the buffer holds this much, and the partition its even part of it. It
# stays full until either has halved. The buffer thus holds at most about twice this size.
_TARGET_BYTES = 16 << 20
# What Python needs for a record, beside its key, value and headers.
_RECORD_OVERHEAD = 400


@dataclass
class _PartitionBuffer:
    # Each record, with its size.
    records: deque[tuple[Message, int]] = field(default_factory=deque)
    bytes: int = 0
    # How often the handler has failed on the first record.
    failures: int = 0


class Buffer:
    def __init__(self) -> None:
        # The partitions that have records, in the order of their next turns.
        self._partitions: dict[Partition, _PartitionBuffer] = {}
        self.full: set[Partition] = set()

    def __bool__(self) -> bool:
        return bool(self._partitions)

    def first_records(self) -> list[Message]:
        return [one.records[0][0] for one in self._partitions.values()]

    def extend(self, records: Iterable[Message]) -> None:
        """Adds polled records behind the others of their partitions."""
        for record in records:
            one, size = self._of(record), _size(record)
            one.records.append((record, size))
            one.bytes += size

    def put_back(self, records: Sequence[Message], failures: int) -> None:
        """Puts records of one partition before its others. The first has had `failures`."""
        one, sized = self._of(records[0]), [(record, _size(record)) for record in records]
        one.records.extendleft(reversed(sized))
        one.bytes += sum(size for _, size in sized)
        one.failures = failures

    def next_turn(self, waiting: Container[Partition]) -> Partition | None:
        """Returns the partition whose turn it is, passing over those in `waiting`."""
        return next((one for one in self._partitions if one not in waiting), None)

    def pop(self, partition: Partition) -> tuple[Message, int]:
        """Removes the partition's first record, and returns it with its number of failures."""
        one = self._partitions.pop(partition)
        (record, size), failures = one.records.popleft(), one.failures
        one.bytes, one.failures = one.bytes - size, 0
        if one.records:
            self._partitions[partition] = one
        return record, failures

    def drop(self, partition: Partition) -> None:
        self._partitions.pop(partition, None)
        self.full.discard(partition)

    def update_full(self, assigned: int) -> bool:
        """Decides anew which of the `assigned` partitions are full. Returns whether any changed."""
        total, before = sum(one.bytes for one in self._partitions.values()), self.full
        self.full = {
            partition
            for partition, one in self._partitions.items()
            if min(total, one.bytes * assigned) >= _TARGET_BYTES / (2 if partition in before else 1)
        }
        return self.full != before

    def _of(self, record: Message) -> _PartitionBuffer:
        if (partition := partition_of(record)) not in self._partitions:
            self._partitions[partition] = _PartitionBuffer()
        return self._partitions[partition]


def _size(record: Message) -> int:
    headers = sum(len(name) + len(value or b"") for name, value in safe_headers(record))
    return _RECORD_OVERHEAD + len(record.key() or b"") + len(record) + headers
