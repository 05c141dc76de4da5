"""Tests the behaviour that is particular to the Python client, against a real Kafka.

No Weir runs. The tests write its control records (which pause and scale queues, and are numbered by
`generation`) and its commands to retry dead letters themselves, through the fixture `world`.
"""

import base64
import os
import subprocess
import threading
import time
from contextlib import closing
from datetime import timedelta

import pytest

from rig import TIMEOUT, eventually, now_ms
from rig.processes import Relay
from weir import Failure, Letter, Metric, Unconfirmed


def test_a_failing_record_holds_up_only_its_partition_and_is_not_committed(world):
    seen, fixed = [], threading.Event()

    def handle(message):
        if (number := int(message.value())) == 700 and not fixed.is_set():
            raise SystemExit
        seen.append(number)

    world.feed(range(1_000))
    world.feed(range(1_000, 2_000), partition=1)
    world.client(handle, {"retry_backoff": (0.01, 0.05)})
    world.wait_for_commits({0: 700, 1: 1_000})
    fixed.set()
    world.wait_for_commits({0: 1_000, 1: 1_000})
    assert [number for number in seen if number < 1_000] == list(range(1_000))


def test_a_pause_or_a_shutdown_within_a_batch_commits_only_what_was_handled(world):
    seen = []

    def handle(message):
        seen.append(int(message.value()))
        if seen[-1] == 700:
            world.set_paused(True, 1)
            eventually("the pause", lambda: client._supervisor.reconciler.pools[0].paused)
        elif seen[-1] == 1_500:
            client.shutdown()
            eventually("the shutdown", lambda: client._supervisor.reconciler.phase == "stopping")

    client = world.client(handle)
    world.feed(range(2_000))
    assert client.wait_until(lambda now: now.queues["work"].paused, TIMEOUT).generation == 1
    world.wait_for_commits({0: 701})
    world.set_paused(False, 2)
    client.wait_until(lambda now: now.status == "stopping", TIMEOUT)
    assert (world.kafka.commits(world.group), seen) == ({0: 1_501}, list(range(1_501)))


