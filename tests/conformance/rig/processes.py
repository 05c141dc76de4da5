"""Runs the processes of a test: Weir, the drivers, a broker, and a relay to the broker.

A driver is a small service on one of Weir's clients. It reads commands on stdin, and prints events
on stdout, as docs/reference/conformance.md describes.
"""

import json
import os
import random
import socket
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress

import tomllib

from . import ROOT, TARGET, TIMEOUT, eventually, now_ms, stack_variable
from .kafka import matching

DRIVERS = ROOT / "tests/conformance/drivers"
_BROKER_LOGIN = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    'username="broker" password="test" user_broker="test";'
)
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def clients():
    """Returns the clients to test: those in WEIR_CLIENTS, or else all that have a driver."""
    known = sorted(file.stem for file in DRIVERS.glob("*.toml"))
    chosen = os.environ.get("WEIR_CLIENTS", "").lower().replace(",", " ").split()
    assert set(chosen) <= set(known), f"WEIR_CLIENTS: there are drivers for {', '.join(known)}"
    return chosen or known


def _settings(client):
    return tomllib.loads((DRIVERS / f"{client}.toml").read_text())


def is_library(client):
    """Returns whether a service calls the client, to hand over letters and to report metrics."""
    return _settings(client).get("library", True)


def _background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def shell(script, folder):
    """Runs commands from the docs at low priority, so that a build starves no other test."""
    quick = f"-XX:+UseSerialGC -XX:TieredStopAtLevel=1 {os.environ.get('MAVEN_OPTS', '')}"
    command, variables = ["nice", "-n5", "bash", "-ec", script], os.environ | {"MAVEN_OPTS": quick}
    ran = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


class Process:
    """A child process. Its stderr goes to `log`, and the JSON lines of its stdout are events. Each
    event gains `_at`, the time when it was read.
    """

    def __init__(self, command, variables, log):
        self.log = log
        inherited = {name: value for name, value in os.environ.items() if "WEIR_" not in name}
        with log.open("a") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self._child = subprocess.Popen(command, env=inherited | variables, text=True, **pipes)
        self.pid = self._child.pid
        self._events = []
        self._listener = _background(self._listen)

    def _listen(self):
        for line in self._child.stdout:
            if line.startswith('{"'):
                self._events.append(json.loads(line) | {"_at": now_ms()})

    def running(self):
        return self._child.poll() is None

    def events(self, event, **fields):
        return matching(self._events, {"event": event, **fields})

    def sequence(self, *events):
        """Returns the names of the events of these kinds, in the order in which they came."""
        return [one["event"] for one in list(self._events) if one.get("event") in events]

    def expect(self, what, check):
        def while_running():
            assert self.running(), f"it ended:\n{self.log.read_text()[-4_000:]}"
            return check()

        return eventually(what, while_running)

    def ask(self, answer, *commands):
        """Sends the commands, and returns the event named `answer` that each one causes."""
        before = len(self.events(answer))
        self._child.stdin.writelines(json.dumps(command) + "\n" for command in commands)
        self._child.stdin.flush()
        self.expect(answer, lambda: len(self.events(answer)) == before + len(commands))
        return self.events(answer)[before:]

    def stop(self):
        """Sends SIGTERM, and returns the exit code."""
        self._child.terminate()
        code = self._child.wait(TIMEOUT)
        self._listener.join()
        return code

    def kill(self):
        self._child.kill()
        self._child.wait()


def driver(client, profile, variables, log):
    # `profile` is Cargo's build directory, such as `debug`.
    words = _settings(client)["command"]
    places = {"root": ROOT, "python": sys.executable, "target": TARGET / profile}
    return Process([word.format(**places) for word in words], variables, log)


