"""Breaking each guarantee in the cluster, to show that its check can fail.

Each act begins and ends with no copy running, and names the checks that must notice it.
"""

import json
from http.client import HTTPConnection

import checks
from copies import NAMES
from supervisor import Failure
from views import ALARMS, LETTERS

INPUTS = {"overrides": "prompt", "alarms": "prompt", "metrics": "bulk", "dead-letters": "letters"}
ACTS = []


def noticed_by(*names):
    return lambda act: ACTS.append((act, names))


def _first(seen, key):
    return min(name for name in seen.redis[key] if name)


@noticed_by("Redis services")
def show_a_paused_service_as_running(world, seen):
    view = json.loads(seen.redis["weir:services"]["held"]) | {"paused": False}
    world.redis.ask("HSET", "weir:services", "held", json.dumps(view))


@noticed_by("Redis windows", "Redis outputs", "Redis refill")
def miscount_a_window_in_redis(world, seen):
    key = max(("weir:windows:1", "weir:windows:2"), key=lambda key: len(seen.redis[key]))
    view = json.loads(seen.redis[key][name := _first(seen, key)])
    view["aggregate"]["count"] += 1
    world.redis.ask("HSET", key, name, json.dumps(view))


@noticed_by("Redis letters", "Redis alarms", "Redis pages")
def delete_a_row_of_each_ledger(world, seen):
    for key in (f"{LETTERS}:rows", f"{ALARMS}:rows"):
        world.redis.ask("HDEL", key, _first(seen, key))


@noticed_by("Redis markers")
def write_as_a_former_owner(world, _):
    world.redis.ask("HSET", "weir:groups", "", "1 1 1")


@noticed_by("Redis queues")
def leave_a_job_in_the_queue(world, _):
    world.redis.ask("XADD", "weir:queue:{work}:letters", "*", "job:1", "{}")


@noticed_by("surplus letters", "surplus alarms", "surplus control", "surplus health")
def publish_records_again(world, seen):
    for topic, fields in (
        ("outcomes", {"kind": "letter"}),
        ("outcomes", {"kind": "alarm"}),
        ("control", {"service": "held"}),
        ("health", {"kind": "instance", "status": "up"}),
    ):
        world.load.produce(f"weir.{topic}", seen.outputs(topic, **fields)[0], key="again")


@noticed_by("surplus calls")
def call_again_under_another_key(world, seen):
    connection = HTTPConnection(*world.receiver.server_address)
    body = json.dumps({"messageId": seen.calls[0][0]})
    connection.request("POST", "/letters", body, {"idempotency-key": "another"})
    connection.getresponse().close()


def _run_a_copy(world):
    """For as long as it takes to work through fresh inputs of each kind."""
    before = len(world.load.sent)
    world.copies.start(NAMES[0])
    world.copies.await_ready()
    world.load.send_one_of_each()
    world.await_outputs(world.load.sent[before:])
    world.copies.stop()


@noticed_by(
    *("lost overrides", "lost metrics", "lost letters", "lost alarms", "lost rejections"),
    *("lost calls", "wrong override command"),
)
def move_weirs_offsets_past_unread_inputs(world, _):
    for _ in range(10):
        world.load.send_one_of_each()
    world.load.flush()
    for topic, group in INPUTS.items():
        world.brokers.move_group(f"weir.{group}", f"weir.{topic}", to_end=True)
    _run_a_copy(world)


@noticed_by("surplus overrides", "surplus metrics", "surplus rejections")
def rewind_weirs_offsets(world, _):
    for topic, group in INPUTS.items():
        world.brokers.move_group(f"weir.{group}", f"weir.{topic}", to_end=False)
    _run_a_copy(world)


@noticed_by("false down", "false rule command")
def withhold_the_beats_of_a_live_instance(world, _):
    world.load.unheard.add("steady-0")
    world.copies.start(NAMES[0])
    world.supervisor.wait("the rule to fire", lambda: not world.evidence().commands("steady"))
    world.copies.stop()


@noticed_by("false scale command")
def forge_a_scale_command(world, seen):
    forged = seen.commands("scaled")[-1] | {"issuedAt": seen.idle_at - 1}
    world.load.produce("weir.control", forged, key="scaled", partition=0)


@noticed_by("lost control", "lost health", "missed down", "missed command")
def empty_the_control_and_health_topics(world, _):
    for topic in ("weir.control", "weir.health"):
        world.brokers.recreate_topic(topic)


def commit_all(world):
    """Raises a failure unless every check has a new complaint after an act that it must notice."""
    unproven = set(checks.ALL)
    seen = world.evidence_read_anew()
    for act, names in ACTS:
        before = checks.verdict(seen)
        act(world, seen)
        world.load.flush()
        seen = world.evidence_read_anew()
        after = checks.verdict(seen)
        world.supervisor.say(act.__name__.replace("_", " "))
        for name in names:
            new = [one for one in after.get(name, []) if one not in before.get(name, [])]
            world.supervisor.say(f"  {name}: {new[0][:100] if new else 'NOT NOTICED'}")
            unproven -= {name} if new else set()
    if unproven:
        raise Failure(f"no sabotage made these checks fail: {', '.join(sorted(unproven))}")
    world.supervisor.say(f"each of the {len(checks.ALL)} checks failed when it should")
