"""Lets the client's threads run the coroutines of `async` handlers on an event loop.

The thread that calls a handler waits until its coroutine has ended. So commits, pauses and
shutdowns treat a coroutine as they treat a plain function.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Coroutine, Generator
from concurrent import futures
from contextlib import closing, suppress
from contextvars import ContextVar
from types import AsyncGeneratorType
from typing import Any, TypeVar

from ._threads import spawn

T = TypeVar("T")

# This is true in a handler's coroutine, and in the tasks that it starts.
in_handler = ContextVar("weir_in_handler", default=False)
# A handler that returns one of these has not done its work yet.
_UNFINISHED = (Awaitable, futures.Future, Generator, AsyncGeneratorType)
# How often a waiting thread checks that the loop can still end its coroutine.
_CHECK_INTERVAL = 0.1


class Interrupted(Exception):
    """A coroutine was cut short by the application's end, so its record is not at fault."""


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_async(handler: object) -> bool:
    """Returns whether calling the handler only makes a coroutine, and so cannot block a loop."""
    return any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__)))


async def await_result(result: object) -> None:
    """Awaits what a handler has returned, and in turn what that gives, until no work is left."""
    while isinstance(result, _UNFINISHED):
        if isinstance(result, futures.Future):
            result = await asyncio.wrap_future(result)
        elif inspect.isawaitable(result):
            result = await result
        else:
            raise TypeError("the handler returned a generator, and did none of its work")


class HandlerLoop:
    """The event loop of a client's handlers. `stopping` is set when a shutdown begins."""

    def __init__(self, stopping: threading.Event) -> None:
        # This is the application's loop. Without one, the first coroutine starts a private loop.
        self.loop: asyncio.AbstractEventLoop | None = None
        self._stopping = stopping
        self._lock = threading.Lock()
        self._is_private = False
        self._is_closed = False

    def finish(self, result: object) -> None:
        """Waits for whatever work is left in a handler's result, and raises its error."""
        if isinstance(result, _UNFINISHED):
            self.run(await_result(result))

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine on the loop, and blocks the calling thread until it has ended."""
        loop, future = self._submit(work)
        while not futures.wait([future], _CHECK_INTERVAL).done:
            if loop.is_closed():
                raise Interrupted("the event loop is closed")
            if self._is_closed or (self._stopping.is_set() and not loop.is_running()):
                future.cancel()
                raise Interrupted("the client cannot wait for the handler")
        try:
            return future.result()
        except (futures.CancelledError, KeyboardInterrupt, SystemExit) as error:
            # When `asyncio.run` ends, it may cancel a handler just before the task that shuts the
            # client down.
            if self._stopping.wait(_CHECK_INTERVAL):
                raise Interrupted("the handler was cancelled") from error
            raise

    def close(self) -> None:
        """Cancels the coroutines that are still running, and refuses new ones."""
        with self._lock:
            if self.loop is not None and self._is_private and not self._is_closed:
                self.loop.call_soon_threadsafe(self.loop.stop)
            self._is_closed = True

    def _submit(
        self, work: Coroutine[Any, Any, T]
    ) -> tuple[asyncio.AbstractEventLoop, futures.Future[T]]:
        with self._lock:
            if self._is_closed or (self.loop is not None and self.loop.is_closed()):
                work.close()
                raise Interrupted("the event loop is closed")
            if self.loop is None:
                loop = asyncio.new_event_loop()
                spawn("loop", lambda: _run_until_stopped(loop))
                self.loop, self._is_private = loop, True
            return self.loop, asyncio.run_coroutine_threadsafe(_as_handler(work), self.loop)


async def _as_handler(work: Awaitable[T]) -> T:
    in_handler.set(True)
    return await work


def _run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    with closing(loop):
        while True:
            # asyncio lets these two errors of a task end the loop. They also reach the thread that
            # waits for the task, where they count as a failure of the handler.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_forever()
                break
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
