"""Builds the settings of each Kafka client, and wraps librdkafka's calls.

The application's properties replace the defaults, except those that correctness depends on.
"""

import logging
from collections.abc import Iterable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from ._checks import Invalid
from ._problems import ProblemLog
from ._settings import Queue, Service

REQUEST_TIMEOUT = 3.0
# A record ends a poll at once, so this timeout only bounds how late a shutdown is noticed.
IDLE_POLL_TIMEOUT = 0.25
# How often a reader asks for a topic that does not exist.
MISSING_TOPIC_INTERVAL = 1.0

Config = dict[str, Any]
Partition = tuple[str, int]

_kafka_log = logging.getLogger("weir.kafka")
# librdkafka reconnects by itself, and a reader that assigns its own partitions needs nothing of its
# group's coordinator.
_TRANSIENT_ERRORS = (
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TRANSPORT,
    KafkaError._RESOLVE,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
)
# With these, a client would connect, fetch a token or call the application.
_ONLINE_PROPERTIES = (
    "bootstrap.servers",
    "metadata.broker.list",
    "oauth_cb",
    "sasl.oauthbearer.metadata.authentication.type",
    "error_cb",
)


class _DebugLogger:
    """Sends librdkafka's log to the debug level, because during an outage each client repeats its
    errors every second. The code whose call fails logs a warning once.
    """

    def log(self, _level: int, message: str, *arguments: object) -> None:
        _kafka_log.debug(message, *arguments)


def _config(service: Service, client_id: str, defaults: Config) -> Config:
    return {
        "bootstrap.servers": service.brokers,
        "client.id": client_id,
        "socket.nagle.disable": True,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 1_000,
        "enable.metrics.push": False,
        "allow.auto.create.topics": False,
        "logger": _DebugLogger(),
        **defaults,
        **service.kafka,
    }


def producer_config(service: Service, defaults: Config) -> Config:
    ours = {"partitioner": "murmur2_random", "linger.ms": 0, "retry.backoff.ms": 10}
    config = _config(service, service.instance, ours | defaults)
    # confluent-kafka refuses this in a producer.
    config.pop("on_commit", None)
    return config | {"enable.idempotence": True}


def _consumer_config(service: Service, client_id: str, defaults: Config, own: Config) -> Config:
    """Builds a consumer's settings. The service's properties replace `defaults`, but not `own`."""
    # The default backoff of a second leaves a fast reader idle most of the time.
    ours = {"fetch.queue.backoff.ms": 10, "auto.offset.reset": "earliest"}
    return {
        **_config(service, f"{service.instance}-{client_id}", ours | defaults),
        **own,
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
    }


def queue_config(service: Service, queue: Queue, suffix: object) -> Config:
    """Returns the settings for one Kafka client of a queue. `suffix` tells it from the others."""
    given = {**service.kafka, **queue.kafka}
    # librdkafka would take five minutes to notice a new topic or partition.
    defaults: Config = {"topic.metadata.refresh.interval.ms": 10_000}
    # In a KIP-848 group the broker decides these, and librdkafka refuses them.
    if given.get("group.protocol") != "consumer":
        defaults["partition.assignment.strategy"] = "cooperative-sticky"
        defaults["session.timeout.ms"] = 10_000
        # A partition that moves is idle until each member's next heartbeat.
        defaults["heartbeat.interval.ms"] = 500
    own = {**queue.kafka, "group.id": queue.group}
    # Consumers that shared a static id would fence each other.
    if given.get("group.instance.id"):
        own["group.instance.id"] = f"{given['group.instance.id']}-{suffix}"
    return _consumer_config(service, f"{queue.name}-{suffix}", defaults, own)


def reader_config(service: Service, client_id: str, own: Config) -> Config:
    """Returns the settings for a reader that assigns its own partitions and joins no group."""
    # Tuning meant for the service's own records must not delay Weir's commands.
    low_latency = {
        "group.id": f"{service.prefix}.client",
        "fetch.min.bytes": 1,
        "fetch.wait.max.ms": 500,
        # A topic that the broker made on request would lack compaction.
        "allow.auto.create.topics": False,
        # The end of a partition proves that a fetch is allowed, even if the topic is empty.
        "enable.partition.eof": True,
    }
    return _consumer_config(service, client_id, {}, low_latency | own)


def check_settings(kind: type[Consumer] | type[Producer], config: Config) -> None:
    """Raises `Invalid` if librdkafka refuses the settings. It is asked with a client that has no
    brokers and fetches no token or Kerberos ticket, and so waits for nothing.
    """
    offline = {key: value for key, value in config.items() if key not in _ONLINE_PROPERTIES}
    protocol = str(config.get("security.protocol", "")).upper()
    mechanism = config.get("sasl.mechanism", config.get("sasl.mechanisms", "GSSAPI"))
    if protocol.startswith("SASL_") and mechanism in ("OAUTHBEARER", "GSSAPI"):
        offline["security.protocol"] = protocol.removeprefix("SASL_")
    try:
        client = kind(offline)
    except KafkaException as error:
        raise Invalid(f"kafka: {describe(error)}") from None
    if isinstance(client, Consumer):
        client.close()


def next_record(reader: Consumer, timeout: float) -> Message | None:
    """Polls once. It raises on an error that needs a new reader, such as a deleted topic."""
    message = reader.poll(timeout)
    error = None if message is None else message.error()
    if error is None or error.code() == KafkaError._PARTITION_EOF:
        return message
    if error.code() in _TRANSIENT_ERRORS:
        return None
    raise KafkaException(error)


def topic_partitions(reader: Consumer, topic: str) -> set[int] | None:
    """Returns the topic's partitions, or `None` if a broker says that the topic does not exist."""
    metadata = reader.list_topics(topic, REQUEST_TIMEOUT)
    found = metadata.topics[topic]
    if found.partitions:
        return set(found.partitions)
    error = found.error or KafkaError(KafkaError._UNKNOWN_PARTITION)
    # A broker that lists no brokers has just started, and knows of no topic yet.
    if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART and metadata.brokers:
        return None
    raise KafkaException(error)


def is_forbidden(error: Exception) -> bool:
    cause = error.args[0] if isinstance(error, KafkaException) else None
    return isinstance(cause, KafkaError) and cause.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


def describe(error: Exception) -> str:
    """Returns the message of a Kafka error without its codes."""
    cause = error.args[0] if isinstance(error, KafkaException) else None
    return cause.str() if isinstance(cause, KafkaError) else str(error)


def partition_of(message: Message) -> Partition:
    return message.topic() or "", message.partition() or 0


def partition_list(partitions: Iterable[Partition], offset: int = -1001) -> list[TopicPartition]:
    """Builds librdkafka's partition list. The default offset is `OFFSET_INVALID`, meaning none."""
    return [TopicPartition(topic, number, offset) for topic, number in partitions]


def offsets(entries: Iterable[TopicPartition]) -> dict[Partition, int]:
    """Returns the offsets of `entries`, without logical ones such as `OFFSET_INVALID`."""
    return {(one.topic, one.partition): one.offset for one in entries if one.offset >= 0}


def log_login_failure(problems: ProblemLog, error: KafkaError) -> None:
    """Logs a refused login or certificate, which would otherwise show only as a timeout."""
    if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
        problems.failed(error.name())
    _kafka_log.debug("%s", error)
