"""The histories of a partition's open devices, by slot."""

import ctypes
import weakref

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Flags, Indices
from ..compiled.jit import kernel_no_alloc
from ..compiled.memory import copy_in, free
from ..features.hashing import HashedBatch
from .derived import MAX_SERVED_BYTES, DerivedBatch
from .scratch import new_scratch
from .state import HEAD_BYTES, NUMBER_BYTES, NUMBERS_OFFSET, history_of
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
        if not (address := self._covering(slot).item(slot)):
            return b""
        numbers = ctypes.c_uint16.from_address(address + NUMBERS_OFFSET).value
        return ctypes.string_at(address, HEAD_BYTES + numbers * NUMBER_BYTES)

    def restore(self, slot: int, block: bytes) -> None:
        """Fill a slot that was just opened, from a block that has passed `is_valid_history`."""
        self._covering(slot)[slot] = copy_in(np.frombuffer(block, np.uint8))
        self.nbytes += len(block)

    def close(self, slot: int) -> None:
        addresses = self._covering(slot)
        self.nbytes -= _release(addresses[slot : slot + 1])


@kernel_no_alloc
def _release(addresses: Indices) -> int:
    """Free these blocks, and return their size."""
    size_bytes = 0
    for slot in range(len(addresses)):
        if addresses[slot]:
            size_bytes += HEAD_BYTES + len(history_of(addresses[slot]).numbers) * NUMBER_BYTES
            free(addresses[slot])
            addresses[slot] = 0
    return size_bytes


def _release_all(addresses: list[Indices]) -> None:
    if addresses[0].any():
        _release(addresses[0])
