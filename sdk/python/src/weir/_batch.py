"""Calls a queue's handler on each record of a batch, in order, until one fails or the consumer's
flag `halt` is set, as it is by a pause.

These loops are all the work that is done for each record, so they avoid even a counter.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from operator import length_hint
from typing import Any

from confluent_kafka import Message

from ._event_loop import HandlerLoop, await_result, is_async
from ._reconciler import ConsumerHandle

# How many seconds a batch may keep the event loop if its handler never has to wait.
_MAX_LOOP_TIME = 0.001


class BatchHandler:
    def __init__(
        self, handler: Callable[[Message], Any], member: ConsumerHandle, loop: HandlerLoop
    ) -> None:
        self._handler = handler
        self._member = member
        self._loop = loop
        self._is_async = is_async(handler)

    def run(self, batch: list[Message]) -> tuple[int, BaseException | None]:
        """Returns how many records succeeded, and the next one's error if it had one."""
        rest, failure = iter(batch), None
        try:
            # An `async` handler's whole batch goes to the loop, which saves a change of threads for
            # each record.
            if self._loop.run(self._await_each(rest)) if self._is_async else self._call_each(rest):
                return len(batch), None
        except BaseException as error:
            failure = error
        # The iterator knows how many records are left. The last one that it gave did not succeed.
        return max(0, len(batch) - length_hint(rest) - 1), failure

    def _call_each(self, records: Iterator[Message]) -> bool:
        """Returns whether it came to the end. The handler may block, or wrap an `async` one."""
        handler, member, finish = self._handler, self._member, self._loop.finish
        for message in records:
            if member.halt or message.error() is not None:
                return False
            if (result := handler(message)) is not None:
                finish(result)
        return True

    async def _await_each(self, records: Iterator[Message]) -> bool:
        handler, member = self._handler, self._member
        yield_at = time.monotonic() + _MAX_LOOP_TIME
        for message in records:
            if time.monotonic() >= yield_at:
                await asyncio.sleep(0)
                yield_at = time.monotonic() + _MAX_LOOP_TIME
            if member.halt or message.error() is not None:
                return False
            if (result := await handler(message)) is not None:
                await await_result(result)
        return True
