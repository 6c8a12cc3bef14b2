"""A topic that every worker reads whole. A Faust GlobalTable goes stale or hangs, so a plain reader follows it."""

import asyncio
import threading
from collections.abc import Callable

from ..topics.reader import Reader
from .context import WorkerContext


async def follow(context: WorkerContext, kind: str, receive: Callable[[bytes | None, bytes | None], None]) -> None:
    """Pass each committed message to `receive`, on a thread of its own. Returns once it has reached the end."""
    loop, topic, reached = asyncio.get_running_loop(), context.deployment.topic(kind), asyncio.Event()

    def read() -> None:
        try:
            partitions = range(context.cluster.topics[topic].partitions)
            reader, behind = Reader(context.connection, context.deployment, topic, partitions), True
            while True:
                for message in reader.poll():
                    receive(message.key(), message.value())
                if behind and not reader.unread:
                    behind = False
                    loop.call_soon_threadsafe(reached.set)
        except Exception as error:
            loop.call_soon_threadsafe(context.tasks.fail, error)

    threading.Thread(target=read, name=kind, daemon=True).start()
    await reached.wait()
