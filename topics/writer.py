"""Writing a few rows to a compacted topic, from a command."""

from collections.abc import Mapping

from confluent_kafka import KafkaError, KafkaException, Producer

from .admin import TIMEOUT_SECONDS
from .connection import Connection
from .trouble import failure


def write_rows(connection: Connection, topic: str, rows: Mapping[bytes, bytes | None]) -> None:
    """To a topic of one partition. Returns once Kafka has them."""
    config = {"enable.idempotence": True, "message.timeout.ms": 1000 * TIMEOUT_SECONDS}
    producer, errors = Producer(connection.confluent() | config), list[KafkaError | None]()
    try:
        for key, value in rows.items():
            producer.produce(topic, value, key, 0, lambda error, _: errors.append(error))
        producer.flush()
    except KafkaException as error:
        errors.append(error.args[0])
    for error in filter(None, errors):
        raise failure(f"write to topic {topic}", error)
