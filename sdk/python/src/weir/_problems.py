"""Logs recurring errors without flooding the log."""

import logging
import threading

log = logging.getLogger("weir")


class ProblemLog:
    """Logs an error when it first occurs or its cause changes, and logs the recovery. `what`
    completes the sentence "cannot ...", as in `read weir.control`.
    """

    def __init__(self, what: str) -> None:
        self._what = what
        self._cause: str | None = None

    def failed(self, cause: object) -> None:
        if self._cause != str(cause):
            self._cause = str(cause)
            log.warning("cannot %s, and will keep trying: %s", self._what, cause)

    def recovered(self) -> None:
        if self._cause is not None:
            self._cause = None
            log.info("can %s now", self._what)


class DropCounter:
    """Counts dropped items, and logs the 1st, 2nd, 4th, 8th and so on."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._lock = threading.Lock()
        self.count = 0

    def add(self, cause: object) -> None:
        with self._lock:
            self.count = count = self.count + 1
        if count.bit_count() == 1:
            log.warning("%d %s dropped so far, the last because: %s", count, self._what, cause)
