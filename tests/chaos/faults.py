"""The faults. Each strikes a world that works, and returns once it works again."""

import signal
import time

from brokers import NODES
from copies import NAMES
from supervisor import Failure

# Longer than a copy's session of 6 s, and than its transactions' timeout of 10 s.
FROZEN = 13
KAFKA_AWAY = 60
REDIS_AWAY = 4


def kill_owner(world):
    owner = world.copies.owner()
    world.supervisor.say(f"  kill -9 {owner}")
    world.copies.kill(owner)
    world.await_recovery()
    world.copies.start(owner)


def freeze_owner(world):
    owner, thaw_at = world.copies.owner(), time.monotonic() + FROZEN
    world.supervisor.say(f"  SIGSTOP {owner}")
    world.supervisor.signal(owner, signal.SIGSTOP)
    world.await_recovery()
    time.sleep(max(0, thaw_at - time.monotonic()))
    world.supervisor.say(f"  SIGCONT {owner}")
    world.supervisor.signal(owner, signal.SIGCONT)
    world.await_recovery()


def rolling_restart(world):
    for name in world.random.sample(NAMES, len(NAMES)):
        world.copies.await_ready()
        world.copies.stop(name)
        world.copies.start(name)
    world.copies.await_ready()
    world.await_recovery()


def _kill_broker(world, role, find):
    world.brokers.await_whole()
    node = find()
    world.supervisor.say(f"  kill -9 broker {node}, {role}")
    world.brokers.kill(node)
    world.await_recovery()
    world.brokers.start(node)


def kill_leader(world):
    topic = world.random.choice(["weir.journal", "weir.state", "weir.heartbeats"])
    _kill_broker(world, f"the leader of {topic} 0", lambda: world.brokers.leader(topic, 0))


def kill_coordinator(world):
    id = world.random.choice(["weir.shards.0", "weir.prompt.0", "weir.deliveries.0"])
    _kill_broker(world, f"the coordinator of {id}", lambda: world.brokers.coordinator(id))


def kafka_outage(world):
    world.brokers.await_whole()
    world.supervisor.say("  kill -9 all brokers")
    world.brokers.kill(*NODES)
    time.sleep(KAFKA_AWAY)
    world.brokers.start(*NODES)
    world.await_recovery()


def redis_restart(world):
    """It comes back with an old snapshot, which is worse than with none."""
    world.redis.ask("SAVE")
    world.await_recovery("the snapshot is out of date")
    world.supervisor.kill(world.redis.master)
    time.sleep(REDIS_AWAY)
    world.redis.start(world.redis.master)
    world.await_recovery()


def redis_flush(world):
    world.redis.ask("FLUSHALL")
    world.await_recovery()


def redis_full(world):
    ask, limit = world.redis.ask, 32 << 20
    ask("CONFIG", "RESETSTAT")
    ask("CONFIG", "SET", "maxmemory", limit)
    ask("SETRANGE", "ballast", limit, "x")
    time.sleep(REDIS_AWAY)
    if "errorstat_OOM" not in ask("INFO", "errorstats"):
        raise Failure("the full Redis refused none of Weir's writes")
    ask("DEL", "ballast")
    ask("CONFIG", "SET", "maxmemory", 0)
    world.await_recovery()


def sentinel_kill(world):
    world.redis.await_whole()
    world.supervisor.kill(world.redis.master)
    world.redis.await_promotion()
    world.await_recovery()
    world.redis.start(world.redis.replica)


def sentinel_freeze(world):
    """The old master wakes with Weir's connections open, and takes writes until it is demoted."""
    world.redis.await_whole()
    world.supervisor.signal(world.redis.master, signal.SIGSTOP)
    world.redis.await_promotion()
    world.supervisor.signal(world.redis.replica, signal.SIGCONT)
    world.await_recovery()


_ALL = (
    *(kill_owner, freeze_owner, rolling_restart, kill_leader, kill_coordinator, kafka_outage),
    *(redis_restart, redis_flush, redis_full, sentinel_kill, sentinel_freeze),
)
FAULTS = {fault.__name__.replace("_", "-"): fault for fault in _ALL}


def inflict(world, names):
    for name in world.random.sample(names, len(names)):
        world.copies.await_ready()
        # So that it strikes anywhere in the load's second.
        time.sleep(world.random.random())
        world.supervisor.say(name)
        FAULTS[name](world)
        world.copies.await_slots()
