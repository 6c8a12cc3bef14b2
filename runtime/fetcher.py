"""Fetching an agent's inputs, with a consumer that joins no group."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Collection
from typing import cast

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition
from faust.types import TP

from ..topics.consumers import consumer_config, raise_if_denied
from ..topics.parts import Joiner, MissingPartsError
from .context import WorkerContext
from .gaps import find_earlier_parts, pass_missing_offsets, refuse_batch
from .inputs import Input

log = logging.getLogger(__name__)

MAX_FETCHED_BYTES, MAX_FETCHED_PARTITION_BYTES = 64 << 20, 4 << 20
# Messages are copied out of the client so many at a time, whatever their size.
_PULL_MESSAGES = 128
# The client carries on, at the same offset, in a topic that has been deleted and made again. So the topic's id is
# checked after a fetch, unless it was checked this recently.
_TOPIC_ID_SECONDS = 0.25


class Fetcher:
    """Fills the inputs' buffers. Only `fetch` and `pause_full` use the client, and they must not overlap."""

    def __init__(self, context: WorkerContext, topics: Collection[str]) -> None:
        self._context, self._topics = context, topics
        self.inputs: dict[TP, Input] = {}
        self._assigned: dict[TP, Input] = {}  # As the client has them.
        self._paused: set[Input] = set()  # Until they have room.
        self._stopped: set[Input] = set()  # At offsets that cannot be read.
        self._joiner = None if context.deployment.sources.keys() & topics else Joiner()
        self._consumer = self._connect()

    def _connect(self) -> Consumer:
        config = {
            "auto.offset.reset": "error",
            # A broker answers as soon as it has a message. This is how long a newly added input may have to wait.
            "fetch.wait.max.ms": 50,
            "queued.max.messages.kbytes": 8 << 10,  # Enough for a whole slice to arrive while the last is handled.
        }
        return Consumer(consumer_config(self._context.connection, self._context.deployment, self._topics) | config)

    def read_from(self, tp: TP, offset: int, topic_id: str) -> Input:
        self.inputs[tp] = Input(tp, topic_id, offset)
        return self.inputs[tp]

    async def fetch(self, wait_seconds: float) -> None:
        """Take what the client has, until some input is full. If it has nothing, wait this long for a message."""
        await self._restart_recreated()
        self._reassign()
        if not self._assigned or any(map(self._is_full, self._assigned.values())):
            return await asyncio.sleep(wait_seconds)
        filled = set[Input]()
        if wait_seconds:
            filled |= self._distribute(await asyncio.to_thread(self._consumer.consume, 1, wait_seconds))
        while messages := self._consumer.consume(_PULL_MESSAGES, 0):
            filled |= (last := self._distribute(messages))
            if len(messages) < _PULL_MESSAGES or any(map(self._is_full, last)):
                break
        if filled:
            await self._context.check_topic_ids({i.tp.topic for i in filled}, time.monotonic() - _TOPIC_ID_SECONDS)
            await self._restart_recreated()
        return None

    def pause_full(self) -> None:
        """Make way for the other inputs. The client then drops what it had fetched ahead, so do it only when stuck."""
        self._paused.update(filter(self._is_full, self._assigned.values()))

    def _is_full(self, input: Input, share: float = 1.0) -> bool:
        return input.size_bytes > share * min(MAX_FETCHED_PARTITION_BYTES, MAX_FETCHED_BYTES / (len(self.inputs) or 1))

    def _reassign(self) -> None:
        self._paused = {i for i in self._paused if self.inputs.get(i.tp) is i and self._is_full(i, 0.5)}
        idle = self._paused | self._stopped
        wanted = {tp: input for tp, input in self.inputs.items() if input not in idle} if idle else self.inputs
        if wanted == self._assigned:
            return
        if old := [TopicPartition(*tp) for tp, input in self._assigned.items() if wanted.get(tp) is not input]:
            self._consumer.incremental_unassign(old)
        if new := [TopicPartition(*tp, i.fetched) for tp, i in wanted.items() if self._assigned.get(tp) is not i]:
            self._consumer.incremental_assign(new)
        self._assigned = dict(wanted)

    async def _restart_recreated(self) -> None:
        topics = self._context.cluster.topics
        if stale := [tp for tp, input in self.inputs.items() if input.topic_id != topics[tp.topic].id]:
            for tp in stale:
                log.warning("Topic %s was deleted and made again; reading partition %d from its start", *tp)
                self.read_from(tp, 0, topics[tp.topic].id)
            # The client remembers the old topic's partitions and their leaders' epochs.
            old, self._consumer, self._assigned = self._consumer, self._connect(), {}
            await asyncio.to_thread(old.close)

    def _distribute(self, messages: list[Message]) -> set[Input]:
        """Give each run of messages to its input, and return those inputs."""
        filled = set()
        for topic, of_topic in itertools.groupby(messages, Message.topic):
            for partition, of_partition in itertools.groupby(of_topic, Message.partition):
                input, run = self._assigned.get((topic, partition)), list(of_partition)  # pyright: ignore[reportArgumentType]
                start = 0
                for place in [*itertools.compress(itertools.count(), map(Message.error, run)), len(run)]:
                    if place > start and input and input not in self._stopped:
                        self._add(input, run[start:place])
                        filled.add(input)
                    if place < len(run):
                        self._note_error(input, run[place])
                    start = place + 1
        return filled

    def _add(self, input: Input, messages: list[Message]) -> None:
        if self._joiner and any(map(Message.headers, messages)):
            self._add_joined(input, messages, self._joiner)
        else:
            input.add(messages)
        _, input.known_end = self._consumer.get_watermark_offsets(TopicPartition(*input.tp), cached=True)

    def _add_joined(self, input: Input, messages: list[Message], joiner: Joiner) -> None:
        for message in messages:
            offset = message.offset() or 0
            try:
                whole = joiner.add(message)
            except MissingPartsError:
                return self._stop(input, find_earlier_parts(self._context, input, offset))
            input.skip_to(offset + 1) if whole is None else input.add([whole])
        return None

    def _note_error(self, input: Input | None, message: Message) -> None:
        error = cast(KafkaError, message.error())
        raise_if_denied(f"read topic {message.topic()}", error)
        if input is None or input in self._stopped:
            return
        if error.code() == KafkaError._PARTITION_EOF:
            input.skip_to(max(input.fetched, message.offset() or 0))
            input.known_end = input.fetched
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._stop(input, pass_missing_offsets(self._context, input))
        elif error.code() == KafkaError._BAD_COMPRESSION:
            self._stop(input, refuse_batch(self._context, input, message.offset() or 0))
        else:
            log.debug("Cannot read %s, partition %d, yet: %s", *input.tp, error.str())

    def _stop(self, input: Input, passing_gap: Awaitable[None]) -> None:
        async def go_on_after() -> None:
            await passing_gap
            self._stopped.remove(input)

        self._stopped.add(input)
        self._consumer.incremental_unassign([TopicPartition(*self._assigned.pop(input.tp).tp)])
        self._context.tasks.spawn(go_on_after())
