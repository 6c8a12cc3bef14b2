"""A snapshot that has been opened, and the parts of its partitions as objects."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, Self

from ...learning.fleet.snapshots import SharedModels
from ...learning.partition.model import PartitionModel
from ...serializers.devices import load_partition_model
from ...serializers.progress import Position, load_progress
from ...serializers.snapshots import MODELS, Header, read_snapshot, state_table, waiting_table
from ..backtest.storage import Scratch, ScratchTable
from ..devices.model_cache import ModelCache
from ..devices.rows import PARTITION_MODEL_KEY, PROGRESS_KEY
from ..join.store import JoinStore
from ..join.upgrade import Upgrade
from ..options import Options
from ..stages.dead_letters import DeadLetters
from ..stages.protocol import Counters


@dataclass
class Snapshot:
    """Its rows are on a temporary disk, and may be changed there."""

    header: Header
    scratch: Scratch

    @classmethod
    def read(cls, file: BinaryIO) -> Self:
        """Reads all of it, so any damage shows now."""
        header, rows = read_snapshot(file)
        return cls(header, Scratch(rows))

    @property
    def partitions(self) -> range:
        return range(self.header.partitions)

    @functools.cached_property
    def options(self) -> Options:
        return Options.from_environment(self.header.settings)

    @functools.cached_property
    def shared(self) -> SharedModels:
        cache = ModelCache(Counters())
        for key, model in self.scratch.table(MODELS).scan(b""):
            cache.receive(key, model)
        return cache.shared

    def state(self, partition: int) -> ScratchTable:
        return self.scratch.table(state_table(partition))

    def rows(self, prefix: bytes) -> Iterator[tuple[str, bytes]]:
        """Every device's row of one kind, by the device's name."""
        for partition in self.partitions:
            for key, row in self.state(partition).scan(prefix):
                yield key.removeprefix(prefix).decode(errors="replace"), row

    def progress(self, partition: int) -> tuple[list[str], dict[str, Position]]:
        return load_progress(row) if (row := self.state(partition).get(PROGRESS_KEY)) else ([], {})

    def model(self, partition: int) -> PartitionModel:
        row, learning = self.state(partition).get(PARTITION_MODEL_KEY), self.options.learning
        if row is None:
            return PartitionModel(learning, partition, shared=self.shared)
        return load_partition_model(row, learning, partition, self.shared)

    def join(self, partition: int) -> JoinStore:
        """With no limits, since those are the workers' to keep. An earlier release's rows are upgraded."""
        table, counters = self.scratch.table(waiting_table(partition)), Counters()
        roomy = replace(self.options.join, most_waiting=2**60, most_waiting_gigabytes=1e9)
        store = JoinStore(replace(self.options, join=roomy), 1, table, DeadLetters(counters), counters)
        upgrade = Upgrade(store, table, bool(self.options.layout.time_field))
        while upgrade.unfinished:
            upgrade.step()
            store.save()
        return store
