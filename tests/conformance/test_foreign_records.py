"""Tests records that a later Weir, another service or a typo may put on the control topic.

That topic carries Weir's commands to services, each with a sequence number, its generation. The
fixture `pair` runs Weir and two instances, `a` and `b`, of a service built on the client under
test. Each runs one consumer of the queue `work`, and `queue(beat)` is its entry in a heartbeat.

`pair.feed` produces records for that queue, and `pair.handled` waits until they are handled. An
instance prints the event `begin` when it starts on one. `writer.apply` writes a control record,
and returns each instance's entry for `work` once it has obeyed.
"""

import json

import pytest

from rig import eventually, now_ms
from rig.testbed import queue

GARBLED = [
    b"resume",
    b"",
    b"\xff\xfe\x00",
    b"null",
    b"[]",
    b"{}",
    b'{"command":"resume","paused":fal',
    b"[" * 100_000,
]


class ControlWriter:
    """Writes control records beside Weir, with generations that Weir has not reached."""

    def __init__(self, testbed):
        self.testbed = testbed
        self.topic = f"{testbed.prefix}.control"
        self.where = {"key": testbed.service, "partition": 0}
        self.generation = testbed.command("pause")["generation"] + 1_000
        testbed.apply("resume")

    def state(self, **fields):
        self.generation += 1
        own = {"service": self.testbed.service, "generation": self.generation, "issuedAt": now_ms()}
        return {"command": "resume", "paused": False, "queues": {}, **own, **fields}

    def write(self, *values, **where):
        self.testbed.kafka.send(self.topic, *values, **self.where | where)

    def apply(self, **fields):
        self.write(self.state(**fields))
        return list(self.testbed.obeyed(self.generation).values())


@pytest.fixture
def writer(pair):
    writer = ControlWriter(pair)
    # After the test, a tombstone clears the forged generation, and Weir writes a record of its own.
    yield writer
    writer.write(None)
    for name in pair.instances:
        pair.beat(name, lambda beat: not beat.get("generation"))
    pair.apply("pause")


def test_the_state_binds_whatever_the_command_and_the_other_fields(pair, writer):
    later = {"paused": True, "source": "oracle", "throttle": {"rate": 5}}
    queues = {"work": later, "unheard-of": {"paused": False, "instances": {"a": 3}}}
    reports = writer.apply(command="hibernate", colour=["teal"], queues=queues)
    assert [(report["paused"], report["consumers"]) for report in reports] == [(True, 1)] * 2

    reports = writer.apply(command="pause", queues={"other": {"paused": True}})
    assert not any(report["paused"] for report in reports)
    pair.handled(pair.feed())


def test_garbled_aborted_and_foreign_records_lift_no_pause(pair, writer):
    writer.apply(paused=True)
    paused_at, waiting = writer.generation, pair.feed()

    writer.write(*GARBLED, writer.state(paused="perhaps"), writer.state(queues={"work": 7}))
    other = f"{pair.service}2"
    writer.write(writer.state(service=other), None, key=other)
    with pair.kafka.aborted(writer.topic, writer.state(), **writer.where):
        pair.wait_for_heartbeats(1)
    pair.wait_for_heartbeats(2)
    assert not pair.times("begin", waiting)
    assert [pair.beats(name)[-1]["generation"] for name in "ab"] == [paused_at] * 2

    writer.apply()
    pair.handled(waiting)


def test_a_tombstone_ends_a_pause_and_a_share(pair, writer):
    scaled = {"work": {"paused": False, "consumers": 2, "instances": {"a": 2}}}
    writer.apply(paused=True, queues=scaled)
    assert [queue(pair.beats(name)[-1])["consumers"] for name in "ab"] == [2, 1]

    writer.write(None)
    pair.beat("a", lambda beat: (queue(beat)["paused"], queue(beat)["consumers"]) == (False, 1))
    pair.handled(pair.feed())


def test_an_instance_that_is_not_listed_runs_the_share_of_such_instances(pair, writer):
    def counts(**work):
        writer.apply(queues={"work": {"paused": False, **work}})
        return [queue(pair.beats(name)[-1])["consumers"] for name in "ab"]

    assert counts(consumers=3, instances={"a": 1, "gone": 2}, unlisted=2) == [1, 2]
    # Without `unlisted`, a total of 0 binds every instance, and another total only those listed.
    assert counts(consumers=0, instances={"a": 0}) == [0, 0]
    assert counts(consumers=2, instances={"a": 2}) == [2, 1]


@pytest.mark.library
def test_only_a_new_and_timely_retry_command_for_this_instance_is_run(pair):
    def write(id, value=None, topic=pair.retry_topic, partition=0, **changes):
        letter = {"id": id, "service": pair.service, "payload": {}, "colour": "teal"}
        command = {"command": "retry", "service": pair.service, "instance": "a", "id": id}
        command |= {"attempt": 1, "deadline": now_ms() + 60_000, "letter": letter, **changes}
        where = {"key": f"{pair.service}/retry/{id}", "partition": partition}
        pair.kafka.send(topic, value or json.dumps(command).encode(), **where)

    pair.open_retry_topic()
    # A client must ignore a retry command on the shared control topic. To run it, the client would
    # have to fetch the payloads of every service. Earlier versions of Weir used its partition 1.
    write("odd-shared", topic=pair.control_topic, partition=1)
    for value in filter(None, GARBLED):
        write("odd-garbled", value)
    pair.kafka.send(pair.retry_topic, None, key=f"{pair.service}/retry/x")
    write("odd-command", command="cancel")
    write("odd-instance", instance="c")
    write("odd-late", deadline=now_ms() - 1_000)
    write("odd-twice")
    write("odd-twice")
    write("odd-last", priority="high")

    eventually("the last", lambda: pair.events("retry", id="odd-last"))
    assert pair.tail("results").first(id="odd-twice")["ok"]
    pair.wait_for_heartbeats(1)
    run = [one["id"] for one in pair.events("retry") if one["id"].startswith("odd")]
    assert sorted(run) == ["odd-last", "odd-twice"]
