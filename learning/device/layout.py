"""What a device has learned, as one block of memory that is also its stored form."""

import ctypes
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.memory import array_at, calloc, free, inner
from ..compiled.sorted_map import Keys, lean, wide
from ..ensemble.region_table import REGIONS, Table
from ..models.fleet_linear import EXPERTS
from ..models.softmax import Floats
from ..options import MODELS

# The head. Its first numbers are the block's shape, and its last three are the table's sizes.
WINDOW, SEATS, REGION_ROOM, INPUT_ROOM, COLUMNS, SHAPE = 0, 1, 2, 3, 4, 5
INPUTS_USED, LESSONS, LAST_COLUMN, DRIFT_LEFT, FOCUS_FEATURE, FOCUS, SIZES, HEAD = 5, 6, 7, 8, 9, 10, 11, 14
DRIFT_NUMBERS = 4
# A table's models are the pool's, then a peer for each seat, then the experts, which vote only in a focus.
FIRST_PEER = len(MODELS)


class Device(NamedTuple):
    """Views of a block. Its own models have a column for each class that it has seen, after one for all the others."""

    head: NDArray[np.int32]
    concepts: Floats  # [3, expert]
    drift: Floats
    peers: Keys  # The id of the peer in each seat, or 0.
    keys: Keys
    cells: Floats  # [key, 2 * column]
    shares: Floats  # [column]: recent labels.
    classes: NDArray[np.uint8]  # [column]


@lean
def offsets(window: int, seats: int, regions: int, inputs: int, columns: int) -> tuple[int, ...]:
    """Where each array starts, the widest first so that all are aligned, and last the size of the block."""
    peers = 4 * (HEAD + 3 * EXPERTS + DRIFT_NUMBERS)
    region_keys = peers + 8 * seats
    members = region_keys + 8 * regions
    keys = members + 8 * regions * ((window + 63) >> 6)
    cells = keys + 8 * inputs
    shares = cells + 8 * inputs * columns
    classes = shares + 4 * columns
    labels = classes + columns
    losses = labels + window
    return (
        peers,
        region_keys,
        members,
        keys,
        cells,
        shares,
        classes,
        labels,
        losses,
        losses + (FIRST_PEER + seats + EXPERTS) * window,
    )


@inner
def _shape(address: int) -> tuple[int, int, int, int, int]:
    head = array_at(address, (HEAD,), np.int32)
    return wide(head[0]), wide(head[1]), wide(head[2]), wide(head[3]), wide(head[4])


@inner
def size_at(address: int) -> int:
    return offsets(*_shape(address))[9] if address else 0


@inner
def device_at(address: int) -> Device:
    _, seats, _, inputs, columns = shape = _shape(address)
    peers, _, _, keys, cells, shares, classes, _, _, _ = offsets(*shape)
    return Device(
        array_at(address, (HEAD,), np.int32),
        array_at(address + 4 * HEAD, (3, EXPERTS), np.float32),
        array_at(address + 4 * (HEAD + 3 * EXPERTS), (DRIFT_NUMBERS,), np.float32),
        array_at(address + peers, (seats,), np.int64),
        array_at(address + keys, (inputs,), np.int64),
        array_at(address + cells, (inputs, 2 * columns), np.float32),
        array_at(address + shares, (columns,), np.float32),
        array_at(address + classes, (columns,), np.uint8),
    )


@inner
def table_at(address: int) -> Table:
    window, seats, regions, _, _ = shape = _shape(address)
    _, keys, members, _, _, _, _, labels, losses, _ = offsets(*shape)
    return Table(
        array_at(address + 4 * SIZES, (3,), np.int32),
        array_at(address + keys, (regions,), np.int64),
        array_at(address + members, (regions, (window + 63) >> 6), np.uint64),
        array_at(address + labels, (window,), np.uint8),
        array_at(address + losses, (FIRST_PEER + seats + EXPERTS, window), np.uint8),
    )


