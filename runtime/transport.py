"""A Faust transport that delivers slices of what the app's fetcher has read."""

import asyncio
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import faust.transport.base
from faust.types import TP, Message

from .inputs import Slice

if TYPE_CHECKING:
    from .app import App

# A message ends a wait at once. These are how soon other changes are seen, such as that an input is no longer held.
_IDLE_WAIT_SECONDS, _HELD_WAIT_SECONDS = 0.1, 0.01


class Consumer(faust.transport.base.Consumer):
    """One slice is out at a time, so nothing waits in Faust's queues."""

    mundane_level = "debug"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._app = cast("App", self.app)
        self.handled = asyncio.Event()

    async def subscribe(self, topics: Iterable[str]) -> None:
        self._app.member.join(set(topics) - self.app.tables.changelog_topics)  # Tasks read those themselves.

    def assignment(self) -> set[TP]:
        return self._app.assigned

    async def _drain_messages(self, fetcher: Any) -> None:
        app, wait_seconds = self._app, 0.0
        while True:
            await app.fetcher.fetch(wait_seconds)
            inputs = app.inputs.values()
            batches = []
            if not app.context.producer.full:
                batches = app.scheduler.next_slice([input for input in inputs if not input.held])
                if not any(batch.size for batch in batches):
                    app.fetcher.pause_full()
            if batches:
                wait_seconds = 0.0
                await self._hand_over(batches)
            else:
                wait_seconds = _HELD_WAIT_SECONDS if any(i.messages or i.behind for i in inputs) else _IDLE_WAIT_SECONDS

    async def _hand_over(self, batches: Slice) -> None:
        first = batches[0].input
        message = Message(*first.tp, first.cursor, time.time(), 0, None, None, cast(bytes, batches), None)
        message.generation_id = self.app.consumer_generation_id
        self.handled.clear()
        await self.callback(message)
        await self.handled.wait()


Consumer.__abstractmethods__ = frozenset()  # The rest serve Faust's own commits and recovery, which never run.


class Transport(faust.transport.base.Transport):
    Consumer = Consumer
