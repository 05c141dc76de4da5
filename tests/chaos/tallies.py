"""Nothing lost and nothing twice: for each kind of thing, what should be there and what is."""

import json
from collections import Counter

from evidence import INSTANCES, RETRIES, WINDOW_MS


def overrides(seen):
    sent = seen.inputs("overrides")
    answers = [
        decision["overrideId"]
        for decision in seen.outputs("decisions")
        if "overrideId" in decision
        and decision["command"] not in ("applied", "overdue", "superseded")
    ]
    return Counter(order["id"] for order in sent), Counter(answers)


def control(seen):
    """Each generation that a decision names has one record, and each attempt one command."""
    wanted = {
        (decision["service"], decision["generation"])
        for decision in seen.outputs("decisions")
        if decision.get("generation")
    }
    found = [(name, one["generation"]) for name in INSTANCES for one in seen.commands(name)]
    found += [(one["id"], one["attempt"]) for one in seen.outputs(RETRIES, command="retry")]
    # Every service reads the shared topic, so each payload there is a surplus.
    leaked = [("shared", one["id"]) for one in seen.outputs("control", command="retry")]
    return Counter(wanted | set(found)), Counter(found + leaked)


def health(seen):
    names = [f"{service}-{n}" for service, size in INSTANCES.items() for n in range(size)]
    ups = seen.outputs("health", kind="instance", status="up")
    return Counter(names), Counter(one["instance"] for one in ups)


def metrics(seen):
    wanted, found = Counter(), Counter()
    for event in seen.inputs("metrics"):
        window = (event["eventType"], event["timestamp"] // WINDOW_MS * WINDOW_MS)
        wanted.update({(*window, "events"): 1, (*window, "ms"): event["duration"]})
    for part in seen.outputs("metric-windows"):
        window = (part["eventType"], part["start"])
        found.update({(*window, "events"): part["count"], (*window, "ms"): part["duration"]["sum"]})
        number = (*window, f"part {part['part']}")
        wanted[number] = 1
        found[number] += 1
    return wanted, found


def letters(seen):
    wanted = [(one["id"], one.get("policy", "succeeded")) for one in seen.inputs("dead-letters")]
    found = [(one["id"], one["outcome"]) for one in seen.outputs("outcomes", kind="letter")]
    return Counter(wanted), Counter(found)


def alarms(seen):
    """An alarm with a brief time to live may be escalated first, once."""
    sent = [one for one in seen.inputs("alarms") if "messageId" in one]
    found = Counter((one["id"], one["outcome"]) for one in seen.outputs("outcomes", kind="alarm"))
    allowed = {(one["messageId"], "escalated") for one in sent if "ttlMs" in one} & found.keys()
    return Counter({(one["messageId"], "dispatched") for one in sent} | allowed), found


def rejections(seen):
    wanted = [json.dumps(one) for one in seen.inputs("alarms") if "malformed" in one]
    return Counter(wanted), Counter(one["value"] for one in seen.outputs("rejected"))


def calls(seen):
    """A call may be repeated, but under another key its target would act twice."""
    retried = [one for one in seen.inputs("dead-letters") if "policy" not in one]
    wanted = {(one["id"], one["idempotencyKey"]) for one in retried}
    for one in seen.outputs("outcomes", kind="alarm", outcome="dispatched"):
        wanted.add((one["id"], one["alarmId"]))
    return Counter(wanted), Counter(set(seen.calls))


def _lost(tally):
    def check(seen):
        wanted, found = tally(seen)
        return [f"{key}: {found[key]} of {wanted[key]}" for key in wanted - found]

    return check


def _twice(tally):
    def check(seen):
        wanted, found = tally(seen)
        return [f"{key}: {found[key]} for {wanted[key]}" for key in found - wanted]

    return check


_ALL = (overrides, control, health, metrics, letters, alarms, rejections, calls)
LOST = {f"lost {tally.__name__}": _lost(tally) for tally in _ALL}
TWICE = {f"surplus {tally.__name__}": _twice(tally) for tally in _ALL}