@inner
def _copy(target: int, source: int, size: int) -> None:
    to, of = array_at(target, (size,), np.uint8), array_at(source, (size,), np.uint8)
    for at in range(size):
        to[at] = of[at]


@inner
def _allocate(size: int) -> int:
    address = calloc(size, 1)
    if not address:
        raise MemoryError("no memory is left for a device")
    return address


@inner
def reshape(old: int, window: int, seats: int, regions: int, inputs: int, columns: int) -> int:
    """Move a device, or none, to a block of this shape. Under another window or other seats its table starts empty."""
    to = offsets(window, seats, regions, inputs, columns)
    new = _allocate(to[9])
    head = array_at(new, (HEAD,), np.int32)
    if old:
        before = array_at(old, (HEAD,), np.int32)
        of, used, width = offsets(*_shape(old)), wide(before[INPUTS_USED]), wide(before[COLUMNS])
        _copy(new, old, to[0])
        _copy(new + to[3], old + of[3], 8 * used)
        if width == columns:
            _copy(new + to[4], old + of[4], 8 * used * width)
        else:
            for row in range(used):
                # A new class has so far been one of all the others.
                _copy(new + to[4] + 8 * row * columns, old + of[4] + 8 * row * width, 8 * width)
                _copy(new + to[4] + 8 * (row * columns + width), old + of[4] + 8 * row * width, wide(8))
        _copy(new + to[5], old + of[5], 4 * width)
        _copy(new + to[6], old + of[6], width)
        if before[WINDOW] == window and before[SEATS] == seats:
            _copy(new + to[0], old + of[0], 8 * (seats + before[SIZES + REGIONS]))
            _copy(new + to[2], old + of[2], 8 * before[SIZES + REGIONS] * ((window + 63) >> 6))
            _copy(new + to[7], old + of[7], to[9] - to[7])
        else:
            head[FOCUS] = head[SIZES] = head[SIZES + 1] = head[SIZES + 2] = 0
        free(old)
    head[WINDOW], head[SEATS], head[REGION_ROOM], head[INPUT_ROOM], head[COLUMNS] = (
        window,
        seats,
        regions,
        inputs,
        columns,
    )
    return new


@lean
def copy_in(block: NDArray[np.uint8]) -> int:
    address = _allocate(len(block))
    _copy(address, wide(block.ctypes.data), len(block))
    return address


@lean
def release(address: int) -> int:
    """Returns the bytes freed."""
    size = size_at(address)
    free(address)
    return size


def copy_out(address: int) -> bytes:
    shape = (ctypes.c_int32 * SHAPE).from_address(address)
    return ctypes.string_at(address, offsets(*shape)[-1])


def read_block(block: bytes) -> tuple[Device, Table]:
    """The same views for Python, of a copy."""
    data = bytearray(block)
    head = np.frombuffer(data, np.int32, HEAD)
    window, seats, regions, inputs, columns = shape = head[:SHAPE].tolist()
    starts = offsets(*shape)

    def view(start: int, dtype: type, *lengths: int) -> NDArray:
        return np.ndarray(lengths, dtype, data, start)

    device = Device(
        head,
        view(4 * HEAD, np.float32, 3, EXPERTS),
        view(4 * (HEAD + 3 * EXPERTS), np.float32, DRIFT_NUMBERS),
        view(starts[0], np.int64, seats),
        view(starts[3], np.int64, inputs),
        view(starts[4], np.float32, inputs, 2 * columns),
        view(starts[5], np.float32, columns),
        view(starts[6], np.uint8, columns),
    )
    keys, members = view(starts[1], np.int64, regions), view(starts[2], np.uint64, regions, (window + 63) >> 6)
    labels, losses = view(starts[7], np.uint8, window), view(starts[8], np.uint8, FIRST_PEER + seats + EXPERTS, window)
    return device, Table(head[SIZES:], keys, members, labels, losses)
