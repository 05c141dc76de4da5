"""Reads outcomes, in which Weir reports how each of the service's dead letters ended."""

from collections.abc import Callable
from dataclasses import dataclass

from confluent_kafka import Message

from ._checks import Invalid, decode, optional, required
from ._problems import log


@dataclass(frozen=True)
class Outcome:
    """How a dead letter ended.

    `outcome` is `succeeded`, `returned`, `republished` or `discarded`, which are final, or
    `parked`, which means that Weir keeps the letter for an operator. `republished` means that
    Weir retried the letter by writing it to a topic, by default the one that its record came from.

    `target` is the system that the failed call was for. `status` is the HTTP status of the last
    answer, `error` is the last error, and `reason` says why the letter ended as it did.
    """

    id: str
    outcome: str
    final: bool
    attempts: int
    correlation_id: str | None
    target: str | None
    status: int | None
    error: str | None
    reason: str | None


def read_outcome(value: bytes, service: str) -> Outcome | None:
    """Parses an outcome, and returns it if it is about a letter of `service`."""
    event = decode(value)
    if (event.get("kind"), event.get("service")) != ("letter", service):
        return None
    return Outcome(
        required(event, "id", str),
        required(event, "outcome", str),
        required(event, "final", bool),
        required(event, "attempts", int),
        optional(event, "correlationId", str),
        optional(event, "target", str),
        optional(event, "status", int),
        optional(event, "error", str),
        optional(event, "reason", str),
    )


def outcome_reader(
    service: str, handler: Callable[[Outcome], object]
) -> Callable[[Message], object]:
    """Wraps `handler` as a queue's handler, which skips all but the outcomes of this service."""

    def handle(message: Message) -> object:
        value = message.value()
        try:
            outcome = None if value is None else read_outcome(value, service)
        except Invalid as invalid:
            log.warning("skipped a garbled outcome at offset %s: %s", message.offset(), invalid)
            return None
        # The result may be a coroutine, which the consumer awaits.
        return None if outcome is None else handler(outcome)

    return handle
