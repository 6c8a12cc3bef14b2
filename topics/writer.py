"""Writing a few rows to a compacted topic, from a command."""

from collections.abc import Iterable, Mapping

from confluent_kafka import KafkaError, KafkaException, Producer

from .admin import TIMEOUT_SECONDS, Admin
from .catalogue import MAX_MESSAGE_BYTES, MIN_MESSAGE_LIMIT_BYTES, max_message_bytes
from .connection import Connection
from .parts import Headers, in_parts, part_count, part_key
from .trouble import failure


def write_rows(connection: Connection, topic: str, rows: Mapping[bytes, bytes | None]) -> None:
    """To a topic of one partition. Returns once Kafka has them."""
    _write(connection, topic, ((key, value, {}) for key, value in rows.items()))


def write_large_row(
    admin: Admin, connection: Connection, topic: str, key: bytes, value: bytes | None, max_row_bytes: int
) -> None:
    """The same for one that may need parts. Those that any earlier value may have left are deleted."""
    keys, values, headers = in_parts([key], [value], max_message_bytes(admin.configs([topic]).get(topic, {})))
    outdated = range(len(keys) - 1, part_count(bytes(max_row_bytes), MIN_MESSAGE_LIMIT_BYTES) - 1)
    messages = zip(keys, values, headers or [{}], strict=True)
    _write(connection, topic, [*messages, *((part_key(key, index), None, {}) for index in outdated)])


def _write(connection: Connection, topic: str, messages: Iterable[tuple[bytes | None, bytes | None, Headers]]) -> None:
    config = {"enable.idempotence": True, "message.timeout.ms": 1000 * TIMEOUT_SECONDS}
    config |= {"message.max.bytes": MAX_MESSAGE_BYTES, "batch.size": 900_000}  # Every topic takes a batch of this size.
    producer, errors = Producer(connection.confluent() | config), list[KafkaError | None]()
    try:
        for key, value, headers in messages:
            producer.produce(topic, value, key, 0, lambda error, _: errors.append(error), headers={**headers})
        producer.flush()
    except KafkaException as error:
        errors.append(error.args[0])
    for error in filter(None, errors):
        raise failure(f"write to topic {topic}", error)
