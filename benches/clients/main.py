"""What each client costs its consumer, and how soon it pauses; see docs/performance-clients.md."""

import argparse
import json
import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from confluent_kafka import Producer

from rig import PATIENCE, eventually, now_ms, unique
from rig.processes import clients
from rig.site import Site, queue

AMOUNT = 3
PARTITIONS = 4
LEAST_RATIO = 0.95
LONGEST_PAUSE_MS = 1_000


def fill(kafka, records):
    """Gives a topic with that many orders."""
    topic = kafka.create(unique("orders"), PARTITIONS)
    settings = {"bootstrap.servers": kafka.brokers, "linger.ms": 50, "compression.type": "lz4"}
    producer = Producer(settings)
    orders = [
        json.dumps(
            {"id": unique("order"), "customer": unique("customer"), "amount": AMOUNT, "vat": 0.19}
        ).encode()
        for _ in range(10_000)
    ]
    for start in range(0, records, len(orders)):
        for order in orders[: records - start]:
            producer.produce(topic, order, partition=start // len(orders) % PARTITIONS)
        producer.poll(0)
        if len(producer) > 50_000:
            producer.flush(PATIENCE)
    producer.flush(PATIENCE)
    assert sum(kafka.ends(topic).values()) == records
    return topic


def throughput(site, topic, options):
    """Gives the records of a round, and the rates of each pair: with the client, and without."""
    driver = site.spawn("bench", DRIVER_MODE="bench", DRIVER_TOPIC=topic)

    def rate(client, records):
        service = unique("bench")
        command = {"do": "run", "client": client, "service": service, "records": records}
        ran = driver.ask("ran", command)[0]
        assert ran["sum"] == records * AMOUNT, ran
        assert sum(site.kafka.commits(f"{service}.work").values()) >= records, "it did not commit"
        return records / ran["seconds"]

    warm_up = [rate(client, min(300_000, options.records)) for client in (True, False)]
    records = min(options.records, int(max(warm_up) * options.round))
    pairs, deadline = [], time.monotonic() + options.seconds / len(clients())
    while not pairs or len(pairs) % 2 or time.monotonic() < deadline:
        order = (True, False) if len(pairs) % 2 else (False, True)
        rates = {client: rate(client, records) for client in order}
        pairs.append((rates[True], rates[False]))
    driver.stop()
    return records, pairs


def pauses(site, samples):
    """Gives the milliseconds from an override to the heartbeat that says that no handler runs."""
    site.run("a")
    times = []
    with site.load(sleep_ms=2):
        for _ in range(samples):
            handled = len(site.events("end"))
            eventually("work", lambda handled=handled: len(site.events("end")) > handled)
            time.sleep(random.uniform(0.02, 0.07))
            asked_at = now_ms()
            site.order("pause")
            beats = [beat for beat in site.beats("a") if beat["_at"] >= asked_at]
            times.append(next(beat["_at"] for beat in beats if queue(beat)["paused"]) - asked_at)
            site.order("resume")
    site.stop("a")
    return times


def verdict(met):
    return "yes" if met else "NO"


def report(client, records, pairs, times):
    ratios = sorted(ours / theirs for ours, theirs in pairs)
    ratio = statistics.median(ratios)
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(
        f"| {client} | {ours:,.0f} | {theirs:,.0f} | {ratio:.1%} "
        f"| {ratios[0]:.0%} to {ratios[-1]:.0%} | {len(pairs)} of {records:,} "
        f"| {verdict(ratio >= LEAST_RATIO)} | {statistics.median(times):.0f} | {max(times)} "
        f"| {verdict(max(times) <= LONGEST_PAUSE_MS)} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", choices=["release", "debug"], default="release")
    parser.add_argument("--records", type=int, default=2_000_000, help="in the topic")
    parser.add_argument("--round", type=float, default=1, help="seconds to aim for in a round")
    parser.add_argument("--seconds", type=float, default=84, help="of rounds, for all clients")
    parser.add_argument("--pauses", type=int, default=8, help="for each client")
    options = parser.parse_args()
    print(
        "| Client | With, records/s | Without | Ratio | Range | Pairs | At least 95% "
        f"| Pause p50, ms | Max | Within 1 s |\n{'|---' * 10}|"
    )
    topic = None
    for client in clients():
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(Site(client, Path(folder), options.profile)) as site,
        ):
            topic = topic or fill(site.kafka, options.records)
            site.start_weir()
            report(client, *throughput(site, topic, options), pauses(site, options.pauses))
            if client == clients()[-1]:
                site.kafka.delete(topic)


if __name__ == "__main__":
    main()
