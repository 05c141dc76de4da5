"""Sends the registrations and heartbeats of a fleet: heartbeats.py BROKERS PREFIX INSTANCES.

Instances are named like Kubernetes pods and beat in a random order, and their counters grow by
random steps, so that the journal compresses no better than a real one. Each record is encoded once,
with gaps for the counters, so that the sender leaves the machine to Weir and the broker.
"""

import json
import random
import sys
import time
from itertools import count

from confluent_kafka import Producer

PER_SERVICE = 100
BEAT_SECONDS = 5
REGISTER_SECONDS = 60
TICK_SECONDS = 0.02
POD_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


def service(number: int) -> str:
    return f"service-{number:04}"


def pod_suffix(seed: int, length: int) -> str:
    """Returns letters that look random, and differ for all seeds below 27 ** length."""
    value = (seed + 1) * 0x9E3779B97F4A7C15 % len(POD_LETTERS) ** length
    return "".join(
        POD_LETTERS[value // len(POD_LETTERS) ** place % len(POD_LETTERS)]
        for place in range(length)
    )


def records(number: int, services: int) -> tuple[bytes, bytes, bytes]:
    """Returns an instance's key, registration and heartbeat, which has three gaps for `%`."""
    name = service(number % services)
    instance = f"{name}-{pod_suffix(number % services, 10)}-{pod_suffix(number, 5)}"
    who = {"service": name, "instance": instance, "heartbeatIntervalMs": BEAT_SECONDS * 1_000}
    report = {"name": "work", "paused": False, "consumers": 2, "backlog": "%d"}
    report |= {"processed": "%d", "busyMs": "%d"}
    registration = who | {"version": "1.14.2", "queues": [{"name": "work", "consumers": 2}]}
    registration["capabilities"] = ["retry-topic"]
    beat = who | {"status": "up", "ready": True, "generation": 0, "queues": [report]}
    compact = json.JSONEncoder(separators=(",", ":")).encode
    heartbeat = compact(beat).replace('"%d"', "%d")
    return f"{name}/{instance}".encode(), compact(registration).encode(), heartbeat.encode()


def beat(brokers: str, prefix: str, instances: int) -> None:
    """Sends heartbeats forever. Instances register at once, and then again evenly over time."""
    fleet = [records(number, instances // PER_SERVICE) for number in range(instances)]
    chance = random.Random(1)
    chance.shuffle(fleet)
    processed = [chance.randrange(10_000_000) for _ in fleet]
    busy_ms = [chance.randrange(40_000_000) for _ in fleet]
    producer = Producer(
        {
            "bootstrap.servers": brokers,
            "linger.ms": 10,
            "queue.buffering.max.messages": 1_000_000,
            "delivery.report.only.error": True,
        }
    )
    registrations, heartbeats = f"{prefix}.registrations", f"{prefix}.heartbeats"
    started, sent = time.monotonic(), 0
    for tick in count(1):
        time.sleep(max(0, started + tick * TICK_SECONDS - time.monotonic()))
        due = int(tick * TICK_SECONDS * instances / BEAT_SECONDS)
        for turn in range(sent, due):
            lap, number = divmod(turn, instances)
            key, registration, heartbeat = fleet[number]
            if not lap or (lap + number) % (REGISTER_SECONDS // BEAT_SECONDS) == 0:
                producer.produce(registrations, registration, key)
            processed[number] += 1 + chance.getrandbits(10)
            busy_ms[number] += 1 + chance.getrandbits(12)
            figures = (chance.getrandbits(6), processed[number], busy_ms[number])
            producer.produce(heartbeats, heartbeat % figures, key)
        producer.poll(0)
        sent = due


if __name__ == "__main__":
    beat(sys.argv[1], sys.argv[2], int(sys.argv[3]))
