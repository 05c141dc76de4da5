"""A broker that forbids one of Weir's topics. The clients share it, and the tests play Weir."""

from contextlib import closing

import pytest

from rig import eventually, now_ms
from rig.processes import GuardedBroker, clients
from rig.site import Site, queue

pytestmark = pytest.mark.xdist_group("forbidden")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = GuardedBroker(tmp_path_factory.mktemp("broker"))
    try:
        broker.expect("the broker to listen", broker.listens)
        yield broker
    finally:
        broker.kill()


@pytest.fixture(params=clients())
def site(request, broker, tmp_path):
    with closing(Site(request.param, tmp_path, brokers=broker.address)) as site:
        for topic in ("registrations", "heartbeats", "results", "dead-letters", "outcomes"):
            site.kafka.create(f"{site.prefix}.{topic}")
        yield site


def test_a_client_that_lacks_a_right_loses_nothing_and_says_which(site):
    """One instance goes through every step, because a driver can be slow to start."""
    holds_until_it_may_read_the_control_topic(site)
    withdraws_its_capability_while_it_may_not_read_retries(site)
    keeps_a_record_while_it_may_not_write_its_letter(site)


def holds_until_it_may_read_the_control_topic(site):
    # The broker does not say whether a topic exists that the client may not even describe.
    with site.kafka.denied(site.control_topic, "READ"):
        with site.kafka.denied(site.control_topic, "DESCRIBE"):
            waiting = site.feed()
            site.start("a", DRIVER_CONTROL_TIMEOUT_MS="500")
            site.expect_hold("a")
            assert not site.times("begin", waiting)

        # It runs once the broker says that Weir is not installed.
        site.handled(waiting)
        site.beat("a", lambda beat: beat["status"] == "up" and not beat.get("problem"))

        # It holds again when Weir has come, even while the topic that it may not read is empty.
        site.kafka.create(site.control_topic, 2)
        site.beat("a", lambda beat: beat["status"] == "starting" and not queue(beat)["consumers"])
        waiting = site.feed()
        site.expect_hold("a")
        assert not site.times("begin", waiting)
    site.handled(waiting)


def withdraws_its_capability_while_it_may_not_read_retries(site):
    def offers_retries():
        return "retry-topic" in site.tail("registrations").all()[-1].get("capabilities", [])

    site.tail("registrations").first()
    assert offers_retries()
    with site.kafka.denied(site.retry_topic, "ALL"):
        beat = site.beat("a", lambda beat: site.retry_topic in (beat.get("problem") or ""))
        assert (beat["status"], beat["ready"]) == ("up", True)
        eventually("a registration without it", lambda: not offers_retries())
    eventually("a registration with it", offers_retries)

    letter = {"id": "l", "service": site.service, "payload": {}}
    command = {"command": "retry", "service": site.service, "instance": "a", "id": "l"}
    command |= {"attempt": 1, "deadline": now_ms() + 600_000, "letter": letter}
    site.kafka.send(site.kafka.create(site.retry_topic), command, key=f"{site.service}/retry/l")
    assert site.tail("results").first(id="l")["ok"]


def keeps_a_record_while_it_may_not_write_its_letter(site):
    topic = f"{site.prefix}.dead-letters"
    with site.kafka.denied(topic, "WRITE"):
        offset = site.poison(b"\xff")
        eventually("the refusal", lambda: topic in site.instances["a"].log.read_text())
        site.let_beat(3)
        assert site.kafka.commits(site.group).get(0, 0) <= offset
    site.committed()
    assert site.tail("dead-letters").first(queue="work")["record"]["offset"] == offset
