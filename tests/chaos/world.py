"""Kafka, Redis, the copies and their load, from the start of a run to its rest."""

import os
import time
from contextlib import closing
from dataclasses import replace
from random import Random

import checks
import views
from brokers import Brokers
from copies import NAMES, Copies
from evidence import Evidence
from load import PARTITIONS, Load
from receiver import Receiver
from sentinel import Sentinel
from tallies import LOST
from topics import Topics

from rig import now_ms


class World:
    def __init__(self, supervisor, seed):
        self.supervisor, self.seed = supervisor, seed
        self.random = Random(seed)
        self.brokers, self.redis = Brokers(supervisor), Sentinel(supervisor)
        self.receiver = Receiver()
        self.copies = Copies(supervisor, self.receiver.url)
        self.load = self._topics = self._redis_before = None

    def start(self):
        os.environ.update(WEIR_BROKERS=self.brokers.address, WEIR_REDIS_URL=self.redis.url)
        self.redis.create()
        self.brokers.create()
        self.brokers.create_topic("work", PARTITIONS)
        self.supervisor.say("Kafka and Redis are up")
        self.copies.start(*NAMES)
        self.copies.await_ready()
        self.brokers.await_whole()
        self._topics = Topics(self.brokers)
        self.load = Load(self.brokers, Random(self.seed), self.receiver.taken)
        self.supervisor.wait("the instances", lambda: LOST["lost health"](self.evidence()))
        self.load.has_traffic = True
        self.await_recovery("Weir is up")
        self.load.is_dying = True

    def close(self):
        if self.load:
            self.load.close()

    def evidence(self, records=None):
        """Causes are read after their effects, so that no effect seems to lack its cause."""
        self.load.check()
        records, redis = records or self._topics.all(), self.redis.dump()
        return Evidence(
            records=records,
            redis=redis,
            redis_before=self._redis_before or redis,
            calls=self.receiver.taken[:],
            sent=self.load.sent[:],
            died_at=self.load.died_at,
            idle_at=self.load.idle_at,
        )

    def evidence_read_anew(self):
        with closing(Topics(self.brokers)) as topics:
            self.supervisor.wait("the topics' ends", lambda: topics.all() and topics.unread)
            return self.evidence(topics.all())

    def await_outputs(self, sent):
        def obstacle():
            return checks.verdict(replace(self.evidence(), sent=sent), LOST)

        self.supervisor.wait("the outputs of what was sent", obstacle)

    def await_recovery(self, news="all has caught up"):
        """Waits until all inputs so far and a fresh one of each kind are out, and are in Redis."""
        began, wait, before = now_ms(), self.supervisor.wait, len(self.load.sent)
        wait("more load", lambda: self.load.check() or len(self.load.sent) == before)
        self.await_outputs(self.load.sent[:])
        records = self._topics.all()

        def stale():
            seen = self.evidence(records)
            fleet = views.table(seen.redis, "weir:fleet").get("status", {})
            is_fresh = fleet.get("current") and fleet["at"] > began
            return views.absent(seen) or (not is_fresh and f"the fleet's status is {fleet}")

        wait("the views", stale)
        self.supervisor.say(f"  {news} after {(now_ms() - began) / 1_000:.1f} s")

    def _await_rest(self):
        self.supervisor.wait("rest", lambda: checks.verdict(self.evidence(), checks.PENDING))

    def come_to_rest(self):
        """Ends the load but for the heartbeats, and has one new copy refill an empty Redis."""
        self.load.has_traffic, self.load.is_ending = False, True
        self.supervisor.wait("the end of the load", lambda: not self.load.idle_at)
        self._await_rest()
        self._redis_before = self.redis.dump()
        self.supervisor.say("at rest; a new copy refills Redis from the state topics")
        self.copies.stop()
        self.redis.ask("FLUSHALL")
        self.copies.start(NAMES[0])
        self._await_rest()
        # Whatever a restore makes Weir publish again has this long to show.
        time.sleep(2)
        self.copies.stop()
