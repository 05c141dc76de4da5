"""Tests that a client keeps to a throttle, which limits a queue's records a second in total.

The fixture `pair` runs Weir and two instances, `a` and `b`, of a service built on the client under
test. Each runs one consumer of the queue `work`, whose handler prints the events `begin` and `end`.

`feed` produces records and returns their ids. `handled` waits for them, and counts how often each
was handled. `apply` sends an override, and waits until every instance has obeyed.

The tests marked `platform` also demand that the rate is reached, and so need an idle machine.
"""

import time
from bisect import bisect_left

import pytest

from rig import eventually, now_ms, unique
from rig.testbed import PARTITIONS

# Each client's test service sets `max.poll.interval.ms` to this value.
MAX_POLL_INTERVAL_MS = 6_000
WINDOW_MS = 10_000


def test_a_throttle_limits_the_rate_starves_no_partition_and_keeps_the_members(pair):
    members = pair.stable_members(2)
    assert "throttle" in pair.tail("registrations").first(instance="a")["capabilities"]
    began = now_ms()
    generation = pair.command("throttle", queue="work", rate=0.01)["generation"]
    pair.obeyed(generation)
    ids = pair.feed(300 * PARTITIONS)
    until = now_ms() + MAX_POLL_INTERVAL_MS + 1_000
    pair.beat("a", lambda beat: beat["_at"] > until)
    # An instance may have one token in store.
    assert len(pair.times("begin", ids)) <= 2 + 0.01 * (now_ms() - began) / 1_000
    assert pair.kafka.members(pair.group) == members
    assert pair.tail("decisions").first(command="applied", generation=generation)

    def begun(source=pair):
        """Returns the partition of each record that has begun, which follows from its id."""
        return [int(e["id"][2:]) % PARTITIONS for e in source.events("begin") if e["id"] in ids]

    before, began = len(begun()), now_ms()
    pair.apply("throttle", queue="work", rate=60)
    eventually("work on every partition", lambda: len(set(begun())) == PARTITIONS)
    eventually("a second's work", lambda: len(begun()) >= before + 60)
    # Weir may move shares between the instances, which learn of that at different moments.
    assert len(begun()) - before <= 4 + 66 * (0.3 + (now_ms() - began) / 1_000)
    # No partition had to wait until another's 300 records were done.
    for own in map(begun, pair.instances.values()):
        assert set(own[:300]) == set(own)

    # The instance that leaves must commit none of the records that it has fetched and not handled.
    pair.stop("b")
    pair.apply("clear")
    assert set(pair.handled(ids).values()) == {1}
    pair.committed()


def fill(testbed, counts):
    """Writes `counts[n]` records to partition n, and returns their ids."""
    stem = unique("t")
    work = [
        ({"id": f"{stem}-{partition}-{n}", "sleepMs": 0}, {"partition": partition})
        for partition, count in enumerate(counts)
        for n in range(count)
    ]
    for start in range(0, len(work), 50_000):
        testbed.kafka.send_each(testbed.topic, work[start : start + 50_000])
    return {job["id"] for job, _ in work}


def check_windows(testbed, rate, began, ended):
    """Asserts that every 10 s between the two times is within 10% of the rate."""
    times = sorted(event["_at"] for event in testbed.events("begin"))
    counts = {
        start - began: bisect_left(times, start + WINDOW_MS) - bisect_left(times, start)
        for start in range(began, ended - WINDOW_MS, 10)
    }
    wanted = rate * WINDOW_MS / 1_000
    lowest, highest = min(counts, key=counts.get), max(counts, key=counts.get)
    print(
        f"\n{testbed.client} at {rate}/s: the lowest window has {counts[lowest] / wanted:.1%} "
        f"(from {lowest} ms), the highest {counts[highest] / wanted:.1%} (from {highest} ms)"
    )
    assert 0.9 * wanted <= counts[lowest] <= counts[highest] <= 1.1 * wanted


@pytest.mark.platform
def test_every_window_holds_with_uneven_partitions_changing_instances_and_weir_away(pair):
    pair.apply("throttle", queue="work", rate=100)
    # No partition runs dry, since Weir cannot hand on an unused share while it is away.
    ids = fill(pair, [40_000, 8_000, 4_000, 4_000, 0, 0])
    # Weir needs a sample of the backlog before the shares follow it.
    time.sleep(8)
    began = now_ms()
    # A window has at most one rebalance, since each leaves the moved partitions idle for a moment.
    for step, seconds in (
        (lambda: pair.start("c"), 6),
        (pair.weir.kill, 6),
        (lambda: pair.stop("a"), 11),
        (lambda: pair.start("a"), 6),
        (pair.start_weir, 6),
        (lambda: pair.stop("b"), 6),
    ):
        step()
        time.sleep(seconds)
    ended = now_ms()
    pair.apply("clear")
    pair.handled(ids)
    check_windows(pair, 100, began, ended)


@pytest.mark.platform
def test_every_window_holds_at_a_high_rate(pair):
    pair.apply("pause", queue="work")
    pair.apply("throttle", queue="work", rate=5_000)
    fill(pair, [25_000] * PARTITIONS)
    pair.apply("resume", queue="work")
    time.sleep(2)
    began = now_ms()
    time.sleep(20)
    ended = now_ms()
    pair.apply("clear")
    pair.committed()
    check_windows(pair, 5_000, began, ended)
