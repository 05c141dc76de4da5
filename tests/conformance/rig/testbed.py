"""The conformance testbed of one client: a Weir, a service with instances, and its topic.

Each instance, usually `a` or `b`, is a driver: a small service that reads commands on stdin, and
prints events on stdout, as docs/reference/conformance.md describes.
"""

import base64
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count, islice

from . import TIMEOUT, eventually, now_ms, unique
from .kafka import Kafka
from .processes import Relay, Weir, driver, is_library

PARTITIONS = 6
# These settings shorten Weir's waits: before it redistributes consumers (`settle`), and until
# retries reach their full rate (`ramp`).
CONFIG = """
[fleet]
settle = "0s"

[dead_letters]
ramp = "1s"

[dead_letters.policy.default]
backoff = "100ms"
"""


class Testbed:
    # Its name would otherwise make pytest look for tests in it.
    __test__ = False

    def __init__(self, client, folder, profile="debug", brokers=None):
        self.client, self.folder, self.profile = client, folder, profile
        self.is_library = is_library(client)
        self.prefix = unique("conformance")
        self.service = unique(client)
        self.group = f"{self.service}.work"
        self.control_topic = f"{self.prefix}.control"
        self.retry_topic = f"{self.control_topic}.{self.service}"
        self.kafka = Kafka(brokers)
        self.topic = self.kafka.create(unique("work"), PARTITIONS)
        # The relay is an address that refuses connections until it is opened, and then leads to
        # Kafka.
        self.relay = Relay(self.kafka.brokers)
        self.weir = None
        self.instances = {}
        self.processes = []
        self._numbers = count()
        self._feeding = threading.Lock()
        self.tail = cache(lambda topic: self.kafka.tail(f"{self.prefix}.{topic}"))

    def close(self):
        for process in self.processes:
            process.kill()
        self.relay.close()
        self.kafka.close()

    def start_weir(self):
        if self.weir is None or not self.weir.running():
            (config := self.folder / "weir.toml").write_text(CONFIG)
            self.weir = Weir(self.profile, self.prefix, config, self.folder / "weir.log")
            self.processes.append(self.weir)
            self.weir.expect("Weir to be ready", lambda: self.weir.get("/readyz") is not None)

    def spawn(self, name, **changes):
        variables = {
            "WEIR_BROKERS": self.kafka.brokers,
            "WEIR_PREFIX": self.prefix,
            "DRIVER_MODE": "service",
            "DRIVER_SERVICE": self.service,
            "DRIVER_INSTANCE": name,
            "DRIVER_TOPIC": self.topic,
            "DRIVER_CONTROL_TIMEOUT_MS": str(TIMEOUT * 1_000),
        }
        process = driver(
            self.client, self.profile, variables | changes, self.folder / f"{name}.log"
        )
        self.processes.append(process)
        process.expect(f"{name} to start", lambda: process.events("started"))
        return process

    def start(self, name, **changes):
        self.instances[name] = self.spawn(name, **changes)
        return self.instances[name]

    def stop(self, name):
        return self.instances.pop(name).stop()

    def run(self, *names):
        """Starts Weir and exactly these instances, and waits until each runs one consumer."""
        self.relay.open()
        self.start_weir()
        for name in self.instances.keys() - set(names):
            self.stop(name)
        for name in names:
            if name not in self.instances or not self.instances[name].running():
                self.start(name)
        self.view(lambda view: ready_instances(view) == {*names})
        self.apply("clear")
        self.stable_members(len(names))
        return self

    def view(self, condition):
        """Waits until the service in Weir's API meets `condition`, and returns it."""

        def check():
            body = self.weir.get(f"/api/v1/services/{self.service}")
            return body and condition(view := json.loads(body)) and view

        return self.weir.expect("the view of the service", check)

    def command(self, command, **fields):
        """Sends an override (a manual command), and returns Weir's decision on it."""
        id = unique("override")
        override = {"command": command, "service": self.service, "id": id, **fields}
        self.kafka.send(f"{self.prefix}.overrides", override)
        return self.tail("decisions").first(overrideId=id)

    def apply(self, command, **fields):
        """Sends an override, and returns each instance's queue report once it has obeyed."""
        return self.obeyed(self.command(command, **fields).get("generation") or 0)

    def obeyed(self, generation):
        """Waits until every instance has applied this generation, and returns its queue report.

        A generation is the sequence number of one of Weir's commands to the service.
        """

        def has_obeyed(beat):
            return beat["status"] == "up" and (beat.get("generation") or 0) >= generation

        return {name: queue(self.beat(name, has_obeyed)) for name in self.instances}

    def beats(self, name):
        """Returns an instance's heartbeats. One that has no status counts as `up`."""
        return [{"status": "up"} | beat for beat in self.tail("heartbeats").all(instance=name)]

    def beat(self, name, condition):
        """Waits until an instance's latest heartbeat meets `condition`, and returns it."""

        def check():
            return [beat for beat in self.beats(name)[-1:] if condition(beat)]

        return self.instances[name].expect(f"a heartbeat of {name}", check)[0]

    def expect_hold(self, name):
        """Checks that an instance that cannot read the control topic stays idle and says why."""
        self.beat(name, lambda beat: beat.get("problem") or beat["status"] == "up")
        self.wait_for_heartbeats(3)
        beat = self.beats(name)[-1]
        assert (beat["status"], beat["ready"], beat.get("generation")) == ("starting", False, None)
        assert not queue(beat).get("consumers")
        assert self.control_topic in beat["problem"]
        assert self.control_topic in self.instances[name].log.read_text()

    def wait_for_heartbeats(self, times):
        """Waits for `times` more heartbeats of each instance, and for all that it has printed.

        The first heartbeat may have been on its way, so only the second is sure to be new.
        """
        now = now_ms()
        for name, instance in self.instances.items():
            # `_at` is the timestamp of the heartbeat's Kafka record.
            self.beat(name, lambda _, a=name: sum(b["_at"] > now for b in self.beats(a)) >= times)
            # This command reports nothing. Once its answer is read, so are all earlier events.
            instance.ask("reported", {"do": "metrics", "eventType": "None", "count": 0})

    def stable_members(self, consumers):
        """Waits until this many members share all partitions, and returns them."""

        def check():
            members = self.kafka.members(self.group)
            if members is None or len(members) != consumers:
                return None
            shares = [len(partitions) for partitions in members.values()]
            return (not consumers or (all(shares) and sum(shares) == PARTITIONS)) and [members]

        return eventually(f"a group of {consumers}", check)[0]

    def feed(self, records=PARTITIONS, sleep_ms=0):
        """Writes new records to each partition in turn, and returns their ids."""
        with self._feeding:
            work = [
                ({"id": f"r-{n}", "sleepMs": sleep_ms}, {"partition": n % PARTITIONS})
                for n in islice(self._numbers, records)
            ]
            self.kafka.send_each(self.topic, work)
        return {job["id"] for job, _ in work}

    @contextmanager
    def load(self, sleep_ms=4):
        """Feeds up to 240 records a second, and adds their ids to the set that it yields."""
        ids, enough = set(), threading.Event()

        def keep_feeding():
            while not enough.wait(0.05):
                ids.update(self.feed(2 * PARTITIONS, sleep_ms))

        with ThreadPoolExecutor() as pool:
            feeder = pool.submit(keep_feeding)
            try:
                yield ids
            finally:
                enough.set()
            feeder.result()

    def set_handles_poison(self, succeeds):
        """Sets whether the queue's handler succeeds on a value that starts with the byte 0xFF."""
        for instance in self.instances.values():
            instance.ask("mend", {"do": "mend", "mended": succeeds})

    def poison(self, value):
        """Writes a record that fails until `set_handles_poison(True)`, and returns its offset."""
        assert value.startswith(b"\xff")
        offset = self.kafka.ends(self.topic)[0]
        self.kafka.send(self.topic, value, partition=0)
        return offset

    def open_retry_topic(self):
        """Makes Weir create the service's topic of retry commands, by causing a first retry."""
        id = unique("first")
        next(iter(self.instances.values())).ask("handed", call(id))
        eventually("its outcome", lambda: self.events("outcome", id=id))

    def events(self, event, **fields):
        """Returns the matching events of all instances, including those that have ended."""
        return [found for process in self.processes for found in process.events(event, **fields)]

    def times(self, event, ids):
        """Counts how often the instances printed this event for each of these ids."""
        return Counter(found["id"] for found in self.events(event) if found["id"] in ids)

    def handled(self, ids):
        """Waits until all these records are handled, and returns how often each one was."""
        # A driver prints `end` when its handler has finished a record.
        eventually(f"{len(ids)} records", lambda: self.times("end", ids).keys() == ids)
        return self.times("end", ids)

    def committed(self):
        """Waits until the group has committed every record of the topic."""
        ends = {partition: end for partition, end in self.kafka.ends(self.topic).items() if end}
        eventually("the commits", lambda: ends.items() <= self.kafka.commits(self.group).items())


def queue(event):
    """Returns the entry for the queue `work` in a heartbeat, a registration or a view."""
    return next((one for one in event.get("queues", []) if one["name"] == "work"), {})


def ready_instances(view):
    """Returns the names of the instances that are ready, and whose registration Weir has read."""
    # Only a registration has the version, and a heartbeat can overtake it.
    return {one["instance"] for one in view["instances"] if one["ready"] and one.get("version")}


def to_base64(value):
    return base64.b64encode(value).decode()


def call(id, status=503, origin="internal", auth="service", key="k-1", **more):
    """Returns the driver command that hands over a failed call.

    `origin` says who runs the call's target, and `auth` whose credentials the call carried.
    """
    details = {"status": status, "origin": origin, "auth": auth, "idempotencyKey": key}
    return {"do": "call", "id": id, **details, **more}
