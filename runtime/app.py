"""A Faust app with this runtime in place of Faust's commits, recovery and restarts."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, Protocol, cast

import faust
from faust.tables import TableManager
from faust.types import TP, AgentT, StreamT, TopicT

from ..pipeline.stages.protocol import Gauge
from .batches import Batch
from .consumer import Consumer, Transport
from .context import WorkerContext
from .member import Member
from .store import RocksTable

_LEAVE_SECONDS = 2


class RebalanceHandler(Protocol):
    """What an agent does about the partitions that it is given."""

    def take_up(self, assigned: set[TP]) -> None:
        """Begin to prepare these, and read each when it is ready. Give up any others."""
        ...

    async def let_go(self) -> None:
        """Reading has stopped. Make what was read safe, in a bounded time."""
        ...

    def gauges(self) -> Iterator[Gauge]: ...


class _Tables(TableManager):
    mundane_level = "debug"

    async def on_start(self) -> None:
        """Faust's recovery never starts: each lease restores its own partition."""
        self._tables_registered.set()


class _Boot(faust.App.BootStrategy):
    enable_kafka_producer = False
    enable_sensors = False


class App(faust.App):
    """One agent, its tables, and a consumer group of its own."""

    BootStrategy = _Boot
    mundane_level = "debug"
    duty: RebalanceHandler

    def __init__(self, host: WorkerContext, agent: str, folder: Path, batch_bytes: int) -> None:
        """A batch holds about `batch_bytes`, and nothing else in the worker runs while it is handled."""
        self.host, self.agent_name, self.batch_bytes, self._leaving = host, agent, batch_bytes, False
        super().__init__(
            host.deployment.group(agent),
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

    @property
    def member(self) -> Member:
        return cast(Consumer, self.consumer).member

    def raw_topic(self, *names: str) -> TopicT:
        return self.topic(*names, schema=_Unopened(key_serializer="raw"), acks=False)

    def raw_table(self, kind: str) -> RocksTable:
        changelog = self.raw_topic(self.host.deployment.topic(kind))
        return cast(RocksTable, self.Table(kind, key_type=bytes, value_type=bytes, changelog_topic=changelog))

    async def batches(self, stream: StreamT[Any]) -> AsyncIterator[Batch]:
        """Each batch counts as handled once it is yielded, so its agent must not await before it has handled it."""
        async for batch in stream:
            if self.member.inputs.get(batch.input.tp) is batch.input:
                batch.input.advance(batch.end)
                yield batch
            cast(Consumer, self.consumer).handled.set()

    async def launch(self) -> None:
        await self.start()
        self.sensors.remove(self.monitor)  # Nothing reads it, and it costs time at each event.
        self.flow_control.resume()
        await self._fetcher.start()

    async def take_up(self, assigned: set[TP]) -> None:
        await self.topics.on_partitions_assigned(assigned)
        if not self._leaving:
            self.duty.take_up(assigned)

    async def let_go(self) -> None:
        inputs = list(self.member.inputs.values())
        self.member.inputs.clear()
        await self.duty.let_go()
        await self.member.commit(inputs)

    async def finish(self) -> None:
        self._leaving = True
        await self.let_go()

    async def leave(self) -> None:
        """Leave the group, so that others need not wait out the session."""
        self._leaving = True
        self.member.inputs.clear()
        if hasattr(self.member, "kafka"):
            with contextlib.suppress(Exception):  # Whatever ended the worker may well stop this too.
                await asyncio.wait_for(self.member.kafka.stop(), _LEAVE_SECONDS)

    @property
    def ready(self) -> bool:
        return self.member.settled and not self._leaving and self.member.inputs.keys() == self.member.assigned

    @property
    def healthy(self) -> bool:
        return self.member.stalled_seconds < self.host.options.stall_seconds + self.host.options.checkpoint_seconds

    def gauges(self) -> Iterator[Gauge]:
        inputs = self.member.inputs.values()
        yield ("leases", self.agent_name), len(inputs)
        yield ("lag_messages", self.agent_name), sum(max(input.end - input.cursor, 0) for input in inputs)
        yield from self.duty.gauges()

    def _new_transport(self) -> Transport:
        return Transport(self.conf.broker_consumer, self)

    async def _on_agent_error(self, agent: AgentT, exc: BaseException) -> None:
        self.member.inputs.clear()
        self.host.tasks.fail(exc)

    def _crash(self, reason: BaseException) -> None:
        self.host.tasks.fail(reason)


class _Unopened(faust.Schema):
    """Faust would want bytes."""

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value
