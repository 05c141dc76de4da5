"""Tests that a client pauses, scales and shuts down gracefully.

The fixture `pair` runs Weir and two instances, `a` and `b`, of a service built on the client under
test. Each runs one consumer of the queue `work`, whose handler prints the events `begin` and `end`.

`feed` produces records and returns their ids. `handled` waits for them, and counts how often each
was handled. `apply` sends an override, and returns each instance's report on `work` once it has
obeyed. A heartbeat's `_at` is its Kafka timestamp.
"""

from rig import eventually, now_ms
from rig.testbed import call, queue

# Each client's test service sets `max.poll.interval.ms` to this value.
MAX_POLL_INTERVAL_MS = 6_000


def test_a_pause_is_reported_only_once_the_running_handler_has_ended(pair):
    fed_at, slow = now_ms(), pair.feed(1, sleep_ms=2_500)
    eventually("the handler", lambda: pair.times("begin", slow))
    busy = next(name for name, one in pair.instances.items() if one.events("begin", id=min(slow)))

    generation = pair.command("pause", queue="work")["generation"]
    pair.obeyed(generation)
    since = [beat for beat in pair.beats(busy) if beat["_at"] > fed_at]
    claims = [b for b in since if queue(b)["paused"] or (b.get("generation") or 0) >= generation]
    assert claims[0]["_at"] >= fed_at + 2_500
    assert pair.tail("decisions").first(command="applied", generation=generation)


def test_a_pause_under_load_stops_every_handler_and_loses_nothing(pair):
    with pair.load() as ids:
        eventually("work", lambda: len(pair.times("end", ids)) > 50)
        assert all(report["paused"] for report in pair.apply("pause").values())
        # This waits only until all that the instances have printed is read.
        pair.wait_for_heartbeats(0)
        begun = pair.times("begin", ids)
        pair.wait_for_heartbeats(2)
        assert pair.times("begin", ids) == pair.times("end", ids) == begun
        assert not any(report["paused"] for report in pair.apply("resume").values())
    assert set(pair.handled(ids).values()) == {1}


def test_a_pause_holds_through_rebalances_and_changes_of_concurrency(pair):
    pair.apply("pause", queue="work")
    waiting = pair.feed(60)
    for consumers in (5, 1, 3):
        reports = pair.apply("scale", queue="work", consumers=consumers)
        pair.stable_members(consumers)
        pair.wait_for_heartbeats(1)
        assert all(report["paused"] for report in reports.values())
        assert not pair.times("begin", waiting)

    pair.apply("resume", queue="work")
    assert set(pair.handled(waiting).values()) == {1}


def test_a_pause_outlasts_the_poll_interval_with_the_same_members(pair):
    members = pair.stable_members(2)
    pair.apply("pause")
    waiting, until = pair.feed(), now_ms() + MAX_POLL_INTERVAL_MS + 2_000
    pair.beat("a", lambda beat: beat["_at"] > until)
    assert not pair.times("begin", waiting)
    assert pair.kafka.members(pair.group) == members

    pair.apply("resume")
    assert set(pair.handled(waiting).values()) == {1}


def test_scaling_up_and_down_under_load_loses_no_record(pair):
    with pair.load() as ids:
        for consumers in (6, 1, 4, 0, 3):
            reports = pair.apply("scale", queue="work", consumers=consumers)
            shares = sorted(report["consumers"] for report in reports.values())
            assert shares == [consumers // 2, consumers - consumers // 2]
            pair.stable_members(consumers)
            if consumers:
                pair.handled(pair.feed())
        assert [report["consumers"] for report in pair.apply("clear").values()] == [1, 1]
    pair.handled(ids)
    pair.committed()


def test_it_keeps_its_state_and_hands_over_while_weir_is_away(pair):
    pair.apply("pause", queue="work")
    pair.weir.stop()
    waiting = pair.feed()
    # The instance hands a call that failed with 503 over to Weir, as a dead letter.
    if pair.is_library:
        assert pair.instances["a"].ask("handed", call("while-away"))[0]["verdict"] == "retry"
    pair.wait_for_heartbeats(2)
    assert not pair.times("begin", waiting)

    pair.start_weir()
    pair.apply("resume", queue="work")
    pair.handled(waiting)
    if pair.is_library:
        assert eventually("its outcome", lambda: pair.events("outcome", id="while-away"))


def test_a_graceful_leave_finishes_commits_and_is_no_failure(pair):
    b, health = pair.instances["b"], pair.tail("health")
    with pair.load() as ids:
        slow = pair.feed(sleep_ms=400)
        eventually("a slow handler", lambda: any(b.events("begin", id=id) for id in slow))
        asked_at = now_ms()
        # A JVM exits with 143 after SIGTERM, even when it shuts down cleanly.
        assert pair.stop("b") in (0, 143)
        assert len(b.events("begin")) == len(b.events("end"))
        pair.stable_members(1)
    assert set(pair.handled(ids | slow).values()) == {1}

    def ends():
        changes = [one["status"] for one in health.all(instance="b") if one["at"] >= asked_at]
        return "left" in changes and changes

    assert "down" not in eventually("b to have left", ends)
    eventually("b's last heartbeat", lambda: pair.beats("b")[-1]["status"] == "stopping")
