"""Sends the registrations and heartbeats of a fleet: heartbeats.py BROKERS PREFIX INSTANCES.

Each record is encoded once, so that the sender leaves the machine to Weir and the broker.
"""

import json
import sys
import time
from itertools import count

from confluent_kafka import Producer

PER_SERVICE = 100
BEAT_SECONDS = 5
REGISTER_SECONDS = 60
TICK_SECONDS = 0.02


def service(number: int) -> str:
    return f"service-{number:04}"


def records(number: int, services: int) -> tuple[bytes, bytes, bytes]:
    """Returns an instance's key, registration and heartbeat."""
    name = service(number % services)
    instance = f"{name}-7d9f8c6b5-{number:06}"
    who = {"service": name, "instance": instance, "heartbeatIntervalMs": BEAT_SECONDS * 1_000}
    report = {"name": "work", "paused": False, "consumers": 2, "backlog": number % 50}
    report |= {"processed": 1_000_000 + number, "busyMs": 4_000_000.5 + number}
    registration = who | {"version": "1.14.2", "queues": [{"name": "work", "consumers": 2}]}
    registration["capabilities"] = ["retry-topic"]
    beat = who | {"status": "up", "ready": True, "generation": 0, "queues": [report]}
    compact = json.JSONEncoder(separators=(",", ":")).encode
    return f"{name}/{instance}".encode(), compact(registration).encode(), compact(beat).encode()


def beat(brokers: str, prefix: str, instances: int) -> None:
    """Sends heartbeats forever. Instances register at once, and then again evenly over time."""
    fleet = [records(number, instances // PER_SERVICE) for number in range(instances)]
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
            producer.produce(heartbeats, heartbeat, key)
        producer.poll(0)
        sent = due


if __name__ == "__main__":
    beat(sys.argv[1], sys.argv[2], int(sys.argv[3]))
