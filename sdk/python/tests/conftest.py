"""The fixture `world`, with which a test of the Python client plays Weir on a real Kafka.

It writes Weir's control records (which pause and scale queues, and are numbered by `generation`)
and its commands to retry dead letters.
"""

from contextlib import ExitStack, closing

import pytest

from rig import TIMEOUT, eventually, now_ms, unique
from rig.kafka import Kafka
from weir import Client, Queue, Service


class World:
    """The topics of one test. `name` is both the name of the service and the topic prefix."""

    def __init__(self, kafka, cleanup):
        self.kafka, self._cleanup = kafka, cleanup
        self.name = unique("python")
        self.group = f"{self.name}.work"
        self.topic = kafka.create(f"{self.name}.in", 2)
        self.control = kafka.create(f"{self.name}.control", 2)
        self.commands = kafka.create(f"{self.control}.{self.name}")
        for topic in ("registrations", "heartbeats"):
            kafka.create(f"{self.name}.{topic}")
        self.beats = kafka.tail(f"{self.name}.heartbeats")

    def service(self, handler=None, queue=(), **settings):
        """Declares the instance `a`. With a handler it has the queue `work`, whose further settings
        are in `queue`.
        """
        queues = [Queue("work", [self.topic], handler, **dict(queue))] if handler else []
        own = {"instance": "a", "prefix": self.name, "brokers": self.kafka.brokers}
        own |= {"control_timeout": TIMEOUT, "shutdown_timeout": TIMEOUT}
        return Service(self.name, queues=queues, heartbeat_interval=0.2, **own | settings)

    def client(self, *declared, **settings):
        """Starts the instance that `service` declares, until the test ends."""
        return self._cleanup.enter_context(Client(self.service(*declared, **settings)))

    def output(self, name, **config):
        """Creates a topic that the client writes to, and returns a reader of it."""
        return self.kafka.tail(self.kafka.create(f"{self.name}.{name}", config=config))

    def feed(self, numbers, partition=0):
        """Writes one record for each number to the queue's topic."""
        self.kafka.send(self.topic, *numbers, partition=partition)

    def set_paused(self, paused, generation):
        state = {"generation": generation, "paused": paused}
        self.kafka.send(self.control, state, key=self.name, partition=0)

    def set_queue(self, generation, **work):
        state = {"generation": generation, "paused": False, "queues": {"work": work}}
        self.kafka.send(self.control, state, key=self.name, partition=0)

    def retry(self, id, letter):
        """Sends the command for the first attempt at a letter, as Weir would."""
        command = {"command": "retry", "service": self.name, "instance": "a", "id": id}
        command |= {"attempt": 1, "deadline": now_ms() + 60_000, "letter": {"id": id, **letter}}
        self.kafka.send(self.commands, command, key=f"{self.name}/retry/{id}")

    def wait_for_commits(self, offsets):
        """Waits until the group's commits equal `offsets`, a map from partition to offset."""
        eventually(f"the commits {offsets}", lambda: self.kafka.commits(self.group) == offsets)

    def wait_for_heartbeats(self, times):
        now = now_ms()
        # The reader of a topic adds `_at`, the record's timestamp.
        eventually("heartbeats", lambda: sum(b["_at"] > now for b in self.beats.all()) >= times)


@pytest.fixture
def world():
    with closing(Kafka()) as kafka, ExitStack() as cleanup:
        yield World(kafka, cleanup)
