"""A service starts whatever else is missing, and knows its orders before it consumes."""

import pytest

from rig.site import call, queue


@pytest.mark.cold
def test_it_starts_before_kafka_and_before_weir(site):
    assert not site.relay.is_open
    a = site.start("a", WEIR_BROKERS=site.relay.address, DRIVER_CONTROL_TIMEOUT_MS="2000")

    # Without Kafka, the host goes on, and is told what it loses.
    # Large ones fill the buffer sooner, and leave Weir fewer to read.
    flood = {"do": "metrics", "eventType": "Flood" * 50, "count": 5_000}
    assert any(a.ask("reported", flood)[0]["dropped"] for _ in range(80))
    assert a.ask("handed", call("too-early"))[0]["verdict"] == "error"
    assert "dropped" in a.log.read_text()

    # Without Weir, it works.
    site.relay.open()
    assert set(site.handled(site.feed()).values()) == {1}

    # Weir learns all about it, and is obeyed.
    site.start_weir()
    view = site.view(lambda view: view["status"] == "up" and queue(view).get("group"))
    assert (queue(view)["group"], queue(view)["topics"]) == (site.group, [site.topic])
    assert [(one["instance"], one["version"]) for one in view["instances"]] == [("a", "1.2.3")]
    assert site.order("pause")["a"]["paused"]


def test_it_consumes_nothing_if_it_starts_while_paused(site):
    site.run("a")
    # An earlier state in the log is not to be acted on, even for a moment.
    for command in ("pause", "resume", "pause"):
        site.order(command)
    waiting = site.feed(60)
    # Alone in its group, the newcomer has the partitions at once.
    site.stop("a")

    site.start("b")
    site.beat("b", lambda beat: beat["status"] == "up" and beat.get("generation"))
    site.settled(1)
    site.let_beat(2)
    assert queue(site.beats("b")[-1])["paused"]
    assert not site.times("begin", waiting)

    site.order("resume")
    site.handled(waiting)


def test_a_newcomer_keeps_to_the_total_also_while_weir_is_away(site):
    def start_while_weir_is_away(name):
        site.weir.stop()
        site.stop(*site.instances)
        site.start(name)
        return queue(site.beat(name, lambda beat: beat.get("generation")))["consumers"]

    site.run("a").order("scale", queue="work", consumers=0)
    waiting = site.feed(60)
    assert start_while_weir_is_away("stopped") == 0
    site.let_beat(2)
    assert not site.times("begin", waiting)

    site.start_weir()
    site.view(lambda view: [i["instance"] for i in view["instances"] if i["ready"]] == ["stopped"])
    assert site.order("scale", queue="work", consumers=2)["stopped"]["consumers"] == 2
    assert start_while_weir_is_away("deployed") == 2
    site.handled(waiting | site.feed())


def test_it_holds_past_its_timeout_while_a_transaction_may_hide_a_pause(site):
    site.run("a").stop("a")
    waiting = site.feed()
    with site.kafka.aborted(site.control_topic, {}, key="another", partition=0):
        generation = site.command("pause")["generation"]
        site.start("held", DRIVER_CONTROL_TIMEOUT_MS="500")
        site.expect_hold("held")
        assert not site.times("begin", waiting)

    assert site.obeyed(generation)["held"]["paused"]
    site.beat("held", lambda beat: not beat.get("problem"))
    assert not site.times("begin", waiting)
    site.order("resume")
    site.handled(waiting)
