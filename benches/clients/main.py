"""What each client costs its consumer, and how soon it pauses; see docs/performance.md."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from confluent_kafka import Producer
from cores import dedicated_core
from ratio import Ratio

from common import table
from common.timing import random_gap
from rig import TIMEOUT, eventually, now_ms, unique
from rig.kafka import Kafka
from rig.processes import clients, is_library
from rig.testbed import Testbed, queue

# Every order has this amount. The sum that a consumer reports shows that it parsed them all.
AMOUNT = 3
PARTITIONS = 4
# The size of the topic during the warm-up, whose speed decides the size for the measured rounds.
FIRST_RECORDS = 200_000
# The target: with the client, a consumer keeps this share of its rate.
MIN_RATIO = 0.95
MAX_PAUSE_MS = 1_000

# Records a second and records a CPU-second, under the keys "seconds" and "cpuSeconds".
Rates = dict[str, float]
# A round is one reading of the whole topic. A pair is a round with the client and one without it.
Pair = tuple[Rates, Rates]


def fill(kafka: Kafka, topic: str, records: float) -> int:
    """Adds orders to the topic until it has at least `records`, and returns its size."""
    settings = {"bootstrap.servers": kafka.brokers, "linger.ms": 50, "compression.type": "lz4"}
    producer = Producer(settings)
    orders = [
        json.dumps(
            {"id": unique("order"), "customer": unique("customer"), "amount": AMOUNT, "vat": 0.19}
        ).encode()
        for _ in range(10_000)
    ]
    while (count := sum(kafka.ends(topic).values())) < records:
        for partition in range(PARTITIONS):
            for order in orders:
                producer.produce(topic, order, partition=partition)
        assert producer.flush(TIMEOUT) == 0
    return count


def throughput(testbed: Testbed, options: argparse.Namespace) -> tuple[int, list[Pair]]:
    """Returns the records in a round, and pairs of rounds with and without the client."""
    topic = testbed.kafka.create(unique("orders"), PARTITIONS)
    # The driver is a test program in the client's language, which runs each round on command.
    driver = testbed.spawn("bench", DRIVER_MODE="bench", DRIVER_TOPIC=topic)

    def run(client: bool, records: int) -> Rates:
        service = unique("bench")
        command = {"do": "run", "client": client, "service": service, "records": records}
        ran = driver.ask("ran", command)[0]
        assert ran["sum"] == records * AMOUNT, ran
        assert sum(testbed.kafka.commits(f"{service}.work").values()) == records, (
            "it did not commit"
        )
        if options.verbose:
            print(testbed.client, time.strftime("%X"), command, ran, file=sys.stderr)
        return {unit: records / ran[unit] for unit in ("seconds", "cpuSeconds")}

    def pair(number: int, records: int) -> Pair:
        rounds = {client: run(client, records) for client in (number % 2 == 0, number % 2 == 1)}
        return rounds[True], rounds[False]

    # A round reads the whole topic, so that none is charged for what it has fetched ahead.
    records = fill(testbed.kafka, topic, FIRST_RECORDS)
    warm_up = [pair(number, records) for number in range(options.warm_up)]
    records = fill(testbed.kafka, topic, warm_up[-1][1]["cpuSeconds"] * options.round)
    # The driver gets one core to itself. Weir, Kafka, Redis and this process share the others.
    with dedicated_core(driver.pid, testbed.weir.pid):
        pairs = [pair(number, records) for number in range(options.pairs)]
    driver.stop()
    testbed.kafka.delete(topic)
    return records, pairs


def pauses(testbed: Testbed, samples: int) -> list[int]:
    """Returns the milliseconds from each pause to the heartbeat that confirms it."""
    # This starts Weir and the instance `a`. A heartbeat's `_at` is its Kafka timestamp.
    testbed.run("a")
    times = []
    # Records keep arriving during this block, and the handler sleeps for 2 ms on each.
    with testbed.load(sleep_ms=2):
        for _ in range(samples):
            # The instance prints an `end` event whenever its handler has finished a record.
            handled = len(testbed.events("end"))
            eventually("work", lambda handled=handled: len(testbed.events("end")) > handled)
            # A short random sleep keeps the samples from falling in step with any timer.
            random_gap()
            asked_at = now_ms()
            testbed.apply("pause")
            beats = [beat for beat in testbed.beats("a") if beat["_at"] >= asked_at]
            # `queue` returns the heartbeat's entry for `work`, the queue that handles the records.
            times.append(next(beat["_at"] for beat in beats if queue(beat)["paused"]) - asked_at)
            testbed.apply("resume")
    testbed.stop("a")
    return times


def report(client: str, records: int, pairs: list[Pair], times: list[int]) -> None:
    cells = [client, f"{len(pairs)} of {records:,}"]
    for unit in ("seconds", "cpuSeconds"):
        rates = [(ours[unit], theirs[unit]) for ours, theirs in pairs]
        cells += [f"{statistics.geometric_mean(side):,.0f}" for side in zip(*rates, strict=True)]
        # A `Ratio` is a mean with its 95% confidence interval, all of which must reach the target.
        cells += [Ratio.of(rates), Ratio.of(rates).reaches(MIN_RATIO)]
    in_time = "yes" if max(times) <= MAX_PAUSE_MS else "NO"
    cells += [round(statistics.median(times)), max(times), in_time]
    table.row(*map(str, cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", choices=["release", "debug"], default="release")
    parser.add_argument("--round", type=float, default=1, help="seconds to aim for in a round")
    parser.add_argument("--pairs", type=int, default=26, help="of rounds, for each client")
    parser.add_argument("--warm-up", type=int, default=3, help="pairs that are not counted")
    parser.add_argument("--pauses", type=int, default=8, help="for each client")
    parser.add_argument("--verbose", action="store_true", help="prints each round")
    options = parser.parse_args()
    if options.pairs < 6 or options.pairs % 2 or min(options.warm_up, options.pauses) < 1:
        parser.error("it takes an even number of pairs from 6, and at least one warm-up and pause")
    sides = ("Without", "Ratio", "At least 95%")
    table.head(
        *("Client", "Pairs", "With, records/s", *sides, "With, records/CPU-s", *sides),
        *("Pause p50, ms", "Max", "Within 1 s"),
    )
    for client in filter(is_library, clients()):
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(Testbed(client, Path(folder), options.profile)) as testbed,
        ):
            testbed.start_weir()
            report(client, *throughput(testbed, options), pauses(testbed, options.pauses))


if __name__ == "__main__":
    main()
