"""A producer with a thread that serves its callbacks."""

import threading
from collections.abc import Callable
from concurrent import futures

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ._faults import Trouble, persist, spawn
from ._kafka import IDLE_POLL, Config, refusals

Delivery = futures.Future[None]
Report = Callable[[KafkaError | None, Message], None]


class Unconfirmed(Exception):
    """Kafka has not confirmed the record. It may have arrived, and to send it again is safe."""


class Outlet:
    """The producer is made when it is first needed, and again if it has failed for good."""

    def __init__(self, name: str, config: Config) -> None:
        self._name = name
        self._config = config | {"error_cb": self._on_error}
        self._their_error_cb = config.get("error_cb")
        self._login = Trouble(f"connect to Kafka for {name}")
        self._lock = threading.Lock()
        self._producer: Producer | None = None
        self._pump: threading.Thread | None = None
        self._broken = False
        self._closed = threading.Event()

    def open(self) -> Producer:
        with self._lock:
            if self._closed.is_set():
                raise RuntimeError("the client has shut down")
            if self._producer is None:
                self._producer = Producer(self._config)
            if self._pump is None:
                trouble = Trouble(f"serve the producer of {self._name}")
                self._pump = spawn(self._name, lambda: persist(self._serve, trouble, self._closed))
            return self._producer

    def produce(self, topic: str, key: str | None, value: bytes, report: Report) -> None:
        """Never waits. Raises if the buffer is full."""
        self.open().produce(topic, value, key, on_delivery=report)

    def send(self, topic: str, key: str, value: bytes) -> Delivery:
        """Never waits or raises. The delivery fails only with `Unconfirmed`."""
        delivery = Delivery()

        def report(error: object, _: object = None) -> None:
            if error is None:
                delivery.set_result(None)
            else:
                cause = f"Kafka has not confirmed the record for {topic}: {error}"
                delivery.set_exception(Unconfirmed(cause))

        try:
            self.produce(topic, key, value, report)
        except (KafkaException, BufferError, RuntimeError) as error:
            report(error)
        return delivery

    def close(self, patience: float) -> None:
        """Every record is delivered or reported as failed by the time that this returns."""
        with self._lock:
            self._closed.set()
            producer, self._producer = self._producer, None
        if producer is not None and producer.flush(patience):
            _give_up(producer)

    def _serve(self) -> None:
        producer = self._producer
        if producer is None:
            self._closed.wait(IDLE_POLL)
            return
        producer.poll(IDLE_POLL)
        if self._broken:
            with self._lock:
                self._broken, self._producer = False, None
            _give_up(producer)

    def _on_error(self, error: KafkaError) -> None:
        self._broken |= error.fatal()
        refusals(self._login, error)
        if self._their_error_cb is not None:
            self._their_error_cb(error)


def _give_up(producer: Producer) -> None:
    producer.purge()
    producer.flush(1)


def confirm(delivery: Delivery, patience: float) -> None:
    try:
        delivery.result(patience)
    except futures.TimeoutError:
        raise Unconfirmed(f"Kafka has not answered in {patience:g} s") from None
