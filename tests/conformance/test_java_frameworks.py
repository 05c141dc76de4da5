"""Tests Java applications on their frameworks' default settings, under load and with a real Weir.

The applications are in sdk/java/starter/src/test/java/shop, and print each piece of work that they
finish. They run on the class paths of the starter's tests, which `dev/java build` writes.
"""

import itertools
import threading
import time
from contextlib import closing, contextmanager

import pytest

from rig import ROOT, eventually, now_ms, unique
from rig.kafka import Kafka
from rig.processes import Process, Weir, shell

SDK = ROOT / "sdk/java"
MODULES = {3: "starter", 4: "driver/boot4"}
PARTITIONS = range(4)

pytestmark = pytest.mark.platform


def jars(boot):
    return (SDK / MODULES[boot] / "target/classpath").read_text().strip().split(":")


class Shop:
    """An application whose consumers of each kind read the topic NAME.KIND as that group."""

    def __init__(self, folder, kafka):
        self.folder, self.kafka, self.name = folder, kafka, unique("shop")
        (config := folder / "weir.toml").write_text('[fleet]\nsettle = "0s"\n')
        self.weir = Weir("debug", self.name, config, folder / "weir.log")
        self.apps, self.kinds, self.sent = [], (), set()
        self._numbers = itertools.count()

    def create(self, *kinds):
        self.kinds = kinds
        for kind in kinds:
            self.kafka.create(f"{self.name}.{kind}", len(PARTITIONS))
        self.weir.expect("Weir", lambda: self.weir.get("/readyz") is not None)
        self._decisions = self.kafka.tail(f"{self.name}.decisions")
        self.heartbeats = self.kafka.tail(f"{self.name}.heartbeats")

    def start(self, main, classpath, settings):
        built = [str(SDK / "starter/target" / one) for one in ("test-classes", "classes")]
        own = {"weir.prefix": self.name, "weir.service": self.name, "java.io.tmpdir": self.folder}
        options = [f"-D{key}={value}" for key, value in (settings | own).items()]
        java = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", *options]
        command = [*java, "-cp", ":".join(built + classpath), main]
        self.apps.append(Process(command, {"WEIR_TEST_LOG": "INFO"}, self.folder / "shop.log"))
        self.expect("a heartbeat", lambda: self.heartbeats.all(ready=True))

    def expect(self, what, check):
        return self.apps[-1].expect(what, check)

    def events(self, *kinds):
        return [one for app in self.apps for kind in kinds for one in app.events(kind)]

    def taken(self, kind):
        return {one["id"] for one in self.events(kind)}

    def send(self, mark):
        """Sends a record to each partition of each topic, and returns their ids."""
        ids = [f"{mark}-{partition}" for partition in PARTITIONS]
        for kind in self.kinds:
            records = [(one.encode(), {"partition": n, "key": str(n)}) for n, one in enumerate(ids)]
            self.kafka.send_each(f"{self.name}.{kind}", records)
        return ids

    def warm_up(self):
        """Waits until every partition is read. By default, a new group starts at the end."""

        def is_read():
            ids = set(self.send("probe"))
            time.sleep(2)
            return all(ids <= self.taken(kind) for kind in self.kinds)

        self.expect("the first records", is_read)

    @contextmanager
    def load(self):
        def produce():
            while not done.wait(0.2):
                self.sent.update(self.send(next(self._numbers)))

        done = threading.Event()
        (thread := threading.Thread(target=produce)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def apply(self, command, **fields):
        """Sends an override, and returns Weir's decision that it has been applied."""
        before = len(self._decisions.all(command="applied"))
        service = {} if "group" in fields else {"service": self.name}
        override = {"command": command, **service, **fields}
        self.kafka.send(f"{self.name}.overrides", override)
        return self.expect(command, lambda: self._decisions.all(command="applied")[before:])[0]

    def await_work(self):
        before = {kind: len(self.events(kind)) for kind in self.kinds}
        self.expect("work", lambda: all(len(self.events(k)) > n + 20 for k, n in before.items()))

    def expect_rest(self, since):
        """Checks that nothing is processed from a time on, while more records arrive."""
        sent = len(self.sent)
        self.expect("more records", lambda: len(self.sent) > sent + 100)
        events = self.events(*self.kinds, "failed", "counted")
        assert [one for one in events if one["at"] > since] == []

    def pause(self):
        self.await_work()
        self.expect_rest(self.apply("pause")["at"])
        # Counts that were still in the cache would go downstream at the next commit, 30 s later.
        counts = dict(one["id"].split("=") for one in self.events("counted"))
        committed = sum(self.kafka.commits(f"{self.name}.streams").values())
        assert sum(map(int, counts.values())) == committed == len(self.events("streams"))

    def scale(self, queues, consumers):
        """Scales the queues, which are given by their kinds, and returns when that was applied."""
        for kind, queue in queues.items():
            applied = self.apply("scale", queue=queue, consumers=consumers)
            self._await_members(f"{self.name}.{kind}", consumers)
        return applied["at"]

    def _await_members(self, group, count):
        def has_count():
            members = self.kafka.members(group)
            return members is not None and len(members) == count

        self.expect(f"{count} members in {group}", has_count)

    def obey_under_load(self, queues):
        self.warm_up()
        with self.load():
            self.pause()
            self.apply("resume")
            self.scale(queues, 2)
            self.pause()
            self.apply("resume")
            self.expect_rest(self.scale(queues, 0))
            self.scale(queues, 1)
        self.expect("every record", lambda: all(self.sent <= self.taken(k) for k in self.kinds))
        assert not self.heartbeats.all()[-1].get("uncontrolled")


@pytest.fixture
def shop(tmp_path):
    with closing(Kafka()) as kafka:
        shop = Shop(tmp_path, kafka)
        try:
            yield shop
        finally:
            for process in (*shop.apps, shop.weir):
                process.kill()


@pytest.mark.parametrize("boot", MODULES)
def test_an_ordinary_spring_application_obeys_and_loses_nothing(shop, boot):
    shop.create("batch", "retried", "streams", "binding")
    settings = {
        "shop": shop.name,
        "spring.kafka.bootstrap-servers": shop.kafka.brokers,
        "spring.kafka.streams.application-id": f"{shop.name}.streams",
        "spring.cloud.stream.bindings.binding-in-0.destination": f"{shop.name}.binding",
        "spring.cloud.stream.bindings.binding-in-0.group": f"{shop.name}.binding",
    }
    shop.start("shop.Shop", jars(boot), settings)
    queues = {"batch": "batch", "retried": "retried", "binding": "binding-in-0"}
    shop.obey_under_load(queues | {"streams": f"{shop.name}.streams"})
    # A topology cannot be throttled, which must not keep the other queues from it.
    shop.apply("throttle", queue="binding-in-0", rate=10)
    with shop.load():
        shop.await_work()


@pytest.mark.parametrize("boot", MODULES)
def test_a_topology_of_the_kafka_streams_binder_obeys(shop, boot, tmp_path):
    version = {3: "4.3.0", 4: "5.1.1"}[boot]
    binder = f"org.springframework.cloud:spring-cloud-stream-binder-kafka-streams:{version}"
    shell(f"mvn -q -B dependency:copy -Dartifact={binder} -DoutputDirectory=lib", tmp_path)
    shop.create("streams")
    # Only the binder knows the brokers.
    settings = {
        "spring.cloud.stream.kafka.streams.binder.brokers": shop.kafka.brokers,
        "spring.cloud.stream.kafka.streams.binder.application-id": f"{shop.name}.streams",
        "spring.cloud.stream.bindings.count-in-0.destination": f"{shop.name}.streams",
    }
    others = [jar for jar in jars(boot) if "/spring-cloud-stream-binder-kafka/" not in jar]
    shop.start("shop.BoundShop", [*others, f"{tmp_path}/lib/*"], settings)
    shop.obey_under_load({"streams": f"{shop.name}.streams"})


@pytest.mark.parametrize("boot", MODULES)
def test_a_streams_application_without_spring_obeys_restarts_and_seeks(shop, boot):
    shop.create("streams")
    queue = f"{shop.name}.streams"
    settings = {"application.id": queue, "bootstrap.servers": shop.kafka.brokers}
    classpath = [jar for jar in jars(boot) if "springframework" not in jar]
    shop.start("shop.PlainShop", classpath, settings)
    shop.obey_under_load({"streams": queue})

    shop.apply("seek", group=queue, to="earliest")
    first = min(shop.sent)
    shop.expect("a repeat", lambda: len(shop.apps[0].events("streams", id=first)) == 2)

    shop.apply("pause")
    shop.apply("scale", queue=queue, consumers=0)
    shop.apps[0].stop()
    eventually("the last heartbeat", lambda: shop.heartbeats.all(status="stopping"))
    since = now_ms()
    with shop.load():
        shop.start("shop.PlainShop", classpath, settings)
        shop.scale({"streams": queue}, 1)
        shop.expect_rest(since)
    shop.apply("resume")
    shop.expect("every record", lambda: shop.sent <= shop.taken("streams"))
