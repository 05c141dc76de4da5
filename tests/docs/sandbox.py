"""A shell that runs the commands of a manual page on the tests' Kafka and Redis, in isolation."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pages import ROOT
from rig import TARGET, eventually, stack_variable, unique
from rig.kafka import Kafka
from rig.processes import free_port

TIMEOUT_SECONDS = 90
# The secrets that the pages' config samples read from the environment.
SECRETS = {"GATEWAY_AUTHORIZATION": "Bearer example", "ARC_NORTH_SECRET": "whsec_ZXhhbXBsZQ"}


class _AlwaysOk(BaseHTTPRequestHandler):
    """Stands in for the health URLs, retry targets and alarm receivers of the pages."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_GET


class Sandbox(ExitStack):
    """The shell and the folder of one page. Closing it ends every process that the page started."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._steps = 0
        self._prefix = unique("manual")
        self._weir_address = f"127.0.0.1:{free_port()}"
        self._replacements = self._plan_replacements(self._start_web_server())
        self._install_programs()
        self._shell = self._start_shell()

    def localize(self, text):
        """Returns a sample with this sandbox's addresses and names in place of the manual's."""
        for pattern, replacement in self._replacements.items():
            text = re.sub(pattern, replacement, text)
        return text

    def run(self, script):
        """Runs the script in the one shell, and returns its output. Any failing command fails."""
        self._steps += 1
        step = self.folder / f"step-{self._steps}"
        step.with_suffix(".sh").write_text(script)
        watchdog = threading.Timer(TIMEOUT_SECONDS, self._kill)
        watchdog.start()
        print(f"source {step}.sh </dev/null &>{step}.log; echo", file=self._shell.stdin, flush=True)
        survived = self._shell.stdout.readline()
        watchdog.cancel()
        output = step.with_suffix(".log").read_text()
        assert survived, f"this failed or timed out:\n{script}\n{output}"
        return output

    def create_topics(self, *topics):
        with closing(Kafka()) as kafka:
            for topic in topics:
                kafka.create(self.localize(topic))

    def wait_for_member(self, group):
        with closing(Kafka()) as kafka:
            eventually(f"a member of {group}", lambda: kafka.members(self.localize(group)))

    def _start_web_server(self):
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _AlwaysOk))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return server.server_port

    def _plan_replacements(self, web_port):
        inputs = "alarms|dead-letters|heartbeats|metrics|overrides|urgent-alarms"
        return {
            r"127\.0\.0\.1:9092\b": stack_variable("WEIR_BROKERS"),
            r"redis://127\.0\.0\.1:6379\b": stack_variable("WEIR_REDIS_URL"),
            r"http://127\.0\.0\.1:8085/apis/ccompat/v6": stack_variable("WEIR_SCHEMA_REGISTRY_URL"),
            r"(127\.0\.0\.1|0\.0\.0\.0):8470\b": self._weir_address,
            # The pages put their health URLs, workers, retry targets and receivers on these ports.
            r"127\.0\.0\.1:(8082|8083|9000|9101)\b": f"127.0.0.1:{web_port}",
            # The tutorial starts and stops a server on this port by itself.
            r"\b8099\b": str(free_port()),
            rf"\bweir\.(?={inputs})": f"{self._prefix}.",
            # The topics and the consumer group of the sample service are named after it.
            r"(?<![\w-])orders(?=\b(?!\.py|\.log|-))": unique("orders").replace("-", ""),
        }

    def _install_programs(self):
        programs = self.folder / "bin"
        programs.mkdir()
        (programs / "weir").symlink_to(os.environ.get("WEIR_BIN", TARGET / "debug/weir"))
        topics = programs / "kafka-topics.sh"
        topics.write_text(f'#!/bin/sh\nexec "{ROOT}/dev/stack" tool TopicCommand "$@"\n')
        topics.chmod(0o755)
        (self.folder / ".venv").symlink_to(sys.prefix)

    def _start_shell(self):
        stack = ("WEIR_BROKERS", "WEIR_REDIS_URL", "WEIR_CACHE_DIR")
        inherited = {k: v for k, v in os.environ.items() if k in stack or "WEIR_" not in k}
        path = [self.folder / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        variables = {
            "PATH": os.pathsep.join(map(str, path)),
            "PYTHONPATH": str(ROOT / "sdk/python/src"),
            "WEIR_PREFIX": self._prefix,
            "WEIR_LISTEN": self._weir_address,
            # The broker is shared, so Weir finds only the groups of this page by itself.
            "WEIR_DEFAULT_GROUPS": self.localize("orders*"),
            "no_proxy": "*",
        }
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail"],
            cwd=self.folder,
            env=inherited | variables | SECRETS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.enter_context(shell)
        self.callback(self._kill)
        return shell

    def _kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
