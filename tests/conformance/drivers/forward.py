"""The driver of `weir forward` for the conformance suite.

A driver is a small service that reads commands on stdin, and prints what happens on stdout.
docs/reference/conformance.md defines both, and the constants that the tests expect.

This process becomes `weir forward`, so that signals reach it. A child is the HTTP service that gets
the records, and ends with it.
"""

import base64
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka import Consumer

SERVICE = os.environ["DRIVER_SERVICE"]
printing = threading.Lock()
# `mended` says whether a poison record succeeds, and `db` is what the health page says.
state = {"mended": False, "db": "up"}


def emit(event: str, **fields: object) -> None:
    with printing:
        print(json.dumps({"event": event, **fields}), flush=True)


def handle(value: bytes) -> int:
    """Handles a record's value, and returns the status of the response."""
    if not value.startswith(b"\xff"):
        job = json.loads(value)
        emit("begin", id=job["id"])
        if job["sleepMs"]:
            time.sleep(job["sleepMs"] / 1_000)
        emit("end", id=job["id"])
    elif state["mended"]:
        emit("cured", value=base64.b64encode(value).decode())
    else:
        emit("poison")
        return 402
    return 200


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.answer(handle(self.rfile.read(int(self.headers["Content-Length"]))))

    def do_GET(self) -> None:
        self.answer(200 if state["db"] == "up" else 503)

    def answer(self, status: int) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


def take_commands() -> None:
    for command in map(json.loads, sys.stdin):
        state.update(command)
        # The suite asks for 0 metrics to learn that it has read all earlier events.
        emit("reported" if command["do"] == "metrics" else command["do"])


def print_outcomes() -> None:
    """Reads how the service's dead letters end, which `weir forward` does not tell a service."""
    topic = f"{os.environ['WEIR_PREFIX']}.outcomes"
    settings = {
        "bootstrap.servers": os.environ["WEIR_BROKERS"],
        "group.id": f"{topic}.{SERVICE}",
        "auto.offset.reset": "earliest",
        "topic.metadata.refresh.interval.ms": 1_000,
        "session.timeout.ms": 6_000,
        "heartbeat.interval.ms": 500,
        "log_level": 0,
    }
    consumer = Consumer(settings)
    consumer.subscribe([topic])
    while True:
        if (record := consumer.poll(1)) is not None and not record.error():
            outcome = json.loads(record.value())
            emit("outcome", id=outcome["id"], outcome=outcome["outcome"])


def become_forwarder(port: int) -> None:
    flags = f"""
        --service {SERVICE} --instance {os.environ["DRIVER_INSTANCE"]} --service-version 1.2.3
        --label team=payments --queue work --topic {os.environ["DRIVER_TOPIC"]}
        --to http://127.0.0.1:{port}/work --health-url /health --dependency db
        --dead-letter-after 1 --heartbeat-interval 1s
        --control-timeout {os.environ["DRIVER_CONTROL_TIMEOUT_MS"]}ms
        -X max.poll.interval.ms=6000 -X session.timeout.ms=6000
    """
    os.execv(sys.argv[1], [sys.argv[1], "forward", *flags.split()])


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    # Only the forwarder keeps the pipe's end for writing, so a read returns when it has ended.
    ended, alive = os.pipe()
    if os.fork():
        os.set_inheritable(alive, True)
        become_forwarder(server.server_port)
    os.close(alive)
    for work in (server.serve_forever, take_commands, print_outcomes):
        threading.Thread(target=work, daemon=True).start()
    emit("started")
    os.read(ended, 1)
    os._exit(0)


main()
