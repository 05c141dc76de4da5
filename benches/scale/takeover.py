"""How soon a second copy does the work of one that is killed, or told to stop."""

import time
from argparse import Namespace
from collections.abc import Callable
from itertools import product
from signal import SIGKILL, SIGTERM, Signals

import fleet
import table
from beater import service
from installation import Copy, Installation, installation
from stock import CONFIG, Stock

from rig import TIMEOUT, eventually, unique
from rig.kafka import Tail

TARGET_SECONDS = {SIGTERM: 3, SIGKILL: 15}
FLEET, LETTERS = "0", "delivery-0"
SHARDS = {FLEET, "1", "2", LETTERS, "delivery-1"}
# A copy that has just restored is still writing its views.
REST_SECONDS = 4


def pair_up(site: Installation, first: Copy) -> list[Copy]:
    """Starts a second copy. Gives both once they share the shards, the fleet's owner first."""
    pair = [first, site.start()]

    def is_shared() -> bool:
        old, new = (copy.shards().keys() for copy in pair)
        return old ^ new == SHARDS and {"delivery" in name for name in new} == {True, False}

    eventually("the copies to share the shards", is_shared)
    return sorted(pair, key=lambda copy: FLEET not in copy.shards())


def holdings(copy: Copy) -> str:
    held = {
        "fleet": FLEET in copy.shards(),
        "letters": LETTERS in copy.shards(),
        "prompt lane": copy.series().get('weir_slots{role="prompt"}') == 1,
    }
    return ", ".join(name for name, is_held in held.items() if is_held) or "the rest"


def seconds_until(started: float, heir: Copy, *conditions: Callable[[], object]) -> list[float]:
    met: dict[int, float] = {}
    while len(met) < len(conditions):
        assert time.monotonic() - started < TIMEOUT, f"only {met}:\n{heir.log.read_text()[-4_000:]}"
        for index, holds in enumerate(conditions):
            if index not in met and holds():
                met[index] = time.monotonic() - started
        time.sleep(0.01)
    return [seconds for _, seconds in sorted(met.items())]


def take_over(
    site: Installation, stock: Stock, decisions: Tail, leaver: Copy, heir: Copy, signal: Signals
) -> None:
    held, order = holdings(leaver), unique("order")
    time.sleep(REST_SECONDS)
    started = time.monotonic()
    leaver.signal(signal)
    # The orders go out only now, so that no part of an answer can be the leaver's work.
    [gone] = seconds_until(started, heir, lambda: not leaver.running())
    site.send("overrides", {"command": "pause", "service": service(0), "id": order, "ttl": "1m"})
    letter = stock.replay()
    owned, answered, retried = seconds_until(
        started,
        heir,
        lambda: heir.shards().keys() == SHARDS,
        lambda: decisions.all(overrideId=order),
        lambda: stock.is_retried(letter),
    )
    assert signal == SIGKILL or leaver.stop() == 0, leaver.log.read_text()[-4_000:]
    stock.settle(letter)
    most = TARGET_SECONDS[signal]
    table.row(
        signal.name,
        held,
        *(f"{seconds:.1f} s" for seconds in (gone, owned, answered, retried)),
        table.target(f"{most} s", max(owned, answered) <= most),
    )


def run(options: Namespace) -> None:
    instances = options.instances // 10
    # Kafka decides which copy gets what, so each of the two leaves in turn.
    turns = list(product(TARGET_SECONDS, range(options.rounds), (1, 0)))
    table.head(
        "Signal", "It held", "Exited", "All shards", "Override answered", "Letter retried", "Target"
    )
    with installation(CONFIG) as site:
        heir = site.start()
        fleet.start(site, heir, instances)
        stock = Stock(site, options.letters + len(turns))
        decisions = Tail(site.stopwatch("decisions", 0))
        for number, (signal, _, place) in enumerate(turns, 1):
            pair = pair_up(site, heir)
            leaver, heir = pair[place], pair[1 - place]
            if number == len(turns):
                fleet.release_canary(site, heir)
            take_over(site, stock, decisions, leaver, heir, signal)
        fleet.check_only_the_canary_died(site, heir, instances)
