"""The open devices of a partition, by slot."""

import weakref

import numpy as np

from ..compiled.sorted_map import Keys
from ..ensemble.decision import RECENT_BYTES
from ..ensemble.pool import MAX_MODELS
from ..ensemble.region_table import REGIONS, Table
from ..features.hashing import NUMBER
from ..features.names import tidy
from ..fleet.classes import device_id
from ..partition.arrays import BYTES, Partition
from ..partition.event_loop import new_blank
from .layout import INPUTS_USED, Device, copy_in, copy_out, read_block, release

_SLOT_BYTES, _GLOSSARY_SLACK_BYTES = 48, 2048
_FIRST_LOSS = 0.25


class DeviceArena:
    """Owns the devices' blocks of memory. A device with no label has none."""

    def __init__(self, window: int, seats: int) -> None:
        usual = np.zeros((2, MAX_MODELS), np.float32)
        usual[0] = _FIRST_LOSS
        keys, recents = np.zeros(0, np.int64), np.zeros((0, RECENT_BYTES), np.uint8)
        self.arrays = Partition(keys, keys, recents, np.zeros(0, np.float32), usual, np.zeros(2, np.int64))
        self.blank = new_blank(window, seats)
        self.names: list[str] = []
        self.glossaries: dict[int, bytes] = {}
        self._tidy_at: dict[int, int] = {}
        self._free: list[int] = []
        self._glossary_bytes = 0
        self._owned = [np.array([self.blank]), keys]
        weakref.finalize(self, _release_all, self._owned).atexit = False

    @property
    def nbytes(self) -> int:
        slots = len(self.names) - len(self._free)
        return int(self.arrays.totals[BYTES]) + self._glossary_bytes + slots * _SLOT_BYTES

    def open(self, device: str) -> int:
        if self._free:
            slot = self._free.pop()
            self.names[slot] = device
        else:
            slot = len(self.names)
            self.names.append(device)
            if slot == len(self.arrays.ids):
                self._grow(max(64, slot // 2))
        self.arrays.ids[slot] = device_id(device)
        return slot

    def _grow(self, more: int) -> None:
        addresses, ids = (np.append(array, np.zeros(more, np.int64)) for array in self.arrays[:2])
        recents = np.pad(self.arrays.recents, ((0, more), (0, 0)))
        self.arrays, self._owned[1] = self.arrays._replace(addresses=addresses, ids=ids, recents=recents), addresses

    def close(self, slot: int) -> None:
        if address := self.arrays.addresses.item(slot):
            self.arrays.totals[BYTES] -= release(address)
            self.arrays.addresses[slot] = 0
            self._glossary_bytes -= len(self.glossaries.pop(slot, b""))
            self._tidy_at.pop(slot, None)
        self.arrays.recents[slot] = 0
        self.names[slot] = ""
        self._free.append(slot)

    def block(self, slot: int) -> bytes:
        address = self.arrays.addresses.item(slot)
        return copy_out(address) if address else b""

    def restore(self, slot: int, block: bytes, glossary: bytes) -> None:
        """Of a slot just opened, and a block that has been checked."""
        self.arrays.addresses[slot] = copy_in(np.frombuffer(block, np.uint8))
        self.arrays.totals[BYTES] += len(block)
        self.glossaries[slot] = glossary
        self._glossary_bytes += len(glossary)

    def read(self, slot: int) -> tuple[Device, Table]:
        return read_block(self.block(slot) or copy_out(self.blank))

    def add_names(self, slot: int, lines: bytes) -> None:
        before = self.glossaries.get(slot, b"")
        glossary = before + lines
        if len(glossary) > self._tidy_at.get(slot, _GLOSSARY_SLACK_BYTES):
            device, table = self.read(slot)
            inputs = device.keys[: device.head[INPUTS_USED]]
            keys = {*table.keys[: table.sizes[REGIONS]].tolist(), *inputs[inputs >> 60 == NUMBER].tolist()}
            glossary = tidy(glossary, keys)
            self._tidy_at[slot] = len(glossary) * 3 // 2 + _GLOSSARY_SLACK_BYTES
        self.glossaries[slot] = glossary
        self._glossary_bytes += len(glossary) - len(before)


def _release_all(owned: list[Keys]) -> None:
    for addresses in owned:
        for address in addresses[addresses != 0].tolist():
            release(address)
