"""Takes letters, results and business metrics to Kafka. Each kind of traffic has a producer of its
own, so that neither a flood nor a large letter delays the rest, or a heartbeat."""

from confluent_kafka import KafkaError, Message

from . import _checks as checks
from ._failure import Failure, write_failure
from ._faults import Drops
from ._kafka import producer_config
from ._letters import Letter
from ._metrics import Metric, write_metric
from ._outlet import Delivery, Outlet
from ._retry import Command
from ._settings import Service
from ._wire import write_letter

# Beyond the producer's own timeout, whose error says more.
PATIENCE = 11.0
_LETTERS = {
    "message.timeout.ms": 10_000,
    "queue.buffering.max.kbytes": 32_768,
    "message.max.bytes": checks.LETTER_BYTES + 4_096,
    # It wins back most of what base64 adds.
    "compression.type": "zstd",
}
_METRICS = {
    "linger.ms": 50,
    "compression.type": "lz4",
    "queue.buffering.max.kbytes": 16_384,
    "queue.buffering.max.messages": 100_000,
    "message.timeout.ms": 120_000,
    "delivery.report.only.error": True,
}
_LAST_FLUSH = 5.0


class Courier:
    def __init__(self, service: Service) -> None:
        self._service = service
        every_report = {"delivery.report.only.error": False}
        self._letters = Outlet("letters", producer_config(service, _LETTERS) | every_report)
        self._metrics = Outlet("metrics", producer_config(service, _METRICS))
        self.drops = Drops("business metrics")

    def letter(self, letter: Letter) -> Delivery:
        value = write_letter(letter, self._service.name, self._service.strip_headers)
        # One key keeps a service's letters in their order.
        return self._send("dead-letters", self._service.name, value)

    def result(self, command: Command, failure: Failure | None) -> Delivery:
        result = {"id": command.id, "service": self._service.name, "attempt": command.attempt}
        details = {} if failure is None else write_failure(failure)
        value = checks.encode({**result, "ok": failure is None, **details})
        return self._send("results", f"{self._service.name}/{command.id}", value)

    def metric(self, metric: Metric) -> None:
        try:
            topic = f"{self._service.prefix}.metrics"
            self._metrics.produce(topic, None, write_metric(metric), self._count_failure)
        except Exception as error:
            self.drops.add(error)

    def close(self) -> None:
        self._metrics.close(_LAST_FLUSH)
        self._letters.close(1)

    def _send(self, topic: str, key: str, value: bytes) -> Delivery:
        return self._letters.send(f"{self._service.prefix}.{topic}", key, value)

    def _count_failure(self, error: KafkaError | None, _: Message) -> None:
        if error is not None:
            self.drops.add(error)
