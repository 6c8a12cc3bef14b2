"""The duty of an agent with state: a lease for each of its partitions."""

import asyncio
import logging
from collections.abc import Iterator, Sequence

from faust.types import TP

from ..pipeline.stages.protocol import Gauge, Output
from .app import App
from .batches import Batch
from .folder import remove_if_unused
from .restore import fresh_for_ms
from .store import Database, RocksTable
from .task import MakeStage, PartitionTask

log = logging.getLogger(__name__)

# Past its share a partition waits for a checkpoint, which bounds both memory and the pause that saving takes.
MAX_UNSAVED_BYTES, MAX_UNSAVED_PARTITION_BYTES = 256 << 20, 16 << 20
_SWEEP_SECONDS = 3600


class PartitionTasks:
    def __init__(self, app: App, tables: Sequence[RocksTable], make_stage: MakeStage) -> None:
        self._app, self._tables, self._make_stage = app, tables, make_stage
        self._known: dict[TP, PartitionTask] = {}
        self.held: dict[TP, PartitionTask] = {}
        app.host.tasks.spawn(self._sweep())

    def process(self, batch: Batch) -> list[Output]:
        share_bytes = min(MAX_UNSAVED_BYTES // len(self.held), MAX_UNSAVED_PARTITION_BYTES)
        return self.held[batch.input.tp].process([value for value in batch.values if value], share_bytes)

    def take_up(self, assigned: set[TP]) -> None:
        log.info("The %s agent has partitions %s", self._app.agent_name, sorted(tp.partition for tp in assigned))
        for tp in self.held.keys() - assigned:
            self.held.pop(tp).drop()
        for tp in assigned:
            if tp not in self._known:
                databases = [Database(table, tp.partition) for table in self._tables]
                self._known[tp] = PartitionTask(self._app, tp, databases, self._make_stage)
            self.held[tp] = self._known[tp]
            self.held[tp].start()

    async def let_go(self) -> None:
        await asyncio.gather(*(lease.finish() for lease in self.held.values()))

    def gauges(self) -> Iterator[Gauge]:
        for lease in self.held.values():
            if stage := lease.stage:
                yield from stage.gauges()

    async def _sweep(self) -> None:
        """Delete the copies of partitions that have long since moved. They still hold forgotten devices."""
        host = self._app.host
        while True:
            held = {tp.partition for tp in self.held}
            for table in self._tables:
                for partition in set(range(host.deployment.partitions)) - held:
                    database = Database(table, partition)
                    remove_if_unused(database.path, fresh_for_ms(host, database.changelog) / 1000)
            await asyncio.sleep(_SWEEP_SECONDS)
