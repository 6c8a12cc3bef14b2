"""A topic that every worker reads whole. A Faust GlobalTable goes stale or hangs, so a plain reader follows it."""

import asyncio
import threading
from collections.abc import Callable

from ..topics.reader import Reader
from .context import WorkerContext


class Follower:
    """Passes each committed message of a topic with one partition to `receive`, on a thread of its own."""

    def __init__(
        self, context: WorkerContext, kind: str, receive: Callable[[bytes | None, bytes | None], None]
    ) -> None:
        self._context, self._kind, self._receive = context, kind, receive
        self.offset = 0  # All before it has been passed on.

    async def start(self) -> None:
        """Returns once it has reached the end."""
        loop, context, reached = asyncio.get_running_loop(), self._context, asyncio.Event()

        def read() -> None:
            try:
                reader = Reader(context.connection, context.deployment, context.deployment.topic(self._kind), [0])
                while True:
                    for message in reader.poll():
                        self._receive(message.key(), message.value())
                    self.offset = reader.position(0)
                    if not reader.unread and not reached.is_set():
                        loop.call_soon_threadsafe(reached.set)
            except Exception as error:
                loop.call_soon_threadsafe(context.tasks.fail, error)

        threading.Thread(target=read, name=self._kind, daemon=True).start()
        await reached.wait()
