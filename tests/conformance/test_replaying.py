"""Tests that a replayed Kafka record reaches the consumer that failed, and no other group.

The fixture `pair` runs Weir and two instances, `a` and `b`, of a service built on the client under
test. Its handler prints `begin` and `end` for each record. `pair.command` sends an override, which
is a manual command, and returns Weir's answer.
"""

import json

from rig import eventually
from rig.testbed import to_base64


def test_a_replay_reaches_the_handler_one_record_at_a_time_and_not_the_topic(pair):
    other_group = pair.kafka.tail(pair.topic, from_now=True)
    fed = pair.feed(4)
    pair.handled(fed)
    # These are the letters that skipping those records would have left.
    for id in fed:
        value = to_base64(json.dumps({"id": id, "sleepMs": 100}).encode())
        record = {"topic": pair.topic, "group": pair.group, "value": value}
        letter = {"id": id, "service": pair.service, "record": record, "returned": True}
        pair.kafka.send(f"{pair.prefix}.dead-letters", letter | {"exception": "weir.Skipped"})
    for id in fed:
        pair.tail("outcomes").first(id=id, outcome="parked")

    dry_run = pair.command("replay", letters=[*fed], dryRun=True)
    assert (dry_run["signals"]["toConsumer"], dry_run["signals"]["toTopic"]) == (4, 0)
    seen = {one: len(one.sequence("begin", "end")) for one in pair.instances.values()}
    pair.command("replay", letters=[*fed], selection=dry_run["selection"])
    with pair.load() as load:
        for id in fed:
            pair.tail("outcomes").first(id=id, outcome="succeeded")
    pair.handled(load)
    eventually("the replays", lambda: pair.times("end", fed) == dict.fromkeys(fed, 2))

    eventually("the other group", lambda: all(other_group.all(id=id) for id in load))
    assert [len(other_group.all(id=id)) for id in fed] == [1] * 4
    # Each instance has one consumer, so no record may begin before the last one has ended.
    for instance, start in seen.items():
        steps = instance.sequence("begin", "end")[start:]
        assert steps == ["begin", "end"] * (len(steps) // 2)
