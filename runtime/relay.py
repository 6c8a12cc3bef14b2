"""The rebalance handler of an agent with no state, which only passes messages on."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator, Sequence

from faust.types import TP

from ..errors import CollstreamError
from ..pipeline.stages.protocol import Gauge
from .app import App
from .context import now_ms
from .inputs import Input

log = logging.getLogger(__name__)
_LAST_WAIT_SECONDS = 10


class Relay:
    """Starts from the group's offsets, and moves them only past messages whose output Kafka has acknowledged."""

    def __init__(self, app: App) -> None:
        self._app, self._context = app, app.context
        self._unopened: set[TP] = set()
        self._opening: asyncio.Task[None] | None = None
        app.context.tasks.spawn(self._keep_securing())

    def assign(self, tps: set[TP]) -> None:
        self._open_instead(self._unopened | tps)

    async def revoke(self, tps: set[TP]) -> None:
        self._open_instead(self._unopened - tps)
        inputs = [input for tp in tps if (input := self._app.inputs.pop(tp, None))]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._secure(inputs), _LAST_WAIT_SECONDS)

    def gauges(self) -> Iterator[Gauge]:
        return iter(())

    def _open_instead(self, tps: set[TP]) -> None:
        if self._opening:
            self._opening.cancel()
        self._unopened, self._opening = tps, self._context.tasks.spawn(self._open(tps)) if tps else None

    async def _open(self, tps: set[TP]) -> None:
        while self._unopened:
            try:
                if await self._context.survey():
                    await self._read_from_offsets(tps)
            except CollstreamError as error:
                log.warning("The %s agent cannot find its offsets yet: %s", self._app.agent_name, error)
            await asyncio.sleep(0.5)

    async def _read_from_offsets(self, tps: set[TP]) -> None:
        topic_ids = {tp: self._context.cluster.topics[tp.topic].id for tp in tps}
        committed = await self._app.member.offsets(tps)
        firsts = await asyncio.to_thread(self._context.admin.first_offsets, tps)
        asked_ms, ends = now_ms(), await asyncio.to_thread(self._context.admin.end_offsets, tps)
        for tp in tps:
            input = self._app.fetcher.read_from(tp, committed.get(tp, firsts[tp]), topic_ids[tp])
            input.first = firsts[tp]
            input.note_end(ends[tp], asked_ms)  # Or an empty input would hold the devices' clocks back at first.
        self._unopened = set()

    async def _keep_securing(self) -> None:
        while True:
            await self._secure(list(self._app.inputs.values()))
            await asyncio.sleep(1)

    async def _secure(self, inputs: Sequence[Input]) -> None:
        cursors = [input.cursor for input in inputs]
        await self._context.producer.acknowledged()
        moved = any(cursor > input.safe >= 0 for input, cursor in zip(inputs, cursors, strict=True))
        for input, cursor in zip(inputs, cursors, strict=True):
            if moved and input.messages and not input.held:  # It is waiting its turn behind earlier messages.
                self._app.note_progress(input.tp)
            self._app.note_safe(input, cursor)
