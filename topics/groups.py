"""Watching how far another consumer group has come."""

import threading

from confluent_kafka import Consumer, KafkaException, TopicPartition

from .connection import Connection
from .trouble import UnreachableError

_REQUEST_SECONDS = 5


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
                [found] = self._consumer.committed([TopicPartition(self._topic, 0)], _REQUEST_SECONDS)
                if found.error:
                    raise KafkaException(found.error)
            except KafkaException as error:
                raise UnreachableError(f"cannot read group {self._group}: {error.args[0].str()}") from None
            return max(0, found.offset)
