"""Stands in for the kubelet: runs the real `weir` as the chart's Deployment describes it.

Two things differ from a pod. The volumes lie in a temporary folder, so their paths are replaced
wherever they appear, and Weir listens on a free loopback port.
"""

import http.client
import os
import re
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

from apiserver import Object
from release import Release
from rig import TARGET
from rig.processes import Process, free_port

PROGRAM = os.environ.get("WEIR_BIN", TARGET / "debug/weir")


class Pod(Process):
    def __init__(self, release: Release, root: Path) -> None:
        self._release, self._root, self._port = release, root, free_port()
        self._spec = release.get("deployment")["spec"]["template"]["spec"]
        (self.container,) = self._spec["containers"]
        self._mounts = {it["name"]: it["mountPath"] for it in self.container["volumeMounts"]}
        self.sync_volumes()
        self._variables = {it["name"]: self._value_of(it) for it in self.container["env"]}
        (port,) = self.container["ports"]
        assert self._variables["WEIR_LISTEN"] == f"0.0.0.0:{port['containerPort']}"
        self._variables["WEIR_LISTEN"] = f"127.0.0.1:{self._port}"
        # The broker is shared, so Weir watches only the groups that its test names.
        self._variables["WEIR_DEFAULT_GROUPS"] = ""
        super().__init__([PROGRAM, *self.container["args"]], self._variables, root / "weir.log")

    def sync_volumes(self) -> None:
        """Writes each volume into a new folder and swaps the link `..data`, as the kubelet does."""
        for volume in self._spec["volumes"]:
            mount = Path(f"{self._root}{self._mounts[volume['name']]}")
            mount.mkdir(parents=True, exist_ok=True)
            version, files = Path(tempfile.mkdtemp(dir=mount)), self._files_of(volume)
            for name, text in files.items():
                (version / name).write_text(text)
            (mount / "..data_tmp").symlink_to(version.name)
            (mount / "..data_tmp").replace(mount / "..data")
            for name in files.keys() - set(os.listdir(mount)):
                (mount / name).symlink_to(f"..data/{name}")

    def execute(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs a command of `weir` in the container's environment, as `kubectl exec` does."""
        command = [PROGRAM, *arguments]
        return subprocess.run(command, env=self._variables, capture_output=True, text=True)

    def call(
        self, path: str, token: str = "", *, scheme: str = "http", host: str = "", ca: str = ""
    ) -> tuple[int, str]:
        """Returns the status and the body of a GET, or the status 0 while Weir does not listen.

        The certificate is checked against `host` if there is a `ca`. That name is never resolved.
        """
        try:
            stream = socket.create_connection(("127.0.0.1", self._port), timeout=30)
        except ConnectionRefusedError:
            return 0, ""
        if scheme.lower() == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if ca:
                context.load_verify_locations(cadata=ca)
            else:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            stream = context.wrap_socket(stream, server_hostname=host or None)
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        connection.sock = stream
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with stream:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def expect_probes_to_pass(self) -> None:
        for kind in ("livenessProbe", "readinessProbe"):
            get = self.container[kind]["httpGet"]
            assert get["port"] == self.container["ports"][0]["name"]
            self.expect(kind, lambda it=get: self.call(it["path"], scheme=it["scheme"])[0] == 200)

    def _files_of(self, volume: Object) -> dict[str, str]:
        if "secret" in volume:
            return self._release.secret(volume["secret"]["secretName"])
        if "configMap" in volume:
            data = self._release.get("configmap", volume["configMap"]["name"])["data"]
            return {name: self._relocate(text) for name, text in data.items()}
        return {}

    def _value_of(self, variable: Object) -> str:
        if "value" in variable:
            # Kubernetes reads `$$` as an escaped `$`.
            return self._relocate(variable["value"].replace("$$", "$"))
        reference = variable["valueFrom"]["secretKeyRef"]
        return self._release.secret(reference["name"])[reference["key"]]

    def _relocate(self, text: str) -> str:
        mounts = "|".join(map(re.escape, self._mounts.values()))
        return re.sub(f"(?:{mounts})/", lambda found: f"{self._root}{found[0]}", text)
