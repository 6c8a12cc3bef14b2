"""A Faust app with this runtime in place of Faust's commits, recovery and restarts."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

import faust
from faust.tables import TableManager
from faust.types import TP, AgentT, StreamT, TopicT

from ..errors import CollstreamError
from ..pipeline.stages.protocol import Gauge
from .context import WorkerContext, now_ms
from .fetcher import Fetcher
from .inputs import Input, MessageBatch, Slice
from .member import Member
from .options import BACKLOG_GAP_PERIODS
from .scheduler import Scheduler
from .store import RocksTable
from .transport import Consumer, Transport

# An agent keeps the event loop for this long, so that the next one finds enough for a large batch.
_TURN_SECONDS = 0.05
_LAST_COMMIT_SECONDS, _LEAVE_SECONDS = 3, 2


class RebalanceHandler(Protocol):
    """What an agent does about the partitions that it is given."""

    def assign(self, tps: set[TP]) -> None:
        """Begin to prepare these, and read each when it is ready."""
        ...

    async def revoke(self, tps: set[TP]) -> None:
        """Stop reading these, and make what was read safe, in a bounded time."""
        ...

    def gauges(self) -> Iterator[Gauge]: ...


class _Tables(TableManager):
    mundane_level = "debug"

    async def on_start(self) -> None:
        """Faust's recovery never starts: each task restores its own partition."""
        self._tables_registered.set()


class _Boot(faust.App.BootStrategy):
    enable_kafka_producer = False
    enable_sensors = False