class Weir(Process):
    def __init__(self, profile, prefix, config, log):
        self._address = f"127.0.0.1:{free_port()}"
        variables = {name: stack_variable(name) for name in ("WEIR_BROKERS", "WEIR_REDIS_URL")}
        # The broker is shared, so Weir watches only the groups that its test names.
        variables["WEIR_DEFAULT_GROUPS"] = ""
        program = os.environ.get("WEIR_BIN", TARGET / profile / "weir")
        arguments = ["--prefix", prefix, "--listen", self._address, "--config", config]
        super().__init__([program, "run", *arguments], variables, log)

    def get(self, path):
        """Returns the body of a successful response, or else `None`."""
        with (
            suppress(OSError),
            _NO_PROXY.open(f"http://{self._address}{path}", timeout=5) as answer,
        ):
            return answer.read()
        return None


class _Broker(Process):
    """A private broker, with further `settings` and a further `listener`."""

    def __init__(self, folder, settings, listener=None):
        self.address, controller = (f"127.0.0.1:{free_port()}" for _ in range(2))
        listeners = f"PLAINTEXT://{self.address},CONTROLLER://{controller}"
        listeners += f",{listener}" if listener else ""
        own = {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": folder / "data",
            **settings,
        }
        common = (ROOT / "dev/kafka/server.properties").read_text()
        file = folder / "server.properties"
        file.write_text(common + "".join(f"\n{key}={value}" for key, value in own.items()))
        classpath = subprocess.check_output([ROOT / "dev/stack", "classpath"], text=True).strip()
        java = ["java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xmx512m", "-cp", classpath]
        java.append(f"-Dlog4j2.configurationFile={ROOT}/dev/kafka/log4j2.properties")
        storage = ["kafka.tools.StorageTool", "format", "--cluster-id", "d2Vpci1ndWFyZGVkLTAwMQ"]
        subprocess.run([*java, *storage, "--config", file], check=True, capture_output=True)
        super().__init__([*java, "kafka.Kafka", file], {}, folder / "kafka.log")

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(self.address.split(":")[1]))) == 0


class BrokerWithAcls(_Broker):
    """A private broker that enforces ACLs. It allows everything on a resource that has none."""

    def __init__(self, folder):
        settings = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            # The controller takes the broker's first requests before it has loaded any ACL.
            "super.users": "User:broker",
            "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.controller.plain.sasl.jaas.config": _BROKER_LOGIN,
            "sasl.mechanism.controller.protocol": "PLAIN",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        }
        super().__init__(folder, settings)


class CompressingBroker(_Broker):
    """A private broker that stores in LZ4 every topic that names no codec of its own."""

    def __init__(self, folder):
        super().__init__(folder, {"compression.type": "lz4"})


class BrokerWithOAuth(_Broker):
    """A private broker that takes unsigned JWTs at `oauth_address`, and ends a connection whose
    token has expired.
    """

    def __init__(self, folder):
        self.oauth_address = f"127.0.0.1:{free_port()}"
        protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,USERS:SASL_PLAINTEXT"
        module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
        login = f'{module} required unsecuredLoginStringClaim_sub="broker";'
        settings = {
            "listener.security.protocol.map": protocols,
            "listener.name.users.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.users.oauthbearer.sasl.jaas.config": login,
            "connections.max.reauth.ms": 60_000,
        }
        super().__init__(folder, settings, f"USERS://{self.oauth_address}")


def free_port():
    """Returns a free port below the ephemeral range, where no outgoing connection can take it."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.randrange(20_000, 32_000)))
            return probe.getsockname()[1]


class Relay:
    """An address that refuses connections until it is opened, and then leads to the broker."""

    def __init__(self, broker):
        host, port = broker.rsplit(":", 1)
        self._broker = (host, int(port))
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self.is_open = False

    def open(self):
        if not self.is_open:
            self.is_open = True
            self._socket.listen()
            _background(self._accept)

    def close(self):
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                _background(self._join, self._socket.accept()[0])

    def _join(self, near):
        with near, socket.create_connection(self._broker) as far:
            back = _background(_copy, far, near)
            _copy(near, far)
            back.join()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65_536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
