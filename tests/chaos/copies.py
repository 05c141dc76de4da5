"""The three copies of Weir."""

import re
from collections import Counter
from pathlib import Path

from rig.processes import Weir

NAMES = ("weir-1", "weir-2", "weir-3")
SLOTS = {"prompt": 1, "letters": 1, "bulk": 3, "shards": 3, "deliveries": 2}


class Copies:
    def __init__(self, supervisor, receiver):
        self._supervisor = supervisor
        self._config = supervisor.data / "weir.toml"
        template = Path(__file__).with_name("weir.toml").read_text()
        self._config.write_text(template.replace("RECEIVER", receiver))
        self._running = {}

    def start(self, *names):
        for name in names:
            copy = Weir("release", "weir", self._config, self._supervisor.log(name))
            self._running[name] = self._supervisor.adopt(name, copy)

    def kill(self, name):
        del self._running[name]
        self._supervisor.kill(name)

    def stop(self, *names):
        """Without names, all that run."""
        for name in names or list(self._running):
            del self._running[name]
            self._supervisor.stop(name)

    def await_ready(self):
        def unready():
            return [name for name, copy in self._running.items() if not copy.get("/readyz")]

        self._supervisor.wait("the copies to be ready", unready)

    def await_slots(self):
        """A task that hangs counts its slot still, beside the copy that took it over."""

        def obstacle():
            held = Counter()
            for copy in self._running.values():
                page = (copy.get("/metrics") or b"").decode()
                for role, count in re.findall(r'\nweir_slots{.*role="(\w+)".*} (\d+)', page):
                    held[role] += int(count)
            return held != Counter(SLOTS) and f"the copies hold {dict(held)}, and not {SLOTS}"

        self._supervisor.wait("one task for each slot", obstacle)

    def owner(self):
        """The copy that owns the fleet: it alone exports the fleet's series."""
        owners = []

        def obstacle():
            pages = {name: copy.get("/metrics") or b"" for name, copy in self._running.items()}
            owners[:] = [name for name, page in pages.items() if b"\nweir_fleet_current" in page]
            return len(owners) != 1 and f"the owners are {owners}"

        self._supervisor.wait("one owner of the fleet", obstacle)
        return owners[0]
