"""Gives the consumer a core to itself."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from rig import stack_variable


def _pin(pid, cores):
    """A thread that starts later takes after the one that starts it."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


@contextmanager
def apart(consumer, weir):
    """Runs `consumer` on the last core, and Weir, the stack and this process on the others."""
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
