"""Tests what a client reports to Weir.

The fixture `pair` runs Weir and two instances, `a` and `b`, of a service built on the client under
test. `pair.feed` produces records for its queue, and `pair.committed` waits for their commits.
"""

import pytest

from rig import eventually
from rig.testbed import queue


def test_heartbeats_count_the_records_and_the_time_in_handlers(pair):
    def total(field):
        return sum(queue(pair.beats(name)[-1])[field] for name in pair.instances)

    pair.committed()
    pair.wait_for_heartbeats(2)
    processed, busy = total("processed"), total("busyMs")
    pair.handled(pair.feed(12, sleep_ms=50))
    pair.committed()
    pair.wait_for_heartbeats(2)
    assert total("processed") == processed + 12
    assert total("busyMs") >= busy + 12 * 50

    at_rest = total("busyMs")
    pair.wait_for_heartbeats(1)
    assert total("busyMs") == at_rest


def test_weir_sees_readiness_and_dependencies(pair):
    def health(view):
        return view["ready"], view["dependencies"].get("db"), view["status"]

    for ready, db, status in ((False, "down", "degraded"), (True, "up", "up")):
        for instance in pair.instances.values():
            instance.ask("health", {"do": "health", "ready": ready, "db": db})
        # A heartbeat may come between an instance's two changes.
        pair.view(lambda view, wanted=(ready, db, status): health(view) == wanted)


def test_a_registration_lists_what_the_client_can_do(pair):
    capabilities = pair.tail("registrations").first(instance="b").get("capabilities", [])
    # The first means that it reads retry commands from its service's topic. The second means that
    # it obeys the count of consumers for instances that a control record does not name.
    assert {"retry-topic", "unlisted-share"} <= set(capabilities)


@pytest.mark.library
def test_business_metrics_arrive_with_their_steps(pair):
    metrics = pair.kafka.tail(f"{pair.prefix}.metrics", from_now=True)
    pair.instances["b"].ask("reported", {"do": "metrics", "eventType": "Order.Ackn", "count": 3})
    eventually("three metrics", lambda: len(metrics.all(eventType="Order.Ackn")) == 3)
    # The test service sets this correlation id, and times these two steps.
    for metric in metrics.all(eventType="Order.Ackn"):
        assert (metric["correlationId"], set(metric["metrics"])) == ("c-9", {"first", "second"})
        assert metric["duration"] >= max(metric["metrics"].values())


def test_weir_rejects_nothing_that_the_client_sends(pair):
    # Once Weir has rejected this record, it has validated all earlier heartbeats of the instance.
    pair.kafka.send(f"{pair.prefix}.heartbeats", b"the end", key=f"{pair.service}/a")
    rejected = pair.tail("rejected")
    end = rejected.first(value="the end")
    # Weir knows nothing of the dead letters whose retry commands another test forges, so it
    # rejects their results. Their ids start with "odd-". Overrides come from the tests.
    own = [one for one in rejected.all() if not one["topic"].endswith(".overrides")]
    assert [one for one in own if '"odd-' not in one["value"]] == [end]
