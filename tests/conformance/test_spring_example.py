"""Tests the Spring Boot example, built outside the checkout as the starter's README says."""

import json
import re
import shutil
import zipfile
from contextlib import closing
from types import SimpleNamespace

import pytest

from rig import ROOT, eventually, unique
from rig.kafka import Kafka
from rig.processes import Process, Weir, shell

SDK = ROOT / "sdk/java"
CONFIG = """
[fleet]
settle = "0s"

[lag]
interval = "500ms"

[probes]
interval = "1s"
timeout = "1m"

[[autoscale]]
service = "{service}"
queue = "new-orders"
target_age = "5s"
settle = "2s"
"""

pytestmark = pytest.mark.xdist_group("spring-example")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (SDK / "README.md").read_text(), re.S | re.M)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    parent = tmp_path_factory.mktemp("spring")
    # The build uses a copy, so that it starts from nothing and leaves alone the jars
    # that other tests are running.
    for source, copy in ((SDK, "weir/sdk/java"), (SDK / "example", "orders")):
        shutil.copytree(source, parent / copy, ignore=shutil.ignore_patterns("target"))
    # The README's first block installs the starter. Its second builds, runs and pauses the example.
    install, example, *_ = blocks("sh")
    shell(install + example.splitlines()[0], parent / "orders")
    return parent / "orders"


@pytest.fixture(scope="module")
def shop(project):
    shop = SimpleNamespace(prefix=unique("spring"), service=unique("orders"), topic=unique("new"))
    (config := project / "weir.toml").write_text(CONFIG.format(service=shop.service))
    with closing(Kafka()) as shop.kafka:
        # "debug" is the Cargo profile whose binary is run.
        shop.weir = Weir("debug", shop.prefix, config, project / "weir.log")
        variables = {
            "WEIR_PREFIX": shop.prefix,
            "WEIR_HEARTBEAT_INTERVAL": "1s",
            "SPRING_APPLICATION_NAME": shop.service,
            "SPRING_KAFKA_BOOTSTRAP_SERVERS": shop.kafka.brokers,
            "SERVER_PORT": "0",
            "ORDERS_TOPIC": shop.topic,
        }
        java = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-jar"]
        # Process writes only stderr to the log file, and Spring logs to stdout.
        command = ["sh", "-c", 'exec "$@" >&2', "sh", *java, project / "target/orders.jar"]
        shop.app = Process(command, variables, project / "orders.log")
        try:
            view(shop, lambda now: now["ready"] and any(one.get("group") for one in now["queues"]))
            yield shop
        finally:
            shop.app.kill()
            shop.weir.kill()


def view(shop, condition):
    def check():
        body = shop.weir.get(f"/api/v1/services/{shop.service}")
        return body and condition(now := json.loads(body)) and now

    return shop.app.expect("the view of the service", check)


def place_orders(shop, mark, numbers):
    """Places orders whose ids start with `mark`, over all partitions."""
    orders = ((f"{mark}-{n}".encode(), {"partition": n % 6}) for n in numbers)
    shop.kafka.send_each(shop.topic, orders)


def taken(shop, mark):
    """Counts the distinct orders with this mark that the application has logged."""
    return len(set(re.findall(rf"Took order {mark}-(\d+)", shop.app.log.read_text())))


def test_its_build_has_the_readmes_dependency_and_its_source_no_word_of_weir(project):
    assert "".join(blocks("xml")[0].split()) in "".join((project / "pom.xml").read_text().split())
    source = [file.read_text() for file in (project / "src").rglob("*.*")]
    assert "@KafkaListener" in "".join(source)
    assert "weir" not in "".join(source).lower()

    # The application must hold the starter just built, and not an older one from Maven's cache.
    (installed,) = project.parent.glob("weir/sdk/java/starter/target/*.jar")
    with zipfile.ZipFile(project / "target/orders.jar") as jar:
        assert jar.read(f"BOOT-INF/lib/{installed.name}") == installed.read_bytes()


def test_weir_knows_its_version_its_queue_and_its_health(shop):
    now = view(shop, lambda now: now["dependencies"].get("diskSpace") == "up")
    (instance,), (queue,) = now["instances"], now["queues"]
    assert instance["version"] == "1.4.0"
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/actuator/health", instance["healthUrl"])
    assert (queue["name"], queue["group"]) == ("new-orders", shop.service)
    view(shop, lambda now: (now["instances"][0].get("probe") or {}).get("status") == "up")


def test_kcat_pauses_and_resumes_it(shop, project):
    def kcat(command):
        line = blocks("sh")[1].splitlines()[-1].replace('"pause"', f'"{command}"')
        line = line.replace('"orders"', f'"{shop.service}"').replace("weir.", f"{shop.prefix}.")
        shell(line.replace("127.0.0.1:9092", shop.kafka.brokers), project)

    place_orders(shop, "before", range(6))
    eventually("the first orders", lambda: taken(shop, "before") == 6)
    kcat("pause")
    # The autoscaler may have given commands of its own.
    decisions = shop.kafka.tail(f"{shop.prefix}.decisions")
    paused_at = decisions.first(command="pause")["generation"]
    eventually(
        "the pause to be applied",
        lambda: any(one["generation"] >= paused_at for one in decisions.all(command="applied")),
    )
    place_orders(shop, "waiting", range(6))
    beats = shop.kafka.tail(f"{shop.prefix}.heartbeats", from_now=True)
    eventually("three heartbeats", lambda: len(beats.all()) >= 3)
    assert taken(shop, "waiting") == 0

    kcat("resume")
    eventually("the orders that waited", lambda: taken(shop, "waiting") == 6)


def test_the_autoscaler_gives_it_more_consumers(shop):
    decisions = shop.kafka.tail(f"{shop.prefix}.decisions")
    placed = 0

    def scaled_up():
        # An order takes 50 ms, so one consumer needs 15 s for this backlog. It is topped up, so
        # that it lasts however slow Weir is.
        nonlocal placed
        more = range(placed, taken(shop, "rush") + 300)
        place_orders(shop, "rush", more)
        placed += len(more)
        return [d for d in decisions.all(command="scale", source="autoscale") if d["consumers"] > 1]

    wanted = eventually("the autoscaler", scaled_up)[0]["consumers"]
    eventually("its consumers", lambda: len(shop.kafka.members(shop.service) or {}) >= wanted)
    eventually("every order", lambda: taken(shop, "rush") == placed)
