"""Lets a queue's only consumer and Weir's retries of its records take turns at the handler."""

import threading
import time


class Turn:
    """A lock that its holder cannot take again while another thread waits for it."""

    def __init__(self) -> None:
        self._next_in_line = threading.Lock()
        self._held = threading.Lock()

    def take(self, deadline: float | None = None) -> bool:
        """Waits for the turn, and returns whether it came by `deadline`, in epoch seconds."""

        def left() -> float:
            if deadline is None:
                return -1
            return min(max(0.0, deadline - time.time()), threading.TIMEOUT_MAX)

        if not self._next_in_line.acquire(timeout=left()):
            return False
        try:
            return self._held.acquire(timeout=left())
        finally:
            self._next_in_line.release()

    def end(self) -> None:
        self._held.release()

    def __enter__(self) -> None:
        self.take()

    def __exit__(self, *_: object) -> None:
        self.end()
