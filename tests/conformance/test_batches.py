"""Tests that Weir compresses nothing that a client must read, since some libraries lack codecs.

Kafka's libraries hide how a batch was compressed, so the test sends its own fetch request.
"""

import socket
import struct
from contextlib import closing

import pytest

from rig import TIMEOUT, unique
from rig.kafka import Kafka
from rig.processes import CompressingBroker, Weir

CONFIG = """
kafka.compression.type = "lz4"
dead_letters.ramp = "0s"
dead_letters.policy.default.backoff = "10ms"
"""
NONE, LZ4 = 0, 3
# librdkafka compresses a batch only if that makes it smaller, as it does with this text.
FILLER = "again " * 40


def codecs(broker, topic):
    """Returns the codecs of the batches on partition 0, leaving out transaction markers."""
    name = struct.pack(">h", len(topic)) + topic.encode()
    # This is version 4 of Fetch, for up to 1 MiB from offset 0 of one partition.
    request = struct.pack(">hhih iiiib i", 1, 4, 0, -1, -1, 0, 0, 1 << 20, 0, 1)
    request += name + struct.pack(">i iqi", 1, 0, 0, 1 << 20)
    host, port = broker.rsplit(":", 1)
    with socket.create_connection((host, int(port)), TIMEOUT) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        stream = connection.makefile("rb")
        answer = stream.read(*struct.unpack(">i", stream.read(4)))
    partition = answer[answer.index(name) + len(name) + 4 :]
    # The partition's number, error code, two offsets, aborted transactions and size come first.
    assert struct.unpack_from(">ih", partition) == (0, 0)
    batches, found = partition[30:], set()
    while batches:
        size, attributes = struct.unpack_from(">8xi9xh", batches)
        if not attributes & 0x20:
            found.add(attributes & 0x07)
        batches = batches[12 + size :]
    return found


@pytest.fixture(params=["shared", pytest.param("compressing", marks=pytest.mark.platform)])
def broker(request, tmp_path, monkeypatch):
    """Points `WEIR_BROKERS` at a broker that keeps each producer's codec, or has its own."""
    if request.param == "shared":
        yield request.param
        return
    private = CompressingBroker(tmp_path)
    try:
        private.expect("the broker", private.listens)
        monkeypatch.setenv("WEIR_BROKERS", private.address)
        yield request.param
    finally:
        private.kill()


def test_what_clients_read_is_uncompressed_also_on_topics_that_name_no_codec(broker, tmp_path):
    prefix = unique("batches")
    (config := tmp_path / "weir.toml").write_text(CONFIG)
    with closing(Kafka()) as kafka:
        # These topics have no codec of their own, as after an upgrade, or where one is refused.
        compacted = {"cleanup.policy": "compact", "max.message.bytes": "8388608"}
        control = kafka.create(f"{prefix}.control", 2, compacted)
        retries = f"{control}.orders"
        # Weir sets the codec of a service's topic only when it creates that topic.
        if broker == "shared":
            kafka.create(retries, 1, compacted)
        outcomes = kafka.create(f"{prefix}.outcomes")
        weir = Weir("debug", prefix, config, tmp_path / "weir.log")
        try:
            weir.expect("Weir to be ready", lambda: weir.get("/readyz") is not None)
            instance = {"service": "orders", "instance": "a", "heartbeatIntervalMs": 600_000}
            kafka.send(f"{prefix}.registrations", instance | {"capabilities": ["retry-topic"]})
            kafka.send(f"{prefix}.heartbeats", instance | {"status": "up", "ready": True})
            letter = {"id": "l", "service": "orders", "correlationId": FILLER}
            kafka.send(f"{prefix}.dead-letters", letter | {"status": 503, "payload": FILLER})
            weir.expect(retries, lambda: kafka.exists(retries))
            kafka.tail(retries).first(id="l")
            kafka.send(f"{prefix}.results", letter | {"attempt": 1, "ok": True})
            kafka.tail(outcomes).first(id="l")
            pause = {"command": "pause", "service": "billing", "reason": FILLER}
            kafka.send(f"{prefix}.overrides", pause)
            kafka.tail(control).first(service="billing")
        finally:
            weir.kill()
        for topic in (control, retries, outcomes):
            assert codecs(kafka.brokers, topic) == {NONE}, topic
        # The pause's decision was written by the same producer as its control record.
        assert LZ4 in codecs(kafka.brokers, f"{prefix}.decisions")
