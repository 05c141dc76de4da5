"""Tests how the Python client validates its settings, and what it derives from them."""

import re

import pytest

from weir import Client, Invalid, Queue, Service
from weir._kafka import producer_config, queue_config
from weir._validation import backoff, capabilities, registration, validated


def ignore(_):
    pass


async def async_generator(_):
    yield


def generator(_):
    yield


class GeneratingCallable:
    def __call__(self, _):
        yield


def queue(**changes):
    return Queue(**{"name": "work", "topics": ["orders"], "handler": ignore} | changes)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"name": " "}, "service: the name is empty"),
        ({"name": "a\nb"}, "control character"),
        ({"instance": "é" * 128}, "instance: 256 bytes"),
        ({"prefix": "a/b"}, "prefix: 'a/b' is no topic name"),
        (
            {"heartbeat_interval": 5_000},
            "heartbeat_interval: 5000 is not a number from 0.1 to 3600",
        ),
        ({"heartbeat_interval": "5s"}, "heartbeat_interval: '5s'"),
        ({"dependencies": "db"}, "dependencies: expected a list; write ['db']"),
        ({"obey": True}, "obey: True is none of or-run"),
        ({"uncontrolled": ["audit"]}, "uncontrolled: expected dict"),
        ({"uncontrolled": {"audit": None}}, "uncontrolled: expected text"),
        ({"version": 1.4}, "version: expected text"),
        ({"labels": ["team=a"]}, "labels: expected a dict"),
        ({"labels": {"team": ["a"]}}, "labels: expected text"),
        ({"on_retry": generator}, "on_retry: it cannot be a generator"),
        ({"queues": [queue(topics="orders")]}, "queue 'work': topics: expected a list"),
        ({"queues": [queue(topics=[])]}, "it has no topic"),
        ({"queues": [queue(group="")]}, "group: '' is no group id"),
        ({"queues": [queue(consumers=1_001)]}, "consumers: 1001"),
        ({"queues": [queue(retry_backoff=(5, 1))]}, "retry_backoff: 1"),
        ({"queues": [queue(dead_letter_after=0)]}, "dead_letter_after: 0"),
        ({"queues": [queue(handler=async_generator)]}, "cannot be a generator"),
        ({"queues": [queue(handler=GeneratingCallable())]}, "cannot be a generator"),
        ({"queues": [queue(handler=generator)]}, "cannot be a generator"),
        ({"queues": [queue(), queue(name=" work")]}, "'work' is listed twice"),
        # `on_outcome` adds a queue of that name.
        ({"queues": [queue(name="outcomes")], "on_outcome": ignore}, "'outcomes' is listed twice"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(settings, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        Client(Service(**{"name": "orders"} | settings))


def test_a_property_that_librdkafka_refuses_fails_the_start():
    client = Client(Service("orders", queues=[queue(kafka={"fetch.min.bites": 1})]))
    with pytest.raises(Invalid, match=r"fetch\.min\.bites"):
        client.start()


def test_space_around_names_and_variables_is_dropped(monkeypatch):
    monkeypatch.setenv("WEIR_PREFIX", " staging\r\n")
    service = validated(Service(" orders ", queues=[queue(name="work ", topics=[" orders.new"])]))
    assert service.prefix == "staging"
    assert registration(service)["queues"] == [
        {"name": "work", "group": "orders.work", "topics": ["orders.new"], "consumers": 1}
    ]


@pytest.mark.parametrize("group", ["orders ", "g" * 300])
def test_a_group_id_is_taken_as_it_is(group):
    service = validated(Service("orders", queues=[queue(group=group)]))
    assert registration(service)["queues"][0]["group"] == group


@pytest.mark.parametrize(
    ("pod_ip", "url", "health"),
    [
        ("127.0.0.2", "http://127.0.0.2:80", "/up"),
        ("::1", "http://[::1]:80", "/up"),
        ("", None, None),
    ],
)
def test_the_url_comes_from_the_pod(monkeypatch, pod_ip, url, health):
    monkeypatch.setenv("POD_IP", pod_ip)
    event = registration(validated(Service("orders", port=80, health_path="/up")))
    assert (event["url"], event["healthUrl"]) == (url, health)


def test_properties_reach_every_client_but_undo_no_guarantee_and_are_not_shown():
    given = {"sasl.password": "hush", "enable.auto.commit": True, "group.instance.id": "pod"}
    own = {"isolation.level": "read_uncommitted", "session.timeout.ms": 30_000}
    service = validated(Service("orders", kafka=given, queues=[queue(kafka=own)]))
    # The 2 tells this consumer from the queue's others.
    config = queue_config(service, service.queues[0], 2)
    assert config["sasl.password"] == producer_config(service, {})["sasl.password"] == "hush"
    assert (config["enable.auto.commit"], config["isolation.level"]) == (False, "read_committed")
    assert (config["session.timeout.ms"], config["group.instance.id"]) == (30_000, "pod-2")
    assert "hush" not in repr(service)


@pytest.mark.parametrize(
    ("settings", "offered"),
    [
        # The client reads Weir's commands to retry letters from the default topic (`retry-topic`),
        # and obeys the count for instances that a control record does not name (`unlisted-share`).
        ({}, ["retry-topic", "replay", "unlisted-share"]),
        # Only a service whose consumers the client runs can be throttled.
        ({"queues": [queue()]}, ["retry-topic", "replay", "unlisted-share", "throttle"]),
        ({"queues": [queue()], "obey": "never"}, []),
        # This names another topic for those commands.
        ({"control_topic": "own"}, ["unlisted-share"]),
        # This client ignores pauses and scaling, and reads retries only if it has a use for them.
        ({"obey": "never"}, []),
        ({"obey": "never", "on_retry": ignore}, ["retry-topic", "replay"]),
    ],
)
def test_the_client_announces_only_the_capabilities_that_it_has(settings, offered):
    assert capabilities(Service("orders", **settings), retries_forbidden=False) == offered


def test_the_backoff_doubles_up_to_its_maximum():
    assert [backoff(queue(retry_backoff=(1, 5)), n) for n in (1, 2, 3, 4, 10**6)] == [1, 2, 4, 5, 5]
