"""The command in which Weir asks one instance for one attempt at a dead letter."""

import time
from dataclasses import dataclass

from . import _checks as checks
from ._checks import Json, required
from ._letters import Letter

_MAX_SEEN_ATTEMPTS = 10_000
# How many seconds an attempt is remembered after its deadline. A later command with the same id and
# attempt number is taken to be for a new letter.
_LINGER = 60.0


@dataclass(frozen=True)
class Retry:
    """One attempt. After `deadline`, in epoch seconds, Weir counts it as failed."""

    id: str
    attempt: int
    deadline: float
    letter: Letter

    def seconds_left(self) -> float:
        """Returns the time until the deadline, for use as the timeout of the handler's call."""
        return max(0.0, self.deadline - time.time())


@dataclass(frozen=True)
class RawRetry:
    """A retry whose letter is not parsed yet, so that an unreadable letter still gets a result."""

    id: str
    attempt: int
    deadline: float
    letter: object


def read_command(value: bytes, service: str, instance: str) -> RawRetry | None:
    """Parses a command, and returns it if it is a retry for this instance."""
    event: Json = checks.decode(value)
    address = (event.get("command"), event.get("service"), event.get("instance"))
    if address != ("retry", service, instance):
        return None
    checks.count("deadline", event.get("deadline"), 0, 2**63 - 1)
    id, attempt = checks.name("id", event.get("id")), required(event, "attempt", int)
    return RawRetry(id, attempt, event["deadline"] / 1_000, event.get("letter"))


class SeenAttempts:
    """Remembers recent attempts, so that a duplicate command runs only once."""

    def __init__(self) -> None:
        self._until: dict[tuple[str, int], float] = {}

    def is_new(self, command: RawRetry, now: float) -> bool:
        key = (command.id, command.attempt)
        known_until = self._until.pop(key, 0.0)
        if len(self._until) >= _MAX_SEEN_ATTEMPTS:
            del self._until[next(iter(self._until))]
        self._until[key] = max(command.deadline, now) + _LINGER
        return known_until < now
