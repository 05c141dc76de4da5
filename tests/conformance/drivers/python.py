"""The Python client's driver for the conformance suite.

A driver is a small service that reads commands on stdin, and prints what happens on stdout.
docs/reference/conformance.md defines both, and the constants that the tests expect. With the
argument `asyncio`, its handlers are coroutines, and the client runs on its event loop.
"""

import asyncio
import base64
import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace

from confluent_kafka import Consumer

import weir

TOPIC = os.environ["DRIVER_TOPIC"]
IS_ASYNC = "asyncio" in sys.argv[1:]
printing = threading.Lock()
# This event is set while the queue's handler succeeds on a poison record, which is one whose value
# starts with the byte 0xFF. The command `mend` sets and clears it.
handles_poison = threading.Event()


def emit(event, **fields):
    with printing:
        print(json.dumps({"event": event, **fields}), flush=True)


def commands():
    emit("started")
    # Python cannot exit while a daemon thread is reading `sys.stdin` itself.
    with open(os.dup(0), encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def handle_poison(value):
    if not handles_poison.is_set():
        emit("poison")
        raise weir.Failure("it is poison", status=402)
    emit("cured", value=base64.b64encode(value).decode())


def sleeps(message):
    """Handles a record, and yields the seconds for which the caller is to sleep meanwhile."""
    if message.value().startswith(b"\xff"):
        handle_poison(message.value())
        return
    job = json.loads(message.value())
    emit("begin", id=job["id"])
    yield job["sleepMs"] / 1_000
    emit("end", id=job["id"])


def work(message):
    for seconds in sleeps(message):
        time.sleep(seconds)


async def work_async(message):
    for seconds in sleeps(message):
        await asyncio.sleep(seconds)


def as_coroutine(handler):
    async def handle(argument):
        await asyncio.sleep(0)
        handler(argument)

    return handle


def on_retry(retry):
    record = retry.letter.record
    value = base64.b64encode(record.value).decode() if record and record.value else None
    emit("retry", id=retry.id, attempt=retry.attempt, value=value)
    if retry.id.startswith("flaky") and retry.attempt == 1:
        raise weir.Failure("it failed again", status=503)


def on_outcome(outcome):
    emit("outcome", id=outcome.id, outcome=outcome.outcome, correlationId=outcome.correlation_id)


def hand_over(send, command):
    # Sends Weir a dead letter for a failed HTTP call or Kafka record. The verdict says what becomes
    # of it: "retry", "park" (kept for an operator) or "return" (not retried).
    id = command["id"]
    failure = weir.Failure("it failed", status=command.get("status"), sent=command.get("sent"))
    letter = weir.Letter(id, failure, correlation_id=f"c-{id}")
    if command["do"] == "call":
        headers = {"Authorization": "Bearer secret", "Accept": "text/plain"}
        letter = replace(
            letter,
            request=weir.Request(command.get("method", "POST"), "/pay", headers, "{}"),
            # `origin` says whether the target is internal or a third party's, and `auth` whether
            # the call carried the service's credentials or a user's.
            origin=command["origin"],
            auth=command["auth"],
            idempotency_key=command["idempotencyKey"],
        )
    else:
        content = {
            "value": base64.b64decode(command.get("value", "/wA=")),
            "headers": [("h", b"v")],
        }
        record = weir.Record(topic="elsewhere", partition=2, offset=7, **content)
        letter = replace(letter, record=record)
    try:
        emit("handed", id=id, verdict=send(letter))
    except (weir.Unconfirmed, weir.Invalid) as error:
        emit("handed", id=id, verdict="error", error=str(error))


def declare(work, on_retry, on_outcome):
    timing = {
        "max.poll.interval.ms": 6_000,
        "session.timeout.ms": 6_000,
        "heartbeat.interval.ms": 500,
    }
    return weir.Service(
        os.environ["DRIVER_SERVICE"],
        instance=os.environ["DRIVER_INSTANCE"],
        version="1.2.3",
        labels={"team": "payments"},
        heartbeat_interval=1,
        control_timeout=int(os.environ["DRIVER_CONTROL_TIMEOUT_MS"]) / 1_000,
        dependencies=["db"],
        queues=[weir.Queue("work", [TOPIC], work, dead_letter_after=1, kafka=timing)],
        on_retry=on_retry,
        on_outcome=on_outcome,
    )


def run_commands(client, send):
    client.set_dependency("db", "up")
    for command in commands():
        if command["do"] == "metrics":
            for _ in range(command["count"]):
                with client.timer(command["eventType"], correlation_id="c-9") as timer:
                    timer.step("first")
                    timer.step("second")
            emit("reported", dropped=client.dropped_metrics)
        elif command["do"] == "health":
            client.set_dependency("db", command["db"])
            client.set_ready(command["ready"])
            emit("health")
        elif command["do"] == "mend":
            handles_poison.set() if command["mended"] else handles_poison.clear()
            emit("mend")
        else:
            hand_over(send, command)


def serve():
    with weir.Client(declare(work, on_retry, on_outcome)) as client:
        run_commands(client, client.send)


async def serve_async():
    loop, main = asyncio.get_running_loop(), asyncio.current_task()

    def send(letter):
        return asyncio.run_coroutine_threadsafe(client.send_async(letter), loop).result()

    def read_stdin():
        run_commands(client, send)
        loop.call_soon_threadsafe(main.cancel)

    loop.add_signal_handler(signal.SIGTERM, main.cancel)
    service = declare(work_async, as_coroutine(on_retry), as_coroutine(on_outcome))
    async with weir.Client(service) as client:
        threading.Thread(target=read_stdin, daemon=True).start()
        await asyncio.Event().wait()


class Totals:
    """The work of the mode `bench`, which compares a consumer with and without Weir's client.

    It sums the `amount` of `wanted` records, and measures the time from the first to the last.
    """

    def __init__(self, wanted):
        self.wanted = wanted
        self.count = self.sum = 0
        self.done = threading.Event()

    def add(self, message):
        if not self.count:
            self.began, self.cpu = time.perf_counter(), time.process_time()
        self.sum += json.loads(message.value())["amount"]
        self.count += 1
        if self.count == self.wanted:
            seconds, cpu = time.perf_counter() - self.began, time.process_time() - self.cpu
            self.result = {"seconds": seconds, "cpuSeconds": cpu, "sum": self.sum}
            self.done.set()


def with_client(service, totals):
    async def add(message):
        totals.add(message)

    queue = weir.Queue("work", [TOPIC], add if IS_ASYNC else totals.add)
    with weir.Client(weir.Service(service, queues=[queue], heartbeat_interval=1)):
        totals.done.wait()


def without_client(service, totals):
    settings = {
        "bootstrap.servers": os.environ["WEIR_BROKERS"],
        "group.id": f"{service}.work",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "fetch.queue.backoff.ms": 10,
        "socket.nagle.disable": True,
    }
    with Consumer(settings) as consumer:
        consumer.subscribe([TOPIC])
        handle, committed = totals.add, time.monotonic()
        while not totals.done.is_set():
            for message in consumer.consume(500, 0.01):
                if message.error() is not None:
                    raise RuntimeError(message.error())
                handle(message)
            if time.monotonic() > committed + 1:
                consumer.commit(asynchronous=True)
                committed = time.monotonic()
        consumer.commit(offsets=consumer.position(consumer.assignment()), asynchronous=False)


def bench():
    for command in commands():
        totals = Totals(command["records"])
        (with_client if command["client"] else without_client)(command["service"], totals)
        emit("ran", **totals.result)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(threadName)s %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        if os.environ["DRIVER_MODE"] == "bench":
            bench()
        else:
            asyncio.run(serve_async()) if IS_ASYNC else serve()
