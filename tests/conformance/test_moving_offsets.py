"""Tests that a skip and a seek work on a running service under load, also if Weir is killed.

The fixture `pair` runs Weir and two instances of a service built on the client under test. `feed`
produces records and returns their ids, and `handled` waits for them and counts how often each was
handled. Weir stores the step that a skip or a seek is at on its state topic, which tells a test
when to kill it.
"""

import os
import signal
import time

import pytest

from rig import TIMEOUT, eventually, now_ms, unique
from rig.testbed import to_base64

# The handler fails on a value that starts with 0xFF, and no client hands over one of this size. So
# it blocks its partition.
POISON = b"\xff" * 3_200_000
# At `moved` Kafka has the new offsets, and Weir has yet to store that.
STEPS = ["checking", "stopping", "keeping", "moving", "moved"]
# Weir passes some steps in milliseconds, so it can take several tries to catch it there.
MAX_TRIES = 30


def carry_out(pair, override, target, kill_at):
    """Sends a skip or a seek that moves partition 0 to `target`, and waits for its last decision.

    Returns that decision, and whether Weir was killed at the step `kill_at`, if one is given.
    """

    def ends():
        decisions = pair.tail("decisions").all(overrideId=id)
        return [one for one in decisions if one["command"] in ("applied", "refused")]

    def stored_step():
        moves = [one["data"] for one in state.all() if one["_key"].startswith('{"move"')]
        step = moves[-1]["step"] if moves else None
        if step == "moving" and kill_at == "moved":
            return "moved" if pair.kafka.commits(pair.group)[0] == target else step
        return step

    id, was_killed = unique("move"), False
    state = pair.kafka.tail(f"{pair.prefix}.state", partition=0, from_now=True)
    pair.kafka.send(f"{pair.prefix}.overrides", override | {"group": pair.group, "id": id})
    if kill_at:
        deadline = time.monotonic() + TIMEOUT
        while stored_step() not in STEPS[STEPS.index(kill_at) :] and not ends():
            assert time.monotonic() < deadline, f"waited {TIMEOUT} s for the step {kill_at}"
            time.sleep(0.0005)
        os.kill(pair.weir.pid, signal.SIGSTOP)
        # A transaction that was already on its way may still be committed.
        time.sleep(0.6)
        if was_killed := stored_step() == kill_at and not ends():
            pair.weir.kill()
            pair.start_weir()
        else:
            os.kill(pair.weir.pid, signal.SIGCONT)
    return eventually("its end", ends)[0], was_killed


def skip(pair, kill_at=None):
    pair.handled(pair.feed())
    pair.committed()
    pair.set_handles_poison(False)
    failures, offset = len(pair.events("poison")), pair.poison(POISON)
    override = {"command": "skip", "topic": pair.topic, "partition": 0, "offset": offset}
    try:
        with pair.load() as ids:
            eventually("a failure", lambda: len(pair.events("poison")) > failures)
            done, was_killed = carry_out(pair, override, offset + 1, kill_at)
        assert done["command"] == "applied", done
        # No record is lost. Some may repeat, since a slow machine can take longer than the poll
        # interval to find that the poison is too large for a letter.
        pair.handled(ids)
    finally:
        pair.set_handles_poison(True)
    assert [(one["from"], one["to"]) for one in done["offsets"]] == [(offset, offset + 1)]
    record = pair.tail("dead-letters").first(id=done["letter"], queue="work")["record"]
    is_whole = record["value"] == to_base64(POISON)
    assert is_whole
    assert (record["group"], record["offset"]) == (pair.group, offset)

    assert carry_out(pair, override, None, None)[0]["command"] == "refused"
    outcomes = eventually("its outcome", lambda: pair.events("outcome", id=done["letter"]))
    assert {one["outcome"] for one in outcomes} == {"parked"}
    return was_killed


def seek(pair, kill_at=None):
    before = pair.feed()
    pair.handled(before)
    since, target = now_ms() + 1, pair.kafka.ends(pair.topic)[0]
    eventually("a later time", lambda: now_ms() > since)
    again = pair.feed()
    pair.handled(again)
    with pair.load() as ids:
        done, was_killed = carry_out(pair, {"command": "seek", "to": since}, target, kill_at)
    assert done["command"] == "applied", done
    pair.handled(ids)
    # Each partition is consumed in order, so this is behind all that is repeated.
    pair.handled(pair.feed())
    assert set(pair.times("end", before).values()) == {1}
    assert set(pair.times("end", again).values()) == {2}
    repeats = sum(pair.times("end", again | ids).values()) - len(again | ids)
    assert repeats == sum(one["repeated"] for one in done["offsets"])
    return was_killed


def test_a_skip_parks_a_record_that_always_fails_although_weir_is_killed(pair):
    assert any(skip(pair, kill_at="stopping") for _ in range(MAX_TRIES))


def test_a_seek_under_load_repeats_exactly_the_records_since_its_time(pair):
    seek(pair)


@pytest.mark.platform
@pytest.mark.parametrize(
    ("move", "step"),
    [(move, step) for move in (skip, seek) for step in STEPS if (move, step) != (seek, "keeping")],
)
def test_weir_may_be_killed_at_any_step(pair, move, step):
    assert any(move(pair, kill_at=step) for _ in range(MAX_TRIES)), "Weir was never caught there"
