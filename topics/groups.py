"""How far a consumer group has come."""

import threading
from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from .connection import Connection
from .trouble import UnreachableError

_REQUEST_SECONDS = 5


def committed(
    consumer: Consumer, group: str, partitions: Iterable[tuple[str, int]], seconds: float
) -> list[TopicPartition]:
    """The offsets that the consumer's group has committed, negative where it has none. This blocks."""
    try:
        found = consumer.committed([TopicPartition(*each) for each in partitions], seconds)
        errors = [each.error for each in found if each.error]
    except KafkaException as exception:
        found, errors = [], exception.args
    for error in errors:
        raise _unreadable(group, error)
    return found


def _unreadable(group: str, error: KafkaError) -> UnreachableError:
    return UnreachableError(f"cannot read the offsets of group {group}: {error.str()}")


class GroupProgress:
    """The offset that a group has committed for a topic of one partition.

    It asks as a consumer that never joins. An admin client's request could abort the process when a broker is lost.
    """

    def __init__(self, connection: Connection, group: str, topic: str) -> None:
        self._connection, self._group, self._topic = connection, group, topic
        self._consumer: Consumer | None = None
        self._lock = threading.Lock()  # A caller that has given up may still be waiting for its answer.

    def offset(self) -> int:
        """0 if it has committed none. This blocks."""
        with self._lock:
            if self._consumer is None:
                config = {"group.id": self._group, "enable.auto.commit": False}
                self._consumer = Consumer(self._connection.confluent() | config)
            try:
                self._consumer.consume(1000, 0)  # Or its errors and log lines pile up.
            except KafkaException as error:
                raise _unreadable(self._group, error.args[0]) from None
            return max(0, committed(self._consumer, self._group, [(self._topic, 0)], _REQUEST_SECONDS)[0].offset)
