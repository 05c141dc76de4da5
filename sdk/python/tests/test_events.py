"""Tests, without Kafka, the dead letters, control records and metrics of the Python client.

`cases(NAME)` reads `tests/cases/NAME.csv`, a table of cases that all clients share. A letter's
verdict says whether it is retried, returned to the caller, or parked for an operator. A control
record pauses and scales queues, and a share is one instance's number of consumers in it.
"""

import json
import re
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka import Message

from rig import ROOT, cases
from weir import Failure, Invalid, Letter, Metric, Record, Request, Timer
from weir._control import read_control
from weir._failure import failure_of, write_failure
from weir._metrics import write_metric
from weir._retry import RawRetry, SeenAttempts
from weir._topics import service_control_topic
from weir._wire import read_letter, record_id, write_letter


def as_sent(letter, secret=()):
    """Returns the JSON that the client would send. `secret` names further headers to strip."""
    return json.loads(write_letter(letter, "accounts", secret))


def test_each_http_status_gets_the_verdict_of_the_shared_table():
    # `origin` says whether the target is internal or a third party's, and `auth` whether the call
    # carried the service's credentials or a user's.
    for row in cases("http-status"):
        failure = Failure("no", status=int(row["status"]) if row["status"] else None)
        call = Request("GET", "/")
        letter = Letter("l", failure, request=call, origin=row["origin"], auth=row["auth"])
        assert letter.verdict() == row["verdict"], row
        assert as_sent(letter).get("returned", False) == (row["verdict"] == "return"), row


def test_a_call_in_doubt_and_a_record_with_no_caller_are_parked():
    # A call is in doubt if it may have had its effect; `sent=False` rules that out. The column
    # `holds` is `record`, `payload`, or the method of a call.
    for row in cases("verdicts"):
        status = int(row["status"]) if row["status"] else None
        failure = Failure("no", status=status, sent=False if row["sent"] == "false" else None)
        contents = {"record": {"record": Record()}, "payload": {"payload": 1}}
        content = contents.get(row["holds"], {"request": Request(row["holds"], "/")})
        key = "k" if row["key"] == "yes" else None
        letter = Letter("l", failure, origin=row["origin"], idempotency_key=key, **content)
        assert letter.verdict() == row["verdict"], row
        assert as_sent(letter).get("returned", False) == (row["verdict"] == "return"), row


def test_every_service_name_gives_the_control_topic_that_weir_writes_to():
    for row in cases("control-topics"):
        assert service_control_topic(row["prefix"], row["service"]) == row["topic"]


@pytest.mark.parametrize(
    ("queue", "share"),
    [
        ({"consumers": 5, "instances": {"a": 0, "b": 5}, "unlisted": 5}, 0),
        ({"consumers": 5, "instances": {"b": 3, "c": 2}, "unlisted": 3}, 3),
        ({"consumers": 0, "unlisted": 0}, 0),
        ({"consumers": 0, "instances": {"b": 0}}, 0),
        ({"consumers": 5, "instances": {"b": 5}}, None),
        # The client runs at most 1,000 consumers of a queue.
        ({"unlisted": 5_000}, 1_000),
    ],
)
def test_an_instance_runs_its_share_or_else_that_of_unlisted_instances(queue, share):
    record = {"generation": 1, "paused": False, "queues": {"work": queue}}
    assert read_control(json.dumps(record).encode()).share("work", "a") == share


@pytest.mark.parametrize(
    ("method", "headers", "key", "sent", "verdict"),
    [
        (" post", {}, None, None, "park"),
        ("PATCH", {"Idempotency-Key": " "}, "", None, "park"),
        ("POST", {"idempotency-key": "k"}, None, None, "retry"),
        ("POST", {}, "k", None, "retry"),
        ("POST", {}, None, False, "retry"),
        ("PUT", {}, None, None, "retry"),
    ],
)
def test_a_call_that_may_have_had_its_effect_is_parked(method, headers, key, sent, verdict):
    # A status of 0 means that no response came.
    call, failure = Request(method, "/", headers), Failure("silence", status=0, sent=sent)
    assert Letter("l", failure, request=call, idempotency_key=key).verdict() == verdict


def test_credentials_are_neither_sent_nor_shown():
    headers = {"AUTHORIZATION": "hush", " cookie": "hush", "X-Key": "hush", "Accept": "*/*"}
    call = Request("get", "http://me:hush@hush@127.0.0.1/a?to=x@y", headers)
    letter = Letter("l", Failure("no"), request=call)
    assert as_sent(letter, ["x-key"])["request"] == {
        "method": "GET",
        "url": "http://127.0.0.1/a?to=x@y",
        "headers": {"Accept": "*/*"},
    }
    assert "hush" not in repr(letter)


