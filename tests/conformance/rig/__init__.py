"""What the conformance suite, the Python client's tests and the clients' benchmark share."""

import csv
import os
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
# A Spring application can take a minute to start while the other tests share two cores.
PATIENCE = 180


def stack_variable(name):
    assert name in os.environ, f'{name} is not set: dev/stack up && eval "$(dev/stack env)"'
    return os.environ[name]


def cases(name):
    """The rows of a table in tests/cases, which Weir and every client must agree with."""
    with (ROOT / f"tests/cases/{name}.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    assert rows
    return rows


def unique(stem):
    return f"{stem}-{uuid.uuid4().hex[:10]}"


def eventually(what, look):
    """Gives the first result of `look` that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {PATIENCE} s for {what}"
        time.sleep(0.05)
    return found


def now_ms():
    return int(time.time() * 1_000)
