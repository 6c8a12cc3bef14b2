"""Whether bytes from a topic are a device's block. The kernels check no bounds, so this comes first."""

import numpy as np
from numpy.typing import NDArray

from ..compiled.memory import array_at, inner
from ..compiled.sorted_map import Keys, lean, wide
from ..ensemble.drift import FLAGGED_LABELS
from ..ensemble.region_gate import FULL_FOCUS
from ..ensemble.region_table import NEXT, RECORDS, REGIONS, Table
from ..models.blend import MAX_BLEND_WEIGHT
from ..models.experts import BLENDED, NOW, STEADY
from ..models.local import MAX_OWN_CLASSES, MAX_OWN_INPUTS, VARIANCE
from ..models.softmax import CERTAINTY, MAX_WEIGHT, WEIGHT, Floats
from ..options import MAX_SEATS, MAX_WINDOW
from .layout import (
    COLUMNS,
    DRIFT_LEFT,
    FOCUS,
    HEAD,
    INPUT_ROOM,
    INPUTS_USED,
    LAST_COLUMN,
    SEATS,
    WINDOW,
    device_at,
    size_at,
    table_at,
)


@inner
def _ascend(keys: Keys) -> bool:
    sound = True
    for row in range(len(keys)):
        sound &= keys[row] > (keys[row - 1] if row else -1)
    return sound


@inner
def _within(values: Floats, least: float, most: float) -> bool:
    sound = True
    for value in values:
        sound &= least <= value <= most
    return sound


@inner
def _table_is_sound(table: Table, classes: int) -> bool:
    regions, records, window = table.sizes[REGIONS], table.sizes[RECORDS], len(table.labels)
    in_step = table.sizes[NEXT] < window if records == window else table.sizes[NEXT] == records < window
    if not (in_step and regions <= len(table.keys) and _ascend(table.keys[:regions])):
        return False
    sound = True
    for place in range(records):
        sound &= table.labels[place] < classes
    for word in range(table.members.shape[1]):
        used = min(max(records - 64 * word, 0), 64)
        for region in range(regions if used < 64 else 0):
            sound &= table.members[region, word] >> np.uint64(used) == 0
    return sound


@lean
def is_sound(block: NDArray[np.uint8], classes: int) -> bool:
    """`block` must be aligned, as the start of a bytes object is."""
    if len(block) < 4 * HEAD:
        return False
    address = wide(block.ctypes.data)
    head, sound = array_at(address, (HEAD,), np.int32), True
    for number in head:
        sound &= number >= 0
    sound &= 0 < head[WINDOW] <= MAX_WINDOW and head[SEATS] <= MAX_SEATS and head[DRIFT_LEFT] <= FLAGGED_LABELS
    sound &= head[LAST_COLUMN] < head[COLUMNS] <= MAX_OWN_CLASSES + 1 and (head[COLUMNS] > 1 or not head[INPUTS_USED])
    sound &= head[FOCUS] <= FULL_FOCUS
    if not (sound and head[INPUTS_USED] <= head[INPUT_ROOM] <= MAX_OWN_INPUTS and size_at(address) == len(block)):
        return False
    device = device_at(address)
    for column in range(1, len(device.classes)):
        sound &= device.classes[column] < classes
        for other in range(1, column):
            sound &= device.classes[column] != device.classes[other]
    for row in range(head[INPUTS_USED]):
        for column in range(len(device.classes)):
            weight, certainty = device.cells[row, 2 * column + WEIGHT], device.cells[row, 2 * column + CERTAINTY]
            sound &= (abs(weight) <= MAX_WEIGHT) & (certainty >= 0) & (certainty < VARIANCE)
    sound &= _within(device.concepts[NOW], 0.0, 1.01) and _within(device.concepts[STEADY], 0.0, 1.01)
    sound &= _within(device.concepts[BLENDED], -MAX_BLEND_WEIGHT, MAX_BLEND_WEIGHT)
    sound &= _within(device.drift, 0.0, 1000.0) and _within(device.shares, 0.0, 1000.0)
    return sound and _ascend(device.keys[: head[INPUTS_USED]]) and _table_is_sound(table_at(address), classes)
