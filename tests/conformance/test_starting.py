"""Tests how a service starts: without Kafka, without Weir, and while it should be paused.

An instance must read Weir's latest command before it consumes. It *holds* (consumes nothing) while
that command may be hidden from it.

An instance has one queue, `work`, and prints the event `begin` for each record that it starts on.
`feed` produces records and returns their ids. `handled` waits for them, and counts how often each
was handled. `apply` sends an override, and returns each instance's queue report once it has obeyed.
"""

import pytest

from rig.testbed import call, queue, ready_instances


def is_told_what_could_not_be_sent(a):
    # Without Kafka, the application keeps running, and is told what could not be sent.
    # Large metrics fill the buffer sooner, and leave Weir fewer to read.
    flood = {"do": "metrics", "eventType": "Flood" * 50, "count": 5_000}
    # `ask` sends the instance a command, and returns its answers, the events with the given name.
    assert any(a.ask("reported", flood)[0]["dropped"] for _ in range(80))
    # `call` has the instance hand over a failed HTTP call as a dead letter.
    assert a.ask("handed", call("too-early"))[0]["verdict"] == "error"
    assert "dropped" in a.log.read_text()


# A `cold` test runs first, while nothing has started and the relay to Kafka refuses connections.
@pytest.mark.cold
def test_it_starts_before_kafka_and_before_weir(testbed):
    assert not testbed.relay.is_open
    a = testbed.start("a", WEIR_BROKERS=testbed.relay.address, DRIVER_CONTROL_TIMEOUT_MS="2000")
    if testbed.is_library:
        is_told_what_could_not_be_sent(a)

    # Without Weir, the instance consumes.
    testbed.relay.open()
    assert set(testbed.handled(testbed.feed()).values()) == {1}

    # Once Weir starts, it learns of the instance, and the instance obeys it.
    testbed.start_weir()
    view = testbed.view(lambda view: view["status"] == "up" and ready_instances(view))
    assert (queue(view)["group"], queue(view)["topics"]) == (testbed.group, [testbed.topic])
    assert [(one["instance"], one["version"]) for one in view["instances"]] == [("a", "1.2.3")]
    assert view["labels"] == {"team": "payments"}
    assert testbed.apply("pause")["a"]["paused"]


def test_it_consumes_nothing_if_it_starts_while_paused(testbed):
    testbed.run("a")
    # The instance must not act on the earlier resume in the control topic, even for a moment.
    for command in ("pause", "resume", "pause"):
        testbed.apply(command)
    waiting = testbed.feed(60)
    # Alone in its group, the newcomer has the partitions at once.
    testbed.stop("a")

    testbed.start("b")
    testbed.beat("b", lambda beat: beat["status"] == "up" and beat.get("generation"))
    testbed.stable_members(1)
    testbed.wait_for_heartbeats(2)
    assert queue(testbed.beats("b")[-1])["paused"]
    assert not testbed.times("begin", waiting)

    testbed.apply("resume")
    testbed.handled(waiting)


def test_a_newcomer_keeps_to_the_total_also_while_weir_is_away(testbed):
    def start_while_weir_is_away(name):
        testbed.weir.stop()
        testbed.stop(*testbed.instances)
        testbed.start(name)
        return queue(testbed.beat(name, lambda beat: beat.get("generation")))["consumers"]

    testbed.run("a").apply("scale", queue="work", consumers=0)
    waiting = testbed.feed(60)
    assert start_while_weir_is_away("stopped") == 0
    testbed.wait_for_heartbeats(2)
    assert not testbed.times("begin", waiting)

    testbed.start_weir()
    testbed.view(lambda view: ready_instances(view) == {"stopped"})
    assert testbed.apply("scale", queue="work", consumers=2)["stopped"]["consumers"] == 2
    assert start_while_weir_is_away("deployed") == 2
    testbed.handled(waiting | testbed.feed())


def test_it_holds_past_its_timeout_while_a_transaction_may_hide_a_pause(testbed):
    testbed.run("a").stop("a")
    waiting = testbed.feed()
    # The transaction stays open within this block, and is then aborted.
    with testbed.kafka.aborted(testbed.control_topic, {}, key="another", partition=0):
        generation = testbed.command("pause")["generation"]
        # The client reports its problem after this timeout, but goes on waiting.
        testbed.start("held", DRIVER_CONTROL_TIMEOUT_MS="500")
        testbed.expect_hold("held")
        assert not testbed.times("begin", waiting)

    assert testbed.obeyed(generation)["held"]["paused"]
    testbed.beat("held", lambda beat: not beat.get("problem"))
    assert not testbed.times("begin", waiting)
    testbed.apply("resume")
    testbed.handled(waiting)


def test_it_finds_an_old_pause_and_reads_no_further_back_than_a_whole_snapshot(testbed):
    # Weir numbers control records by snapshot, and copies the last record of every service into a
    # snapshot before it begins the next. A snapshot is whole if both its neighbours are seen.
    def write_others(snapshot, count):
        headers = {"weir-snapshot": str(snapshot)}
        testbed.kafka.send(topic, *[b"{}"] * count, key="other", partition=0, headers=headers)

    topic = testbed.control_topic
    generation = testbed.run("a").command("pause")["generation"]
    testbed.weir.stop()

    # The last 20,000 offsets hold no whole snapshot, so the client reads further back.
    write_others(1, 20_100)
    write_others(2, 1)
    testbed.stop("a")
    testbed.start("b")
    assert testbed.obeyed(generation)["b"]["paused"]

    # Weir would have copied the pause into snapshot 2. So the client must not see this one.
    write_others(3, 1)
    testbed.stop("b")
    testbed.start("c")
    testbed.handled(testbed.feed())
