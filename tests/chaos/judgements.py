"""What Weir said of the fleet and told it: nothing false, and all that was true."""

from itertools import zip_longest

from evidence import INTERVAL_MS, MORTAL


def _is_after(moment, at):
    return moment is not None and at >= moment


def false_down(seen):
    silent_at = seen.died_at and seen.died_at + 3 * INTERVAL_MS
    for kind, mortal in (("instance", (MORTAL, "down")), ("service", ("mortal", "degraded"))):
        for one in seen.outputs("health", kind=kind):
            is_true = (one[kind], one["status"]) == mortal and _is_after(silent_at, one["at"])
            if one["status"] not in ("starting", "up") and not is_true:
                yield f"{one[kind]} was {one['status']} at {one['at']}: {one['reason']}"
    for one in seen.outputs("decisions", command="overdue"):
        yield f"{one['instances']} were overdue at {one['at']}"


def missed_down(seen):
    if (times := len(seen.outputs("health", instance=MORTAL, status="down"))) != 1:
        yield f"{MORTAL} died once, and was marked down {times} times"


def false_rule_command(seen):
    pauses = {"steady": 0, "held": 1, "mortal": 1}
    for service, allowed in pauses.items():
        for number, one in enumerate(seen.commands(service)):
            is_early = service == "mortal" and not _is_after(seen.died_at, one["issuedAt"])
            if number >= allowed or not one["paused"] or is_early:
                yield str(one)


def _totals(seen):
    return [(one["issuedAt"], _desired(one)) for one in seen.commands("scaled")]


def false_scale_command(seen):
    """Once its input has ended, the queue may only shrink."""
    before = 4
    for at, (paused, total) in _totals(seen):
        if paused or not _is_after(seen.idle_at, at) or not 0 < (total or 0) < before:
            yield f"from {before} to {total} consumers at {at}"
        before = total or before


def missed_command(seen):
    """These show that the rules and the autoscaler were armed."""
    for service in ("held", "mortal"):
        if not seen.commands(service):
            yield f"no rule paused {service}"
    if [desired for _, desired in _totals(seen)][-1:] != [(False, 1)]:
        yield "the idle queue was not scaled to one consumer"


def _desired(command):
    return command["paused"], command["queues"].get("work", {}).get("consumers")


def wrong_override_command(seen):
    """The control records are what the overrides ask for, one for each and in their order."""
    wanted, paused, total = [], False, None
    for order in seen.inputs("overrides"):
        paused, total = {
            "pause": (True, total),
            "resume": (False, total),
            "scale": (paused, order.get("consumers")),
            "clear": (False, None),
        }[order["command"]]
        wanted.append((paused, total))
    found = map(_desired, seen.commands("ordered"))
    for number, (asked, told) in enumerate(zip_longest(wanted, found), 1):
        if asked != told:
            yield f"record {number} has (paused, consumers) {told}, and not {asked}"


FALSE = {
    "false down": false_down,
    "false rule command": false_rule_command,
    "false scale command": false_scale_command,
}
ORDERED = {"wrong override command": wrong_override_command}
MISSED = {"missed down": missed_down, "missed command": missed_command}