def test_a_handler_that_turns_slow_within_a_batch_keeps_its_partitions(world, caplog):
    seen = []

    def handle(message):
        seen.append(int(message.value()))
        time.sleep(0.2 if 600 <= seen[-1] < 640 else 0)

    timing = {"max.poll.interval.ms": 6_000, "session.timeout.ms": 6_000}
    world.feed(range(1_000))
    world.client(handle, {"kafka": timing})
    world.wait_for_commits({0: 1_000})
    assert seen == list(range(1_000))
    assert "MAX_POLL" not in caplog.text


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_rebalances_amid_full_batches_lose_no_record(world, protocol):
    seen, total = set(), 40_000

    def handle(message):
        seen.add(number := int(message.value()))
        if number % 20 == 0:
            time.sleep(0.001)

    quick = {"heartbeat.interval.ms": 100} if protocol == "classic" else {}
    client = world.client(handle, {"kafka": {"group.protocol": protocol, **quick}})
    for generation, consumers in enumerate((2, 1, 2, 1)):
        numbers = range(generation * total // 4, (generation + 1) * total // 4)
        world.feed(numbers[::2])
        world.feed(numbers[1::2], partition=1)
        eventually("work", lambda numbers=numbers: numbers[0] in seen or numbers[1] in seen)
        queues = {"work": {"instances": {"a": consumers}}}
        state = {"generation": generation, "paused": False, "queues": queues}
        world.kafka.send(world.control, state, key=world.name, partition=0)
        client.wait_until(lambda now, wanted=generation: now.generation == wanted, TIMEOUT)
    world.wait_for_commits({0: total // 2, 1: total // 2})
    assert seen == set(range(total))


def test_a_record_that_keeps_failing_goes_to_weir_and_comes_back_to_its_handler(world):
    letters, results, tries = world.output("dead-letters"), world.output("results"), []

    def handle(message):
        if message.value() == b"\xffbad":
            tries.append(message.headers())
            # A retry from Weir has no timestamp, so only the record from the topic fails.
            if message.timestamp()[1] > 0:
                raise Failure("gateway busy", status=503)

    world.kafka.send(world.topic, b"\xffbad", partition=0, headers=[("h", None), ("h", b"1")])
    world.feed([1])
    world.client(handle, {"dead_letter_after": 3, "target": "gateway"})
    world.wait_for_commits({0: 2})
    letter = letters.first(queue="work", target="gateway", status=503)
    assert base64.b64decode(letter["record"]["value"]) == b"\xffbad"

    world.beats.first(status="up")
    world.retry(letter["id"], letter)
    assert results.first(id=letter["id"])["ok"]
    assert tries == [[("h", None), ("h", b"1")]] * 4


def test_a_header_name_that_is_not_utf8_ends_no_process(world):
    seen = []
    command = ["kcat", "-P", "-b", world.kafka.brokers, "-t", world.topic, "-H", b"\xff=v"]
    subprocess.run(command, input=b"1\n", check=True)
    world.client(lambda message: seen.extend(name for name, _ in message.headers()))
    assert eventually("the record", lambda: seen) == ["\ufffd"]


def test_a_record_stays_while_kafka_refuses_its_letter(world, caplog):
    world.output("dead-letters", **{"max.message.bytes": "100"})
    world.feed([0, 1])
    world.client(lambda message: 1 / int(message.value()), {"dead_letter_after": 1})
    # The client logs these words each time that Kafka refuses the letter.
    eventually("two refusals", lambda: caplog.text.count("so it stays") >= 2)
    world.wait_for_commits({0: 0})


def test_an_attempt_that_cannot_be_made_is_answered(world):
    results = world.output("results")
    client = world.client()
    world.beats.first(status="up")
    world.retry("unreadable", {"record": {"value": "?"}})
    world.retry("unwanted", {"payload": 1})
    assert results.first(id="unreadable", sent=False)["exception"] == "UnreadableLetter"
    assert results.first(id="unwanted", sent=False)["exception"] == "NoRetryHandler"

    world.set_paused(True, 1)
    client.wait_until(lambda now: now.generation == 1, TIMEOUT)
    world.retry("paused", {"payload": 1})
    assert results.first(id="paused", sent=False)["exception"] == "NotStarted"


def test_retries_from_a_custom_topic_keep_to_the_concurrency_limit(world):
    results, running, release = world.output("results"), [], threading.Event()

    def on_retry(retry):
        running.append(retry.letter.payload)
        release.wait(TIMEOUT)

    world.commands = world.kafka.create(f"{world.name}.own", 3)
    world.retry("earlier", {"payload": -1})
    world.client(on_retry=on_retry, retry_concurrency=2, control_topic=world.commands)
    world.beats.first(status="up")
    for number in range(5):
        world.retry(f"l-{number}", {"payload": number})
        # Commands on different partitions can overtake each other.
        eventually("the first attempts", lambda sent=number + 1: len(running) >= min(sent, 2))
    world.wait_for_heartbeats(3)
    assert sorted(running) == [0, 1]
    release.set()
    eventually("five results", lambda: len(results.all(ok=True)) == 5)


def test_an_open_transaction_cannot_hide_a_pause_however_long_it_lasts(world):
    seen = []
    world.feed([1])
    with world.kafka.aborted(world.control, {}, key="another", partition=0):
        world.set_paused(True, 1)
        # After `control_timeout`, the client reports why it cannot read to the topic's end.
        client = world.client(seen.append, control_timeout=0.1)
        client.wait_until(lambda now: "an open transaction" in (now.problem or ""), TIMEOUT)
        world.wait_for_heartbeats(6)
        assert client.applied.status == "starting"
    assert client.wait_until(lambda now: now.generation, TIMEOUT).queues["work"].paused
    assert not seen


def test_with_or_hold_the_client_waits_for_weir_to_be_installed(world):
    seen = []
    world.feed([1])
    world.kafka.delete(world.control)
    eventually("the topic to go", lambda: not world.kafka.exists(world.control))
    # With "or-hold", queues wait for the control state even while its topic does not exist.
    client = world.client(seen.append, obey="or-hold")
    client.wait_until(lambda now: "does not exist" in (now.problem or ""), TIMEOUT)
    world.wait_for_heartbeats(3)
    assert (client.applied.status, seen) == ("starting", [])
    world.kafka.create(world.control)
    world.wait_for_commits({0: 1})
    assert client.applied.problem is None


def test_a_pause_ends_when_the_control_topic_is_read_again_without_the_services_record(world):
    world.set_paused(True, 1)
    client = world.client(print)
    client.wait_until(lambda now: now.generation, TIMEOUT)
    world.kafka.delete(world.control)
    world.wait_for_heartbeats(5)
    assert client.applied.queues["work"].paused
    world.kafka.create(world.control)
    assert not client.wait_until(lambda now: now.control is None, TIMEOUT).queues["work"].paused


def test_a_throttled_queue_commits_nothing_past_a_failing_record_and_stops_at_zero(world):
    seen = []

    def handle(message):
        if (number := int(message.value())) == 3:
            raise ValueError("it is poison")
        seen.append(number)

    world.feed(range(10))
    world.feed(range(10, 20), partition=1)
    world.set_queue(1, rate=200)
    client = world.client(handle, {"retry_backoff": (3_600, 3_600)})
    assert client.wait_until(lambda now: now.generation, TIMEOUT).rate("work") == 200
    world.wait_for_commits({0: 3, 1: 10})
    world.beats.first(status="up")
    eventually("the failure", lambda: world.beats.all()[-1]["queues"][0]["failed"] == 1)

    world.set_queue(2, rate=200, consumers=0)
    eventually("an empty group", lambda: world.kafka.members(world.group) == {})
    assert world.kafka.commits(world.group) == {0: 3, 1: 10}
    assert sorted(seen) == [0, 1, 2, *range(10, 20)]


def test_large_records_fill_a_throttled_consumers_buffer_and_each_is_handled_once(world):
    seen, value = [], bytes(500_000)
    world.set_queue(1, rate=40, partitionRates={world.topic: [20, 20]})
    world.feed([value] * 60)
    world.client(lambda message: seen.append(message.offset()))
    world.wait_for_commits({0: 60})
    assert seen == list(range(60))


def test_a_queue_is_not_reported_as_paused_while_its_retry_runs(world):
    results, running, release = world.output("results"), threading.Event(), threading.Event()

    def on_retry(_):
        running.set()
        release.wait(TIMEOUT)

    own = {"on_retry": on_retry, "uncontrolled": {"audit": "audit-group"}}
    # `use_retry_handler` sends the queue's retries to `on_retry`, and not to its handler.
    client = world.client(print, {"use_retry_handler": True}, **own)
    audit = {"name": "audit", "kind": "consumer", "group": "audit-group"}
    assert world.beats.first(status="up")["uncontrolled"] == [audit]
    world.retry("running", {"queue": "work", "record": {}})
    assert running.wait(TIMEOUT)
    world.set_paused(True, 1)
    eventually("the pause", lambda: client._supervisor.reconciler.pools[0].paused)
    assert (client.applied.queues["work"].paused, client.applied.generation) == (False, None)
    release.set()
    assert client.wait_until(lambda now: now.generation, TIMEOUT).queues["work"].paused
    assert results.first(id="running")["ok"]


def test_a_client_that_never_obeys_works_through_a_pause_and_reports_its_backlog(world):
    world.set_paused(True, 1)
    world.feed([1, 0, 1, 1])
    world.client(lambda message: 1 / int(message.value()), obey="never")
    world.wait_for_commits({0: 1})
    world.beats.first(status="up")
    eventually("the backlog", lambda: world.beats.all()[-1]["queues"][0].get("backlog") == 3)


def test_bad_gauges_dependencies_and_metrics_are_left_out_and_never_raise(world, caplog):
    client = world.client()
    for number in range(101):
        client.set_gauge(f"g{number}", number)
    client.set_gauge("g0", float("nan"))
    client.set_gauge("g1", "many")
    client.set_dependency("db", " DOWN")
    client.set_dependency("cache", "gone")
    for metric in (None, Metric(""), Metric("a", duration=-1), Metric("a", timestamp=now_ms())):
        client.report(metric)
    with client.timer("a") as timer:
        timer.add_step("db", timedelta(seconds=1))
        timer.add_step("db", 1)
    with client.timer("a") as timer:
        timer.step(["db"])
    beat = world.beats.first(dependencies={"db": "down"})
    assert beat["gauges"] == {f"g{number}": number for number in range(1, 100)}
    assert client.dropped_metrics == 6
    assert "the gauge 'g100': the limit is 100" in caplog.text


def test_without_kafka_a_shutdown_ends_and_counts_buffered_metrics_as_dropped(world):
    # A relay that is never opened refuses every connection.
    with closing(Relay(world.kafka.brokers)) as closed:
        # With `obey="never"`, the client starts its queues without reading a control record first.
        client = world.client(print, brokers=closed.address, obey="never")
        client.wait_until(lambda now: now.queues["work"].consumers, TIMEOUT)
        client.timer("Order.Ackn").finish()
        client.shutdown()
    assert (client.applied.status, client.dropped_metrics) == ("stopping", 1)
    with pytest.raises(Unconfirmed, match="has shut down"):
        client.send(Letter("l", Failure("no"), payload=1))


def test_a_forked_child_neither_hangs_nor_uses_the_parents_client(world):
    client = world.client()
    if (child := os.fork()) == 0:
        try:
            client.report(Metric("a"))
            client.shutdown()
        finally:
            os._exit(client.dropped_metrics)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
