"""Letters that wait for an hour, unless they are replayed."""

import time

from beater import service
from installation import Installation

from rig import eventually, unique
from rig.kafka import Tail

CONFIG = """
[dead_letters.policy.default]
backoff = "1h"
"""
SENDER = service(1)
AT_ONCE = 10_000


class Stock:
    def __init__(self, site: Installation, size: int) -> None:
        self._site, self._size, self._replayed = site, size, 0
        self._answers, self._outcomes = site.tail("decisions"), site.tail("outcomes")
        for start in range(0, size, AT_ONCE):
            site.send("dead-letters", *map(_letter, range(start, min(size, start + AT_ONCE))))
        eventually(f"{size} letters", lambda: time.sleep(0.5) or self._held() == size)
        # Weir creates the service's control topic once letters wait for an instance that reads it.
        topic = f"control.{SENDER}"
        eventually("the control topic", lambda: site.kafka.ends(site.topic(topic)))
        self._retries = Tail(site.stopwatch(topic, 0))

    def replay(self) -> str:
        """Makes the next letter due, and gives its id."""
        id = _id(self._replayed)
        self._replayed += 1
        self._site.send("overrides", {"command": "replay", "service": SENDER, "letters": [id]})
        return id

    def is_retried(self, id: str) -> bool:
        return bool(self._retries.all(id=id))

    def settle(self, id: str) -> None:
        """Lets it succeed, and checks that only the replayed letters have ended or gone."""
        attempt = self._retries.first(id=id)["attempt"]
        self._site.send("results", {"id": id, "service": SENDER, "attempt": attempt, "ok": True})
        self._outcomes.first(id=id)
        ended = sorted((one["id"], one["outcome"]) for one in self._outcomes.all())
        assert ended == [(_id(number), "succeeded") for number in range(self._replayed)], ended
        held, expected = self._held(), self._size - self._replayed
        assert held == expected, f"the new owner has {held} letters of {expected}"

    def _held(self) -> int:
        """By the shard's own count, and not that of a view which its last owner left."""
        id = unique("count")
        order = {"command": "discard", "service": SENDER, "all": True, "dryRun": True, "id": id}
        self._site.send("overrides", order)
        return int(self._answers.first(overrideId=id)["signals"]["selected"])


def _id(number: int) -> str:
    return f"pay-{number:08}"


def _letter(number: int) -> dict[str, object]:
    id = _id(number)
    request = {"method": "POST", "url": "/pay", "body": f'{{"payment":"{id}","amount":1999}}'}
    failure = {"target": "gateway", "status": 503, "error": "gateway busy"}
    return {"id": id, "service": SENDER, "idempotencyKey": id, "request": request, **failure}
