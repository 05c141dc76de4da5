"""Parses the control record, in which Weir says which of a service's queues are paused or
throttled, and how many consumers each instance runs.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from . import _checks as checks
from ._checks import Json, optional, required


@dataclass(frozen=True)
class QueueControl:
    """One queue's desired state. While it is scaled, `instances` has each instance's share (its
    number of consumers), and `unlisted` the share of any other instance. While it is throttled,
    `rate` is its records a second over all instances, and `partition_rates` has each partition's
    part of that, by topic.
    """

    paused: bool
    instances: Mapping[str, int]
    source: str | None
    reason: str | None
    unlisted: int | None = None
    rate: float | None = None
    partition_rates: Mapping[str, Sequence[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Control:
    """One control record. `generation` is its sequence number, which heartbeats repeat to confirm
    it. `source` says who has paused the whole service, such as `rule:NAME`, and `reason` why.
    """

    generation: int
    paused: bool
    queues: Mapping[str, QueueControl]
    source: str | None
    reason: str | None

    def pauses(self, queue: str | None) -> bool:
        """Returns whether `queue` is paused, by its own pause or by that of the service."""
        own = self.queues.get(queue or "")
        return self.paused or (own is not None and own.paused)

    def share(self, queue: str, instance: str) -> int | None:
        """Returns how many consumers `instance` must run, or `None` for its configured count."""
        own = self.queues.get(queue)
        return None if own is None else own.instances.get(instance, own.unlisted)


def read_control(value: bytes) -> Control:
    """Parses a control record, or raises `Invalid`. Its `command` is only informative."""
    event = checks.decode(value)
    checks.count("generation", event.get("generation"), 0, 2**64 - 1)
    queues = optional(event, "queues", dict) or {}
    return Control(
        event["generation"],
        required(event, "paused", bool),
        {name: _read_queue(checks.typed(name, queue, dict)) for name, queue in queues.items()},
        optional(event, "source", str),
        optional(event, "reason", str),
    )


def _read_queue(queue: Json) -> QueueControl:
    shares = optional(queue, "instances", dict) or {}
    for instance, share in shares.items():
        checks.count(f"the share of {instance!r}", share, 0, 2**32 - 1)
    unlisted, total = optional(queue, "unlisted", int), optional(queue, "consumers", int)
    if unlisted is not None:
        checks.count("unlisted", unlisted, 0, 2**32 - 1)
    elif total == 0:
        # A total of 0 stops every instance, also in a record that has no `unlisted`.
        unlisted = 0
    rate, partition_rates = queue.get("rate"), optional(queue, "partitionRates", dict) or {}
    # `checks.CONSUMERS` is the most consumers that one queue may have.
    return QueueControl(
        optional(queue, "paused", bool) or False,
        {instance: min(share, checks.CONSUMERS) for instance, share in shares.items()},
        optional(queue, "source", str),
        optional(queue, "reason", str),
        None if unlisted is None else min(unlisted, checks.CONSUMERS),
        None if rate is None else _read_rate(rate),
        {
            topic: tuple(map(_read_rate, checks.typed(topic, rates, list)))
            for topic, rates in partition_rates.items()
        },
    )


def _read_rate(rate: float) -> float:
    checks.number("a rate", rate, -sys.float_info.max, sys.float_info.max)
    return float(rate)
