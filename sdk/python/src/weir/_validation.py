"""Checks the settings of a `Service`, and derives from them its registration with Weir and the
queue that retries each dead letter.
"""

import inspect
import ipaddress
from dataclasses import replace

from . import _checks as checks
from ._checks import Invalid, Json
from ._letters import Letter
from ._outcomes import outcome_reader
from ._problems import log
from ._settings import Queue, Service, env_var

_HOUR = 3_600
_DAY = 86_400


def validated(service: Service) -> Service:
    """Returns the service with trimmed names and its defaults filled in. If it has `on_outcome`, a
    queue is added that reads how its dead letters ended.
    """
    name, prefix = checks.name("service", service.name), checks.topic("prefix", service.prefix)
    checks.number("heartbeat_interval", service.heartbeat_interval, 0.1, _HOUR)
    checks.number("control_timeout", service.control_timeout, 0, _DAY)
    checks.number("shutdown_timeout", service.shutdown_timeout, 0, _DAY)
    checks.count("retry_concurrency", service.retry_concurrency, 1, 1_000)
    # While Weir is not installed, "or-run" consumes and "or-hold" waits. "never" ignores all pauses
    # and scaling.
    checks.one_of("obey", service.obey, "or-run", "or-hold", "never")
    checks.collection("dependencies", service.dependencies)
    checks.collection("strip_headers", service.strip_headers)
    for field in ("description", "version", "url", "health_path", "metrics_path"):
        checks.text(field, getattr(service, field) or "")
    if service.on_retry is not None:
        _check_handler("on_retry", service.on_retry)
    queues = list(service.queues)
    if service.on_outcome is not None:
        _check_handler("on_outcome", service.on_outcome)
        topic, handler = f"{prefix}.outcomes", outcome_reader(name, service.on_outcome)
        queues.append(Queue("outcomes", [topic], handler, group=f"{topic}.{name}"))
    checks.collection("queues", queues)
    queues = [_validated_queue(queue, name) for queue in queues]
    names = [queue.name for queue in queues]
    if twice := [one for one in names if names.count(one) > 1]:
        raise Invalid(f"queues: {twice[0]!r} is listed twice")
    checks.collection("uncontrolled", checks.typed("uncontrolled", service.uncontrolled, dict))
    # A retry policy may name this topic for retry commands, in place of `PREFIX.control.SERVICE`.
    own_topic = service.control_topic
    return replace(
        service,
        name=name,
        prefix=prefix,
        queues=queues,
        instance=checks.name("instance", service.instance),
        dependencies=[checks.name("dependencies", one) for one in service.dependencies],
        labels=checks.labels("labels", service.labels),
        uncontrolled={
            checks.name("uncontrolled", consumer): checks.text("uncontrolled", group)
            for consumer, group in service.uncontrolled.items()
        },
        url=service.url or _pod_url(service.port),
        control_topic=None if own_topic is None else checks.topic("control_topic", own_topic),
    )


def _validated_queue(queue: Queue, service: str) -> Queue:
    try:
        name = checks.name("name", queue.name)
        checks.collection("topics", queue.topics)
        if not queue.topics:
            raise Invalid("it has no topic; name at least one")
        _check_handler("handler", queue.handler)
        checks.count("consumers", queue.consumers, 0, checks.CONSUMERS)
        first, longest = queue.retry_backoff
        checks.number("retry_backoff", first, 0.001, _HOUR)
        checks.number("retry_backoff", longest, first, _HOUR)
        if queue.dead_letter_after is not None:
            checks.count("dead_letter_after", queue.dead_letter_after, 1, 2**32 - 1)
        return replace(
            queue,
            name=name,
            topics=[checks.topic("topics", topic) for topic in queue.topics],
            group=f"{service}.{name}"
            if queue.group is None
            else checks.group("group", queue.group),
            target=checks.optional_name("target", queue.target),
        )
    except Invalid as invalid:
        raise Invalid(f"queue {queue.name!r}: {invalid}") from None


def _check_handler(field: str, handler: object) -> None:
    if not callable(handler):
        raise Invalid(f"{field}: expected a function, not {type(handler).__name__}")
    # Calling such a function does none of its work, but would count as a success.
    lazy = (inspect.isasyncgenfunction, inspect.isgeneratorfunction)
    if any(is_lazy(handler) or is_lazy(type(handler).__call__) for is_lazy in lazy):
        raise Invalid(f"{field}: it cannot be a generator, since a call would do none of its work")


def _pod_url(port: int | None) -> str | None:
    if port is None:
        return None
    checks.count("port", port, 1, 65_535)
    if not (text := env_var("POD_IP")):
        return None
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise Invalid(f"POD_IP: {text!r} is no IP address; take it from status.podIP") from None
    return f"http://[{address}]:{port}" if address.version == 6 else f"http://{address}:{port}"


def registration(service: Service) -> Json:
    def endpoint(path: str | None) -> str | None:
        if path and not service.url and "://" not in path:
            log.warning("Weir cannot call %s: set the url, or the port and POD_IP", path)
            return None
        return path

    return {
        "service": service.name,
        "instance": service.instance,
        "description": service.description,
        "labels": service.labels or None,
        "version": service.version,
        "url": service.url,
        "healthUrl": endpoint(service.health_path),
        "metricsUrl": endpoint(service.metrics_path),
        "heartbeatIntervalMs": round(service.heartbeat_interval * 1_000),
        "dependencies": service.dependencies,
        "queues": [
            {"name": one.name, "group": one.group, "topics": one.topics, "consumers": one.consumers}
            for one in service.queues
        ],
    }


def capabilities(service: Service, retries_forbidden: bool) -> list[str]:
    """Returns the protocol features that the client announces. `retry-topic`: it reads retry
    commands from `PREFIX.control.SERVICE`; without that, Weir keeps the dead letters and uses none
    of their attempts. `unlisted-share`: it obeys the consumer count that Weir sets for instances
    that it does not list by name. `throttle`: it keeps its queues to the rate that Weir sets.
    `replay`: it runs a retried record through the handler of its queue.

    `retries_forbidden` says that the ACLs deny the topic of retry commands.
    """
    reads_own_topic = reads_retries(service) and service.control_topic is None
    offered = {
        "retry-topic": reads_own_topic and not retries_forbidden,
        "replay": reads_own_topic,
        "unlisted-share": service.obey != "never",
        "throttle": service.obey != "never" and bool(service.queues),
    }
    return [word for word, is_offered in offered.items() if is_offered]


def reads_retries(service: Service) -> bool:
    """Returns whether the client reads Weir's retry commands. With `obey="never"` it reads them
    only if its settings show a use for them.
    """
    return (
        service.obey != "never"
        or service.on_retry is not None
        or service.control_topic is not None
        or any(queue.dead_letter_after for queue in service.queues)
    )


def owns(queue: Queue, letter: Letter) -> bool:
    """Returns whether the letter names the queue, or names none and holds one of its records."""
    if letter.queue is not None:
        return letter.queue == queue.name
    record = letter.record
    return (
        record is not None and record.topic in queue.topics and record.group in (None, queue.group)
    )


def handles_retry_of(queue: Queue, letter: Letter) -> bool:
    """Returns whether the queue's handler is the one to retry the letter."""
    return letter.record is not None and not queue.use_retry_handler and owns(queue, letter)


def backoff(queue: Queue, failures: int) -> float:
    """Returns how many seconds a record waits after this many failures."""
    first, longest = queue.retry_backoff
    # The exponent is capped, because a large one would overflow the float.
    return min(first * 2.0 ** min(failures - 1, 32), longest)
