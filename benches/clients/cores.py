"""Pins the consumer that the client benchmark measures to a core of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rig import stack_variable


def _pin(pid: int, cores: set[int]) -> None:
    """Pins every thread of a process. Threads that start later inherit the affinity."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


@contextmanager
def dedicated_core(consumer: int, weir: int) -> Iterator[None]:
    """Runs `consumer` on the last core, and Weir, Kafka, Redis and this process on the others."""
    cores = os.sched_getaffinity(0)
    assert len(cores) > 1, "the benchmark needs two cores"
    stack = Path(stack_variable("WEIR_STACK_DIR"))
    others = [weir, os.getpid(), *(int(file.read_text()) for file in stack.glob("*/pid"))]
    for pid in others:
        _pin(pid, cores - {max(cores)})
    _pin(consumer, {max(cores)})
    try:
        yield
    finally:
        for pid in others:
            _pin(pid, cores)
