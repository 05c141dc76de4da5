"""A service and its queues, as the application declares them."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from confluent_kafka import Message

from ._outcomes import Outcome
from ._retry import Retry


def env_var(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


@dataclass(frozen=True)
class Queue:
    """A pool of consumers with one handler, which Weir pauses and scales. Times are in seconds.

    Each record goes to `handler` at least once, in the order of its partition. One whose handler
    raises is tried again until it succeeds, or until it has failed `dead_letter_after` times and is
    handed to Weir as a dead letter. A plain handler runs on its consumer's thread, and an `async`
    one on the event loop that started the client.
    """

    name: str
    topics: Sequence[str]
    handler: Callable[[Message], object]
    _: KW_ONLY
    group: str | None = None
    consumers: int = 1
    # The first and the longest wait between tries. The wait doubles after each failure.
    retry_backoff: tuple[float, float] = (0.1, 10.0)
    dead_letter_after: int | None = None
    # The dependency that the handler calls. Weir retries no dead letter while it is down.
    target: str | None = None
    # Whether Weir's retries of dead letters go to `Service.on_retry` instead of `handler`.
    use_retry_handler: bool = False
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Service:
    """One instance of a service. Times are seconds, and `kafka` holds librdkafka properties."""

    name: str
    _: KW_ONLY
    queues: Sequence[Queue] = ()
    # This maps the name of each consumer that the service runs without this client to its group.
    uncontrolled: dict[str, str] = field(default_factory=dict)
    instance: str = field(default_factory=lambda: f"{socket.gethostname()}-{os.getpid()}")
    description: str | None = None
    # Weir's config can select the service by these, as in {"team": "payments"}.
    labels: Mapping[str, str | int | float | bool] = field(default_factory=dict)
    version: str | None = None
    dependencies: Sequence[str] = ()
    # Weir probes the two paths under this URL. With only `port`, the URL is built from POD_IP.
    url: str | None = None
    port: int | None = None
    health_path: str | None = None
    metrics_path: str | None = None
    heartbeat_interval: float = 5.0
    brokers: str = field(default_factory=lambda: env_var("WEIR_BROKERS", "127.0.0.1:9092"))
    prefix: str = field(default_factory=lambda: env_var("WEIR_PREFIX", "weir"))
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # While Weir's control topic does not exist, "or-run" consumes and "or-hold" waits. "never"
    # ignores Weir's pauses and scaling altogether.
    obey: Literal["or-run", "or-hold", "never"] = "or-run"
    # How long reading Weir's pauses and consumer counts may take before that counts as a problem.
    control_timeout: float = 15.0
    shutdown_timeout: float = 25.0
    on_retry: Callable[[Retry], object] | None = None
    on_outcome: Callable[[Outcome], object] | None = None
    retry_concurrency: int = 16
    # The topic of Weir's commands to retry dead letters, if the service's retry policy names one.
    control_topic: str | None = None
    # Further headers of failed calls that hold credentials, and so are not sent to Weir.
    strip_headers: Sequence[str] = ()
