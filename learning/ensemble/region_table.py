"""Coll-Stream's region table: how each model did on a device's latest labelled records, by region.

It is kept as an index of the window. A region holds one bit for each of the window's records that lies in it, and each
record holds every model's loss. So a record leaves exactly as it came in, whatever has happened to bins and models
since, and a model is replaced by rewriting its losses alone.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..compiled.jit import compiled
from ..compiled.sorted_map import Keys, count_missing, find, lean, lowest_bit, merge, move_row, wide

REGIONS, RECORDS, NEXT = 0, 1, 2
WORST_LOSS = 255


class Table(NamedTuple):
    """A record has a place in the window, from 0 to `sizes[RECORDS]`."""

    sizes: NDArray[np.int32]  # Regions in use, records in the window, and the place of the next record.
    keys: Keys  # Sorted, so a feature's regions are neighbours.
    members: NDArray[np.uint64]  # [region, word]: a bit for each place.
    labels: NDArray[np.uint8]  # [place]: the class's number.
    losses: NDArray[np.uint8]  # [model, place]: from 0 to WORST_LOSS.


def region_key(kind: Any, name: Any, value: Any) -> Any:
    """From a feature's kind and name hash, and its bin or token hash. The upper 32 bits identify the feature."""
    return kind << 60 | (name & 0xFFFFFFF) << 32 | value


@lean
def list_members(table: Table, region: int, places: NDArray[np.int32]) -> int:
    """Write the places of a region's records to `places`, and return how many they are."""
    count = 0
    for word in range(table.members.shape[1]):
        bits = table.members[region, word]
        while bits:
            places[count] = 64 * word + wide(lowest_bit(bits))
            bits &= bits - np.uint64(1)
            count += 1
    return count


@lean
def add_record(table: Table, keys: Keys, label: int) -> int:
    """Put a record in the place of the oldest, and return that place, for the caller to write its losses.

    `keys` are sorted and distinct, and the table has room for those that are new to it.
    """
    place, window = table.sizes[NEXT], len(table.labels)
    word, bit = place >> 6, np.uint64(1) << np.uint64(place & 63)
    used = wide(table.sizes[REGIONS])
    if table.sizes[RECORDS] == window:
        kept = 0
        for region in range(used):
            table.members[region, word] &= ~bit
            left = np.uint64(0)
            for bits in table.members[region]:
                left |= bits
            if left:
                if kept < region:
                    move_row(table.keys, table.members, region, kept)
                kept += 1
        used = kept
    used = merge(table.keys, table.members, used, keys)
    for key in keys:
        table.members[find(table.keys, used, key), word] |= bit
    table.labels[place] = label
    table.sizes[REGIONS] = used
    table.sizes[RECORDS] = min(table.sizes[RECORDS] + 1, window)
    table.sizes[NEXT] = (place + 1) % window
    return place


@compiled(_nrt=False, fastmath=True)
def weighted_loss(table: Table, model: int, weights: NDArray[np.float32]) -> float:
    """The sum of a model's losses, each from 0 to 1, under a weight for each place."""
    losses, total = table.losses[model], np.float32(0)
    for place in range(table.sizes[RECORDS]):
        total += weights[place] * np.float32(losses[place])
    return float(total) / WORST_LOSS


class RegionTable:
    """A table that owns its arrays, for a pool of Python models."""

    def __init__(self, window: int, models: int) -> None:
        self.table = Table(
            np.zeros(3, np.int32),
            np.zeros(0, np.int64),
            np.zeros((0, -(-window // 64)), np.uint64),
            np.zeros(window, np.uint8),
            np.zeros((models, window), np.uint8),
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


def places_in(table: Table, key: int) -> NDArray[np.int32]:
    """The places of the records in a region."""
    places = np.empty(len(table.labels), np.int32)
    region = find(table.keys, int(table.sizes[REGIONS]), key)
    return places[: list_members(table, region, places) if region >= 0 else 0]


def _quantized(losses: ArrayLike) -> NDArray[np.uint8]:
    return np.rint(np.clip(losses, 0, 1) * WORST_LOSS).astype(np.uint8)
