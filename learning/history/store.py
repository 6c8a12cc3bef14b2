"""The histories of a partition's open devices, by slot."""

import weakref

import numpy as np
from numpy.typing import NDArray

from ..byte_column import ByteColumn
from ..compiled.arrays import Bytes, Flags, Indices
from ..compiled.jit import as_int64, inline_kernel, kernel_no_alloc
from ..compiled.memory import copy, copy_in, free
from ..features.hashing import HashedBatch
from .derived import MAX_SERVED_BYTES, DerivedBatch
from .scratch import new_scratch
from .state import HEAD_BYTES, MAX_HISTORY_BYTES, NUMBER_BYTES, history_of
from .update import HistoryEvents, run_history


class HistoryStore:
    """Owns the blocks of memory. A device has one from its first record on."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._addresses = [np.zeros(0, np.int64)]  # In a list, so that the finalizer sees the array as it has grown.
        self._scratch = new_scratch()
        weakref.finalize(self, _release_all, self._addresses).atexit = False

    def _covering(self, slot: int) -> Indices:
        if slot >= len(self._addresses[0]):
            self._addresses[0] = np.pad(self._addresses[0], (0, slot * 3 // 2 + 64 - len(self._addresses[0])))
        return self._addresses[0]

    def step(self, slots: NDArray[np.int32], rows: HashedBatch, times_ms: Indices, is_new: Flags) -> DerivedBatch:
        """Move the histories by the rows that are new records, in order, and return those rows' derived features."""
        addresses, ends = self._covering(int(slots.max(initial=0))), np.zeros(len(slots) + 1, np.int64)
        data = np.empty(len(slots) * MAX_SERVED_BYTES, np.uint8)
        self.nbytes += run_history(
            HistoryEvents(slots, is_new, times_ms, rows), addresses, self._scratch, ends[1:], data
        )
        return DerivedBatch(np.where(is_new, ends[:-1], -1), ends[1:], data[: ends[-1]])

    def block(self, slot: int) -> bytes:
        """A copy of a device's history, or no bytes if it has none."""
        return self.blocks(np.array([slot]), np.empty((1, 0), np.uint8))[0]

    def blocks(self, slots: NDArray[np.integer], prefixes: Bytes) -> ByteColumn:
        """The same for many devices, each after its row of `prefixes`."""
        addresses, sizes = self._covering(int(slots.max(initial=0)))[slots], np.empty(len(slots), np.int64)
        data = np.empty(len(slots) * (prefixes.shape[1] + MAX_HISTORY_BYTES), np.uint8)
        return ByteColumn(data[: _copy_out(addresses, prefixes, sizes, data)].tobytes(), sizes)

    def restore(self, slot: int, block: bytes) -> None:
        """Fill a slot that was just opened, from a block that has passed `is_valid_history`."""
        self._covering(slot)[slot] = copy_in(np.frombuffer(block, np.uint8))
        self.nbytes += len(block)

    def close(self, slot: int) -> None:
        addresses = self._covering(slot)
        self.nbytes -= _release(addresses[slot : slot + 1])


@inline_kernel
def _size_of(address: int) -> int:
    return HEAD_BYTES + len(history_of(address).numbers) * NUMBER_BYTES if address else 0


@kernel_no_alloc
def _copy_out(addresses: Indices, prefixes: Bytes, sizes: Indices, data: Bytes) -> int:
    """Write each prefix and block end to end, and their size. Returns where they end."""
    end, width = as_int64(0), prefixes.shape[1]
    for at in range(len(addresses)):
        target, sizes[at] = as_int64(data.ctypes.data) + end, width + _size_of(addresses[at])
        copy(target, as_int64(prefixes.ctypes.data) + at * width, width)
        copy(target + width, addresses[at], sizes[at] - width)
        end += sizes[at]
    return end


@kernel_no_alloc
def _release(addresses: Indices) -> int:
    """Free these blocks, and return their size."""
    size_bytes = 0
    for slot in range(len(addresses)):
        if addresses[slot]:
            size_bytes += _size_of(addresses[slot])
            free(addresses[slot])
            addresses[slot] = 0
    return size_bytes


def _release_all(addresses: list[Indices]) -> None:
    if addresses[0].any():
        _release(addresses[0])
