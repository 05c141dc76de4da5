"""A beating fleet, and the proof that Weir took none of it for dead."""

import subprocess
import sys
import time
from itertools import pairwise

import beater
from installation import Copy, Installation, Measured

from rig import now_ms

CANARY = "canary"


def start(site: Installation, copy: Copy, instances: int) -> Measured:
    """Gives the sender, once Weir has every instance as up and has caught up."""
    command = [sys.executable, beater.__file__, site.kafka.brokers, site.prefix, str(instances)]
    sender = Measured(command, {}, site.folder / "fleet.log")
    site.cleanup.callback(sender.kill)
    sender.expect(
        f"{instances} instances to be up", lambda: time.sleep(1) or is_up(copy, instances)
    )
    return sender


def is_up(copy: Copy, instances: int) -> bool:
    overview = copy.read("overview?limit=1")
    live, statuses = overview["counts"]["liveInstances"], overview["counts"]["statuses"]
    services = instances // beater.PER_SERVICE
    return (live, statuses.get("up"), overview["stale"]) == (instances, services, False)


def release_canary(site: Installation, copy: Copy) -> None:
    """It beats once. After the next restore, no instance has a later deadline than it."""
    site.send("heartbeats", {"service": CANARY, "instance": CANARY})
    copy.read(f"services/{CANARY}")


def check_only_the_canary_died(site: Installation, copy: Copy, instances: int) -> None:
    """A Weir that is behind marks nothing down, so it must first show that it would."""

    def is_dead() -> bool:
        time.sleep(1)
        return copy.read(f"services/{CANARY}")["status"] == "down"

    copy.expect("the canary to be down", is_dead)
    health = site.tail("health")
    health.first(kind="instance", status="down", instance=CANARY)
    down = [one for one in health.all(kind="instance", status="down") if one["service"] != CANARY]
    assert not down, (
        f"{len(down)} instances went down, first {down[0]}; "
        f"its beats were up to {longest_gap_ms(site, down[0])} ms apart"
    )
    assert is_up(copy, instances), copy.read("overview?limit=1")["counts"]
    rejected = site.count("rejected") and site.tail("rejected").first()
    assert not rejected, rejected


def longest_gap_ms(site: Installation, health: dict[str, str]) -> int:
    """By the broker's times, which tell a starved sender from a wrong verdict."""
    command = ["kcat", "-Ceq", "-b", site.kafka.brokers, "-t", site.topic("heartbeats")]
    lines = subprocess.check_output([*command, "-f", "%k %T\n"], text=True).splitlines()
    key = f"{health['service']}/{health['instance']} "
    times = [int(line.removeprefix(key)) for line in lines if line.startswith(key)]
    return max(later - earlier for earlier, later in pairwise([*times, now_ms()]))
