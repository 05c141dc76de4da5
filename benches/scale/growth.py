"""The growth part of the scale benchmark: a large fleet's cost, beside that of a tenth of it.

It also times overrides (manual pauses and resumes) until Weir's command to the service is on the
control topic. The journal is the internal topic that puts all of Weir's inputs into one order.
"""

import json
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass

import fleet
from heartbeats import BEAT_SECONDS, service
from installation import Installation, MeasuredProcess, Node, new_installation

from common import table
from common.timing import percentile, random_gap
from rig import TIMEOUT

# The large fleet has this many times the instances of the small one.
FACTOR = 10
MAX_CORES = 1
MAX_MB = 500
# This is 0.16 MB a second for 100,000 instances.
MAX_JOURNAL_BYTES_A_BEAT = 8
# Weir counts as behind once its watermark, the time up to which it has read all input, is this old.
MAX_BEHIND_MS = 3_000


@dataclass
class Steady:
    """The cost of heartbeats and registrations, with no other work."""

    beats_a_second: float
    cores: float
    sender_cores: float
    heartbeats_mb_a_second: float
    journal_mb_a_second: float
    resident_mb: float
    behind_ms: int


@dataclass
class Cost:
    steady: Steady
    latencies_ms: list[float]
    series: int
    redis_mb: float
    peak_mb: float
    restore_ms: int
    restart_seconds: float

    def latency(self, share: float) -> float:
        return percentile(self.latencies_ms, share)


def watch(installation: Installation, node: Node, sender: MeasuredProcess, seconds: int) -> Steady:
    """Measures a node for `seconds` while it gets only heartbeats and registrations."""

    def totals() -> list[float]:
        written_mb = (installation.bytes_of(topic) / 1e6 for topic in ("heartbeats", "journal"))
        return [
            installation.count("heartbeats"),
            node.cpu_seconds(),
            sender.cpu_seconds(),
            *written_mb,
        ]

    before, started, behind = totals(), time.monotonic(), 0
    for _ in range(seconds):
        time.sleep(1)
        status = node.read("status")
        # `progress` is the API's name for the watermark.
        behind = max(behind, status["at"] - status["progress"])
    after, took = totals(), time.monotonic() - started
    rates = ((end - start) / took for start, end in zip(before, after, strict=True))
    return Steady(*rates, node.resident_mb(), behind)


def time_overrides(installation: Installation, seconds: int) -> list[float]:
    """Pauses and resumes a service, and returns the milliseconds until each control record."""
    control, latencies, end = (
        installation.low_latency_reader("control", 0),
        [],
        time.monotonic() + seconds,
    )
    while time.monotonic() < end:
        generation = len(latencies) + 1
        command = "pause" if generation % 2 else "resume"
        random_gap()
        started = time.perf_counter()
        installation.send(
            "overrides", {"command": command, "service": service(0), "id": str(generation)}
        )
        message = control.poll(TIMEOUT)
        latencies.append((time.perf_counter() - started) * 1_000)
        assert message is not None, f"no control record for override {generation}"
        record = json.loads(message.value())
        assert (record["generation"], record["paused"]) == (generation, command == "pause"), record
    return latencies


