"""What a device has learned, as one block of memory that is also its stored form.

The block starts with a head of counts, from which the place of every array follows. Kernels know a block by its
address. Python works on a copy in a `bytearray`, through the same functions.
"""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Bytes, Floats, Keys
from ..compiled.jit import as_int64, helper_kernel, kernel_no_alloc, kernel_or_python
from ..compiled.memory import allocate, copy, free, view
from ..ensemble.region_table import REGIONS, TABLE_SIZES, RegionTable, member_words
from ..models.experts import EXPERTS

# The head. It starts with the block's `Shape`, and ends with the region table's sizes.
WINDOW, PEER_SLOTS, MODELS, REGION_ROOM, INPUT_ROOM, COLUMNS = range(6)
INPUTS_USED, LABELS_LEARNED, LAST_COLUMN, DRIFT_LEFT, GATING_FEATURE, GATING_STRENGTH, GENERATION, SIZES = range(6, 14)
HEAD = SIZES + TABLE_SIZES
DRIFT_NUMBERS, CELL_BYTES = 4, 8
# The arrays of a fixed size follow the head.
_GATE = 4 * HEAD
_STEADY_GATE, _BLEND, _DRIFT = _GATE + 4 * EXPERTS, _GATE + 8 * EXPERTS, _GATE + 12 * EXPERTS
MODEL_IDS_OFFSET = _DRIFT + 4 * DRIFT_NUMBERS


class Shape(NamedTuple):
    """The lengths of a block's arrays."""

    window: int
    peer_slots: int
    models: int
    regions: int
    inputs: int
    columns: int


class Offsets(NamedTuple):
    """Where the arrays of a varying size start. The widest come first, so that all are aligned."""

    peers: int
    region_keys: int
    members: int
    keys: int
    cells: int
    tags: int
    label_counts: int
    classes: int
    labels: int
    losses: int
    end: int


class Device(NamedTuple):
    """Views of a block, apart from its region table."""

    head: NDArray[np.int32]
    gate: Floats  # [expert]: how far it follows each now.
    steady_gate: Floats  # The same over a long time, for the drift test.
    blend: Floats  # [expert]: the weights of `fleet:blend`.
    drift: Floats
    # The table has a row of losses for each of these models, then for each peer slot, and then for each expert.
    model_ids: NDArray[np.int32]
    peers: Keys  # The id of the peer in each slot, or 0.
    keys: Keys  # The inputs of its linear model.
    cells: Floats  # [input, 2 * column]
    label_counts: Floats  # [column]
    classes: Bytes  # [column]: the class's number.


@kernel_or_python
def offsets(shape: Shape) -> Offsets:
    peers = MODEL_IDS_OFFSET + 8 * ((shape.models + 1) // 2)
    region_keys = peers + 8 * shape.peer_slots
    members = region_keys + 8 * shape.regions
    keys = members + 8 * shape.regions * member_words(shape.window)
    cells = keys + 8 * shape.inputs
    tags = cells + CELL_BYTES * shape.inputs * shape.columns
    label_counts = tags + 4 * shape.window
    classes = label_counts + 4 * shape.columns
    labels = classes + shape.columns
    losses = labels + shape.window
    end = losses + (shape.models + shape.peer_slots + EXPERTS) * shape.window
    return Offsets(peers, region_keys, members, keys, cells, tags, label_counts, classes, labels, losses, end)


@kernel_or_python
def shape_of(block: Any) -> Shape:
    head = view(block, 0, (HEAD,), np.int32)
    return Shape(
        as_int64(head[WINDOW]),
        as_int64(head[PEER_SLOTS]),
        as_int64(head[MODELS]),
        as_int64(head[REGION_ROOM]),
        as_int64(head[INPUT_ROOM]),
        as_int64(head[COLUMNS]),
    )


@kernel_or_python
def device_of(block: Any) -> Device:
    shape = shape_of(block)
    at = offsets(shape)
    return Device(
        view(block, 0, (HEAD,), np.int32),
        view(block, _GATE, (EXPERTS,), np.float32),
        view(block, _STEADY_GATE, (EXPERTS,), np.float32),
        view(block, _BLEND, (EXPERTS,), np.float32),
        view(block, _DRIFT, (DRIFT_NUMBERS,), np.float32),
        view(block, MODEL_IDS_OFFSET, (shape.models,), np.int32),
        view(block, at.peers, (shape.peer_slots,), np.int64),
        view(block, at.keys, (shape.inputs,), np.int64),
        view(block, at.cells, (shape.inputs, 2 * shape.columns), np.float32),
        view(block, at.label_counts, (shape.columns,), np.float32),
        view(block, at.classes, (shape.columns,), np.uint8),
    )


@kernel_or_python
def table_of(block: Any) -> RegionTable:
    shape = shape_of(block)
    at = offsets(shape)
    return RegionTable(
        view(block, 4 * SIZES, (TABLE_SIZES,), np.int32),
        view(block, at.region_keys, (shape.regions,), np.int64),
        view(block, at.members, (shape.regions, member_words(shape.window)), np.uint64),
        view(block, at.labels, (shape.window,), np.uint8),
        view(block, at.tags, (shape.window,), np.int32),
        view(block, at.losses, (shape.models + shape.peer_slots + EXPERTS, shape.window), np.uint8),
    )


def new_block(shape: Shape) -> bytearray:
    """A block of zeros, but for its shape."""
    block = bytearray(offsets(shape).end)
    view(block, 0, (len(shape),), np.int32)[:] = shape
    return block


@kernel_no_alloc
def size_of(address: int) -> int:
    """The bytes of a block, or 0 for the address 0."""
    return offsets(shape_of(address)).end if address else 0


@helper_kernel
def resized(old: int, regions: int, inputs: int, columns: int) -> int:
    """A copy of a block with room for so many regions and inputs, and with as many columns or one more."""
    head, before = view(old, 0, (HEAD,), np.int32), shape_of(old)
    source = offsets(before)
    target = offsets(Shape(before.window, before.peer_slots, before.models, regions, inputs, columns))
    new, regions_used, used, width = allocate(target.end), head[SIZES + REGIONS], head[INPUTS_USED], before.columns
    copy(new, old, source.region_keys + 8 * regions_used)
    copy(new + target.members, old + source.members, 8 * regions_used * member_words(before.window))
    copy(new + target.keys, old + source.keys, 8 * used)
    if width == columns:
        copy(new + target.cells, old + source.cells, CELL_BYTES * used * width)
    else:
        for row in range(used):
            written, read = (
                new + target.cells + CELL_BYTES * row * columns,
                old + source.cells + CELL_BYTES * row * width,
            )
            copy(written, read, CELL_BYTES * width)
            copy(written + CELL_BYTES * width, read, as_int64(CELL_BYTES))  # A new class has so far been in column 0.
    copy(new + target.tags, old + source.tags, source.classes - source.tags)
    copy(new + target.classes, old + source.classes, width)
    copy(new + target.labels, old + source.labels, target.end - target.labels)
    head = view(new, 0, (HEAD,), np.int32)
    head[REGION_ROOM], head[INPUT_ROOM], head[COLUMNS] = regions, inputs, columns
    return new


def copy_out(address: int) -> bytes:
    return ctypes.string_at(address, size_of(address))


@kernel_no_alloc
def release(address: int) -> int:
    """Free a block, and return its size."""
    size_bytes = size_of(address)
    free(address)
    return size_bytes
