"""The rebalance handler of an agent with state: a task for each of its partitions."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence

from faust.types import TP

from ..pipeline.stages.protocol import Gauge, Output
from .app import App
from .folder import remove_if_unused
from .inputs import MessageBatch
from .restore import fresh_for_ms
from .store import Database, RocksTable
from .task import MakeStage, PartitionTask

log = logging.getLogger(__name__)

# Past its share a partition waits for a checkpoint, which bounds both memory and the pause that saving takes. A
# smaller share slows a large fleet, whose devices are then written again for nearly every record.
MAX_UNSAVED_BYTES, MAX_UNSAVED_PARTITION_BYTES = 512 << 20, 64 << 20
_SWEEP_SECONDS = 3600

Read = Callable[[MessageBatch], list[bytes | None]]  # Gives the values that a batch stands for.


class PartitionTasks:
    def __init__(self, app: App, tables: Sequence[RocksTable], make_stage: MakeStage) -> None:
        self._app, self._tables, self._make_stage = app, tables, make_stage
        self._known: dict[TP, PartitionTask] = {}
        self.held: dict[TP, PartitionTask] = {}
        app.context.tasks.spawn(self._sweep())

    def process(self, batch: MessageBatch, read: Read = MessageBatch.values) -> list[Output]:
        share_bytes = min(MAX_UNSAVED_BYTES // len(self.held), MAX_UNSAVED_PARTITION_BYTES)
        return self.held[batch.input.tp].process(list(filter(None, read(batch))), share_bytes)

    async def checkpoint(self) -> None:
        await asyncio.gather(*(task.checkpoint() for task in self.held.values()))

    def assign(self, tps: set[TP]) -> None:
        for tp in tps:
            if tp not in self._known:
                databases = [Database(table, tp.partition) for table in self._tables]
                self._known[tp] = PartitionTask(self._app, tp, databases, self._make_stage)
            self.held[tp] = self._known[tp]
            self.held[tp].start()
        self._log_partitions()

    async def revoke(self, tps: set[TP]) -> None:
        await asyncio.gather(*(self.held[tp].finish() for tp in tps))
        self.held = {tp: task for tp, task in self.held.items() if tp not in tps}
        self._log_partitions()

    def _log_partitions(self) -> None:
        log.info("The %s agent has partitions %s", self._app.agent_name, sorted(tp.partition for tp in self.held))

    def gauges(self) -> Iterator[Gauge]:
        for task in self.held.values():
            if stage := task.stage:
                yield from stage.gauges()

    async def _sweep(self) -> None:
        """Delete the copies of partitions that have long since moved. They still hold forgotten devices."""
        context = self._app.context
        while True:
            held = {tp.partition for tp in self.held}
            for table in self._tables:
                for partition in set(range(context.deployment.partitions)) - held:
                    database = Database(table, partition)
                    remove_if_unused(database.path, fresh_for_ms(context, database.changelog) / 1000)
            await asyncio.sleep(_SWEEP_SECONDS)
