"""Coll-Stream's region table: how each model did on a device's latest labelled records, by region.

It is kept as an index of the window. A region holds one bit for each of the window's records that lies in it, and each
record holds every model's loss. So a record leaves exactly as it came in, whatever has happened to bins and models
since, and a model is replaced by rewriting its losses alone.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Bytes, Floats, Keys, Places
from ..compiled.jit import as_int64, helper_kernel, kernel_no_alloc, kernel_or_python, lowest_bit, vector_kernel
from ..compiled.sorted_map import find, merge, move_row

REGIONS, RECORDS, NEXT, TABLE_SIZES = range(4)
WORD_BITS = 64
WORST_LOSS = 255


class RegionTable(NamedTuple):
    """A ring buffer of labelled records, indexed by region. A record has a place in it, from 0 to `sizes[RECORDS]`."""

    sizes: NDArray[np.int32]  # Regions in use, records in the window, and the place of the next record.
    keys: Keys  # Sorted, so a feature's regions are neighbours.
    members: NDArray[np.uint64]  # [region, word]: a bit for each place.
    labels: Bytes  # [place]: the class's number.
    tags: NDArray[np.int32]  # [place]: a hash of the record, by which a correction finds it; or 0.
    losses: Bytes  # [model, place]: from 0 to WORST_LOSS.


@kernel_or_python
def member_words(window: int) -> int:
    """The words of `members` for each region."""
    return (window + WORD_BITS - 1) // WORD_BITS


@kernel_no_alloc
def list_members(table: RegionTable, region: int, places: Places) -> int:
    """Write the places of a region's records to `places`, and return how many they are."""
    count = 0
    for word in range(table.members.shape[1]):
        bits = table.members[region, word]
        while bits:
            places[count] = WORD_BITS * word + as_int64(lowest_bit(bits))
            bits &= bits - np.uint64(1)
            count += 1
    return count


@helper_kernel
def clear_place(table: RegionTable, place: int) -> None:
    """Take the record at a place out of its regions, and drop those that are then empty."""
    word, bit, kept = place // WORD_BITS, np.uint64(1) << np.uint64(place % WORD_BITS), as_int64(0)
    for region in range(as_int64(table.sizes[REGIONS])):
        table.members[region, word] &= ~bit
        left = np.uint64(0)
        for bits in table.members[region]:
            left |= bits
        if left:
            if kept < region:
                move_row(table.keys, table.members, region, kept)
            kept += 1
    table.sizes[REGIONS] = kept


@kernel_no_alloc
def add_record(table: RegionTable, keys: Keys, label: int) -> int:
    """Put a record in the place of the oldest, and return that place, for the caller to write its tag and losses.

    `keys` are sorted and distinct, and the table has room for those that are new to it.
    """
    place, window = as_int64(table.sizes[NEXT]), len(table.labels)
    if table.sizes[RECORDS] == window:
        clear_place(table, place)
    word, bit = place // WORD_BITS, np.uint64(1) << np.uint64(place % WORD_BITS)
    used = merge(table.keys, table.members, as_int64(table.sizes[REGIONS]), keys)
    for key in keys:
        table.members[find(table.keys, used, key), word] |= bit
    table.labels[place] = label
    table.sizes[REGIONS] = used
    table.sizes[RECORDS] = min(table.sizes[RECORDS] + 1, window)
    table.sizes[NEXT] = (place + 1) % window
    return place


@vector_kernel
def weighted_loss(table: RegionTable, model: int, weights: Floats) -> float:
    """The sum of a model's losses, each from 0 to 1, under a weight for each place."""
    losses, total = table.losses[model], np.float32(0)
    for place in range(table.sizes[RECORDS]):
        total += weights[place] * np.float32(losses[place])
    return float(total) / WORST_LOSS


def places_in(table: RegionTable, key: int) -> Places:
    """The places of the records in a region."""
    places = np.empty(len(table.labels), np.int32)
    region = find(table.keys, int(table.sizes[REGIONS]), key)
    return places[: list_members(table, region, places) if region >= 0 else 0]
