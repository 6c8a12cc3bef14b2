"""Checks that stored bytes are a device's block. The kernels check no bounds, so this comes first."""

import numpy as np

from ..compiled.arrays import Bytes, Floats, Keys
from ..compiled.jit import as_int64, inline_kernel, kernel_no_alloc
from ..compiled.memory import view
from ..ensemble.drift import FLAGGED_LABELS
from ..ensemble.region_gate import FULL_STRENGTH
from ..ensemble.region_table import NEXT, RECORDS, REGIONS, WORD_BITS, RegionTable
from ..models.blend import MAX_BLEND_WEIGHT
from ..models.local import MAX_OWN_CLASSES, MAX_OWN_INPUTS, NOISE
from ..models.softmax import CERTAINTY, MAX_WEIGHT, WEIGHT
from .layout import (
    COLUMNS,
    DRIFT_LEFT,
    GATING_STRENGTH,
    HEAD,
    INPUT_ROOM,
    INPUTS_USED,
    LAST_COLUMN,
    MODELS,
    PEER_SLOTS,
    WINDOW,
    device_of,
    size_of,
    table_of,
)
from .limits import MAX_MODELS, MAX_PEER_SLOTS, MAX_WINDOW


@inline_kernel
def _ascend(keys: Keys) -> bool:
    valid = True
    for row in range(len(keys)):
        valid &= keys[row] > (keys[row - 1] if row else -1)
    return valid


@inline_kernel
def _within(values: Floats, least: float, most: float) -> bool:
    valid = True
    for value in values:
        valid &= least <= value <= most
    return valid


@inline_kernel
def _is_valid_table(table: RegionTable, classes: int) -> bool:
    regions, records, window = table.sizes[REGIONS], table.sizes[RECORDS], len(table.labels)
    in_step = table.sizes[NEXT] < window if records == window else table.sizes[NEXT] == records < window
    if not (in_step and regions <= len(table.keys) and _ascend(table.keys[:regions])):
        return False
    valid = True
    for place in range(records):
        valid &= table.labels[place] < classes
    for word in range(table.members.shape[1]):
        used = min(max(records - WORD_BITS * word, 0), WORD_BITS)
        for region in range(regions if used < WORD_BITS else 0):
            valid &= table.members[region, word] >> np.uint64(used) == 0
    return valid


@kernel_no_alloc
def is_valid_state(block: Bytes, classes: int) -> bool:
    """Whether the kernels can use a block, among so many classes. It must be aligned, as a bytes object is."""
    if len(block) < 4 * HEAD:
        return False
    address = as_int64(block.ctypes.data)
    head, valid = view(address, 0, (HEAD,), np.int32), True
    for number in head:
        valid &= number >= 0
    valid &= 0 < head[WINDOW] <= MAX_WINDOW and head[PEER_SLOTS] <= MAX_PEER_SLOTS
    valid &= head[DRIFT_LEFT] <= FLAGGED_LABELS
    valid &= head[LAST_COLUMN] < head[COLUMNS] <= MAX_OWN_CLASSES + 1 and (head[COLUMNS] > 1 or not head[INPUTS_USED])
    valid &= head[GATING_STRENGTH] <= FULL_STRENGTH and head[MODELS] <= MAX_MODELS
    if not (valid and head[INPUTS_USED] <= head[INPUT_ROOM] <= MAX_OWN_INPUTS and size_of(address) == len(block)):
        return False
    device = device_of(address)
    for column in range(1, len(device.classes)):
        valid &= device.classes[column] < classes
        for other in range(1, column):
            valid &= device.classes[column] != device.classes[other]
    for row in range(head[INPUTS_USED]):
        for column in range(len(device.classes)):
            weight, certainty = device.cells[row, 2 * column + WEIGHT], device.cells[row, 2 * column + CERTAINTY]
            valid &= (abs(weight) <= MAX_WEIGHT) & (certainty >= 0) & (certainty < NOISE.variance)
    valid &= _within(device.gate, 0.0, 1.01) and _within(device.steady_gate, 0.0, 1.01)
    valid &= _within(device.blend, -MAX_BLEND_WEIGHT, MAX_BLEND_WEIGHT)
    valid &= _within(device.drift, 0.0, 1000.0) and _within(device.label_counts, 0.0, 1000.0)
    return valid and _ascend(device.keys[: head[INPUTS_USED]]) and _is_valid_table(table_of(address), classes)
