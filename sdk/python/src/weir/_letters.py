"""A dead letter, which is a failed call, record or payload, and the verdict on it.

The verdict is `"retry"` if Weir retries the work, `"return"` if the service must report the failure
to its caller, and `"park"` if Weir keeps the letter for an operator.
"""

import gc
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from confluent_kafka import Message

from ._failure import Failure

Verdict = Literal["retry", "return", "park"]
Header = tuple[str, bytes | None]


@dataclass(frozen=True)
class Request:
    """An HTTP call. `url` is a whole URL, or a path relative to the URL of the dependency that was
    called.
    """

    method: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: str | bytes | None = field(default=None, repr=False)

    def header(self, name: str) -> str | None:
        """Returns the value of a header, ignoring the case of its name."""
        return next((v for k, v in self.headers.items() if k.lower() == name.lower()), None)


@dataclass(frozen=True, kw_only=True)
class Record:
    """A Kafka record, byte for byte."""

    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    group: str | None = None
    key: bytes | None = None
    value: bytes | None = field(default=None, repr=False)
    headers: Sequence[Header] = field(default=(), repr=False)

    @classmethod
    def of(cls, message: Message, group: str | None = None) -> "Record":
        """Copies a message that a consumer in `group` has read."""
        return cls(
            topic=message.topic(),
            partition=message.partition(),
            offset=message.offset(),
            group=group,
            key=message.key(),
            value=message.value(),
            headers=safe_headers(message),
        )

    def message(self) -> Message:
        """Returns the record as a queue's handler takes it. It has no timestamp."""
        return Message(
            topic=self.topic,
            # confluent-kafka takes -1 for an unknown position, as an adopted record may have.
            partition=-1 if self.partition is None else self.partition,
            offset=-1 if self.offset is None else self.offset,
            key=self.key,
            value=self.value,
            headers=list(self.headers) or None,
        )


def safe_headers(message: Message) -> list[Header]:
    """Returns the headers, with U+FFFD for a name that is not UTF-8.

    For such a name confluent-kafka raises once. From then on it returns a tuple with a null
    pointer, which crashes the process when it is read. `gc.get_referents` skips null pointers.
    """
    with suppress(SystemError):
        message.headers()
    pairs: Any = message.headers() or ()
    return [
        (
            next((part for part in gc.get_referents(pair) if isinstance(part, str)), "\ufffd"),
            pair[1],
        )
        for pair in pairs
    ]


@dataclass(frozen=True)
class Letter:
    """Failed work, with exactly one of `request`, `record` and `payload`.

    `id` is unique within the service: the same content under the same id is one letter. `target` is
    the dependency that was called, `origin` says whether it is yours or a third party's, and `auth`
    whose credentials the call carried. `policy` names a retry policy in Weir's config. If the
    policy is `ordered`, letters with one `order_key` are retried one after another.
    """

    id: str
    failure: Failure
    _: KW_ONLY
    request: Request | None = None
    record: Record | None = None
    payload: Any = field(default=None, repr=False)
    target: str | None = None
    queue: str | None = None
    origin: Literal["internal", "external"] = "internal"
    auth: Literal["service", "user"] = "service"
    idempotency_key: str | None = None
    correlation_id: str | None = None
    order_key: str | None = None
    policy: str | None = None

    def verdict(self) -> Verdict:
        """Returns what Weir does with the letter, unless a retry policy says otherwise."""
        status = self.failure.status
        # After 501, 503 and 505 the target is known to have done nothing. So it is if `sent` is
        # False, which says that the call never reached it.
        in_doubt = status is None or (status >= 500 and status not in (501, 503, 505))
        if in_doubt and self.failure.sent is not False and self._unrepeatable():
            return "park"
        if status is None:
            return "retry"
        # An operator can fix the service's credentials, but not a user's.
        if status in (401, 403):
            retried = self.auth == "service"
        elif status in (407, 408, 409, 429, 500) or status >= 506:
            retried = True
        else:
            # No retry fixes 402 Payment Required. Any other status from an internal target is taken
            # as a fault that will be fixed.
            retried = status != 402 and self.origin == "internal"
        if retried:
            return "retry"
        # A record has no caller to whom the failure could be returned.
        return "return" if self.record is None else "park"

    def _unrepeatable(self) -> bool:
        """Returns whether this is a POST or PATCH without an idempotency key, whose effect a retry
        could repeat.
        """
        call = self.request
        if call is None or call.method.strip().upper() not in ("POST", "PATCH"):
            return False
        keys = (self.idempotency_key, call.header("Idempotency-Key"))
        return not any(key is not None and str(key).strip() for key in keys)