@pytest.mark.parametrize(
    "content",
    [
        {"request": Request("PUT", "/é", {"A": "b"}, b"\xff")},
        {"request": Request("PUT", "/", {}, "")},
        {"record": Record(topic="t", key=b"", headers=[("h", None), ("h", b"\0")])},
        {"payload": {"cents": 10**30, "note": None}},
        {"payload": 0},
    ],
)
def test_content_comes_back_as_it_was(content):
    back = read_letter(as_sent(Letter("l", Failure("no", status=503, retry_after=2), **content)))
    assert {field: getattr(back, field) for field in content} == content
    assert (back.failure.status, back.failure.retry_after) == (503, 2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "exactly one of"),
        ({"payload": 1, "record": Record()}, "exactly one of"),
        ({"payload": float("nan")}, "cannot be written as JSON"),
        ({"payload": Decimal(1)}, "Decimal"),
        ({"payload": "\ud800"}, "surrogates"),
        ({"payload": "x" * 2**22}, "the limit is 4194304"),
        ({"payload": 1, "origin": "theirs"}, "origin: 'theirs'"),
        ({"payload": 1, "correlation_id": "c" * 256}, "correlation_id: 256 bytes"),
        ({"request": Request("GET /", "/")}, "no HTTP method"),
        ({"request": Request("GET", "/", body={"a": 1})}, "body: expected bytes, not dict"),
        ({"record": Record(topic="a b")}, "record.topic"),
    ],
)
def test_a_letter_that_weir_would_reject_is_not_sent(fields, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        as_sent(Letter("l", Failure("no"), **fields))


def test_any_exception_becomes_a_failure():
    class Unprintable(Exception):
        def __str__(self):
            raise ValueError

    wrapped, circular = KeyError("outer"), KeyError("self")
    wrapped.__cause__, circular.__cause__ = Failure("inner", status=402), circular
    assert failure_of(wrapped).status == 402
    assert failure_of(circular).exception == "builtins.KeyError"
    assert failure_of(Unprintable()).error == "Unprintable"
    # An error is cut to 2,000 bytes of UTF-8.
    assert write_failure(Failure("\ud800" + "é" * 2_000))["error"] == "?" + "é" * 999


def test_the_id_of_a_record_is_the_example_of_the_protocol():
    place = {"topic": "orders.new", "partition": 2, "offset": 7, "timestamp": (1, 1798215600123)}
    id = record_id(Message(key=b"k", value=b"v", **place), "orders")
    assert f"`{id}`" in (ROOT / "docs/reference/protocol.md").read_text()


def test_attempts_are_remembered_for_a_time_and_up_to_a_number():
    # A retry command is remembered for 60 s after its deadline or its last repeat, whichever is
    # later. At most 10,000 are remembered.
    seen, command = SeenAttempts(), RawRetry("l", 1, deadline=130, letter=None)
    assert [seen.is_new(command, now) for now in (100, 150, 300)] == [True, False, True]
    assert all(seen.is_new(RawRetry("l", n, 330, None), 300) for n in range(2, 10_002))
    assert seen.is_new(command, 300)


def test_a_metric_is_written_in_milliseconds():
    # Names are trimmed, so these two steps add up.
    steps = {"db": 0.05, "db ": 0.025}
    metric = Metric("Order.Ackn", duration=0.25, steps=steps, timestamp=1.7e9, owner_id=UUID(int=1))
    assert json.loads(write_metric(metric)) == {
        "eventType": "Order.Ackn",
        "timestamp": 1_700_000_000_000,
        "duration": 250,
        "metrics": {"db": 75},
        "ownerId": "00000000-0000-0000-0000-000000000001",
    }


def test_a_timer_reports_once_and_not_if_its_block_raises():
    reported = []
    with Timer(Metric("done"), reported.append) as timer:
        timer.add_step("db", 1)
        timer.add_step("db", 2)
        timer.finish()
    with pytest.raises(KeyError), Timer(Metric("failed"), reported.append):
        raise KeyError
    assert [(metric.event_type, metric.steps) for metric in reported] == [("done", {"db": 3})]


def test_an_error_loses_the_login_of_a_url_that_it_quotes():
    assert Failure("GET https://me:secret@gw/pay?to=a@b").error == "GET https://gw/pay?to=a@b"
