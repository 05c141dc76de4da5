"""Turns JSON lines into framed Avro records in hex, and back, with Confluent's own client.

avro.py write REGISTRY_URL TOPIC SCHEMA
avro.py read REGISTRY_URL TOPIC

In the input, {"$hex": "00ff"} stands for bytes.
"""

import json
import sys
from datetime import UTC, datetime, timedelta

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

EPOCH = datetime.fromtimestamp(0, UTC)


def epoch_millis(value: object) -> int:
    if not isinstance(value, datetime):
        raise TypeError(f"{value!r} has no JSON form")
    return (value - EPOCH) // timedelta(milliseconds=1)


def with_bytes(fields: dict[str, object]) -> object:
    return bytes.fromhex(str(fields["$hex"])) if "$hex" in fields else fields


def write(url: str, topic: str, schema: str) -> None:
    serialize = AvroSerializer(SchemaRegistryClient({"url": url}), schema)
    context = SerializationContext(topic, MessageField.VALUE)
    for line in sys.stdin:
        record = serialize(json.loads(line, object_hook=with_bytes), context)
        print((record or b"").hex())


def read(url: str, topic: str) -> None:
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": url}))
    context = SerializationContext(topic, MessageField.VALUE)
    for line in sys.stdin:
        event = deserialize(bytes.fromhex(line), context)
        print(json.dumps(event, default=epoch_millis))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", url, topic, schema]:
            write(url, topic, schema)
        case ["read", url, topic]:
            read(url, topic)
        case _:
            sys.exit(__doc__)
