"""The takeover part of the scale benchmark.

It measures how soon a second node does the work of one that is killed, or told to stop.
"""

import time
from argparse import Namespace
from collections.abc import Callable
from itertools import product
from signal import SIGKILL, SIGTERM, Signals

import fleet
from heartbeats import service
from installation import Installation, Node, new_installation
from letters import CONFIG, WaitingLetters

from common import table
from rig import TIMEOUT, eventually, unique
from rig.kafka import Tail

TARGET_SECONDS = {SIGTERM: 3, SIGKILL: 15}
# A shard is a partition of Weir's state, which one node runs at a time. These are their names in
# the log. Shard 0 holds the services and their instances (the fleet), 1 and 2 hold windows of
# business metrics, delivery-0 holds dead letters, and delivery-1 holds alarms.
FLEET, LETTERS = "0", "delivery-0"
SHARDS = {FLEET, "1", "2", LETTERS, "delivery-1"}
# The wait before each takeover, because a node that has just restored is still filling Redis.
REST_SECONDS = 4


def start_second_node(installation: Installation, first: Node) -> list[Node]:
    """Starts a second node. Returns both once they share the shards, shard 0's owner first."""
    pair = [first, installation.start()]

    def is_shared() -> bool:
        old, new = (node.shards().keys() for node in pair)
        return old ^ new == SHARDS and {"delivery" in name for name in new} == {True, False}

    eventually("the nodes to share the shards", is_shared)
    return sorted(pair, key=lambda node: FLEET not in node.shards())


def describe_tasks(node: Node) -> str:
    # Control ingest is the task that reads overrides, the manual commands such as a pause. Its role
    # label is "prompt".
    tasks = {
        "fleet": FLEET in node.shards(),
        "letters": LETTERS in node.shards(),
        "control ingest": node.series().get('weir_slots{role="prompt"}') == 1,
    }
    return ", ".join(name for name, is_owned in tasks.items() if is_owned) or "the rest"


def seconds_until(started: float, survivor: Node, *conditions: Callable[[], object]) -> list[float]:
    """Returns, for each condition, the seconds from `started` until it was first true."""
    met: dict[int, float] = {}
    while len(met) < len(conditions):
        assert time.monotonic() - started < TIMEOUT, (
            f"only {met}:\n{survivor.log.read_text()[-4_000:]}"
        )
        for index, condition in enumerate(conditions):
            if index not in met and condition():
                met[index] = time.monotonic() - started
        time.sleep(0.01)
    return [seconds for _, seconds in sorted(met.items())]


def take_over(
    installation: Installation,
    letters: WaitingLetters,
    decisions: Tail,
    leaving: Node,
    survivor: Node,
    signal: Signals,
) -> None:
    tasks, override_id = describe_tasks(leaving), unique("override")
    time.sleep(REST_SECONDS)
    started = time.monotonic()
    leaving.signal(signal)
    # The overrides are sent only after the exit, so that the survivor does all the work.
    [gone] = seconds_until(started, survivor, lambda: not leaving.running())
    installation.send(
        "overrides", {"command": "pause", "service": service(0), "id": override_id, "ttl": "1m"}
    )
    # This makes one waiting dead letter due. `settle` later reports that its retry succeeded.
    letter = letters.replay()
    owned, answered, retried = seconds_until(
        started,
        survivor,
        lambda: survivor.shards().keys() == SHARDS,
        lambda: decisions.all(overrideId=override_id),
        lambda: letters.is_retried(letter),
    )
    assert signal == SIGKILL or leaving.stop() == 0, leaving.log.read_text()[-4_000:]
    letters.settle(letter)
    limit = TARGET_SECONDS[signal]
    table.row(
        signal.name,
        tasks,
        *(f"{seconds:.1f} s" for seconds in (gone, owned, answered, retried)),
        table.target(f"{limit} s", max(owned, answered) <= limit),
    )


def run(options: Namespace) -> None:
    instances = options.instances // 10
    # Kafka decides which node gets what, so each of the two leaves in turn.
    # The last item of a turn is the index of the leaving node, where 0 is the fleet owner.
    turns = list(product(TARGET_SECONDS, range(options.rounds), (1, 0)))
    table.head(
        "Signal",
        "It owned",
        "Exited",
        "All shards",
        "Override answered",
        "Letter retried",
        "Target",
    )
    with new_installation(CONFIG) as installation:
        survivor = installation.start()
        # The shards of metrics and alarms run once their input has had a record, even a bad one.
        for topic in ("metrics", "alarms"):
            installation.send(topic, {})
        fleet.start(installation, survivor, instances)
        letters = WaitingLetters(installation, options.letters + len(turns))
        decisions = Tail(installation.low_latency_reader("decisions", 0))
        for number, (signal, _, place) in enumerate(turns, 1):
            pair = start_second_node(installation, survivor)
            leaving, survivor = pair[place], pair[1 - place]
            # The canary is an instance that sends one heartbeat. Once it is down, Weir would also
            # have marked any instance that it wrongly took for dead.
            if number == len(turns):
                fleet.send_canary_heartbeat(installation, survivor)
            take_over(installation, letters, decisions, leaving, survivor, signal)
        fleet.check_only_the_canary_died(installation, survivor, instances)
