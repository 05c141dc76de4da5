"""Tests dead letters: the failed calls and records that a client hands to Weir.

A letter's verdict says whether it is retried, parked for an operator, or returned to its caller.
Its outcome says how it ended. The fixture `pair` runs Weir and two instances, `a` and `b`, of a
service built on the client under test.

`ask("handed", ...)` has an instance hand letters over, and returns its answers. `call` describes a
failed HTTP call. `cases` reads a table in tests/cases, and `times` counts the instances' events
of one name by id.
"""

import pytest

from rig import cases, eventually
from rig.testbed import call

pytestmark = pytest.mark.library


def test_each_attempt_is_run_by_the_one_instance_that_weir_names(pair):
    pair.open_retry_topic()
    # Retry commands belong on the service's own topic, and not on the shared control topic.
    shared = pair.kafka.tail(pair.control_topic, from_now=True)
    commands = pair.kafka.tail(pair.retry_topic, from_now=True)
    # The test service fails the first attempt at a "flaky" id, with status 503.
    ids = {f"{kind}-{number}" for kind in ("flaky", "steady") for number in range(4)}
    pair.instances["a"].ask("handed", *map(call, sorted(ids)))
    eventually("every outcome", lambda: pair.times("outcome", ids).keys() == ids)

    eventually("every command", lambda: all(commands.all(id=id) for id in ids))
    eventually("the second ones", lambda: len(commands.all(attempt=2)) >= 4)
    pair.wait_for_heartbeats(1)
    run = [
        (retry["id"], retry["attempt"], name)
        for name, instance in pair.instances.items()
        for retry in instance.events("retry")
        if retry["id"] in ids
    ]
    asked = [(c["id"], c["attempt"], c["instance"]) for id in ids for c in commands.all(id=id)]
    assert sorted(run) == sorted(asked)
    assert pair.times("retry", ids) == {id: 2 if "flaky" in id else 1 for id in ids}
    assert {name for _, _, name in run} == {"a", "b"}
    for id in ids:
        outcome = pair.events("outcome", id=id)[0]
        assert (outcome["outcome"], outcome["correlationId"]) == ("succeeded", f"c-{id}")
    failed = pair.tail("results").first(id="flaky-0", attempt=1)
    assert (failed["ok"], failed["status"]) == (False, 503)
    assert not shared.all(command="retry")


def test_the_verdict_is_that_of_the_table_and_of_weir(pair):
    rows = {f"row-{number}": row for number, row in enumerate(cases("http-status"))}
    calls = [
        call(id, int(row["status"]) if row["status"] else None, row["origin"], row["auth"])
        for id, row in rows.items()
    ]
    # A POST with no response and no idempotency key may have gone through, so it is parked.
    expected = {id: row["verdict"] for id, row in rows.items()} | {"keyless": "park"}
    answers = pair.instances["b"].ask("handed", *calls, call("keyless", None, key=None))
    assert {answer["id"]: answer["verdict"] for answer in answers} == expected

    eventually("every outcome", lambda: pair.times("outcome", expected).keys() == expected.keys())
    verdicts = {"succeeded": "retry", "returned": "return", "parked": "park"}
    ended = {id: verdicts[pair.events("outcome", id=id)[0]["outcome"]] for id in expected}
    assert ended == expected


def test_a_call_in_doubt_and_a_record_with_no_caller_are_parked(pair):
    # "holds" is an HTTP method, "record" or "payload". "key" says whether there is an idempotency
    # key, and "sent" is set only for a call that was never sent.
    def command(id, row):
        status = int(row["status"]) if row["status"] else None
        if row["holds"] == "record":
            return {"do": "record", "id": id, "status": status}
        key, sent = "k-1" if row["key"] == "yes" else None, False if row["sent"] else None
        return call(id, status, row["origin"], key=key, method=row["holds"], sent=sent)

    # The test service cannot hand over a bare payload, or a record of external origin.
    rows = {
        f"case-{number}": row
        for number, row in enumerate(cases("verdicts"))
        if row["holds"] != "payload" and (row["holds"], row["origin"]) != ("record", "external")
    }
    answers = pair.instances["a"].ask("handed", *(command(id, row) for id, row in rows.items()))
    expected = {id: row["verdict"] for id, row in rows.items()}
    assert {answer["id"]: answer["verdict"] for answer in answers} == expected

    eventually("every outcome", lambda: pair.times("outcome", rows).keys() == rows.keys())
    outcomes = {"retry": "succeeded", "return": "returned", "park": "parked"}
    for id, verdict in expected.items():
        assert pair.events("outcome", id=id)[0]["outcome"] == outcomes[verdict], rows[id]
        returned = pair.tail("dead-letters").first(id=id).get("returned", False)
        assert returned == (verdict == "return"), rows[id]


def test_a_call_leaves_the_process_without_its_credentials(pair):
    # The test service makes up this request, with the header "Authorization: Bearer secret".
    pair.instances["a"].ask("handed", call("refused", 402))
    letter = pair.tail("dead-letters").first(id="refused")
    sent = {"method": "POST", "url": "/pay", "headers": {"Accept": "text/plain"}, "body": "{}"}
    assert letter["request"].items() >= sent.items()
    assert "secret" not in str(letter)
    # `_key` is the key of the letter's Kafka record.
    assert letter["_key"] == pair.service
    assert (letter["status"], letter["idempotencyKey"], letter["returned"]) == (402, "k-1", True)


def test_a_record_is_handed_over_byte_for_byte(pair):
    # The test service makes up the record. Its value, 0xFF 0x00, is not UTF-8.
    assert pair.instances["a"].ask("handed", {"do": "record", "id": "rec"})[0]["verdict"] == "retry"
    record = pair.tail("dead-letters").first(id="rec")["record"]
    assert (record["topic"], record["partition"], record["offset"]) == ("elsewhere", 2, 7)
    assert (record.get("key"), record["value"]) == (None, "/wA=")
    assert record["headers"] == [{"key": "h", "value": "dg=="}]
    assert eventually("its outcome", lambda: pair.events("outcome", id="rec", outcome="succeeded"))
