"""The open devices of a partition, by slot."""

import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Bytes, Indices
from ..compiled.memory import copy_in
from ..ensemble.decision import RECENT_FIELDS, REMEMBERED_CLASSES
from ..ensemble.region_table import REGIONS, RegionTable
from ..features.hashing import NUMBER
from ..features.keys import kind_of
from ..features.names import prune_feature_names
from ..fleet.classes import Classes, device_id
from .layout import INPUTS_USED, Device, copy_out, device_of, release, table_of
from .refit import Template, generation_of, map_classes, renumber_recents

_SLOT_BYTES, _NAMES_SLACK_BYTES = 48, 2048


class DeviceArrays(NamedTuple):
    """The arena as the kernels see it."""

    addresses: Indices  # [slot]: of its block, or 0 if it has had no label.
    ids: Indices  # [slot]
    recents: Bytes  # [slot, rank, field]: its previous prediction.
    blank: Indices  # One address: the block that stands in for every device without one.
    block_bytes: Indices  # One number: the size of all the devices' blocks.


class DeviceArena:
    """Owns the devices' blocks of memory. A device's slot is its index in the arrays while it is open."""

    def __init__(self, template: Template, classes: Classes) -> None:
        empty, blank = np.zeros(0, np.int64), np.array([_copy_in(template.blank())])
        recents = np.zeros((0, REMEMBERED_CLASSES, RECENT_FIELDS), np.uint8)
        self.arrays = DeviceArrays(empty, empty, recents, blank, np.zeros(1, np.int64))
        self.template, self._classes = template, classes
        self.names: list[str] = []
        self.feature_names: dict[int, bytes] = {}
        self._unfitted = np.zeros(0, np.bool_)  # Blocks that were last used under another template.
        self._prune_at_bytes: dict[int, int] = {}
        self._free: list[int] = []
        self._names_bytes = 0
        self._owned = {"blank": blank, "devices": empty}
        weakref.finalize(self, _release_all, self._owned).atexit = False

    @property
    def nbytes(self) -> int:
        slots = len(self.names) - len(self._free)
        return self.arrays.block_bytes.item() + self._names_bytes + slots * _SLOT_BYTES

    def open(self, device: str) -> int:
        """Give a slot to a device that has learned nothing."""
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
        arrays = self.arrays
        self.arrays = arrays._replace(
            addresses=np.pad(arrays.addresses, (0, more)),
            ids=np.pad(arrays.ids, (0, more)),
            recents=np.pad(arrays.recents, ((0, more), (0, 0), (0, 0))),
        )
        self._owned["devices"], self._unfitted = self.arrays.addresses, np.pad(self._unfitted, (0, more))

    def close(self, slot: int) -> None:
        if address := self.arrays.addresses.item(slot):
            self.arrays.block_bytes[0] -= release(address)
            self.arrays.addresses[slot], self._unfitted[slot] = 0, False
            self._names_bytes -= len(self.feature_names.pop(slot, b""))
            self._prune_at_bytes.pop(slot, None)
        self.arrays.recents[slot] = 0
        self.names[slot] = ""
        self._free.append(slot)

    def use(self, template: Template) -> None:
        """Change the template. Each device's block is fitted to it when that device is next used."""
        if template.generation != self.template.generation:
            renumber_recents(self.arrays.recents, map_classes(self._classes, self.template.generation, self._classes))
        if template != self.template:
            self.template, self._unfitted = template, self.arrays.addresses != 0
            old, self.arrays.blank[0] = self.arrays.blank.item(), _copy_in(template.blank())
            release(old)

    def refit(self, slots: NDArray[np.int32]) -> None:
        """Make these devices ready for the kernels."""
        for slot in set(slots[self._unfitted[slots]].tolist()):
            self._put(slot, self.block(slot), self._classes)

    def block(self, slot: int) -> bytes:
        address = self.arrays.addresses.item(slot)
        return copy_out(address) if address else b""

    def restore(self, slot: int, block: bytes, feature_names: bytes, source: Classes) -> None:
        """Fill a slot that was just opened, from a valid block that numbers its classes as `source` does."""
        self._put(slot, block, source)
        self.feature_names[slot] = feature_names
        self._names_bytes += len(feature_names)

    def _put(self, slot: int, block: bytes, source: Classes) -> None:
        if source is not self._classes or not self.template.fits(block):
            block = self.template.refit(block, map_classes(source, generation_of(block), self._classes))
        old, self.arrays.addresses[slot] = self.arrays.addresses.item(slot), _copy_in(block)
        self.arrays.block_bytes[0] += len(block) - (release(old) if old else 0)
        self._unfitted[slot] = False

    def read(self, slot: int) -> tuple[Device, RegionTable]:
        """Views of a copy of the device's block."""
        if self._unfitted[slot]:
            self._put(slot, self.block(slot), self._classes)
        block = bytearray(self.block(slot) or self.template.blank())
        return device_of(block), table_of(block)

    def add_feature_names(self, slot: int, lines: bytes) -> None:
        """Append lines from `encode_feature_names`, and now and then drop those that name nothing any more."""
        before = self.feature_names.get(slot, b"")
        names = before + lines
        if len(names) > self._prune_at_bytes.get(slot, _NAMES_SLACK_BYTES):
            device, table = self.read(slot)
            inputs = device.keys[: device.head[INPUTS_USED]]
            keys = {*table.keys[: table.sizes[REGIONS]].tolist(), *inputs[kind_of(inputs) == NUMBER].tolist()}
            names = prune_feature_names(names, keys)
            self._prune_at_bytes[slot] = len(names) * 3 // 2 + _NAMES_SLACK_BYTES
        self.feature_names[slot] = names
        self._names_bytes += len(names) - len(before)


def _copy_in(block: bytes) -> int:
    return copy_in(np.frombuffer(block, np.uint8))


def _release_all(owned: dict[str, Indices]) -> None:
    for addresses in owned.values():
        for address in addresses[addresses != 0].tolist():
            release(address)
