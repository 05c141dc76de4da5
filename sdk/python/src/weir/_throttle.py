"""Limits how many records a second one queue handles on this instance.

Weir's control record splits the queue's rate into a *share* for each partition. The shares of this
instance's partitions fill one token bucket, and each handler call costs a token. Tokens are
numbered. A consumer reserves the next number, its *ticket*, and waits until the bucket has produced
that token. Consumers are thus served in order, and a slow one holds up no other.
"""

from collections.abc import Collection

from ._control import QueueControl
from ._kafka import Partition

# The bucket holds this many seconds of its rate, and at least one token.
_BURST_SECONDS = 0.3
_MAX_RATE = 1e9
# A waiting consumer asks again within the longer time, because the rate may have changed. The
# shorter keeps a high rate from waking it for each record.
_MIN_WAIT, _MAX_WAIT = 0.002, 0.1


class TokenBucket:
    """A bucket that starts empty, with a rate of 0."""

    def __init__(self, now: float) -> None:
        self._rate = 0.0
        # The tokens produced up to `_updated_at`, which are too few while a consumer waits.
        self._produced = 0.0
        self._reserved = 0
        self._updated_at = now

    def set_rate(self, rate: float, now: float) -> None:
        self._refill(now)
        self._rate = max(0.0, min(rate, _MAX_RATE))

    def reserve(self, now: float) -> int:
        """Returns the ticket for the next token."""
        self._refill(now)
        self._reserved += 1
        return self._reserved

    def wait(self, ticket: int, now: float) -> float:
        """Returns 0 if the ticket's token is there, or else the seconds to wait before asking."""
        self._refill(now)
        if (missing := ticket - self._produced) <= 0:
            return 0.0
        return max(_MIN_WAIT, min(missing / self._rate, _MAX_WAIT)) if self._rate else _MAX_WAIT

    def _refill(self, now: float) -> None:
        added = (now - self._updated_at) * self._rate
        capacity = max(self._rate * _BURST_SECONDS, 1.0)
        self._produced = min(self._produced + added, self._reserved + capacity)
        self._updated_at = now


def instance_rate(
    control: QueueControl, assigned: Collection[Partition], subscribed: int | None
) -> float:
    """Sums the shares of the `assigned` partitions. One that the record does not list gets an even
    share of the rate among the `subscribed` partitions of the queue's topics, or nothing while that
    number is unknown. The listed shares shrink to make room, so that the total stays at the rate.
    """
    shares = control.partition_rates
    listed = [shares[topic][n] for topic, n in assigned if n < len(shares.get(topic, ()))]
    if subscribed is None:
        return sum(listed)
    count = max(subscribed, len(assigned), 1)
    scale = min(sum(map(len, shares.values())) / count, 1.0)
    return sum(listed) * scale + (control.rate or 0) / count * (len(assigned) - len(listed))
