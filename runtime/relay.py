"""The duty of an agent with no state, which only passes messages on."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from aiokafka.errors import KafkaError
from faust.types import TP

from ..pipeline.stages.protocol import Gauge
from .app import App
from .batches import Input

log = logging.getLogger(__name__)
_LAST_WAIT_SECONDS = 10


class Relay:
    """Starts from the group's offsets, and moves them only past messages whose output Kafka has acknowledged."""

    def __init__(self, app: App) -> None:
        self._app, self._host = app, app.host
        self._task: asyncio.Task[None] | None = None
        self._reading: list[Input] = []

    def take_up(self, assigned: set[TP]) -> None:
        self._task = self._host.tasks.spawn(self._relay(assigned))

    async def let_go(self) -> None:
        if self._task:
            self._task.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._secure(), _LAST_WAIT_SECONDS)
        self._reading = []

    def gauges(self) -> Iterator[Gauge]:
        return iter(())

    async def _relay(self, assigned: set[TP]) -> None:
        while not await self._open(assigned):
            await asyncio.sleep(0.5)
        while True:
            self._reading = list(self._app.member.inputs.values())
            await self._secure()
            await asyncio.sleep(1)

    async def _open(self, assigned: set[TP]) -> bool:
        member = self._app.member
        if not await self._host.survey():
            return False
        topic_ids = {tp: self._host.cluster.topics[tp.topic].id for tp in assigned}
        try:
            offsets = await member.group_offsets(assigned)
            offsets |= await member.first_offsets(assigned - offsets.keys())
        except KafkaError as error:
            log.warning("The %s agent cannot find its offsets yet: %s", self._app.agent_name, error)
            return False
        for tp, offset in offsets.items():
            member.read_from(tp, offset, topic_ids[tp])
        return True

    async def _secure(self) -> None:
        cursors = [(input, input.cursor) for input in self._reading]
        await self._host.outbox.acknowledged()
        for input, cursor in cursors:
            self._app.member.secure(input, cursor)
