"""Keeps the client's own faults in its threads and its log."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger("weir")

RETRY_DELAY = 0.5


class Trouble:
    """Warns when a trouble begins or changes, and not each time that it is met again."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._cause: str | None = None

    def report(self, cause: object) -> None:
        if self._cause != str(cause):
            self._cause = str(cause)
            log.warning("cannot %s, and will keep trying: %s", self._what, cause)

    def over(self) -> None:
        if self._cause is not None:
            self._cause = None
            log.info("can %s now", self._what)


class Drops:
    """Counts what is given up, and logs the 1st, 2nd, 4th, 8th and so on."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._lock = threading.Lock()
        self.count = 0

    def add(self, cause: object) -> None:
        with self._lock:
            self.count = count = self.count + 1
        if count.bit_count() == 1:
            log.warning("%d %s dropped so far, the last because: %s", count, self._what, cause)


class Worker(threading.Thread):
    """A thread of the client. None keeps the host from exiting."""


def spawn(name: str, work: Callable[[], object]) -> Worker:
    worker = Worker(target=work, name=f"weir-{name}", daemon=True)
    worker.start()
    return worker


def persist(work: Callable[[], None], trouble: Trouble, done: threading.Event) -> None:
    """Runs `work` again after any fault, until `done`."""
    while not done.is_set():
        try:
            work()
        except Exception as error:
            trouble.report(error)
            done.wait(RETRY_DELAY)