class App(faust.App):
    """One agent, its tables, and a consumer group of its own."""

    BootStrategy = _Boot
    mundane_level = "debug"
    handler: RebalanceHandler
    scheduler: Scheduler

    def __init__(self, context: WorkerContext, agent: str, topics: Sequence[str], folder: Path) -> None:
        self.context, self.agent_name = context, agent
        self.member = Member(context, context.deployment.group(agent), self._assign, self._revoke)
        self.fetcher = Fetcher(context, topics)
        self.inputs = self.fetcher.inputs
        self.assigned: set[TP] = set()
        self._progress_at: dict[TP | None, float] = {None: time.monotonic()}  # None is the membership itself.
        self._rebalancing, self._leaving = asyncio.Lock(), False
        self._in_hand: list[MessageBatch] = []  # Those that leave their inputs when the turn ends.
        super().__init__(
            context.deployment.group(agent),
            loop=asyncio.get_running_loop(),
            env={},  # Or variables such as BROKER_URL, meant for another program, would apply.
            datadir=folder,
            tabledir=folder,
            store="rocksdb://",
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,  # It would serve the tables' contents to anyone.
            Table=RocksTable,
            TableManager=_Tables,
        )
        self.source = self.raw_topic(*topics)

    def raw_topic(self, *names: str) -> TopicT:
        return self.topic(*names, schema=_Unopened(key_serializer="raw"), acks=False)

    def raw_table(self, kind: str) -> RocksTable:
        changelog = self.raw_topic(self.context.deployment.topic(kind))
        return cast(RocksTable, self.Table(kind, key_type=bytes, value_type=bytes, changelog_topic=changelog))

    async def batches(self, stream: StreamT[Slice]) -> AsyncIterator[MessageBatch]:
        """The agent must handle each batch without awaiting. To be given it again later, it calls `defer`."""
        async for turn in self.turns(stream):
            for batch in turn:
                yield batch

    async def turns(
        self, stream: StreamT[Slice], seconds: float = _TURN_SECONDS
    ) -> AsyncIterator[Iterator[MessageBatch]]:
        """The same, as a lazy run of batches for each turn on the event loop. They are all of different partitions.

        A turn gives no more batches once it has lasted this long.
        """
        async for batches in stream:
            waiting = deque(batches)
            while waiting:
                self._in_hand = []
                yield self._take(waiting, time.monotonic() + seconds)
                for batch in self._in_hand:
                    batch.input.remove(batch.size)
                if waiting:
                    await asyncio.sleep(0)
            cast(Consumer, self.consumer).handled.set()

    def _take(self, waiting: deque[MessageBatch], until: float) -> Iterator[MessageBatch]:
        while waiting and time.monotonic() < until:
            if self._is_wanted((batch := waiting.popleft()).input):
                self._in_hand.append(batch)
                yield batch

    def _is_wanted(self, input: Input) -> bool:
        return self.inputs.get(input.tp) is input and not input.held and not self.context.producer.full

    def defer(self, batch: MessageBatch, seconds: float) -> None:
        """Leave a batch in hand unhandled. Its input waits for this long, and the others go on."""
        self._in_hand.remove(batch)
        batch.input.held_until = time.monotonic() + seconds

    async def launch(self) -> None:
        await self.start()
        self.sensors.remove(self.monitor)  # Nothing reads it, and it costs time at each event.
        self.flow_control.resume()
        await self._fetcher.start()
        self.context.tasks.spawn(self._watch_ends())

    async def _assign(self, tps: set[TP]) -> None:
        async with self._rebalancing:
            if tps and not self._leaving:
                self.assigned = self.assigned | tps
                self._progress_at |= dict.fromkeys(tps, time.monotonic())
                await self.topics.on_partitions_assigned(self.assigned)
                self.handler.assign(tps)

    async def _revoke(self, tps: set[TP]) -> None:
        async with self._rebalancing:
            if tps := tps & self.assigned:
                await self.handler.revoke(tps)
                self.assigned = self.assigned - tps
                self._progress_at = {tp: at for tp, at in self._progress_at.items() if tp not in tps}

    async def finish(self) -> None:
        """Make all that was read safe, and tell the group."""
        self._leaving = True
        await self._revoke(self.assigned)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.member.commit(), _LAST_COMMIT_SECONDS)

    async def leave(self) -> None:
        self._leaving = True
        self.inputs.clear()
        with contextlib.suppress(Exception):  # Whatever ended the worker may well stop this too.
            await asyncio.wait_for(self.member.leave(), _LEAVE_SECONDS)

    def note_safe(self, input: Input, offset: int) -> None:
        """Note that what comes before `offset` would now survive a crash."""
        if offset > input.safe >= 0 or (offset >= input.end and input.caught_up_ms):
            self.note_progress(input.tp)
        if offset != input.safe and input.tp in self.assigned:
            input.safe = offset
            self.member.note_safe(input)

    def note_progress(self, tp: TP | None) -> None:
        if tp in self._progress_at:
            self._progress_at[tp] = time.monotonic()

    async def _watch_ends(self) -> None:
        """Ask Kafka where the inputs end, which gives their lag and shows that an idle agent is not stuck."""
        while True:
            await asyncio.sleep(1)
            asked_ms, inputs = now_ms(), dict(self.inputs)
            with contextlib.suppress(CollstreamError):
                for tp, end in (await asyncio.to_thread(self.context.admin.end_offsets, inputs)).items():
                    inputs[tp].note_end(end, asked_ms)
                if self.member.settled and self.context.reaches_kafka:
                    self.note_progress(None)

    @property
    def ready(self) -> bool:
        return self.member.settled and not self._leaving and self.inputs.keys() == self.assigned

    @property
    def healthy(self) -> bool:
        stalled_seconds, options = time.monotonic() - min(self._progress_at.values()), self.context.options
        return stalled_seconds < options.stall_seconds + (BACKLOG_GAP_PERIODS + 1) * options.checkpoint_seconds

    def gauges(self) -> Iterator[Gauge]:
        inputs = self.inputs.values()
        yield ("leases", self.agent_name), len(inputs)
        yield ("lag_messages", self.agent_name), sum(max(input.end - input.cursor, 0) for input in inputs)
        yield from self.handler.gauges()

    def _new_transport(self) -> Transport:
        return Transport(self.conf.broker_consumer, self)

    async def _on_agent_error(self, agent: AgentT, exc: BaseException) -> None:
        self.inputs.clear()
        self.context.tasks.fail(exc)

    def _crash(self, reason: BaseException) -> None:
        self.context.tasks.fail(reason)


class _Unopened(faust.Schema):
    """Faust would want bytes."""

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value
