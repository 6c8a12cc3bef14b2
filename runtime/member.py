"""An agent's membership of its consumer group, which shares out the partitions and keeps the offsets."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from faust.types import TP

from ..errors import CollstreamError
from ..topics.consumers import raise_if_denied
from ..topics.groups import committed
from ..topics.trouble import UnreachableError, failure
from .context import WorkerContext
from .inputs import Input

log = logging.getLogger(__name__)
T = TypeVar("T")
_POLL_SECONDS, _MAX_POLL_SECONDS, _REQUEST_SECONDS = 0.1, 300, 10

OnRebalance = Callable[[set[TP]], Awaitable[None]]


class Member:
    """A consumer that fetches nothing. Rebalances are cooperative: partitions that stay are never interrupted.

    The client serves one call at a time, and a rebalance waits inside one for the agent. So it has its own thread.
    """

    def __init__(self, context: WorkerContext, group: str, on_assign: OnRebalance, on_revoke: OnRebalance) -> None:
        self._context, self._group, self._on_assign, self._on_revoke = context, group, on_assign, on_revoke
        self.settled = False  # In the group, and not in the middle of giving partitions up.
        self._loop, self._thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, group)
        self._uncommitted: dict[TP, TopicPartition] = {}
        self._to_commit = asyncio.Event()
        self._leaving, self._last_warning = False, ""
        session_seconds = context.options.session_seconds
        config = {
            "group.id": group,
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": int(1000 * session_seconds),
            "heartbeat.interval.ms": 1000,
            "max.poll.interval.ms": int(1000 * max(session_seconds, _MAX_POLL_SECONDS)),
            "topic.metadata.refresh.interval.ms": 5000,  # How soon added partitions are noticed.
            "enable.auto.commit": False,
        }
        self._consumer = Consumer(context.connection.confluent() | config)

    def join(self, topics: Iterable[str]) -> None:
        if not self._leaving:
            self._consumer.subscribe(list(topics), on_assign=self._assigned, on_revoke=self._revoked)
            self._context.tasks.spawn(self._keep_polling())

    async def leave(self) -> None:
        """So that the others need not wait out the session."""
        self._leaving = True
        await self._call(self._consumer.close)

    def note_safe(self, input: Input) -> None:
        """Have its safe offset committed. A failure costs only some repeated reading, or a stale lag figure."""
        self._uncommitted[input.tp] = TopicPartition(*input.tp, input.safe, self._note(input.topic_id))
        self._to_commit.set()

    async def commit(self) -> None:
        if offsets := list(self._uncommitted.values()):
            await self._call(self._commit, offsets)

    async def offsets(self, tps: Iterable[TP]) -> dict[TP, int]:
        """The offsets that the group has committed, less those of topics that have since been made again."""
        topics = self._context.cluster.topics
        return {
            TP(found.topic, found.partition): found.offset
            for found in await self._committed(tps)
            if found.offset >= 0 and _agrees(found, self._note(topics[found.topic].id))
        }

    async def confirm(self, tp: TP) -> None:
        """Wait until the coordinator takes a commit from this member. One that was frozen may have been replaced."""
        while True:
            with contextlib.suppress(UnreachableError):
                offset = max(0, (await self._committed([tp]))[0].offset)
                if await self._call(self._commit, [TopicPartition(*tp, offset)]):
                    return
            await asyncio.sleep(0.5)

    def _note(self, topic_id: str) -> str:
        """An offset holds only while both its topic and the one that it was passed on to are the same."""
        return f"{topic_id} {self._context.cluster.topics[self._context.deployment.topic('by-device')].id}"

    def _committed(self, tps: Iterable[TP]) -> Awaitable[list[TopicPartition]]:
        return self._call(committed, self._consumer, self._group, list(tps), _REQUEST_SECONDS)

    def _call(self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return self._loop.run_in_executor(self._thread, function, *arguments)

    async def _keep_polling(self) -> None:
        """Driven by the event loop, so that a worker that hangs loses its partitions in the end."""
        while not self._leaving:
            if (message := await self._call(self._consumer.poll, 0)) is not None and (error := message.error()):
                self._note_error(error)
            self._to_commit.clear()
            if not self._leaving:
                await self.commit()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._to_commit.wait()

    def _note_error(self, error: KafkaError) -> None:
        raise_if_denied(f"consume in group {self._group}", error)
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise failure(f"consume in group {self._group}", error)
        if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
            raise CollstreamError("the brokers do not allow this COLLSTREAM_SESSION_SECONDS")
        older = error.code() == KafkaError.INCONSISTENT_GROUP_PROTOCOL
        if (warning := "waiting for workers of release 0.1.0 to stop" if older else error.str()) != self._last_warning:
            log.warning("Group %s: %s", self._group, warning)
        self._last_warning = warning

    def _commit(self, offsets: list[TopicPartition]) -> bool:
        try:
            if any(each.error for each in self._consumer.commit(offsets=offsets, asynchronous=False)):
                return False
        except KafkaException:
            return False
        self._loop.call_soon_threadsafe(self._forget_committed, offsets)
        return True

    def _forget_committed(self, offsets: list[TopicPartition]) -> None:
        for each in offsets:
            if self._uncommitted.get(tp := TP(each.topic, each.partition)) is each:
                del self._uncommitted[tp]

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign([])  # Or the client would fetch them.
        self._tell_agent(self._on_assign, partitions)
        self.settled, self._last_warning = True, ""

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.settled = False
        self._tell_agent(self._on_revoke, partitions)
        last = (self._uncommitted.pop(TP(each.topic, each.partition), None) for each in partitions)
        if (offsets := list(filter(None, last))) and not self._leaving:
            self._commit(offsets)
        consumer.incremental_unassign([])

    def _tell_agent(self, handle: OnRebalance, partitions: list[TopicPartition]) -> None:
        async def tell() -> None:
            await handle({TP(each.topic, each.partition) for each in partitions})

        if not self._leaving:
            asyncio.run_coroutine_threadsafe(tell(), self._loop).result()


def _agrees(committed: TopicPartition, note: str) -> bool:
    """Kafka's own tools leave no note. To one that another client wrote, this client may add stray bytes."""
    try:
        found = (committed.metadata or "").encode()
    except UnicodeDecodeError as error:
        found = error.object
    return not found or found.startswith(note.encode())
