"""The settings of each Kafka client. The application's beat our defaults, but not those on which
correctness rests."""

import logging
from collections.abc import Iterable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from ._faults import Trouble
from ._settings import Queue, Service

REQUEST_TIMEOUT = 3.0
# A record ends the wait at once; this only bounds how late a shutdown is noticed.
IDLE_POLL = 0.25
# How often a reader asks for a topic that does not exist.
MISSING_TOPIC_INTERVAL = 1.0

Config = dict[str, Any]
Partition = tuple[str, int]

_chatter = logging.getLogger("weir.kafka")
# librdkafka reconnects by itself, and a reader needs nothing of its group's coordinator.
_PASSING = (
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TRANSPORT,
    KafkaError._RESOLVE,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
)


class _Quiet:
    """Sends librdkafka's log to the debug level: in an outage each client repeats itself every
    second. The code that sees its call fail says so, once."""

    def log(self, _level: int, message: str, *arguments: object) -> None:
        _chatter.debug(message, *arguments)


def _config(service: Service, client_id: str, defaults: Config) -> Config:
    return {
        "bootstrap.servers": service.brokers,
        "client.id": client_id,
        "socket.nagle.disable": True,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 1_000,
        "enable.metrics.push": False,
        "allow.auto.create.topics": False,
        "logger": _Quiet(),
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
    # The default backoff of a second leaves a fast reader idle most of the time.
    ours = {"fetch.queue.backoff.ms": 10, "auto.offset.reset": "earliest"}
    return {
        **_config(service, f"{service.instance}-{client_id}", ours | defaults),
        **own,
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
    }


def queue_config(service: Service, queue: Queue, seat: object) -> Config:
    """For the consumer that `seat` tells from the others of its queue and instance."""
    given = {**service.kafka, **queue.kafka}
    # librdkafka would take five minutes to notice a new topic or partition.
    defaults: Config = {"topic.metadata.refresh.interval.ms": 10_000}
    # In a KIP-848 group the broker decides these, and librdkafka refuses them.
    if given.get("group.protocol") != "consumer":
        defaults["partition.assignment.strategy"] = "cooperative-sticky"
        defaults["session.timeout.ms"] = 10_000
        defaults["heartbeat.interval.ms"] = 1_000
    own = {**queue.kafka, "group.id": queue.group}
    # Consumers that shared a static id would fence each other.
    if given.get("group.instance.id"):
        own["group.instance.id"] = f"{given['group.instance.id']}-{seat}"
    return _consumer_config(service, f"{queue.name}-{seat}", defaults, own)


def reader_config(service: Service, client_id: str, own: Config) -> Config:
    """For a reader that is assigned its partitions, and never joins its group."""
    # Tuning meant for the service's own records must not delay a command.
    prompt = {
        "group.id": f"{service.prefix}.client",
        "fetch.min.bytes": 1,
        "fetch.wait.max.ms": 500,
        # A topic that the broker made on request would lack compaction.
        "allow.auto.create.topics": False,
        # The end of a partition proves that a fetch is allowed, even if the topic is empty.
        "enable.partition.eof": True,
    }
    return _consumer_config(service, client_id, {}, prompt | own)


def next_record(reader: Consumer, timeout: float) -> Message | None:
    """Raises on an error that needs a new reader, such as a topic that was deleted."""
    message = reader.poll(timeout)
    error = None if message is None else message.error()
    if error is None or error.code() == KafkaError._PARTITION_EOF:
        return message
    if error.code() in _PASSING:
        return None
    raise KafkaException(error)


def topic_partitions(reader: Consumer, topic: str) -> set[int] | None:
    """Gives the topic's partitions, or `None` if a broker says that the topic does not exist."""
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
    """Gives the words of a Kafka error without its codes."""
    cause = error.args[0] if isinstance(error, KafkaException) else None
    return cause.str() if isinstance(cause, KafkaError) else str(error)


def partition_of(message: Message) -> Partition:
    return message.topic() or "", message.partition() or 0


def listed(partitions: Iterable[Partition], offset: int = -1001) -> list[TopicPartition]:
    return [TopicPartition(topic, number, offset) for topic, number in partitions]


def offsets(entries: Iterable[TopicPartition]) -> dict[Partition, int]:
    """The partitions that have a definite offset."""
    return {(one.topic, one.partition): one.offset for one in entries if one.offset >= 0}


def refusals(trouble: Trouble, error: KafkaError) -> None:
    """A refused login would otherwise show only as a timeout."""
    if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
        trouble.report(error.name())
    _chatter.debug("%s", error)
