"""Reads the ends of partitions, but only while a request waits for something there."""

import asyncio
import contextlib
import queue
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass

from confluent_kafka import Consumer, Message, TopicPartition

from ..errors import CollstreamError
from ..topics.admin import Admin
from ..topics.connection import Connection
from ..topics.consumers import consumer_config, raise_if_denied
from ..topics.deployment import Deployment
from ..topics.parts import Joiner, MissingPartsError

# Finding a partition's end costs a round trip. So once nobody waits, it is still read until either of these is reached.
MAX_IDLE_SECONDS, MAX_IDLE_MESSAGES = 30, 500
# A partition that is added waits for the fetch in flight, and for the poll.
_FETCH_WAIT_MS, _POLL_SECONDS = 20, 0.01

Partition = tuple[str, int]
Listener = Callable[[Message], None]


@dataclass
class _Watch:
    started: asyncio.Task[None]
    requests: int = 0
    idle_messages: int = 0
    timer: asyncio.TimerHandle | None = None


class Tail:
    """Gives new messages to the requests that wait for their keys.

    One thread owns the consumer, and drops the messages that nobody wants. All else runs on the event loop.
    """

    def __init__(
        self, connection: Connection, deployment: Deployment, admin: Admin, fail: Callable[[CollstreamError], None]
    ) -> None:
        config = {
            "auto.offset.reset": "earliest",
            "enable.partition.eof": False,
            "fetch.wait.max.ms": _FETCH_WAIT_MS,
            "queued.max.messages.kbytes": 8 << 10,
        }
        self._consumer = Consumer(consumer_config(connection, deployment, []) | config)
        self._admin, self._fail, self._loop = admin, fail, asyncio.get_running_loop()
        self._watches: dict[Partition, _Watch] = {}
        self._listeners: dict[bytes | None, set[Listener]] = {}
        # A partition and the offset to read it from, or None to stop reading it. None alone ends the thread.
        self._orders = queue.SimpleQueue[tuple[Partition, int | None] | None]()
        self.thread = threading.Thread(target=self._run, name="tail", daemon=True)
        self.thread.start()

    @contextlib.asynccontextmanager
    async def listening(
        self, partitions: Collection[Partition], keys: Collection[bytes], listener: Listener
    ) -> AsyncIterator[None]:
        """Within the block, `listener` gets every new message of these partitions that has one of the keys."""
        if new := [partition for partition in partitions if partition not in self._watches]:
            started = self._loop.create_task(self._start(new))
            started.add_done_callback(lambda task: task.cancelled() or task.exception())  # Nobody may wait that long.
            self._watches |= {partition: _Watch(started) for partition in new}
        watches = {partition: self._watches[partition] for partition in partitions}
        for watch in watches.values():
            watch.requests += 1
        for key in keys:
            self._listeners.setdefault(key, set()).add(listener)
        try:
            for started in {watch.started for watch in watches.values()}:
                await asyncio.shield(started)
            yield
        finally:
            for key in keys:
                self._listeners[key].discard(listener)
                if not self._listeners[key]:
                    del self._listeners[key]
            for partition, watch in watches.items():
                self._leave(partition, watch)

    async def _start(self, partitions: list[Partition]) -> None:
        try:
            ends = await asyncio.to_thread(self._admin.end_offsets, partitions, committed=False)
        except CollstreamError:
            for partition in partitions:
                del self._watches[partition]
            raise
        for order in ends.items():
            self._orders.put(order)

    def _leave(self, partition: Partition, watch: _Watch) -> None:
        watch.requests -= 1
        if not watch.requests:
            if watch.timer:
                watch.timer.cancel()
            watch.idle_messages, watch.timer = 0, self._loop.call_later(MAX_IDLE_SECONDS, self._stop, partition, watch)

    def _stop(self, partition: Partition, watch: _Watch) -> None:
        if not watch.requests and watch.started.done() and self._watches.get(partition) is watch:
            del self._watches[partition]
            self._orders.put((partition, None))

    def _deliver(self, wanted: list[Message], counts: Counter[Partition]) -> None:
        for message in wanted:
            for listener in self._listeners.get(message.key(), ()):
                listener(message)
        for partition, count in counts.items():
            if (watch := self._watches.get(partition)) and not watch.requests:
                watch.idle_messages += count
                if watch.idle_messages > MAX_IDLE_MESSAGES:
                    self._stop(partition, watch)

    def _run(self) -> None:
        consumer, joiner, assigned = self._consumer, Joiner(), 0
        with contextlib.closing(consumer):
            while True:
                try:
                    order = self._orders.get(block=not assigned, timeout=1)
                except queue.Empty:
                    self._read(joiner, _POLL_SECONDS if assigned else 0)
                    continue
                if order is None:
                    return
                partition, offset = order
                if offset is None:
                    consumer.incremental_unassign([TopicPartition(*partition)])
                else:
                    consumer.incremental_assign([TopicPartition(*partition, offset)])
                assigned += -1 if offset is None else 1

    def _read(self, joiner: Joiner, seconds: float) -> None:
        wanted, counts = [], Counter[Partition]()
        for message in self._consumer.consume(1, seconds) + self._consumer.consume(1000, 0):
            try:
                if error := message.error():
                    raise_if_denied(f"read topic {message.topic()}", error)
                    continue
                counts[message.topic() or "", message.partition() or 0] += 1
                if (whole := joiner.add(message)) is not None and whole.key() in self._listeners:
                    wanted.append(whole)
            except MissingPartsError:  # Reading began in the middle of another request's reply.
                continue
            except CollstreamError as trouble:
                self._loop.call_soon_threadsafe(self._fail, trouble)
        if counts:
            self._loop.call_soon_threadsafe(self._deliver, wanted, counts)

    def close(self) -> None:
        self._orders.put(None)
