"""Dead letters, from the verdict to the outcome."""

import csv

from rig import ROOT, eventually
from rig.site import call


def test_each_attempt_is_run_by_the_one_instance_that_weir_names(pair):
    commands = pair.kafka.tail(f"{pair.prefix}.control", partition=1)
    ids = {f"{kind}-{number}" for kind in ("flaky", "steady") for number in range(4)}
    pair.instances["a"].ask("handed", *map(call, sorted(ids)))
    eventually("every outcome", lambda: pair.times("outcome", ids).keys() == ids)

    eventually("every command", lambda: all(commands.all(id=id) for id in ids))
    eventually("the second ones", lambda: len(commands.all(attempt=2)) >= 4)
    pair.let_beat(1)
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


def test_the_verdict_is_that_of_the_table_and_of_weir(pair):
    with (ROOT / "tests/cases/http-status.csv").open() as table:
        rows = {f"row-{number}": row for number, row in enumerate(csv.DictReader(table))}
    calls = [
        call(id, int(row["status"]) if row["status"] else None, row["origin"], row["auth"])
        for id, row in rows.items()
    ]
    expected = {id: row["verdict"] for id, row in rows.items()} | {"keyless": "park"}
    answers = pair.instances["b"].ask("handed", *calls, call("keyless", None, key=None))
    assert {answer["id"]: answer["verdict"] for answer in answers} == expected

    eventually("every outcome", lambda: pair.times("outcome", expected).keys() == expected.keys())
    verdicts = {"succeeded": "retry", "returned": "return", "parked": "park"}
    ended = {id: verdicts[pair.events("outcome", id=id)[0]["outcome"]] for id in expected}
    assert ended == expected


def test_a_call_leaves_the_process_without_its_credentials(pair):
    pair.instances["a"].ask("handed", call("refused", 402))
    letter = pair.tail("dead-letters").first(id="refused")
    sent = {"method": "POST", "url": "/pay", "headers": {"Accept": "text/plain"}, "body": "{}"}
    assert letter["request"].items() >= sent.items()
    assert "secret" not in str(letter)
    assert letter["_key"] == pair.service
    assert (letter["status"], letter["idempotencyKey"], letter["returned"]) == (402, "k-1", True)


def test_a_record_is_handed_over_byte_for_byte(pair):
    assert pair.instances["a"].ask("handed", {"do": "record", "id": "rec"})[0]["verdict"] == "retry"
    record = pair.tail("dead-letters").first(id="rec")["record"]
    assert (record["topic"], record["partition"], record["offset"]) == ("elsewhere", 2, 7)
    assert (record.get("key"), record["value"]) == (None, "/wA=")
    assert record["headers"] == [{"key": "h", "value": "dg=="}]
    assert eventually("its outcome", lambda: pair.events("outcome", id="rec", outcome="succeeded"))
