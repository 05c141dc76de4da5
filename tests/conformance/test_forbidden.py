"""Tests a client on a broker that forbids one of Weir's topics. The tests play Weir's part.

The test service has one queue, `work`, and prints `begin` when it starts on a record. An instance
*holds* while it stays `starting`, runs no consumer, and names the control topic as its problem.
"""

from contextlib import closing

import pytest

from rig import eventually, now_ms
from rig.processes import BrokerWithAcls, clients
from rig.testbed import Testbed, queue, to_base64

pytestmark = pytest.mark.xdist_group("forbidden")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = BrokerWithAcls(tmp_path_factory.mktemp("broker"))
    try:
        broker.expect("the broker to listen", broker.listens)
        yield broker
    finally:
        broker.kill()


@pytest.fixture(params=clients())
def testbed(request, broker, tmp_path):
    with closing(Testbed(request.param, tmp_path, brokers=broker.address)) as testbed:
        for topic in ("registrations", "heartbeats", "results", "dead-letters", "outcomes"):
            testbed.kafka.create(f"{testbed.prefix}.{topic}")
        yield testbed


def test_a_client_that_lacks_a_right_loses_nothing_and_says_which(testbed):
    """One instance goes through every step, because a test service can be slow to start."""
    holds_until_it_may_read_the_control_topic(testbed)
    withdraws_its_capability_while_it_may_not_read_retries(testbed)
    keeps_a_record_while_it_may_not_write_its_letter(testbed)


def holds_until_it_may_read_the_control_topic(testbed):
    # The broker does not say whether a topic exists that the client may not even describe.
    with testbed.kafka.denied(testbed.control_topic, "READ"):
        with testbed.kafka.denied(testbed.control_topic, "DESCRIBE"):
            waiting = testbed.feed()
            # The client reports its problem after this timeout, but goes on waiting.
            testbed.start("a", DRIVER_CONTROL_TIMEOUT_MS="500")
            testbed.expect_hold("a")
            assert not testbed.times("begin", waiting)

        # The instance consumes once the broker says that Weir is not installed.
        testbed.handled(waiting)
        testbed.beat("a", lambda beat: beat["status"] == "up" and not beat.get("problem"))

        # It stops again once Weir is installed, even while the forbidden topic is empty.
        testbed.kafka.create(testbed.control_topic, 2)
        testbed.beat(
            "a", lambda beat: beat["status"] == "starting" and not queue(beat)["consumers"]
        )
        waiting = testbed.feed()
        testbed.expect_hold("a")
        assert not testbed.times("begin", waiting)
    testbed.handled(waiting)


def withdraws_its_capability_while_it_may_not_read_retries(testbed):
    def offers_retries():
        return "retry-topic" in testbed.tail("registrations").all()[-1].get("capabilities", [])

    testbed.tail("registrations").first()
    assert offers_retries()
    with testbed.kafka.denied(testbed.retry_topic, "ALL"):
        beat = testbed.beat("a", lambda beat: testbed.retry_topic in (beat.get("problem") or ""))
        assert (beat["status"], beat["ready"]) == ("up", True)
        eventually("a registration without it", lambda: not offers_retries())
    eventually("a registration with it", offers_retries)

    letter = {"id": "l", "service": testbed.service, "payload": {}}
    if not testbed.is_library:
        # Such a client has no retry handler, and retries only the records of its queue.
        record = {"topic": testbed.topic, "value": to_base64(b'{"id":"l","sleepMs":0}')}
        letter = {"id": "l", "service": testbed.service, "record": record}
    command = {"command": "retry", "service": testbed.service, "instance": "a", "id": "l"}
    command |= {"attempt": 1, "deadline": now_ms() + 600_000, "letter": letter}
    testbed.kafka.send(
        testbed.kafka.create(testbed.retry_topic), command, key=f"{testbed.service}/retry/l"
    )
    assert testbed.tail("results").first(id="l")["ok"]


def keeps_a_record_while_it_may_not_write_its_letter(testbed):
    topic = f"{testbed.prefix}.dead-letters"
    with testbed.kafka.denied(topic, "WRITE"):
        # The handler fails on this record, so the client tries to hand it over as a dead letter.
        offset = testbed.poison(b"\xff")
        eventually("the refusal", lambda: topic in testbed.instances["a"].log.read_text())
        testbed.wait_for_heartbeats(3)
        assert testbed.kafka.commits(testbed.group).get(0, 0) <= offset
    testbed.committed()
    assert testbed.tail("dead-letters").first(queue="work")["record"]["offset"] == offset
