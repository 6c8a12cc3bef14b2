"""Reading a topic's committed messages without joining a group."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from .admin import TIMEOUT_SECONDS
from .connection import Connection
from .consumers import consumer_config, end_of_batch, raise_if_denied
from .deployment import Deployment
from .parts import Joiner, MissingPartsError
from .trouble import Trouble

_OFFSET_TAIL = -2000  # librdkafka reads this, less n, as n before the end.


class Reader:
    """Reads some partitions of one topic: from their beginnings, or given a mapping, from those offsets.

    A message in parts is given whole. It is left out if its first parts are before the start, or if compaction has
    removed them, which it does only for a later message with the same key.
    """

    def __init__(
        self,
        connection: Connection,
        deployment: Deployment,
        topic: str,
        partitions: Mapping[int, int] | range | list[int],
    ) -> None:
        starts = partitions if isinstance(partitions, Mapping) else dict.fromkeys(partitions, OFFSET_BEGINNING)
        self._connection, self._deployment = connection, deployment
        self._topic, self._trouble = topic, Trouble(connection)
        self.unread = set(starts)  # The partitions whose end has not yet been seen.
        self._joiner = Joiner()
        self._ends: dict[int, int] = {}
        self._passed = dict.fromkeys(starts, 0)
        config = {
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 100,
            "queued.max.messages.kbytes": 16 << 10,
            "error_cb": self._trouble,
        }
        self._consumer = Consumer(consumer_config(connection, deployment, [topic]) | config)
        self._consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in starts.items()])

    def poll(self, seconds: float = 0.1) -> list[Message]:
        """The next messages, if any come in this time. It rides out a broker's absence."""
        messages = []
        for message in self._consumer.consume(1, seconds) + self._consumer.consume(1000, 0):
            if (error := message.error()) is None:
                messages.append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                self.unread.discard(partition := message.partition() or 0)
                self._passed[partition] = message.offset() or 0
            elif error.code() == KafkaError._BAD_COMPRESSION:
                self._skip_batch(message.partition() or 0, message.offset() or 0)
            else:
                raise_if_denied(f"read topic {self._topic}", error)
                self._trouble(error)
        if self.unread:
            for partition, offset in {message.partition(): message.offset() for message in messages}.items():
                if partition in self.unread and offset is not None and offset + 1 >= self._end(partition):
                    self.unread.discard(partition)
        return messages if self._topic in self._deployment.sources else list(self._joined(messages))

    def _joined(self, messages: list[Message]) -> Iterator[Message]:
        for message in messages:
            try:
                if (whole := self._joiner.add(message)) is not None:
                    yield whole
            except MissingPartsError:
                continue

    def position(self, partition: int) -> int:
        """The offset after all that has been polled, markers included."""
        return max(self._consumer.position([TopicPartition(self._topic, partition)])[0].offset, self._passed[partition])

    def _skip_batch(self, partition: int, start: int) -> None:
        """Pass a batch that is too large to open, as a worker does."""
        end = end_of_batch(self._connection, self._deployment, self._topic, partition, start)
        self._consumer.seek(TopicPartition(self._topic, partition, end))

    def _end(self, partition: int) -> float:
        """A partition's end offset when it was first read.

        The client reports an end only after a pause, which a busy partition never has.
        """
        if partition not in self._ends:
            _, end = self._consumer.get_watermark_offsets(TopicPartition(self._topic, partition), cached=True)
            if end <= 0:
                return math.inf
            self._ends[partition] = end
        return self._ends[partition]

    def to_end(self) -> Iterator[Message]:
        """Every message up to each partition's end, which is its first transaction that is still open."""
        heard = time.monotonic()
        while self.unread:
            if messages := self.poll(0.02):
                yield from messages
                heard = time.monotonic()
            elif time.monotonic() > heard + TIMEOUT_SECONDS:
                raise self._trouble.unreachable()
            self._trouble.raise_if_refused()

    def close(self) -> None:
        self._consumer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def newest(partitions: int, messages: int) -> dict[int, int]:
    """Where a `Reader` starts, to read about this many of a topic's last messages, an equal share of each partition."""
    return dict.fromkeys(range(partitions), _OFFSET_TAIL - math.ceil(messages / partitions))
