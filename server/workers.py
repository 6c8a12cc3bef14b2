"""Asks the devices stage about its live state: a query goes on by-device, and the reply comes on NAME.replies."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Iterable
from typing import Any

from confluent_kafka import Message

from ..errors import CollstreamError
from ..pipeline.partitioning import partition_of
from ..serializers.queries import Query, Reply, dump_query, load_reply
from .link import Link
from .responses import HttpError

MAX_QUERIES_IN_FLIGHT = 32
# A worker drops a query that has expired by its own clock, which may be ahead of this one.
MAX_CLOCK_SKEW_SECONDS = 60
_STRAGGLER_SECONDS, _BUSY_SECONDS = 2, 0.25


class Workers:
    """Sends queries to the workers, and gathers their replies."""

    def __init__(self, link: Link) -> None:
        self._link, self._turns = link, asyncio.Semaphore(MAX_QUERIES_IN_FLIGHT)

    async def partitions(self) -> int:
        link = self._link
        await link.clients("by-device", "replies")
        if not ("by-device" in link.topics and "replies" in link.topics):
            raise HttpError(504, link.no_worker_yet())
        return link.topics["by-device"].partitions

    async def ask(self, kind: str, device: str, numbers: Iterable[int] = (), names: Iterable[str] = ()) -> Any:
        """The answer of the partition that holds a device."""
        partition = partition_of(device, await self.partitions())
        [answer] = await self._gather(Query("", 0, kind, device, (*numbers,), (*names,)), {partition})
        return answer

    async def ask_all(self, kind: str, text: str = "") -> list[Any]:
        """The answers of all the partitions that give one soon after the first."""
        return await self._gather(Query("", 0, kind, text), set(range(await self.partitions())))

    async def _gather(self, query: Query, partitions: set[int]) -> list[Any]:
        link, answers, replies, busy = self._link, dict[int, Any](), asyncio.Queue[Reply](), False
        expires_ms = round(1000 * (time.time() + link.timeout_seconds + MAX_CLOCK_SKEW_SECONDS))
        query, loop = query._replace(id=secrets.token_hex(12), expires_ms=expires_ms), asyncio.get_running_loop()
        clients, value = await link.clients(), dump_query(query)

        def send(partition: int) -> None:
            with contextlib.suppress(CollstreamError):  # The link finds and tells the cause.
                clients.sender.send(link.deployment.topic("by-device"), None, value, partition)

        def hear(message: Message) -> None:
            with contextlib.suppress(CollstreamError):
                replies.put_nowait(load_reply(message.value() or b""))

        listening = clients.tail.listening([(link.deployment.topic("replies"), 0)], [query.id.encode()], hear)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(link.timeout_seconds) as timeout, self._turns, listening:
                for partition in partitions:
                    send(partition)
                while not partitions <= answers.keys():
                    partition, busy, answer = await replies.get()
                    if busy:
                        await asyncio.sleep(_BUSY_SECONDS / len(partitions))
                        send(partition)
                    else:
                        answers[partition] = answer
                        timeout.reschedule(min(timeout.when() or 0, loop.time() + _STRAGGLER_SECONDS))
        if not answers:
            if busy:
                raise HttpError(429, "the workers are answering too many queries, so try again shortly")
            raise HttpError(504, f"no worker answered in {link.timeout_seconds:g} s; they are stopped, or behind")
        return [answers[partition] for partition in sorted(answers)]
