"""Checks values against Weir's limits, so that a record that Kafka has accepted is not rejected by
Weir later.

Each check raises `Invalid`, with a message that starts with the name in its argument `field`.
"""

import json
import re
from collections.abc import Mapping, Sized
from typing import Any, TypeVar

# The largest name, group id, free text (such as an error) and dead letter, in bytes.
NAME_BYTES = 255
GROUP_BYTES = 32_767
TEXT_BYTES = 2_000
LETTER_BYTES = 4 * 1024 * 1024
# The most consumers of one queue.
CONSUMERS = 1_000
# The most queues of a service, topics of a queue, and dependencies or gauges of an instance.
NAMES = 100
# The most labels of a service.
LABELS = 32

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))

T = TypeVar("T")
Json = dict[str, Any]


class Invalid(ValueError):
    """A setting or an event that Weir or librdkafka would reject."""


def text(field: str, value: object, limit: int = TEXT_BYTES) -> str:
    """Returns the value if it is text of up to `limit` bytes, and otherwise raises `Invalid`."""
    if not isinstance(value, str):
        raise Invalid(f"{field}: expected text, not {type(value).__name__}")
    try:
        size = len(value.encode())
    except UnicodeEncodeError as error:
        raise Invalid(f"{field}: {error}") from None
    if size > limit:
        raise Invalid(f"{field}: {size} bytes, and the limit is {limit}")
    return value


def name(field: str, value: object) -> str:
    """Returns the name without surrounding space, as Weir will know it."""
    bare = text(field, value.strip() if isinstance(value, str) else value, NAME_BYTES)
    if not bare:
        raise Invalid(f"{field}: the name is empty")
    if _CONTROL_CHARACTER.search(bare):
        raise Invalid(f"{field}: the name {bare!r} holds a control character")
    return bare


def labels(field: str, value: object) -> dict[str, str]:
    """Returns the labels as text. One whose value is `None` or blank counts as not set."""
    if not isinstance(value, Mapping):
        raise Invalid(f"{field}: expected a dict, not {type(value).__name__}")
    if len(value) > LABELS:
        raise Invalid(f"{field}: {len(value)} labels, and the limit is {LABELS}")
    return {
        name(field, key): name(field, json.dumps(one) if isinstance(one, int | float) else one)
        for key, one in value.items()
        if one is not None and str(one).strip()
    }


def group(field: str, value: object) -> str:
    """Returns the group id untrimmed: to Kafka, `orders` and `orders ` are two groups."""
    id = text(field, value, GROUP_BYTES)
    if not id or "\0" in id:
        raise Invalid(f"{field}: {id!r} is no group id; it is empty or holds a NUL")
    return id


def optional_name(field: str, value: object) -> str | None:
    return None if value is None or not str(value).strip() else name(field, value)


def topic(field: str, value: object) -> str:
    bare = name(field, value)
    if not _TOPIC.fullmatch(bare):
        raise Invalid(f"{field}: {bare!r} is no topic name; use up to 249 of A-Z a-z 0-9 . _ -")
    return bare


def number(field: str, value: object, least: float, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise Invalid(f"{field}: {value!r} is not a number from {least:g} to {most:g}")


def count(field: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise Invalid(f"{field}: {value!r} is not a whole number from {least} to {most}")


def collection(field: str, values: Sized, most: int = NAMES) -> None:
    if isinstance(values, str):
        raise Invalid(f"{field}: expected a list; write [{values!r}]")
    if len(values) > most:
        raise Invalid(f"{field}: {len(values)} of them, and the limit is {most}")


def one_of(field: str, value: object, *words: str) -> None:
    if value not in words:
        raise Invalid(f"{field}: {value!r} is none of {', '.join(words)}")


def truncate(value: str) -> str:
    """Cuts a text between characters, to the number of UTF-8 bytes that Weir accepts."""
    return value[:TEXT_BYTES].encode(errors="replace")[:TEXT_BYTES].decode(errors="ignore")


def without_none(fields: Mapping[str, object]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def encode(event: Json) -> bytes:
    try:
        return _ENCODER.encode(without_none(event)).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"cannot be written as JSON: {error}") from None


def decode(value: bytes) -> Json:
    try:
        event = json.loads(value)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"not JSON: {error}") from None
    return typed("the record", event, dict)


def typed(field: str, value: object, kind: type[T]) -> T:
    """Returns the value if its type is exactly `kind`, so that `True` does not pass as an `int`."""
    if type(value) is not kind:
        raise Invalid(f"{field}: expected {kind.__name__}, not {type(value).__name__}")
    return value


def required(event: Json, field: str, kind: type[T]) -> T:
    return typed(field, event.get(field), kind)


def optional(event: Json, field: str, kind: type[T]) -> T | None:
    return None if event.get(field) is None else required(event, field, kind)
