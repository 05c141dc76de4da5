"""Starts the client's threads, and keeps them running after an error."""

import threading
from collections.abc import Callable

from ._problems import ProblemLog

RETRY_DELAY = 0.5


class Worker(threading.Thread):
    """A daemon thread of the client, which does not keep the process from exiting."""


def spawn(name: str, work: Callable[[], object]) -> Worker:
    worker = Worker(target=work, name=f"weir-{name}", daemon=True)
    worker.start()
    return worker


def run_until_done(work: Callable[[], None], problems: ProblemLog, done: threading.Event) -> None:
    """Calls `work` repeatedly until `done` is set, and logs its errors."""
    while not done.is_set():
        try:
            work()
        except Exception as error:
            problems.failed(error)
            done.wait(RETRY_DELAY)