def measure(instances: int, seconds: int) -> Cost:
    with new_installation() as installation:
        node = installation.start()
        # The sender is one process that sends the heartbeats of all instances.
        sender = fleet.start(installation, node, instances)
        time.sleep(BEAT_SECONDS)
        steady, due = watch(installation, node, sender, seconds), instances / BEAT_SECONDS
        assert steady.beats_a_second > 0.95 * due, f"the sender fell behind: {steady}"
        sent = installation.count("heartbeats")
        latencies = time_overrides(installation, seconds)
        series = node.series()
        taken = series['weir_events_total{topic="heartbeats"}']
        assert taken >= sent, f"Weir has read {taken:.0f} of {sent} beats"
        # `views` is the size in bytes of the services' state that Weir copies to Redis for its API.
        [views] = installation.redis(
            "MEMORY", "USAGE", f"{installation.prefix}:services", "SAMPLES", "0"
        )

        # The canary is an extra instance that sends one heartbeat and falls silent. Once the
        # restarted node marks it down, that node has had time to mark any other instance down too.
        fleet.send_canary_heartbeat(installation, node)
        peak = node.peak_mb()
        assert node.stop() == 0
        started = time.monotonic()
        node = installation.start()
        restart = time.monotonic() - started
        fleet.check_only_the_canary_died(installation, node, instances)
        # Shard 0 holds the fleet. `shards` gives the milliseconds that each took to restore.
        return Cost(
            steady=steady,
            latencies_ms=latencies,
            series=len(series),
            redis_mb=int(views) / 1e6,
            peak_mb=max(peak, node.peak_mb()),
            restore_ms=node.shards()["0"],
            restart_seconds=restart,
        )


def journal_bytes_a_beat(cost: Cost) -> float:
    return cost.steady.journal_mb_a_second * 1e6 / cost.steady.beats_a_second


def run(options: Namespace) -> None:
    sizes = options.instances // FACTOR, options.instances
    # The large fleet runs first, on the cold broker, so that warming up cannot flatter a ratio.
    large, small = (measure(size, options.seconds) for size in reversed(sizes))

    def row(title: str, form: str, of: Callable[[Cost], float], *targets: str) -> None:
        figures = (form.format(of(cost)) for cost in (small, large))
        table.row(title, *figures, f"{of(large) / of(small):.1f}", "; ".join(targets))

    def linear(title: str, form: str, of: Callable[[Cost], float], *targets: str) -> None:
        """Prints a row whose target is to grow no faster than the fleet."""
        row(title, form, of, table.target("linear", of(large) <= FACTOR * of(small)), *targets)

    one_core = table.target("one core", large.steady.cores <= MAX_CORES)
    memory = table.target(f"{MAX_MB} MB", large.peak_mb <= MAX_MB)
    behind = max(cost.steady.behind_ms for cost in (small, large))
    current = table.target(f"{MAX_BEHIND_MS:,} ms", behind <= MAX_BEHIND_MS)
    table.head("Instances", *(f"{size:,}" for size in sizes), "Ratio", "Target")
    row("Beats a second", "{:,.0f}", lambda cost: cost.steady.beats_a_second)
    linear("Share of a core", "{:.0%}", lambda cost: cost.steady.cores, one_core)
    linear("Resident", "{:.0f} MB", lambda cost: cost.steady.resident_mb)
    linear("Resident at the peak", "{:.0f} MB", lambda cost: cost.peak_mb, memory)
    linear("Restoring the fleet", "{:,} ms", lambda cost: cost.restore_ms)
    row("From a restart to ready", "{:.1f} s", lambda cost: cost.restart_seconds)
    linear("Override to control record, p50", "{:.0f} ms", lambda cost: cost.latency(0.5))
    linear("The same, p99", "{:.0f} ms", lambda cost: cost.latency(0.99))
    row("Overrides timed", "{}", lambda cost: len(cost.latencies_ms))
    row("Oldest watermark seen", "{:,} ms", lambda cost: cost.steady.behind_ms, current)
    row("Series in `/metrics`", "{:,}", lambda cost: cost.series)
    row("Services in Redis", "{:.1f} MB", lambda cost: cost.redis_mb)
    row("Heartbeats, a second", "{:.2f} MB", lambda cost: cost.steady.heartbeats_mb_a_second)
    row("Journal, a second", "{:.2f} MB", lambda cost: cost.steady.journal_mb_a_second)
    compact = table.target(
        f"{MAX_JOURNAL_BYTES_A_BEAT} bytes", journal_bytes_a_beat(large) <= MAX_JOURNAL_BYTES_A_BEAT
    )
    row("Journal, a beat", "{:.1f} bytes", journal_bytes_a_beat, compact)
    row("The sender's share of a core", "{:.0%}", lambda cost: cost.steady.sender_cores)
