"""Helpers that the conformance suite, the Python client's tests and the benchmarks share."""

import csv
import os
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
# A Spring application can take a minute to start while the other tests share two cores.
TIMEOUT = 180


def stack_variable(name):
    assert name in os.environ, f'{name} is not set: dev/stack up && eval "$(dev/stack env)"'
    return os.environ[name]


def cases(name):
    """Returns the rows of a table in tests/cases, which Weir and every client must agree with."""
    with (ROOT / f"tests/cases/{name}.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    assert rows
    return rows


def unique(stem):
    return f"{stem}-{uuid.uuid4().hex[:10]}"


def eventually(what, check):
    """Calls `check` until its result is true, and returns that result."""
    started = time.monotonic()
    while not (found := check()):
        waited = time.monotonic() - started
        assert waited < TIMEOUT, f"waited {TIMEOUT} s for {what}"
        time.sleep(min(0.02 + waited / 5, 0.15))
    return found


def now_ms():
    return int(time.time() * 1_000)
