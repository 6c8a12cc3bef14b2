"""The changes that a corrected or withdrawn label makes to its device's window."""

import numpy as np

from ..compiled.arrays import Bytes
from ..compiled.jit import as_int64, helper_kernel, kernel_no_alloc
from ..ensemble.region_table import NEXT, RECORDS, WORD_BITS, RegionTable, clear_place
from ..models.local import count_label
from .layout import LAST_COLUMN, Device

DROPPED = 255  # In place of a record's label. No class has this number.


@helper_kernel
def find_record(table: RegionTable, tag: int) -> int:
    """The place in the window of the record with this tag, or -1."""
    for place in range(table.sizes[RECORDS]):
        if table.tags[place] == tag:
            return place
    return -1


@helper_kernel
def _swap(table: RegionTable, one: int, other: int) -> None:
    """Let two records change places."""
    table.labels[one], table.labels[other] = table.labels[other], table.labels[one]
    table.tags[one], table.tags[other] = table.tags[other], table.tags[one]
    for model in range(len(table.losses)):
        table.losses[model, one], table.losses[model, other] = table.losses[model, other], table.losses[model, one]
    members, one_bit, other_bit = table.members, np.uint64(one % WORD_BITS), np.uint64(other % WORD_BITS)
    for region in range(len(members)):
        differ = members[region, one // WORD_BITS] >> one_bit ^ members[region, other // WORD_BITS] >> other_bit
        members[region, one // WORD_BITS] ^= (differ & np.uint64(1)) << one_bit
        members[region, other // WORD_BITS] ^= (differ & np.uint64(1)) << other_bit


@kernel_no_alloc
def drop_records(table: RegionTable) -> None:
    """Take the records whose label is DROPPED out of the window. The rest end up from place 0 on, oldest first."""
    records, oldest, kept = as_int64(table.sizes[RECORDS]), as_int64(table.sizes[NEXT]), as_int64(0)
    if 0 < oldest < records:  # Three reversals make a rotation.
        for start, end in (as_int64(0), oldest), (oldest, records), (as_int64(0), records):
            for step in range((end - start) // 2):
                _swap(table, start + step, end - 1 - step)
    for place in range(records):
        if table.labels[place] != DROPPED:
            if kept < place:
                _swap(table, kept, place)
            kept += 1
    for place in range(kept, records):
        clear_place(table, place)
    table.sizes[RECORDS], table.sizes[NEXT] = kept, kept % len(table.labels)


@helper_kernel
def recount_labels(device: Device, table: RegionTable, class_columns: Bytes) -> None:
    """Work out `own:recent` and `own:last` again, from the window's labels."""
    for column in range(len(device.label_counts)):
        device.label_counts[column] = 0.0
    device.head[LAST_COLUMN], records = 0, table.sizes[RECORDS]
    for age in range(records):
        count_label(device, as_int64(class_columns[table.labels[(table.sizes[NEXT] + age) % records]]))
