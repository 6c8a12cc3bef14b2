"""A region table for a pool of Python models."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ...learning.compiled.arrays import Bytes
from ...learning.compiled.sorted_map import count_missing
from ...learning.ensemble.region_table import (
    RECORDS,
    REGIONS,
    TABLE_SIZES,
    WORST_LOSS,
    RegionTable,
    add_record,
    member_words,
)


class Window:
    """Owns the arrays of a region table, and grows them as regions and models come."""

    def __init__(self, size: int, models: int) -> None:
        self.table = RegionTable(
            np.zeros(TABLE_SIZES, np.int32),
            np.zeros(0, np.int64),
            np.zeros((0, member_words(size)), np.uint64),
            np.zeros(size, np.uint8),
            np.zeros(size, np.int32),
            np.zeros((models, size), np.uint8),
        )

    def add(self, keys: Iterable[int], label: int, losses: ArrayLike) -> int:
        """Add a record with each model's loss on it, from 0 to 1. Returns its place."""
        table, wanted = self.table, np.array(sorted(set(keys)), np.int64)
        used = int(table.sizes[REGIONS])
        if (needed := used + count_missing(table.keys, used, wanted)) > len(table.keys):
            members = np.resize(table.members, (2 * needed, table.members.shape[1]))
            table = self.table = table._replace(keys=np.resize(table.keys, 2 * needed), members=members)
        place = add_record(table, wanted, label)
        table.losses[:, place] = _quantized(losses)
        return place

    def add_model(self, losses: ArrayLike) -> None:
        """Add a last model, with its loss at each place in use."""
        row = np.zeros((1, len(self.table.labels)), np.uint8)
        row[0, : self.table.sizes[RECORDS]] = _quantized(losses)
        self.table = self.table._replace(losses=np.concatenate((self.table.losses, row)))

    def drop_model(self, model: int) -> None:
        self.table = self.table._replace(losses=np.delete(self.table.losses, model, axis=0))


def _quantized(losses: ArrayLike) -> Bytes:
    return np.rint(np.clip(losses, 0, 1) * WORST_LOSS).astype(np.uint8)
