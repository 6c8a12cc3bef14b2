"""Reading a deployment's topics into tables, as of a checkpoint."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import Message

from ...errors import CollstreamError
from ...pipeline.stages.protocol import KeyValueStore
from ...runtime.table import CURSOR_KEY
from ...runtime.transactions import TRANSACTION_SECONDS
from ...serializers.bookmarks import Cursor, load_checkpoint, load_cursor
from ...topics.admin import Admin, TopicInfo
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ...topics.reader import Reader

# A dead worker's transaction hides what follows it until Kafka aborts that.
_PATIENCE_SECONDS = 2 * TRANSACTION_SECONDS
_BRIEF_SECONDS, _MAX_ROUNDS = 5, 20
# A row of the trainer's changelog that every restore writes anew.
RESTORED_KEY = b"\0restored"


class Kafka(NamedTuple):
    """A deployment on its cluster."""

    connection: Connection
    deployment: Deployment
    admin: Admin
    topics: dict[str, TopicInfo]  # Those of its own that exist, by their full names.

    def end(self, kind: str, partition: int = 0, *, committed: bool = True) -> int:
        tp = self.deployment.topic(kind), partition
        return self.admin.end_offsets([tp], committed=committed)[tp]

    def start(self, kind: str, partition: int, cursor: Cursor | None) -> int:
        """Where the agent that has this cursor goes on."""
        tp = self.deployment.topic(kind), partition
        first = self.admin.first_offsets([tp])[tp]
        return max(first, cursor.offset) if cursor and cursor.topic_id == self.topics[tp[0]].id else first

    def between(self, kind: str, partition: int, start: int, end: int) -> Iterator[Message]:
        if start < end:
            with contextlib.closing(Log(self, kind, partition, start)) as log:
                yield from log.before(end)


class Log:
    """One partition's committed messages, taken up to an exact offset."""

    def __init__(self, kafka: Kafka, kind: str, partition: int, start: int) -> None:
        self._kafka, self._kind, self._partition, self._topic = kafka, kind, partition, kafka.deployment.topic(kind)
        self._start, self._reader, self._polled = start, None, deque[Message]()

    def before(self, end: float) -> Iterator[Message]:
        kafka, heard_at = self._kafka, time.monotonic()
        if end <= self._start:
            return
        self._reader = reader = self._reader or Reader(
            kafka.connection, kafka.deployment, self._topic, {self._partition: self._start}
        )
        while True:
            while self._polled:
                if (self._polled[0].offset() or 0) >= end:
                    return
                yield self._polled.popleft()
                heard_at = time.monotonic()
            if reader.position(self._partition) >= end:
                return
            if time.monotonic() > heard_at + _PATIENCE_SECONDS:
                raise CollstreamError(
                    f"partition {self._partition} of {self._topic} cannot be read to its end: Kafka is away, or a"
                    " transaction on it is still open"
                )
            self._polled += reader.poll(0.02)

    def close(self) -> None:
        if self._reader:
            self._reader.close()


class Changelog(Log):
    """A partition of a compacted topic, copied into a table."""

    def __init__(self, kafka: Kafka, kind: str, partition: int, table: KeyValueStore) -> None:
        super().__init__(kafka, kind, partition, kafka.start(kind, partition, None))
        self._table = table

    @property
    def checkpoint(self) -> tuple[int, int]:
        """The number and the offset of the last one copied. Release 0.1.0 gave them no numbers."""
        row = self._table.get(CURSOR_KEY)
        return (load_checkpoint(row), load_cursor(row).offset) if row else (0, -1)

    def catch_up(self, *, committed: bool = True) -> None:
        """Copy every whole transaction. Unless `committed`, it waits for those that are open now.

        While it reads, compaction may drop a row in favour of one past the end. So it goes on to each new end.
        """
        for _ in range(_MAX_ROUNDS):
            began = time.monotonic()
            for message in self.before(self._kafka.end(self._kind, self._partition, committed=committed)):
                self._table.put(message.key() or b"", message.value())
            if time.monotonic() < began + _BRIEF_SECONDS:
                return
        raise CollstreamError(f"{self._topic} is written faster than this machine can read it")

    def take_checkpoint(self) -> None:
        """Copy the next one, whose cursor is its last row."""
        for message in self.before(float("inf")):
            self._table.put(message.key() or b"", message.value())
            if message.key() == CURSOR_KEY:
                return


def copy(kafka: Kafka, partition: int, tables: dict[str, KeyValueStore], *, committed: bool = True) -> int:
    """Fill the tables, by the kind of their topics, as of one checkpoint of their owner. Returns its number."""
    with contextlib.ExitStack() as stack:
        logs = [
            stack.enter_context(contextlib.closing(Changelog(kafka, kind, partition, table)))
            for kind, table in tables.items()
        ]
        for log in logs * len(logs):  # The first falls behind while the second is read.
            log.catch_up(committed=committed)
        while len({log.checkpoint for log in logs}) > 1:
            min(logs, key=lambda log: log.checkpoint).take_checkpoint()
        return logs[0].checkpoint[0]


def cursor_in(table: KeyValueStore) -> Cursor | None:
    return load_cursor(row) if (row := table.get(CURSOR_KEY)) else None
